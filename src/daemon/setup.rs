//! A configuration with every file that it names read and found valid: all that a start or a reload needs.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use super::digests::Digests;
use super::processors;
use crate::auth::admin_token::{self, TokenFileError};
use crate::auth::directory::Directory;
use crate::auth::{AuthPolicy, ListenerPolicies};
use crate::bridge;
use crate::config::{self, Config, ConfigError, Diagnostic, Problem, diagnostics};
use crate::net::{AcmeSetup, ListenerSetup, Revision, TlsFileError, TlsServer};
use crate::processing::Processors;
use crate::sink::SinkSetup;
use crate::storage::cluster;

#[derive(Clone)]
pub(crate) struct Setup {
    pub config: Config,
    /// One for each listener.
    pub listeners: Vec<Arc<ListenerSetup>>,
    pub bridges: Vec<Arc<bridge::BridgeSetup>>,
    pub processors: Processors,
    pub sinks: Vec<Arc<SinkSetup>>,
    pub cluster: Option<cluster::ClusterSetup>,
    pub acme: Option<AcmeSetup>,
    /// That of the files under `watch_files`, just before they were read.
    pub auth_revision: Revision,
    pub digests: Digests,
    /// The same through all reloads. It is empty until a broker has read its store.
    pub directory: Arc<Directory>,
    pub warnings: Arc<[Problem<Diagnostic>]>,
}

pub(crate) type SetupError = ConfigError<Diagnostic>;

impl Setup {
    /// The files that a faulty configuration names are opened all the same, so that one run shows every error.
    /// Certificates that have not changed since `current` are shared with it, so that TLS sessions can still resume.
    pub fn read(file: Option<&Path>, current: Option<&Self>) -> Result<Self, SetupError> {
        let (config, faults) = Config::inspect(file);
        let errors = Vec::from_iter(diagnostics(faults));
        match config {
            Some(config) => Self::complete(config, errors, current),
            None => Err(ConfigError(errors)),
        }
    }

    pub fn of(config: Config) -> Result<Self, SetupError> {
        Self::complete(config, Vec::new(), None)
    }

    /// The same configuration, with its files as they are now.
    pub fn with_files_read_again(&self) -> Result<Self, SetupError> {
        Self::complete(self.config.clone(), Vec::new(), Some(self))
    }

    pub fn watched_revision(config: &Config) -> Revision {
        Revision::of_files(config.listeners.iter().flat_map(|listener| listener.auth.watched_files()))
    }

    fn complete(
        config: Config,
        mut errors: Vec<Problem<Diagnostic>>,
        current: Option<&Self>,
    ) -> Result<Self, SetupError> {
        let (auth_revision, digests) = (Self::watched_revision(&config), Digests::of(&config));
        let directory = current.map(|current| current.directory.clone()).unwrap_or_default();
        let processors =
            processors::load(&config, current.map_or(&Processors::default(), |it| &it.processors), &mut errors);
        let sinks = config.sinks.iter().filter_map(|settings| SinkSetup::load(settings, &mut errors)).collect();
        let current = current.map_or(&[][..], |current| &current.listeners);
        let current_policies = Vec::from_iter(current.iter().map(|setup| &setup.listener_policy.auth));
        let policies = AuthPolicy::load(&config.listeners, &directory, &current_policies)
            .map_err(|error| errors.extend(diagnostics(error.0)));
        let mut loaded: Vec<(&config::Tls, Option<Arc<TlsServer>>)> = Vec::new();
        if let Some(fault) = config.admin.as_ref().and_then(|admin| admin_token::check(&admin.token).err()) {
            let file = if let TokenFileError::Unset(name) = &fault { Some(format!("${name}").into()) } else { None };
            errors.push(Problem { file, line: None, what: fault.into() });
        }
        for settings in config.all_tls() {
            if loaded.iter().all(|(earlier, _)| *earlier != settings) {
                let tls = certificates(settings, current).map_err(|error| errors.extend(diagnostics(error.0)));
                loaded.push((settings, tls.ok()));
            }
        }
        let bridges = config.bridges.iter().map(|settings| bridge::BridgeSetup::load(settings, &mut errors)).collect();
        let cluster = config.cluster.as_ref().map(|settings| cluster::ClusterSetup::load(settings, &mut errors));
        let acme = config.acme.as_ref().and_then(|settings| AcmeSetup::load(settings, &mut errors));
        let Some(policies) = policies.ok().filter(|_| errors.is_empty()) else { return Err(ConfigError(errors)) };

        let tls_warnings = loaded.iter().flat_map(|(_, tls)| tls).flat_map(|tls| tls.warnings(SystemTime::now()));
        let warnings = diagnostics(config.warnings.clone())
            .chain(diagnostics(policies.warnings))
            .chain(diagnostics(tls_warnings))
            .collect();
        let setups = config.listeners.iter().zip(policies.policies).enumerate().map(|(index, (listener, policy))| {
            let tls = loaded.iter().find(|(settings, _)| Some(*settings) == listener.tls.as_ref());
            let name = name(listener, &config.listeners[..index]);
            ListenerSetup::new(&name, listener.clone(), policy, tls.and_then(|(_, tls)| tls.clone()))
        });
        Ok(Self {
            listeners: setups.collect(),
            bridges,
            processors,
            sinks,
            cluster,
            acme,
            auth_revision,
            digests,
            directory,
            warnings,
            config,
        })
    }

    /// What the broker's logic needs beside the configuration itself.
    pub fn policies(&self) -> (ListenerPolicies, &Processors) {
        (self.listener_policies(), &self.processors)
    }

    pub fn listener_policies(&self) -> ListenerPolicies {
        ListenerPolicies(self.listeners.iter().map(|setup| setup.listener_policy.clone()).collect())
    }
}

fn certificates(
    settings: &config::Tls,
    current: &[Arc<ListenerSetup>],
) -> Result<Arc<TlsServer>, ConfigError<TlsFileError>> {
    let same = current.iter().filter(|setup| setup.settings.tls.as_ref() == Some(settings));
    let unchanged = same.flat_map(|setup| &setup.tls).find(|tls| tls.revision == Revision::of(settings));
    let by_acme = current.iter().find(|setup| setup.settings.tls.as_ref().is_some_and(|tls| tls.acme));
    let earlier = by_acme.and_then(|setup| setup.tls.as_deref());
    unchanged.cloned().map_or_else(|| TlsServer::load(settings, earlier).map(Arc::new), Ok)
}

/// A listener goes by its `bind`. Only with port 0 can two have the same.
fn name(listener: &config::Listener, earlier: &[config::Listener]) -> String {
    match earlier.iter().filter(|other| other.bind == listener.bind).count() {
        0 => listener.bind.to_string(),
        same_bind => format!("{}#{}", listener.bind, same_bind + 1),
    }
}
