//! A lab's folder: where each file is, and the record that marks the folder as a lab.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::plan::Plan;
use crate::system;

/// What the name of every lab's cgroups starts with.
pub const NAME_PREFIX: &str = "ironkeel-lab-";

#[derive(Debug, Deserialize, Serialize)]
pub struct Record {
    pub plan: Plan,
    /// The root file system under every host's disk.
    pub base: PathBuf,
    /// The one under the hosts that run Debian 12.
    #[serde(default)]
    pub older_base: Option<PathBuf>,
    /// Those under the hosts that have a profile, by host.
    #[serde(default)]
    pub own_bases: BTreeMap<String, PathBuf>,
}

#[derive(Debug)]
pub struct Lab {
    pub dir: PathBuf,
}

impl Lab {
    /// The lab in `dir`, which need not exist.
    pub fn at(dir: &Path) -> Result<Self> {
        let resolved = std::path::absolute(dir).and_then(|dir| resolve(&dir));
        Ok(Self {
            dir: resolved.with_context(|| format!("cannot use {dir:?} as a lab's directory"))?,
        })
    }

    /// A name for the lab on this machine. It follows from the path alone, so that `lab down`
    /// finds the hosts even after the folder is lost.
    pub fn name(&self) -> String {
        let digest = Sha256::digest(self.dir.as_os_str().as_bytes());
        format!("{NAME_PREFIX}{}", hex::encode(&digest[..5]))
    }

    pub fn cluster_file(&self) -> PathBuf {
        self.dir.join("cluster.yaml")
    }

    pub fn ssh_config(&self) -> PathBuf {
        self.dir.join("ssh_config")
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    /// Everything that is not for the user to open.
    pub fn state(&self) -> PathBuf {
        self.dir.join("state")
    }

    pub fn host_dir(&self, name: &str) -> PathBuf {
        self.state().join("hosts").join(name)
    }

    pub fn record_file(&self) -> PathBuf {
        self.state().join("lab.json")
    }

    /// The programs that `lab run` puts on the path.
    pub fn bin(&self) -> PathBuf {
        self.state().join("bin")
    }

    /// Every entry of the folder that is the lab's own.
    pub fn entries(&self) -> [PathBuf; 5] {
        [
            self.cluster_file(),
            self.dir.join("lab.boot.json"),
            self.ssh_config(),
            self.kubeconfig(),
            self.state(),
        ]
    }

    pub fn exists(&self) -> bool {
        self.record_file().is_file()
    }

    pub fn record(&self) -> Result<Record> {
        if !self.exists() {
            bail!(
                "there is no lab in {}\n  fix: run `ironkeel lab up`, or name the lab with --dir",
                self.dir.display()
            );
        }
        let path = self.record_file();
        serde_json::from_str(&system::read(&path)?).with_context(|| {
            format!("{} is damaged; `ironkeel lab down` removes the lab", path.display())
        })
    }

    pub fn write_record(&self, record: &Record) -> Result<()> {
        system::create_private_dir(&self.state())?;
        system::write(&self.record_file(), serde_json::to_vec_pretty(record)?, 0o644)
    }

    /// The product, pointed at this lab's cluster.
    pub fn product(&self) -> Result<Command> {
        let mut command = Command::new(system::own_executable()?);
        command.arg("-c").arg(self.cluster_file());
        Ok(command)
    }
}

/// Resolves the links in as much of an absolute path as exists.
fn resolve(path: &Path) -> std::io::Result<PathBuf> {
    match (fs::canonicalize(path), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (result, ..) => result,
    }
}
