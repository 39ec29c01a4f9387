//! Who subscribes to one filter.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::trie::{Slot, Trie};
use crate::broker::journal::{SessionId, StreamId};
use crate::broker::session::Session;
use crate::broker::shared::Group;
use crate::mqtt::SubscriptionOptions;
use crate::processing::Processor;

pub type Subscriptions = Trie<Subscribers>;

/// The subscribers of one filter. Most filters have one, which takes no allocation.
#[derive(Default)]
pub enum Subscribers {
    #[default]
    None,
    One(Subscriber),
    Many(Box<ManySubscribers>),
}

#[derive(Default)]
pub struct ManySubscribers {
    pub(super) sessions: BTreeMap<SessionId, Subscriber>,
    pub(super) groups: BTreeMap<SessionId, Arc<Group>>,
    pub(super) streams: Vec<StreamId>,
    processors: Vec<Arc<Processor>>,
}

pub struct Subscriber {
    pub session: Arc<Session>,
    pub options: SubscriptionOptions,
}

impl Subscribers {
    /// Adds a subscription, or replaces the session's [MQTT-3.8.4-3].
    pub fn insert(&mut self, subscriber: Subscriber) {
        match self {
            Self::None => *self = Self::One(subscriber),
            Self::One(only) if only.session.id == subscriber.session.id => *only = subscriber,
            _ => drop(self.many().sessions.insert(subscriber.session.id, subscriber)),
        }
    }

    pub fn remove(&mut self, session: SessionId) {
        match self {
            Self::One(only) if only.session.id == session => *self = Self::None,
            Self::Many(many) => drop(many.sessions.remove(&session)),
            _ => {}
        }
        self.clear_if_empty();
    }

    /// The plain subscriptions, and the groups.
    pub fn all(&self) -> (Vec<&Subscriber>, Vec<&Arc<Group>>) {
        match self {
            Self::None => (Vec::new(), Vec::new()),
            Self::One(only) => (vec![only], Vec::new()),
            Self::Many(many) => (many.sessions.values().collect(), many.groups.values().collect()),
        }
    }

    pub fn insert_group(&mut self, group: Arc<Group>) {
        self.many().groups.insert(group.id, group);
    }

    pub fn remove_group(&mut self, id: SessionId) {
        self.many().groups.remove(&id);
        self.clear_if_empty();
    }

    pub fn insert_stream(&mut self, id: StreamId) {
        self.many().streams.push(id);
    }

    pub fn remove_stream(&mut self, id: StreamId) {
        self.many().streams.retain(|other| *other != id);
        self.clear_if_empty();
    }

    pub(super) fn insert_processor(&mut self, processor: Arc<Processor>) {
        self.many().processors.push(processor);
    }

    pub(super) fn remove_processors(&mut self) {
        self.many().processors = Vec::new();
        self.clear_if_empty();
    }

    /// Keeps `all` in order, with each once.
    #[inline]
    pub fn add_processors_to<'t>(&'t self, all: &mut Vec<&'t Processor>) {
        let Self::Many(many) = self else { return };
        for processor in &many.processors {
            if let Err(place) = all.binary_search_by_key(&processor.index, |other| other.index) {
                all.insert(place, processor);
            }
        }
    }

    fn many(&mut self) -> &mut ManySubscribers {
        *self = Self::Many(match std::mem::take(self) {
            Self::None => Box::default(),
            Self::One(only) => {
                Box::new(ManySubscribers { sessions: [(only.session.id, only)].into(), ..ManySubscribers::default() })
            }
            Self::Many(many) => many,
        });
        let Self::Many(many) = self else { unreachable!("it was just set") };
        many
    }

    fn clear_if_empty(&mut self) {
        let Self::Many(many) = self else { return };
        if many.sessions.is_empty() && many.groups.is_empty() && many.streams.is_empty() && many.processors.is_empty() {
            *self = Self::None;
        }
    }
}

impl Slot for Subscribers {
    #[inline]
    fn is_vacant(&self) -> bool {
        matches!(self, Self::None)
    }
}
