//! Copying a single node's store into a cluster.
//!
//! The migration joins as a node without clients, claims the store's client ids, writes their sessions and leaves.
//! The nodes that serve clients then take those over like any others. The store is only read.

use std::cell::RefCell;
use std::fs;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::runtime::Builder;
use tokio::sync::watch;
use tokio::time::timeout;
use uuid::Uuid;

use super::directory::DirectoryLog;
use super::error::{ClusterError, Result};
use super::format::{self, LogEntry};
use super::heartbeat;
use super::joining::JoinOutcome;
use super::log::Log;
use super::log_writer::{LogWriter, PendingCommit};
use super::node_folder::MIGRATED;
use super::setup::ClusterSetup;
use super::state::ClusterState;
use crate::auth::directory::{Change, Contents, Directory};
use crate::base::{Budget, Timestamp};
use crate::broker::journal::{
    Batch, ClusterOp, Description, Fetch, Journal, Lsn, NodeId, Readers, Recipient, Record, RepeatGuard, SessionId,
    Share, Step, StoredRange, Sweep, Wanted, WillRef, record,
};
use crate::broker::recovered::{Recovered, StoredExchange, StoredSession};
use crate::broker::retained::{self, Retained};
use crate::config::Storage;
use crate::mqtt::{Delivery, Message, MessageRef};
use crate::storage::local::{self, Archive, DirectoryFile};

#[derive(Debug, Default, Serialize)]
pub struct Migrated {
    pub sessions: u64,
    /// The queued messages, with those in flight.
    pub queued: u64,
    pub retained: u64,
    /// Those of the directory, if the store has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<usize>,
    /// The streams, which stay behind.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub streams_left: Vec<String>,
    /// How many delayed messages do, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delayed_left: Option<usize>,
}

struct Migration<'a> {
    archive: Archive,
    now: Timestamp,
    node: NodeId,
    log_writer: LogWriter,
    state: &'a RefCell<ClusterState>,
    /// How far the log has been read.
    position: watch::Receiver<u64>,
    /// The size of the largest message that JetStream can hold.
    max_size: usize,
    max_wait: Duration,
    batch: Batch,
    counts: Migrated,
}

/// The cluster's retained messages, as far as the log has been read.
struct RetainedValues {
    present: Retained,
    /// The values that were published while an older one was on its way from here, and so have to be written again.
    replaced: Vec<retained::RetainedEntry>,
}

impl RetainedValues {
    fn follow(&mut self, changes: &[(Arc<str>, Message)], is_own: bool) {
        for (publisher, message) in changes {
            let message = message.view();
            if is_own {
                let present = self.present.get(message.topic);
                self.replaced
                    .extend(present.filter(|present| present.message.view().received > message.received).cloned());
            } else if message.payload.is_empty() {
                self.replaced.retain(|replaced| replaced.message.topic() != message.topic);
            }
            self.present.store(&message, publisher);
        }
    }
}

/// Blocks until the cluster has everything. Its nodes may be running.
pub fn migrate(setup: &ClusterSetup, storage: &Storage) -> Result<Migrated> {
    local::verify(&storage.dir)?;
    let (store, recovered) = local::open(storage, &Budget::new(u64::MAX))?;
    let journal = Arc::new(Journal::new(recovered.last, u64::MAX));
    let (_writer, archive) = store.start(journal, Arc::default(), recovered.now)?;
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let counts = runtime.block_on(copy(setup, storage, archive, &recovered))?;
    let mark = storage.dir.join(MIGRATED);
    fs::write(&mark, format!("{}\n", setup.settings.name)).map_err(|cause| ClusterError::File(mark, cause))?;
    Ok(counts)
}

