//! What `boot build` makes of Debian's packages.

use crate::model::artifact::Arch;

pub const SUITE: &str = "trixie";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Kernel,
    Initrd,
    Image,
    Image4k,
    Shim,
    Grub,
    /// iPXE, for firmware that has no Secure Boot.
    BiosLoader,
}

impl Part {
    pub const LOADERS: [Self; 3] = [Self::Shim, Self::Grub, Self::BiosLoader];

    pub fn file(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Initrd => "initrd",
            Self::Image => "disk-512.raw.gz",
            Self::Image4k => "disk-4096.raw.gz",
            Self::Shim => "shim.efi",
            Self::Grub => "grub.efi",
            Self::BiosLoader => "undionly.kpxe",
        }
    }
}

/// Each list is separated by spaces.
pub struct Packages {
    pub both: String,
    /// These also pack the images. A disk's arrays and volumes are its owner's to start.
    pub live_only: &'static str,
    pub disk_only: String,
}

pub fn packages(arch: Arch) -> Packages {
    let own = match arch {
        Arch::Amd64 => " grub-pc-bin intel-microcode amd64-microcode",
        Arch::Arm64 => "",
    };
    Packages {
        both: format!(
            "systemd systemd-sysv udev dbus kmod openssh-server sudo mount passwd efibootmgr fdisk e2fsprogs \
             iproute2 cpio zstd initramfs-tools linux-image-{arch} firmware-bnx2 firmware-bnx2x firmware-qlogic \
             firmware-realtek firmware-misc-nonfree firmware-intel-misc"
        ),
        live_only: "lvm2 mdadm mtools pigz",
        disk_only: format!(
            "cloud-init cloud-guest-utils netplan.io systemd-resolved systemd-timesyncd libpam-systemd apparmor \
             ca-certificates nftables iptables dosfstools less nano shim-signed grub-efi-{arch} \
             grub-efi-{arch}-signed{own}"
        ),
    }
}
