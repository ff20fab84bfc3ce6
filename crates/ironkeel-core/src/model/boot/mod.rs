//! Blank machines as the file describes them: which OS each gets, on which disk, and how it is powered.

pub mod placeholders;
pub mod selector;
pub mod vendor;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SecretSource;
use super::artifact::Arch;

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
            && self.machine(name).is_some_and(|(_, profile)| profile.kernel.is_some())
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
    Flatcar,
    Fcos,
    CloudInit,
    Custom,
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Flatcar => "flatcar",
            Self::Fcos => "fcos",
            Self::CloudInit => "cloud-init",
            Self::Custom => "custom",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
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

/// Where a kernel, an initrd or a disk image comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum BootFile {
    File { path: String, sha256: Option<String> },
    Url { url: String, sha256: String },
    Vendor(vendor::OsRelease, vendor::Part),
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

/// How a machine's power is switched.
#[derive(Clone, Debug, PartialEq)]
pub enum Bmc {
    Redfish { url: String, fingerprint: Option<String>, login: Login },
    Ipmi { host: String, port: u16, legacy_boot: bool, login: Login },
    Command(Vec<String>),
}

impl Bmc {
    pub fn password(&self) -> Option<&SecretSource> {
        match self {
            Self::Redfish { login, .. } | Self::Ipmi { login, .. } => Some(&login.password),
            Self::Command(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Login {
    pub user: String,
    pub password: SecretSource,
}
