//! What can be wrong with a configuration, and where.

use std::fmt::{self, Display};
use std::io;
use std::path::PathBuf;

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::bind::Bind;
use super::sink_url::BadUrl;
use crate::mqtt::TopicError;
use crate::processing::{BadExpression, BadPattern, BadTemplate};

/// Every fault that was found, in the order of their lines. There is at least one.
#[derive(Debug)]
pub(crate) struct ConfigError<T = ConfigFault>(pub Vec<Problem<T>>);

impl<T: Display> Display for ConfigError<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(Problem::to_string)).join("\n"))
    }
}

impl<T: Display + fmt::Debug> std::error::Error for ConfigError<T> {}

/// A fault or a warning with its place.
#[derive(Clone, Debug)]
pub(crate) struct Problem<T> {
    pub file: Option<PathBuf>,
    pub line: Option<usize>,
    pub what: T,
}

/// A fault or a warning from any kind of file.
pub(crate) type Diagnostic = Box<dyn std::error::Error + Send + Sync>;

pub(crate) fn diagnostics<T: Into<Diagnostic>>(
    all: impl IntoIterator<Item = Problem<T>>,
) -> impl Iterator<Item = Problem<Diagnostic>> {
    all.into_iter().map(|Problem { file, line, what }| Problem { file, line, what: what.into() })
}

impl<T: Display> Display for Problem<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}:{line}: ", file.display())?,
            (Some(file), None) => write!(f, "{}: ", file.display())?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        self.what.fmt(f)
    }
}

impl<T: Display> Serialize for Problem<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut object = serializer.serialize_struct("Problem", 3)?;
        object.serialize_field("file", &self.file.as_ref().map(|file| file.to_string_lossy()))?;
        object.serialize_field("line", &self.line)?;
        object.serialize_field("message", &self.what.to_string())?;
        object.end()
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum ConfigFault {
    #[error("cannot read the file: {0}")]
    Unreadable(io::Error),
    #[error("not valid TOML: {}", .0.message())]
    Syntax(Box<toml::de::Error>),
    #[error("unknown key {key:?}; the nearest known key is {nearest:?}")]
    UnknownKey { key: String, nearest: String },
    #[error("the variable's value is not UTF-8 text")]
    NotText,
    #[error("the name leads to a list, whose entries are numbered from 0; the next free number is {0}")]
    ListIndex(usize),
    #[error("the name goes on past a value that has no keys")]
    NoKeys,
    #[error("{0} is missing")]
    Missing(String),
    #[error("[{table}] needs at least one of {keys:?}")]
    MissingAny { table: String, keys: &'static [&'static str] },
    #[error("give either {0} or {1}, not both")]
    Exclusive(&'static str, &'static str),
    #[error("{0} needs {1}")]
    Needs(&'static str, &'static str),
    #[error("{key} {cause}")]
    Value { key: String, cause: BadValue },
    #[error("there is no listener; add a [[listener]] table with, for example, bind = \"127.0.0.1:1883\"")]
    NoListener,
    #[error("{0} overlaps the address of an earlier listener, {1}")]
    AddressTaken(Bind, Bind),
    #[error("first_user would get another password on each node; give all nodes the same password_file instead")]
    FirstUserInCluster,
    #[error("there may be {0} streams at most; let one stream have several filters")]
    TooManyStreams(usize),
    #[error("there may be {1} {0} at most")]
    TooMany(&'static str, usize),
}

/// Why a value was refused, worded to follow its key.
#[derive(Debug, thiserror::Error)]
pub(crate) enum BadValue {
    #[error("must be {0}")]
    Expected(&'static str),
    #[error("must be from {min} to {max}")]
    Range { min: String, max: String },
    #[error("must be one of {0:?}")]
    Choice(Vec<&'static str>),
    #[error("must be a table, written [{0}]")]
    NotTable(String),
    #[error("must be a list of tables, each written [[{0}]]")]
    NotTables(String),
    #[error("gives {0:?}, which is not valid: {1}")]
    Topic(String, TopicError),
    #[error("gives {0:?}, which is not valid: {1}")]
    Pattern(String, BadPattern),
    #[error(transparent)]
    Expression(#[from] BadExpression),
    #[error(transparent)]
    Template(#[from] BadTemplate),
    #[error(transparent)]
    Url(#[from] BadUrl),
    #[error("starts with ~, which only a shell expands; write the whole path")]
    Tilde,
    #[error("names {0:?}, which is not a folder")]
    NotFolder(PathBuf),
    #[error("names {0:?}, which is too long for the path of a Unix socket; Linux allows 107 bytes")]
    SocketPath(PathBuf),
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum Warning {
    #[error("nobody can connect to {0}: it has no way to log in, and allow_anonymous is not true")]
    AdmitsNobody(Bind),
    #[error("anyone who can reach {0} may connect without logging in")]
    OpenToNetwork(Bind),
    #[error("[listener.auth] replaces the whole of [auth], so {0} has no ACL; repeat acl_file if it should")]
    AclNotInherited(Bind),
    #[error("anonymous clients of {0} may use every topic, whatever the roles say; set anonymous_roles or acl_file")]
    AnonymousBesideRoles(Bind),
    #[error(
        "on {0}, a user who is only in the password file may use every topic; set acl_file, or move the users into \
         the directory with `darter users import`"
    )]
    PasswordFileBesideRoles(Bind),
    #[error(
        "legacy admits RSA key exchange, whose recorded traffic can be read by whoever gets the key later, and CBC and \
         SHA-1, which have known weaknesses; keep it to a listener for the devices that need it"
    )]
    LegacyCiphers,
    #[error(
        "a pre-shared key may be used with CBC and without ECDHE, so whoever gets it can read recorded traffic; give \
         each device a random key of its own, of 32 digits or more"
    )]
    PskCiphers,
    #[error("passwords will cross the network unencrypted; use an https:// URL")]
    PasswordsInClear,
    #[error("whoever is on the way can replace these keys, and then log in as anyone; use an https:// URL")]
    KeysInClear,
    #[error("the admin token will cross the network unencrypted; add [admin.tls]")]
    TokenInClear,
    #[error("storage.durability has no effect in a cluster; the NATS servers' sync_interval decides that")]
    DurabilityInCluster,
    #[error("no listener uses this certificate; add acme = true to a [listener.tls]")]
    UnusedAcme,
    #[error("the rule's output matches its own filter; it is not applied to that, and each time counts as a failure")]
    RuleLoop,
    #[error("no event has such a topic; those of connections are $SYS/broker/events/connected and disconnected")]
    NoSuchEvent,
    #[error("the sink's filter matches nothing that its stream takes")]
    SinkOutsideStream,
    #[error("a message that a sink's destination refuses is only counted and logged; add [dead_letters] to keep it")]
    SinkWithoutDeadLetters,
    #[error("rows will cross the network unencrypted; end the URL with ?sslmode=verify-full, or ?sslmode=disable")]
    SinkInClear,
}
