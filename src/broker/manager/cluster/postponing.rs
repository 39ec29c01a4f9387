//! A change to subscriptions waits until the inbox has been read, so that it has no effect on a message that was
//! acknowledged before it. It also waits for the ends of the streams that it replays, and for a session to finish arriving.

use crate::broker::cluster::{Partition, Signal};
use crate::broker::manager::context::Context;
use crate::broker::manager::state::Manager;
use crate::broker::manager::subscriptions::{ChangeRequest, SubscriptionChange};
use crate::mqtt::{ReplayFilter, TopicFilter};

impl Manager {
    /// A single node gets the request back, to carry it out now.
    #[inline]
    pub(in crate::broker::manager) fn postpone_if_needed(
        &mut self,
        request: ChangeRequest,
        cx: &Context<'_, '_>,
    ) -> Option<ChangeRequest> {
        let Some(Partition { id, cluster, .. }) = cx.turn.partition else { return Some(request) };
        let replays = request.change.requests().filter(|it| it.is_replay).filter_map(|it| ReplayFilter::of(&it.filter));
        let streams = Vec::from_iter(replays.filter_map(|replay| Some(cx.router.streams.named(replay.stream())?.id)));
        self.cluster.ends.0 += 1;
        cluster.signal(Signal::FindEnds(*id, streams, self.cluster.ends.0));
        self.cluster.postponed.push((self.cluster.ends.0, request));
        None
    }

    /// Until the switch, a session is sent what matches the subscriptions that it had at its last partition.
    fn awaits_arrival(&self, ChangeRequest { session, change, .. }: &ChangeRequest) -> bool {
        let Some(registration) = self.sessions.get(&session.client_id).filter(|_| session.lock().is_arriving()) else {
            return false;
        };
        let is_plain = |filter: &str| !TopicFilter::from_validated(filter).is_shared();
        match change {
            SubscriptionChange::Subscribe(requests) => requests.iter().any(|it| {
                is_plain(&it.filter) && !it.is_replay && registration.filters.get(&it.filter) != Some(it.options)
            }),
            SubscriptionChange::Unsubscribe(filters) => {
                filters.iter().any(|it| is_plain(it) && registration.filters.contains(it))
            }
        }
    }

    /// The inbox has been read and the streams have been told of their ends, for all questions up to `number`.
    pub fn handle_ends_found(&mut self, number: u64) {
        (self.cluster.ends.1, self.cluster.may_advance) = (number, true);
    }

    pub(super) fn resume_postponed(&mut self, cx: &mut Context<'_, '_>) {
        for (question, request) in std::mem::take(&mut self.cluster.postponed) {
            if request.reply.is_closed() {
                continue;
            } else if question <= self.cluster.ends.1 && !self.awaits_arrival(&request) {
                self.change_subscriptions(request, cx);
            } else {
                self.cluster.postponed.push((question, request));
            }
        }
    }
}