async fn copy(setup: &ClusterSetup, storage: &Storage, archive: Archive, recovered: &Recovered) -> Result<Migrated> {
    let directory = Directory::from(DirectoryFile::read(&storage.dir)?);
    let JoinOutcome { id: node, log, replica, mut reader, entry: mut next, .. } =
        JoinOutcome::join(setup, storage.max_size, Uuid::new_v4().as_u128(), false).await?;
    let (state, (read, position)) = (RefCell::new(replica.state), watch::channel(0));
    let retained = RefCell::new(RetainedValues { present: replica.retained, replaced: Vec::new() });
    let follow = async {
        loop {
            let effects = state.borrow_mut().apply(next.0, &next.1, None)?;
            retained.borrow_mut().follow(&effects.retained, effects.author == Some(node));
            if !state.borrow().members.contains_key(&node) {
                return Result::<()>::Err(ClusterError::GivenUp);
            }
            read.send_replace(next.0);
            next = reader.next().await?;
        }
    };
    let (log_writer, max_size) = (LogWriter::new(log.clone(), node, storage), log.jetstream.first_max_payload - 1024);
    let (now, max_wait, batch, counts) =
        (recovered.now, setup.settings.patience, Batch::default(), Migrated::default());
    let mut migration =
        Migration { archive, now, node, log_writer, state: &state, position, max_size, max_wait, batch, counts };
    let run = async {
        migration.upgrade(&log).await?;
        migration.directory(&log, &directory).await?;
        migration.run(recovered, &retained).await
    };
    let outcome = tokio::select! {
        outcome = run => outcome,
        Err(cause) = follow => Err(cause),
        Err(cause) = heartbeat::beat(&log, node, &setup.settings, || Some(state.borrow().position)) => Err(cause),
    };
    // If this fails, the other nodes give this one up.
    timeout(setup.settings.patience, log.append_retrying(&LogEntry::Leave(node))).await.ok();
    outcome.map(|()| migration.counts)
}

