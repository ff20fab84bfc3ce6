//! Who cordoned a Node, and the pods that a drain or a key rotation must restart.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::json::items;

/// Marks a cordon as Ironkeel's, so that a later run can undo it and never undoes a person's.
const ANNOTATION: &str = "ironkeel/cordon";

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
    /// Somebody else's.
    Foreign,
}

impl Cordon {
    pub fn of(node: &Value) -> Option<Self> {
        let ours = serde_json::from_value(node["metadata"]["annotations"][ANNOTATION].clone());
        (node["spec"]["unschedulable"] == true).then(|| ours.unwrap_or(Self::Foreign))
    }

    /// Cordons or uncordons `node`. A foreign cordon stays as it is.
    pub fn impose(wanted: Option<Self>, node: &mut Value) {
        if Self::of(node) == Some(Self::Foreign) {
            return;
        }
        node["spec"]["unschedulable"] = json!(wanted.is_some());
        match (wanted, node["metadata"]["annotations"].as_object_mut()) {
            (Some(reason), _) => node["metadata"]["annotations"][ANNOTATION] = json!(reason),
            (None, annotations) => {
                drop(annotations.map(|annotations| annotations.remove(ANNOTATION)))
            }
        }
    }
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
    /// `None` for a pod that stays through a drain: finished, static, or a DaemonSet's.
    pub fn read(pod: &Value, budgets: &Value) -> Option<Self> {
        let meta = &pod["metadata"];
        let owner = items(&meta["ownerReferences"]).find(|owner| owner["controller"] == true);
        let finished = pod["status"]["phase"] == "Succeeded" || pod["status"]["phase"] == "Failed";
        if finished
            || owner.is_some_and(|owner| owner["kind"] == "DaemonSet" || owner["kind"] == "Node")
        {
            return None;
        }
        let immovable = |budget: &&Value| {
            let status = &budget["status"];
            budget["metadata"]["namespace"] == meta["namespace"]
                && selects(&budget["spec"]["selector"], &meta["labels"])
                && status["disruptionsAllowed"] == 0
                && status["currentHealthy"] == status["expectedPods"]
        };
        let text = |value: &Value| value.as_str().map(str::to_owned);
        Some(Self {
            namespace: text(&meta["namespace"])?,
            name: text(&meta["name"])?,
            node: text(&pod["spec"]["nodeName"])?,
            terminating: meta["deletionTimestamp"].is_string(),
            bare: owner.is_none(),
            owner: owner.and_then(|owner| text(&owner["uid"])),
            pinned: pod["spec"]["nodeSelector"]["kubernetes.io/hostname"].is_string(),
            claims: items(&pod["spec"]["volumes"])
                .filter_map(|volume| {
                    let claim = volume["persistentVolumeClaim"]["claimName"].as_str()?;
                    Some(format!("{}/{claim}", meta["namespace"].as_str()?))
                })
                .collect(),
            has_empty_dir: items(&pod["spec"]["volumes"])
                .any(|volume| volume["emptyDir"].is_object()),
            immovable_by: items(&budgets["items"])
                .find(immovable)
                .and_then(|budget| text(&budget["metadata"]["name"])),
        })
    }

    pub fn title(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let expression = |expression: &Value| {
        let value = expression["key"].as_str().and_then(|key| labels[key].as_str());
        super::volumes::holds(expression, value)
    };
    let mut pairs = selector["matchLabels"].as_object().into_iter().flatten();
    selector.is_object()
        && pairs.all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).all(expression)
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

impl CredentialPod {
    pub fn read(pod: &Value) -> Option<Self> {
        let (meta, spec, status) = (&pod["metadata"], &pod["spec"], &pod["status"]);
        let owner = items(&meta["ownerReferences"]).find(|owner| owner["controller"] == true);
        let sources = items(&spec["volumes"])
            .flat_map(|volume| items(&volume["projected"]["sources"]).chain([volume]));
        let holds = Vec::from_iter(sources).into_iter().any(|source| {
            source["serviceAccountToken"].is_object()
                || source["configMap"]["name"] == "kube-root-ca.crt"
        });
        let finished = status["phase"] == "Succeeded" || status["phase"] == "Failed";
        if !holds || finished || owner.is_some_and(|owner| owner["kind"] == "Node") {
            return None;
        }
        let text = |value: &Value| value.as_str().map(str::to_owned);

        Some(Self {
            pod: EvictablePod {
                namespace: text(&meta["namespace"])?,
                name: text(&meta["name"])?,
                node: text(&spec["nodeName"]).unwrap_or_default(),
                terminating: meta["deletionTimestamp"].is_string(),
                bare: owner.is_none(),
                has_empty_dir: items(&spec["volumes"]).any(|volume| volume["emptyDir"].is_object()),
                ..EvictablePod::default()
            },
            owner: owner.and_then(|owner| text(&owner["uid"])),
            created: crate::base::json::seconds(&meta["creationTimestamp"])?,
            ready: items(&status["conditions"])
                .any(|it| it["type"] == "Ready" && it["status"] == "True"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_persons_cordon_is_never_taken_over_or_undone() {
        let mut node = json!({"metadata": {}, "spec": {}});
        Cordon::impose(Some(Cordon::Change), &mut node);
        assert_eq!(Cordon::of(&node), Some(Cordon::Change));
        Cordon::impose(None, &mut node);
        assert_eq!(Cordon::of(&node), None);
        node["spec"]["unschedulable"] = json!(true);
        for wanted in [Some(Cordon::Change), None] {
            Cordon::impose(wanted, &mut node);
            assert_eq!(Cordon::of(&node), Some(Cordon::Foreign));
        }
    }

    #[test]
    fn only_a_budget_that_waiting_cannot_satisfy_is_named() {
        let pod = json!({"metadata": {"namespace": "shop", "name": "db-0", "labels": {"app": "db"}}, "spec": {"nodeName": "w1"}});
        let holder = |app: &str, healthy: u32| {
            let selector =
                json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [app]}]});
            let status =
                json!({"disruptionsAllowed": 0, "currentHealthy": healthy, "expectedPods": 2});
            let budget = json!({"metadata": {"namespace": "shop", "name": "keep"}, "spec": {"selector": selector}, "status": status});
            EvictablePod::read(&pod, &json!({"items": [budget]})).unwrap().immovable_by
        };
        assert_eq!(holder("db", 2).as_deref(), Some("keep"));
        assert_eq!(holder("db", 1), None);
        assert_eq!(holder("web", 2), None);
    }
}
