//! Scheduled backups, on a controller. What is stored says when the next is due, so a restart
//! forgets nothing and controllers that share a place need not talk.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail};
use ironkeel_core::base::text::size;
use ironkeel_core::base::yaml;
use ironkeel_core::model::backup::{BackupLocation, Schedule};
use ironkeel_core::model::layout;
use ironkeel_core::state::backup::{self, BackupKind, BackupOutcome, FORMAT, StoredBackup};
use ironkeel_core::state::stored::read_versioned;
use ironkeel_wire::archive::Encryption;
use serde::{Deserialize, Serialize};

use super::new_backup::{self, NewBackup};
use super::{FIRST_RETRY_SECONDS, LAST_RETRY_SECONDS, bucket, folder, note_copy};
use crate::os::disk;
use crate::os::service_files::log_change;
use crate::state::{self, lock, stored};

fn schedule() -> Result<Option<Schedule>> {
    let path = layout::BACKUP_SETTINGS;
    let parse = |text: String| {
        read_versioned(&text, FORMAT).map_err(|why| anyhow!("cannot use {path}: {why}"))
    };
    disk::read(path)?.map(parse).transpose()
}

/// The file that says how each place has fared.
#[derive(Serialize, Deserialize)]
struct Outcomes {
    format: u32,
    places: BTreeMap<String, BackupOutcome>,
}

/// By place. A damaged file counts as empty, and the next round writes it again.
pub fn outcomes() -> BTreeMap<String, BackupOutcome> {
    let stored = stored::load::<Outcomes>(layout::BACKUP_REPORT, FORMAT);
    stored.ok().flatten().map(|it| it.places).unwrap_or_default()
}

/// This controller's view of one place.
struct Destination<'a> {
    place: &'a BackupLocation,
    start: String,
    node: String,
    /// Among the controllers that share it.
    rank: usize,
    /// The names of archives that did not arrive whole. They count as no backup.
    spoilt: &'a mut BTreeSet<String>,
}

impl<'a> Destination<'a> {
    fn new(place: &'a BackupLocation, spoilt: &'a mut BTreeSet<String>) -> Result<Self> {
        let (record, node) = (
            state::require_record()?,
            state::membership()?.context("this node has not joined")?.node,
        );
        let before = record
            .members
            .iter()
            .filter(|(name, member)| member.has_say() && **name < node)
            .count();
        let rank = if matches!(place, BackupLocation::Folder(_)) { 0 } else { before };
        Ok(Self {
            place,
            start: backup::name_start(&record.name, &record.cluster_id),
            node,
            rank,
            spoilt,
        })
    }

    async fn list(&self) -> Result<Vec<StoredBackup>> {
        let mut stored = super::list(self.place, &self.start).await?;
        // A folder may be a share that all controllers have mounted.
        stored
            .retain(|it| it.node == self.node || !matches!(self.place, BackupLocation::Folder(_)));
        stored.retain(|it| !self.spoilt.contains(&it.name));
        Ok(stored)
    }

    async fn remove(&self, name: &str) -> Result<()> {
        match self.place {
            BackupLocation::Folder(path) => disk::remove(format!("{path}/{name}")),
            place => bucket(place)?.delete(name).await,
        }
    }

    /// The name appears only once the whole archive is there. Gives that name, and the size.
    async fn add(&self, schedule: &Schedule) -> Result<(String, u64)> {
        let (etcd, config) = (new_backup::source().await?, yaml::to_string(&schedule.config));
        let mut taking = NewBackup::begin(&etcd, config).await?;
        let workshop =
            if let BackupLocation::Folder(path) = self.place { path } else { layout::STATE };
        let (room, needed) = (folder::room(workshop)?, taking.contents.manifest.snapshot.bytes);
        if room <= needed {
            bail!("{workshop} has room for {}, and the backup needs {}", size(room), size(needed));
        }

        let draft = folder::Draft::new(workshop, &self.node)?;
        let output = Encryption::recipients(&schedule.recipients)?.wrap(&draft.file)?;
        taking.pack(output).await?.finish()?.sync_all()?;
        let (name, bytes) = (taking.name(BackupKind::Scheduled), draft.file.metadata()?.len());
        match self.place {
            BackupLocation::Folder(_) => draft.keep(&name)?,
            place => bucket(place)?.put(&name, &draft.path).await?,
        }
        Ok((name, bytes))
    }

