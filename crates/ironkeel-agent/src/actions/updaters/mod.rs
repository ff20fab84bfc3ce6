//! Makes locksmithd and Zincati follow the files that Ironkeel places or removes for them. Both
//! read their settings only as they start.

pub mod patch;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ironkeel_core::model::layout;
use ironkeel_core::rules::reboot::PATIENCE_SECONDS;

use crate::os::service_files::log_change;
use crate::os::systemd::systemctl;
use crate::os::{disk, process};

const EVERY: Duration = Duration::from_secs(3);
/// Exists while an update of Fedora CoreOS waits for a reboot.
pub const STAGED: &str = "/run/ostree/staged-deployment";

struct Updater {
    unit: &'static str,
    file: &'static str,
    /// What systemd is told when the file comes or changes, and when it goes.
    placed: &'static str,
    removed: &'static str,
}

const UPDATERS: [Updater; 2] = [
    Updater {
        unit: "locksmithd.service",
        file: layout::LOCKSMITHD_DROP_IN,
        placed: "stop",
        removed: "start",
    },
    Updater {
        unit: "zincati.service",
        file: layout::ZINCATI_CONFIG,
        placed: "try-restart",
        removed: "try-restart",
    },
];

pub async fn keep_following() {
    let mut errors: [Option<String>; UPDATERS.len()] = Default::default();
    loop {
        for (updater, last) in UPDATERS.iter().zip(&mut errors) {
            log_change(
                updater.unit,
                last,
                follow(updater).await.err().map(|error| format!("{error:#}")),
            );
        }
        tokio::time::sleep(EVERY).await;
    }
}

/// For when the files come or go while the node service does not run.
pub async fn follow_updaters() -> Result<()> {
    for updater in &UPDATERS {
        follow(updater).await?;
    }
    Ok(())
}

/// Zincati stages an update with a lock, and a reboot that is not its own would discard it.
pub async fn unlock_staged_update() -> Result<()> {
    if Path::new(STAGED).exists() && Path::new(layout::ZINCATI_CONFIG).exists() {
        let unlocked =
            process::run("ostree", &["admin", "lock-finalization", "--unlock"], 60).await;
        unlocked.context("cannot unlock the staged update of the OS")?;
    }
    Ok(())
}

async fn follow(updater: &Updater) -> Result<()> {
    // A copy of the file that it was last told of, so that what is owed survives a crash.
    let stamp = Path::new(layout::STAMPS).join(updater.unit);
    let text = disk::read(updater.file)?;
    if text == disk::read(&stamp)? {
        return Ok(());
    }
    if updater.file.starts_with(layout::UNITS) {
        systemctl(&["daemon-reload"]).await?;
    }
    // A unit that the user has masked stays as it is.
    let state = systemctl(&["show", "--property=LoadState", "--value", updater.unit]).await?;
    if state.trim() == "loaded" {
        let verb = if text.is_some() { updater.placed } else { updater.removed };
        systemctl(&[verb, "--no-block", updater.unit]).await?;
        tracing::info!("reboots: told systemd to {verb} {}", updater.unit);
    }
    std::fs::create_dir_all(layout::STAMPS)?;
    match text {
        Some(text) => Ok(std::fs::write(stamp, text)?),
        None => disk::remove(stamp),
    }
}

const SENTINELS: [&str; 2] = ["/run/reboot-required", "/var/run/reboot-required"];

/// Zincati asks every five minutes. One that has stopped no longer wants a reboot.
const ASKING_SECONDS: i64 = 2 * PATIENCE_SECONDS;

pub fn has_sentinel() -> bool {
    SENTINELS.iter().any(|path| Path::new(path).exists())
}

/// Whether the OS has an update that waits for a reboot.
pub fn is_wanted() -> bool {
    has_sentinel() || Path::new(STAGED).exists() || client().is_ok_and(|it| it.is_some())
}

/// The id of the FleetLock client that wants a reboot.
pub fn client() -> Result<Option<String>> {
    let recent = age(layout::REBOOT_ASKED).is_some_and(|age| age < ASKING_SECONDS);
    Ok(disk::read(layout::REBOOT_ASKED)?.filter(|_| recent))
}

/// Seconds since a file was written, if it exists.
pub fn age(path: &str) -> Option<i64> {
    let written = Path::new(path).metadata().ok()?.modified().ok()?;
    Some(written.elapsed().unwrap_or_default().as_secs().cast_signed())
}
