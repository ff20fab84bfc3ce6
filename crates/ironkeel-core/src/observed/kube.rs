//! What Ironkeel reads from the Kubernetes API, and how it compares that with what it wants there.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::pods::{Cordon, EvictablePod};
use super::volumes::LocalVolume;
use crate::base::json::{items, seconds};
use crate::model::{LabelsAndTaints, Taint};
use crate::state::record::ManualNodeSettings;

/// The parts of the Kubernetes API that the planner needs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiView {
    pub nodes: BTreeMap<String, NodeView>,
    /// Those of Ironkeel's objects that exist, by [`path`].
    pub objects: BTreeMap<String, Value>,
    pub dns_pods: Vec<PodView>,
    /// The pods that drains would move. They are listed only when a plan asks for them.
    pub tenants: Option<Vec<EvictablePod>>,
    /// Listed whenever the pods are.
    pub volumes: Option<Vec<LocalVolume>>,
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

impl ManualNodeSettings {
    /// Leaves out what Ironkeel, the kubelet and the node controller set by themselves.
    pub fn of(view: &NodeView) -> Self {
        let is_automatic = |key: &str| {
            ["kubernetes.io/hostname", "kubernetes.io/arch", "kubernetes.io/os"]
                .contains(&key.trim_start_matches("beta."))
        };
        let mut shape = view.shape.clone();
        shape.labels.retain(|key, _| !is_automatic(key) && !view.owned.labels.contains_key(key));
        shape.taints.retain(|taint| {
            !taint.key.starts_with("node.kubernetes.io/") && !view.owned.taints.contains(taint)
        });
        Self { shape, cordoned: view.cordon == Some(Cordon::Foreign) }
    }

    /// Gives `node` what it lacks of this.
    pub fn impose(&self, node: &mut Value) {
        let mut shape = NodeView::read(node).shape;
        for (key, value) in &self.shape.labels {
            shape.labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
        let is_set = |taint: &&Taint| {
            shape.taints.iter().any(|set| (&set.key, &set.effect) == (&taint.key, &taint.effect))
        };
        let new = self.shape.taints.iter().filter(|taint| !is_set(taint)).map(|it| json!(it));
        node["spec"]["taints"] = items(&node["spec"]["taints"]).cloned().chain(new).collect();
        node["metadata"]["labels"] = json!(shape.labels);
        if self.cordoned {
            node["spec"]["unschedulable"] = json!(true);
        }
    }
}

/// Its holder is the one node that may reboot unattended.
pub const REBOOT_LEASE: &str =
    "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/ironkeel-reboot";
const SHAPE_ANNOTATION: &str = "ironkeel/shape";
pub const DIGEST_ANNOTATION: &str = "ironkeel/digest";

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn condition<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).find(|condition| condition["type"] == kind)
}

impl NodeView {
    pub fn read(node: &Value) -> Self {
        let meta = &node["metadata"];
        Self {
            error: match condition(node, "Ready") {
                Some(ready) if ready["status"] == "True" => None,
                Some(ready) => Some(text(&ready["message"])),
                None => Some("its kubelet has not reported yet".to_owned()),
            },
            kubelet_version: text(&node["status"]["nodeInfo"]["kubeletVersion"])
                .trim_start_matches('v')
                .to_owned(),
            has_pod_range: node["spec"]["podCIDR"].is_string(),
            reported: condition(node, "Ready")
                .and_then(|ready| seconds(&ready["lastHeartbeatTime"])),
            pressures: items(&node["status"]["conditions"])
                .filter(|found| found["status"] == "True")
                .map(|found| text(&found["type"]))
                .filter(|kind| {
                    ["DiskPressure", "MemoryPressure", "PIDPressure"].contains(&kind.as_str())
                })
                .collect(),
            cordon: Cordon::of(node),
            shape: LabelsAndTaints {
                labels: serde_json::from_value(meta["labels"].clone()).unwrap_or_default(),
                taints: serde_json::from_value(node["spec"]["taints"].clone()).unwrap_or_default(),
            },
            owned: serde_json::from_str(&text(&meta["annotations"][SHAPE_ANNOTATION]))
                .unwrap_or_default(),
        }
    }

