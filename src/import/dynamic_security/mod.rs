//! The users, groups and roles of Mosquitto's dynamic security plugin, as a directory.
//!
//! The plugin goes through a client's rules in an order of that client's own, and the first that matches decides. So
//! each client's rules are put in that order, and then sorted into roles whose priorities give the same decisions.

mod conversion;
mod file;
mod rules;

pub(super) use self::conversion::ImportedDirectory;
