//! Who cordoned a Node, and the pods that a drain or a key rotation must restart.

use serde::{Deserialize, Serialize};

/// Why a Node is unschedulable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cordon {
    /// For as long as a command works on the node.
    Change,
    /// For as long as the file says `maintenance: true`.
    Maintenance,
    /// For an unattended reboot.
    Reboot,
    /// From `node drain` until `node uncordon`.
    Drain,
    /// From `shutdown` until `start`.
    Shutdown,
    /// Somebody else's.
    Foreign,
}

/// A pod that a drain must move.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EvictablePod {
    pub namespace: String,
    pub name: String,
    pub node: String,
    pub terminating: bool,
    /// No controller will make it again.
    pub bare: bool,
    /// The id of its controller. Pods that share one are made from one template.
    #[serde(default)]
    pub owner: Option<String>,
    pub has_empty_dir: bool,
    /// Its node selector names a host, so it will not move to another.
    #[serde(default)]
    pub pinned: bool,
    /// Its PersistentVolumeClaims, as `NAMESPACE/NAME`.
    #[serde(default)]
    pub claims: Vec<String>,
    /// A budget that allows no eviction although all its pods are well, so waiting will not help.
    pub immovable_by: Option<String>,
}

impl EvictablePod {
    pub fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// A pod that was given the cluster's CA or a token, and may have read it only once.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CredentialPod {
    /// Its node is empty until it is scheduled.
    pub pod: EvictablePod,
    /// The uid of its controller.
    pub owner: Option<String>,
    pub created: i64,
    pub ready: bool,
}
