//! The session and Will manager. It alone orders what happens to a client id: connecting, taking over, subscribing,
//! disconnecting and expiring. It is handed commands and the time.

mod announcer;
mod bridges;
mod cluster;
mod command;
mod confirmations;
mod connecting;
mod context;
mod ending;
mod filters;
mod inspect;
mod registry;
mod replays;
mod requeue;
mod restore;
mod run;
mod state;
mod subscriptions;

pub use self::command::{Attach, AttachError, Attached, Attachment, BridgeSubscriptions, Command, Unavailable};
pub use self::context::Context;
pub use self::inspect::{SessionInfo, SessionList};
pub use self::registry::Will;
pub use self::requeue::NotRequeued;
pub use self::state::Manager;
pub use self::subscriptions::{FilterOutcome, Rejection, SubscriptionAnswer, SubscriptionChange, SubscriptionRequest};
