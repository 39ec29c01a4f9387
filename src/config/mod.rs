//! The configuration: its model, its defaults, and how it is read from TOML.

mod acme;
mod admin;
mod auth;
mod bans;
mod bind;
mod bridge;
mod client_id;
mod cluster;
pub mod dedup;
mod delayed;
mod limits;
mod listener;
mod log;
mod problem;
mod processing;
mod sessions;
mod sink;
mod sink_url;
mod storage;
mod stream;
mod table;
#[cfg(test)]
mod tests;
mod tls;
mod value;
mod variables;

use std::fs;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use self::problem::{ConfigFault, Warning};
use self::table::{Document, Table};
use self::value::count;
use self::variables::Variable;
use crate::processing::Rule;

pub(crate) use self::acme::{Acme, KeyType};
pub(crate) use self::admin::Admin;
pub(crate) use self::auth::{Auth, Claims, Http, JwksUrl, Jwt, Secret, SessionOwner};
pub(crate) use self::bans::Bans;
pub(crate) use self::bind::Bind;
pub(crate) use self::bridge::{Bridge, ClientTls, is_secure};
pub(crate) use self::client_id::{BadPattern, ClientIdPattern};
pub(crate) use self::cluster::{Cluster, host_name};
pub(crate) use self::delayed::Delayed;
pub(crate) use self::limits::Limits;
pub(crate) use self::listener::{Listener, Origins};
pub(crate) use self::log::{Log, LogFormat};
pub(crate) use self::problem::{ConfigError, Diagnostic, Problem, diagnostics};
pub(crate) use self::processing::Schema;
pub(crate) use self::sessions::Sessions;
pub(crate) use self::sink::{HttpFormat, Sink, UrlSource};
pub(crate) use self::sink_url::SinkUrl;
pub(crate) use self::storage::{Durability, Overflow, Storage};
pub(crate) use self::stream::{Retention, Stream};
pub(crate) use self::tls::{NameField, Tls};

/// A checked configuration, from which a broker can be started.
///
/// The default is what `darter` runs with when it is given no file: anonymous clients on `127.0.0.1:1883`, the
/// dashboard on `127.0.0.1:1880`, and data in `$STATE_DIRECTORY` or else the user's XDG state folder.
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) listeners: Vec<Listener>,
    pub(crate) bans: Option<Bans>,
    pub(crate) limits: Limits,
    pub(crate) sessions: Sessions,
    pub(crate) storage: Storage,
    /// `None` is one for each core.
    pub(crate) workers: Option<usize>,
    pub(crate) admin: Option<Admin>,
    pub(crate) acme: Option<Acme>,
    pub(crate) bridges: Vec<Bridge>,
    pub(crate) cluster: Option<Cluster>,
    pub(crate) dedup: Vec<Arc<dedup::DedupRule>>,
    /// With the dead letters, if they are on.
    pub(crate) streams: Vec<Stream>,
    pub(crate) schemas: Vec<Schema>,
    pub(crate) rules: Vec<Arc<Rule>>,
    pub(crate) delayed: Option<Delayed>,
    pub(crate) sinks: Vec<Sink>,
    /// `None` if no history is kept on disk.
    pub(crate) history: Option<Retention>,
    pub(crate) log: Log,
    /// The file that this was read from, if any.
    pub(crate) file: Option<PathBuf>,
    /// Nothing has been configured, so somebody is trying Darter out.
    pub(crate) is_default: bool,
    /// What is legal but probably not meant.
    pub(crate) warnings: Vec<Problem<Warning>>,
}

impl Config {
    pub(crate) fn read_file(file: &Path) -> Result<Self, ConfigError> {
        if_valid(Self::inspect_file(file, &[]))
    }

    pub(crate) fn read_text(text: &str, folder: &Path) -> Result<Self, ConfigError> {
        if_valid(Self::inspect_text(text, None, folder, &[]))
    }

    /// What the daemon and its commands make of a file and of their environment.
    pub(crate) fn read_with_variables(file: Option<&Path>) -> Result<Self, ConfigError> {
        if_valid(Self::inspect(file))
    }

    /// The same with its faults. A faulty configuration is only good for finding more faults.
    pub(crate) fn inspect(file: Option<&Path>) -> (Option<Self>, Vec<Problem<ConfigFault>>) {
        match (file, Variable::all()) {
            (Some(file), variables) => Self::inspect_file(file, &variables),
            (None, variables) if variables.is_empty() => (Some(Self::default()), Vec::new()),
            (None, variables) => Self::inspect_text("", None, Path::new("."), &Variable::with_defaults(variables)),
        }
    }

    fn inspect_file(file: &Path, variables: &[Variable]) -> (Option<Self>, Vec<Problem<ConfigFault>>) {
        match fs::read_to_string(file).and_then(|text| Ok((text, path::absolute(file)?))) {
            Ok((text, path)) => Self::inspect_text(&text, Some(file), path.parent().unwrap_or(&path), variables),
            Err(cause) => {
                (None, vec![Problem { file: Some(file.into()), line: None, what: ConfigFault::Unreadable(cause) }])
            }
        }
    }

    fn inspect_text(
        text: &str,
        file: Option<&Path>,
        folder: &Path,
        variables: &[Variable],
    ) -> (Option<Self>, Vec<Problem<ConfigFault>>) {
        let document = Document::new(text, file, folder, variables);
        let config = document.read(Self::read);
        let (faults, warnings) = document.finish();
        (config.map(|config| Self { file: file.map(Path::to_owned), warnings, ..config }), faults)
    }

