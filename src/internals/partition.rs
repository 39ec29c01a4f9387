//! One partition of a simulated cluster: sending what it has committed, and reading its inbox, a message at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::oneshot;

use super::FakeDisk;
use super::stepped::SteppedBroker;
use super::streams::SimulatedStreams;
use crate::broker::cluster::{Assembler, OpenEnvelope};
use crate::broker::journal::{Commit, PartitionId};
use crate::storage::cluster::logic::{Follower, Items, Sender, deliver, open};

pub struct SimulatedPartition {
    id: PartitionId,
    pub epoch: u64,
    pub broker: SteppedBroker,
    /// It fails once a later owner has the partition.
    pub disk: FakeDisk,
    sender: Sender,
    /// What is being sent: some commits, or at first what the last owner has left.
    sending: Option<(Vec<Arc<Commit>>, Stage)>,
    /// Present until the partition is open.
    opening: Option<oneshot::Receiver<()>>,
    /// How much of the inbox has been read.
    position: usize,
    /// The number with which the manager is to be told when all of it has.
    pub question: Option<u64>,
    assembler: Assembler,
    envelopes: VecDeque<OpenEnvelope>,
    delivery: Option<oneshot::Receiver<VecDeque<OpenEnvelope>>>,
}

enum Stage {
    New,
    /// The entries that are left, and the position of the last that has been appended.
    Log(VecDeque<Bytes>, u64),
    Inboxes(VecDeque<(PartitionId, Bytes)>),
}

impl SimulatedPartition {
    pub fn new((id, epoch): (PartitionId, u64), broker: SteppedBroker, disk: FakeDisk) -> Self {
        let (sender, (reply, opening)) = (Sender::new(broker.core.broker.clone(), PIECE), oneshot::channel());
        broker.core.broker.run(|manager, _| manager.until_open(reply));
        let (sending, opening, (position, assembler, envelopes, delivery)) =
            (Some((Vec::new(), Stage::New)), Some(opening), Default::default());
        Self {
            id,
            epoch,
            broker,
            disk,
            sender,
            sending,
            opening,
            position,
            question: None,
            assembler,
            envelopes,
            delivery,
        }
    }

    pub fn send(&mut self, streams: &SimulatedStreams, follower: &Follower) -> bool {
        if self.sending.is_none() && !self.broker.commits.is_empty() {
            self.sending = Some((std::mem::take(&mut self.broker.commits), Stage::New));
        }
        let Some((commits, stage)) = &mut self.sending else { return false };
        let items = if commits.is_empty() {
            Items::from_iter(self.broker.unsent.iter())
        } else {
            self.sender.items_of(commits)
        };
        match stage {
            Stage::New => *stage = Stage::Log(self.sender.for_log(&items).into(), 0),
            Stage::Log(entries, last) => match entries.pop_front() {
                Some(entry) => *last = streams.append(entry),
                None if follower.applied().0 < *last => return false,
                None => {
                    let all = self.sender.for_inboxes(&items).into_iter();
                    *stage = Stage::Inboxes(
                        all.flat_map(|(to, messages)| messages.into_iter().map(move |it| (to, it))).collect(),
                    );
                }
            },
            Stage::Inboxes(messages) => {
                if let Some((to, message)) = messages.pop_front() {
                    streams.contents().inboxes.entry(to).or_default().push(message);
                } else {
                    self.sender.finish(&items, commits);
                    commits.is_empty().then(|| follower.note_recovered(self.id));
                    drop(items);
                    self.sending = None;
                }
            }
        }
        true
    }

    pub fn receive(&mut self, streams: &SimulatedStreams, follower: &Follower) -> bool {
        if self.opening.is_some() {
            return self.opening.take_if(|opening| opening.try_recv().is_ok()).is_some();
        } else if let Some(delivery) = &mut self.delivery {
            let Ok(rest) = delivery.try_recv() else { return false };
            (self.envelopes, self.delivery) = (rest, None);
        } else if let Some(first) = self.envelopes.front() {
            if follower.applied().1 < first.version {
                return false;
            }
            self.delivery = Some(deliver(std::mem::take(&mut self.envelopes), &self.broker.core.broker));
        } else {
            let Some(message) = streams.contents().inboxes.entry(self.id).or_default().get(self.position).cloned()
            else {
                let answer = |number| self.broker.core.broker.run(move |manager, _| manager.handle_ends_found(number));
                return self.question.take().map(answer).is_some();
            };
            self.position += 1;
            self.envelopes.extend(open(&mut self.assembler, self.position as u64, &message));
        }
        true
    }
}

/// The bytes of an envelope in one message. It is small, so that short histories have envelopes in several pieces.
const PIECE: usize = 1024;
