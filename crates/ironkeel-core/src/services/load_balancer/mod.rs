//! Services of type LoadBalancer: which addresses each gets, and which nodes may announce them.

mod allocation;
mod candidates;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

pub use allocation::{Assignment, Ledger, Pending, allocate};
pub use candidates::{Announcer, Candidacy, Preference, candidacy};

/// The ConfigMap in `kube-system` that holds the pool and the ledger, and its keys for those.
pub const CONFIG_MAP: &str = "ironkeel-load-balancer";
pub const POOL_KEY: &str = "addresses";
pub const LEDGER_KEY: &str = "assigned";
/// The type of the condition by which a Service shows that it has its addresses, or why not.
pub const CONDITION: &str = "ironkeel/LoadBalancerAddress";
/// Asks for addresses, one of each family, where `spec.loadBalancerIP` can name only one.
pub const REQUEST_ANNOTATION: &str = "ironkeel/load-balancer-ips";

/// What matters here of a Service of type LoadBalancer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    /// As in `NAMESPACE/NAME`.
    pub title: String,
    pub uid: String,
    /// In Unix seconds.
    pub created: i64,
    /// It names a `loadBalancerClass`, and so is another controller's.
    pub is_foreign: bool,
    /// For each of its families, whether that is IPv4.
    pub families: Vec<bool>,
    /// Its policy is `RequireDualStack`.
    pub needs_all_families: bool,
    /// As they were written.
    pub requested: Vec<String>,
    /// Its `externalTrafficPolicy` is `Local`.
    pub is_local: bool,
    /// Those in its status.
    pub addresses: Vec<IpAddr>,
    /// What its [`CONDITION`] says: that it is served, or why not.
    pub condition: Option<Result<(), String>>,
}

impl Service {
    /// The addresses that it has from Ironkeel.
    pub fn assigned(&self) -> &[IpAddr] {
        if !self.is_foreign && self.condition.is_some() { &self.addresses } else { &[] }
    }
}
