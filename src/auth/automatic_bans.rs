//! The bans that the broker makes by itself. They are this node's alone, and end with the process, so that no stranger
//! can make it write.
//!
//! Failed logins count against an address, never against the name that was tried, and whoever has logged in from that
//! address is spared. Reconnects count against a client id together with the user who has proved to be behind it.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::mem;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use ipnet::IpNet;
use parking_lot::Mutex;

use super::denial::Denial;
use super::directory::{Ban, BanTarget};
use super::principal::Principal;
use crate::base::{Timestamp, format_age};
use crate::config;

/// Its times are on the wall clock, which it reads only while it is on.
#[derive(Default)]
pub(crate) struct AutomaticBans {
    is_on: AtomicBool,
    state: Mutex<Option<State>>,
}

struct State {
    settings: config::Bans,
    period_start: Timestamp,
    /// The failures or reconnects of each offender in this period.
    counts: HashMap<u64, u32>,
    bans: BTreeMap<u64, Ban>,
    /// The addresses from which clients have logged in, each alone and with each name. When the younger generation is
    /// full it replaces the older.
    known: [HashSet<u64>; 2],
    hasher: RandomState,
}

#[derive(Hash)]
enum Key<'a> {
    Address(IpNet),
    Login(IpNet, &'a str),
    /// A client id with its user, or with its address if it has proved no user.
    Client(&'a str, Result<&'a str, Option<IpNet>>),
}

impl AutomaticBans {
    /// Other settings lift all bans. Returns whether it has just been turned on, and so knows of nobody to spare.
    pub fn configure(&self, settings: Option<&config::Bans>) -> bool {
        let mut state = self.state.lock();
        match (&mut *state, settings) {
            (Some(state), Some(settings)) if state.settings == *settings => {}
            (Some(state), Some(settings)) => {
                (state.settings, state.counts, state.bans) = (settings.clone(), HashMap::default(), BTreeMap::new());
            }
            (state, settings) => *state = settings.cloned().map(State::new),
        }
        !self.is_on.swap(state.is_some(), Relaxed) && state.is_some()
    }

    /// For a login of an earlier time.
    pub fn spare(&self, address: IpAddr, name: &str) {
        self.state.lock().iter_mut().for_each(|state| state.remember(address, name));
    }

    /// `name` is what the client calls itself. Before that is known, an address is refused only if it has nobody to spare.
    pub fn check_address(&self, address: Option<IpAddr>, name: Option<&str>) -> Result<(), Denial> {
        self.check(|state| {
            let source = source(address.filter(|&address| !state.is_exempt(address))?);
            let spared = state.hash(&name.map_or(Key::Address(source), |name| Key::Login(source, name)));
            (!state.known.iter().any(|known| known.contains(&spared))).then_some(Key::Address(source))
        })
    }

    /// For a client that has logged in under `name`.
    pub fn admit(&self, principal: &Principal, name: &str, client_id: &str) -> Result<(), Denial> {
        self.check(|state| {
            if let Some(address) = principal.peer.address.ip().filter(|_| principal.identity.owner().is_some()) {
                state.remember(address, name);
            }
            Some(client_key(principal, client_id))
        })
    }

    /// Gives the ban that this has brought about, if any.
    pub fn note_failed_login(&self, address: IpAddr) -> Option<Ban> {
        self.with_state(|state| {
            let (limit, source) = (state.settings.failed_logins?, source(address));
            let describe = || (BanTarget::Address(source), format!("{limit} logins failed"));
            state.count(&Key::Address(source), Some(address), limit, describe)
        })
    }

    /// For a connection that the client itself has ended. Gives the ban that this has brought about, if any.
    pub fn note_disconnect(&self, principal: &Principal, client_id: &str) -> Option<Ban> {
        self.with_state(|state| {
            let (limit, address) = (state.settings.reconnects?, principal.peer.address.ip());
            let describe = || {
                let from = || format!("from {}", address.map_or("a Unix socket".into(), |address| address.to_string()));
                let who = principal.identity.owner().map_or_else(from, |user| format!("as {user:.200}"));
                (BanTarget::ClientId(format!("{client_id:.200}")), format!("{who}, it ended {limit} connections"))
            };
            state.count(&client_key(principal, client_id), address, limit, describe)
        })
    }