    pub(crate) fn uses_directory(&self) -> bool {
        self.listeners.iter().any(|listener| listener.auth.directory)
    }

    /// That of each listener that has TLS, and of the HTTP port.
    pub(crate) fn all_tls(&self) -> impl Iterator<Item = &Tls> {
        self.listeners.iter().flat_map(|listener| &listener.tls).chain(self.admin.iter().flat_map(|admin| &admin.tls))
    }

    /// The tables that differ in `new`, of those that a reload can change. `[auth]` counts as part of each listener.
    pub(crate) fn changed_tables(&self, new: &Self) -> impl Iterator<Item = &'static str> + use<> {
        let changes = [
            ("listener or auth", self.listeners != new.listeners),
            ("bans", self.bans != new.bans),
            ("limits", self.limits != new.limits),
            ("acme", self.acme != new.acme),
            ("bridge", self.bridges != new.bridges),
            ("dedup", self.dedup != new.dedup),
            ("stream or dead_letters", self.streams != new.streams),
            ("schema", self.schemas != new.schemas),
            ("rule", self.rules != new.rules),
            ("delayed", self.delayed != new.delayed),
            ("sink", self.sinks != new.sinks),
            ("history", self.history != new.history),
            ("log", self.log != new.log),
        ];
        changes.into_iter().filter_map(|(table, changed)| changed.then_some(table))
    }

    /// The settings that differ in `new` and that a reload cannot change.
    pub(crate) fn needs_restart(&self, new: &Self) -> impl Iterator<Item = &'static str> + use<> {
        let Storage { dir, durability, sync_interval, max_size, session_quota, overflow } = &self.storage;
        let changes = [
            ("storage.dir", *dir != new.storage.dir),
            ("storage.durability", *durability != new.storage.durability),
            ("storage.sync_interval", *sync_interval != new.storage.sync_interval),
            ("storage.max_size", *max_size != new.storage.max_size),
            ("storage.session_quota", *session_quota != new.storage.session_quota),
            ("storage.overflow", *overflow != new.storage.overflow),
            ("sessions.restart_grace", self.sessions != new.sessions),
            ("history.enabled", self.history.is_some() != new.history.is_some()),
            ("workers", self.workers != new.workers),
            ("admin", self.admin != new.admin),
            ("cluster", self.cluster != new.cluster),
            ("log.format", self.log.format != new.log.format),
        ];
        changes.into_iter().filter_map(|(setting, changed)| changed.then_some(setting))
    }

    fn read(root: &mut Table) -> Self {
        let auth = root.table_or_empty("auth", Auth::read);
        let storage = root.table_or_empty("storage", Storage::read);
        let acme = root.table("acme", |table| Acme::read(table, &storage.dir));
        let listeners = Listener::read_all(root, &auth, acme.as_ref());
        let admin = root.table("admin", |table| Admin::read(table, &storage.dir, &listeners, acme.as_ref()));
        let mut all_tls = listeners.iter().flat_map(|one| &one.tls).chain(admin.iter().flat_map(|one| &one.tls));
        if acme.is_some() && !all_tls.any(|tls| tls.acme) {
            root.warn("acme", Warning::UnusedAcme);
        }
        let cluster = root.table("cluster", Cluster::read);
        if cluster.is_some() && storage.durability != Durability::Fsync {
            root.warn("cluster", Warning::DurabilityInCluster);
        }
        if cluster.is_some() && listeners.iter().any(|listener| listener.auth.first_user.is_some()) {
            root.fault("cluster", ConfigFault::FirstUserInCluster);
        }
        let streams = Stream::read_all(root, &storage);
        Self {
            admin,
            acme,
            listeners,
            bans: root.table("bans", Bans::read),
            limits: root.table_or_empty("limits", Limits::read),
            sessions: root.table_or_empty("sessions", Sessions::read),
            schemas: Schema::read_all(root),
            rules: processing::read_rules(root),
            delayed: Delayed::read(root),
            sinks: Sink::read_all(root, &streams),
            streams,
            history: Retention::read_history(root, &storage),
            storage,
            workers: root.get("workers", count(1..=1024)),
            bridges: Bridge::read_all(root, cluster.as_ref()),
            cluster,
            dedup: dedup::read_all(root),
            log: root.table_or_empty("log", Log::read),
            file: None,
            is_default: false,
            warnings: Vec::new(),
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listeners: vec![Listener::local()],
            bans: None,
            limits: Limits::default(),
            sessions: Sessions::default(),
            storage: Storage::default(),
            workers: None,
            admin: Some(Admin::local(&Storage::default().dir)),
            acme: None,
            bridges: Vec::new(),
            cluster: None,
            dedup: Vec::new(),
            streams: Vec::new(),
            schemas: Vec::new(),
            rules: Vec::new(),
            delayed: None,
            sinks: Vec::new(),
            history: Some(Retention::OF_HISTORY),
            log: Log::default(),
            file: None,
            is_default: true,
            warnings: Vec::new(),
        }
    }
}

fn if_valid((config, faults): (Option<Config>, Vec<Problem<ConfigFault>>)) -> Result<Config, ConfigError> {
    config.filter(|_| faults.is_empty()).ok_or(ConfigError(faults))
}
