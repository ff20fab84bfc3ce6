//! iPXE's programs, shim and GRUB: which one a machine's firmware can run, and where they are found.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bytes::Bytes;
use ironkeel_core::model::artifact::Arch;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loader {
    Bios,
    Amd64,
    Arm64,
    ShimAmd64,
    ShimArm64,
    GrubAmd64,
    GrubArm64,
}

/// Where Debian, Ubuntu and Fedora install them.
pub const FOLDERS: [&str; 2] = ["/usr/lib/ipxe", "/usr/share/ipxe"];

impl Loader {
    pub const IPXE: [Self; 3] = [Self::Bios, Self::Amd64, Self::Arm64];

    /// shim, and the GRUB that it fetches from beside itself.
    pub fn signed_chain(arch: Arch) -> [Self; 2] {
        match arch {
            Arch::Amd64 => [Self::ShimAmd64, Self::GrubAmd64],
            Arch::Arm64 => [Self::ShimArm64, Self::GrubArm64],
        }
    }

    /// The one to send in its place, for a live system that is signed.
    pub fn signed(self) -> Self {
        match self {
            Self::Amd64 => Self::ShimAmd64,
            Self::Arm64 => Self::ShimArm64,
            other => other,
        }
    }

    /// From DHCP's option 93. 16 and 19 are UEFI's HTTP boot, and some firmware says 9 for 7.
    pub fn for_firmware(code: u16) -> Option<Self> {
        match code {
            0 => Some(Self::Bios),
            7 | 9 | 16 => Some(Self::Amd64),
            11 | 19 => Some(Self::Arm64),
            _ => None,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Bios => "amd64 BIOS",
            Self::Amd64 | Self::ShimAmd64 | Self::GrubAmd64 => "amd64 UEFI",
            Self::Arm64 | Self::ShimArm64 | Self::GrubArm64 => "arm64 UEFI",
        }
    }

    /// As it is served.
    pub fn name(self) -> &'static str {
        self.files()[0]
    }

    pub fn named(name: &str) -> Option<Self> {
        let signed = [Arch::Amd64, Arch::Arm64].into_iter().flat_map(Self::signed_chain);
        Self::IPXE.into_iter().chain(signed).find(|loader| loader.name() == name)
    }

    /// Those that use the firmware's own driver come first, since that is known to work on the card.
    fn files(self) -> &'static [&'static str] {
        match self {
            Self::Bios => &["undionly.kpxe"],
            Self::Amd64 => {
                &["snponly.efi", "x86_64-efi/snponly.efi", "ipxe-snponly-x86_64.efi", "ipxe.efi"]
            }
            Self::Arm64 => &["snponly-arm64.efi", "arm64-efi/snponly.efi", "ipxe-arm64.efi"],
            Self::ShimAmd64 => &["shimx64.efi"],
            Self::ShimArm64 => &["shimaa64.efi"],
            Self::GrubAmd64 => &["grubx64.efi"],
            Self::GrubArm64 => &["grubaa64.efi"],
        }
    }
}

/// Those of iPXE that are in any of the folders.
pub fn read(folders: &[PathBuf]) -> BTreeMap<Loader, Bytes> {
    let find = |loader: Loader| {
        let paths =
            loader.files().iter().flat_map(|file| folders.iter().map(move |it| it.join(file)));
        Some((loader, paths.into_iter().find_map(|path| std::fs::read(path).ok())?.into()))
    };
    Loader::IPXE.into_iter().filter_map(find).collect()
}
