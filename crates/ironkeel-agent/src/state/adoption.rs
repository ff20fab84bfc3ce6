//! What a host had before Ironkeel took anything over: how it ran each program, and a copy of each file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::kubeadm::Host;
use serde::{Deserialize, Serialize};

use super::stored;
use crate::os::{disk, process, selinux};

const FORMAT: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Saved {
    format: u32,
    /// Absent where only containerd is taken over, and once there is no way back.
    pub host: Option<Host>,
    /// The digest of each file that was saved, and none for a path where there was none.
    pub files: BTreeMap<String, Option<String>>,
    /// The paths that the takeover of each unit writes, from before it begins until it is undone.
    pub handovers: BTreeMap<Unit, Vec<String>>,
    /// The uid and the gid of etcd's data.
    pub data_owner: Option<(u32, u32)>,
}

fn copy_of(path: &str) -> PathBuf {
    Path::new(layout::ADOPTION_FILES).join(path.trim_start_matches('/'))
}

/// With its owner and mode. The kubelet passes over the name that it has until it is whole.
async fn copy(from: &Path, to: &Path) -> Result<()> {
    let beside = to.with_file_name(".ironkeel-copy");
    beside.parent().map_or(Ok(()), disk::make_folder)?;
    let mut command = process::command("cp", &["-aT", "--remove-destination"]);
    command.arg(from).arg(&beside);
    process::finish(command, 60).await?;
    if !beside.is_symlink() {
        disk::sync(&beside)?;
    }
    std::fs::rename(&beside, to)?;
    to.parent().map_or(Ok(()), disk::sync)?;
    selinux::relabel(to)
}

impl Saved {
    pub fn load() -> Result<Self> {
        Ok(stored::load(layout::ADOPTION, FORMAT)?.unwrap_or_default())
    }

    pub fn store(&mut self) -> Result<()> {
        self.format = FORMAT;
        super::store(layout::ADOPTION, self)
    }

    /// Copies those that it does not know yet, and stores itself.
    pub async fn keep(&mut self, paths: &[String]) -> Result<()> {
        stored::make_folder(layout::ADOPTION_FILES)?;
        for path in paths {
            if !self.files.contains_key(path) {
                let found = disk::state(path, true)?;
                if found.is_some() {
                    copy(path.as_ref(), &copy_of(path)).await?;
                }
                self.files.insert(path.clone(), found.map(|it| it.digest));
            }
        }
        self.store()
    }

    /// Makes these paths what they were.
    pub async fn put_back(&self, paths: impl IntoIterator<Item = &String>) -> Result<()> {
        for path in paths {
            match self.files.get(path) {
                Some(Some(digest)) => {
                    let [now, then] = [path.clone(), copy_of(path).display().to_string()]
                        .map(|it| disk::state(&it, true));
                    let now = now?;
                    // The kubelet would restart no pod for the same text, but a mounted file would be cut off.
                    if now.as_ref().is_none_or(|it| it.digest != *digest) || now != then? {
                        copy(&copy_of(path), path.as_ref()).await?;
                    }
                }
                Some(None) => disk::remove(path)?,
                None => {}
            }
        }
        Ok(())
    }

    pub fn manifest(&self, unit: Unit) -> Option<&String> {
        self.host.as_ref()?.components.get(&unit)?.manifest.as_ref()
    }
}
