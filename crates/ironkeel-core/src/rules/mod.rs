//! Policy that the planner and the node service share. Each rule is a pure function.

pub mod adoption;
pub mod ceph;
pub mod drain;
pub mod drop_ins;
pub mod exits;
pub mod kernel;
pub mod local_backups;
pub mod quorum;
pub mod read_only;
pub mod reboot;
pub mod renewal;
pub mod safeguards;
