//! Finding, in a run of events, the clients that lost their connections together, and what they have in common.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use ipnet::IpNet;

use crate::base::Timestamp;
use crate::observe::{Event, Happening, clip};

/// It is given events in their order. An incident lasts while far more connections end than is usual for the fleet.
#[derive(Default)]
pub(super) struct Incidents {
    /// The times of the disconnections in the last window. With each is its event, until an incident has counted that.
    window: VecDeque<(Timestamp, Option<Happening>)>,
    /// The disconnections in a window, on average over the last minutes, as of the last of them.
    usual: (f64, Timestamp),
    current: Option<Incident>,
}

pub(super) struct Incident {
    pub first: Timestamp,
    pub last: Timestamp,
    /// The hashes of the client ids.
    clients: HashSet<u64>,
    /// What all of those start with.
    prefix: String,
    /// How many clients have each trait, such as a cause or a network.
    traits: BTreeMap<(Trait, Box<str>), usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trait {
    Cause,
    Address,
    Network,
    User,
    Listener,
}

impl Incidents {
    /// Returns an incident that this event shows to be over.
    pub fn add(&mut self, happening: &Happening) -> Option<Incident> {
        let at = happening.at;
        while self.window.pop_front_if(|(earlier, _)| at.since(*earlier) > WINDOW).is_some() {}
        let usual = self.usual.0 * (-at.since(self.usual.1).div_duration_f64(MEMORY)).exp();
        let threshold = (usual * 4.0).max(FEWEST as f64) as usize;
        let ended = self.current.take_if(|_| self.window.len() < threshold / 2).filter(Incident::is_of_many);
        if matches!(happening.event, Event::Disconnected { .. }) {
            self.usual = (usual + WINDOW.div_duration_f64(MEMORY), at);
            self.window.push_back((at, Some(happening.clone())));
            if self.current.is_some() || self.window.len() >= threshold {
                let uncounted = self.window.iter_mut().rev().map_while(|(_, happening)| happening.take());
                uncounted.for_each(|it| self.current.get_or_insert_with(|| Incident::new(&it)).add(&it));
            }
        }
        ended
    }

    pub fn finish(self) -> Option<Incident> {
        self.current.filter(Incident::is_of_many)
    }
}

impl Incident {
    fn new(first: &Happening) -> Self {
        Self {
            first: first.at,
            last: first.at,
            clients: HashSet::default(),
            prefix: first.client.to_string(),
            traits: BTreeMap::new(),
        }
    }

    fn add(&mut self, Happening { at, client, event }: &Happening) {
        (self.first, self.last) = (self.first.min(*at), self.last.max(*at));
        let Event::Disconnected { party, cause, listener, .. } = event else { return };
        if !self.clients.insert(FixedState::default().hash_one(client)) {
            return;
        }
        let shared = self.prefix.bytes().zip(client.bytes()).take_while(|(ours, theirs)| ours == theirs).count();
        self.prefix.truncate(self.prefix.floor_char_boundary(shared));
        let ip = party.address.ip();
        let network =
            ip.and_then(|ip| IpNet::new(ip, if ip.is_ipv4() { 24 } else { 48 }).ok()).map(|network| network.trunc());
        for (kind, value) in [
            (Trait::Cause, Some(cause.clone())),
            (Trait::Address, ip.map(clip)),
            (Trait::Network, network.map(clip)),
            (Trait::User, party.user.clone()),
            (Trait::Listener, Some(listener.clone())),
        ] {
            // A trait that many share shows early.
            if let Some(key) = value
                .map(|value| (kind, value))
                .filter(|key| self.traits.len() < MAX_TRAITS || self.traits.contains_key(key))
            {
                *self.traits.entry(key).or_default() += 1;
            }
        }
    }

    fn is_of_many(&self) -> bool {
        self.clients.len() >= FEWEST
    }

    /// Says how many fell, and the traits that at least half of them share.
    pub fn describe(&self) -> String {
        let (count, mut shared) = (self.clients.len(), Vec::new());
        let mut by_address = 0;
        for ((kind, value), &have) in self.traits.iter().filter(|(_, have)| **have * 2 >= count) {
            let who = if have == count { "all".into() } else { have.to_string() };
            shared.push(match kind {
                Trait::Cause => format!("{who} had the cause \"{value}\""),
                Trait::Address => {
                    by_address = have;
                    format!("{who} came from {value}")
                }
                Trait::Network if have == by_address => continue,
                Trait::Network => format!("{who} came from {value}"),
                Trait::User => format!("{who} were the user {value}"),
                Trait::Listener => format!("{who} used the listener {value}"),
            });
        }
        shared
            .extend((!self.prefix.is_empty()).then(|| format!("all client ids start with \"{}\"", clip(&self.prefix))));
        let common = if shared.is_empty() { "nothing that is recorded".into() } else { shared.join("; ") };
        let seconds = self.last.since(self.first).as_secs_f64();
        format!("{count} clients disconnected together, within {seconds:.1} s. In common: {common}")
    }
}

const WINDOW: Duration = Duration::from_secs(5);
const MEMORY: Duration = Duration::from_mins(10);
/// The fewest clients that make an incident.
const FEWEST: usize = 10;
const MAX_TRAITS: usize = 10_000;
