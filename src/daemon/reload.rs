//! Putting a new configuration in force, all or nothing, and picking up files that have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use serde_json::json;
use tracing::{Level, info, warn};

use super::partitions::PartitionHost;
use super::recheck::{Mode, recheck_all};
use super::setup::Setup;
use super::tls_maintenance::TlsMaintenance;
use crate::admin::{Affected, InForce, Reload, ReloadError, ReloadReport};
use crate::auth::{Access, Renewal};
use crate::base::{Timestamp, format_age, release_memory};
use crate::bridge::Bridges;
use crate::broker::session::Eviction;
use crate::broker::stream::Streams;
use crate::config::{self, Config};
use crate::net::{ListenerSetup, Listeners, Network, PreparedListeners, Revision, TlsServer};
use crate::observe::{Event, clip};
use crate::sink::Sinks;
use crate::storage::audit::{Audit, AuditEntry, Outcome, Series};
use crate::storage::history::{History, Span};

/// Keeps the configuration that is in force. Its methods read files and block.
pub struct Reloader {
    /// As the broker was started, for the settings that only a restart changes.
    original: Config,
    setup: Setup,
    listeners: Listeners,
    bridges: Bridges,
    sinks: Arc<Sinks>,
    /// In a cluster.
    partitions: Option<Arc<PartitionHost>>,
    tls_maintenance: TlsMaintenance,
    network: Arc<Network>,
    set_log_level: SetLogLevel,
    history: Option<Arc<History>>,
    audit: Option<Arc<Audit>>,
    /// For those who must not wait for a reload to end.
    pub in_force: Arc<ArcSwap<InForce>>,
    /// The files that are watched at the last look, and whether loading them has been tried.
    seen: (Vec<Revision>, bool),
    /// Of certificates that expire.
    warned: Instant,
}

pub type SetLogLevel = Arc<dyn Fn(Level) + Send + Sync>;

impl Reload for Mutex<Reloader> {
    fn reload(&self) -> Result<ReloadReport, ReloadError> {
        self.lock().reload()
    }

    fn dry_run(&self) -> Result<ReloadReport, ReloadError> {
        self.lock().dry_run()
    }
}

impl Reloader {
    /// Starts to accept clients.
    pub fn new(
        setup: Setup,
        mut listeners: Listeners,
        prepared: PreparedListeners,
        (mut bridges, sinks, partitions): (Bridges, Arc<Sinks>, Option<Arc<PartitionHost>>),
        network: Arc<Network>,
        (set_log_level, history, audit): (SetLogLevel, Option<Arc<History>>, Option<Arc<Audit>>),
    ) -> Self {
        let mut tls_maintenance = TlsMaintenance::new(&setup.config.storage);
        tls_maintenance.apply(&setup);
        bridges.apply(&setup.bridges);
        sinks.apply(&setup.sinks, || {});
        configure_bans(&setup.config, &network, history.as_deref());
        listeners.apply(prepared, &network);
        let (original, seen) = (setup.config.clone(), (Vec::new(), false));
        let reloader = Self {
            original,
            in_force: ArcSwap::from_pointee(in_force(&setup)).into(),
            setup,
            listeners,
            bridges,
            sinks,
            partitions,
            tls_maintenance,
            network,
            set_log_level,
            history,
            audit,
            seen,
            warned: Instant::now(),
        };
        reloader.start_fetching_keys();
        reloader
    }

    fn start_fetching_keys(&self) {
        for setup in &self.setup.listeners {
            setup.listener_policy.auth.start_fetching_keys(self.listeners.workers().next());
        }
    }

    /// What it takes to start the broker again as it is now.
    pub fn restart_settings(&self) -> (Setup, SetLogLevel) {
        (self.setup.clone(), self.set_log_level.clone())
    }

    pub fn listeners(&self) -> &Listeners {
        &self.listeners
    }

    /// A reload through the API is audited there.
    pub fn reload_for_signal(&mut self) {
        let outcome = self.reload();
        self.audit("signal SIGHUP", outcome.map(|report| (report.changed, report.disconnected.len())));
    }

    /// `outcome` is what has changed, and how many clients that has disconnected.
    fn audit(&self, who: &str, outcome: Result<(Vec<String>, usize), impl Display>) {
        let Some(audit) = &self.audit else { return };
        let mut entry = AuditEntry::new(who, "the broker", "reload".into());
        match outcome {
            Ok((changed, disconnected)) => {
                entry.outcome = Outcome::Done;
                entry
                    .details
                    .extend([("changed".into(), json!(changed)), ("disconnected".into(), json!(disconnected))]);
            }
            Err(cause) => (entry.outcome, entry.error) = (Outcome::Failed, Some(clip(cause).into())),
        }
        audit.record(Series::Changes, &entry, None);
    }

