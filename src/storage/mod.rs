//! The two back ends behind the journal: files on this machine, or a log that a cluster shares.

pub mod audit;
pub mod cluster;
pub mod history;
pub mod local;
mod tar_writer;
