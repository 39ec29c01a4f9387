//! Publishing a delayed message that is due.

use std::sync::Arc;

use super::delivery::discard_unrouted;
use super::origin::{Origin, Refusal};
use super::pipeline::publish_one;
use crate::auth::{Denial, Principal};
use crate::broker::journal::RepeatGuard;
use crate::broker::queue::QuotaExceeded;
use crate::broker::routing::Router;
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::mqtt::MessageRef;
use crate::observe::{Discard, Refused, clip};

/// `principal` has its publisher's rights as they are now, and `revoked` is set if the hook or the directory denies it.
/// If there is no room for the message, it goes on waiting.
pub fn publish_due(
    id: u64,
    (principal, revoked): (Arc<Principal>, Option<Denial>),
    router: &Router,
    turn: &mut Turn<'_>,
) -> Result<(), QuotaExceeded> {
    // An operator may have cancelled it meanwhile.
    let Some(delayed) = router.delayed.lock().remove(id) else { return Ok(()) };
    // Its Message Expiry Interval starts now.
    let message = MessageRef { received: turn.now, ..delayed.message.view() };
    let (publisher, repeat_guard) = (Session::standing_for(&delayed.publisher, principal), RepeatGuard::Delayed { id });
    let outcome = match revoked {
        Some(denial) => Err(Refusal::Denied(denial.into())),
        None => publish_one(router, &publisher, &message, (Origin::Due, Some(repeat_guard)), turn),
    };
    match outcome {
        Ok(_) => {}
        Err(Refusal::QuotaExceeded(exceeded)) => {
            router.delayed.lock().insert(id, delayed);
            return Err(exceeded);
        }
        Err(refusal) => {
            if let Refusal::Denied(denial) = &refusal {
                discard_unrouted(&publisher, &message, Discard::Revoked, &clip(denial), turn);
            }
            publisher.report(
                Refused::Publish,
                &message.topic().text(),
                &format_args!("when it was due, {refusal}"),
                turn,
            );
            turn.stage_repeat_guard(Some(repeat_guard));
        }
    }
    turn.require_commit();
    Ok(())
}
