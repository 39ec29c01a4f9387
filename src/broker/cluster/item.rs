//! What one partition sends to the inbox of another. The order of variants and fields is a format.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::moved_session::MovedSession;
use crate::auth::Contender;
use crate::broker::journal::{Amount, DelayedRef, SessionId, StreamEntry};
use crate::mqtt::{DeliveryOptions, MessageRef};

/// Each is acted on once, in the order in which its sender committed them.
#[derive(Debug, Serialize, Deserialize)]
pub enum Item<'a> {
    Publish(#[serde(borrow)] Publish<'a>),
    DeadLetter(#[serde(borrow)] Box<StreamEntry<'a>>),
    Delay(#[serde(borrow)] Box<DelayedRef<'a>>),
    /// A dead letter for the session or the group that it was meant for.
    Requeue {
        recipient: &'a str,
        options: DeliveryOptions,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },
    /// Asks for a client id, with its session.
    Request(#[serde(borrow)] SessionRequest<'a>),
    /// The client id has no session here and is to be claimed, or has a later one and is to be asked for again.
    Retry {
        client_id: &'a str,
    },
    /// The session belongs to `owner`, so `contender` may not have it.
    Refuse {
        client_id: &'a str,
        contender: Option<&'a str>,
        owner: &'a str,
    },
    Session(#[serde(borrow)] Box<MovedSession<'a>>),
    /// A message for a session that has moved, by the id that it had at the sender.
    Forward {
        session: SessionId,
        options: DeliveryOptions,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },
    /// Nothing more is forwarded to this session.
    Finish(SessionId),
    /// A group's message for one of its members.
    Give {
        group: SessionId,
        session: SessionId,
        given: Given,
        options: DeliveryOptions,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },
    /// A message goes back to its group, perhaps from a member that may not read it.
    Return {
        group: SessionId,
        declined_by: Option<&'a str>,
        #[serde(borrow)]
        message: MessageRef<'a>,
    },
    /// A member has `room` for so much beyond what it has `seen` to be given.
    Room {
        group: SessionId,
        client_id: &'a str,
        seen: Given,
        room: Amount,
    },
    /// A partition sends this to itself, to learn when it has read all that was in its inbox.
    Marker {
        epoch: u64,
        number: u64,
    },
    /// The sender's sessions may now read what they have declined.
    RightsChanged,
}

/// All that a member has been given since a version of the control log.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Given {
    pub since: u64,
    pub amount: Amount,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Publish<'a> {
    /// That of the routes by which its partitions were chosen.
    pub version: u64,
    pub publisher: &'a str,
    /// Its publisher would have been refused if a queue were known to be full.
    pub was_checked: bool,
    #[serde(borrow)]
    pub streams: Option<StreamTargets<'a>>,
    #[serde(borrow)]
    pub message: MessageRef<'a>,
}

/// The streams that get a message, and what their entries have beside it.
#[derive(Debug, Serialize, Deserialize)]
pub struct StreamTargets<'a> {
    #[serde(borrow)]
    pub names: SmallVec<[&'a str; 2]>,
    pub user: Option<&'a str>,
    pub wall_offset: i64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct SessionRequest<'a> {
    /// That of its sender. The connection that waits has gone with a later one.
    pub epoch: u64,
    pub client_id: &'a str,
    #[serde(borrow)]
    pub contender: Contender<'a>,
    pub user: Option<&'a str>,
    pub address: Option<SocketAddr>,
    pub clean_start: bool,
    /// The version of the control log when the request was made.
    pub version: u64,
}
