//! Giving memory back to the system.

/// To be called after a large job. The allocator would otherwise keep what that has freed, until it is next busy.
pub fn release_memory() {
    mimalloc::collect(true);
}
