//! What a cluster remembers about itself, so that no operator has to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::base::version::Versions;
use crate::model::cert::San;
use crate::model::unit::Unit;
use crate::model::{Cluster, LabelsAndTaints, Network, Node, Role, Ssh};

/// The version of [`Record`] and [`Membership`]. Format 1 lacks `carried`, and on a node the checksum.
pub const FORMAT: u32 = 2;

/// The cluster's members, versions and fixed settings. Every controller stores it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    pub cluster_id: String,
    pub name: String,
    /// The highest wins.
    pub generation: u64,
    pub network: Network,
    pub api_port: u16,
    pub versions: Versions,
    pub members: BTreeMap<String, Member>,
    /// The peer URL of each founding etcd member, until etcd has formed. Once it is empty, no
    /// member is ever again told to start a new etcd cluster.
    pub founders: BTreeMap<String, String>,
    #[serde(default)]
    pub issuance: CertSettings,
    /// Nodes that a restore brought back into the API, and that are no members.
    #[serde(default)]
    pub ghosts: BTreeSet<String>,
    #[serde(default)]
    #[serde(rename = "footing")]
    pub fixed_settings: FixedSettings,
    /// For each node that leaves and joins again, what its new Node gets from the old one.
    #[serde(default)]
    pub carried: BTreeMap<String, ManualNodeSettings>,
}

/// A node as the record knows it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub address: IpAddr,
    #[serde(default)]
    pub second_address: Option<IpAddr>,
    pub roles: BTreeSet<Role>,
    #[serde(default)]
    pub skips: BTreeSet<Unit>,
    pub ssh: Ssh,
    /// The public half of the key that the node made when it joined.
    pub identity: String,
    pub host_keys: Vec<String>,
    /// It has had a vote in etcd, so it cannot come back without its data.
    pub voter: bool,
    /// It was a controller before it took on etcd, so it need not wait for its vote to count as one.
    #[serde(default)]
    pub keeps_say: bool,
    /// It is drained and its removal has begun, which any later run finishes.
    pub departing: bool,
    /// It runs nothing older. This is all that is known of a node that does not answer.
    pub floor: Versions,
    /// Until when certificates from before a cut in `pki.leafLifetime` last, in Unix seconds.
    pub certs_expire: i64,
}

impl Member {
    pub fn node(&self, name: &str) -> Node {
        Node {
            name: name.to_owned(),
            address: self.address,
            second_address: self.second_address,
            skips: self.skips.clone(),
            roles: self.roles.clone(),
            labels: BTreeMap::new(),
            taints: BTreeSet::new(),
            macs: Vec::new(),
            maintenance: false,
            ssh: self.ssh.clone(),
        }
    }

    /// Whether it counts in a majority of the controllers. One that is joining does not yet.
    pub fn has_say(&self) -> bool {
        self.roles.contains(&Role::Controller)
            && (self.voter || self.keeps_say || !self.roles.contains(&Role::Etcd))
    }
}

/// Which cluster a node belongs to. It is the first file written when the node joins, and the last
/// that `reset` removes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    pub format: u32,
    pub cluster_id: String,
    pub cluster_name: String,
    pub node: String,
}

/// What people have set on a Node by hand, which outlasts its leaving and joining again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ManualNodeSettings {
    pub shape: LabelsAndTaints,
    pub cordoned: bool,
}

/// What the record needs, beside its members, to say what every certificate is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CertSettings {
    pub lifetime_seconds: i64,
    /// Every name by which a client may reach any API server.
    pub api_names: BTreeSet<San>,
    #[serde(default)]
    pub external_etcd: bool,
}

impl CertSettings {
    pub fn of(cluster: &Cluster) -> Self {
        let (api, network) = (&cluster.api, &cluster.network);
        let full = format!("kubernetes.default.svc.{}", network.dns_domain);
        let service = ["kubernetes", "kubernetes.default", "kubernetes.default.svc", &full];
        let mut api_names = api.sans.clone();
        api_names.extend(service.map(|name| San::Dns(name.to_owned())));
        api_names.insert(San::Ip(network.api_address()));
        api_names.extend(api.vip.map(San::Ip));
        api_names.extend(api.endpoint.clone().map(|(host, _)| host));
        Self {
            lifetime_seconds: cluster.leaf_lifetime_seconds,
            api_names,
            external_etcd: cluster.external_etcd.is_some(),
        }
    }
}

/// The settings that cannot change freely on a running cluster, as the record keeps them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FixedSettings {
    /// Empty unless etcd is external.
    pub etcd_endpoints: Vec<String>,
    pub runtime_socket: Option<String>,
    pub data_folders: BTreeMap<String, String>,
}

impl FixedSettings {
    pub fn of(cluster: &Cluster) -> Self {
        Self {
            etcd_endpoints: cluster
                .external_etcd
                .iter()
                .flat_map(|etcd| etcd.endpoints.clone())
                .collect(),
            runtime_socket: cluster.hosts.runtime_socket.clone(),
            data_folders: cluster.hosts.data_folders.clone(),
        }
    }
}
