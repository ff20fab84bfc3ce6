//! A host's disk: an overlay on the shared base, and a `/var` of its own.
//!
//! `/var` is a plain folder because containerd puts overlays there, and overlays do not nest.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};
use nix::mount::{MsFlags, mount};

use super::{Host, ssh};
use crate::lab::Lab;
use crate::plan::GATEWAY;
use crate::system;

impl Host<'_> {
    pub(super) fn disk(&self) -> PathBuf {
        self.dir.join("disk")
    }

    /// Leaves the host without a disk. It gets a blank one when it is next powered on.
    pub fn erase_disk(&self) -> Result<()> {
        // Moved first, so that a half-erased disk is never booted.
        let scrap = self.disk().with_extension("partial");
        system::remove(&scrap)?;
        if self.disk().exists() {
            system::rename(&self.disk(), &scrap)?;
        }
        system::remove(&scrap)
    }

    pub(super) fn ensure_disk(&self) -> Result<()> {
        if !self.base.is_dir() {
            bail!(
                "the hosts' OS is gone from {}\n  fix: run `ironkeel lab down`, then `lab up`",
                self.base.display()
            );
        }
        if self.disk().exists() {
            return Ok(());
        }
        let disk = self.disk().with_extension("partial");
        system::remove(&disk)?;
        system::create_dir(&disk.join("work"))?;
        system::run(Command::new("cp").arg("-a").arg(self.base.join("var")).arg(&disk))?;
        personalize(self.lab, &self.name, self.address, &disk.join("root/etc"))?;
        system::rename(&disk, &self.disk())
    }

    /// Mounts the root file system on `rootfs`, and makes the host's folder the current one.
    pub(super) fn mount_disk(&self) -> Result<()> {
        system::create_dir(&self.dir.join("rootfs"))?;
        system::symlink(&self.base, &self.dir.join("base"))?;
        // With relative paths, neither the length of the real ones nor a comma in them matters.
        std::env::set_current_dir(&self.dir).context("cannot enter the host's directory")?;
        // Unless it is volatile, an overlay syncs the machine's whole disk when it is unmounted,
        // which makes a power loss slow. A volatile one leaves a marker that bars the next mount.
        system::remove(Path::new("disk/work/work"))?;
        let layers = "lowerdir=base,upperdir=disk/root,workdir=disk/work,index=off,volatile";
        mount(Some("overlay"), "rootfs", Some("overlay"), MsFlags::empty(), Some(layers))
            .context("cannot mount the host's disk; the lab needs Linux 5.10 and overlayfs")
    }
}

/// Writes what sets one host apart from the others.
pub fn personalize(lab: &Lab, name: &str, address: Ipv4Addr, etc: &Path) -> Result<()> {
    let key = ssh::host_key(lab, name);
    let machine_id = system::read(Path::new("/proc/sys/kernel/random/uuid"))?.replace('-', "");
    let files = [
        ("hostname", format!("{name}\n"), 0o644),
        ("hosts", format!("127.0.0.1 localhost\n::1 localhost\n{address} {name}\n"), 0o644),
        ("resolv.conf", format!("nameserver {GATEWAY}\n"), 0o644),
        ("machine-id", machine_id, 0o444),
        ("ssh/ssh_host_ed25519_key", system::read(&key)?, 0o600),
        ("ssh/ssh_host_ed25519_key.pub", ssh::public_key(&key)?, 0o644),
        ("ssh/lab_authorized_keys", ssh::public_key(&ssh::client_key(lab))?, 0o644),
    ];
    files.iter().try_for_each(|(path, text, mode)| system::write(&etc.join(path), text, *mode))
}
