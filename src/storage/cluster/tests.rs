//! The control log's state under random entries, sound and not.

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::RwLock;

use super::format;
use super::snapshot::{Replica, add_piece};
use crate::auth::StoredPrincipal;
use crate::base::Timestamp;
use crate::broker::cluster::{
    Beat, Change, ControlState, Envelope, GroupMember, Keys, LogEntry, NodeId, NodeInfo, Overload, Piece, Role,
    RouteKey, Stage, StateSnapshot, SyncKind,
};
use crate::broker::journal::{Lsn, PartitionId, Request, SessionId, TransferId};
use crate::mqtt::{MessageRef, QoS, TopicFilter};

#[test]
fn random_logs_give_every_node_the_same_state_from_any_snapshot() {
    for seed in 0..100 {
        let (mut rng, mut one, mut other) = (Rng::with_seed(seed), Replica::default(), Replica::default());
        for position in 1..200 {
            let entry = random_entry(&one.state, &mut rng);
            [&mut one, &mut other].into_iter().for_each(|replica| replica.apply(position, &entry).unwrap());
            if rng.u8(..20) == 0 {
                let (bytes, mut restored) = (snapshot(&mut other), Replica::default());
                bytes.chunks(rng.usize(1..99)).for_each(|some| restored.add_bytes(some).unwrap());
                other = restored;
            }
            let (state, nodes) = (&one.state, &one.state.summary.nodes);
            assert!(nodes.iter().all(|(&id, node)| state.owner(node.home) == Some(id)), "seed {seed}");
            let is_owned = |&id: &PartitionId| state.owner(id).is_some_and(|owner| nodes.contains_key(&owner));
            let mut partitions = state.summary.partitions.iter().filter(|(_, it)| it.stage != Stage::Importing);
            assert!(nodes.is_empty() || partitions.all(|(id, _)| is_owned(id)), "seed {seed}");
        }
        assert!(snapshot(&mut one) == snapshot(&mut other), "seed {seed}");
    }
}

#[test]
fn a_snapshot_is_of_its_start_whatever_changes_while_it_is_read() {
    let (mut rng, mut replica) = (Rng::with_seed(1), started(1));
    let (home, keys) = (replica.state.summary.nodes[&NodeId(1)].home, replica.state.summary.keys);
    (0..20_000).for_each(|number| _ = replica.state.claims.set(keys.client(&number.to_string()), Some(home)));
    let before = snapshot(&mut replica);
    let (state, retained, mut bytes) = (RwLock::new(replica.state), RwLock::new(replica.retained), Vec::new());
    let mut reading = StateSnapshot::begin(&state, &retained);
    while add_piece(&mut reading, &mut bytes) {
        for _ in 0..1000 {
            state.write().claims.set(keys.client(&rng.u32(..30_000).to_string()), rng.bool().then_some(PartitionId(7)));
        }
    }
    let mut restored = Replica::default();
    restored.add_bytes(&bytes).unwrap();
    assert!(snapshot(&mut restored) == before);
}

#[test]
fn only_heartbeats_that_came_back_give_a_node_up_and_its_partition_then_goes_to_another() {
    let mut replica = started(2);
    let (home, seen) = (replica.state.summary.nodes[&NodeId(1)].home, replica.state.summary.position);
    let beat = |seen| format::encode(&LogEntry::Beat(Beat { node: NodeId(2), seen, version: 0, limit: 3 }));
    (0..50).for_each(|_| append(&mut replica, &beat(seen)));
    assert_eq!(replica.state.owner(home), Some(NodeId(1)));
    for _ in 0..3 {
        let seen = replica.state.summary.position;
        append(&mut replica, &beat(seen));
    }
    assert_eq!((replica.state.summary.nodes.len(), replica.state.owner(home)), (1, Some(NodeId(2))));
}

#[test]
fn a_change_that_is_sent_again_is_not_made_again() {
    let mut replica = started(1);
    let (home, client) = (replica.state.summary.nodes[&NodeId(1)].home, replica.state.summary.keys.client("a"));
    // The next owner has a later epoch.
    for (epoch, number, change) in
        [(1, 5, Change::Claim(client)), (1, 6, Change::Release(client)), (2, 5, Change::Claim(client))]
    {
        append(&mut replica, &piece(home, (epoch, Lsn(number)), &change));
    }
    assert!(replica.state.claims.entries().is_empty());
}

#[test]
fn no_bytes_make_it_panic() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..300 {
        let mut replica = started(2);
        for position in 4..80 {
            let mut entry = random_entry(&replica.state, &mut rng).to_vec();
            let index = rng.usize(..entry.len());
            entry[index] = if rng.u8(..4) == 0 { rng.u8(..) } else { entry[index] };
            replica.apply(position, &entry).ok();
        }
        let (mut bytes, mut restored) = (snapshot(&mut replica), Replica::default());
        let index = rng.usize(..bytes.len());
        bytes[index] = rng.u8(..);
        restored.add_bytes(&bytes).ok();
        (80..99).for_each(|position| _ = restored.apply(position, &random_entry(&replica.state, &mut rng)));
    }
}

