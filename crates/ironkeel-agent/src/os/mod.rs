//! The node's operating system: files, processes, systemd, accounts, the kernel and its network.

pub mod accounts;
pub mod caller;
pub mod disk;
pub mod incoming;
pub mod kernel;
pub mod logging;
pub mod mount_table;
pub mod net;
pub mod notify;
pub mod own_digest;
pub mod pod_processes;
pub mod process;
pub mod resolver;
pub mod selinux;
pub(crate) mod service_files;
pub mod shutdown;
pub mod systemd;

use std::time::Duration;

/// The pause after `failures` in a row, doubling up to `longest`.
pub fn back_off(failures: u32, longest: Duration) -> Duration {
    Duration::from_millis(100).saturating_mul(2u32.saturating_pow(failures)).min(longest)
}
