//! How a seed becomes a history.

use fastrand::Rng;

use super::plan::{
    Acl, Action, Backing, Draft, Ending, FILTERS, GROUP, LastInput, Login, NAMES, Pause, Plan, Settings, TOPICS,
};
use crate::wire::packet::Version::{V5, V31, V311};
use crate::wire::packet::{NO_LOCAL, RETAIN_AS_PUBLISHED, RETAINED_IF_NEW, RETAINED_NEVER};

/// What a history runs on. Each has its own seeds.
#[derive(Clone, Copy, PartialEq)]
pub enum Broker {
    Single,
    SmallStore,
    Cluster,
}

/// An [`Action`] without its particulars.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Connect,
    /// With a session that outlasts the history, and no limits of its own.
    ConnectToStay,
    Reconnect,
    DropRepeatedly,
    Subscribe,
    Publish,
    Disconnect,
    DropLink,
    Unsubscribe,
    Deafen,
    Freeze,
    Recover,
    Pass,
    Reload,
    Restart,
    Drain,
    Settle,
    Wait,
}

/// Chooses the particulars of one history's actions.
struct Chooser {
    rng: Rng,
    settings: Settings,
    topics: Vec<&'static str>,
    filters: Vec<&'static str>,
    /// Of payloads, and the Message Expiry Intervals.
    sizes: &'static [usize],
    expiries: &'static [Option<u32>],
    /// One message in so many is retained.
    retain_odds: u8,
}

pub fn plan(broker: Broker, seed: u64) -> Plan {
    let mut rng = Rng::with_seed(seed);
    let (settings, outline) = (settings(&mut rng, broker), outline(&mut rng, broker));
    let mut chooser = Chooser::new(rng, settings);
    let actions = outline.into_iter().map(|(client, kind)| (chooser.action(client, kind), chooser.rng.u64(..1000)));
    Plan { settings, actions: actions.collect() }
}

fn settings(rng: &mut Rng, broker: Broker) -> Settings {
    let backing = match broker {
        Broker::Single if rng.u8(..8) == 0 => Backing::Memory,
        Broker::Single => Backing::Disk,
        Broker::SmallStore => pick(rng, &[Backing::SmallDisk, Backing::SmallMaxSize]),
        Broker::Cluster => Backing::Cluster(rng.usize(2..=4)),
    };
    // A small quota would keep a small store from filling.
    let has_quota = rng.u8(..10) < if broker == Broker::SmallStore { 1 } else { 4 };
    Settings {
        backing,
        send_maximum: pick(rng, &[1, 3, 4096, 4096]),
        is_short_of_memory: rng.u8(..4) == 0,
        overflow: has_quota.then(|| pick(rng, &["drop-oldest", "refuse"])),
        has_tokens: rng.u8(..5) == 0,
        has_streams: matches!(backing, Backing::Disk | Backing::Cluster(_)) && rng.clone().u8(..4) == 0,
    }
}

