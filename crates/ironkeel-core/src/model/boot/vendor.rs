//! Where Flatcar and Fedora CoreOS publish their files, and how they list their digests.

use serde_json::Value;

use super::Vendor;
use crate::model::artifact::{Arch, Download};

#[derive(Clone, Debug, PartialEq)]
pub struct OsRelease {
    pub vendor: Vendor,
    pub channel: String,
    pub version: String,
    pub arch: Arch,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Kernel,
    Initrd,
    Rootfs,
    Image,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Initrd => "initrd",
            Self::Rootfs => "rootfs",
            Self::Image => "image",
        }
    }
}

impl Vendor {
    pub(crate) fn channels(self) -> &'static [&'static str] {
        match self {
            Self::Flatcar => &["stable", "lts", "beta", "alpha"],
            Self::Fcos => &["stable", "testing", "next"],
        }
    }

    pub(crate) fn example(self) -> &'static str {
        match self {
            Self::Flatcar => "4593.2.5",
            Self::Fcos => "44.20260802.3.1",
        }
    }
}

impl OsRelease {
    fn folder(&self) -> String {
        let Self { channel, version, arch, .. } = self;
        match self.vendor {
            Vendor::Flatcar => format!("{channel}.release.flatcar-linux.net/{arch}-usr/{version}"),
            Vendor::Fcos => {
                let machine = if *arch == Arch::Amd64 { "x86_64" } else { "aarch64" };
                format!(
                    "builds.coreos.fedoraproject.org/prod/streams/{channel}/builds/{version}/{machine}"
                )
            }
        }
    }

    /// The file that says what `part` is called and which digest it has, as a [`Download`] has it.
    pub fn index(&self, part: Part) -> String {
        match self.vendor {
            Vendor::Flatcar => format!("{}/{}.DIGESTS", self.folder(), flatcar_name(part)),
            Vendor::Fcos => format!("{}/meta.json", self.folder()),
        }
    }

    /// The download, and its SHA-256 or SHA-512. Fedora's names have changed before, so they are read.
    pub fn find(&self, part: Part, index: &str) -> Option<(Download, String)> {
        let (name, digest) = match self.vendor {
            Vendor::Flatcar => {
                let pairs = index.lines().filter_map(|line| line.split_once(' '));
                let ours = pairs.filter(|(_, name)| name.trim() == flatcar_name(part));
                (
                    flatcar_name(part).to_owned(),
                    ours.map(|(digest, _)| digest).max_by_key(|it| it.len())?.to_owned(),
                )
            }
            Vendor::Fcos => {
                let key = match part {
                    Part::Kernel => "live-kernel",
                    Part::Initrd => "live-initramfs",
                    Part::Rootfs => "live-rootfs",
                    Part::Image => "metal",
                };
                let index: Value = serde_json::from_str(index).ok()?;
                let field = |name| Some(index["images"][key][name].as_str()?.to_owned());
                (field("path")?, field("sha256")?)
            }
        };
        let is_plain = !name.starts_with('.') && !name.contains('/');
        let is_strong = matches!(hex::decode(&digest).ok()?.len(), 32 | 64);
        let download =
            Download { file: format!("{}/{name}", self.folder()), checksums: self.index(part) };
        (is_plain && is_strong).then(|| (download, digest.to_ascii_lowercase()))
    }
}

fn flatcar_name(part: Part) -> &'static str {
    match part {
        Part::Kernel => "flatcar_production_pxe.vmlinuz",
        Part::Initrd | Part::Rootfs => "flatcar_production_pxe_image.cpio.gz",
        Part::Image => "flatcar_production_image.bin.bz2",
    }
}
