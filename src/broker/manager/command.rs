//! What connections ask of the manager, and what it answers.

use std::sync::Arc;

use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;

use super::context::Context;
use super::registry::Will;
use super::state::Manager;
use super::subscriptions::{SubscriptionAnswer, SubscriptionChange};
use crate::auth::{Denial, Principal};
use crate::broker::journal::CommitPoint;
use crate::broker::session::{BridgeOutput, LinkSettings, Session};
use crate::mqtt::SubscriptionOptions;

pub enum Command {
    Attach(Box<Attach>),
    Detach(Arc<Session>, DisconnectOptions),
    ChangeSubscriptions(Arc<Session>, SubscriptionChange, oneshot::Sender<SubscriptionAnswer>),
    /// All other commands wait meanwhile, so it is to be brief.
    Run(Task),
    /// Ends a session for an operator. Answers with the commit that makes that last.
    Delete(Arc<str>, oneshot::Sender<CommitPoint>),
    SetBridges(Vec<BridgeSubscriptions>),
    /// Closes every connection and admits no more. Answers once the last has detached.
    Shutdown(oneshot::Sender<()>),
}

pub type Task = Box<dyn FnOnce(&mut Manager, &mut Context<'_, '_>) + Send>;

/// A bridge's client id, and what it subscribes to here.
pub type BridgeSubscriptions = (Arc<str>, Vec<(Box<str>, SubscriptionOptions)>);

/// A client that has been admitted asks for its session.
pub struct Attach {
    pub client_id: Arc<str>,
    pub principal: Arc<Principal>,
    pub clean_start: bool,
    pub keep_alive: u16,
    /// The Session Expiry Interval in seconds.
    pub expiry: u32,
    pub will: Option<Box<Will>>,
    pub link: LinkSettings,
    pub bridge_output: Option<Box<BridgeOutput>>,
    pub reply: oneshot::Sender<Result<Attached, AttachError>>,
    pub commands: UnboundedSender<Command>,
}

pub struct Attached {
    pub attachment: Attachment,
    pub session_present: bool,
    /// CONNACK waits for this commit.
    pub commit_point: CommitPoint,
}

pub enum AttachError {
    Unavailable(Unavailable),
    Denied(Denial),
    /// The session has these subscriptions from another policy. The client may ask again once the hook has been
    /// asked about them for this principal.
    HookUnasked(Arc<Principal>, Vec<Box<str>>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unavailable {
    #[error("the broker is shutting down")]
    ShuttingDown,
    #[error("an operator is moving clients off this broker with `darter drain` or `darter rebalance`")]
    Draining,
    #[error("the store cannot write, so no session can be kept; free some space on its disk")]
    StoreStalled,
    #[error("this node has lost the rest of its cluster")]
    CutOff,
    #[error("the persistent sessions and large Wills together are as large as limits.max_sessions_size allows")]
    NoRoom,
    #[error("the store is full, and takes no new session; see storage.max_size and the free space on its disk")]
    StoreFull,
}

/// A connection's hold on its session. However the connection ends, dropping this tells the manager.
pub struct Attachment {
    pub session: Arc<Session>,
    pub disconnect: DisconnectOptions,
    pub(super) commands: UnboundedSender<Command>,
}

/// How a connection has ended. The default is a connection that was lost.
#[derive(Clone, Copy, Debug, Default)]
pub struct DisconnectOptions {
    pub discards_will: bool,
    pub expiry: Option<u32>,
    /// The broker has ended the connection because it is stopping.
    pub is_for_stop: bool,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        // A manager that is gone has no need to know.
        drop(self.commands.send(Command::Detach(self.session.clone(), self.disconnect)));
    }
}
