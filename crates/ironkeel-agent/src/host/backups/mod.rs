//! Scheduled backups, on a controller. What is stored says when the next is due, so a restart
//! forgets nothing and controllers that share a place need not talk.

mod folder;
mod s3;

use std::collections::BTreeMap;
use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironkeel_core::backup::{self, FORMAT, Manifest, Outcome, Place, Report, Schedule, Stored};
use ironkeel_core::finding::size;
use ironkeel_core::{layout, render};

use super::etcd::Etcd;
use super::{disk, lock, snapshot, state};
use crate::archive::{Contents, Lock, Packer};
use crate::service::files::log_change;

const EVERY: Duration = Duration::from_secs(5);
const FIRST_RETRY_SECONDS: i64 = 10;
const LAST_RETRY_SECONDS: i64 = 600;

fn schedule() -> Result<Option<Schedule>> {
    state::load(layout::BACKUP_SETTINGS, FORMAT)
}

/// A damaged report must not keep a node from being observed.
pub fn report() -> Option<Report> {
    state::load(layout::BACKUP_REPORT, FORMAT).ok().flatten()
}

/// This controller's view of one place.
struct Shelf<'a> {
    place: &'a Place,
    start: String,
    node: String,
    /// Among the controllers that share it.
    rank: usize,
}

impl<'a> Shelf<'a> {
    fn new(place: &'a Place) -> Result<Self> {
        let (record, node) = (
            state::require_record()?,
            state::membership()?.context("this node has not joined")?.node,
        );
        let before = record
            .members
            .iter()
            .filter(|(name, member)| member.has_say() && **name < node)
            .count();
        let rank = if matches!(place, Place::Folder(_)) { 0 } else { before };
        Ok(Self { place, start: backup::name_start(&record.name, &record.cluster_id), node, rank })
    }

    async fn list(&self) -> Result<Vec<Stored>> {
        let files = match self.place {
            Place::Folder(path) => folder::list(path)?,
            place => s3::Bucket::new(place)?.list(&self.start).await?,
        };
        let stored =
            files.iter().filter_map(|(name, bytes)| Stored::read(&self.start, name, *bytes));
        // A folder may be a share that all controllers have mounted.
        Ok(stored
            .filter(|it| it.node == self.node || !matches!(self.place, Place::Folder(_)))
            .collect())
    }

    async fn remove(&self, name: &str) -> Result<()> {
        match self.place {
            Place::Folder(path) => disk::remove(format!("{path}/{name}")),
            place => s3::Bucket::new(place)?.delete(name).await,
        }
    }

    /// The name appears only once the whole archive is there.
    async fn add(&self, schedule: &Schedule) -> Result<i64> {
        let (record, keyring, taken) =
            (state::require_record()?, state::require_keyring()?, crate::now());
        let mut reader = snapshot::Reader::live(&Etcd::led(Duration::from_secs(15)).await?).await?;
        let manifest = Manifest {
            format: FORMAT,
            cluster: record.name.clone(),
            cluster_id: record.cluster_id.clone(),
            taken,
            node: self.node.clone(),
            versions: record.versions,
            snapshot: reader.snapshot,
        };
        let contents =
            Contents { manifest, config: render::yaml(&schedule.config), record, keyring };
        let workshop = if let Place::Folder(path) = self.place { path } else { layout::STATE };
        let (room, needed) = (folder::room(workshop)?, reader.snapshot.bytes);
        ensure!(
            room > needed,
            "{workshop} has room for {}, and the backup needs {}",
            size(room),
            size(needed)
        );

        let draft = folder::Draft::new(workshop, &self.node)?;
        pack(&draft.file, &Lock::recipients(&schedule.recipients)?, &contents, &mut reader).await?;
        ensure!(
            state::require_keyring()?.generation == contents.keyring.generation,
            "the keys changed meanwhile"
        );
        let name = backup::name(&self.start, taken, &self.node);
        match self.place {
            Place::Folder(_) => draft.keep(&name)?,
            place => s3::Bucket::new(place)?.put(&name, &draft.path).await?,
        }
        eprintln!("backup: stored {}{name}", self.place);
        Ok(taken)
    }