    fn reload(&mut self) -> Result<ReloadReport, ReloadError> {
        let (setup, prepared) = self.prepare().inspect_err(|error| {
            error.to_string().lines().for_each(|cause| warn!(cause, "cannot reload"));
            warn!("reload failed; the old configuration stays in force");
        })?;
        let mut report = self.compare(&setup);
        report.warnings.iter().for_each(|warning| warn!("{warning}"));
        report.needs_restart.iter().for_each(|setting| warn!(setting, "this change takes a restart"));
        self.setup = setup;
        self.tls_maintenance.stop_acme();
        report.disconnected = self.enforce(prepared);
        // Whoever waits for this line finds a finer level in force, and a coarser one does not hide it.
        (self.set_log_level)(self.setup.config.log.level.max(Level::INFO));
        info!("reloaded");
        (self.set_log_level)(self.setup.config.log.level);
        Ok(report)
    }

    fn dry_run(&self) -> Result<ReloadReport, ReloadError> {
        let (broker, (setup, _)) = (&self.network.broker, self.prepare()?);
        let (mut report, listener_policies) = (self.compare(&setup), setup.listener_policies());
        let (mut losses, mut unasked) = (BTreeMap::<Arc<str>, Vec<String>>::new(), Vec::new());
        for session in broker.sessions().into_iter().filter(|session| session.lock().is_online()) {
            let old = session.principal();
            match old.renew(&session.client_id, &listener_policies) {
                Renewal { revoked: Some(denial), .. } => report.disconnected.push(Affected::of(&session, denial)),
                Renewal { principal, .. } => {
                    let lost = old.rights.losses(&principal.rights).into_iter().map(|(access, filter)| match access {
                        Access::Read => format!("read {filter}"),
                        Access::Write => format!("write {filter}"),
                    });
                    losses.insert(session.client_id.clone(), lost.collect());
                    unasked.extend(principal.must_ask_hook().then_some((session, principal)));
                }
            }
        }
        for (session, rechecked) in recheck_all(broker, self.listeners.workers().next(), unasked, Mode::DryRun) {
            match rechecked {
                Err(denial) => report.disconnected.push(Affected::of(&session, denial)),
                Ok(principal) => {
                    let old = session.principal();
                    let refused = BTreeSet::from_iter(principal.refused_filters());
                    let newly_refused = &refused - &old.refused_filters().collect();
                    let lost = newly_refused.into_iter().map(|filter| format!("read {filter}"));
                    losses.entry(session.client_id.clone()).or_default().extend(lost);
                }
            }
        }
        for (client_id, lost) in losses.into_iter().filter(|(_, lost)| !lost.is_empty()) {
            report.losing_rights.push(Affected { client_id: client_id.to_string(), effect: lost.join(", ") });
        }
        report.disconnected.sort();
        Ok(report)
    }

    /// The warnings about `setup`, and its changes that take a restart.
    fn compare(&self, setup: &Setup) -> ReloadReport {
        let names = self.setup.config.bridges.iter().map(|bridge| &bridge.name);
        let removed = names.filter(|&name| setup.config.bridges.iter().all(|bridge| bridge.name != *name));
        let warning = |name| format!("the bridge {name} is removed; whatever it has queued stays until it returns");
        let tables = self.setup.config.changed_tables(&setup.config).map(String::from);
        ReloadReport {
            changed: tables.chain(setup.digests.changed_since(&self.setup.digests)).collect(),
            warnings: setup
                .warnings
                .iter()
                .map(ToString::to_string)
                .chain(removed.map(warning))
                .chain(stream_warnings(&self.setup.config, &setup.config))
                .chain(sink_warnings(&self.setup.config, &setup.config))
                .collect(),
            needs_restart: self.original.needs_restart(&setup.config).map(Into::into).collect(),
            ..ReloadReport::default()
        }
    }

    fn prepare(&self) -> Result<(Setup, PreparedListeners), ReloadError> {
        if self.original.is_default {
            return Err(ReloadError::NoFile);
        }
        let setup = Setup::read(self.original.file.as_deref(), Some(&self.setup))?;
        let prepared = self.listeners.prepare(&setup.listeners)?;
        Ok((setup, prepared))
    }

