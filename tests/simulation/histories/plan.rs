//! What a history is made of.
//!
//! Any action makes sense in any state, if only by doing nothing. So a history stays valid when a part is cut out.

use crate::wire::packet::Version::{self, V5};

/// The client ids. A client goes by its index here.
pub const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
pub const TOPICS: [&str; 6] = ["news/a", "news/b", "state/a", "state/b/x", "jobs/a", "jobs/b"];

/// No plain filter matches a job, so it is always clear which kind of subscription a message came by.
pub const FILTERS: [&str; 9] =
    ["news/#", "news/a", "news/+", "state/#", "state/a", "+/b/x", "will/+", "will/a", "$share/g/jobs/#"];
pub const GROUP: &str = FILTERS[8];

/// The bytes of a small `session_quota`.
pub const QUOTA: usize = 600;

/// The bytes of a small store, and of each of its files. No real store has smaller files.
pub const SMALL_STORE: u64 = 256 * 1024;
pub const SMALL_FILE: u64 = SMALL_STORE / 16;

#[derive(Clone, Debug)]
pub struct Plan {
    pub settings: Settings,
    /// Each with the seed of the schedule that it runs under.
    pub actions: Vec<(Action, u64)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub backing: Backing,
    pub send_maximum: u16,
    pub is_short_of_memory: bool,
    /// What happens past a small quota, if there is one.
    pub overflow: Option<&'static str>,
    /// Clients have their rights from tokens, whatever the ACL says. Some of them are in a password file too.
    pub has_tokens: bool,
    /// A stream keeps every message, and dead letters are on. No client reads either.
    pub has_streams: bool,
}

