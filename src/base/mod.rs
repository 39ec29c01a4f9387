//! What any server needs, and that knows nothing of MQTT.

pub mod bloom;
pub mod budget;
pub mod critical;
pub mod files;
pub mod folder_owner;
pub mod json_pointer;
pub mod memory;
pub mod spreadsheet;
pub mod thread;
pub mod throttle;
pub mod time;
pub mod tls_error;
pub mod wake;
pub mod words;

pub use self::budget::{Budget, Charge};
pub use self::critical::critical;
pub use self::files::{create_folder, replace_file, write_secret};
pub use self::folder_owner::share_with_folder;
pub use self::json_pointer::JsonPointer;
pub use self::memory::release_memory;
pub use self::thread::{RuntimeThread, Ticker, lower_thread_priority};
pub use self::throttle::Throttle;
pub use self::time::{Clock, Timestamp, WallOffset, format_age};
pub use self::wake::{Waiter, WakeQueue, Wakes, reschedule};
pub use self::words::counted;