    /// The policies come first: a client that still enters by an old one is held to the new one as it is admitted.
    /// Returns the clients that it disconnects.
    fn enforce(&mut self, prepared: PreparedListeners) -> Vec<Affected> {
        let Network { broker, clock, .. } = &*self.network;
        self.in_force.store(in_force(&self.setup).into());
        configure_bans(&self.setup.config, &self.network, self.history.as_deref());
        self.sinks
            .apply(&self.setup.sinks, || broker.reconfigure(&self.setup.config, self.setup.policies(), clock.now()));
        if let Some((history, retention)) = self.history.as_ref().zip(self.setup.config.history) {
            history.set_retention(retention);
            self.audit.iter().for_each(|audit| audit.set_retention(retention));
        }
        self.partitions.iter().for_each(|partitions| partitions.reconfigure(&self.setup));
        self.start_fetching_keys();
        self.bridges.apply(&self.setup.bridges);
        self.tls_maintenance.apply(&self.setup);
        self.listeners.apply(prepared, &self.network);
        let sessions = broker.sessions();
        let mut evicted = broker.renew_sessions(&sessions, *clock);
        let unasked = sessions.into_iter().filter_map(|session| {
            let principal = Some(session.lock()).filter(|locked| locked.is_online())?.principal().clone();
            principal.must_ask_hook().then_some((session, principal))
        });
        for (session, rechecked) in
            recheck_all(broker, self.listeners.workers().next(), unasked.collect(), Mode::Enforce)
        {
            let turn = &mut broker.turn(clock.now());
            if let Err(denial) = rechecked.map_err(Arc::new) {
                session.lock().evict(Eviction::Revoked(denial.clone()), turn);
                evicted.push((session, denial));
            } else {
                session.report_refused_filters(turn);
                // The hook's answers came with the rights from before it was asked, and the directory may have changed.
                evicted.extend(session.renew(&self.setup.listener_policies(), turn).map(|denial| (session, denial)));
            }
        }
        broker.recheck_readers(*clock);
        release_memory();
        evicted.iter().map(|(session, denial)| Affected::of(session, denial)).collect()
    }

    /// To be called at intervals. Files that have changed are loaded once they have stood still for an interval, since
    /// a key and its certificate are not written in the same instant.
    pub fn watch_files(&mut self) {
        self.tls_maintenance.rotate_ticket_keys(&self.setup);
        let watched =
            || self.setup.listeners.iter().filter_map(|setup| setup.settings.tls.as_ref().zip(setup.tls.as_ref()));
        if self.warned.elapsed() >= WARNING_INTERVAL {
            self.warned = Instant::now();
            watched().flat_map(|(_, tls)| tls.warnings(SystemTime::now())).for_each(|warning| warn!("{warning}"));
        }
        let auth_revision = Setup::watched_revision(&self.setup.config);
        let has_auth_changed = auth_revision != self.setup.auth_revision;
        let revisions = Vec::from_iter(watched().map(|(settings, _)| Revision::of(settings)).chain([auth_revision]));
        if revisions != self.seen.0 {
            self.seen = (revisions, false);
        } else if !std::mem::replace(&mut self.seen.1, true) {
            self.renew_certificates();
            if has_auth_changed {
                self.renew_auth_files();
            }
        }
    }

    /// The configuration's own file is not read, since it may be half edited.
    fn renew_auth_files(&mut self) {
        let renewed = self.setup.with_files_read_again().map_err(ReloadError::from);
        match renewed.and_then(|setup| Ok((self.listeners.prepare(&setup.listeners)?, setup))) {
            Ok((prepared, setup)) => {
                self.enforce_files(setup, prepared);
                info!("users, rights and keys reloaded");
            }
            Err(error) => {
                error.to_string().lines().for_each(|cause| warn!(cause, "the old users, rights and keys stay in use"));
                self.audit(WATCHER, Err(error));
            }
        }
    }

    fn enforce_files(&mut self, setup: Setup, prepared: PreparedListeners) {
        let changed = setup.digests.changed_since(&self.setup.digests).collect();
        self.setup = setup;
        let disconnected = self.enforce(prepared).len();
        self.audit(WATCHER, Ok::<_, ReloadError>((changed, disconnected)));
    }

