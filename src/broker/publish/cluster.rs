//! The stages that follow the route in a cluster, on the publisher's node.
//!
//! A message above QoS 0 is only committed here, once, as an item for the partitions that want it. Each of them matches
//! it again, the publisher's own too. QoS 0 is delivered here at once, and relayed to the others.

use std::sync::Arc;

use smallvec::SmallVec;

use super::delivery::deliver;
use super::origin::{Origin, Publication, Published, Refusal};
use super::retention::retain;
use crate::auth::Principal;
use crate::broker::cluster::{Change, Item, Publish, RelayItem, StreamTargets};
use crate::broker::dedup::RequestId;
use crate::broker::journal::{PartitionId, Partitions, Record, record};
use crate::broker::queue::QuotaExceeded;
use crate::broker::routing::{Route, Router};
use crate::broker::session::{Burst, Session};
use crate::broker::stream::Stream;
use crate::broker::turn::Turn;
use crate::mqtt::{QoS, ReplayFilter};

pub(super) fn distribute(
    publication: Publication<'_>,
    route: &Route<'_>,
    (router, mut request_id): (&Router, RequestId<'_>),
    principal: &mut Option<Arc<Principal>>,
    turn: &mut Turn<'_>,
) -> Result<Published, Refusal> {
    let (Publication { message, publisher, origin, repeat_guard }, own) = (publication, turn.own_partition().id);
    // Only the control log knows whether another node has just taken the same request.
    let is_stored = message.qos != QoS::AtMostOnce || request_id.is_new();
    let exceeded = check_room(publication, route, router, turn).err();
    if let Some(exceeded) = exceeded.filter(|_| origin.can_be_refused()) {
        return Err(exceeded.into());
    }
    retain(publication, router, turn)?;
    let (mut to, streams) = (Partitions::new(), open_streams(publication, route, router, exceeded, turn));
    if !is_stored {
        turn.routes_version = route.remote.version;
        relay(route, publisher, (1, false), |out| record::encode(message, out), turn);
        let recipients = deliver((message, origin), |session| session.id == publisher.id, route, None, turn).stored;
        if !recipients.is_empty() {
            turn.stage(&Record::Publish { repeat_guard: None, request: None, recipients, message: *message });
        }
    } else if exceeded == Some(QuotaExceeded::Store) {
        publisher.lock().discard_over_quota(QuotaExceeded::Store, message, &message.as_published(), turn);
    } else {
        to.extend_from_slice(&route.remote.partitions);
        to.extend((route.recipient_count() > 0 && !to.contains(&own)).then_some(own));
    }
    for partition in streams.iter().map(|stream| PartitionId::of_stream(&stream.name)) {
        to.extend((!to.contains(&partition)).then_some(partition));
    }
    let request = request_id.remember(turn.limits.max_request_ids);
    request.inspect(|&request| turn.announce(&Change::Request(request, message.received)));
    let matched = !to.is_empty() || route.recipient_count() + route.remote.partitions.len() > 0;
    if !to.is_empty() || request.is_some() {
        let streams = (!streams.is_empty()).then(|| StreamTargets {
            names: streams.iter().map(|stream| &*stream.name).collect(),
            user: principal.get_or_insert_with(|| publisher.principal()).identity.user(),
            wall_offset: turn.observers.wall_offset.get(),
        });
        let (version, was_checked) = (route.remote.version, origin.can_be_refused() || origin == Origin::CheckedOutput);
        let publish = Publish { version, publisher: &publisher.client_id, was_checked, streams, message: *message };
        turn.send_to_all(to, &Item::Publish(publish));
    }
    turn.stage_repeat_guard(repeat_guard);
    if request.is_some() {
        // The journal has it before the lock on the ids is let go, so the answer to a repeat waits for the same commit.
        turn.submit();
    }
    if is_stored {
        turn.require_commit();
    }
    Ok(Published { matched, duplicate: false })
}

/// Whether the cluster has room for what the message would add, as far as this node has heard.
pub(super) fn check_room(
    publication: Publication<'_>,
    route: &Route<'_>,
    router: &Router,
    turn: &Turn<'_>,
) -> Result<(), QuotaExceeded> {
    let message = publication.message;
    let is_queued = message.qos != QoS::AtMostOnce && route.recipient_count() + route.remote.partitions.len() > 0;
    if (is_queued || !route.streams().is_empty()) && !publication.fits_store(message.size(), turn) {
        Err(QuotaExceeded::Store)
    } else if let Some(overload) = route.remote.overload.filter(|_| is_queued) {
        Err(overload.into())
    } else if route.streams().iter().filter_map(|&id| router.streams.get(id)).any(|stream| is_full(&stream, turn)) {
        Err(QuotaExceeded::Stream)
    } else {
        Ok(())
    }
}

fn is_full(stream: &Stream, turn: &Turn<'_>) -> bool {
    turn.own_partition()
        .cluster
        .is_overloaded(PartitionId::of_stream(&stream.name), || ReplayFilter::topic_of(&stream.name))
}

/// The streams that get the message. Those that have no room count it.
fn open_streams(
    Publication { message, origin, .. }: Publication<'_>,
    route: &Route<'_>,
    router: &Router,
    exceeded: Option<QuotaExceeded>,
    turn: &Turn<'_>,
) -> SmallVec<[Arc<Stream>; 2]> {
    let has_room = |stream: &Arc<Stream>| {
        let is_full = || !origin.is_beyond_stream_limits() && is_full(stream, turn);
        let exceeded = exceeded.filter(|&exceeded| exceeded == QuotaExceeded::Store || is_full());
        exceeded.inspect(|exceeded| stream.discard_over_quota(message, || exceeded.example(message), turn)).is_none()
    };
    route.streams().iter().filter_map(|&id| router.streams.get(id)).filter(has_room).collect()
}

/// It must come before the burst is delivered here.
pub(super) fn relay_burst(burst: &Burst, route: &Route<'_>, publisher: &Arc<Session>, turn: &mut Turn<'_>) {
    turn.routes_version = route.remote.version;
    let encode = |out: &mut Vec<u8>| burst.for_each(|message| record::encode(&message, out));
    relay(route, publisher, (burst.len(), burst.version.is_v5()), encode, turn);
}

/// `encode` appends `count` messages.
fn relay(
    route: &Route<'_>,
    publisher: &Arc<Session>,
    (count, is_v5): (usize, bool),
    encode: impl FnOnce(&mut Vec<u8>),
    turn: &mut Turn<'_>,
) {
    let partition = turn.own_partition();
    let mut others = route.remote.partitions.iter().filter(|&&other| other != partition.id).peekable();
    if others.peek().is_none() {
        return;
    }
    let mut item = Vec::with_capacity(128 * (count + 1));
    record::encode(
        &RelayItem::Run { version: route.remote.version, publisher: &publisher.client_id, is_v5, count },
        &mut item,
    );
    encode(&mut item);
    for &to in others {
        turn.work += 1 + item.len() / 1024;
        let pushed = partition.cluster.relay.push(to, (count as u64, item.len()), |out| out.extend_from_slice(&item));
        if let Err(reason) = pushed {
            publisher.lock().discard().count(reason, count as u64, turn);
        }
    }
}