impl Migration<'_> {
    /// Format 1 has no place for logins and expiry times, and a log is in that format until a member says otherwise.
    async fn upgrade(&mut self, log: &Log) -> Result {
        self.position.wait_for(|&read| read > 0).await.ok();
        if self.state.borrow().can_upgrade() {
            log.jetstream.retry(|| log.append(format::upgrade())).await?;
            self.position.wait_for(|_| !self.state.borrow().is_format_1()).await.ok();
        }
        Ok(())
    }

    /// It comes before the sessions, whose rights rest on it. What the cluster has under the same name must be the same.
    async fn directory(&mut self, log: &Log, ours: &Directory) -> Result {
        if ours.read().count() == 0 {
            return Ok(());
        } else if self.state.borrow().is_format_1() {
            return Err(ClusterError::OldNode);
        }
        self.counts.users = Some(ours.read().users.count());
        let attempt = || async {
            let mut chain = DirectoryLog::new(log.jetstream.clone());
            let missing = missing_from(&chain.load().await?, ours)?;
            chain.commit(&missing).await
        };
        log.jetstream.within(self.max_wait, "the directory cannot be written", log.jetstream.retry(attempt)).await
    }

    async fn run(&mut self, recovered: &Recovered, retained: &RefCell<RetainedValues>) -> Result {
        none_taken(recovered.sessions.iter().filter(|stored| self.state.borrow().is_claimed(&stored.client_id)))?;
        let streams = recovered.streams.values().filter(|stored| stored.end > stored.definition.deleted_before);
        self.counts.streams_left = streams.map(|stored| stored.definition.name.clone()).collect();
        self.counts.delayed_left = Some(recovered.delayed.amount().0).filter(|&count| count > 0);
        for stored in &recovered.sessions {
            self.session(stored).await?;
        }
        for group in &recovered.groups {
            for &lsn in group.set_aside.keys() {
                let entry = StoredRange { after: Lsn(lsn.0.saturating_sub(1)), last: lsn, ..StoredRange::default() };
                self.queue((group.id, Sweep::default()), entry, Err(&group.filter)).await?;
            }
            self.queue((group.id, group.queue_expiry.swept), group.queue, Err(&group.filter)).await?;
        }
        for entry in recovered.retained.starting_at(b"") {
            self.counts.retained += u64::from(self.retain(entry, retained).await?);
        }
        for request in recovered.requests.iter() {
            self.write(&Record::Request(request)).await?;
        }
        self.commit().await?;
        while !retained.borrow().replaced.is_empty() {
            let replaced = std::mem::take(&mut retained.borrow_mut().replaced);
            for entry in &replaced {
                self.retain(entry, retained).await?;
            }
            self.commit().await?;
        }
        // A client may have come in between. Of two sessions with one client id, the later counts.
        let (state, mut seen) = (self.state.borrow(), foldhash::HashSet::default());
        let latest = recovered.sessions.iter().rev().filter(|stored| seen.insert(&stored.client_id));
        none_taken(latest.filter(|stored| !state.has_session(self.id(stored.id))))
    }

    /// Writes a retained message unless the cluster has one for its topic that is as new, and says whether it did.
    async fn retain(&mut self, entry: &retained::RetainedEntry, retained: &RefCell<RetainedValues>) -> Result<bool> {
        let message = entry.message.view();
        let is_as_new = |present: &retained::RetainedEntry| present.message.view().received >= message.received;
        if retained.borrow().present.get(message.topic).is_some_and(is_as_new) {
            return Ok(false);
        }
        self.write(&Record::Retain { publisher: &entry.publisher, message }).await.map(|()| true)
    }

    async fn session(&mut self, stored: &StoredSession) -> Result {
        let &StoredSession { ref client_id, ref user, ref listener, expiry, offline_since, .. } = stored;
        let (session, user) = (self.id(stored.id), user.as_deref());
        let will = stored.will.as_ref().map(|(delay, message)| WillRef { delay: *delay, message: message.view() });
        self.counts.sessions += 1;
        self.write(&Record::ClusterOp(ClusterOp::Claim { client_id, user, address: None })).await?;
        let offline_since = offline_since.or(Some(self.now));
        let description = Description { client_id, user, listener, expiry, offline_since, will };
        self.write(&Record::Session { session, description }).await?;
        if let Some(login) = stored.login.as_deref().filter(|_| !self.state.borrow().is_format_1()) {
            self.write(&Record::Login { session, login: login.clone() }).await?;
        }
        // A cluster has no streams, so neither they nor the cursors in them are copied.
        let is_cursor = |filter| stored.replays.binary_search_by_key(&filter, |(replayed, _)| replayed).is_ok();
        for (filter, options) in stored.subscriptions.iter().filter(|(filter, _)| !is_cursor(filter)) {
            self.write(&Record::Subscribe { session, filter, options: *options }).await?;
        }
        for &id in &stored.inbound {
            self.write(&Record::RepeatGuard(RepeatGuard::Inbound { session, id })).await?;
        }
        for (filter, from) in &stored.retained_cursors {
            self.step(session, &Step::SendingRetained { filter, from }).await?;
        }
        for &(id, ref exchange) in &stored.inflight {
            let delivery = match exchange {
                StoredExchange::Sent(lsn, _) => self.read_entry(stored.id, *lsn)?,
                StoredExchange::Shared(shared) => {
                    let entry = self.read_entry(shared.group, shared.lsn)?;
                    entry.map(|entry| Delivery { options: shared.options.clone(), ..entry })
                }
                StoredExchange::Retained(retained) => {
                    retained.message().upgrade().map(|message| Delivery { message, options: retained.options.clone() })
                }
                StoredExchange::Copy(delivery, _) => Some(delivery.clone()),
                StoredExchange::Released | StoredExchange::Replayed(_) => None,
            };
            self.counts.queued += u64::from(delivery.is_some());
            let step = delivery.as_ref().map_or(Step::Released { id }, |Delivery { message, options }| {
                Step::SentCopy { id, options: options.clone(), group: None, message: message.view() }
            });
            self.step(session, &step).await?;
        }
        self.queue((stored.id, stored.queue_expiry.swept), stored.queue, Ok(session)).await
    }

    /// Copies a queue to a session, or else to the Shared Subscription with this filter.
    async fn queue(
        &mut self,
        (id, swept): (SessionId, Sweep),
        mut rest: StoredRange,
        target: std::result::Result<SessionId, &str>,
    ) -> Result {
        while !rest.is_empty() {
            let wanted = Wanted::Next { after: rest.after, last: rest.last, bytes: BATCH };
            let fetched = self.archive.serve(Fetch { swept, ..Fetch::new(id, wanted) }, self.now)?;
            for (_, Delivery { message, options }) in fetched.entries {
                let recipients =
                    target.into_iter().map(|session| Recipient { session, options: options.clone() }).collect();
                let mut message = message.view();
                if message.size() > self.max_size {
                    return Err(ClusterError::TooLarge(message.size()));
                } else if let Err(filter) = target {
                    message = MessageRef { qos: options.qos, ..message };
                    self.batch.push(&Record::ClusterOp(ClusterOp::Shares(vec![Share {
                        filter,
                        readers: Readers::default(),
                    }])));
                }
                self.counts.queued += 1;
                self.write(&Record::Publish { repeat_guard: None, request: None, recipients, message }).await?;
            }
            rest.after = fetched.through;
        }
        Ok(())
    }

    fn read_entry(&mut self, queue: SessionId, lsn: Lsn) -> Result<Option<Delivery>> {
        let fetch = Fetch::new(queue, Wanted::Resend { positions: vec![lsn], bytes: BATCH });
        Ok(self.archive.serve(fetch, self.now)?.entries.pop().map(|(_, delivery)| delivery))
    }

    fn id(&self, stored: SessionId) -> SessionId {
        SessionId(self.node.session_base().wrapping_add(stored.0))
    }

    async fn step(&mut self, session: SessionId, step: &Step<'_>) -> Result {
        let mut steps = Vec::new();
        record::encode(step, &mut steps);
        self.write(&Record::Progress { session, steps: &steps }).await
    }

    async fn write(&mut self, record: &Record<'_>) -> Result {
        self.batch.push(record);
        if self.batch.bytes.len() as u64 >= BATCH { self.commit().await } else { Ok(()) }
    }

    /// Returns once the commit is known to count.
    async fn commit(&mut self) -> Result {
        let pending = PendingCommit::of(&std::mem::take(&mut self.batch), &self.state.borrow(), self.node);
        let counted = async {
            let written = self.log_writer.write(pending, |_, _| {}).await?;
            self.position.wait_for(|&read| read >= written).await.map(drop).map_err(|_| ClusterError::Unfinished)
        };
        timeout(self.max_wait, counted).await.map_err(|_| ClusterError::Unfinished)?
    }
}

