//! Cordons and drains: who cordoned a Node, which pods must leave it, and what holds them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::finding::Finding;
use crate::kube::{self, items};

/// Marks a cordon as Ironkeel's, so that a later run can undo it and never undoes a person's.
const ANNOTATION: &str = "ironkeel/cordon";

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
pub struct Tenant {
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

impl Tenant {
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

/// The path of the controller of `pod`, if it is of a kind that has a pod template.
pub fn template_path(pod: &Value) -> Option<String> {
    let meta = &pod["metadata"];
    let owner = items(&meta["ownerReferences"]).find(|owner| owner["controller"] == true)?;
    let is_known = matches!(
        (owner["apiVersion"].as_str()?, owner["kind"].as_str()?),
        ("apps/v1", "ReplicaSet" | "StatefulSet" | "DaemonSet")
            | ("batch/v1", "Job")
            | ("v1", "ReplicationController")
    );
    let named = json!({"namespace": meta["namespace"], "name": owner["name"]});
    let owner =
        json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "metadata": named});
    is_known.then(|| kube::path(&owner))
}

/// The pod that `controller` would make in the place of `pod`. With no template, it is a copy.
pub fn replacement(pod: &Value, controller: &Value) -> Value {
    let (meta, template) = (&pod["metadata"], &controller["spec"]["template"]);
    let source = if template.is_object() { template } else { pod };
    let mut spec = source["spec"].clone();
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|key, _| key != "nodeName" && key != "ephemeralContainers");
    }
    // A StatefulSet adds a volume for each of its claim templates.
    let is_claimed = |volume: &&Value| {
        let mut claims = items(&controller["spec"]["volumeClaimTemplates"]);
        claims.any(|claim| claim["metadata"]["name"] == volume["name"])
    };
    let own = items(&spec["volumes"]).filter(|volume| !is_claimed(volume));
    spec["volumes"] =
        own.chain(items(&pod["spec"]["volumes"]).filter(is_claimed)).cloned().collect();
    json!({"apiVersion": "v1", "kind": "Pod", "spec": spec, "metadata": {
        "namespace": meta["namespace"],
        "name": meta["name"],
        "generateName": meta["generateName"],
        "labels": meta["labels"],
        "annotations": source["metadata"]["annotations"],
        "ownerReferences": meta["ownerReferences"],
    }})
}

/// Whether `controller` is a Job that fails for good if it loses one more pod.
pub fn is_on_last_try(controller: &Value) -> bool {
    let (spec, failed) = (&controller["spec"], controller["status"]["failed"].as_u64());
    let ignores_evictions = items(&spec["podFailurePolicy"]["rules"]).any(|rule| {
        rule["action"] == "Ignore"
            && items(&rule["onPodConditions"]).any(|it| it["type"] == "DisruptionTarget")
    });
    !ignores_evictions
        && spec["backoffLimit"].as_u64().is_some_and(|limit| failed.unwrap_or(0) >= limit)
}

/// What would not be made again, as a dry run or a Job's limit shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Denial {
    /// The pod that could not be made again. With none, it was a ServiceAccount in `kube-system`.
    pub pod: Option<Tenant>,
    /// Where the API refused, its own words, which name the webhook or the policy.
    pub reason: String,
}

impl Denial {
    pub fn finding(&self) -> Finding {
        let finding = match &self.pod {
            Some(pod) => {
                let (node, title) = (&pod.node, pod.title());
                let message =
                    format!("draining {node} would evict {title}, and it would not be made again");
                Finding::error("admission-refuses", message).on(node)
            }
            None => Finding::error(
                "admission-refuses",
                "a new controller manager exits unless it can make its service accounts, and the API refuses those",
            ),
        };
        finding.cause(&self.reason).fix(
            "mend the webhook or policy that the cause names, or let the Job end; or accept pods that do not come back with `--allow-unreplaced-pods`",
        )
    }
}

fn selects(selector: &Value, labels: &Value) -> bool {
    let expression = |expression: &Value| {
        let value = expression["key"].as_str().and_then(|key| labels[key].as_str());
        crate::volumes::holds(expression, value)
    };
    let mut pairs = selector["matchLabels"].as_object().into_iter().flatten();
    selector.is_object()
        && pairs.all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).all(expression)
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
    fn a_replacement_comes_from_the_template_and_keeps_its_claims() {
        let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}});
        let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "controller": true});
        let pod = json!({
            "metadata": {"namespace": "shop", "name": "db-0", "ownerReferences": [owner]},
            "spec": {"nodeName": "w1", "containers": ["db", "injected"], "volumes": [claim, {"name": "token"}]},
        });
        let set = json!({"spec": {
            "template": {"spec": {"containers": ["db"]}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        }});
        assert_eq!(template_path(&pod).unwrap(), "/apis/apps/v1/namespaces/shop/statefulsets/db");
        assert_eq!(
            replacement(&pod, &set)["spec"],
            json!({"containers": ["db"], "volumes": [claim]})
        );
        assert_eq!(replacement(&pod, &Value::Null)["spec"].get("nodeName"), None);
    }

    #[test]
    fn a_job_with_no_retry_left_does_not_survive_an_eviction() {
        let job = |limit: u32| json!({"spec": {"backoffLimit": limit}, "status": {"failed": 1}});
        assert!(
            is_on_last_try(&job(1)) && !is_on_last_try(&job(2)) && !is_on_last_try(&Value::Null)
        );
        let mut tolerant = job(0);
        let rule = json!({"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]});
        tolerant["spec"]["podFailurePolicy"] = json!({"rules": [rule]});
        assert!(!is_on_last_try(&tolerant));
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
            Tenant::read(&pod, &json!({"items": [budget]})).unwrap().immovable_by
        };
        assert_eq!(holder("db", 2).as_deref(), Some("keep"));
        assert_eq!(holder("db", 1), None);
        assert_eq!(holder("web", 2), None);
    }
}
