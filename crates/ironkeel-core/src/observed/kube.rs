//! What Ironkeel reads from the Kubernetes API, and how it compares that with what it wants there.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::pods::{Cordon, EvictablePod};
use super::volumes::LocalVolume;
use crate::model::LabelsAndTaints;
use crate::services::load_balancer;
use crate::services::network::labels::NetworkLabels;
use crate::services::network::policy::IsolatedPod;

/// The parts of the Kubernetes API that the planner needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiView {
    /// The cluster was adopted, and kubeadm's DaemonSet of kube-proxy is not there.
    #[serde(default)]
    pub lacks_proxy: bool,
    pub nodes: BTreeMap<String, NodeView>,
    /// Those of Ironkeel's objects that exist, by [`path`].
    pub objects: BTreeMap<String, Value>,
    pub dns_pods: Vec<PodView>,
    pub ingress_pods: Vec<PodView>,
    /// The resources that the API serves in the Gateway API's `v1`.
    pub gateway_kinds: Vec<String>,
    /// Why a Ceph cluster of Rook's cannot spare a node.
    pub ceph_fault: Option<String>,
    /// The pods that drains would move. They are listed only when a plan asks for them.
    #[serde(rename = "tenants")]
    pub evictable_pods: Option<Vec<EvictablePod>>,
    /// Listed whenever the pods are.
    pub volumes: Option<Vec<LocalVolume>>,
    /// One of the cluster's NetworkPolicies, as in `NAMESPACE/NAME`, if it has any.
    pub network_policy: Option<String>,
    /// Listed with the pods, while some node does not enforce policies.
    pub isolated_pods: Option<Vec<IsolatedPod>>,
    pub load_balancers: Vec<load_balancer::Service>,
    /// The node that has the turn for an unattended reboot.
    pub rebooting: Option<String>,
    /// Listed only while a rotation may have to restart them.
    pub holders: Option<Vec<super::pods::CredentialPod>>,
}

/// The parts of a Node that the planner needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeView {
    /// Why it is not Ready.
    pub error: Option<String>,
    /// It is not Ready because no network plugin has been set up on it.
    pub lacks_network: bool,
    /// Empty until a kubelet has reported.
    pub kubelet_version: String,
    pub has_pod_range: bool,
    /// When its kubelet last reported, in Unix seconds by that node's clock.
    pub reported: Option<i64>,
    /// Conditions such as DiskPressure that hold.
    pub pressures: Vec<String>,
    pub cordon: Option<Cordon>,
    pub shape: LabelsAndTaints,
    /// The labels and taints that Ironkeel put there, and so may take away.
    pub owned: LabelsAndTaints,
}

/// A deprecated API that a client has called since its API server started.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeprecatedApi {
    /// As in `flowschemas.flowcontrol.apiserver.k8s.io/v1beta3`.
    pub api: String,
    /// The first Kubernetes minor without it.
    pub removed_in: u32,
}

impl DeprecatedApi {
    /// From an API server's metrics. Those with no date for removal are left out.
    pub fn read(metrics: &str) -> BTreeSet<Self> {
        let read = |line: &str| {
            let labels = line.strip_prefix("apiserver_requested_deprecated_apis{")?;
            let label = |name: &str| {
                labels.split(',').find_map(|pair| {
                    pair.strip_prefix(name)?.strip_prefix("=\"")?.split('"').next()
                })
            };
            let resource = format!("{}.{}", label("resource")?, label("group")?);
            let removed_in = label("removed_release")?.strip_prefix("1.")?.parse().ok()?;
            Some(Self {
                api: format!("{}/{}", resource.trim_end_matches('.'), label("version")?),
                removed_in,
            })
        };
        metrics.lines().filter_map(read).collect()
    }
}

pub const DIGEST_ANNOTATION: &str = "ironkeel/digest";

/// Whether the planner made it.
pub fn is_own(object: &Value) -> bool {
    object["metadata"]["annotations"][DIGEST_ANNOTATION].is_string()
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl NodeView {
    pub fn takes_pods(&self) -> bool {
        self.error.is_none() && self.cordon.is_none()
    }

    pub fn network_labels(&self) -> NetworkLabels {
        NetworkLabels::read(&self.shape.labels)
    }

    pub fn has_shape(&self, wanted: &LabelsAndTaints) -> bool {
        self.owned == *wanted
            && wanted.taints.is_subset(&self.shape.taints)
            && wanted.labels.iter().all(|(key, value)| self.shape.labels.get(key) == Some(value))
    }
}

/// A pod's name and place, and why it is not ready.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PodView {
    pub namespace: String,
    pub name: String,
    pub node: Option<String>,
    pub address: Option<String>,
    /// Why it is not ready.
    pub error: Option<String>,
    pub crashes: u32,
}

/// An object's URL path. It holds for kinds whose plural is regular, as all of Ironkeel's do.
pub fn path(object: &Value) -> String {
    let version = text(&object["apiVersion"]);
    let root = if version.contains('/') { "apis" } else { "api" };
    let namespace =
        object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
    let kind = text(&object["kind"]).to_lowercase();
    let plural = kind.strip_suffix('y').map(|stem| format!("{stem}ies"));
    let plural =
        plural.unwrap_or(format!("{kind}{}", if kind.ends_with('s') { "es" } else { "s" }));
    format!(
        "/{root}/{version}{}/{plural}/{}",
        namespace.unwrap_or_default(),
        text(&object["metadata"]["name"])
    )
}

/// As in `Deployment/coredns`.
pub fn title(object: &Value) -> String {
    format!("{}/{}", text(&object["kind"]), text(&object["metadata"]["name"]))
}

/// The part of `live` that `wanted` speaks of, without what the server defaulted or others added.
pub fn project(live: &Value, wanted: &Value) -> Value {
    match (live, wanted) {
        (Value::Object(live), Value::Object(wanted)) => {
            let shared = wanted
                .iter()
                .filter_map(|(key, value)| Some((key.clone(), project(live.get(key)?, value))));
            Value::Object(shared.collect::<Map<_, _>>())
        }
        // Entries that others appended are theirs: a server-side apply would not remove them.
        (Value::Array(live), Value::Array(wanted)) => {
            let counterpart = |(index, wanted): (usize, &Value)| {
                let mut projected = live.iter().map(|live| project(live, wanted));
                projected
                    .find(|found| found == wanted)
                    .or_else(|| Some(project(live.get(index)?, wanted)))
            };
            wanted.iter().enumerate().filter_map(counterpart).collect()
        }
        _ => live.clone(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_apis_with_a_date_for_removal_are_read_from_metrics() {
        let line = |group: &str, removed: &str| {
            format!(
                "apiserver_requested_deprecated_apis{{group=\"{group}\",removed_release=\"{removed}\",resource=\"things\",subresource=\"\",version=\"v1beta1\"}} 1\n"
            )
        };
        let found = DeprecatedApi::read(
            &(line("example.test", "1.35") + &line("", "") + "other_metric 1\n"),
        );
        assert_eq!(
            found,
            [DeprecatedApi { api: "things.example.test/v1beta1".to_owned(), removed_in: 35 }]
                .into()
        );
    }

    #[test]
    fn defaults_and_additions_are_not_drift_but_edits_are() {
        let wanted = json!({"replicas": 2, "ports": [{"port": 53}]});
        let live = json!({"replicas": 2, "paused": false, "ports": [{"port": 80}, {"port": 53, "protocol": "UDP"}]});
        assert_eq!(project(&live, &wanted), wanted);
        let edited = json!({"replicas": 1, "ports": [{"port": 54}]});
        assert_eq!(project(&edited, &wanted), edited);
    }
}
