//! Applying one entry of the log.

use super::effects::{Departure, Effects, NewRetained, SyncRequest};
use super::entry::{LogEntry, NodeId};
use super::state::{ControlState, Stage, TransferState};
use crate::base::Budget;
use crate::broker::cluster::change::{Change, Update};
use crate::broker::cluster::pieces::{Envelope, Piece};
use crate::broker::journal::{Lsn, PartitionId, TransferId};
use crate::mqtt::{Message, TopicFilter};

impl ControlState {
    /// Takes the next entry. It fails if a change in it cannot be decoded.
    pub fn apply(&mut self, position: u64, entry: LogEntry<'_>, here: Option<NodeId>) -> postcard::Result<Effects> {
        let mut effects = Effects { here, ..Effects::default() };
        self.summary.position = position;
        self.summary.version += u64::from(!matches!(entry, LogEntry::Beat(_)));
        match entry {
            LogEntry::Start { keys, shards } if self.summary.shards == 0 => {
                (self.summary.keys, self.summary.shards) = (keys, shards)
            }
            LogEntry::Start { .. } => {}
            LogEntry::Join(info) => self.join(info, &mut effects),
            LogEntry::Beat(beat) => self.beat(&beat, &mut effects),
            LogEntry::Leave(node) => {
                self.remove_node(node, Departure::Left, &mut effects);
                self.assign(&mut effects);
            }
            LogEntry::Drain { node, is_draining } => {
                self.summary.nodes.entry(node).and_modify(|node| node.is_draining = is_draining);
                self.assign(&mut effects);
            }
            LogEntry::Piece(piece) => self.add_piece(&piece, &mut effects)?,
            LogEntry::Create(id) => self.create(id, &mut effects),
            LogEntry::BeginImport { source } if self.import_of(source).is_some() => {}
            LogEntry::BeginImport { source } => _ = self.add_for_sessions(source, Stage::Importing),
            LogEntry::Reopen(id, epoch) => {
                if let Some(partition) =
                    self.summary.partitions.get_mut(&id).filter(|partition| partition.epoch == epoch)
                {
                    (partition.epoch, effects.has_reassigned) = (self.summary.version, true);
                }
            }
            LogEntry::EndImport(id) => {
                self.advance_stage(id, Stage::Importing, Stage::Imported);
                self.assign(&mut effects);
            }
        }
        Ok(effects)
    }

    /// The partition with the sessions from `source`, while it exists.
    pub fn import_of(&self, source: u128) -> Option<(PartitionId, Stage)> {
        let mut all = self.summary.partitions.range(PartitionId::FIRST_FOR_SESSIONS..);
        all.find(|(_, partition)| partition.origin == source).map(|(&id, partition)| (id, partition.stage))
    }

    /// For a backup that is restored into a cluster whose log goes on behind `position`.
    pub fn forget_nodes(&mut self, position: u64) {
        let effects = &mut Effects::default();
        (self.summary.position, self.summary.version) = (position, self.summary.version + 1);
        Vec::from_iter(self.summary.nodes.keys().copied())
            .into_iter()
            .for_each(|id| self.remove_node(id, Departure::Left, effects));
        self.assign(effects);
    }

    fn advance_stage(&mut self, id: PartitionId, from: Stage, to: Stage) {
        if let Some(partition) = self.summary.partitions.get_mut(&id).filter(|partition| partition.stage == from) {
            partition.stage = to;
        }
    }

    fn add_piece(&mut self, piece: &Piece<'_>, effects: &mut Effects) -> postcard::Result<()> {
        let Some(sender) = self.summary.partitions.get_mut(&piece.from) else { return Ok(()) };
        let Some(bytes) = self.summary.assembler.add(self.summary.position, piece) else { return Ok(()) };
        let envelope: Envelope<'_> = postcard::from_bytes(&bytes)?;
        let applied = sender.applied;
        sender.applied = applied.max(piece.envelope.1);
        sender.duplicates.retain(|&number| number > envelope.settled);
        for (number, item) in envelope.items().filter(|(number, _)| *number > applied) {
            self.change((piece.from, number), postcard::from_bytes(item)?, effects);
        }
        Ok(())
    }

    fn change(&mut self, (from, number): (PartitionId, Lsn), change: Change<'_>, effects: &mut Effects) {
        let holder = |client| self.claims.entries().get(client).copied();
        match change {
            Change::Claim(client) => {
                let is_granted = holder(&client).is_none_or(|holder| holder == from);
                is_granted.then(|| self.claims.set(client, Some(from)));
                self.update(from, Update::Claimed { client, is_granted }, effects);
            }
            Change::Release(client) => _ = (holder(&client) == Some(from)).then(|| self.claims.set(client, None)),
            Change::Take { client, transfer } => {
                self.claims.set(client, Some(from));
                self.summary.transfers.insert(transfer, TransferState { to: from, switched: None });
                self.update(transfer.from, Update::Taken(transfer.session), effects);
            }
            Change::Switch(session) => {
                if let Some(transfer) = self.summary.transfers.get_mut(&TransferId { from, session }) {
                    transfer.switched.get_or_insert(self.summary.version);
                }
            }
            Change::Finish(transfer) => _ = self.summary.transfers.remove(&transfer),
            Change::AddRoute(key) => self.routes.set(key, from, true),
            Change::RemoveRoute(key) => self.routes.set(key, from, false),
            Change::Refuse(key, Some(overload)) => _ = self.summary.overloads.insert((key, from), overload),
            Change::Refuse(key, None) => _ = self.summary.overloads.remove(&(key, from)),
            Change::SetMember { filter, client_id, member } => {
                if let Ok(filter) = TopicFilter::new(filter.as_bytes()) {
                    self.set_member(filter, client_id, *member, effects);
                }
            }
            Change::RemoveMember { group, client_id, session } => {
                self.remove_member(group, client_id, (from, session), effects)
            }
            Change::Retain { publisher, message } | Change::ImportRetained { publisher, message } => {
                effects.retained.push(NewRetained {
                    publisher: publisher.into(),
                    message: Message::new(&message, Budget::unlimited()),
                    is_imported: matches!(change, Change::ImportRetained { .. }),
                });
            }
            Change::Request(request, received) if self.requests.holds(&request, received) => {
                self.summary.partitions.entry(from).and_modify(|sender| _ = sender.duplicates.insert(number));
            }
            Change::Request(request, _) => {
                self.requests.replay(&request);
                effects.requests.push(request);
            }
            Change::Sync { number, kind } => effects.syncs.push(SyncRequest { partition: from, number, kind }),
            Change::Opened => {
                self.advance_stage(from, Stage::Imported, Stage::InUse);
                self.summary.overloads.retain(|(_, partition), _| *partition != from);
            }
            Change::Remove { since } => self.remove(from, since, effects),
        }
    }

    /// A partition that has changed its owner since it was empty may have been some node's home meanwhile.
    fn remove(&mut self, id: PartitionId, since: u64, effects: &mut Effects) {
        let is_unchanged = self.summary.partitions.get(&id).is_some_and(|partition| partition.epoch <= since);
        if is_unchanged && id >= PartitionId::FIRST_FOR_SESSIONS && self.node_at_home_in(id).is_none() {
            self.summary.partitions.remove(&id);
            self.summary.assembler.forget(id);
            self.summary.overloads.retain(|(_, partition), _| *partition != id);
            effects.has_reassigned = true;
        }
    }

    pub(super) fn update(&self, partition: PartitionId, update: Update, effects: &mut Effects) {
        if effects.here.is_some() && self.owner(partition) == effects.here {
            effects.updates.push((partition, update));
        }
    }
}
