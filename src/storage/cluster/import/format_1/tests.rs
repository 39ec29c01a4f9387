use std::collections::BTreeSet;

use fastrand::Rng;

use super::records::Pointer;
use super::state::OldState;

/// A snapshot, and then the entries that follow it.
fn records() -> Vec<Vec<u8>> {
    postcard::from_bytes(include_bytes!("../../../../../tests/fixtures/cluster-v1/records")).unwrap()
}

#[test]
fn what_the_first_release_wrote_adds_up_to_the_state_that_it_had() {
    let records = records();
    let mut state = OldState::from_snapshot(&records[0]).unwrap();
    records[1..].iter().for_each(|entry| state.apply(state.position + 1, entry).unwrap());
    assert_eq!(describe(&state), include_str!("../../../../../tests/fixtures/cluster-v1/state.txt"));
    assert!(state.retained.get(b"topic").is_some());
}

#[test]
fn no_bytes_make_it_panic() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..200 {
        let mut records = records();
        for _ in 0..rng.u8(1..20) {
            let index = if rng.u8(..8) == 0 { 0 } else { rng.usize(..records.len()) };
            let place = rng.usize(..records[index].len());
            records[index][place] = rng.u8(..);
        }
        let Ok(mut state) = OldState::from_snapshot(&records[0]) else { continue };
        records[1..].iter().zip(401..).for_each(|(entry, position)| _ = state.apply(position, entry));
    }
}

fn describe(state: &OldState) -> String {
    let pointers = |all: &mut dyn Iterator<Item = &Pointer>| {
        Vec::from_iter(all.map(|it| (it.number.0, it.bundle, it.offset, it.qos as u8)))
    };
    let claims = state.claims.iter().map(|(client_id, claim)| format!("{client_id} is held by {}", claim.holder));
    let groups =
        state.groups.iter().map(|(filter, group)| format!("{filter} has {:?}", pointers(&mut group.waiting.iter())));
    let sessions = state.queues.iter().map(|(id, queue)| {
        let stored = state.durable.sessions[id].to_stored(*id);
        let filters = Vec::from_iter(stored.subscriptions.iter().map(|(filter, _)| filter));
        let (open, sent) = (stored.inbound.len(), Vec::from_iter(stored.inflight.iter().map(|(id, _)| id.get())));
        let (queued, will) =
            (pointers(&mut queue.waiting.iter().chain(queue.in_flight.values())), stored.will.is_some());
        format!("{} {} {} {filters:?} {will} {open} {sent:?} {queued:?}", queue.client_id, id.0, queue.window)
    });
    let members = state.members.keys().map(|node| format!("node {node}"));
    Vec::from_iter(BTreeSet::from_iter(claims.chain(groups).chain(sessions).chain(members))).join("\n") + "\n"
}
