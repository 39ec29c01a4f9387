//! Shared Subscriptions (section 4.8.2).
//!
//! A message goes to the next member that is online, has room and may read it: [`choose`] decides. If there is none it
//! waits with the group, not in a member's queue, so it is never stranded with one that stays away or loses its right.

mod choice;
mod contents;
mod group;
mod handing_out;
mod members;
mod returning;
mod runs;
mod set_aside;

pub use self::group::Group;
pub use self::returning::Groups;
