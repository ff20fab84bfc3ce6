//! The connections to a cluster's nodes.

pub mod delivery;
pub mod fleet;
pub mod ssh;
