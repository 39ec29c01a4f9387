//! What the manager does only as a partition of a cluster.
//!
//! It serves only the client ids that its partition holds. Most of this work has to wait for a commit, for the control log or
//! for an answer, so it is kept as state, which `run` advances.

mod acquiring;
mod balance;
mod claims;
mod groups;
mod handover;
mod holders;
mod inbox;
mod loader;
mod opening;
mod overloads;
mod postponing;
mod run;
mod session_ages;
mod state;
mod syncs;
mod transfers;

pub(super) use self::state::PartitionWork;
