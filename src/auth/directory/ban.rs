//! Bans.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::ops::Bound;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use crate::auth::denial::Denial;
use crate::base::Timestamp;

/// Its times are on the wall clock.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ban {
    pub target: BanTarget,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
    pub reason: Option<String>,
    /// The operator, or `None` if the broker has made it.
    pub by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum BanTarget {
    Address(IpNet),
    User(String),
    ClientId(String),
}

#[derive(Default)]
pub struct Bans {
    all: BTreeMap<BanTarget, Ban>,
    /// Of the ranges that are or were banned. An address is looked up once for each.
    prefix_lengths: BTreeSet<u8>,
}

impl Bans {
    /// The ban that is in force for exactly this target.
    pub fn get(&self, target: &BanTarget, now: Timestamp) -> Option<&Ban> {
        self.all.get(target).filter(|ban| ban.is_in_force(now))
    }

    /// A ban that is in force for any of these.
    pub fn find(&self, address: Option<IpAddr>, user: Option<&str>, client_id: Option<&str>) -> Option<&Ban> {
        if self.all.is_empty() {
            return None;
        }
        let ranges = self.prefix_lengths.iter().filter_map(|&length| IpNet::new(address?, length).ok());
        let ranges = ranges.map(|range| BanTarget::Address(range.trunc()));
        let names = [user.map(Into::into).map(BanTarget::User), client_id.map(Into::into).map(BanTarget::ClientId)];
        let now = Timestamp::wall();
        ranges.chain(names.into_iter().flatten()).find_map(|target| self.get(&target, now))
    }

    /// With those that have ended.
    pub fn count(&self) -> usize {
        self.all.len()
    }

    /// In order, with those that have ended.
    pub fn after(&self, target: Option<&BanTarget>) -> impl Iterator<Item = &Ban> + use<'_> {
        self.all.range((target.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)).map(|(_, ban)| ban)
    }

    pub(super) fn insert(&mut self, ban: Ban) {
        if let BanTarget::Address(range) = ban.target {
            self.prefix_lengths.insert(range.prefix_len());
        }
        self.all.insert(ban.target.clone(), ban);
    }

    pub(super) fn remove(&mut self, target: &BanTarget) {
        self.all.remove(target);
    }
}

impl Ban {
    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.until.is_none_or(|until| now < until)
    }

    pub fn denial(&self) -> Denial {
        Denial::Banned(self.to_string().into())
    }
}

impl BanTarget {
    /// An address or a range, in the form in which clients' addresses are looked up.
    pub fn address(text: &str) -> Option<Self> {
        let range = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?;
        let as_ipv4 = match (range, range.addr().to_canonical()) {
            (IpNet::V6(_), IpAddr::V4(address)) => {
                range.prefix_len().checked_sub(96).and_then(|length| Ipv4Net::new(address, length).ok())
            }
            _ => None,
        };
        Some(Self::Address(as_ipv4.map_or(range, IpNet::V4).trunc()))
    }
}

impl fmt::Display for Ban {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} is banned", self.target)?;
        self.by.as_ref().map_or(Ok(()), |by| write!(f, " by {by}"))?;
        self.until.map_or(Ok(()), |until| write!(f, " until {}", until.text()))?;
        self.reason.as_ref().map_or(Ok(()), |reason| write!(f, ": {reason}"))
    }
}

impl fmt::Display for BanTarget {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Address(range) if range.prefix_len() == range.max_prefix_len() => {
                write!(f, "the address {}", range.addr())
            }
            Self::Address(range) => write!(f, "the range {range}"),
            Self::User(user) => write!(f, "the user {user}"),
            Self::ClientId(id) => write!(f, "the client id {id}"),
        }
    }
}
