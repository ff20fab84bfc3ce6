//! Whether a pod that a drain evicts would be made again.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::json::items;
use crate::finding::{Finding, Id};
use crate::observed::kube;
use crate::observed::pods::EvictablePod;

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
pub struct ReplacementRefused {
    /// The pod that could not be made again. With none, it was a ServiceAccount in `kube-system`.
    pub pod: Option<EvictablePod>,
    /// Where the API refused, its own words, which name the webhook or the policy.
    pub reason: String,
}

impl ReplacementRefused {
    pub fn finding(&self) -> Finding {
        let finding = match &self.pod {
            Some(pod) => {
                let (node, title) = (&pod.node, pod.title());
                let message =
                    format!("draining {node} would evict {title}, and it would not be made again");
                Finding::error(Id::AdmissionRefuses, message).on(node)
            }
            None => Finding::error(
                Id::AdmissionRefuses,
                "a new controller manager exits unless it can make its service accounts, and the API refuses those",
            ),
        };
        finding.cause(&self.reason).fix(
            "fix the webhook or policy that the cause names, or let the Job end; or accept pods that do not come back with `--allow-unreplaced-pods`",
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
}
