//! Changing the directory: a change is stored, applied, and put in force on the sessions of every node, in that order.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::Method;
use tokio::sync::OwnedMutexGuard;
use tokio::time::sleep;
use tracing::{debug, warn};

use super::error::ApiError;
use super::nodes::Question;
use super::state::{AdminState, DirectoryStore, blocking};
use crate::auth::directory::{Change, Directory, Scope};
use crate::base::Timestamp;
use crate::storage::cluster::{ClusterError, DirectoryLog, DirectoryUpdate, Node};

/// Works out changes, and an answer, from the directory as it is. It may be called again if another node comes first.
pub(super) trait Prepare<T>:
    Fn(&Directory) -> Result<(Vec<Change>, T), ApiError> + Send + Sync + 'static
{
}
impl<T, F: Fn(&Directory) -> Result<(Vec<Change>, T), ApiError> + Send + Sync + 'static> Prepare<T> for F {}

/// The route on which a node is told of a commit. Only other nodes can reach it.
pub(super) const COMMIT_ROUTE: &str = "/directory";

impl AdminState {
    /// Makes all of the changes or none.
    pub(super) async fn change_directory<T: Send + 'static>(
        self: &Arc<Self>,
        prepare: impl Prepare<T>,
    ) -> Result<T, ApiError> {
        let mut store = self.directory_store.clone().lock_owned().await;
        let (DirectoryStore::Cluster(log), Some(node)) = (&mut *store, &self.handles.cluster) else {
            return self.change_locally(store, prepare).await;
        };
        let answer = self.change_in_cluster(log, node, Arc::new(prepare)).await?;
        let question = Question::new(&Method::GET, format!("{COMMIT_ROUTE}/{}", log.sequence()), None);
        if log.is_mostly_outdated(self.directory().read().count()) {
            tokio::spawn(self.clone().compact(log.clone()));
        }
        // Another node may be telling this one of its own change.
        drop(store);
        // A node that does not answer finds the change by itself, or else is cut off and admits nobody.
        self.ask_each(&self.other_homes(), &question).await;
        Ok(answer)
    }

    async fn change_locally<T: Send + 'static>(
        self: &Arc<Self>,
        mut store: OwnedMutexGuard<DirectoryStore>,
        prepare: impl Prepare<T>,
    ) -> Result<T, ApiError> {
        let admin = self.clone();
        let change = move || {
            let DirectoryStore::Local(file) = &mut *store else { unreachable!("a node has the cluster's log") };
            let (changes, answer) = prepare(admin.directory())?;
            if !changes.is_empty() {
                file.commit(&changes)?;
                admin.apply(DirectoryUpdate { snapshot: None, changes });
            }
            let entries = admin.directory().read().count();
            if file.is_mostly_outdated(entries) {
                file.rewrite(admin.directory())
                    .unwrap_or_else(|cause| warn!(%cause, "cannot shorten the directory's file"));
            }
            Ok(answer)
        };
        blocking(change).await?
    }

    async fn change_in_cluster<T: Send + 'static>(
        self: &Arc<Self>,
        log: &mut DirectoryLog,
        node: &Node,
        prepare: Arc<impl Prepare<T>>,
    ) -> Result<T, ApiError> {
        if self.broker().env.is_cut_off() {
            return Err(ApiError::CutOff);
        }
        log.begin();
        let (start, mut attempted) = (Instant::now(), None);
        loop {
            let cause = match (self.catch_up_with(log, 0).await, attempted.take_if(|_| log.has_committed())) {
                (Ok(()), Some(answer)) => return Ok(answer),
                (Ok(()), None) => {
                    let (admin, prepare) = (self.clone(), prepare.clone());
                    let (changes, answer) = blocking(move || prepare(admin.directory())).await??;
                    let outcome = if changes.is_empty() { Ok(()) } else { log.commit(&changes).await };
                    let Err(cause) = outcome else {
                        let admin = self.clone();
                        return blocking(move || admin.apply(DirectoryUpdate { snapshot: None, changes }))
                            .await
                            .map(|()| answer);
                    };
                    attempted = Some(answer);
                    cause
                }
                (Err(ApiError::Cluster(cause)), _) => cause,
                (Err(error), _) => return Err(error),
            };
            if matches!(cause, ClusterError::Full(_)) {
                return Err(cause.into());
            } else if !cause.is_transient() || start.elapsed() > node.settings.patience / 2 {
                return Err(if attempted.is_some() { ApiError::Unconfirmed(cause) } else { cause.into() });
            }
            // Two nodes that keep coming in each other's way must get out of step.
            sleep(Duration::from_millis(fastrand::u64(1..50))).await;
        }
    }

    /// Puts what other nodes have committed in force, up to the sequence number `known` at least.
    pub(super) async fn catch_up_with_cluster(self: &Arc<Self>, known: u64) -> Result<(), ApiError> {
        match &mut *self.directory_store.lock().await {
            DirectoryStore::Cluster(log) if known == 0 || known > log.sequence() => {
                self.catch_up_with(log, known).await
            }
            _ => Ok(()),
        }
    }

    async fn catch_up_with(self: &Arc<Self>, log: &mut DirectoryLog, known: u64) -> Result<(), ApiError> {
        let (update, admin) = (log.catch_up(known).await?, self.clone());
        if update.snapshot.is_none() && update.changes.is_empty() {
            Ok(())
        } else {
            blocking(move || admin.apply(update)).await
        }
    }

    /// Each second, disconnects the users who have expired, and reads the commits of which this node was not told.
    pub(super) async fn follow_directory(self: Arc<Self>) {
        let follow = async {
            while self.handles.cluster.is_some() {
                let outcome = self.catch_up_with_cluster(0).await;
                outcome.unwrap_or_else(|cause| debug!(%cause, "cannot read the cluster's directory"));
                sleep(INTERVAL).await;
            }
        };
        let expire = async {
            loop {
                sleep(INTERVAL).await;
                let (admin, now) = (self.clone(), Timestamp::wall());
                if self.directory().has_expired(now) {
                    blocking(move || admin.enforce(|directory, scope| directory.take_expired(now, scope))).await.ok();
                }
            }
        };
        tokio::join!(follow, expire);
    }

    async fn compact(self: Arc<Self>, mut log: DirectoryLog) {
        let Ok(_permit) = self.compaction.try_acquire() else { return };
        if let Err(cause) = log.compact(self.directory()).await {
            debug!(%cause, "cannot make a snapshot of the cluster's directory");
        }
        if let DirectoryStore::Cluster(own) = &mut *self.directory_store.lock().await {
            own.note_snapshot_of(&log);
        }
    }

    /// It blocks.
    fn apply(&self, DirectoryUpdate { snapshot, changes }: DirectoryUpdate) {
        self.enforce(|directory, scope| match snapshot {
            Some(mut contents) => {
                changes.into_iter().for_each(|change| contents.apply(change));
                directory.replace(contents, scope);
            }
            None => directory.apply(changes, scope),
        });
    }

    /// It blocks.
    fn enforce(&self, change: impl FnOnce(&Directory, &mut Scope)) {
        let mut scope = Scope::default();
        change(self.directory(), &mut scope);
        let others = self.handles.cluster.iter().flat_map(|node| self.handles.hosted.all_but(node.home));
        others.for_each(|other| other.network.broker.enforce_directory(scope.clone(), other.network.clock));
        self.broker().enforce_directory(scope, self.handles.network.clock);
    }
}

const INTERVAL: Duration = Duration::from_secs(1);
