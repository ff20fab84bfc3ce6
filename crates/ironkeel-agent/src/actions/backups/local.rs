//! The backups that a controller keeps on its own disk with no settings. They are root's alone and
//! not encrypted: the keys that they hold lie beside them.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};
use flate2::Compression;
use flate2::write::GzEncoder;
use ironkeel_core::base::text::size;
use ironkeel_core::model::unit::ROOT;
use ironkeel_core::rules::local_backups::{self, EVERY_SECONDS, FOLDER};
use ironkeel_core::state::backup::{self, BackupKind, BackupOutcome, StoredBackup};
use ironkeel_core::state::keyring::Keyring;
use ironkeel_wire::archive;

use super::new_backup::{self, NewBackup};
use super::{FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS, folder};
use crate::os::disk;
use crate::state::{self, lock};

/// Why the last try failed.
const ERROR: &str = "/run/ironkeel/backup-error";

pub fn list() -> Result<Vec<StoredBackup>> {
    Ok(folder::list(FOLDER)?.into_iter().filter(|it| it.kind != BackupKind::Scheduled).collect())
}

pub fn outcome() -> BackupOutcome {
    match list().and_then(|stored| Ok((stored, disk::read(ERROR)?))) {
        Ok((stored, error)) => BackupOutcome {
            last_good: backup::newest(&stored, ironkeel_wire::system::now()),
            error,
        },
        Err(error) => BackupOutcome { last_good: None, error: Some(format!("{error:#}")) },
    }
}

/// A file that takes no more than it is allowed. Only writing tells how well a snapshot compresses.
struct Bounded<'a> {
    file: &'a File,
    allowed: u64,
    written: u64,
}

impl Write for Bounded<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.written + bytes.len() as u64 > self.allowed {
            return Err(io::Error::other(format!(
                "the backup needs more than the {} that the disk of {FOLDER} can spare",
                size(self.allowed)
            )));
        }
        self.file.write(bytes).inspect(|length| self.written += *length as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

fn remove(backup: &StoredBackup) -> Result<()> {
    disk::remove(Path::new(FOLDER).join(&backup.name))
}

/// How much a new backup may take. On a disk that has filled up, all but the newest give way to it.
fn make_room(snapshot_bytes: u64) -> Result<u64> {
    let stored = list()?;
    let mut ranked = local_backups::ranked(&stored, ironkeel_wire::system::now());
    loop {
        let allowed = folder::disk(FOLDER)?.allowance(snapshot_bytes);
        match ranked[..] {
            [newest, .., oldest] if allowed < newest.bytes + newest.bytes / 2 => remove(oldest)?,
            _ => return Ok(allowed),
        }
        ranked.pop();
    }
}

/// Gives its name.
async fn add(mut taking: NewBackup, kind: BackupKind) -> Result<String> {
    folder::make(FOLDER)?;
    // By its kind, since the node service may be writing one when an upgrade begins.
    let draft = folder::Draft::new(FOLDER, &kind.to_string())?;
    let allowed = make_room(taking.contents.manifest.snapshot.bytes)?;
    let output = Bounded { file: &draft.file, allowed, written: 0 };
    taking.pack(GzEncoder::new(output, Compression::fast())).await?.finish()?;
    draft.file.sync_all()?;
    draft.keep(&taking.name(kind))?;
    let budget = folder::disk(FOLDER)?.budget();
    local_backups::surplus(&list()?, ironkeel_wire::system::now(), budget)
        .into_iter()
        .try_for_each(remove)?;
    Ok(taking.name(kind))
}

pub async fn now() -> Result<String> {
    add(NewBackup::begin(&new_backup::source().await?, String::new()).await?, BackupKind::Local)
        .await
}

/// Backs the cluster up on this controller, before an upgrade restarts anything.
pub async fn before_upgrade() -> Result<()> {
    let etcd = new_backup::source().await?;
    let mut taking = NewBackup::begin(&etcd, String::new()).await?;
    let mut versions = local_backups::versions_before_upgrade(&taking.contents.record);
    // An earlier run may have upgraded etcd already.
    versions.etcd = etcd.version().await?;
    (taking.contents.record.versions, taking.contents.manifest.versions) = (versions, versions);
    add(taking, BackupKind::BeforeUpgrade).await.map(drop)
}

fn is_due(keyring: &Keyring) -> Result<bool> {
    let stored = list()?;
    let taken = backup::newest(&stored, ironkeel_wire::system::now());
    let Some(newest) = stored.iter().find(|it| Some(it.taken) == taken) else { return Ok(true) };
    let saved = archive::local_keyring(&Path::new(FOLDER).join(&newest.name));
    Ok(ironkeel_wire::system::now() >= newest.taken + EVERY_SECONDS
        || saved.map_or(true, |saved| local_backups::is_outdated(&saved, keyring)))
}

/// The node service's part. What is stored says when the next is due, so a restart forgets nothing.
#[derive(Default)]
pub struct Routine {
    /// When the last try failed, and for how many seconds none follows.
    failed: Option<(std::time::Instant, i64)>,
}

impl Routine {
    pub async fn round(&mut self) -> Result<()> {
        let Some((keyring, record)) = state::keyring()?.zip(state::record()?) else {
            return Ok(());
        };
        // An external etcd's data is not the controllers' to hold, and a restore never writes it.
        if !record.fixed_settings.etcd_endpoints.is_empty() || !is_due(&keyring)? {
            self.failed = None;
            return disk::remove(ERROR);
        }
        let pauses =
            |(at, pause): (std::time::Instant, i64)| (at.elapsed().as_secs() as i64) < pause;
        if self.failed.is_some_and(pauses) || lock::is_held() {
            return Ok(());
        }
        // An etcd that is down is a finding of its own, and is waited for.
        let etcd = new_backup::source().await?;
        let made =
            async { add(NewBackup::begin(&etcd, String::new()).await?, BackupKind::Local).await };
        let made = made.await;
        if made.is_ok() || self.failed.is_none() {
            state::history::note(
                "local backup",
                made.as_ref().cloned().map_err(|it| format!("{it:#}")),
            );
        }
        let Err(error) = made else { return disk::remove(ERROR) };
        let pause = self.failed.map_or(FIRST_RETRY_SECONDS, |(_, pause)| 2 * pause);
        self.failed = Some((std::time::Instant::now(), pause.min(LAST_RETRY_SECONDS)));
        etcd.health().await.context("etcd")?;
        disk::write(ERROR, format!("{error:#}").as_bytes(), ROOT, 0o600)?;
        Err(error)
    }
}