    /// Makes a backup if one is due, and says when to look again.
    async fn tend(&self, schedule: &Schedule, since: i64, outcome: &mut Outcome) -> Result<i64> {
        let after = |last: Option<i64>| {
            last.map_or(since, |taken| taken + schedule.every_seconds) + schedule.delay(self.rank)
        };
        outcome.last_good = backup::newest(&self.list().await?, crate::now());
        if after(outcome.last_good) > crate::now() {
            return Ok(after(outcome.last_good));
        }
        let taken = self.add(schedule).await?;
        let stored = self.list().await?;
        ensure!(stored.iter().any(|it| it.taken == taken), "the new backup is not listed there");
        outcome.last_good = Some(taken);
        for old in schedule.surplus(&stored, crate::now()) {
            self.remove(&old.name)
                .await
                .context("the backup is stored, and an old one cannot be deleted")?;
        }
        Ok(after(outcome.last_good))
    }
}

async fn pack(
    file: &File,
    lock: &Lock,
    contents: &Contents,
    reader: &mut snapshot::Reader,
) -> Result<()> {
    let mut packer = Packer::new(file, lock, contents)?;
    while let piece @ [_, ..] = &reader.next().await?[..] {
        packer.add(piece)?;
    }
    Ok(packer.finish()?.sync_all()?)
}

/// The scheduled backups in each place, or why they cannot be listed.
pub async fn list() -> Result<Vec<(String, Result<Vec<Stored>, String>)>> {
    let mut all = Vec::new();
    for place in schedule()?.map(|schedule| schedule.places).unwrap_or_default() {
        all.push((
            place.to_string(),
            Shelf::new(&place)?.list().await.map_err(|error| format!("{error:#}")),
        ));
    }
    Ok(all)
}

/// When each place is looked at next, and how long its last pause after a failure was.
#[derive(Default)]
struct Timetable {
    schedule: Option<Schedule>,
    since: i64,
    next: BTreeMap<String, (i64, i64)>,
}

pub async fn keep() {
    let (mut timetable, mut last) = (Timetable::default(), None);
    loop {
        tokio::time::sleep(EVERY).await;
        log_change(
            "backup",
            &mut last,
            timetable.round().await.err().map(|error| format!("{error:#}")),
        );
    }
}

impl Timetable {
    async fn round(&mut self) -> Result<()> {
        let Some(schedule) = schedule()? else { return disk::remove(layout::BACKUP_REPORT) };
        if lock::is_held() {
            return Ok(());
        }
        if self.schedule.as_ref() != Some(&schedule) {
            *self = Self {
                schedule: Some(schedule.clone()),
                since: crate::now(),
                next: BTreeMap::new(),
            };
        }
        let (before, mut places) = (report().unwrap_or_default().places, BTreeMap::new());
        for place in &schedule.places {
            let mut outcome = before.get(&place.to_string()).cloned().unwrap_or_default();
            let (next, pause) = self.next.entry(place.to_string()).or_default();
            // Far ahead, it is from before the clock was set back.
            if *next <= crate::now() || *next > crate::now() + 3 * schedule.every_seconds {
                let tended = Shelf::new(place)?.tend(&schedule, self.since, &mut outcome).await;
                let longest = LAST_RETRY_SECONDS.min(schedule.every_seconds / 4);
                *pause = if tended.is_ok() {
                    0
                } else {
                    (*pause * 2).clamp(FIRST_RETRY_SECONDS, longest)
                };
                *next = *tended.as_ref().unwrap_or(&(crate::now() + *pause));
                log_change(
                    &format!("backup to {place}"),
                    &mut outcome.error,
                    tended.err().map(|error| format!("{error:#}")),
                );
            }
            places.insert(place.to_string(), outcome);
        }
        if places == before {
            Ok(())
        } else {
            state::store(layout::BACKUP_REPORT, &Report { format: FORMAT, places })
        }
    }
}

pub async fn answer(request: crate::protocol::BackupRequest) -> Result<serde_json::Value> {
    match request {
        crate::protocol::BackupRequest::List => super::session::value(list().await),
    }
}

/// Backs the cluster up on this etcd member, before an upgrade restarts anything.
pub async fn before_upgrade() -> Result<()> {
    super::etcd::snapshot().await
}
