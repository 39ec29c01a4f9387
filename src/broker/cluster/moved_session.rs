//! A session on its way from one partition to another. The order of the fields is a format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::auth::StoredLogin;
use crate::base::Budget;
use crate::broker::journal::{
    Description, QueueExpiry, Record, RepeatGuard, SessionId, Step, StoredRange, StreamId, Transfer, record,
};
use crate::broker::recovered::{StoredExchange, StoredReplayedExchange, StoredSession};
use crate::mqtt::{Delivery, Message, PacketId, SubscriptionOptions};

/// All of a session but its queue.
#[derive(Debug, Serialize, Deserialize)]
pub struct MovedSession<'a> {
    /// Its id at the sender.
    pub id: SessionId,
    #[serde(borrow)]
    pub description: Description<'a>,
    pub login: Option<StoredLogin>,
    #[serde(borrow)]
    pub subscriptions: Vec<(&'a str, SubscriptionOptions)>,
    pub inbound: Vec<PacketId>,
    /// They restore its cursors, and what is in flight.
    #[serde(borrow)]
    pub steps: Vec<Step<'a>>,
    /// The names of the streams that the steps know by the sender's numbers.
    #[serde(borrow)]
    pub streams: Vec<(StreamId, &'a str)>,
}

impl MovedSession<'_> {
    /// Hands `write` the records that create it under the id `session`.
    pub fn records(&self, session: SessionId, mut write: impl FnMut(&Record<'_>)) {
        write(&Record::Session { session, description: self.description.clone() });
        self.login.iter().for_each(|login| write(&Record::Login { session, login: login.clone() }));
        self.subscriptions.iter().for_each(|&(filter, options)| write(&Record::Subscribe { session, filter, options }));
        self.inbound.iter().for_each(|&id| write(&Record::RepeatGuard(RepeatGuard::Inbound { session, id })));
        let mut steps = Vec::new();
        self.steps.iter().for_each(|step| record::encode(step, &mut steps));
        (!steps.is_empty()).then(|| write(&Record::Progress { session, steps: &steps }));
    }

    /// What a store makes of those records.
    pub fn into_stored(mut self, id: SessionId, transfer: Transfer, budget: &Budget) -> StoredSession {
        let (mut retained_cursors, mut replays, mut inflight) = (Vec::new(), BTreeMap::new(), Vec::new());
        for step in self.steps {
            match step {
                Step::SendingRetained { filter, from } => retained_cursors.push((filter.into(), from.into())),
                Step::Replaying { filter, stream, from } => _ = replays.insert(filter.into(), (stream, from)),
                Step::SentCopy { id, options, group, message } => {
                    inflight.push((
                        id,
                        StoredExchange::Copy(Delivery { message: Message::new(&message, budget), options }, group),
                    ));
                }
                Step::SentReplayed { id, options, stream, offset, metadata } => {
                    inflight.push((
                        id,
                        StoredExchange::Replayed(StoredReplayedExchange { options, stream, offset, metadata }.into()),
                    ));
                }
                Step::Released { id } => inflight.push((id, StoredExchange::Released)),
                _ => {}
            }
        }
        self.subscriptions.sort_unstable_by_key(|(filter, _)| *filter);
        self.inbound.sort_unstable();
        let Description { client_id, user, listener, expiry, offline_since, will } = self.description;
        StoredSession {
            id,
            client_id: client_id.into(),
            user: user.map(Arc::from),
            listener: listener.into(),
            expiry,
            offline_since,
            will: will.map(|will| (will.delay, Message::new(&will.message, Budget::unlimited()))),
            login: self.login.map(Box::new),
            subscriptions: self.subscriptions.into_iter().map(|(filter, options)| (filter.into(), options)).collect(),
            retained_cursors,
            replays: replays.into_iter().collect(),
            inbound: self.inbound,
            inflight,
            queue: StoredRange::default(),
            queue_expiry: QueueExpiry::default(),
            transfer: Some((transfer, Vec::new()).into()),
        }
    }
}
