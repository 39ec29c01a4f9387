//! The one way in for messages: from clients, bridges, Wills, the API and `$SYS`. It runs on the publisher's own task.
//!
//! [`Pipeline::publish`] lists the stages.

mod checks;
mod delivery;
mod origin;
mod pipeline;
mod retention;
mod streaming;

pub use self::origin::{Origin, Published, Refusal};
pub use self::pipeline::{Pipeline, announce, publish_one};
