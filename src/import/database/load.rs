//! What each of Mosquitto's records becomes in the store.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::error::DatabaseError;
use super::records::{DeliveryState, MessageRecord, QueueRecord, Record, SessionRecord, StoreId};
use crate::base::Timestamp;
use crate::broker::journal::record;
use crate::broker::journal::{Description, Recipient, Record as Stored, RepeatGuard, SessionId, Step};
use crate::import::bridges::BridgeSession;
use crate::import::report::{DatabaseCounts, ImportedListener};
use crate::mqtt::codec::FieldReader;
use crate::mqtt::topic;
use crate::mqtt::{DeliveryOptions, MessageRef, QoS, SubscriptionOptions, TopicFilter};
use crate::storage::local::BulkLoader;

type Result<T = ()> = std::result::Result<T, DatabaseError>;

pub struct Loader<'a> {
    file: &'a File,
    config: ImportedConfig<'a>,
    store: BulkLoader,
    now: Timestamp,
    extents: foldhash::HashMap<StoreId, Extent>,
    /// The sessions by client id, with `None` for one that has expired.
    sessions: HashMap<String, Option<SessionId>>,
    queue_bytes: HashMap<SessionId, u64>,
    /// Messages that await PUBREL, and the subscriptions that they are matched against at the end.
    received: Vec<(SessionId, StoreId)>,
    subscriptions: Vec<(SessionId, Box<str>, SubscriptionOptions)>,
    counts: DatabaseCounts,
}

/// What the configuration says about the sessions.
#[derive(Clone, Copy)]
pub struct ImportedConfig<'a> {
    pub bridges: &'a [BridgeSession],
    pub listeners: &'a [ImportedListener],
}

/// Where a message's record is in the file.
struct Extent {
    offset: u64,
    length: u32,
    is_used: bool,
}

impl<'a> Loader<'a> {
    pub fn new(file: &'a File, dir: &Path, config: ImportedConfig<'a>) -> Result<Self> {
        Ok(Self {
            file,
            config,
            store: BulkLoader::open(dir)?,
            now: Timestamp::wall(),
            extents: foldhash::HashMap::default(),
            sessions: HashMap::new(),
            queue_bytes: HashMap::new(),
            received: Vec::new(),
            subscriptions: Vec::new(),
            counts: DatabaseCounts::default(),
        })
    }

