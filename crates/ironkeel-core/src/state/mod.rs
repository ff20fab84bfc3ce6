//! What a cluster stores: its keys, its record, its backups and the boot state. Each has a format number.

pub mod adoption;
pub mod backup;
pub mod boot;
pub mod history;
pub mod keyring;
pub mod patch;
pub mod record;
pub mod rotation;
pub mod stored;
