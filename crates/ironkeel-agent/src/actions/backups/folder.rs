//! Backups in a folder of this node.

use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ironkeel_core::model::layout;
use ironkeel_core::rules::local_backups::Disk;
use ironkeel_core::state::backup::StoredBackup;

use crate::os::disk;

/// NFS, SMB, CIFS, SMB2 and CephFS, by the kernel's numbers for them.
const NETWORK_FILESYSTEMS: [u32; 5] = [0x6969, 0x517b, 0xff53_4d42, 0xfe53_4d42, 0x00c3_6400];

pub fn list(folder: &str) -> Result<Vec<StoredBackup>> {
    let describe = |path: PathBuf| {
        StoredBackup::read(path.file_name()?.to_str()?, path.metadata().ok()?.len())
    };
    Ok(disk::children(folder)?.into_iter().filter_map(describe).collect())
}

/// For root alone, if it is new.
pub fn make(folder: &str) -> Result<()> {
    let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    made.with_context(|| format!("cannot make {folder}"))
}

pub fn disk(folder: &str) -> Result<Disk> {
    let stats = nix::sys::statvfs::statvfs(folder)?;
    let unit = stats.fragment_size();
    Ok(Disk { total: stats.blocks() * unit, free: stats.blocks_available() * unit })
}

/// On the kubelet's disk it leaves a tenth free, below which pods are evicted.
pub fn room(folder: &str) -> Result<u64> {
    make(folder)?;
    let device = |path: &str| fs::metadata(path).map(|meta| meta.dev()).ok();
    let shared = device(folder) == device(layout::KUBELET_DATA);
    let spared = if shared { disk(folder)?.total / 10 } else { 0 };
    Ok(ironkeel_wire::system::room(Path::new(folder))?.saturating_sub(spared))
}

/// Whether what is written there leaves this machine.
pub fn is_remote(folder: &str) -> bool {
    nix::sys::statfs::statfs(folder)
        .is_ok_and(|stats| NETWORK_FILESYSTEMS.contains(&(stats.filesystem_type().0 as u32)))
}

/// The next piece of a file. Empty at the end.
pub fn piece(file: &mut File) -> Result<Vec<u8>> {
    let mut piece = Vec::new();
    file.take(ironkeel_wire::archive::PIECE as u64).read_to_end(&mut piece)?;
    Ok(piece)
}

/// An archive that is being written. Its name is fixed, so one that a crash left is written over.
pub struct Draft {
    pub path: PathBuf,
    pub file: File,
}

impl Draft {
    pub fn new(folder: &str, writer: &str) -> Result<Self> {
        let path = Path::new(folder).join(format!(".ironkeel-{writer}.part"));
        disk::remove(&path)?;
        let file = File::options().write(true).create_new(true).mode(0o600).open(&path);
        Ok(Self { file: file.with_context(|| format!("cannot write into {folder}"))?, path })
    }

    pub fn keep(self, name: &str) -> Result<()> {
        fs::rename(&self.path, self.path.with_file_name(name))?;
        Ok(self.path.parent().map_or(Ok(()), disk::sync)?)
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}
