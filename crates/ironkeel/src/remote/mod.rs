//! The connections to a cluster's nodes.

mod claims;
pub mod delivery;
#[cfg(test)]
pub mod fake;
pub mod fleet;
pub mod ssh;
