//! The stages for a topic that has schemas or rules.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::checks::check_space;
use super::cluster;
use super::delivery::discard_unrouted;
use super::origin::{Origin, Publication, Published, Refusal};
use super::stages::distribute;
use super::streaming::check_streams;
use crate::auth::Principal;
use crate::broker::routing::{Route, TrieReader};
use crate::broker::turn::Turn;
use crate::config::{Limits, Overflow};
use crate::mqtt::{MessageRef, TopicName};
use crate::observe::{Discard, Event, clip, short};
use crate::processing::{Input, Outcome, Output, Plan, Processor, Step, Surroundings};

/// Checks the message, and distributes it together with what the rules make of it. `principal` is its publisher's.
#[inline(never)]
pub(super) fn process<'t>(
    publication: Publication<'_>,
    route: &Route<'t>,
    (trie, principal): (&'t TrieReader<'_>, &mut Option<Arc<Principal>>),
    turn: &mut Turn<'_>,
) -> Result<Published, Refusal> {
    let Publication { message, publisher, origin, .. } = publication;
    let subject = (origin == Origin::System).then(|| Input::subject_of_event(message.payload)).flatten();
    let (client, user) = match &subject {
        Some((client, user)) => (client.as_str().into(), user.as_deref()),
        None => (publisher.client_id.clone(), principal.get_or_insert_with(|| publisher.principal()).identity.user()),
    };
    let input = Input::new(*message, &client, user, turn.now.shifted(turn.observers.wall_offset.get()));
    let plan = Plan::of(&input, route.processors(), &Broker { trie, limits: &turn.limits });
    turn.work += plan.work;
    if let Some(refusal) = refuse_if_invalid(&plan, publication, turn) {
        report(&plan, message, &client, turn);
        return Err(refusal);
    }
    let published = if plan.steps.iter().any(|step| matches!(step.outcome, Outcome::Output(_))) {
        distribute_with_outputs(publication, route, &plan, (trie, principal), turn)?
    } else {
        distribute(publication, route, trie.router, principal, turn)?
    };
    if !published.duplicate {
        report(&plan, message, &client, turn);
    }
    Ok(Published { matched: published.matched || route.processors().iter().any(|it| it.is_rule()), ..published })
}

/// For a message that is to be published later. Its schemas see it again then, and count it if it passes.
pub(super) fn check_schemas_ahead(
    publication: Publication<'_>,
    trie: &TrieReader<'_>,
    turn: &mut Turn<'_>,
) -> Result<(), Refusal> {
    let (Publication { message, publisher, .. }, broker) = (publication, Broker { trie, limits: &turn.limits });
    let input = Input::new(*message, &publisher.client_id, None, turn.now);
    let mut schemas = broker.processors_of(input.topic);
    schemas.retain(|processor| processor.is_enforced_schema());
    let plan = Plan::of(&input, &schemas, &broker);
    turn.work += plan.work;
    let Some(refusal) = refuse_if_invalid(&plan, publication, turn) else { return Ok(()) };
    report(&plan, message, &publisher.client_id, turn);
    Err(refusal)
}

fn refuse_if_invalid(plan: &Plan<'_>, publication: Publication<'_>, turn: &mut Turn<'_>) -> Option<Refusal> {
    let cause = describe_refusal(plan, None)?;
    // A dead letter that is still invalid stays the one that it is.
    if publication.origin != Origin::Requeued {
        discard_unrouted(publication.publisher, publication.message, Discard::Invalid, &cause, turn);
    }
    Some(Refusal::Invalid(Arc::new(cause.into())))
}

fn describe_refusal(plan: &Plan<'_>, cause: Option<usize>) -> Option<Box<str>> {
    let (step, violation) = plan.refusal_of(cause)?;
    Some(clip(format_args!("{violation} (schema {})", step.processor.name)))
}

