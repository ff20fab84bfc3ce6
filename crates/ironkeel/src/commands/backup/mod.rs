//! `backup` and its commands.

mod create;
mod keys;
mod stored;
mod verify;

use std::path::Path;

use ironkeel_core::finding::{Finding, Id};
use tempfile::NamedTempFile;

use crate::cli::BackupCommand;
use crate::engine::snapshots;
use crate::failure::Outcome;
use crate::files;
use crate::output::Output;
use crate::project::Project;
pub use keys::keygen;

pub async fn run(project: &Project, output: &Output, command: BackupCommand) -> Outcome {
    match command {
        BackupCommand::Keygen { file } => keygen(output, &file),
        BackupCommand::Create { file, recipient } => {
            until_interrupted(create::run(project, output, &file, &recipient)).await
        }
        BackupCommand::Verify { file, identities, on } => {
            verify::run(project, output, &file, &identities, on).await
        }
        BackupCommand::List => stored::list(project, output).await,
        BackupCommand::Fetch { name, to, recipient } => {
            until_interrupted(stored::fetch(project, output, name.as_deref(), to, &recipient)).await
        }
    }
}

/// Dropping `work` removes its unfinished file.
async fn until_interrupted(work: impl Future<Output = Outcome>) -> Outcome {
    tokio::select! {
        outcome = work => outcome,
        _ = tokio::signal::ctrl_c() => Err(Finding::error(Id::Interrupted, "interrupted").into()),
    }
}

/// The unfinished file that is to become `path`.
fn draft(path: &Path) -> Outcome<NamedTempFile> {
    files::require_absent(path, "choose another name: a backup never replaces one")?;
    Ok(files::beside(path)?)
}

fn require_room(file: &NamedTempFile, bytes: u64) -> Outcome<()> {
    let folder = file.path().parent().unwrap_or(file.path());
    let room = ironkeel_wire::system::room(folder)?;
    Ok(snapshots::no_room(&folder.display().to_string(), room, bytes).map_or(Ok(()), Err)?)
}

/// Gives the file its name, and says its size.
fn keep(file: NamedTempFile, path: &Path) -> anyhow::Result<u64> {
    let bytes = file.as_file().metadata()?.len();
    files::keep_new(file, path).map(|()| bytes)
}
