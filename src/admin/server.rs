//! The admin thread, and the tasks that run on it.

use std::sync::Arc;

use tokio::runtime::Builder;

use super::listener::{AdminError, ControlListener, HttpListener};
use super::state::{AdminState, BrokerHandles, DirectoryStore};
use super::{auditing, sys_topics};
use crate::base::RuntimeThread;
use crate::config::Config;

/// The thread, and the HTTP port open and not yet served.
pub struct AdminServer {
    http: Option<HttpListener>,
    thread: RuntimeThread,
}

/// Dropping this closes both listeners and ends the thread.
pub struct RunningAdmin {
    _thread: RuntimeThread,
    pub state: Arc<AdminState>,
}

impl AdminServer {
    pub fn open(config: &Config) -> Result<Self, AdminError> {
        let mut builder = Builder::new_current_thread();
        let thread = RuntimeThread::start("admin".into(), builder.max_blocking_threads(BLOCKING_THREADS), || {}, drop);
        let thread = thread.map_err(AdminError::Runtime)?;
        let entered = thread.handle.enter();
        let http = match config.admin.as_ref().map(HttpListener::open).transpose() {
            // Nobody asked for this port, so it is no reason to turn devices away.
            Err(cause) if config.is_default => {
                tracing::warn!(%cause, "running without the dashboard");
                None
            }
            http => http?,
        };
        drop(entered);
        Ok(Self { http, thread })
    }

    pub fn serve(self, config: &Config, handles: BrokerHandles, directory_store: DirectoryStore) -> RunningAdmin {
        let Self { http, thread } = self;
        let admin =
            Arc::new(AdminState::new(handles, Arc::new(directory_store.into()), http.as_ref().map(HttpListener::url)));
        let entered = thread.handle.enter();
        match ControlListener::open(&config.storage.dir) {
            Ok(control) => drop(tokio::spawn(control.serve(admin.clone()))),
            Err(cause) => tracing::warn!(%cause, "commands such as `darter status` cannot reach this broker"),
        }
        if let Some(http) = http {
            http.announce(config.is_default);
            tokio::spawn(http.serve(admin.clone()));
        }
        tokio::spawn(admin.clone().keep_history());
        tokio::spawn(admin.clone().follow_directory());
        tokio::spawn(auditing::maintain(admin.clone()));
        tokio::spawn(admin.clone().answer_nodes());
        tokio::spawn(sys_topics::publish_figures(admin.clone()));
        tokio::spawn(sys_topics::publish_events(admin.clone()));
        drop(entered);
        RunningAdmin { _thread: thread, state: admin }
    }
}

/// For reloads, backups, changes to the directory, the audit trail, and reading streams and the history. More of them
/// wait their turn.
const BLOCKING_THREADS: usize = 12;
