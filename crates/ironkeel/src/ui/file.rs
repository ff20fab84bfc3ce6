//! `cluster.yaml` on disk. It is replaced only if it is still the one that the page started from.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use ironkeel_core::base::digest;
use ironkeel_core::config::{self, import};
use ironkeel_core::finding::{Finding, Id, Severity};
use serde::{Deserialize, Serialize};

use super::refusal;
use crate::failure::Outcome;
use crate::{files, project};

pub struct ClusterFile {
    pub path: PathBuf,
}

/// A text for the file, with lines that end in `\n`.
#[derive(Clone, Deserialize, Serialize)]
pub struct Version {
    pub text: String,
    /// The digest of the file that it was made from, if there was one.
    pub base: Option<String>,
}

#[derive(Serialize)]
pub struct Opened {
    path: String,
    #[serde(flatten)]
    pub version: Version,
}

impl ClusterFile {
    pub fn at(path: &Path) -> Outcome<Self> {
        let path =
            std::path::absolute(path).map_err(|why| project::unreadable(path, why.to_string()))?;
        let file = Self { path };
        if file.read()?.is_none() {
            // Now, and not after the whole wizard.
            files::beside(&file.path)?;
        }
        Ok(file)
    }

    pub fn folder(&self) -> PathBuf {
        self.path.parent().unwrap_or(&self.path).to_owned()
    }

    pub fn read(&self) -> Outcome<Option<String>> {
        if self.path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            return Ok(None);
        }
        files::read_text(&self.path).map(Some).map_err(|why| project::unreadable(&self.path, why))
    }

    /// With no file, it is what `init` would write for no machines.
    pub fn open(&self) -> Outcome<Opened> {
        let found = self.read()?;
        let base = found.as_ref().map(digest::of);
        let text = found.unwrap_or_else(|| import::write(&import::Draft::default()));
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        Ok(Opened { path: self.path.display().to_string(), version: Version { text, base } })
    }

    /// What is on disk, unless that is no longer what `version` was made from.
    pub fn base_of(&self, version: &Version) -> Outcome<Option<String>> {
        let (found, name) = (self.read()?, self.path.display());
        if found.as_ref().map(digest::of) != version.base {
            let finding = Finding::error(
                Id::FileChanged,
                format!("{name} has changed on disk, and was not overwritten"),
            );
            let fix = "under Design, press \"Discard changes\", and make yours again";
            return Err(finding.fix(fix).into());
        }
        Ok(found)
    }

    /// Gives what saving would write, or why it would not.
    pub fn prepare(&self, version: &Version) -> Outcome<String> {
        let found = self.base_of(version)?.unwrap_or_default();
        if version.text.len() > config::MAX_BYTES {
            return Err(refusal("the file would be too large to read again"));
        }
        let diagnostics = crate::project::parse(&self.folder(), &version.text).diagnostics;
        if let Some(error) = diagnostics.iter().find(|found| found.severity == Severity::Error) {
            return Err(refusal(format!("line {}: {}; {}", error.line, error.message, error.hint)));
        }
        Ok(version.text.replace('\n', if found.contains("\r\n") { "\r\n" } else { "\n" }))
    }

    /// Gives the new base.
    pub fn save(&self, version: &Version) -> Outcome<String> {
        let text = self.prepare(version)?;
        files::replace(&self.path, &text)?;
        Ok(digest::of(text))
    }
}
