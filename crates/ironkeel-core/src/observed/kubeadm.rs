//! What is found of a cluster that kubeadm has made.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Probe;
use crate::base::secret::Secret;
use crate::base::version::Version;
use crate::finding::Finding;
use crate::model::cert::{Authority, San};
use crate::model::kubelet::Fields;
use crate::model::unit::Unit;
use crate::model::{Args, Taint};
use crate::state::keyring::Signer;

pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
/// The kubelet's drop-in from kubeadm's package, which may come back with any upgrade of that.
pub const PACKAGED_DROP_IN: &str = "10-kubeadm.conf";
pub const PROXY: &str = "/apis/apps/v1/namespaces/kube-system/daemonsets/kube-proxy";
/// The DaemonSet of kube-proxy runs only on the Nodes that still have this label.
pub const PROXY_LABEL: &str = "ironkeel/kube-proxy-pod";

/// What has made a host the node of a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Installer {
    Kubeadm,
    K3s,
    K0s,
    Rke2,
}

impl fmt::Display for Installer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kubeadm => "kubeadm",
            Self::K3s => "k3s",
            Self::K0s => "k0s",
            Self::Rke2 => "RKE2",
        })
    }
}

/// All that `adopt` reads of one host. It holds no key of the cluster's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Host {
    pub hostname: String,
    pub addresses: Vec<IpAddr>,
    pub components: BTreeMap<Unit, Component>,
    pub kubelet_config: Fields,
    /// The digest of each CA that it trusts.
    pub authorities: BTreeMap<Authority, String>,
    /// For each of those, why it cannot sign with it, if it cannot.
    pub signing: BTreeMap<Authority, Probe<()>>,
    /// Of the key for service accounts and the encryption config, which controllers must share.
    pub shared_secrets: Option<String>,
    /// The kinds of the providers in the encryption config, and what it encrypts besides Secrets.
    pub providers: Vec<String>,
    pub other_encrypted: Vec<String>,
    pub api_names: BTreeSet<San>,
    pub etcd_names: BTreeSet<San>,
    /// The server in `admin.conf`.
    pub endpoint: Option<String>,
    /// When the first of its certificates expires, and that file.
    pub expiry: Option<(i64, String)>,
    /// The manifests of its other static pods, each with whether it mounts `admin.conf`.
    pub static_pods: BTreeMap<String, bool>,
    /// Those of `nft`, `iptables` and `ipset` that it has.
    pub programs: BTreeSet<String>,
    /// The units' folders that are symbolic links, with their targets.
    pub linked_folders: BTreeMap<String, String>,
}

/// One program of the cluster, as a static pod or a unit runs it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Component {
    /// The path of its static pod. A unit has none.
    pub manifest: Option<String>,
    /// The executable of a unit.
    pub program: Option<String>,
    pub version: Option<Version>,
    pub flags: Args,
    /// The host's path of each volume, by its path in the container.
    pub mounts: BTreeMap<String, String>,
    /// The files that its flags name, and those that these name, by the path that it sees.
    pub files: BTreeMap<String, NamedFile>,
    /// What else its manifest or its drop-ins set, such as `env HTTP_PROXY`.
    pub extras: Vec<String>,
    /// Those of its `hostAliases` that /etc/hosts lacks, as lines for that.
    pub host_aliases: Vec<String>,
    /// Each with whether it sets the command.
    pub drop_ins: BTreeMap<String, bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedFile {
    pub text: Secret,
    pub is_private: bool,
    /// The full path of each file that it names, by the text that names it.
    pub references: BTreeMap<String, String>,
}

impl Component {
    /// The last value counts.
    pub fn flag(&self, name: &str) -> Option<&str> {
        self.flags.get(name)?.last().map(String::as_str)
    }

    pub fn api_port(&self) -> u16 {
        self.flag("secure-port").and_then(|it| it.parse().ok()).unwrap_or(6443)
    }

    /// Where a path that it sees is on the host.
    pub fn on_host(&self, path: &str) -> String {
        let below = |(inside, outside): (&String, &String)| {
            let rest = path.strip_prefix(inside.trim_end_matches('/'))?;
            (rest.is_empty() || rest.starts_with('/'))
                .then(|| format!("{}{rest}", outside.trim_end_matches('/')))
        };
        self.mounts.iter().rev().find_map(below).unwrap_or(path.to_owned())
    }

    /// The file on the host that a flag names.
    pub fn file(&self, flag: &str) -> Option<String> {
        self.flag(flag).map(|path| self.on_host(path))
    }
}

impl Host {
    pub fn flag(&self, unit: Unit, name: &str) -> Option<&str> {
        self.components.get(&unit)?.flag(name)
    }

    /// A kubelet's flag wins over the field of its config.
    pub fn kubelet(&self, flag: &str, field: &str) -> Option<&str> {
        let value = self
            .flag(Unit::Kubelet, flag)
            .or(self.kubelet_config.get(field).and_then(|it| it.as_str()));
        value.filter(|it| !it.is_empty())
    }
}

/// What the planner needs of a [`Host`], from before its adoption until that can no longer be undone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Former {
    /// What kubeadm runs or ran here, with the versions that are known.
    pub units: BTreeMap<Unit, Option<Version>>,
    /// What it runs with, by the keys of `cluster.yaml` that must say the same.
    pub settings: BTreeMap<String, String>,
    /// Of all the flags, settings and files that `adopt` carries over.
    pub digest: String,
    pub signing: BTreeMap<Authority, Probe<()>>,
    pub expiry: Option<(i64, String)>,
    /// Its API server calls other hosts' etcd members, where Ironkeel's can use the local one alone.
    pub calls_other_members: bool,
    /// The programs of kubeadm's units that have been removed since.
    pub lost: Vec<String>,
    /// Why it cannot be adopted.
    pub objections: Vec<Finding>,
}

/// The secrets that one host holds. They cross the operator's machine only in memory.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Keys {
    pub authorities: BTreeMap<Authority, Signer>,
    /// The private key, and every public one that is accepted.
    pub service_account: Option<(Secret, String)>,
    pub encryption_config: Option<Secret>,
}

/// What `adopt` reads of the cluster's objects.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Objects {
    pub nodes: Vec<Node>,
    /// The KubeProxyConfiguration, if kube-proxy has a DaemonSet.
    pub kube_proxy: Option<String>,
    pub corefile: Option<String>,
    pub dns_image: Option<String>,
    /// Each Service's address, by `NAMESPACE/NAME`.
    pub services: BTreeMap<String, IpAddr>,
    /// The pods and CronJobs that mount each file or folder of the hosts below /etc/kubernetes.
    pub mounts: BTreeMap<String, BTreeSet<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    /// Its InternalIPs.
    pub addresses: Vec<IpAddr>,
    pub taints: Vec<Taint>,
}
