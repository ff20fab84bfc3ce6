//! What a lab needs from the machine and from its folder, checked before anything is made.

use std::path::Path;

use anyhow::{Context, Result, bail};
use nix::sys::statfs::{self, statfs};

use crate::lab::Lab;
use crate::system;

/// Programs, each with the Debian or Ubuntu package that has it.
const TOOLS: [(&str, &str); 7] = [
    ("runc", "runc"),
    ("mmdebstrap", "mmdebstrap"),
    ("ip", "iproute2"),
    ("ssh", "openssh-client"),
    ("ssh-keygen", "openssh-client"),
    ("apt-config", "apt"),
    ("dpkg-deb", "dpkg"),
];

pub const DEBIAN_KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";

pub fn require_root() -> Result<()> {
    if !nix::unistd::geteuid().is_root() {
        bail!("the lab needs root for its namespaces and mounts\n  fix: run the command with sudo");
    }
    Ok(())
}

pub fn require_tools() -> Result<()> {
    let (mut missing, mut packages): (Vec<_>, Vec<_>) =
        TOOLS.into_iter().filter(|(program, _)| !system::is_installed(program)).unzip();
    if !Path::new(DEBIAN_KEYRING).exists() {
        missing.push("Debian's archive keys");
        packages.push("debian-archive-keyring");
    }
    packages.dedup();
    if !missing.is_empty() {
        bail!(
            "the lab cannot find: {}\n  fix: apt-get install {}",
            missing.join(", "),
            packages.join(" ")
        );
    }
    Ok(())
}

/// Refuses a path that ssh or the shell would rewrite even inside quotes.
pub fn require_plain_path(path: &Path) -> Result<()> {
    let is_special = |c: char| c.is_control() || "\"'\\%$:".contains(c);
    if path.to_str().is_none_or(|text| text.contains(is_special)) {
        bail!(
            "the path {path:?} cannot be written into an SSH config or PATH\n  \
             fix: use a UTF-8 path without quotes, backslashes, colons, %, $ or control characters"
        );
    }
    Ok(())
}

/// Checks that a new lab can live in its folder without overwriting anything.
pub fn require_room(lab: &Lab) -> Result<()> {
    let dir = lab.dir.display();
    if let Some(taken) = lab.entries().iter().find(|path| path.symlink_metadata().is_ok()) {
        bail!(
            "{dir} is not a lab, and a lab would overwrite {}\n  fix: name another directory with --dir",
            taken.display()
        );
    }
    let nearest = lab.dir.ancestors().find(|path| path.exists()).unwrap_or(&lab.dir);
    if !nearest.is_dir() {
        bail!("{} is not a directory\n  fix: name a directory with --dir", nearest.display());
    }
    let found = statfs(nearest).with_context(|| format!("cannot inspect {dir}"))?;
    let unfit = [statfs::OVERLAYFS_SUPER_MAGIC, statfs::NFS_SUPER_MAGIC, statfs::FUSE_SUPER_MAGIC];
    if unfit.contains(&found.filesystem_type()) {
        bail!(
            "{dir} is on an overlay, NFS or FUSE file system, which cannot hold the hosts' disks\n  \
             fix: name a directory on a local disk with --dir"
        );
    }
    Ok(())
}

/// All hosts draw on root's one allowance of inotify instances, which the lab does not raise.
pub fn warn_of_inotify_limit(hosts: usize) {
    let wanted = 64 + 32 * hosts;
    let limit = system::read(Path::new("/proc/sys/fs/inotify/max_user_instances"));
    if limit.ok().and_then(|text| text.trim().parse().ok()).is_some_and(|n: usize| n < wanted) {
        eprintln!(
            "warning: {hosts} hosts may run out of inotify instances (\"too many open files\")\n  \
             fix: sysctl fs.inotify.max_user_instances={}",
            wanted.max(1024)
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spaces_are_plain_and_expansions_are_not() {
        assert!(require_plain_path(Path::new("/srv/my lab, #1")).is_ok());
        for bad in ["/srv/100%", "/srv/a:b", "/srv/it's", "/srv/${HOME}", "/srv/a\nb"] {
            assert!(require_plain_path(Path::new(bad)).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_real_cluster_file_is_not_overwritten() {
        let dir = tempfile::tempdir().unwrap();
        let lab = Lab::at(dir.path()).unwrap();
        std::fs::write(lab.cluster_file(), "name: prod").unwrap();
        assert!(require_room(&lab).unwrap_err().to_string().contains("would overwrite"));
    }
}
