//! The commands that only report on a cluster.

pub mod alerts;
pub mod explain;
pub mod history;
pub mod status;
pub mod versions;
