//! The one seam between the broker and what keeps its state: this machine's store, or the log of a cluster.
//!
//! Records reach either through the [journal](super::journal). This is all else that the broker asks of a back end. The
//! defaults are those of one that serves this broker alone. A back end speaks to the broker through the consumers of
//! queues and through the manager.

use std::sync::Arc;

use super::journal::{Batch, Fetch, Hold, NodeId, SessionId, StreamId, StreamRead};
use crate::auth::Identity;
use crate::mqtt::{DeliveryOptions, MessageRef};
use crate::observe::{Discard, UserAndAddress};

/// A method that is given `out` may add records to it.
pub trait Backend: Send + Sync {
    /// Asks for entries of a queue, which go to its consumer later. False if the back end has stopped.
    fn fetch(&self, fetch: Fetch) -> bool;

    /// Asks for a page of a stream, which goes to its reader later. False if the back end has stopped, or has no streams.
    fn read_stream(&self, _: StreamRead) -> bool {
        false
    }

    /// The offset of the oldest entry that a stream still has.
    fn first_offset(&self, _: StreamId) -> u64 {
        0
    }

    /// Has a stream keep what its sinks have not written.
    fn hold_stream(&self, _: StreamId, _: Option<Hold>) {}

    /// Whether a stream has no room beside the entries that it holds firmly.
    fn is_stream_full(&self, _: StreamId) -> bool {
        false
    }

    fn contact(&self) -> Contact {
        Contact::Good
    }

    /// The size of the largest packet whose message it can store.
    fn max_packet_size(&self) -> u32 {
        u32::MAX
    }

    /// Whether it is to be told of a session and its subscriptions.
    fn records_session(&self, is_durable: bool) -> bool {
        is_durable
    }

    /// Called before the broker waits for a commit in order to acknowledge something.
    fn before_acknowledging(&self, _out: &mut Batch) {}

    /// Whether even a message that it need not store is acknowledged only after a commit.
    fn confirms_every_message(&self) -> bool {
        false
    }

    /// Whether it has the last word on which message is the first with a request id. None is then sent before its commit.
    fn decides_duplicates(&self) -> bool {
        false
    }

    /// Whether it changes the retained set itself, once a change is committed.
    fn applies_retained(&self) -> bool {
        false
    }

    /// Whether it hands out the messages of Shared Subscriptions, and deals with the entries of a session that ends.
    fn manages_queues(&self) -> bool {
        false
    }

    /// Whether a queue that the broker does not hold refuses publishers. `name` is a client id or a group's filter.
    fn is_queue_full(&self, _name: &str) -> bool {
        false
    }

    /// Sends QoS 0 messages to the node that holds a session.
    fn forward(&self, _to: (NodeId, SessionId), _: &DeliveryOptions, _: Forwarded<'_>) -> Result<(), Discard> {
        Err(Discard::InTransit)
    }

    fn ownership(&self, _client_id: &str) -> Ownership {
        Ownership::Permanent
    }

    /// Asks for a client id that is owned elsewhere, for a client or else for a bridge.
    fn claim(&self, _client_id: &str, _claimant: Option<&UserAndAddress>, _out: &mut Batch) {}

    /// Gives up a client id. Returns the node that answers for its session until another has it.
    fn release(&self, _client_id: &str, _out: &mut Batch) -> Option<NodeId> {
        None
    }

    /// A session's client has connected, and takes `window` messages at once.
    fn note_online(&self, _: SessionId, _window: u16, _out: &mut Batch) {}

    /// Whether a change to sessions or subscriptions holds for every publisher as soon as the manager has made it.
    fn routes_at_once(&self) -> bool {
        true
    }

    /// Asks to be told with `number` once all changes so far hold for every publisher.
    fn request_sync(&self, _number: u64, _out: &mut Batch) {}
}

/// How long the back end has been out of reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Contact {
    Good,
    /// Its client ids may have been given to others.
    Doubtful,
    /// The broker admits no clients.
    Lost,
    /// The broker has disconnected its clients.
    Abandoned,
}

/// Whether this broker may serve a client id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
    /// It always may.
    Permanent,
    /// It may until it releases the id.
    Here,
    /// It may until it releases the id, which another node waits for.
    Requested,
    Elsewhere,
}

/// Calls its argument with each of some messages.
pub type EachMessage<'a> = &'a dyn Fn(&mut dyn FnMut(MessageRef<'_>));

/// Messages on their way to another node.
pub struct Forwarded<'a> {
    pub count: usize,
    pub each: EachMessage<'a>,
    /// For the back end to recognise the same messages at their next recipient. It is 0 at first.
    pub serial: &'a mut u64,
}

/// A session that another node holds.
pub struct RemoteSession {
    pub id: SessionId,
    pub client_id: Arc<str>,
    pub identity: Identity,
    pub listener: Box<str>,
    pub expiry: u32,
    pub holder: NodeId,
    pub is_online: bool,
}