/// A publisher that can be refused is so unless there is room for all of them. A crash keeps all of them or none.
fn distribute_with_outputs<'t>(
    publication: Publication<'_>,
    route: &Route<'t>,
    plan: &Plan<'_>,
    (trie, principal): (&'t TrieReader<'_>, &mut Option<Arc<Principal>>),
    turn: &mut Turn<'_>,
) -> Result<Published, Refusal> {
    let (router, rules) = (trie.router, trie.router.rule_publishers.load());
    let outputs = || (0..plan.steps.len()).filter_map(|index| Some((index, plan.output(index)?.message())));
    let publisher_of = |index: usize| &rules[plan.steps[index].processor.index];
    let (is_checked, mut own_route) = (publication.origin.can_be_refused(), Route::default());
    // Nearly always, there is room whoever gets them. A retained copy is stored apart.
    let size = outputs().map(|(index, message)| 2 * message.size() + publisher_of(index).client_id.len()).sum();
    let may_lack_room =
        is_checked && (turn.settings.storage.overflow == Overflow::Refuse || !turn.store_has_room(size));
    for (index, message) in outputs().filter(|&(index, _)| may_lack_room && plan.refusal_of(Some(index)).is_none()) {
        let output = Publication { message: &message, publisher: publisher_of(index), ..publication };
        turn.work += own_route.find(message.topic(), trie.subscriptions(), &[]);
        own_route.find_remote(turn);
        if turn.partition.is_some() {
            cluster::check_room(output, &own_route, router, turn)?;
        } else {
            check_space(output, &own_route, turn)?;
            check_streams(output, &own_route, router, turn)?;
        }
    }
    turn.atomically(|turn| {
        let published = distribute(publication, route, router, principal, turn)?;
        for (index, message) in outputs().filter(|_| !published.duplicate) {
            let publisher = publisher_of(index);
            if let Some(cause) = describe_refusal(plan, Some(index)) {
                discard_unrouted(publisher, &message, Discard::Invalid, &cause, turn);
                continue;
            } else if !own_route.is_for_topic(message.topic()) {
                turn.work += own_route.find(message.topic(), trie.subscriptions(), &[]);
                own_route.find_remote(turn);
            }
            let origin = if is_checked { Origin::CheckedOutput } else { Origin::Output };
            turn.taps.inspect(|taps| taps.record_message(&message, &publisher.client_id));
            let output = Publication { message: &message, publisher, origin, repeat_guard: None };
            // No stage refuses it.
            distribute(output, &own_route, router, &mut None, turn).ok();
        }
        Ok(published)
    })
}

/// Counts what has happened, and adds the failures to the history of `client`, who published the `first` message.
fn report(plan: &Plan<'_>, first: &MessageRef<'_>, client: &Arc<str>, turn: &Turn<'_>) {
    for step @ Step { processor, outcome, .. } in &plan.steps {
        processor.counts.matched.fetch_add(1, Relaxed);
        let topic =
            || step.cause.and_then(|index| plan.output(index)).map_or(first.topic().text(), |it| (&it.topic).into());
        match outcome {
            Outcome::Nothing => {}
            Outcome::Output(_) => _ = processor.counts.published.fetch_add(1, Relaxed),
            Outcome::Violation(violation) => report_failure(processor, &topic(), violation, client, turn),
            Outcome::Failure(error) => report_failure(processor, &topic(), error, client, turn),
        }
    }
}

#[cold]
fn report_failure(processor: &Processor, topic: &str, cause: &dyn Display, client: &Arc<str>, turn: &Turn<'_>) {
    let (name, topic, cause) = (clip(&processor.name), clip(topic), clip(cause));
    processor.counts.add_failure(turn.now, format!("on {topic}: {cause}").into());
    let event = match processor {
        // It has been reported as a discard.
        _ if processor.is_enforced_schema() => return,
        _ if processor.is_rule() => Event::RuleFailed { rule: name, topic, cause },
        _ => Event::SchemaFailed { schema: name, topic, cause },
    };
    if turn.observers.processing_log.admits() {
        tracing::warn!(client = short(client), what = %event, "a message goes on after a failure");
    }
    turn.observers.recorder.record(client, turn.now, event);
}

struct Broker<'a, 't, 'r> {
    trie: &'t TrieReader<'r>,
    limits: &'a Limits,
}

impl<'t> Surroundings<'t> for Broker<'_, 't, '_> {
    fn processors_of(&self, topic: &str) -> Vec<&'t Processor> {
        let mut all = Vec::new();
        let topic = TopicName::from_validated(topic.as_bytes());
        self.trie.subscriptions().matches(topic, &mut |found| found.add_processors_to(&mut all));
        all
    }

    fn limit_exceeded_by(&self, output: &Output) -> Option<&'static str> {
        self.limits.exceeded_by(&output.message())
    }
}
