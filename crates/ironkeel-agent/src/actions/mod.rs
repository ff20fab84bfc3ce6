//! What changes a node or the cluster. Each action is safe to repeat after a crash.

pub mod addons;
pub mod adoption;
pub mod artifacts;
pub mod backups;
pub mod extras;
pub mod firewall;
pub mod host_firewall;
pub mod images;
pub mod install;
pub mod leadership;
pub mod load;
pub mod managed_files;
pub mod quiesce;
pub mod reset;
pub mod restore;
pub mod retention;
pub mod rotation;
pub mod updaters;
pub mod verify;