fn missing_from(theirs: &Contents, ours: &Directory) -> Result<Vec<Change>> {
    let is_missing = |change: &Change| {
        let (kind, name, is_same) = match change {
            Change::User(user) => ("user", user.name(), theirs.users.get(user.name()).map(|its| its.is_same(user))),
            Change::Role(role) => {
                ("role", &*role.name, theirs.roles.get(&role.name).map(|its| its.definition == role.definition))
            }
            Change::Token(token) => ("token", &*token.name, theirs.tokens.get(&token.name).map(|its| *its == **token)),
            // A revocation is never undone.
            Change::Certificate(id, state) => {
                return Ok(state.revoked.is_some() || theirs.certificates.get(id).is_none());
            }
            _ => return Ok(true),
        };
        if is_same == Some(false) {
            Err(ClusterError::Conflict(format!("the {kind} {name:?}")))
        } else {
            Ok(is_same.is_none())
        }
    };
    ours.as_changes().filter_map(|change| is_missing(&change).map(|is| is.then_some(change)).transpose()).collect()
}

fn none_taken<'a>(mut taken: impl Iterator<Item = &'a StoredSession>) -> Result {
    taken.next().map_or(Ok(()), |first| Err(ClusterError::Taken(1 + taken.count(), first.client_id.to_string())))
}

/// The bytes of one commit, and of one fetch from the store.
const BATCH: u64 = 1 << 20;

#[cfg(test)]
mod tests {
    use super::*;
    use crate::mqtt::message::QoS;

    #[test]
    fn a_value_that_an_older_one_overtakes_is_written_again_unless_it_has_been_deleted() {
        let mut values = RetainedValues { present: Retained::default(), replaced: Vec::new() };
        let mut follow = |payload: &[u8], received, is_own| {
            let (qos, received) = (QoS::AtMostOnce, Timestamp(received));
            let message =
                MessageRef { qos, retain: true, received, expiry: None, topic: b"t", properties: &[], payload };
            values.follow(&[("publisher".into(), Message::new(&message, Budget::unlimited()))], is_own);
            Vec::from_iter(values.replaced.iter().map(|entry| entry.message.view().received.0))
        };
        assert!(follow(b"live", 5, false).is_empty());
        assert_eq!(follow(b"stored", 3, true), [5]);
        assert!(follow(b"", 6, false).is_empty());
    }
}
