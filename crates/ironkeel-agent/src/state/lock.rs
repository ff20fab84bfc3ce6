//! The cluster's lock on this node, which operators and unattended work both take.
//!
//! It is a file lock, so the kernel frees it when its holder ends, however that ends. The file says
//! who holds it, and an operator's agent touches it whenever it hears from its operator.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use anyhow::{Context, Result};
use ironkeel_core::model::layout;
use ironkeel_wire::protocol::{HEARTBEAT, LockOwner, SILENCE};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::os::shutdown;

pub const HELD: &str = "an ironkeel command holds the cluster's lock";

/// The lock, if it is free. It lasts as long as the file is open.
pub fn try_take(holder: &str) -> Result<Option<File>> {
    std::fs::create_dir_all(layout::RUN)?;
    let mut file = File::options().create(true).append(true).open(layout::LOCK)?;
    match file.try_lock() {
        Ok(()) => {
            file.set_len(0)?;
            file.write_all(holder.as_bytes())?;
            Ok(Some(file))
        }
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).context("cannot take the lock"),
    }
}

pub fn is_held() -> bool {
    File::open(layout::LOCK)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// The lock, or who holds it. An agent whose operator has vanished ends within [`SILENCE`] and its
/// grace, and is waited for. One that a signal has stopped cannot end, and is killed once its own
/// operator must have given it up. That is safe, since an agent may die at any point of a step.
pub async fn take(holder: &str) -> Result<Result<File, LockOwner>> {
    let (started, mut first_sign) = (Instant::now(), None);
    loop {
        if let Some(file) = try_take(holder)? {
            return Ok(Ok(file));
        }
        let sign = std::fs::metadata(layout::LOCK)?.modified()?;
        let is_alive = *first_sign.get_or_insert(sign) != sign;
        if is_alive || started.elapsed() > SILENCE + shutdown::GRACE + HEARTBEAT {
            let run = std::fs::read_to_string(layout::LOCK)?;
            return Ok(Err(LockOwner { run, silent_process: process().filter(|_| !is_alive) }));
        }
        let silence = sign.elapsed().unwrap_or_default().max(started.elapsed());
        if let Some(pid) = process().filter(|pid| silence > SILENCE && is_stopped_agent(*pid)) {
            // If this fails, the process is named in the end.
            let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
        }
        tokio::time::sleep(HEARTBEAT / 30).await;
    }
}

/// Who holds the lock. One who comes for it meanwhile waits the moment out.
pub fn holder() -> Result<Option<String>> {
    let is_frozen = process().is_some_and(is_stopped_agent);
    let note = if is_frozen { "; its agent is frozen, and the next command ends it" } else { "" };
    let run = is_held().then(|| std::fs::read_to_string(layout::LOCK)).transpose()?;
    Ok(run.map(|run| run + note))
}

/// The process on this node that holds the lock, by the kernel's word.
fn process() -> Option<i32> {
    let file = std::fs::metadata(layout::LOCK).ok()?;
    let is_open_in = |pid: &i32| {
        let mut open = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        open.any(|link| link.path().read_link().is_ok_and(|it| it.as_os_str() == layout::LOCK))
    };
    let owner = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [_, "FLOCK", _, "WRITE", pid, id, ..] if id.ends_with(&format!(":{}", file.ino())) => {
            pid.parse().ok()
        }
        _ => None,
    };
    std::fs::read_to_string("/proc/locks").ok()?.lines().filter_map(owner).find(is_open_in)
}

fn is_stopped_agent(pid: i32) -> bool {
    let read = |name| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
    read("status").to_ascii_lowercase().contains("\nstate:\tt")
        && read("cmdline").split('\0').nth(1) == Some("agent")
}
