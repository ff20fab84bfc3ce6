//! Blank machines as the file describes them: which OS each gets, on which disk, and how it is powered.

mod bmc;
pub mod debian;
pub mod placeholders;
pub mod selector;
pub mod vendor;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::artifact::Arch;
pub use bmc::{Bmc, Endpoint, Ipmi, Login, Ovh, Privilege};

/// The `boot` section, with each node's OS and BMC. Paths are as written.
#[derive(Clone, Debug, PartialEq)]
pub struct Boot {
    pub interface: Option<String>,
    pub dhcp: Dhcp,
    pub http_port: u16,
    /// For the whole of one machine's install.
    pub timeout_seconds: i64,
    pub loaders: Option<String>,
    pub keys: Vec<String>,
    pub ntp: Vec<String>,
    pub ca_certs: Vec<String>,
    pub profiles: BTreeMap<String, Profile>,
    /// The nodes whose OS Ironkeel installs.
    pub machines: BTreeMap<String, Machine>,
    pub bmcs: BTreeMap<String, Bmc>,
}

impl Boot {
    /// Whether the node can be booted from the network. Any other needs a rescue system.
    pub fn serves(&self, name: &str) -> bool {
        self.interface.is_some()
            && !self.is_hosted(name)
            && self.machine(name).is_some_and(|(_, profile)| profile.kernel.is_some())
    }

    /// Whether a provider starts the node's rescue system on request.
    pub fn is_hosted(&self, name: &str) -> bool {
        self.bmcs.get(name).is_some_and(Bmc::is_provider)
    }

    /// The account of the node's live or rescue system.
    pub fn live_user(&self, name: &str) -> Option<&str> {
        let (_, profile) = self.machine(name)?;
        Some(if self.is_hosted(name) { "root" } else { &profile.live_user })
    }

    /// The nodes that have a boot server, and a profile that neither boots from it nor says that a
    /// rescue system is meant.
    pub fn unbootable(&self) -> impl Iterator<Item = (&String, &Machine)> {
        self.machines.iter().filter(|(name, _)| {
            let lacks = |(_, it): (_, &Profile)| it.kernel.is_none() && !it.uses_rescue;
            self.interface.is_some()
                && !self.is_hosted(name)
                && self.machine(name).is_some_and(lacks)
        })
    }

    pub fn machine(&self, name: &str) -> Option<(&Machine, &Profile)> {
        let machine = self.machines.get(name)?;
        Some((machine, self.profiles.get(&machine.profile)?))
    }
}

/// The boot server's, unless the file names another.
pub const HTTP_PORT: u16 = 8480;

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Dhcp {
    Server,
    #[default]
    Proxy,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Os {
    Debian,
    Flatcar,
    Fcos,
    CloudInit,
    Custom,
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Debian => "debian",
            Self::Flatcar => "flatcar",
            Self::Fcos => "fcos",
            Self::CloudInit => "cloud-init",
            Self::Custom => "custom",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Live {
    Debian,
    Flatcar,
    Fcos,
    Rescue,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Vendor {
    Flatcar,
    Fcos,
}

/// An OS, and the files from which it is booted and installed.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub os: Os,
    pub arch: Arch,
    /// Absent for [`Os::Custom`].
    pub image: Option<BootFile>,
    /// The same for disks with sectors of 4096 bytes, where the OS has one.
    pub image_4k: Option<BootFile>,
    /// The file says that a rescue system writes the image.
    pub uses_rescue: bool,
    /// Absent if the image is only ever written from a rescue system.
    pub kernel: Option<BootFile>,
    pub initrds: Vec<BootFile>,
    /// The third file of Fedora CoreOS's live system.
    pub rootfs: Option<BootFile>,
    /// With their [`blanks`].
    pub args: Vec<String>,
    pub live_user: String,
    pub merge: Option<String>,
    pub answers: Option<String>,
}

impl Profile {
    /// Whether its live system boots through shim and GRUB, and so with Secure Boot on.
    pub fn is_signed(&self) -> bool {
        matches!(self.kernel, Some(BootFile::Debian(..)))
    }

    /// Whether any of its files comes from `boot build`.
    pub fn needs_build(&self) -> bool {
        self.os == Os::Debian || self.is_signed()
    }

    pub fn image_for(&self, sector: u64) -> Option<&BootFile> {
        self.image_4k.as_ref().filter(|_| sector == 4096).or(self.image.as_ref())
    }

    /// All that it may need.
    pub fn files(&self) -> Vec<BootFile> {
        let loaders = debian::Part::LOADERS.iter().filter(|_| self.is_signed());
        let own = [&self.image, &self.image_4k, &self.kernel, &self.rootfs].into_iter().flatten();
        (own.chain(&self.initrds).cloned())
            .chain(loaders.map(|part| BootFile::Debian(self.arch, *part)))
            .collect()
    }
}

/// Where a kernel, an initrd or a disk image comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum BootFile {
    File { path: String, sha256: Option<String> },
    Url { url: String, sha256: String },
    Vendor(vendor::OsRelease, vendor::Part),
    Debian(Arch, debian::Part),
}

/// A node whose OS Ironkeel installs.
#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub profile: String,
    pub user: String,
    pub disk: selector::DiskSelector,
    pub erase: bool,
    pub boot_address: IpAddr,
    pub link: Link,
}

/// How a node's `address` reaches its network.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub prefix: u8,
    pub gateway: Option<IpAddr>,
    pub resolvers: Vec<IpAddr>,
    pub macs: Vec<String>,
    pub bond: Option<Bond>,
    pub vlan: Option<u16>,
    pub mtu: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum Bond {
    #[serde(rename = "802.3ad")]
    Lacp,
    #[serde(rename = "active-backup")]
    ActiveBackup,
}