    /// Counts the backup of this time as the last good one.
    fn note(&self, taken: Option<i64>, outcome: &mut BackupOutcome) -> Result<()> {
        outcome.last_good = taken;
        let is_here =
            matches!(self.place, BackupLocation::Folder(path) if !folder::is_remote(path));
        taken.filter(|_| !is_here).map_or(Ok(()), note_copy)
    }

    /// Makes a backup if one is due, and says when to look again.
    async fn tend(
        &mut self,
        schedule: &Schedule,
        since: i64,
        outcome: &mut BackupOutcome,
    ) -> Result<i64> {
        let delay = schedule.delay(self.rank);
        let after =
            |last: Option<i64>| last.map_or(since, |taken| taken + schedule.every_seconds) + delay;
        self.note(backup::newest(&self.list().await?, ironkeel_wire::system::now()), outcome)?;
        if after(outcome.last_good) > ironkeel_wire::system::now() {
            return Ok(after(outcome.last_good));
        }
        let (name, bytes) = self.add(schedule).await?;
        let stored = self.list().await?;
        let new = stored.iter().find(|it| it.name == name);
        let new = new.context("the new backup is not listed there")?;
        if new.bytes != bytes {
            // The error that counts is the one below.
            let _ = self.remove(&name).await;
            self.spoilt.insert(name);
            bail!("the new backup has {bytes} bytes, and {} are stored", new.bytes);
        }
        tracing::info!("backup: stored {}{name}", self.place);
        state::history::note("scheduled backup", Ok(format!("{}{name}", self.place)));
        self.note(Some(new.taken), outcome)?;
        for old in schedule.surplus(&stored, ironkeel_wire::system::now()) {
            self.remove(&old.name)
                .await
                .context("the backup is stored, and an old one cannot be deleted")?;
        }
        Ok(after(outcome.last_good))
    }
}

/// When each place is looked at next, and how long its last pause after a failure was.
#[derive(Default)]
pub struct Timetable {
    schedule: Option<Schedule>,
    since: i64,
    next: BTreeMap<String, (i64, i64)>,
    spoilt: BTreeMap<String, BTreeSet<String>>,
}

impl Timetable {
    pub async fn round(&mut self) -> Result<()> {
        let Some(schedule) = schedule()? else { return stored::remove(layout::BACKUP_REPORT) };
        if lock::is_held() {
            return Ok(());
        }
        if self.schedule.as_ref() != Some(&schedule) {
            (self.schedule, self.since) = (Some(schedule.clone()), ironkeel_wire::system::now());
            self.next.clear();
        }
        let (before, mut places) = (outcomes(), BTreeMap::new());
        for place in &schedule.places {
            let mut outcome = before.get(&place.to_string()).cloned().unwrap_or_default();
            let (next, pause) = self.next.entry(place.to_string()).or_default();
            // Far ahead, it is from before the clock was set back.
            if *next <= ironkeel_wire::system::now()
                || *next > ironkeel_wire::system::now() + 3 * schedule.every_seconds
            {
                let spoilt = self.spoilt.entry(place.to_string()).or_default();
                let tended = Destination::new(place, spoilt)?
                    .tend(&schedule, self.since, &mut outcome)
                    .await;
                let longest = LAST_RETRY_SECONDS.min(schedule.every_seconds / 4);
                *pause = if tended.is_ok() {
                    0
                } else {
                    (*pause * 2).clamp(FIRST_RETRY_SECONDS, longest)
                };
                *next = *tended.as_ref().unwrap_or(&(ironkeel_wire::system::now() + *pause));
                if let Some(error) = tended.as_ref().err().filter(|_| outcome.error.is_none()) {
                    state::history::note("scheduled backup", Err(format!("{place}: {error:#}")));
                }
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
            state::store(layout::BACKUP_REPORT, &Outcomes { format: FORMAT, places })
        }
    }
}