    pub fn all(&self) -> Vec<Ban> {
        let now = Timestamp::wall();
        let in_force =
            |state: &mut State| Some(state.bans.values().filter(|ban| ban.is_in_force(now)).cloned().collect());
        self.with_state(in_force).unwrap_or_default()
    }

    /// Says whether there was any.
    pub fn lift(&self, target: &BanTarget) -> bool {
        let now = Timestamp::wall();
        let lift = |state: &mut State| {
            state.bans.extract_if(.., |_, ban| ban.target == *target).filter(|(_, ban)| ban.is_in_force(now)).last()
        };
        self.with_state(lift).is_some()
    }

    fn check<'a>(&self, key: impl FnOnce(&mut State) -> Option<Key<'a>>) -> Result<(), Denial> {
        let denial = self.with_state(|state| {
            let key = key(state)?;
            state.bans.get(&state.hash(&key)).filter(|ban| ban.is_in_force(Timestamp::wall())).map(Ban::denial)
        });
        denial.map_or(Ok(()), Err)
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> Option<T>) -> Option<T> {
        if self.is_on.load(Relaxed) { self.state.lock().as_mut().and_then(work) } else { None }
    }
}

impl State {
    fn new(settings: config::Bans) -> Self {
        let (counts, bans, known, hasher) = Default::default();
        Self { settings, period_start: Timestamp(0), counts, bans, known, hasher }
    }

    fn count(
        &mut self,
        key: &Key<'_>,
        address: Option<IpAddr>,
        limit: u32,
        describe: impl FnOnce() -> (BanTarget, String),
    ) -> Option<Ban> {
        let (now, key, config::Bans { period, duration, .. }) = (Timestamp::wall(), self.hash(key), &self.settings);
        if !(self.period_start..self.period_start + *period).contains(&now) {
            (self.period_start, self.counts) = (now, HashMap::default());
            self.bans.retain(|_, ban| ban.is_in_force(now));
        }
        let is_exempt = address.is_some_and(|address| self.is_exempt(address));
        if is_exempt || (self.counts.len() >= MAX_TRACKED && !self.counts.contains_key(&key)) {
            return None;
        }
        let count = self.counts.entry(key).or_default();
        *count = (*count + 1) % limit;
        if *count > 0 || self.bans.len() >= MAX_TRACKED {
            return None;
        }
        let (target, cause) = describe();
        let reason = format!("{cause} within {}; see [bans]", format_age(period.as_secs().max(1)));
        let ban = Ban { target, since: now, until: Some(now + *duration), reason: Some(reason), by: None };
        self.bans.insert(key, ban.clone());
        Some(ban)
    }

    fn is_exempt(&self, address: IpAddr) -> bool {
        self.settings.exempt.iter().any(|range| range.contains(&address))
    }

    fn remember(&mut self, address: IpAddr, name: &str) {
        let keys = [Key::Address(source(address)), Key::Login(source(address), name)].map(|key| self.hash(&key));
        let [younger, older] = &mut self.known;
        if younger.len() >= MAX_KNOWN {
            *older = mem::take(younger);
        }
        younger.extend(keys);
    }

    fn hash(&self, key: &Key<'_>) -> u64 {
        self.hasher.hash_one(key)
    }
}

fn client_key<'a>(principal: &'a Principal, client_id: &'a str) -> Key<'a> {
    Key::Client(client_id, principal.identity.owner().ok_or(principal.peer.address.ip().map(source)))
}

/// One subscriber of a provider has a whole /64.
fn source(address: IpAddr) -> IpNet {
    IpNet::new_assert(address, if address.is_ipv4() { 32 } else { 64 }).trunc()
}

/// Of offenders in one period, and of bans. Further ones go unpunished.
const MAX_TRACKED: usize = 100_000;

const MAX_KNOWN: usize = 1_000_000;
