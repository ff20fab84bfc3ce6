//! The node's operating system: files, processes, systemd, accounts, the kernel and its network.

pub mod accounts;
pub mod disk;
pub mod kernel;
pub mod mount_table;
pub mod net;
pub mod notify;
pub mod process;
pub(crate) mod service_files;
pub mod shutdown;
pub mod systemd;
