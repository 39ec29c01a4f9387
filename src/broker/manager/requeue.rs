//! Giving dead letters to their recipients again. It runs on the manager, so that none of those ends meanwhile.

use super::context::Context;
use super::state::Manager;
use crate::broker::cluster::Item;
use crate::broker::dead_letters;
use crate::broker::journal::StreamEntry;
use crate::broker::publish::{Origin, Refusal, publish_one};
use crate::broker::session::Session;
use crate::broker::turn::Turn;
use crate::mqtt::{DeliveryOptions, MessageRef};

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
        match (letter.recipient, turn.partition) {
            (None, _) => {
                let (publisher, message) =
                    (Session::internal(entry.publisher), MessageRef { retain: false, ..*message });
                publish_one(cx.router, &publisher, &message, (Origin::Requeued, None), turn)?;
            }
            (Some(recipient), Some(partition)) => {
                let to = partition.cluster.partition_of(recipient).ok_or(NotRequeued::NoRecipient)?;
                turn.send(to, &Item::Requeue { recipient, options: letter.options.clone(), message: *message });
            }
            (Some(recipient), None) => self.give_again(recipient, message, &letter.options, turn)?,
        }
        dead_letters::note_requeued(offset, first, turn);
        Ok(())
    }

    /// `recipient` is a client id, or the filter of a Shared Subscription.
    pub(super) fn give_again(
        &self,
        recipient: &str,
        message: &MessageRef<'_>,
        options: &DeliveryOptions,
        turn: &mut Turn<'_>,
    ) -> Result<(), NotRequeued> {
        let queued = match (self.subscriptions.groups.get(recipient), self.sessions.get(recipient)) {
            (Some(group), _) => group.lock().requeue(message, turn),
            (None, Some(it)) if !it.session.may_read(message.topic()) => return Err(NotRequeued::Denied),
            (None, Some(it)) => it.session.lock().requeue(message, options, turn),
            (None, None) => return Err(NotRequeued::NoRecipient),
        };
        Ok(queued.map_err(Refusal::from)?)
    }
}
