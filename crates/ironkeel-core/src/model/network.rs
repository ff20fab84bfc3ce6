//! The cluster's address ranges and its pod network.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The address ranges of pods and Services, and the pod network that carries them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Network {
    /// These three are of the family of the nodes' addresses.
    pub pod_subnet: IpNet,
    pub service_subnet: IpNet,
    pub node_prefix: u8,
    pub dns_domain: String,
    pub backend: Backend,
    /// The other family, with dual stack.
    #[serde(default)]
    pub second: Option<FamilyRanges>,
}

/// The ranges of one address family.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FamilyRanges {
    pub pod_subnet: IpNet,
    pub service_subnet: IpNet,
    pub node_prefix: u8,
}

impl FamilyRanges {
    pub fn is_ipv6(&self) -> bool {
        self.pod_subnet.addr().is_ipv6()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Backend {
    #[default]
    Vxlan,
    HostGw,
    Wireguard,
    None,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vxlan => "vxlan",
            Self::HostGw => "host-gw",
            Self::Wireguard => "wireguard",
            Self::None => "none",
        })
    }
}

impl Network {
    pub fn stacks(&self) -> impl Iterator<Item = FamilyRanges> + use<> {
        let Self { pod_subnet, service_subnet, node_prefix, .. } = *self;
        [FamilyRanges { pod_subnet, service_subnet, node_prefix }].into_iter().chain(self.second)
    }

    /// One value of each stack, as flags take them.
    pub fn joined<T: ToString>(&self, pick: impl Fn(FamilyRanges) -> T) -> String {
        Vec::from_iter(self.stacks().map(|stack| pick(stack).to_string())).join(",")
    }

    /// The address of the `kubernetes` Service.
    pub fn api_address(&self) -> IpAddr {
        service_address(self.service_subnet, 1)
    }
}

pub fn service_address(range: IpNet, offset: u32) -> IpAddr {
    match range.network() {
        IpAddr::V4(base) => IpAddr::V4((base.to_bits() + offset).into()),
        IpAddr::V6(base) => IpAddr::V6((base.to_bits() + u128::from(offset)).into()),
    }
}

/// CoreDNS's settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Dns {
    pub forwarders: Vec<SocketAddr>,
    pub stub_zones: BTreeMap<String, Vec<SocketAddr>>,
    pub image: Option<String>,
    pub replicas: Option<usize>,
    pub hosts: BTreeMap<String, Vec<IpAddr>>,
    /// The user's own lines of the Corefile: inside the main server block, and after it.
    pub plugins: String,
    pub servers: String,
    /// The path of a whole Corefile, as written.
    pub corefile: Option<String>,
    pub address: Option<IpAddr>,
}

impl Dns {
    pub fn has_snippets(&self) -> bool {
        !self.plugins.is_empty() || !self.servers.is_empty() || self.corefile.is_some()
    }
}
