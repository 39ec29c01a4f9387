//! Putting a new configuration in force, all or nothing, and picking up files that have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tracing::{Level, info, warn};

use super::recheck::{Mode, recheck_all};
use super::setup::Setup;
use super::tls_maintenance::TlsMaintenance;
use crate::admin::{Affected, Reload, ReloadError, ReloadReport};
use crate::auth::{Access, Renewal};
use crate::base::{critical, format_age};
use crate::bridge::Bridges;
use crate::broker::manager::Manager;
use crate::broker::session::Eviction;
use crate::broker::stream::Streams;
use crate::config::Config;
use crate::net::{ListenerSetup, Listeners, Network, PreparedListeners, Revision, TlsServer};
use crate::storage::history::History;

/// Keeps the configuration that is in force. Its methods read files and block.
pub struct Reloader {
    /// As the broker was started, for the settings that only a restart changes.
    original: Config,
    setup: Setup,
    listeners: Listeners,
    bridges: Bridges,
    tls_maintenance: TlsMaintenance,
    network: Arc<Network>,
    set_log_level: SetLogLevel,
    history: Option<Arc<History>>,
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
        mut bridges: Bridges,
        network: Arc<Network>,
        (set_log_level, history): (SetLogLevel, Option<Arc<History>>),
    ) -> Self {
        let mut tls_maintenance = TlsMaintenance::new(&setup.config.storage);
        tls_maintenance.apply(&setup);
        bridges.apply(&setup.bridges);
        listeners.apply(prepared, &network);
        let (original, seen) = (setup.config.clone(), (Vec::new(), false));
        let reloader = Self {
            original,
            setup,
            listeners,
            bridges,
            tls_maintenance,
            network,
            set_log_level,
            history,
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
        ReloadReport {
            warnings: setup
                .warnings
                .iter()
                .map(ToString::to_string)
                .chain(removed.map(warning))
                .chain(stream_warnings(&self.setup.config, &setup.config))
                .collect(),
            needs_restart: self.original.needs_restart(&setup.config).map(Into::into).collect(),
            ..ReloadReport::default()
        }
    }

    fn prepare(&self) -> Result<(Setup, PreparedListeners), ReloadError> {
        if self.original.is_default {
            return Err(ReloadError::NoFile);
        }
        let setup = Setup::read(self.original.file.as_deref(), &self.setup.listeners)?;
        let prepared = self.listeners.prepare(&setup.listeners)?;
        Ok((setup, prepared))
    }

    /// The policies come first: a client that still enters by an old one is held to the new one as it is admitted.
    /// Returns the clients that it disconnects.
    fn enforce(&mut self, prepared: PreparedListeners) -> Vec<Affected> {
        let Network { broker, clock, .. } = &*self.network;
        broker.reconfigure(&self.setup.config, self.setup.listener_policies(), clock.now());
        if let Some((history, retention)) = self.history.as_ref().zip(self.setup.config.history) {
            history.set_retention(retention);
        }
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
            }
        }
        for group in broker.inspect(Manager::groups).blocking_recv().unwrap_or_default() {
            critical(|| group.lock().recheck_rights(&mut broker.turn(clock.now())));
        }
        broker.router.streams.wake_readers(&mut broker.turn(clock.now()));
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
                self.setup = setup;
                self.enforce(prepared);
                info!("users, rights and keys reloaded");
            }
            Err(error) => {
                error.to_string().lines().for_each(|cause| warn!(cause, "the old users, rights and keys stay in use"))
            }
        }
    }

    fn renew_certificates(&mut self) {
        let renewed = Vec::from_iter(self.setup.listeners.iter().map(renew));
        let setups = renewed.iter().zip(&self.setup.listeners).map(|(new, old)| new.as_ref().unwrap_or(old).clone());
        let setups = Vec::from_iter(setups);
        // No port changes, so planning has nothing to fail at.
        if let (true, Ok(prepared)) = (renewed.iter().any(Option::is_some), self.listeners.prepare(&setups)) {
            self.setup.listeners = setups;
            self.enforce(prepared);
            for setup in renewed.iter().flatten() {
                info!(listener = &*setup.listener_policy.name, "certificates reloaded");
            }
        }
    }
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

const WARNING_INTERVAL: Duration = Duration::from_hours(12);
