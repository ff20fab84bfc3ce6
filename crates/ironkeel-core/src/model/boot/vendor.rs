//! Where Flatcar and Fedora CoreOS publish their files, how they list their digests, and who signs them.

use serde_json::Value;

use super::Vendor;
use crate::model::artifact::{Arch, Download};

#[derive(Clone, Debug, PartialEq)]
pub struct OsRelease {
    pub vendor: Vendor,
    pub channel: String,
    pub version: String,
    pub arch: Arch,
    /// A file with the keys to trust in place of the vendor's known ones.
    pub signing_key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    Kernel,
    Initrd,
    Rootfs,
    Image,
    Image4k,
}

impl Part {
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Initrd => "initrd",
            Self::Rootfs => "rootfs",
            Self::Image => "image",
            Self::Image4k => "image-4k",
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
    /// Where the vendor publishes its keys, as a [`Download`] names a file.
    pub fn keyring(&self) -> &'static str {
        match self.vendor {
            Vendor::Flatcar => {
                "www.flatcar.org/security/image-signing-key/Flatcar_Image_Signing_Key.asc"
            }
            Vendor::Fcos => "fedoraproject.org/fedora.gpg",
        }
    }

    /// The fingerprint of the primary key that signs it. Fedora makes one for each release.
    pub fn signer(&self) -> Option<&'static str> {
        Some(match (self.vendor, self.version.split('.').next()?) {
            (Vendor::Flatcar, _) => "F88CFEDEFF29A5B4D9523864E25D9AED0593B34A",
            (_, "41") => "466CF2D8B60BC3057AA9453ED0622462E99D6AD1",
            (_, "42") => "B0F4950458F69E1150C6C5EDC8AC4916105EF944",
            (_, "43") => "C6E7F081CF80E13146676E88829B606631645531",
            (_, "44") => "36F612DCF27F7D1A48A835E4DBFCF71C6D9F90A6",
            (_, "45") => "4F50A6114CD5C6976A7F1179655A4B02F577861E",
            _ => return None,
        })
    }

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
                    Part::Image4k => "metal4k",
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
        Part::Image | Part::Image4k => "flatcar_production_image.bin.bz2",
    }
}
