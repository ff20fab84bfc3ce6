//! Deleting that never reaches through a mount.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::os::{disk, mount_table};

/// Every mount point. Device numbers would not do: a bind mount has that of its source.
pub struct Mounts(BTreeSet<PathBuf>);

impl Mounts {
    pub fn read() -> Result<Self> {
        Ok(Self(mount_table::read()?.into_iter().map(|mount| mount.point).collect()))
    }

    /// Removes `root` and what is in it, except mounts, which it adds to `kept`. If `root` is
    /// itself a mount or a link, as with a disk set aside for etcd, it is emptied and stays.
    pub fn remove_tree(&self, root: &Path, kept: &mut Vec<String>) -> Result<()> {
        let Some(real) = disk::optional(root.canonicalize(), root)? else { return Ok(()) };
        if self.empty(&real, kept)? && !self.0.contains(&real) && !root.is_symlink() {
            fs::remove_dir(&real).with_context(|| format!("cannot remove {}", root.display()))?;
        }
        Ok(())
    }

    /// Says whether nothing is left.
    fn empty(&self, folder: &Path, kept: &mut Vec<String>) -> Result<bool> {
        let mut emptied = true;
        for child in disk::children(folder)? {
            let is_folder = child.symlink_metadata().is_ok_and(|meta| meta.is_dir());
            if self.0.contains(&child) {
                kept.push(child.display().to_string());
                emptied = false;
            } else if !is_folder {
                disk::remove(&child)?;
            } else if !child.ends_with("lost+found") && self.empty(&child, kept)? {
                disk::optional(fs::remove_dir(&child), &child)?;
            } else {
                emptied = false;
            }
        }
        Ok(emptied)
    }
}

/// Detaches what is mounted below `folders`, and the namespaces whose paths start with `namespaces`.
pub fn release(folders: &[&str], namespaces: &str) -> Result<()> {
    let roots: Vec<PathBuf> =
        folders.iter().filter_map(|folder| Path::new(folder).canonicalize().ok()).collect();
    let is_namespace = |point: &Path| point.to_string_lossy().starts_with(namespaces);
    let is_pods = |point: &PathBuf| {
        is_namespace(point) || roots.iter().any(|root| point.starts_with(root) && point != root)
    };
    // Mounts can be stacked on one point. What still stays is left alone by `remove_tree`.
    for _ in 0..8 {
        for point in Mounts::read()?.0.into_iter().filter(is_pods) {
            // Otherwise the unmount would spread to the volume's own mounts elsewhere on the host.
            let private = mount(
                None::<&str>,
                &point,
                None::<&str>,
                MsFlags::MS_PRIVATE | MsFlags::MS_REC,
                None::<&str>,
            );
            if private.and_then(|()| umount2(&point, MntFlags::MNT_DETACH)).is_ok()
                && is_namespace(&point)
            {
                disk::remove(&point)?;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_a_mount_nor_a_link_is_followed() {
        let temp = tempfile::tempdir().unwrap();
        let base = temp.path().canonicalize().unwrap();
        for file in ["root/a/my volume/data", "root/b/junk", "outside/data"] {
            fs::create_dir_all(base.join(file).parent().unwrap()).unwrap();
            fs::write(base.join(file), "x").unwrap();
        }
        std::os::unix::fs::symlink(base.join("outside"), base.join("root/link")).unwrap();
        let volume = base.join("root/a/my volume");

        let mut kept = Vec::new();
        Mounts([volume.clone()].into()).remove_tree(&base.join("root"), &mut kept).unwrap();
        assert_eq!(kept, [volume.display().to_string()]);
        assert!(volume.join("data").exists() && base.join("outside/data").exists());
        assert_eq!(disk::children(base.join("root")).unwrap(), [base.join("root/a")]);
    }
}
