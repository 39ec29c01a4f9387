//! The one way in for messages: from clients, bridges, Wills, rules, the API and `$SYS`. It runs on the publisher's own task.
//!
//! [`Pipeline::publish`] lists the stages, and `distribute` those that follow the route.

mod arrivals;
mod checks;
mod cluster;
mod delaying;
mod delivery;
mod due;
mod origin;
mod pipeline;
mod processing;
mod retention;
mod stages;
mod streaming;

pub use self::arrivals::{Arrivals, take_relayed};
pub use self::due::publish_due;
pub use self::origin::{Origin, Published, Refusal};
pub use self::pipeline::{Pipeline, announce, publish_one};
