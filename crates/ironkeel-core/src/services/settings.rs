//! The files that configure the node services, and the files in which they report.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::model::Backend;

/// The version of every file in this module.
pub const FORMAT: u32 = 1;

/// Settings of the local balancer. It rereads them when they change.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BalancerSettings {
    pub format: u32,
    pub backends: Vec<SocketAddr>,
    /// The trust bundle for health checks.
    pub ca_file: String,
    pub status_file: String,
}

/// Settings of the node service. It reads them once, at start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeSettings {
    pub format: u32,
    pub name: String,
    /// The node's declared address. It also picks the interface.
    pub address: IpAddr,
    pub ca_file: String,
    pub status_file: String,
    /// Its IPv6 address, if it must forward that family.
    #[serde(default)]
    pub routes_ipv6: Option<IpAddr>,
    pub network: Option<NetworkSettings>,
    /// Present beside another network plugin, where the firewall still needs the Nodes' addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<ApiAccess>,
    pub vip: Option<VipSettings>,
    #[serde(default)]
    pub is_controller: bool,
    /// Present if this node may announce the addresses of LoadBalancers.
    pub load_balancer: Option<ApiAccess>,
    /// On a controller that serves the metrics API: its port on loopback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metrics_port: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volumes: Option<VolumeSettings>,
    /// On a controller of a cluster with a StorageClass or an IngressClass of Ironkeel's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_classes: bool,
}

/// Local volumes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VolumeSettings {
    pub folder: String,
    #[serde(flatten)]
    pub access: ApiAccess,
}

/// Where the pod network and the announcer of LoadBalancers list and watch, and as whom.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApiAccess {
    pub api: SocketAddr,
    pub cert_file: String,
    pub key_file: String,
}

/// Where a node renews its certificates. It is read for each renewal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RenewalSettings {
    pub format: u32,
    pub signers: Vec<IpAddr>,
}

/// The built-in pod network.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NetworkSettings {
    /// That of each Node whose labels name none.
    pub transport: Transport,
    /// A node makes a new WireGuard key whenever this changes, as it does with the cluster's CA.
    pub key_epoch: String,
    pub pod_subnet: IpNet,
    /// With dual stack: the other family's pod subnet, and this node's address in that family.
    #[serde(default)]
    pub second: Option<(IpNet, IpAddr)>,
    pub service_subnets: Vec<IpNet>,
    /// Who besides nodes and pods may open connections into the pod and service subnets.
    pub allow: Vec<IpNet>,
    pub firewall: Firewall,
    #[serde(flatten)]
    pub access: ApiAccess,
    /// Written once this node has its pod range and its routes.
    pub cni_file: String,
    /// Where the runtime looks for CNI plugins.
    pub plugin_folder: String,
    pub portmap_uses_nftables: bool,
}

/// How packets travel between the pods of two nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Transport {
    Vxlan,
    HostGw,
    Wireguard,
}

impl Transport {
    /// The safest first.
    pub const ALL: [Self; 3] = [Self::Wireguard, Self::Vxlan, Self::HostGw];

    pub fn of(backend: Backend) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.backend() == backend)
    }

    pub fn backend(self) -> Backend {
        match self {
            Self::Vxlan => Backend::Vxlan,
            Self::HostGw => Backend::HostGw,
            Self::Wireguard => Backend::Wireguard,
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.backend().fmt(f)
    }
}

/// The program with which a host's packet rules are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Firewall {
    Nftables,
    Iptables,
}

/// The floating address, on controllers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VipSettings {
    pub address: IpAddr,
    /// The UDP port of the election, the same on every controller.
    pub port: u16,
    /// The other controllers.
    pub peers: Vec<IpAddr>,
    /// The local API server. Only while it is ready may this node hold the address.
    pub api: SocketAddr,
    /// The secret that authenticates the election's messages.
    pub key_file: String,
    /// While this file exists, the node gives the address away, unless no peer can take it.
    pub yield_file: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BalancerStatus {
    pub backends: Vec<BackendStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendStatus {
    pub address: SocketAddr,
    /// Why it gets no new connections. `None` means healthy.
    pub error: Option<String>,
}

/// What the node service reports of its tasks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    /// This node's pod range, once its routes and its CNI file are in place.
    pub pod_range: Option<IpNet>,
    /// How many other nodes' pod ranges are routed from here. Their names would make an
    /// observation of the cluster grow with the square of its size.
    #[serde(default)]
    pub routes: usize,
    pub network_error: Option<String>,
    /// What it has set up, by its Node's labels.
    pub transports: Option<Vec<Transport>>,
    /// Why the one that `apply` is changing to could not carry pod traffic yet.
    pub standby_error: Option<String>,
    /// The public half of its newest, as in a label.
    pub wireguard_key: Option<String>,
    pub firewall_error: Option<String>,
    /// It is of a version that enforces NetworkPolicies on the built-in pod network.
    #[serde(default)]
    pub enforces_policies: bool,
    /// Why kube-proxy's rules are missing from the kernel.
    #[serde(default)]
    pub service_rules_error: Option<String>,
    /// The LoadBalancers' addresses that it answers for.
    #[serde(default)]
    pub announced: Vec<IpAddr>,
    pub announcer_error: Option<String>,
    pub allocator_error: Option<String>,
    pub metrics_error: Option<String>,
    /// What is wrong with local volumes of this node, each in a line.
    #[serde(default)]
    pub volume_faults: Vec<String>,
    pub holds_vip: bool,
    pub vip_error: Option<String>,
    /// A controller that uses another election key or floating address. Either side may be the one
    /// that is out of date, and while `api.vip` changes that is as it should be.
    #[serde(default)]
    pub vip_rival: Option<IpAddr>,
    /// The last panic of each task that has had one since the service started, by the task's name.
    #[serde(default)]
    pub panics: BTreeMap<String, TaskPanic>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TaskPanic {
    pub count: u32,
    pub message: String,
}

/// A task of the node service without which the cluster is not whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeFeature {
    PodNetwork,
    ServiceRules,
    FloatingAddress,
    Announcer,
    Allocator,
}

impl NodeFeature {
    pub const ALL: [Self; 5] = [
        Self::PodNetwork,
        Self::ServiceRules,
        Self::FloatingAddress,
        Self::Announcer,
        Self::Allocator,
    ];
}

impl fmt::Display for NodeFeature {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::PodNetwork => "the pod network",
            Self::ServiceRules => "the forwarding of Services",
            Self::FloatingAddress => "the VIP",
            Self::Announcer => "the announcing of LoadBalancers",
            Self::Allocator => "the addressing of LoadBalancers",
        })
    }
}
