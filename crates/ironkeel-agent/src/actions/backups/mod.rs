//! A controller's backups: the local ones that it always keeps, and those that the file schedules.

mod folder;
mod local;
mod new_backup;
mod scheduled;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::model::backup::BackupLocation;
use ironkeel_core::model::layout;
use ironkeel_core::rules::local_backups::FOLDER;
use ironkeel_core::state::backup::{BackupKind, BackupReport, FORMAT, StoredBackup};
use ironkeel_wire::archive::s3::{Bucket, Download};
use ironkeel_wire::protocol::{Listing, SILENCE};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::clients::etcd::Etcd;
use crate::clients::etcd::key_counts::Store;
use crate::os::disk;
use crate::os::service_files::log_change;
use crate::state::{self, stored};
pub use local::{before_upgrade, now};

const EVERY: Duration = Duration::from_secs(5);
const FIRST_RETRY_SECONDS: i64 = 10;
const LAST_RETRY_SECONDS: i64 = 600;

/// The newest backup that is known to have left the controllers.
#[derive(Serialize, Deserialize)]
struct LastCopy {
    format: u32,
    taken: i64,
}

fn last_copy() -> Option<i64> {
    Some(stored::load::<LastCopy>(layout::BACKUP_COPY, FORMAT).ok()??.taken)
}

pub fn note_copy(taken: i64) -> Result<()> {
    // A note from ahead is of a wrong clock.
    if last_copy().is_some_and(|noted| (taken..=ironkeel_wire::system::now()).contains(&noted)) {
        return Ok(());
    }
    state::store(layout::BACKUP_COPY, &LastCopy { format: FORMAT, taken })
}

/// `None` unless this is a controller. A damaged file must not keep the node from being observed.
pub fn report() -> Option<BackupReport> {
    Path::new(layout::KEYRING).exists().then(|| BackupReport {
        places: scheduled::outcomes(),
        local: local::outcome(),
        last_copy: last_copy(),
    })
}

async fn repeat(subject: &str, mut round: impl AsyncFnMut() -> Result<()>) {
    let mut last = None;
    loop {
        tokio::time::sleep(EVERY).await;
        log_change(subject, &mut last, round().await.err().map(|error| format!("{error:#}")));
    }
}

pub async fn run_local() {
    let mut routine = local::Routine::default();
    repeat("local backup", async || routine.round().await).await;
}

pub async fn run_scheduled() {
    let mut timetable = scheduled::Timetable::default();
    repeat("backup", async || timetable.round().await).await;
}

fn bucket(place: &BackupLocation) -> Result<Bucket> {
    let login = disk::read(layout::S3_LOGIN)?;
    let login = login.with_context(|| format!("{} is missing", layout::S3_LOGIN))?;
    Bucket::new(place, &login, &disk::read(layout::SITE_TRUST)?.unwrap_or_default())
}

/// The backups in `place` whose names begin with `start`.
async fn list(place: &BackupLocation, start: &str) -> Result<Vec<StoredBackup>> {
    let mut stored = match place {
        BackupLocation::Folder(path) if path == FOLDER => local::list()?,
        BackupLocation::Folder(path) => {
            folder::list(path)?.into_iter().filter(|it| it.kind == BackupKind::Scheduled).collect()
        }
        place => bucket(place)?.list(start).await?,
    };
    stored.retain(|it| it.name.starts_with(start));
    Ok(stored)
}

/// A bucket is left out by a host that has no login, as one that was wiped.
pub async fn list_all(start: &str, places: Vec<BackupLocation>) -> Listing {
    let mut all = Vec::new();
    for place in [BackupLocation::Folder(FOLDER.to_owned())].into_iter().chain(places) {
        if matches!(place, BackupLocation::Folder(_)) || Path::new(layout::S3_LOGIN).exists() {
            let listed = list(&place, start).await.map_err(|error| format!("{error:#}"));
            all.push((place, listed));
        }
    }
    all
}

enum Opened {
    File(std::fs::File),
    Object(Download),
}

/// The backup that the operator is reading. An agent serves one operator.
static OPENED: Mutex<Option<Opened>> = Mutex::const_new(None);

pub async fn open(place: &BackupLocation, name: &str) -> Result<()> {
    StoredBackup::read(name, 0).with_context(|| format!("{name} is not the name of a backup"))?;
    *OPENED.lock().await = Some(match place {
        BackupLocation::Folder(path) => Opened::File(
            std::fs::File::open(Path::new(path).join(name))
                .with_context(|| format!("cannot read {place}{name}"))?,
        ),
        place => Opened::Object(bucket(place)?.get(name).await?),
    });
    Ok(())
}

pub async fn read() -> Result<String> {
    let piece = match OPENED.lock().await.as_mut().context("no backup is open")? {
        Opened::File(file) => folder::piece(file)?,
        Opened::Object(download) => download.next().await?,
    };
    Ok(BASE64_STANDARD.encode(piece))
}

/// Secrets as etcd holds them, from the local member or the external etcd.
pub async fn secret_samples(
    external: bool,
) -> Result<Vec<ironkeel_core::state::backup::SecretSample>> {
    let etcd = if external { Etcd::led(SILENCE).await? } else { Etcd::local(SILENCE)? };
    Ok(Store::Member(&etcd).secrets().await?.samples)
}
