//! The backups that the controllers have made: finds them, and reads them from where they are.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::backup::BackupLocation;
use ironkeel_core::model::{Role, layout};
use ironkeel_core::observed::World;
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::state::backup::{self, StoredBackup};
use ironkeel_wire::archive::s3::Bucket;
use ironkeel_wire::archive::{Spool, Stream};
use ironkeel_wire::protocol::request;

use crate::failure::{Failure, Outcome};
use crate::project::{Project, own_keys};
use crate::remote::fleet::Fleet;

pub struct Entry {
    pub stored: StoredBackup,
    place: BackupLocation,
    /// The controller that reads it. Without one, this machine reads it from the bucket.
    holder: Option<String>,
}

impl Entry {
    pub fn location(&self) -> String {
        format!("{}{}", self.place, self.stored.name)
    }
}

/// Every stored backup of the cluster that could be found. It takes no lock.
pub struct Catalog {
    pub fleet: Fleet,
    pub world: World,
    /// The oldest first.
    pub entries: Vec<Entry>,
    /// What could not be looked at.
    pub findings: Vec<Finding>,
}

fn bucket(project: &Project, place: &BackupLocation) -> Result<Bucket> {
    let login = own_keys::secrets(project).remove(layout::S3_LOGIN).flatten();
    let login = login.context("`backup.s3.accessKey` or `secretKey` cannot be read here")?;
    Bucket::new(place, login.expose(), &project.cluster.trust(None))
}

impl Catalog {
    /// It also works when the controllers are wiped or gone: a folder outlasts a `reset`, and a
    /// bucket that no controller can list is listed from here.
    pub async fn read(project: &Project) -> Self {
        let (cluster, mut fleet) = (&project.cluster, Fleet::new(project));
        fleet.add(&Vec::from_iter(cluster.with_role(Role::Controller).cloned())).await;
        let world = fleet.observe_hosts().await;
        let start = match Survey::new(Intent::of(cluster), &world).cluster_id {
            Some(id) => backup::name_start(&cluster.name, id),
            None => format!("{}_", cluster.name),
        };
        let places = cluster.backup.schedule.as_ref().map_or(&[][..], |it| &it.places);
        let ask = async |name: &str| {
            let request = request::ListBackups { start: start.clone(), places: places.to_vec() };
            fleet.link(name)?.call(request).await
        };
        let (mut listings, mut findings) = (Vec::new(), Vec::new());
        for (name, answer) in fleet.names().zip(join_all(fleet.names().map(ask)).await) {
            match answer {
                Ok(listing) => listings.extend(listing.into_iter().map(|it| (Some(name), it))),
                Err(error) => findings.extend(Failure::from(error).findings),
            }
        }
        for place in places.iter().filter(|place| matches!(place, BackupLocation::S3 { .. })) {
            if !listings.iter().any(|(_, (it, listed))| it == place && listed.is_ok()) {
                let listed = async { bucket(project, place)?.list(&start).await }.await;
                listings.push((None, (place.clone(), listed.map_err(|why| format!("{why:#}")))));
            }
        }

        let mut entries = BTreeMap::new();
        for (holder, (place, listed)) in listings {
            let failed = |why| {
                let message = format!("{} cannot list {place}", holder.unwrap_or("this machine"));
                let finding = Finding::error(Id::BackupFailing, message).cause(why);
                Finding { node: holder.map(str::to_owned), ..finding }
            };
            for stored in listed.map_err(|why| findings.push(failed(why))).unwrap_or_default() {
                let key = (stored.taken, stored.name.clone(), place.to_string());
                let entry =
                    Entry { stored, place: place.clone(), holder: holder.map(str::to_owned) };
                entries.entry(key).or_insert(entry);
            }
        }
        Self { entries: entries.into_values().collect(), findings, fleet, world }
    }

    /// By its name or its location, or else the newest.
    pub fn find(&self, wanted: Option<&str>) -> Outcome<&Entry> {
        let found = match wanted {
            Some(text) => (self.entries.iter().find(|it| it.location() == text))
                .or(self.entries.iter().find(|it| it.stored.name == text)),
            None => self.entries.last(),
        };
        found.ok_or_else(|| {
            let what = wanted.map(|text| format!(" {text}")).unwrap_or_default();
            let finding = Finding::error(Id::NoSuchBackup, format!("no backup{what} was found"));
            let finding = finding.fix("see `ironkeel backup list`");
            Failure::from([self.findings.clone(), vec![finding]].concat()).unchanged()
        })
    }

    /// Gives `take` the whole file, a piece at a time.
    pub async fn copy(
        &self,
        entry: &Entry,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (Entry { stored, place, holder }, mut bytes) = (entry, 0);
        let mut take = |piece: &[u8]| {
            bytes += piece.len() as u64;
            take(piece).map(|()| !piece.is_empty())
        };
        let copied = async {
            if let Some(holder) = holder {
                let link = self.fleet.link(holder)?;
                let open = request::OpenBackup(place.clone(), stored.name.clone());
                link.call(open).await?;
                let next = || link.call(request::ReadBackup);
                while take(&BASE64_STANDARD.decode(next().await?)?)? {}
            } else {
                let mut download = bucket(&self.fleet.project, place)?.get(&stored.name).await?;
                while take(&download.next().await?)? {}
            }
            anyhow::Ok(())
        };
        copied.await.with_context(|| format!("cannot fetch {}", entry.location()))?;
        ensure!(
            bytes == stored.bytes,
            "{bytes} of the {} bytes of {} arrived",
            stored.bytes,
            stored.name
        );
        Ok(())
    }

    /// The whole file, to be read here.
    pub async fn spool(&self, entry: &Entry) -> Outcome<Box<dyn Stream>> {
        let folder = std::env::temp_dir();
        let place = format!("the temporary directory {} (TMPDIR)", folder.display());
        super::no_room(&place, ironkeel_wire::system::room(&folder)?, entry.stored.bytes)
            .map_or(Ok(()), Err)?;
        let mut spool =
            Spool::new(&folder).with_context(|| format!("cannot write into {place}"))?;
        self.copy(entry, |piece| spool.add(piece)).await?;
        Ok(spool.finish()?)
    }
}

/// Tells the controllers that the backup of `taken` has left them. It only ends a reminder, so one
/// that cannot note it fails nothing.
pub async fn note_copy(fleet: &Fleet, world: &World, taken: i64) {
    let survey = Survey::new(Intent::of(&fleet.project.cluster), world);
    let ours = world
        .all_seen()
        .filter(|(_, found)| found.keyring.is_some() && found.cluster_id() == survey.cluster_id);
    let note = async |name: &str| fleet.link(name)?.call(request::NoteBackupCopy(taken)).await;
    join_all(ours.map(|(name, _)| note(name))).await;
}