/// Who does which kind of thing. Each history leaves out some kinds, so that the others come thick enough to meet.
fn outline(rng: &mut Rng, broker: Broker) -> Vec<(usize, Kind)> {
    use Kind::*;
    let clients = rng.usize(2..=NAMES.len());
    let mut kinds = [&[Connect][..], &[Subscribe; 3], &[Publish; 8]].concat();
    kinds.extend(some(rng, &[Reconnect, Disconnect, DropLink, DropLink, Unsubscribe, Deafen, Deafen, Freeze, Recover]));
    kinds.extend(some(rng, &[Pass, Pass, Reload, Restart, Settle]));
    kinds.extend((rng.u8(..4) == 0).then_some(Wait));
    kinds.extend((broker == Broker::Cluster && rng.bool()).then_some(Drain));
    let (mut outline, mut is_online) = (Vec::from_iter(rng.bool().then_some((0, Reload))), [false; NAMES.len()]);
    // The last clients subscribe at the start and then are away for long, so that queues build up.
    let (present, length) = (if rng.bool() { rng.usize(1..clients) } else { clients }, rng.usize(10..80));
    for client in present..clients {
        outline.extend([ConnectToStay, Subscribe, Subscribe, DropLink].map(|kind| (client, kind)));
    }
    let absence = rng.usize(length / 2..2 * length);
    for step in 0..length {
        let (client, kind) = (rng.usize(..if step < absence { present } else { clients }), pick(rng, &kinds));
        if !std::mem::replace(&mut is_online[client], !matches!(kind, Disconnect | DropLink)) {
            outline.extend([(client, Connect), (client, Subscribe)].into_iter().take(rng.usize(1..4)));
        }
        outline.push((client, kind));
        is_online = if kind == Restart && broker != Broker::Cluster { Default::default() } else { is_online };
    }
    if broker == Broker::SmallStore && rng.u8(..3) == 0 {
        outline.insert(rng.usize(..=outline.len()), (rng.usize(..clients), DropRepeatedly));
    }
    match rng.u8(..6) {
        0 | 1 => outline.push((0, Wait)),
        // All have as much in flight as they can get when a node ends.
        2 => {
            let greedy = |client| [ConnectToStay, Deafen, Subscribe, Subscribe].map(|kind| (client, kind));
            outline.extend((0..NAMES.len()).flat_map(greedy).chain([(0, Restart)]));
        }
        _ => {}
    }
    outline
}

impl Chooser {
    fn new(mut rng: Rng, settings: Settings) -> Self {
        let areas = some(&mut rng, &["news/", "state/", "jobs/"]);
        let is_chosen = |text: &&str| areas.iter().any(|area| text.contains(area));
        let topics = Vec::from_iter(TOPICS.into_iter().filter(is_chosen));
        let filters = [FILTERS.into_iter().filter(is_chosen).collect(), some(&mut rng, &FILTERS[5..8])].concat();
        let sizes: &[usize] = match rng.u8(..6) {
            _ if settings.is_short_of_space() => &[200, 2500, 6000, 6000],
            0 => &[8, 200, 12_000],
            _ => &[8, 8, 8, 8, 200, 200, 2500],
        };
        let expiries: &[_] = if rng.u8(..6) == 0 { &[Some(1), Some(3)] } else { &[None, None, None, Some(1), Some(3)] };
        Self { retain_odds: pick(&mut rng, &[2, 4, 4, 16]), rng, settings, topics, filters, sizes, expiries }
    }

    fn action(&mut self, client: usize, kind: Kind) -> Action {
        match kind {
            Kind::Connect => Action::Connect(client, self.login(client)),
            Kind::ConnectToStay => {
                let Login { node, jobs, version, .. } = self.login(client);
                Action::Connect(client, Login { node, jobs, version, expiry: u32::MAX, ..Login::PLAIN })
            }
            Kind::Reconnect => {
                let pause = self.pick(&[Pause::PublishRate, Pause::Disk, Pause::Socket]);
                let (count, has_disconnect) = (self.pick(&[0, 1, 4]), self.rng.bool());
                let input = LastInput { draft: self.message(), count, has_disconnect, pause };
                Action::Reconnect(client, input, self.login(client))
            }
            Kind::DropRepeatedly => {
                let will = Some((self.will(client, &[3000, 12_000, 12_000]), 0));
                Action::DropRepeatedly(client, Login { will, ..self.login(client) }.in_its_version(), 100)
            }
            Kind::Subscribe => self.subscribe(client),
            Kind::Publish => {
                let most = if self.settings.is_short_of_space() { 20 } else { 1 };
                Action::Publish(client, self.message(), self.pick(&[1, 1, 2, 6, most]))
            }
            Kind::Disconnect => Action::Disconnect(client, self.rng.bool(), self.pick(&[None, None, Some(0), Some(2)])),
            Kind::DropLink => Action::DropLink(client),
            Kind::Unsubscribe => Action::Unsubscribe(client, pick(&mut self.rng, &self.filters)),
            Kind::Deafen => Action::Deafen(client),
            Kind::Freeze => Action::Freeze(client),
            Kind::Recover => Action::Recover(client),
            Kind::Pass => Action::Pass(self.pick(&[1, 999, 1000, 1000, 3000])),
            Kind::Reload => Action::Reload(self.pick(&[Acl::Open, Acl::NotOwn, Acl::Narrow, Acl::OnlyOwn])),
            Kind::Restart => {
                let ending = self.pick(&[Ending::Shutdown, Ending::Kill, Ending::PowerCut, Ending::PowerCut]);
                Action::Restart(self.node(), ending, self.pick(&[0, 0, 1000, 4000]))
            }
            Kind::Drain => Action::Drain(self.node(), self.rng.bool()),
            Kind::Settle => Action::Settle,
            Kind::Wait => Action::Wait,
        }
    }