    fn renew_certificates(&mut self) {
        let renewed = Vec::from_iter(self.setup.listeners.iter().map(renew));
        let setups = renewed.iter().zip(&self.setup.listeners).map(|(new, old)| new.as_ref().unwrap_or(old).clone());
        let setups = Vec::from_iter(setups);
        // No port changes, so planning has nothing to fail at.
        if let (true, Ok(prepared)) = (renewed.iter().any(Option::is_some), self.listeners.prepare(&setups)) {
            let mut setup = Setup { listeners: setups, ..self.setup.clone() };
            setup.digests.renew_tls(&setup.config);
            self.enforce_files(setup, prepared);
            for setup in renewed.iter().flatten() {
                info!(listener = &*setup.listener_policy.name, "certificates reloaded");
            }
        }
    }
}

/// Automatic bans spare whoever has logged in from an address. Of the time before they were on, the history knows that.
fn configure_bans(config: &Config, network: &Network, history: Option<&History>) {
    let is_new = network.automatic_bans.configure(config.bans.as_ref());
    let Some(history) = history.filter(|_| is_new).map(History::view) else { return };
    let span = Span { since: Timestamp(0), until: Timestamp::NEVER };
    for file in history.files(span).iter().rev().take(RECALLED_FILES) {
        for happening in history.read(file, None, span).unwrap_or_default() {
            if let Event::Connected(party, _) = happening.event
                && let Some((address, user)) = party.address.ip().zip(party.user)
            {
                network.automatic_bans.spare(address, &user);
            }
        }
    }
}

fn in_force(Setup { config, digests, .. }: &Setup) -> InForce {
    InForce { config: config.clone(), digests: digests.by_setting(config) }
}

/// Says what a change to the streams does to their data.
fn stream_warnings<'a>(old: &'a Config, new: &'a Config) -> impl Iterator<Item = String> + 'a {
    old.streams.iter().flat_map(|before| {
        let (name, old) = (&before.name, before.retention);
        let Some(after) = new.streams.iter().find(|stream| stream.name == *name) else {
            return vec![format!(
                "the stream {name} is removed; it takes no more messages, and keeps those it has until `darter streams delete`"
            )];
        };
        let lowered = (after.retention.keep < old.keep || after.retention.max_size < old.max_size).then(|| {
            let grace = format_age(Streams::GRACE.as_secs());
            format!("the stream {name} has a lower limit; what is past it is deleted in {grace}, unless the limit is raised again")
        });
        let dropped = before.filters.iter().filter(|filter| !after.filters.contains(filter));
        let taken = after.filters.join(", ");
        dropped.map(|filter| format!("the stream {name} no longer has the filter {filter}, and takes only {taken}")).chain(lowered).collect()
    })
}

fn sink_warnings<'a>(old: &'a Config, new: &'a Config) -> impl Iterator<Item = String> + 'a {
    old.sinks.iter().filter_map(|before| match (&before.name, new.sinks.iter().find(|sink| sink.name == before.name)) {
        (name, None) => {
            let is_new = |sink: &&config::Sink| old.sinks.iter().all(|other| other.name != sink.name);
            let successor = new.sinks.iter().filter(is_new).find(|sink| sink.url == before.url);
            let repeats = successor.map(|config::Sink { name, stream, .. }| {
                format!("; {name} is a new sink, and writes all of {stream} from its oldest message")
            });
            Some(format!(
                "the sink {name} is removed; it keeps its place, but its stream no longer holds messages back for it{}",
                repeats.unwrap_or_default()
            ))
        }
        (name, Some(after)) => (after.stream != before.stream).then(|| {
            format!("the sink {name} has another stream, and starts with the oldest message of {}", after.stream)
        }),
    })
}

fn renew(setup: &Arc<ListenerSetup>) -> Option<Arc<ListenerSetup>> {
    let ListenerSetup { settings, tls, listener_policy } = &**setup;
    let files =
        settings.tls.as_ref().filter(|files| tls.as_ref().is_some_and(|tls| tls.revision != Revision::of(files)))?;
    let listener = &*listener_policy.name;
    let tls = TlsServer::load(files, tls.as_deref()).inspect_err(|error| {
        error.0.iter().for_each(|cause| warn!(listener, %cause, "the old certificates stay in use"));
    });
    let tls = tls.ok()?;
    tls.warnings(SystemTime::now()).for_each(|warning| warn!("{warning}"));
    Some(ListenerSetup::new(listener, settings.clone(), listener_policy.auth.clone(), Some(tls.into())))
}

/// Its name in the audit trail.
const WATCHER: &str = "file watcher";

/// The start waits while so many of the history's latest files are read.
const RECALLED_FILES: usize = 64;

const WARNING_INTERVAL: Duration = Duration::from_hours(12);
