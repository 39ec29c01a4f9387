//! The stages that follow the finding of a message's route.

use std::sync::Arc;

use super::checks::check_space;
use super::cluster;
use super::delivery::{deliver, discard_duplicate, record};
use super::origin::{Origin, Publication, Published, Refusal};
use super::retention::retain;
use super::streaming::{check_streams, entry};
use crate::auth::Principal;
use crate::broker::dedup::RequestId;
use crate::broker::routing::{Route, Router};
use crate::broker::session::Session;
use crate::broker::turn::Turn;

/// If the message is refused, it has reached nobody. `principal` keeps the publisher's, once a stream has needed it.
#[inline(always)]
pub(super) fn distribute(
    publication: Publication<'_>,
    route: &Route<'_>,
    router: &Router,
    principal: &mut Option<Arc<Principal>>,
    turn: &mut Turn<'_>,
) -> Result<Published, Refusal> {
    let request = match RequestId::check(publication.message, route.dedup.as_deref(), &router.requests) {
        RequestId::Duplicate(id) => return Ok(discard_duplicate(publication, &id, turn)),
        request => request,
    };
    if turn.partition.is_some() && publication.origin != Origin::System {
        return cluster::distribute(publication, route, (router, request), principal, turn);
    }
    let space_to_check = check_space(publication, route, turn)?;
    let open = check_streams(publication, route, router, turn)?;
    let streams = open.as_deref().unwrap_or(route.streams());
    retain(publication, router, turn)?;
    let is_publisher = |session: &Session| session.id == publication.publisher.id;
    let recipients = deliver((publication.message, publication.origin), is_publisher, route, space_to_check, turn);
    if streams.is_empty() {
        return Ok(record(publication, recipients, None, request, turn));
    }
    let entry = entry(publication, principal.get_or_insert_with(|| publication.publisher.principal()), turn);
    Ok(record(publication, recipients, Some((streams, entry)), request, turn))
}