    /// `offset` and `length` are those of the record's body.
    pub fn add(&mut self, record: Record<'_>, offset: u64, length: u32) -> Result {
        match record {
            Record::Message(message) => {
                self.extents.insert(message.id, Extent { offset, length, is_used: false });
            }
            Record::Session(session) => drop(self.session(&session)?),
            Record::Settings { is_final } => self.counts.is_final = is_final,
            Record::Entry(entry) => self.enqueue(&entry)?,
            Record::Retained(id) => {
                self.with_message(id, false, |loader, publisher, message| loader.retain(publisher, message))?
            }
            Record::Subscription { client_id, filter, options } => self.subscribe(client_id, filter, options)?,
            Record::Other => {}
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<DatabaseCounts> {
        let mut subscriptions = std::mem::take(&mut self.subscriptions);
        subscriptions.sort_by_key(|(session, ..)| *session);
        for (source, id) in std::mem::take(&mut self.received) {
            self.with_message(id, false, |loader, publisher, message| {
                loader.route(source, publisher, message, &subscriptions)
            })?;
        }
        self.store.finish()?;
        let unreferenced = self.extents.values().filter(|extent| !extent.is_used).count() as u64;
        let largest_queue_bytes = self.queue_bytes.into_values().max().unwrap_or(0);
        Ok(DatabaseCounts { unreferenced, largest_queue_bytes, ..self.counts })
    }

    /// Creates the session if it is new.
    fn session(
        &mut self,
        record @ &SessionRecord { client_id, expires, expiry, .. }: &SessionRecord<'_>,
    ) -> Result<Option<SessionId>> {
        if let Some(known) = self.sessions.get(client_id).copied().or(client_id.is_empty().then_some(None)) {
            return Ok(known);
        }
        let bridge = self.config.bridges.iter().find(|bridge| bridge.is(client_id));
        let expires = Timestamp(expires.saturating_mul(1000));
        let (expiry, offline_since) = match expires {
            _ if bridge.is_some() || expires == Timestamp(0) || expiry == u32::MAX => (u32::MAX, self.now),
            _ if expires <= self.now => {
                self.counts.expired += 1;
                self.sessions.insert(client_id.into(), None);
                return Ok(None);
            }
            _ => (expiry.max(1), Timestamp(expires.0.saturating_sub(u64::from(expiry) * 1000))),
        };
        // Two host names may have left two sessions of one bridge, and the second must not end the first.
        if let Some(first_id) = bridge.and_then(|bridge| *self.sessions.iter().find(|(other, _)| bridge.is(other))?.1) {
            self.sessions.insert(client_id.into(), Some(first_id));
            return Ok(Some(first_id));
        }
        self.counts.sessions += 1;
        let session = SessionId(self.counts.sessions);
        let (name, offline_since) = (bridge.map_or(client_id, |bridge| &bridge.client_id), Some(offline_since));
        let (user, listener) = self.config.owner(record).filter(|_| bridge.is_none()).unwrap_or((None, "imported"));
        let description = Description { client_id: name, user, listener, expiry, offline_since, will: None };
        self.store.append(&Stored::Session { session, description })?;
        self.sessions.insert(client_id.into(), Some(session));
        Ok(Some(session))
    }

    fn session_of(&mut self, client_id: &str) -> Result<Option<SessionId>> {
        self.session(&SessionRecord { client_id, ..SessionRecord::default() })
    }

    fn subscribe(&mut self, client_id: &str, filter: &[u8], subscription: SubscriptionOptions) -> Result {
        let Some(session) = self.session_of(client_id)? else {
            return Ok(());
        };
        let Ok(filter) = TopicFilter::new(filter).map(TopicFilter::as_str) else {
            self.counts.broken += 1;
            return Ok(());
        };
        self.counts.subscriptions += 1;
        // Queue entries come before subscriptions in the file.
        self.subscriptions.extend((!self.received.is_empty()).then(|| (session, filter.into(), subscription)));
        Ok(self.store.append(&Stored::Subscribe { session, filter, options: subscription })?)
    }

    fn enqueue(&mut self, entry: &QueueRecord<'_>) -> Result {
        self.extents.entry(entry.message).and_modify(|extent| extent.is_used = true);
        let Some(session) = self.session_of(entry.client_id)? else {
            return Ok(());
        };
        let options = DeliveryOptions {
            qos: entry.qos,
            retain: entry.retain,
            subscription_ids: entry.subscription_id.into_iter().collect(),
        };
        match entry.delivery {
            DeliveryState::Queued => {
                self.with_message(entry.message, false, |loader, _, message| loader.queue(session, options, message))
            }
            DeliveryState::Sent(id) => self.with_message(entry.message, true, |loader, _, message| {
                loader.step(session, &Step::SentCopy { id, options, group: None, message })
            }),
            DeliveryState::Released(id) => self.step(session, &Step::Released { id }),
            DeliveryState::Received(id) => {
                self.counts.in_flight += 1;
                self.received.push((session, entry.message));
                Ok(self.store.append(&Stored::RepeatGuard(RepeatGuard::Inbound { session, id }))?)
            }
            DeliveryState::Finished => Ok(()),
        }
    }

    fn route(
        &mut self,
        source: SessionId,
        publisher: &str,
        message: MessageRef<'_>,
        subscriptions: &[(SessionId, Box<str>, SubscriptionOptions)],
    ) -> Result {
        for own in subscriptions.chunk_by(|a, b| a.0 == b.0) {
            let (session, mut options) = (own[0].0, DeliveryOptions::default());
            let matching = own.iter().filter(|(_, filter, _)| topic::overlap(filter.as_bytes(), message.topic));
            let wanted = matching.filter(|(.., subscription)| !(subscription.no_local && session == source));
            wanted.for_each(|(.., subscription)| subscription.merge_into(&mut options, message.qos, message.retain));
            if options.qos != QoS::AtMostOnce {
                self.queue(session, options, message)?;
            }
        }
        if message.retain { self.retain(publisher, message) } else { Ok(()) }
    }

    fn queue(&mut self, session: SessionId, options: DeliveryOptions, message: MessageRef<'_>) -> Result {
        self.counts.queued += 1;
        self.counts.bytes += message.size() as u64;
        *self.queue_bytes.entry(session).or_default() += message.size() as u64;
        let recipients = [Recipient { session, options }].into_iter().collect();
        Ok(self.store.append(&Stored::Publish { repeat_guard: None, request: None, recipients, message })?)
    }

    fn step(&mut self, session: SessionId, step: &Step<'_>) -> Result {
        let mut steps = Vec::new();
        record::encode(step, &mut steps);
        self.counts.in_flight += 1;
        Ok(self.store.append(&Stored::Progress { session, steps: &steps })?)
    }

    fn retain(&mut self, publisher: &str, message: MessageRef<'_>) -> Result {
        if !message.topic().is_system() {
            self.counts.retained += 1;
            self.store.append(&Stored::Retain { publisher, message: MessageRef { retain: true, ..message } })?;
        }
        Ok(())
    }

    /// Hands `work` the publisher and the message, unless it is missing, or has expired and was never sent. The file
    /// does not say when it was published, so its age counts from now.
    fn with_message(
        &mut self,
        id: StoreId,
        was_sent: bool,
        work: impl FnOnce(&mut Self, &str, MessageRef<'_>) -> Result,
    ) -> Result {
        let Some(extent) = self.extents.get_mut(&id) else {
            self.counts.broken += 1;
            return Ok(());
        };
        let mut body = vec![0; extent.length as usize];
        extent.is_used = true;
        self.file.read_exact_at(&mut body, extent.offset)?;
        let MessageRecord { expires, qos, retain, publisher, topic, payload, properties, .. } =
            MessageRecord::decode(FieldReader::new(&body))
                .map_err(|cause| DatabaseError::Damaged(extent.offset, cause))?;
        let expiry = (expires > 0).then(|| expires.saturating_sub(self.now.0 / 1000).try_into().unwrap_or(u32::MAX));
        if expiry == Some(0) && !was_sent {
            self.counts.expired += 1;
            return Ok(());
        }
        let (received, topic) = (self.now, topic.as_bytes());
        work(self, &publisher, MessageRef { qos, retain, received, expiry, topic, properties: &properties, payload })
    }
}

impl<'a> ImportedConfig<'a> {
    /// A session's owner, and a listener with its rights. Where the file leaves those open, everything that matches its
    /// subscriptions is queued, and its client's rights are applied when it returns.
    fn owner<'s>(self, session: &SessionRecord<'s>) -> Option<(Option<&'s str>, &'a str)> {
        let rights =
            |listener: &'a ImportedListener| (&listener.acl_file, &listener.anonymous_roles, listener.checks_names());
        let by_port = self.listeners.iter().find(|listener| listener.bind.ends_with(&format!(":{}", session.port)));
        let any =
            self.listeners.first().filter(|first| self.listeners.iter().all(|other| rights(other) == rights(first)));
        let (listener, user) = by_port.or(any).zip(session.user)?;
        Some((Some(user).filter(|user| !user.is_empty() && listener.checks_names()), &listener.bind))
    }
}