    fn login(&mut self, client: usize) -> Login {
        let will = self.rng.bool().then(|| (self.will(client, &[8, 8, 8, 200, 3000]), self.pick(&[0, 0, 1, 2, 4])));
        let login = Login {
            node: self.node(),
            jobs: self.pick(&["jobs/#", "jobs/a", "jobs/b"]),
            version: self.pick(&[V31, V311, V5, V5]),
            clean_start: self.rng.u8(..5) == 0,
            expiry: self.pick(&[0, 1, 3, 3600, 3600]),
            receive_maximum: self.pick(&[1, 2, u16::MAX]),
            max_packet_size: self.pick(&[None, None, None, Some(150)]),
            topic_aliases: self.pick(&[0, 0, 1, 9]),
            will,
        };
        login.in_its_version()
    }

    fn node(&mut self) -> usize {
        if let Backing::Cluster(nodes) = self.settings.backing { self.rng.usize(..nodes) } else { 0 }
    }

    fn subscribe(&mut self, client: usize) -> Action {
        let (filter, id) = (pick(&mut self.rng, &self.filters), self.rng.u32(..3));
        if filter == GROUP {
            return Action::Subscribe(client, filter, self.rng.u8(1..=2), id);
        }
        let flags = self.pick(&[0, 0, NO_LOCAL, RETAIN_AS_PUBLISHED, RETAINED_IF_NEW, RETAINED_NEVER]);
        Action::Subscribe(client, filter, self.pick(&[0, 1, 1, 2, 2]) | flags, id)
    }

    fn message(&mut self) -> Draft {
        let topic = pick(&mut self.rng, &self.topics);
        self.draft(topic, self.sizes)
    }

    fn will(&mut self, client: usize, sizes: &[usize]) -> Draft {
        self.draft(["will/a", "will/b", "will/c", "will/d", "will/e", "will/f"][client], sizes)
    }

    fn draft(&mut self, topic: &'static str, sizes: &[usize]) -> Draft {
        let (retain, size) = (self.rng.u8(..self.retain_odds) == 0, self.pick(sizes));
        // Retained messages stay, so they must not fill a small store by themselves.
        let size = if retain && self.settings.is_short_of_space() { size.min(3000) } else { size };
        Draft { topic, qos: self.rng.u8(..3), retain, expiry: self.pick(self.expiries), size }
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        pick(&mut self.rng, choices)
    }
}

impl Login {
    /// Without what its version cannot say.
    fn in_its_version(self) -> Self {
        let Self { node, jobs, version, clean_start, .. } = self;
        let (expiry, will) =
            (if clean_start { 0 } else { u32::MAX }, self.will.map(|(will, _)| (Draft { expiry: None, ..will }, 0)));
        version.pick(Self { node, jobs, version, clean_start, expiry, will, ..Self::PLAIN }, self)
    }
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// At least one.
fn some<T: Copy>(rng: &mut Rng, choices: &[T]) -> Vec<T> {
    let first = pick(rng, choices);
    choices.iter().copied().filter(|_| rng.bool()).chain([first]).collect()
}
