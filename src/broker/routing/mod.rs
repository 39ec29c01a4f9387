//! Who gets a topic, and what is kept by topic.

mod route;
mod router;
mod subscribers;
mod sys_topics;
mod table;
mod trie;

pub use self::route::Route;
pub use self::router::{Router, TrieReader};
pub use self::subscribers::{Subscriber, Subscriptions};
pub use self::trie::{Slot, Trie};
