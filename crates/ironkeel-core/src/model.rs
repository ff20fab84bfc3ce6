//! The validated cluster. Every URL, name and member list derives from it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backup;
use crate::cert::{ADMIN_GROUP, Authority, San};
use crate::finding::Finding;
use crate::layout::port;
use crate::provision::Boot;
use crate::reboot;
use crate::site::Site;
use crate::unit::Unit;
use crate::version::Pins;

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub name: String,
    pub pins: Pins,
    pub api: Api,
    pub network: Network,
    pub leaf_lifetime_seconds: i64,
    /// CAs of the user's own, for a first install or a rotation.
    pub authorities: BTreeMap<Authority, KeyFiles>,
    pub admin_generation: u16,
    pub backup: backup::Policy,
    /// The user's secrets that nodes need, by the path of the file that each becomes. Whoever can
    /// read files fills it in.
    pub supplies: BTreeMap<String, Supply>,
    pub extra_args: BTreeMap<Unit, Args>,
    /// Laid over the rendered KubeletConfiguration.
    pub kubelet_config: serde_json::Map<String, serde_json::Value>,
    pub mirror: Option<Mirror>,
    /// The path of the user's list of checksums, as written.
    pub checksums: Option<String>,
    /// Paths of image archives, as written.
    pub images: Vec<String>,
    pub rollout: Rollout,
    /// The ids of the checks that are skipped.
    pub skipped: BTreeSet<String>,
    /// Whether the hosts' own updaters are kept from rebooting them.
    pub holds_reboots: bool,
    /// Present if reboots are automatic.
    pub reboots: Option<reboot::Settings>,
    pub boot: Boot,
    pub site: Site,
    /// In name order, so that the order in the file changes nothing.
    pub nodes: Vec<Node>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rollout {
    pub max_unavailable: usize,
    pub drain_seconds: u64,
}

/// Flags without their dashes. Each value is one occurrence.
pub type Args = BTreeMap<String, Vec<String>>;

#[derive(Clone, Debug, PartialEq)]
pub enum Mirror {
    Url(String),
    Folder(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Api {
    pub vip: Option<IpAddr>,
    pub endpoint: Option<(San, u16)>,
    pub port: u16,
    pub sans: BTreeSet<San>,
    pub certificate: Option<PublicCertificate>,
}

/// A certificate's path as written, and where its key is.
#[derive(Clone, Debug, PartialEq)]
pub struct KeyFiles {
    pub cert: String,
    pub key: SecretSource,
}

/// The user's own certificate for the name in `api.endpoint`.
#[derive(Clone, Debug, PartialEq)]
pub struct PublicCertificate {
    pub name: String,
    pub files: KeyFiles,
    /// The path of what kubeconfigs trust it by. Without one, that is the system's roots.
    pub ca: Option<String>,
}

/// What became of reading one of the user's secrets.
#[derive(Clone, Debug, PartialEq)]
pub enum Supply {
    Read {
        digest: String,
    },
    /// This operator lacks it, which matters only if the cluster does too.
    Absent(Finding),
    Unfit(Finding),
}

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
    pub second: Option<Stack>,
}

/// The ranges of one address family.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stack {
    pub pod_subnet: IpNet,
    pub service_subnet: IpNet,
    pub node_prefix: u8,
}

impl Stack {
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
    None,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Vxlan => "vxlan",
            Self::HostGw => "host-gw",
            Self::None => "none",
        })
    }
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Controller,
    Etcd,
    Worker,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Controller => "controller",
            Self::Etcd => "etcd",
            Self::Worker => "worker",
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub address: IpAddr,
    /// Of the other family, with dual stack.
    pub second_address: Option<IpAddr>,
    /// The units in whose place the user has something else.
    pub skips: BTreeSet<Unit>,
    /// Includes [`Role::Etcd`] where it is implied.
    pub roles: BTreeSet<Role>,
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeSet<Taint>,
    /// In lower case, with colons.
    pub macs: Vec<String>,
    pub maintenance: bool,
    pub ssh: Ssh,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// How to reach a node. What is absent is left to the user's SSH config. Paths are as written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ssh {
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key: Option<String>,
    pub jump: Vec<String>,
    pub config_file: Option<String>,
    pub sudo_password: Option<SecretSource>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SecretSource {
    File(String),
    Env(String),
}

impl Cluster {
    pub fn node(&self, name: &str) -> Option<&Node> {
        let index = self.nodes.binary_search_by(|node| node.name.as_str().cmp(name));
        index.ok().map(|index| &self.nodes[index])
    }

    /// The group of everyday admins' kubeconfigs. Only the current one is bound to a role.
    pub fn admin_group(&self) -> String {
        format!("{ADMIN_GROUP}:{}", self.admin_generation)
    }

    pub fn skips(&self, finding: &Finding) -> bool {
        self.skipped.contains(&finding.id)
    }

    pub fn with_role(&self, role: Role) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.is(role))
    }

    /// The address for clients outside the cluster. Without an endpoint or a floating address it
    /// is that of `controller`.
    pub fn api_url(&self, controller: &Node) -> String {
        let direct = (San::Ip(self.api.vip.unwrap_or(controller.address)), self.api.port);
        let (host, port) = self.api.endpoint.as_ref().unwrap_or(&direct);
        format!("https://{}:{port}", host.url_host())
    }
}

impl Network {
    pub fn stacks(&self) -> impl Iterator<Item = Stack> + use<> {
        let Self { pod_subnet, service_subnet, node_prefix, .. } = *self;
        [Stack { pod_subnet, service_subnet, node_prefix }].into_iter().chain(self.second)
    }

    /// One value of each stack, as flags take them.
    pub fn joined<T: ToString>(&self, pick: impl Fn(Stack) -> T) -> String {
        Vec::from_iter(self.stacks().map(|stack| pick(stack).to_string())).join(",")
    }

    /// The address of the `kubernetes` Service.
    pub fn api_address(&self) -> IpAddr {
        self.service_address(1)
    }

    /// The tenth address, as kubeadm has it.
    pub fn dns_address(&self) -> IpAddr {
        self.service_address(10)
    }

    fn service_address(&self, offset: u32) -> IpAddr {
        match self.service_subnet.network() {
            IpAddr::V4(base) => IpAddr::V4((base.to_bits() + offset).into()),
            IpAddr::V6(base) => IpAddr::V6((base.to_bits() + u128::from(offset)).into()),
        }
    }
}

impl Node {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        [self.address].into_iter().chain(self.second_address)
    }

    pub fn is(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Whether it is a Kubernetes Node. One that has only the role `etcd` is not.
    pub fn has_kubelet(&self) -> bool {
        self.is(Role::Controller) || self.is(Role::Worker)
    }

    pub fn runs(&self, unit: Unit) -> bool {
        match unit {
            unit if self.skips.contains(&unit) => false,
            Unit::Etcd => self.is(Role::Etcd),
            Unit::IronkeelNode => true,
            unit if unit.is_control_plane() => self.is(Role::Controller),
            _ => self.has_kubelet(),
        }
    }

    pub fn units(&self) -> impl Iterator<Item = Unit> {
        Unit::ALL.into_iter().filter(|unit| self.runs(*unit))
    }

    pub fn peer_url(&self) -> String {
        https(self.address, port::ETCD_PEER)
    }
}

pub fn https(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}
