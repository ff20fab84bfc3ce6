//! Moves etcd's snapshots between archives and nodes, a piece at a time.

pub mod stored;
pub mod trial;

use std::io::Read;
use std::path::Path;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::join_all;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::base::text::size;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::state::backup::StoredBackup;
use ironkeel_wire::archive::{self, Archive, Keys};
use ironkeel_wire::protocol::{Staging, request};
use ironkeel_wire::system::CHUNK;

use crate::cli::Identities;
use crate::failure::{Failure, Outcome};
use crate::files;
use crate::project::Project;
use crate::remote::fleet::Fleet;
use crate::remote::ssh::Link;
use stored::Catalog;

/// An empty one is what an unset variable leaves in a script.
pub fn passphrase() -> Option<Secret> {
    std::env::var("IRONKEEL_BACKUP_PASSPHRASE")
        .ok()
        .filter(|text| !text.is_empty())
        .map(Secret::new)
}

/// Whether `path` names a backup that the cluster stores, and no file here.
pub fn is_stored(path: &Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str());
    !path.exists() && name.is_some_and(|name| StoredBackup::read(name, 0).is_some())
}

/// A file on this machine, or else a stored backup by its name or location.
pub async fn open(project: &Project, path: &Path, identities: &Identities) -> Outcome<Archive> {
    let mut keys = Keys::default();
    keys.passphrase = passphrase();
    for file in &identities.identity {
        let text = files::read_text(file).map_err(anyhow::Error::msg);
        text.and_then(|text| keys.add_identities(&Secret::new(text))).map_err(|error| {
            let finding = Finding::error(Id::NoBackupKey, format!("cannot use {}", file.display()));
            Failure::usage(
                finding
                    .cause(error.to_string())
                    .fix("name the file that `ironkeel backup keygen` or `age-keygen` wrote"),
            )
        })?;
    }
    let shown = path.display().to_string();
    if archive::is_bare_snapshot(path) {
        let finding = Finding::error(Id::BackupUnreadable, format!("{shown} is no archive"))
            .cause("it is a bare snapshot of etcd, which holds none of the cluster's keys")
            .fix("`ironkeel restore` takes it, with the keys that the control plane nodes hold, and tries it before it asks");
        return Err(Failure::from(finding).unchanged());
    }
    let opened = if is_stored(path) {
        let catalog = Catalog::read(project).await;
        Archive::read(catalog.spool(catalog.find(Some(&shown))?).await?, &keys)
    } else if path.exists() {
        Archive::open(path, &keys)
    } else {
        let finding = Finding::error(Id::NoSuchBackup, format!("there is no file {shown}"))
            .fix("name an archive on this machine, or one that `ironkeel backup list` shows");
        return Err(Failure::from(finding).unchanged());
    };
    opened.map_err(|error| unreadable(&shown, &error))
}

pub fn unreadable(name: &str, error: &anyhow::Error) -> Failure {
    let finding = Finding::error(Id::BackupUnreadable, format!("cannot open {name}"))
        .cause(format!("{error:#}"))
        .fix("use another copy if this one is damaged, or else the key or passphrase that it was made for");
    Failure::from(finding).unchanged()
}

pub enum Source<'a> {
    Archive(Box<dyn Read + 'a>),
    /// On which a snapshot is open.
    Node(&'a Link),
}

impl Source<'_> {
    /// Empty at the end.
    pub async fn next(&mut self) -> Result<Vec<u8>> {
        match self {
            Self::Archive(reader) => {
                let mut piece = Vec::with_capacity(CHUNK);
                reader.take(CHUNK as u64).read_to_end(&mut piece)?;
                Ok(piece)
            }
            Self::Node(link) => {
                Ok(BASE64_STANDARD.decode(link.call(request::ReadSnapshot).await?)?)
            }
        }
    }
}

pub fn no_room(place: &str, room: u64, needed: u64) -> Option<Finding> {
    let message = format!("{place} has room for {}, and {} are needed", size(room), size(needed));
    (room < needed)
        .then(|| Finding::error(Id::NoRoom, message).fix("free some, then run this again"))
}

pub async fn require_room(fleet: &Fleet, node: &str, folder: &str, needed: u64) -> Outcome<()> {
    let link = fleet.link(node)?;
    // What a run that was killed has staged would count against it.
    link.call(request::DiscardStaged).await?;
    let room = link.call(request::Room(folder.to_owned())).await?;
    no_room(&format!("{folder} on {node}"), room, needed)
        .map_or(Ok(()), |it| Err(Failure::from(it.on(node)).unchanged()))
}

/// Reads the snapshot once, for all of them. After a failure nothing stays staged.
pub async fn stage(
    fleet: &Fleet,
    orders: Vec<(&str, Staging)>,
    mut source: Source<'_>,
) -> Result<()> {
    let (mut nodes, mut uploads) = (Vec::new(), Vec::new());
    for (node, staging) in orders {
        uploads.push(fleet.link(node)?.begin(request::StageSnapshot(Box::new(staging))).await?);
        nodes.push(node);
    }
    let sent = async {
        while let piece @ [_, ..] = &source.next().await?[..]
            && !join_all(uploads.iter().map(|upload| upload.add(piece))).await.contains(&false)
        {
        }
        Ok(())
    };
    let sent: Result<()> = sent.await;
    let results = join_all(uploads.into_iter().map(|upload| upload.finish())).await;
    // One node's failure cuts the others' copies short, so all are named.
    let failed = nodes
        .iter()
        .zip(results)
        .filter_map(|(node, result)| Some(format!("{node}: {:#}", result.err()?)));
    let failed =
        Vec::from_iter(sent.err().map(|error| format!("{error:#}")).into_iter().chain(failed));
    if failed.is_empty() {
        return Ok(());
    }
    join_all(nodes.iter().map(async |node| fleet.link(node)?.call(request::DiscardStaged).await))
        .await;
    anyhow::bail!("cannot unpack the snapshot: {}", failed.join("; "))
}
