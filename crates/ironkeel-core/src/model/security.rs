//! Who may reach the cluster, and what they may do: sign-in, admission, audit and the host firewall.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
pub struct Firewall {
    pub allow: Vec<IpNet>,
    /// Empty for all.
    pub api_from: Vec<IpNet>,
    /// Also to a network plugin's or the host's own tunnels. The built-in one guards itself.
    pub closes_vxlan: bool,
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

/// Who may reach the cluster, and what they may do. Paths are as written.
#[derive(Clone, Debug, PartialEq)]
pub struct Security {
    pub oidc: Option<Oidc>,
    pub audit_policy: Option<String>,
    pub admission_config: Option<String>,
    pub pod_security: Option<PodSecurity>,
    pub firewall: Option<Firewall>,
    /// Who besides nodes and pods may connect to pods' and Services' own addresses.
    pub pod_callers: Vec<IpNet>,
    /// Who besides them may reach the API. Empty for all.
    pub api_callers: Vec<IpNet>,
    pub opens_host_firewall: bool,
}
