//! The stages that can refuse a message before anything has changed.

use super::delivery::merge_options;
use super::origin::{Origin, Publication, Refusal};
use crate::auth::{Access, Denial};
use crate::broker::queue::{QuotaExceeded, SpaceNeeded};
use crate::broker::routing::Route;
use crate::broker::turn::Turn;
use crate::config::Overflow;
use crate::mqtt::{DeliveryOptions, QoS};

#[inline]
pub(super) fn validate(Publication { message, origin, .. }: Publication<'_>, turn: &Turn<'_>) -> Result<(), Refusal> {
    let is_too_deep = message.topic().is_deeper_than(turn.limits.max_topic_levels);
    if is_too_deep && origin.is_new() { Err(Refusal::TooDeep) } else { Ok(()) }
}

/// The ACL answers at once. The hook's answer must be given, or else be in its cache.
#[inline]
pub(super) fn authorize(
    Publication { message, publisher, origin, .. }: Publication<'_>,
    hook_answer: Option<Box<Result<(), Denial>>>,
) -> Result<(), Refusal> {
    let is_free = !publisher.is_restricted() && !message.topic.starts_with(b"$");
    if is_free || matches!(origin, Origin::BridgeState | Origin::System) {
        return Ok(());
    }
    let (session, denied) = (publisher.lock(), |denial| Refusal::Denied(Box::new(denial)));
    let rights = &session.principal().rights;
    rights.explain(Access::Write, message.topic).check().map_err(denied)?;
    if matches!(origin, Origin::Will | Origin::Due) {
        return Ok(());
    }
    let answer = hook_answer.map(|answer| *answer).or_else(|| rights.cached_answer(Access::Write, message.topic));
    answer.ok_or(Refusal::HookUnasked)?.map_err(denied)
}

/// The store's limits hold for every publisher. One that can be told is refused unless every recipient has room. For
/// any other, this returns what each queue has yet to be checked for, unless all are sure to have it.
#[inline(always)]
pub(super) fn check_space(
    publication: Publication<'_>,
    route: &Route<'_>,
    turn: &mut Turn<'_>,
) -> Result<Option<SpaceNeeded>, QuotaExceeded> {
    let (message, can_be_refused) = (publication.message, publication.origin.can_be_refused());
    if message.qos == QoS::AtMostOnce && !can_be_refused {
        return Ok(None);
    }
    // The retained copy is stored apart.
    let (size, copies) = (message.size(), 1 + usize::from(message.retain));
    let need = SpaceNeeded { size, fits_store: publication.fits_store(size * copies, turn) };
    if need.fits_store && turn.settings.storage.overflow != Overflow::Refuse {
        Ok(None)
    } else if can_be_refused {
        check_all_queues(publication, route, need, turn).map(|()| None)
    } else {
        Ok(Some(need))
    }
}

#[cold]
fn check_all_queues(
    Publication { message, publisher, .. }: Publication<'_>,
    route: &Route<'_>,
    need: SpaceNeeded,
    turn: &mut Turn<'_>,
) -> Result<(), QuotaExceeded> {
    for matched in route.sessions() {
        let mut options = DeliveryOptions::default();
        if merge_options(&mut options, matched, message.qos, message.retain, |session| session.id == publisher.id)
            && options.qos != QoS::AtMostOnce
        {
            matched[0].session.lock().admits(need, turn)?;
        }
    }
    route.groups().iter().try_for_each(|group| group.lock().admits(need, turn))
}
