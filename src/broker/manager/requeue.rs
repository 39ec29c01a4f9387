//! Giving dead letters to their recipients again. It runs on the manager, so that none of those ends meanwhile.

use super::context::Context;
use super::state::Manager;
use crate::broker::dead_letters;
use crate::broker::journal::StreamEntry;
use crate::broker::publish::{Origin, Refusal, publish_one};
use crate::broker::session::Session;
use crate::mqtt::MessageRef;

/// Why a dead letter stays one.
#[derive(Debug, thiserror::Error)]
pub enum NotRequeued {
    #[error("its recipient has no session any more")]
    NoRecipient,
    #[error("its recipient may not read the topic")]
    Denied,
    #[error("it repeated a message that was delivered, and is requeued only if its reason is asked for")]
    Duplicate,
    #[error("it has been requeued already")]
    Repeat,
    #[error(transparent)]
    Refused(#[from] Refusal),
}

impl Manager {
    /// Takes the dead letter at `offset`, in a stream that begins at `first`. Its Message Expiry Interval starts again.
    /// One that had no recipient is published, and not retained, since the topic may have a later value.
    pub fn requeue(
        &self,
        (offset, first): (u64, u64),
        entry: &StreamEntry<'_>,
        cx: &mut Context<'_, '_>,
    ) -> Result<(), NotRequeued> {
        let letter = entry.dead_letter.as_deref().ok_or(NotRequeued::NoRecipient)?;
        let (message, turn) = (&MessageRef { received: cx.turn.now, ..entry.message }, &mut *cx.turn);
        if turn.env.dead_letters.lock().requeued.contains(offset) {
            return Err(NotRequeued::Repeat);
        }
        match letter.recipient.map(|name| (self.subscriptions.groups.get(name), self.sessions.get(name))) {
            None => drop(publish_one(
                cx.router,
                &Session::internal(entry.publisher),
                &MessageRef { retain: false, ..*message },
                (Origin::Requeued, None),
                turn,
            )?),
            Some((Some(group), _)) => group.lock().requeue(message, turn).map_err(Refusal::from)?,
            Some((None, Some(it))) if !it.session.may_read(message.topic()) => return Err(NotRequeued::Denied),
            Some((None, Some(it))) => {
                it.session.lock().requeue(message, &letter.options, turn).map_err(Refusal::from)?
            }
            Some((None, None)) => return Err(NotRequeued::NoRecipient),
        }
        dead_letters::note_requeued(offset, first, turn);
        Ok(())
    }
}
