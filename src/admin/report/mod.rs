//! What is told of the broker, in the API's terms. The routes, the metrics, the diagnoses and `$SYS` all read these.

mod bridge;
mod message;
mod processing;
mod retained;
mod session;
mod sink;
mod status;
mod stream;
mod subscribers;
mod trial;
mod waiting;
mod why;

pub use self::bridge::BridgeStatus;
pub use self::message::{MessageLine, MessageProperties, MissedLine};
pub use self::processing::{ProcessingCounts, RuleStatus};
pub use self::retained::{Payload, RetainedMessage};
pub use self::session::{SessionDetail, SessionSummary};
pub use self::sink::SinkStatus;
pub use self::status::{ClusterStatus, NodeStatus, Status};
pub use self::stream::{DeadLetterCounts, StreamStatus};
pub use self::subscribers::Subscribers;
pub use self::trial::Trial;
pub use self::waiting::{Waiting, WaitingFor};
pub use self::why::{ClientReport, EventLine, Exclusion, Finding, Problem, Recipient, TimelineEntry, TopicReport};
