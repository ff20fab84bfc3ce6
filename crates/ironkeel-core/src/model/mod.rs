//! The validated cluster. Every URL, name and member list derives from it.

pub mod addons;
pub mod artifact;
pub mod backup;
pub mod boot;
pub mod cert;
pub mod checksums;
pub mod hosts;
pub mod kubelet;
pub mod layout;
mod network;
mod node;
pub mod outbound;
pub mod pool;
pub mod rollout;
pub mod security;
pub mod unit;
pub mod user_files;
pub mod values;
pub mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use crate::base::version::{Pins, Version};
use crate::finding::{Finding, Id};
use addons::Addon;
use boot::Boot;
use cert::{ADMIN_GROUP, Authority, San};
use hosts::{ExternalEtcd, HostSetup};
pub use network::Dns;
use outbound::{Bundle, Outbound};
use security::Security;
use unit::Unit;
use user_files::UserFiles;

pub use network::{Backend, FamilyRanges, Network, service_address};
pub use node::{LabelsAndTaints, Node, Role, Ssh, Taint};
pub use rollout::Rollout;

/// The cluster that `cluster.yaml` describes, validated and with every default filled in.
#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    pub name: String,
    pub pins: Pins,
    pub api: Api,
    pub network: Network,
    pub leaf_lifetime_seconds: i64,
    /// CAs of the user's own, for a first install or a rotation.
    pub authorities: BTreeMap<Authority, KeyFiles>,
    /// The digest of the CA of the kubeadm cluster that may be taken over.
    pub adopts: Option<String>,
    /// The digest of what `adopt` read of the hosts.
    pub adopt_read: Option<String>,
    pub admin_generation: u16,
    pub backup: backup::BackupPolicy,
    /// The user's secrets that nodes need, by the path of the file that each becomes. Whoever can
    /// read files fills it in.
    pub supplies: BTreeMap<String, SuppliedSecret>,
    pub extra_args: BTreeMap<Unit, Args>,
    /// Laid over the rendered KubeletConfiguration.
    pub kubelet_config: serde_json::Map<String, serde_json::Value>,
    /// By node, laid over the cluster's.
    pub kubelet_configs: BTreeMap<String, kubelet::Fields>,
    pub feature_gates: BTreeMap<String, bool>,
    pub mirror: Option<Mirror>,
    pub fetches_on_nodes: bool,
    /// The path of the user's list of checksums, as written.
    pub checksums: Option<String>,
    /// Paths of image archives, as written.
    pub images: Vec<String>,
    /// The addresses of LoadBalancers.
    pub pool: pool::Pool,
    pub rollout: Rollout,
    /// The ids of the checks that are skipped.
    pub skipped: BTreeSet<Id>,
    /// Whether the hosts' own updaters are kept from rebooting them.
    pub holds_reboots: bool,
    /// Present if reboots are automatic.
    pub reboots: Option<rollout::reboots::RebootSettings>,
    /// The public SSH keys of the read-only account. With none, there is no such account.
    pub read_only_keys: Vec<String>,
    pub boot: Boot,
    pub addons: Vec<Addon>,
    pub helm: Version,
    pub kustomize: Version,
    pub workloads: workloads::Workloads,
    pub bundle: Bundle,
    pub external_etcd: Option<ExternalEtcd>,
    pub security: Security,
    pub outbound: Outbound,
    pub dns: Dns,
    pub hosts: HostSetup,
    pub user_files: UserFiles,
    /// In name order, so that the order in the file changes nothing.
    pub nodes: Vec<Node>,
}

/// Flags without their dashes. Each value is one occurrence.
pub type Args = BTreeMap<String, Vec<String>>;

/// Where downloads come from instead of upstream.
#[derive(Clone, Debug, PartialEq)]
pub enum Mirror {
    Url(String),
    Folder(String),
}

/// How clients reach the Kubernetes API.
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
pub enum SuppliedSecret {
    Read {
        digest: String,
    },
    /// This operator lacks it, which matters only if the cluster does too.
    Absent(Finding),
    Unfit(Finding),
}

/// Where a secret is read from, since the file never holds one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SecretSource {
    File(String),
    Env(String),
}

impl Cluster {
    /// Whether the node may announce the addresses of LoadBalancers.
    pub fn announces(&self, node: &Node) -> bool {
        !self.pool.is_empty()
            && node.has_kubelet()
            && !node.labels.contains_key(pool::EXCLUDED_LABEL)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        let index = self.nodes.binary_search_by(|node| node.name.as_str().cmp(name));
        index.ok().map(|index| &self.nodes[index])
    }

    /// The group of everyday admins' kubeconfigs. Only the current one is bound to a role.
    pub fn admin_group(&self) -> String {
        format!("{ADMIN_GROUP}:{}", self.admin_generation)
    }

    /// By default the tenth of the Services' range, as kubeadm has it.
    pub fn dns_address(&self) -> IpAddr {
        self.dns.address.unwrap_or(service_address(self.network.service_subnet, 10))
    }

    /// Whether the hosts' own containerd runs where Ironkeel's would, and so can give way to that.
    pub fn uses_hosts_containerd(&self) -> bool {
        self.hosts.runtime_socket.as_deref() == Some(layout::CONTAINERD_SOCKET)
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

pub fn https(address: IpAddr, port: u16) -> String {
    format!("https://{}", SocketAddr::new(address, port))
}