fn started(nodes: u128) -> Replica {
    let mut replica = Replica::default();
    append(&mut replica, &format::encode(&LogEntry::Start { keys: Keys(1, 2), shards: 3 }));
    (1..=nodes).for_each(|identity| append(&mut replica, &format::encode(&join(identity, 0))));
    replica
}

fn append(replica: &mut Replica, entry: &[u8]) {
    replica.apply(replica.state.summary.position + 1, entry).unwrap();
}

fn snapshot(replica: &mut Replica) -> Vec<u8> {
    let (state, retained) =
        (RwLock::new(std::mem::take(&mut replica.state)), RwLock::new(std::mem::take(&mut replica.retained)));
    let (mut snapshot, mut bytes) = (StateSnapshot::begin(&state, &retained), Vec::new());
    while add_piece(&mut snapshot, &mut bytes) {}
    drop(snapshot);
    (replica.state, replica.retained) = (state.into_inner(), retained.into_inner());
    bytes
}

fn join(identity: u128, seen: u64) -> LogEntry<'static> {
    LogEntry::Join(NodeInfo { name: format!("n{identity}"), identity, run: u128::from(seen) * 10 + identity, seen })
}

fn piece(from: PartitionId, envelope: (u64, Lsn), change: &Change<'_>) -> Bytes {
    let mut items = Vec::new();
    Envelope::add_item(&mut items, &mut Lsn(0), envelope.1, &postcard::to_stdvec(change).unwrap());
    let bytes = &postcard::to_stdvec(&Envelope { version: 0, settled: Lsn(0), items: &items }).unwrap();
    format::encode(&LogEntry::Piece(Piece { from, envelope, offset: 0, is_last: true, bytes }))
}

fn random_entry(state: &ControlState, rng: &mut Rng) -> Bytes {
    let (summary, position) = (&state.summary, state.summary.position);
    let sessions = Vec::from_iter(summary.partitions.keys().copied().filter(|id| id.role() == Role::Sessions));
    let (node, from) = (rng.choice(summary.nodes.keys()).copied(), rng.choice(sessions));
    format::encode(&match (node.zip(from), rng.u8(..24)) {
        _ if summary.shards == 0 => LogEntry::Start { keys: Keys(1, 2), shards: 3 },
        (None, _) | (_, 0 | 1) => join(rng.u128(1..5), position),
        (Some((node, _)), 2..=4) => LogEntry::Beat(Beat { node, seen: position, version: summary.version, limit: 3 }),
        (Some((node, _)), 5) => LogEntry::Leave(node),
        (Some((node, _)), 6) => LogEntry::Drain { node, is_draining: rng.bool() },
        (_, 7) => LogEntry::Create(PartitionId(rng.u32(..110))),
        (_, 8) => LogEntry::BeginImport { source: rng.u128(8..10) },
        (Some((_, from)), 9) => LogEntry::EndImport(from),
        (Some((_, from)), _) => return piece(from, (1, Lsn(position + 1)), &random_change(state, from, rng)),
    })
}

fn random_change(state: &ControlState, from: PartitionId, rng: &mut Rng) -> Change<'static> {
    let (client_id, filter) = (["a", "b", "c"][rng.usize(..3)], ["$share/g/#", "$share/h/+/a"][rng.usize(..2)]);
    let (keys, session, received) = (state.summary.keys, SessionId(rng.u64(..3)), Timestamp(state.summary.position));
    let (client, route) = (keys.client(client_id), RouteKey::of(TopicFilter::from_validated(filter), keys));
    let (transfer, qos) = (TransferId { from, session }, QoS::AtLeastOnce);
    let principal = StoredPrincipal::of_session("listener", None, None);
    let member =
        GroupMember { partition: from, session, options: Default::default(), principal, room: rng.bool().then_some(9) };
    let message = MessageRef {
        qos,
        retain: true,
        received,
        expiry: None,
        topic: client_id.as_bytes(),
        properties: &[],
        payload: b"x",
    };
    match rng.u8(..16) {
        0 => Change::Claim(client),
        1 => Change::Release(client),
        2 => Change::Take { client, transfer },
        3 => Change::Switch(session),
        4 => Change::Finish(transfer),
        5 => Change::AddRoute(route),
        6 => Change::RemoveRoute(route),
        7 => Change::Refuse(route, rng.bool().then_some(Overload::Queue)),
        8 => Change::SetMember { filter, client_id, member: member.into() },
        9 => Change::RemoveMember { group: keys.group(filter), client_id, session },
        10 => Change::Retain { publisher: client_id, message },
        11 => {
            Change::Request(Request { digest: [rng.u8(..4); 16], until: Timestamp(9999), forgets: received }, received)
        }
        12 => Change::Sync { number: 1, kind: SyncKind::Routed },
        13 => Change::Opened,
        14 => {
            let received = Timestamp(rng.u64(..200));
            Change::ImportRetained { publisher: client_id, message: MessageRef { received, ..message } }
        }
        _ => Change::Remove { since: state.summary.version },
    }
}
