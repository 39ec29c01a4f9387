//! The client ids that a partition is asking for, and those that it holds without a session.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::base::Timestamp;
use crate::broker::cluster::{Change, ClientKey};
use crate::broker::journal::{CommitPoint, PartitionId};
use crate::broker::turn::Turn;

#[derive(Default)]
pub struct Claims {
    /// The control log has yet to say whether these are granted.
    pub claimed: BTreeMap<ClientKey, Arc<str>>,
    /// The holder that has been asked for each, and when.
    pub asked: BTreeMap<Arc<str>, (PartitionId, Timestamp)>,
    /// Each is released after a commit, with which nothing can overtake its client's messages and its Will.
    unreleased: BTreeMap<Arc<str>, CommitPoint>,
    in_order: VecDeque<(CommitPoint, Arc<str>)>,
}

impl Claims {
    pub fn len(&self) -> usize {
        self.claimed.len() + self.asked.len() + self.unreleased.len()
    }

    pub fn claim(&mut self, client_id: &Arc<str>, turn: &mut Turn<'_>) {
        let client = turn.own_partition().cluster.keys.client(client_id);
        self.asked.remove(client_id);
        if self.claimed.insert(client, client_id.clone()).is_none() {
            turn.announce(&Change::Claim(client));
        }
    }

    pub fn is_unreleased(&self, client_id: &str) -> bool {
        self.unreleased.contains_key(client_id)
    }

    /// For a client id that is held, and may be needed no more.
    pub fn release_later(&mut self, client_id: &Arc<str>, after: CommitPoint) {
        self.unreleased.insert(client_id.clone(), after);
        self.in_order.push_back((after, client_id.clone()));
    }

    /// A client id that is to be released now, unless it has a session again.
    pub fn pop_due(&mut self, committed: CommitPoint) -> Option<Arc<str>> {
        loop {
            let (after, client_id) = self.in_order.pop_front_if(|(after, _)| *after <= committed)?;
            if self.unreleased.get(&client_id) == Some(&after) {
                return self.unreleased.remove(&client_id).map(|_| client_id);
            }
        }
    }

    /// For a client id that goes on with its session.
    pub fn forget(&mut self, client_id: &str) {
        self.unreleased.remove(client_id);
    }

    pub fn forget_unreleased(&mut self) {
        (self.unreleased, self.in_order) = Default::default();
    }
}