/// Where the broker keeps what it acknowledges.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backing {
    Memory,
    Disk,
    /// [`SMALL_STORE`] is the size of the disk, or else `storage.max_size`.
    SmallDisk,
    SmallMaxSize,
    /// Of so many nodes.
    Cluster(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    /// Takes the session over if the client is connected.
    Connect(usize, Login),
    /// Takes the session over from a connection that has just sent this.
    Reconnect(usize, LastInput, Login),
    /// Connects and loses the connection, so many times.
    DropRepeatedly(usize, Login, usize),
    /// With a Will if the flag is set, and with a new Session Expiry Interval if there is one.
    Disconnect(usize, bool, Option<u32>),
    DropLink(usize),
    /// With Subscription Options, and a Subscription Identifier unless that is 0.
    Subscribe(usize, &'static str, u8, u32),
    Unsubscribe(usize, &'static str),
    /// So many, in one read.
    Publish(usize, Draft, usize),
    /// The client stops handling what arrives, and loses that with its connection.
    Deafen(usize),
    /// The client's socket fills up.
    Freeze(usize),
    /// The client reads and handles everything again.
    Recover(usize),
    /// Milliseconds go by.
    Pass(u64),
    Reload(Acl),
    /// The node with this index ends, and is down for so many milliseconds. Those of a cluster are back at once.
    Restart(usize, Ending, u64),
    /// The node of a cluster begins to hand over its offline sessions and its other partitions, or stops.
    Drain(usize, bool),
    /// Everything runs until nothing is left to do, and then nothing may be owed to a connected client.
    Settle,
    /// A minute goes by, second by second. Then nothing that had expired may be left, and a store that has little to
    /// hold must take messages.
    Wait,
}

/// What a connection has sent when another takes its session over.
#[derive(Clone, Copy, Debug)]
pub struct LastInput {
    pub draft: Draft,
    /// The broker may get a turn after so many messages. One more follows.
    pub count: usize,
    pub has_disconnect: bool,
    pub pause: Pause,
}

/// Why the broker has not handled all input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Pause {
    PublishRate,
    /// It waits for the disk, if that is far enough behind.
    Disk,
    /// The input is in the socket, and the runtime has yet to say so.
    Socket,
}

#[derive(Clone, Copy, Debug)]
pub struct Login {
    /// An index.
    pub node: usize,
    /// The filter of the jobs that its token lets the client read, if there are tokens.
    pub jobs: &'static str,
    pub version: Version,
    pub clean_start: bool,
    pub expiry: u32,
    pub receive_maximum: u16,
    pub max_packet_size: Option<u32>,
    pub topic_aliases: u16,
    /// With its delay.
    pub will: Option<(Draft, u32)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Draft {
    pub topic: &'static str,
    pub qos: u8,
    pub retain: bool,
    pub expiry: Option<u32>,
    /// Of the payload.
    pub size: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Shutdown,
    Kill,
    /// In a cluster, the other nodes give it up before it is back.
    PowerCut,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Acl {
    Open,
    /// A client may neither read nor write the news and jobs that bear its name.
    NotOwn,
    /// Nobody may write news or read states.
    Narrow,
    /// A client may read only the jobs that bear its name.
    OnlyOwn,
    /// Not a file: a token lets its holder do everything but read jobs outside this filter.
    Token(&'static str),
}

impl Acl {
    pub fn may_read(self, client: usize, topic: &str) -> bool {
        let is_own = |area| topic.strip_prefix(area) == Some(NAMES[client]);
        match self {
            Self::Open => true,
            Self::NotOwn => !is_own("news/") && !is_own("jobs/"),
            Self::Narrow => !topic.starts_with("state/"),
            Self::OnlyOwn => !topic.starts_with("jobs/") || is_own("jobs/"),
            Self::Token(jobs) => !topic.starts_with("jobs/") || jobs == "jobs/#" || jobs == topic,
        }
    }

    pub fn may_write(self, client: usize, topic: &str) -> bool {
        match self {
            Self::NotOwn => self.may_read(client, topic),
            Self::Narrow => !topic.starts_with("news/"),
            Self::Open | Self::OnlyOwn | Self::Token(_) => true,
        }
    }
}

impl Settings {
    pub fn is_cluster(&self) -> bool {
        matches!(self.backing, Backing::Cluster(_))
    }

    pub fn is_short_of_space(&self) -> bool {
        matches!(self.backing, Backing::SmallDisk | Backing::SmallMaxSize)
    }

    pub fn may_refuse(&self) -> bool {
        self.overflow == Some("refuse") || self.is_short_of_space()
    }

    pub fn tables(&self, acl: Acl, has_publish_rate: bool) -> String {
        let only_if = |applies, text| if applies { text } else { "" };
        let acl_file = match acl {
            Acl::Open | Acl::Token(_) => "",
            Acl::NotOwn => "acl_file = 'histories/not-own.acl'",
            Acl::Narrow => "acl_file = 'histories/narrow.acl'",
            Acl::OnlyOwn => "acl_file = 'histories/only-own.acl'",
        };
        let tokens = "password_file = 'histories/users'\n[auth.jwt]\nsecret_file = 'histories/token.key'";
        let (tokens, rate) = (only_if(self.has_tokens, tokens), only_if(has_publish_rate, "publish_rate = 1"));
        let streams = only_if(
            self.has_streams,
            "[dead_letters]\nkeep = '1h'\n[[stream]]\nname = 'all'\nfilter = '#'\nkeep = '9s'",
        );
        let memory = if self.is_short_of_memory { "4KiB" } else { "512MiB" };
        let store = match self.backing {
            Backing::Memory => "durability = 'memory'".into(),
            Backing::SmallMaxSize => format!("max_size = {SMALL_STORE}"),
            _ => String::new(),
        };
        let quota = self.overflow.map(|overflow| format!("session_quota = {QUOTA}\noverflow = '{overflow}'"));
        format!(
            "[auth]\n{acl_file}\n{tokens}\n\
             [limits]\nmemory = '{memory}'\nsend_maximum = {}\noutbound_topic_aliases = 2\n\
             write_timeout = '24h'\n{rate}\n\
             [storage]\n{store}\n{}\n{streams}",
            self.send_maximum,
            quota.unwrap_or_default()
        )
    }
}

impl Login {
    pub const PLAIN: Self = Self {
        node: 0,
        jobs: "jobs/#",
        version: V5,
        clean_start: false,
        expiry: 0,
        receive_maximum: u16::MAX,
        max_packet_size: None,
        topic_aliases: 0,
        will: None,
    };
}
