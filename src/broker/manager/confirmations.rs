//! Answers that may go only once every publisher routes by what they promise. Only in a cluster do any wait.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::sync::oneshot;

use super::command::{AttachError, Attached};
use crate::broker::routing::Router;
use crate::broker::session::Session;
use crate::mqtt::TopicFilter;

#[derive(Default)]
pub(super) struct Confirmations {
    /// Each with the number of the request to sync that it waits for. The connections bound how many they have.
    deferred: VecDeque<(u64, Deferred)>,
}

pub(super) enum Deferred {
    Attached(AttachReply, Attached),
    /// With the session and the filters that it has subscribed to.
    Confirmation(oneshot::Sender<()>, Arc<Session>, Vec<Box<str>>),
}

type AttachReply = oneshot::Sender<Result<Attached, AttachError>>;

impl Confirmations {
    pub fn defer(&mut self, sync: u64, answer: Deferred) {
        self.deferred.push_back((sync, answer));
    }

    /// Sends the answers that waited for the requests up to `number`.
    pub fn confirm(&mut self, number: u64, router: &Router) {
        while let Some((_, deferred)) = self.deferred.pop_front_if(|(awaited, _)| *awaited <= number) {
            if let Deferred::Confirmation(_, session, filters) = &deferred {
                for filter in filters {
                    let version = router.retained_for(TopicFilter::from_validated(filter)).read().version();
                    session.lock().limit_retained_to(filter, version);
                }
            }
            deferred.send();
        }
    }

    /// Drops all answers, and returns the replies of the connections that still wait to be attached.
    pub fn cancel(&mut self) -> impl Iterator<Item = AttachReply> {
        self.deferred.drain(..).filter_map(|(_, deferred)| match deferred {
            Deferred::Attached(reply, _) => Some(reply),
            Deferred::Confirmation(..) => None,
        })
    }
}

impl Deferred {
    /// If the connection has gone by now, dropping its attachment detaches it.
    pub fn send(self) {
        match self {
            Self::Attached(reply, attached) => drop(reply.send(Ok(attached))),
            Self::Confirmation(confirm, ..) => _ = confirm.send(()),
        }
    }
}
