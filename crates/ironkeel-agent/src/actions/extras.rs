//! Files at paths that only the cluster's file knows: registries', and the user's own with their
//! units. Each is listed before it is written, and what it took the place of is kept.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, ensure};
use ironkeel_core::base::digest;
use ironkeel_core::model::layout;
use ironkeel_core::observed::FileState;
use ironkeel_core::render::spec::File;
use serde::{Deserialize, Serialize};

use crate::os::systemd::{self, systemctl};
use crate::os::{disk, process};
use crate::state::{self, stored};

const FORMAT: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
struct ExtraFiles {
    format: u32,
    /// Whether each is in force. Until then it counts as absent, so a run that was killed is made good.
    files: BTreeMap<String, bool>,
}

fn ledger() -> Result<BTreeMap<String, bool>> {
    Ok(stored::load::<ExtraFiles>(layout::EXTRAS, FORMAT)?.unwrap_or_default().files)
}

fn note(path: &str, in_force: Option<bool>) -> Result<()> {
    let mut files = ledger()?;
    files.remove(path);
    files.extend(in_force.map(|state| (path.to_owned(), state)));
    state::store(layout::EXTRAS, &ExtraFiles { format: FORMAT, files })
}

fn original(path: &str) -> String {
    format!("{}/{}", layout::ORIGINALS, digest::short(&digest::of(path)))
}

fn own(files: &[File]) -> impl Iterator<Item = &File> {
    files.iter().filter(|file| !layout::is_fixed(&file.path))
}

async fn copy(from: &str, to: &str) -> Result<()> {
    process::run("cp", &["-aT", "--remove-destination", from, to], 60).await.map(drop)
}

/// The folder that one of Ironkeel's own mount units binds.
pub fn bound_folder(file: &File) -> Option<String> {
    let text = file
        .shown()
        .filter(|text| file.path.ends_with(".mount") && text.contains("Written by Ironkeel"))?;
    Some(text.lines().find_map(|line| line.strip_prefix("What="))?.to_owned())
}

/// Call it before `files` are written.
pub async fn claim(files: &[File]) -> Result<()> {
    for file @ File { path, .. } in own(files) {
        if !ledger()?.contains_key(path) {
            if let Some(folder) = bound_folder(file) {
                let is_empty =
                    disk::children(&folder)?.iter().all(|child| child.ends_with("lost+found"));
                ensure!(
                    is_empty,
                    "{folder} is not empty, and what is in it would be taken for this cluster's data: move that away"
                );
            }
            if let Ok(found) = Path::new(path).symlink_metadata() {
                ensure!(!found.is_dir(), "{path} is a directory");
                std::fs::create_dir_all(layout::ORIGINALS)?;
                copy(path, &original(path)).await?;
                nix::unistd::syncfs(std::fs::File::open(layout::ORIGINALS)?)?;
            }
        }
        note(path, Some(false))?;
    }
    Ok(())
}

/// Call it once systemd has read `files`.
pub async fn activate(files: &[File]) -> Result<()> {
    if files.iter().any(|file| file.path == layout::OPEN_FILES) {
        // If this fails, the file still takes effect at containerd's next start.
        let _ = crate::os::kernel::raise_open_files().await;
    }
    let holds = [layout::LOCKSMITHD_DROP_IN, layout::ZINCATI_CONFIG];
    if files.iter().any(|file| holds.contains(&file.path.as_str())) {
        super::updaters::follow_updaters().await?;
    }
    if files.iter().any(|file| file.path == layout::read_only::SYSUSERS) {
        process::run("systemd-sysusers", &[layout::read_only::SYSUSERS], 60).await?;
        // Without PAM, sshd turns away an account whose password is locked. No password matches this.
        if process::find("usermod").is_some() {
            process::run("usermod", &["--password", "*", layout::read_only::ACCOUNT], 60).await?;
        }
    }
    for file in own(files) {
        if let Some(unit) = layout::unit_at(&file.path).filter(|unit| !unit.contains("@.")) {
            let is_wanted = disk::read(&file.path)?.is_some_and(|text| text.contains("[Install]"));
            if bound_folder(file).is_some() {
                systemctl(&["enable", "--now", unit]).await?;
            } else {
                // One of the user's that fails is observed as such, and holds nothing else up.
                let _ = systemctl(&["reenable", unit]).await;
                let _ = systemctl(&[if is_wanted { "restart" } else { "try-restart" }, unit]).await;
            }
        }
        note(&file.path, Some(true))?;
    }
    Ok(())
}

/// Puts back what was there before. False if `path` is not one of these.
pub async fn release(path: &str) -> Result<bool> {
    if !ledger()?.contains_key(path) {
        return Ok(false);
    }
    if let Some(unit) = layout::unit_at(path) {
        // It may never have been loaded.
        let _ = systemctl(&["disable", "--now", unit]).await;
        let _ = systemctl(&["reset-failed", unit]).await;
    }
    if path.starts_with(layout::UNITS) {
        systemd::owe_reload()?;
    }
    match Path::new(&original(path)).symlink_metadata() {
        Ok(_) => copy(&original(path), path).await?,
        Err(_) => disk::remove(path)?,
    }
    note(path, None)?;
    disk::remove(original(path)).map(|()| true)
}

pub async fn release_all() -> Result<()> {
    for path in ledger()?.keys() {
        release(path).await?;
    }
    systemd::reload_if_owed().await
}

/// One that is gone or not in force has an empty state, so that it is either written or released.
pub fn observe() -> Result<BTreeMap<String, FileState>> {
    let observe = |(path, in_force): (String, bool)| {
        let mut state = disk::state(&path, false)?.filter(|_| in_force).unwrap_or_default();
        state.text.take_if(|_| state.mode & 0o004 == 0);
        Ok((path, state))
    };
    ledger()?.into_iter().map(observe).collect()
}

pub async fn failed_units() -> Result<BTreeMap<String, String>> {
    let mut failed = BTreeMap::new();
    for unit in ledger()?
        .keys()
        .filter_map(|path| layout::unit_at(path))
        .filter(|unit| !unit.contains("@."))
    {
        let shown =
            process::run("systemctl", &["show", "--property=LoadState,Result", unit], 10).await?;
        let is_sound = |line: &&str| ["LoadState=loaded", "Result=success"].contains(line);
        failed.extend(
            shown
                .lines()
                .find(|line| !is_sound(line))
                .map(|line| (unit.to_owned(), format!("systemd says {line}"))),
        );
    }
    Ok(failed)
}
