//! Taking a message for `$delayed/SECONDS/TOPIC`, which goes through the pipeline again when it is due.

use super::checks::{authorize, validate};
use super::origin::{Publication, Published, Refusal};
use super::processing::check_schemas_ahead;
use crate::auth::{Denial, StoredPrincipal};
use crate::broker::cluster::{Item, Overload};
use crate::broker::delayed::DelayedMessage;
use crate::broker::journal::{DelayedRef, PartitionId};
use crate::broker::queue::QuotaExceeded;
use crate::broker::routing::TrieReader;
use crate::broker::turn::Turn;
use crate::config;
use crate::mqtt::{BadDelay, DelayedTopic, MessageRef, QoS};

/// The publisher hears now of what is sure to stop the message later.
#[cold]
pub(super) fn delay(
    publication: Publication<'_>,
    (delayed_topic, limits): (DelayedTopic<'_>, config::Delayed),
    hook_answer: Option<Box<Result<(), Denial>>>,
    trie: &TrieReader<'_>,
    turn: &mut Turn<'_>,
) -> Result<Published, Refusal> {
    let delay = delayed_topic.delay(turn.now.shifted(turn.observers.wall_offset.get()));
    let message = MessageRef { topic: delayed_topic.topic.as_bytes(), ..*publication.message };
    let real @ Publication { publisher, repeat_guard, .. } = Publication { message: &message, ..publication };
    if delay > limits.max_delay {
        return Err(BadDelay::TooLong.into());
    }
    validate(real, turn)?;
    authorize(real, hook_answer)?;
    check_schemas_ahead(real, trie, turn)?;
    let principal = StoredPrincipal::of(&publisher.principal());
    if !real.fits_store(message.size() + publisher.client_id.len() + principal.size(), turn) {
        return Err(QuotaExceeded::Store.into());
    }
    let delayed = DelayedRef { due: turn.now + delay, publisher: &publisher.client_id, principal, message };
    if let Some(partition) = turn.partition.filter(|partition| partition.id != PartitionId::DELAYED) {
        let is_full = partition.cluster.is_overloaded(PartitionId::DELAYED, || Overload::NAME_OF_DELAYED.into());
        if is_full || DelayedMessage::new(&delayed).size() > limits.max_size {
            return Err(QuotaExceeded::Delayed.into());
        }
        turn.send(PartitionId::DELAYED, &Item::Delay(delayed.into()));
        turn.stage_repeat_guard(repeat_guard);
    } else {
        turn.delayed_id =
            Some(trie.router.delayed.add(delayed, repeat_guard, limits, turn).ok_or(QuotaExceeded::Delayed)?);
    }
    if message.qos != QoS::AtMostOnce {
        turn.require_commit();
    }
    Ok(Published { matched: true, duplicate: false })
}
