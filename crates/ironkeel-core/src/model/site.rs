//! What fits a cluster to its site: sign-in, the ways out, and the user's own additions.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::addons::Addon;
use super::artifact::Arch;
use super::outbound::{self, Proxy, Registry};
use super::{KeyFiles, Node, Role};
use crate::base::version::Version;
use crate::finding::Finding;

/// Paths are as written.
#[derive(Clone, Debug, PartialEq)]
pub struct Site {
    pub addons: Vec<Addon>,
    pub helm: Version,
    pub oidc: Option<Oidc>,
    pub etcd: Option<ExternalEtcd>,
    pub proxy: Option<Proxy>,
    pub registries: Vec<Registry>,
    pub trusted_cas: Vec<String>,
    pub firewall: Option<Firewall>,
    pub extras: Vec<Extra>,
    pub forwarders: Vec<SocketAddr>,
    pub stub_zones: BTreeMap<String, Vec<SocketAddr>>,
    pub dns_image: Option<String>,
    pub runtime_socket: Option<String>,
    /// Where each of the usual data folders really is.
    pub data_folders: BTreeMap<String, String>,
    pub feature_gates: BTreeMap<String, bool>,
    pub audit_policy: Option<String>,
    pub admission_config: Option<String>,
    pub pod_security: Option<PodSecurity>,
    /// By node, laid over the cluster's.
    pub kubelet_configs: BTreeMap<String, Map<String, Value>>,
    pub bundle: Bundle,
    /// What became of reading each of [`Self::sources`]. Whoever can read files fills it in.
    pub texts: BTreeMap<(FileKind, String), Result<String, Finding>>,
}

/// What a file of the user's must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileKind {
    Certificates,
    /// One YAML object of this kind.
    Object(&'static str),
    /// Any UTF-8, which is kept byte for byte.
    Text,
}

pub const AUDIT_POLICY: FileKind = FileKind::Object("Policy");
pub const ADMISSION: FileKind = FileKind::Object("AdmissionConfiguration");

#[derive(Clone, Debug, PartialEq)]
pub struct Oidc {
    pub issuer: String,
    pub client_id: String,
    pub ca: Option<String>,
    pub username_claim: String,
    pub groups_claim: String,
    pub prefix: String,
    pub scopes: Vec<String>,
    /// The groups, by namespace and role.
    pub bindings: BTreeMap<(Option<String>, String), BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExternalEtcd {
    pub endpoints: Vec<String>,
    pub ca: String,
    pub client: KeyFiles,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Firewall {
    pub allow: Vec<IpNet>,
    /// Empty for all.
    pub api_from: Vec<IpNet>,
}

/// A file or a unit of the user's.
#[derive(Clone, Debug, PartialEq)]
pub struct Extra {
    pub path: String,
    pub source: String,
    pub mode: u32,
    pub owner: String,
    pub roles: Vec<Role>,
    pub nodes: Vec<String>,
}

impl Extra {
    pub fn goes_to(&self, node: &Node) -> bool {
        (self.roles.is_empty() && self.nodes.is_empty())
            || self.nodes.contains(&node.name)
            || self.roles.iter().any(|role| node.is(*role))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SecurityLevel {
    #[default]
    Privileged,
    Baseline,
    Restricted,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PodSecurity {
    pub enforce: SecurityLevel,
    pub warn: SecurityLevel,
    pub exempt: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    pub images: Vec<outbound::ImageReference>,
    pub architectures: BTreeSet<Arch>,
}

impl Site {
    /// The files whose text goes to the nodes, each with the key that names it.
    pub fn sources(&self) -> Vec<(&'static str, FileKind, &String)> {
        let cas = self.trusted_cas.iter().map(|path| ("trustedCAs", path));
        let cas = cas
            .chain(self.oidc.iter().flat_map(|oidc| &oidc.ca).map(|path| ("oidc.ca", path)))
            .chain(self.etcd.iter().map(|etcd| ("etcd.external.ca", &etcd.ca)))
            .chain(
                self.registries.iter().flat_map(|it| &it.ca).map(|path| ("registries.ca", path)),
            );
        cas.map(|(key, path)| (key, FileKind::Certificates, path))
            .chain(
                self.audit_policy.iter().map(|path| ("kubernetes.auditPolicy", AUDIT_POLICY, path)),
            )
            .chain(
                self.admission_config
                    .iter()
                    .map(|path| ("kubernetes.admissionConfig", ADMISSION, path)),
            )
            .chain(self.extras.iter().map(|extra| ("source", FileKind::Text, &extra.source)))
            .collect()
    }

    /// Empty if it could not be read, which no plan gets past.
    pub fn text(&self, form: FileKind, path: &str) -> &str {
        self.texts
            .get(&(form, path.to_owned()))
            .and_then(|read| read.as_deref().ok())
            .unwrap_or_default()
    }

    pub fn unreadable(&self) -> impl Iterator<Item = Finding> {
        self.texts.values().filter_map(|read| read.clone().err())
    }

    /// Those of `trustedCAs`, and then that of `own`, in PEM.
    pub fn trust(&self, own: Option<&String>) -> String {
        self.trusted_cas
            .iter()
            .chain(own)
            .map(|path| self.text(FileKind::Certificates, path))
            .collect()
    }
}
