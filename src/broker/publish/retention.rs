//! The stage that keeps a message as its topic's last value (section 3.3.1.3).

use super::origin::{Origin, Publication};
use crate::broker::cluster::Change;
use crate::broker::journal::{Record, Urgency};
use crate::broker::queue::QuotaExceeded;
use crate::broker::routing::Router;
use crate::broker::session::PeerKind;
use crate::broker::turn::Turn;
use crate::mqtt::{MessageRef, QoS};
use crate::observe::Refused;

/// A message that there is no room to retain is refused if its publisher can be told. Otherwise it is reported, and goes on.
#[inline]
pub(super) fn retain(publication: Publication<'_>, router: &Router, turn: &mut Turn<'_>) -> Result<(), QuotaExceeded> {
    if publication.message.retain
        && let Some(exceeded) = store(publication, router, turn)?
    {
        publication.publisher.report(Refused::Retention, &publication.message.topic().text(), &exceeded, turn);
    }
    Ok(())
}

fn store(
    publication: Publication<'_>,
    router: &Router,
    turn: &mut Turn<'_>,
) -> Result<Option<QuotaExceeded>, QuotaExceeded> {
    let Publication { message, publisher: session, origin, .. } = publication;
    let (limits, publisher, is_system) = (&turn.limits, &session.client_id, message.topic().is_system());
    let mut retained = if is_system { &router.sys_topics.retained } else { &*router.retained }.write();
    let exceeded = if origin == Origin::System {
        None
    } else if !retained.admits(message, publisher, limits.max_retained, limits.max_retained_size) {
        Some(QuotaExceeded::Retained)
    } else {
        (!message.payload.is_empty() && !publication.fits_store(message.size(), turn)).then_some(QuotaExceeded::Store)
    };
    // A bridge would bring a refused message again and again, with all later ones behind it. So would a delay.
    let would_block =
        exceeded == Some(QuotaExceeded::Retained) && (session.kind == PeerKind::Bridge || origin == Origin::Due);
    let message = match exceeded {
        Some(exceeded) if origin.can_be_refused() && !would_block => return Err(exceeded),
        // The old value must go all the same [MQTT-3.3.1-5].
        Some(_) => MessageRef { payload: &[], ..*message },
        None => *message,
    };
    let (_, size_before) = retained.size();
    if turn.partition.is_some() && !is_system {
        // Every node's set follows the control log, so that all agree on which value is the last.
        turn.announce(&Change::Retain { publisher, message });
    } else if retained.store(&message, publisher) && !is_system {
        // Recorded under the lock, so that the log agrees with memory on which value is the last.
        turn.record(&Record::Retain { publisher, message }, Urgency::Lazy);
        turn.note_freed(size_before.saturating_sub(retained.size().1));
    }
    retained.limit_superseded(&turn.env.budget);
    if message.qos != QoS::AtMostOnce {
        turn.require_commit();
    }
    Ok(exceeded)
}
