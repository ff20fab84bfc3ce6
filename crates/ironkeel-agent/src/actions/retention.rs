//! Removes old versions of a program as a new one arrives, so that years of upgrades do not fill the disk.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;

use super::artifacts::CONTENTS;
use super::managed_files;
use crate::os::disk;

/// Where containerd keeps a folder for each container that runs, by namespace.
const TASKS: &str = "/run/containerd/io.containerd.runtime.v2.task";

/// Removes the folders beside `arriving`, but for the newest, and for those that are in use.
pub fn make_room(arriving: &Path) -> Result<()> {
    let older = older_siblings(arriving)?;
    if older.is_empty() {
        return Ok(());
    }
    let mut texts = Vec::new();
    for file in managed_files::files()?.into_values() {
        texts.extend(file.text);
    }
    for unit in Unit::ALL {
        texts.extend(disk::read(unit.trial_path())?);
    }
    texts.extend(running()?);
    // By the last two parts, since `/opt` may be a link.
    let is_named = |folder: &Path| {
        let name = folder.strip_prefix(layout::OPT).unwrap_or(folder).to_string_lossy();
        texts.iter().any(|text| text.contains(&*name))
    };
    for folder in older.iter().filter(|folder| !is_named(folder)) {
        disk::optional(fs::remove_dir_all(folder), folder)?;
    }
    Ok(())
}

/// Texts that name each program that runs, and each runtime that a container will call again.
fn running() -> Result<Vec<String>> {
    let program =
        |process: PathBuf| Some(process.join("exe").read_link().ok()?.display().to_string());
    let mut texts = Vec::from_iter(disk::children("/proc")?.into_iter().filter_map(program));
    for namespace in disk::children(TASKS)? {
        for task in disk::children(namespace)? {
            for name in ["options.json", "runtime", "shim-binary-path"] {
                texts.extend(disk::read(task.join(name))?);
            }
        }
    }
    Ok(texts)
}

fn older_siblings(arriving: &Path) -> Result<Vec<PathBuf>> {
    let mut siblings = arriving.parent().map_or(Ok(Vec::new()), disk::children)?;
    siblings.retain(|folder| folder != arriving && folder.is_dir());
    // The folder's own time moves with each file that is put there later.
    siblings.sort_by_cached_key(|folder| folder.join(CONTENTS).metadata().ok()?.modified().ok());
    siblings.pop();
    Ok(siblings)
}

#[test]
fn the_newest_other_version_is_never_among_the_older() {
    let program = tempfile::tempdir().unwrap();
    for (age, version) in ["1.11.0", "1.10.0", "1.9.0", "1.8.0"].into_iter().enumerate() {
        let folder = program.path().join(version);
        fs::create_dir(&folder).unwrap();
        let made = std::time::UNIX_EPOCH + std::time::Duration::from_secs(100 - age as u64);
        fs::File::create(folder.join(CONTENTS)).unwrap().set_modified(made).unwrap();
    }
    fs::write(program.path().join("1.8.0/.verdict"), "").unwrap();
    let older = older_siblings(&program.path().join("1.11.0")).unwrap();
    assert_eq!(older, ["1.8.0", "1.9.0"].map(|version| program.path().join(version)));
}
