//! What the specifications define: packets, topics and messages. No I/O.

pub mod codec;
mod delayed;
pub mod mapping;
pub mod message;
mod mount;
mod replay;
pub mod topic;

pub use self::delayed::{BadDelay, DelayedTopic};
pub use self::mapping::{BRIDGE_ID_PREFIX, BridgeRule, TopicMapping};
pub use self::message::{
    Delivery, DeliveryOptions, Message, MessageRef, Metadata, PacketId, QoS, RoutedMessage, SubscriptionOptions,
    WeakMessage,
};
pub use self::mount::{mount_filter, mount_name, unmount_name};
pub use self::replay::{BadReplay, Bound, ReplayFilter};
pub use self::topic::{TopicError, TopicFilter, TopicName, overlap, split_level};