    pub fn takes_pods(&self) -> bool {
        self.error.is_none() && self.cordon.is_none()
    }

    pub fn has_shape(&self, wanted: &LabelsAndTaints) -> bool {
        self.owned == *wanted
            && wanted.taints.is_subset(&self.shape.taints)
            && wanted.labels.iter().all(|(key, value)| self.shape.labels.get(key) == Some(value))
    }
}

impl LabelsAndTaints {
    /// Gives `node` this shape, and leaves alone what others put there.
    pub fn impose(&self, node: &mut Value) {
        let NodeView { owned, shape, .. } = NodeView::read(node);
        let mut labels = shape.labels;
        labels.retain(|key, _| !owned.labels.contains_key(key));
        labels.extend(self.labels.clone());
        let ours = |found: &Value| {
            let mut taints = owned.taints.iter().chain(&self.taints);
            taints.any(|taint| found["key"] == *taint.key && found["effect"] == *taint.effect)
        };
        let theirs = items(&node["spec"]["taints"]).filter(|found| !ours(found)).cloned();
        let taints: Vec<Value> =
            theirs.chain(self.taints.iter().map(|taint| json!(taint))).collect();
        node["metadata"]["labels"] = json!(labels);
        node["metadata"]["annotations"][SHAPE_ANNOTATION] = json!(json!(self).to_string());
        node["spec"]["taints"] = json!(taints);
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

impl PodView {
    pub fn read(pod: &Value) -> Self {
        let container = &pod["status"]["containerStatuses"][0];
        let waiting = &container["state"]["waiting"];
        let error = if pod["metadata"]["deletionTimestamp"].is_string() {
            Some("it is terminating".to_owned())
        } else if condition(pod, "Ready").is_some_and(|ready| ready["status"] == "True") {
            None
        } else if !pod["spec"]["nodeName"].is_string() {
            Some(
                condition(pod, "PodScheduled")
                    .map_or("it is not scheduled yet".to_owned(), |found| text(&found["message"])),
            )
        } else if waiting.is_object() {
            Some(
                format!("{} {}", text(&waiting["reason"]), text(&waiting["message"]))
                    .trim()
                    .to_owned(),
            )
        } else {
            Some("it is not ready yet".to_owned())
        };
        Self {
            namespace: text(&pod["metadata"]["namespace"]),
            name: text(&pod["metadata"]["name"]),
            node: pod["spec"]["nodeName"].as_str().map(str::to_owned),
            address: pod["status"]["podIP"].as_str().map(str::to_owned),
            error,
            crashes: container["restartCount"]
                .as_u64()
                .and_then(|count| count.try_into().ok())
                .unwrap_or(0),
        }
    }
}

/// An object's URL path. It holds for kinds whose plural adds an `s`, as all of Ironkeel's do.
pub fn path(object: &Value) -> String {
    let version = text(&object["apiVersion"]);
    let root = if version.contains('/') { "apis" } else { "api" };
    let namespace =
        object["metadata"]["namespace"].as_str().map(|name| format!("/namespaces/{name}"));
    let plural = text(&object["kind"]).to_lowercase() + "s";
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
    use super::*;

    #[test]
    fn a_shape_replaces_only_what_ironkeel_put_there() {
        let taint = |key: &str| Taint {
            key: key.to_owned(),
            value: String::new(),
            effect: "NoSchedule".to_owned(),
        };
        let shape = |key: &str| LabelsAndTaints {
            labels: [(key.to_owned(), "1".to_owned())].into(),
            taints: [taint(key)].into(),
        };
        let mut node =
            json!({"metadata": {"labels": {"theirs": "1"}}, "spec": {"taints": [taint("theirs")]}});
        shape("old").impose(&mut node);
        assert!(NodeView::read(&node).has_shape(&shape("old")));
        assert!(!NodeView::read(&node).has_shape(&LabelsAndTaints::default()));

        shape("new").impose(&mut node);
        assert_eq!(node["metadata"]["labels"], json!({"new": "1", "theirs": "1"}));
        assert_eq!(node["spec"]["taints"], json!([taint("theirs"), taint("new")]));
    }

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
