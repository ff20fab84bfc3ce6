//! The files of run logs, and the limits on their number and size.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// A longer run moves its file aside, and so keeps its last one or two of these.
const FILE_BYTES: u64 = 5_000_000;
const FOLDER_BYTES: u64 = 50_000_000;
/// Counted for each command, so that a `status` every minute does not push out the last `apply`.
const FILES_PER_COMMAND: usize = 20;

/// The log of this run: `TIME-PID.COMMAND.log`, readable by its owner alone.
pub struct LogFile {
    path: PathBuf,
    file: File,
    bytes: u64,
}

fn open(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path)
}

impl LogFile {
    pub fn create(folder: &Path, command: &str) -> Result<Self> {
        let path =
            folder.join(format!("{}-{}.{command}.log", crate::files::stamp(), std::process::id()));
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        let file = made
            .and_then(|()| open(&path))
            .with_context(|| format!("cannot write {}", path.display()))?;
        prune(folder, &path);
        Ok(Self { path, file, bytes: 0 })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn append(&mut self, line: &str) -> io::Result<()> {
        if self.bytes >= FILE_BYTES {
            // Another run may have pruned it.
            let _ = fs::rename(&self.path, self.path.with_extension("earlier.log"));
            (self.file, self.bytes) = (open(&self.path)?, 0);
        }
        self.bytes += line.len() as u64;
        self.file.write_all(line.as_bytes())
    }
}

/// The logs in `folder` with their sizes, the one that was last written first.
fn list(folder: &Path) -> Vec<(PathBuf, u64)> {
    let describe = |entry: fs::DirEntry| {
        let (path, metadata) = (entry.path(), entry.metadata().ok()?);
        (path.extension()? == "log").then_some((metadata.modified().ok()?, path, metadata.len()))
    };
    let mut all =
        Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten().filter_map(describe));
    all.sort();
    all.into_iter().rev().map(|(_, path, bytes)| (path, bytes)).collect()
}

/// The newest logs in `folder`: `each` of every command, and `most_bytes` in all.
pub fn newest(folder: &Path, each: usize, most_bytes: u64) -> Vec<PathBuf> {
    choose(list(folder), each, most_bytes)
}

fn choose(logs: Vec<(PathBuf, u64)>, each: usize, most_bytes: u64) -> Vec<PathBuf> {
    let (mut counts, mut total, mut chosen) = (BTreeMap::new(), 0, Vec::new());
    for (path, bytes) in logs {
        let command = path.file_name().and_then(|name| name.to_str()?.split('.').nth(1));
        let count = counts.entry(command.map(str::to_owned)).or_insert(0);
        if *count < each && total + bytes <= most_bytes {
            (*count, total) = (*count + 1, total + bytes);
            chosen.push(path);
        }
    }
    chosen
}

/// It keeps `own`, even where other logs bear a later time.
fn prune(folder: &Path, own: &Path) {
    let mut all = list(folder);
    all.sort_by_key(|(path, _)| path != own);
    let kept = choose(all.clone(), FILES_PER_COMMAND, FOLDER_BYTES);
    for (path, _) in all.iter().filter(|(path, _)| !kept.contains(path)) {
        // Another run may be pruning too.
        let _ = fs::remove_file(path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frequent_command_does_not_push_out_another_and_other_files_stay() {
        let folder = tempfile::tempdir().unwrap();
        // As after the clock was set back.
        let later = std::time::SystemTime::now() + std::time::Duration::from_secs(3600);
        let names = (1..50).map(|n| format!("{n:02}.status.log"));
        for name in ["00.apply.log".to_owned(), "notes.txt".to_owned()].into_iter().chain(names) {
            File::create(folder.path().join(name)).unwrap().set_modified(later).unwrap();
        }
        let own = LogFile::create(folder.path(), "status").unwrap();
        assert_eq!(list(folder.path()).len(), FILES_PER_COMMAND + 1);
        let kept = |name: &str| folder.path().join(name).exists();
        assert!(
            own.path.exists() && kept("00.apply.log") && kept("notes.txt") && kept("49.status.log")
        );
    }

    #[test]
    fn a_long_run_and_a_full_folder_stay_within_their_limits() {
        let folder = tempfile::tempdir().unwrap();
        for n in 0..15 {
            File::create(folder.path().join(format!("{n}.apply.log")))
                .unwrap()
                .set_len(FILE_BYTES)
                .unwrap();
        }
        let (mut own, line) =
            (LogFile::create(folder.path(), "boot").unwrap(), "x".repeat(1_000_000));
        let total = || list(folder.path()).iter().map(|(_, bytes)| bytes).sum::<u64>();
        assert_eq!(total(), FOLDER_BYTES);
        (0..25).for_each(|_| own.append(&line).unwrap());
        own.append("the end").unwrap();
        assert_eq!(total(), FOLDER_BYTES + FILE_BYTES + 7);
        assert_eq!(fs::read_to_string(own.path()).unwrap(), "the end");
    }
}
