//! `backup list` and `backup fetch`.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use ironkeel_core::base::text::{date, size, span};
use ironkeel_core::state::backup::{BackupKind, StoredBackup};
use ironkeel_wire::archive::{Archive, Keys};
use serde_json::json;

use super::{create, draft, keep, keys, require_room};
use crate::engine::snapshots::stored::{Catalog, Entry, note_copy};
use crate::engine::snapshots::{self, Source};
use crate::failure::{Failure, Outcome};
use crate::output::{Output, table};
use crate::project::Project;

pub async fn list(project: &Project, output: &Output) -> Outcome {
    let Catalog { entries, findings, .. } = Catalog::read(project).await;
    let describe = |entry: &Entry| {
        let StoredBackup { taken, node, name, bytes, kind } = &entry.stored;
        json!({"taken": taken, "node": node, "bytes": bytes, "location": entry.location(), "name": name, "kind": kind})
    };
    let row = |entry: &Entry| {
        let StoredBackup { taken, node, bytes, kind, .. } = &entry.stored;
        let age = span(ironkeel_wire::system::now() - taken);
        vec![age, node.clone(), kind.to_string(), size(*bytes), entry.location()]
    };
    output.result(
        &json!({"backups": Vec::from_iter(entries.iter().map(describe)), "findings": findings}),
        || {
            let mut rows = vec![table::heading(&["AGE", "NODE", "KIND", "SIZE", "LOCATION"])];
            rows.extend(entries.iter().map(row));
            match (entries.is_empty(), findings.is_empty()) {
                (true, true) => "No backup was found.".to_owned(),
                (true, false) => "The backups are unknown: some places could not be listed, and the others hold none.".to_owned(),
                (false, _) => table::render(&rows),
            }
        },
    );
    output.findings(&findings);
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The newest backup that is not a damaged local one. It names each that it passes over.
async fn newest_sound<'c>(catalog: &'c Catalog, output: &Output) -> Option<&'c Entry> {
    for entry in catalog.entries.iter().rev() {
        if entry.stored.kind == BackupKind::Scheduled {
            return Some(entry);
        }
        match Archive::read(catalog.spool(entry).await.ok()?, &Keys::default()) {
            Ok(_) => return Some(entry),
            Err(error) => output.note(&format!("Passing over {}: {error:#}.", entry.location())),
        }
    }
    None
}

/// A scheduled backup is copied as it is. A local one is checked, and encrypted as by `create`.
pub async fn fetch(
    project: &Project,
    output: &Output,
    name: Option<&str>,
    to: Option<PathBuf>,
    recipients: &[String],
) -> Outcome {
    let catalog = Catalog::read(project).await;
    let mut entry = catalog.find(name)?;
    if entry.stored.kind != BackupKind::Scheduled && name.is_none() {
        entry = newest_sound(&catalog, output).await.unwrap_or(entry);
    }
    let (stored, location) = (&entry.stored, entry.location());
    let path = to.unwrap_or_else(|| stored.name.replace(".tar.gz", ".tar.age").into());
    let mut file = draft(&path)?;
    if stored.kind == BackupKind::Scheduled {
        require_room(&file, stored.bytes)?;
        catalog.copy(entry, |piece| Ok(file.write_all(piece)?)).await?;
    } else {
        let lock = keys::lock(project, recipients)?;
        let read = Archive::read(catalog.spool(entry).await?, &Keys::default());
        let mut archive = read.map_err(|error| snapshots::unreadable(&location, &error))?;
        archive.contents.config = project.standalone();
        let contents = archive.contents.clone();
        let snapshot = archive.snapshot().map_err(Failure::from)?;
        create::pack(&file, &lock, &contents, Source::Archive(Box::new(snapshot))).await?;
    }
    let bytes = keep(file, &path)?;
    note_copy(&catalog.fleet, &catalog.world, stored.taken).await;
    if name.is_none() && !catalog.findings.is_empty() {
        output.note("Some places could not be listed, and may hold a newer one: see `ironkeel backup list`.");
    }
    if stored.kind == BackupKind::Scheduled && !recipients.is_empty() {
        output.note(
            "A scheduled backup stays encrypted to `backup.recipients`, not to `--recipient`.",
        );
    }
    output.result(
        &json!({"file": path, "bytes": bytes, "taken": stored.taken, "location": location}),
        || {
            let (path, taken) = (path.display(), date(stored.taken));
            format!("Wrote {path} ({}): the backup of {taken}, from {}.", size(bytes), stored.node)
        },
    );
    Ok(ExitCode::SUCCESS)
}
