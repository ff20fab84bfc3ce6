//! What virtual machines need: QEMU and other tools, and the OS of a host, all from Debian.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::base::{DPKG_OPTIONS, ROOT, SSHD_CONFIG};
use super::{debian, profiles};
use crate::profile::Profile;
use crate::system;

/// The emulator with its firmware, iPXE, the hosts' kernel, and what makes disks.
/// The rest are witnesses for tests.
const TOOL_PACKAGES: &str = "base-files,qemu-system-x86,ovmf,seabios,ipxe,ipxe-qemu,\
    linux-image-cloud-amd64,ignition,cpio,zstd,fdisk,lvm2,e2fsprogs,sqop,\
    btrfs-progs,xz-utils,bzip2,cloud-init,dnsmasq-base,kea-dhcp4-server,openipmi";
const TOOLS: &str = "qemu-system-x86_64 cpio zstd sfdisk lvm sqop mke2fs mkfs.btrfs xz bzip2 \
    ignition-validate cloud-init dnsmasq kea-dhcp4 ipmi_sim";

const HOST_PACKAGES: &str = "systemd,systemd-sysv,udev,dbus,kmod,openssh-server,sudo,tiny-initramfs-core,mount,\
    iproute2,nftables,iptables,procps,libseccomp2,busybox-static";

pub fn build_tools(out: &Path) -> Result<()> {
    debian::bootstrap(debian::STABLE, &out.join("root"), |command| {
        command.args(["--variant=extract", &format!("--include={TOOL_PACKAGES}")]);
    })?;
    let wrap = |name| system::write(&out.join("bin").join(name), include_str!("tool.sh"), 0o755);
    TOOLS.split_whitespace().try_for_each(wrap)
}

pub fn build_host(tools: &Path, profile: Profile, out: &Path) -> Result<()> {
    let packages = [&[HOST_PACKAGES], profile.packages(), profile.machine_packages()].concat();
    let recipe = format!("profile={profile}\n{}", include_str!("host.sh"));
    build(&packages.join(","), &recipe, tools, out)?;
    profiles::set_up(profile, &out.join(ROOT))?;
    // The first value counts. PAM gives a login its SELinux context.
    let sshd = format!("UsePAM yes\n{SSHD_CONFIG}PerSourcePenalties no\n");
    system::write(&out.join(ROOT).join("etc/ssh/sshd_config.d/lab.conf"), sshd, 0o644)
}

fn build(packages: &str, recipe: &str, tools: &Path, out: &Path) -> Result<()> {
    let private = out.join("private");
    system::create_private_dir(&private)?;
    let root = private.join("root");
    debian::bootstrap(debian::STABLE, &root, |command| {
        command.args(["--variant=essential", &format!("--include={packages}")]);
        command.args(DPKG_OPTIONS.map(|option| format!("--dpkgopt={option}")));
    })?;
    let script = private.join("recipe");
    system::write(&script, recipe, 0o755)?;
    system::run(Command::new("sh").args([&script, &root, tools, out]))
}
