//! The cluster's own programs, where they run in pods on the host's network.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ironkeel_core::model::layout::port;
use ironkeel_core::model::unit::Unit;
use nix::time::ClockId;
use nix::unistd::Pid;

use super::{disk, kernel};

const TICKS_A_SECOND: u64 = 100;

pub struct PodProcess {
    pub unit: Unit,
    pub id: Pid,
    pub uptime_seconds: u64,
}

pub fn all() -> Result<Vec<PodProcess>> {
    let network = |process: &Path| process.join("ns/net").read_link().ok();
    let (own, now) =
        (network("/proc/self".as_ref()), Duration::from(ClockId::CLOCK_BOOTTIME.now()?));
    let read = |folder: &std::path::PathBuf| {
        let id = Pid::from_raw(folder.file_name()?.to_str()?.parse().ok()?);
        let command = kernel::read(folder.join("cmdline"));
        let program = command.split('\0').next()?.rsplit('/').next()?;
        let unit = Unit::ALL.into_iter().find(|unit| unit.name() == program)?;
        // An application may run an etcd, or a whole control plane, of its own.
        let is_it = kernel::read(folder.join("cgroup")).contains("kubepods")
            && network(folder) == own
            && (unit != Unit::Etcd || command.contains(&format!(":{}", port::ETCD_PEER)));
        let stat = kernel::read(folder.join("stat"));
        let started: u64 = stat.rsplit_once(") ")?.1.split(' ').nth(19)?.parse().ok()?;
        is_it.then(|| PodProcess {
            unit,
            id,
            uptime_seconds: now.as_secs().saturating_sub(started / TICKS_A_SECOND),
        })
    };
    Ok(disk::children("/proc")?.iter().filter_map(read).collect())
}
