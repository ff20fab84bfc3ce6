//! Reads a service's settings, and keeps its status file.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ironkeel_core::services::FORMAT;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Reads settings. The format is checked first, since another format may have other fields.
pub fn read_settings<T: DeserializeOwned>(path: &Path) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        format: u32,
    }
    let read = || {
        let bytes = fs::read(path)?;
        let Versioned { format } = serde_json::from_slice(&bytes)?;
        ensure!(format == FORMAT, "its format is {format}, and this Ironkeel reads {FORMAT}");
        Ok(serde_json::from_slice(&bytes)?)
    };
    read().with_context(|| format!("cannot use {}", path.display()))
}

/// Whether a file must be on the disk before it replaces the old one.
#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    Yes,
    No,
}

/// Replaces a public file in one step. The name beside it is one that no CNI runtime loads.
pub fn replace(path: &Path, bytes: &[u8], flush: Flush) -> Result<()> {
    let write = || -> io::Result<()> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        let beside = path.with_added_extension("new");
        let mut file = File::create(&beside)?;
        file.set_permissions(Permissions::from_mode(0o644))?;
        file.write_all(bytes)?;
        if flush == Flush::Yes {
            file.sync_all()?;
        }
        fs::rename(beside, path)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Keeps a value in a file under `/run`, for a service that restarts.
pub fn remember(path: &str, value: &impl Serialize) -> Result<()> {
    replace(path.as_ref(), &serde_json::to_vec(value)?, Flush::No)
}

pub fn recall<T: DeserializeOwned>(path: &str) -> Result<Option<T>> {
    Ok(super::disk::read(path)?.and_then(|text| serde_json::from_str(&text).ok()))
}

/// Logs an error when it begins, changes or ends, however often it is seen.
pub fn log_change(subject: &str, last: &mut Option<String>, error: Option<String>) {
    if *last != error {
        tracing::info!("{subject}: {}", error.as_deref().unwrap_or("in order"));
        *last = error;
    }
}

/// A status file. One that cannot be written never stops its service.
pub struct StatusFile<T> {
    written: Option<(PathBuf, T)>,
    error: Option<String>,
}

impl<T: Clone + PartialEq + Serialize> StatusFile<T> {
    pub fn new() -> Self {
        Self { written: None, error: None }
    }

    /// Writes `status`, unless that is what was written last.
    pub fn publish(&mut self, path: &Path, status: &T) {
        if self.written.as_ref().is_some_and(|(at, written)| at == path && written == status) {
            return;
        }
        // Not flushed: a busy disk must not hold up connections or the election.
        let result = serde_json::to_vec_pretty(status)
            .map_err(Into::into)
            .and_then(|bytes| replace(path, &bytes, Flush::No));
        self.written = result.is_ok().then(|| (path.to_owned(), status.clone()));
        log_change("status file", &mut self.error, result.err().map(|error| format!("{error:#}")));
    }
}

#[cfg(test)]
mod tests {
    use ironkeel_core::services::BalancerSettings;

    use super::*;

    #[test]
    fn another_format_is_refused_by_name() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, r#"{"format": 99}"#).unwrap();
        let error = read_settings::<BalancerSettings>(file.path()).unwrap_err();
        assert!(format!("{error:#}").contains("its format is 99"));
    }

    #[test]
    fn a_status_is_written_only_when_it_changes() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut file) = (folder.path().join("run/status.json"), StatusFile::new());
        file.publish(&path, &1);
        fs::remove_file(&path).unwrap();
        file.publish(&path, &1);
        assert!(!path.exists());
        file.publish(&path, &2);
        assert_eq!(fs::read_to_string(path).unwrap(), "2");
    }
}
