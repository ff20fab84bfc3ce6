//! The connections to a cluster's nodes.

pub mod courier;
pub mod fleet;
pub mod ssh;
