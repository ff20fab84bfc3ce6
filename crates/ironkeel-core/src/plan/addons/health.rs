//! Whether an add-on's object does what it is there for.

use serde_json::Value;

use crate::base::json::items;

/// Why it does not yet. A DaemonSet is not blamed for the `absent` nodes that are down.
pub fn problem(object: &Value, absent: u64) -> Option<String> {
    let (spec, status) = (&object["spec"], &object["status"]);
    let number = |key: &str| status[key].as_u64().unwrap_or(0);
    let condition =
        |kind: &str| items(&status["conditions"]).find(|condition| condition["type"] == kind);
    let holds = |kind: &str| condition(kind).is_some_and(|condition| condition["status"] == "True");
    let said = |kind: &str| condition(kind).and_then(|condition| condition["message"].as_str());
    let lacks = |kind: &str| {
        (!holds(kind)).then(|| {
            format!(
                "it is not {kind}{}",
                said(kind).map(|why| format!(": {why}")).unwrap_or_default()
            )
        })
    };
    let rollout = |wanted: u64, updated: u64, ready: u64, old: u64| {
        if number("observedGeneration") < object["metadata"]["generation"].as_u64().unwrap_or(0) {
            return Some("its controller has not seen it yet".to_owned());
        }
        let refused = said("ReplicaFailure").map(|why| format!(": {why}")).unwrap_or_default();
        let done = if old > 0 { ready.saturating_sub(old) } else { ready }.min(updated);
        (done < wanted)
            .then(|| format!("{done} of {wanted} pods are up to date and ready{refused}"))
    };
    let replicas = spec["replicas"].as_u64().unwrap_or(1);
    // These are updated only when somebody says so.
    let is_manual = spec["updateStrategy"]["type"] == "OnDelete"
        || spec["updateStrategy"]["rollingUpdate"]["partition"]
            .as_u64()
            .is_some_and(|from| from > 0);
    let updated = |key: &str| if is_manual { u64::MAX } else { number(key) };
    match (object["apiVersion"].as_str(), object["kind"].as_str()) {
        (None, _) => Some("it is missing".to_owned()),
        (Some("apps/v1"), Some("Deployment")) if spec["paused"] != true => {
            let old = number("replicas").saturating_sub(number("updatedReplicas"));
            rollout(replicas, number("updatedReplicas"), number("availableReplicas"), old)
        }
        (Some("apps/v1"), Some("StatefulSet")) => {
            rollout(replicas, updated("updatedReplicas"), number("readyReplicas"), 0)
        }
        (Some("apps/v1"), Some("DaemonSet")) => {
            let wanted = number("desiredNumberScheduled").saturating_sub(absent);
            rollout(wanted, updated("updatedNumberScheduled"), number("numberAvailable"), 0)
        }
        (Some("batch/v1"), Some("Job")) if holds("Failed") => {
            Some(format!("it failed: {}", said("Failed").unwrap_or_default()))
        }
        (Some("batch/v1"), Some("Job")) if spec["suspend"] != true => lacks("Complete"),
        (Some("v1"), Some("Pod")) if status["phase"] == "Succeeded" => None,
        (Some("v1"), Some("Pod")) => lacks("Ready"),
        (_, Some("CustomResourceDefinition")) => lacks("Established"),
        (_, Some("APIService")) => lacks("Available"),
        _ => condition("Ready").and_then(|_| lacks("Ready")),
    }
}

#[test]
fn old_pods_do_not_stand_in_for_new_ones() {
    use serde_json::json;
    let workload = |kind: &str, status: Value| json!({"apiVersion": "apps/v1", "kind": kind, "spec": {"replicas": 1}, "status": status});
    let deployment = |replicas: u64| {
        workload(
            "Deployment",
            json!({"replicas": replicas, "updatedReplicas": 1, "availableReplicas": 1}),
        )
    };
    assert_eq!(problem(&deployment(1), 0), None);
    assert_eq!(problem(&deployment(2), 0).as_deref(), Some("0 of 1 pods are up to date and ready"));
    let set = workload(
        "DaemonSet",
        json!({"desiredNumberScheduled": 3, "updatedNumberScheduled": 3, "numberAvailable": 2}),
    );
    assert!(
        problem(&set, 0).is_some()
            && problem(&set, 1).is_none()
            && problem(&Value::Null, 0).is_some()
    );
}

/// Why `object` does not have the condition of this type, if it does not.
pub fn lacks_condition(object: &Value, wanted: &str) -> Option<String> {
    // These two have no conditions of their own.
    if wanted == "Available" && matches!(object["kind"].as_str(), Some("DaemonSet" | "StatefulSet"))
    {
        return problem(object, 0);
    }
    let (status, generation) = (&object["status"], &object["metadata"]["generation"]);
    let conditions = || crate::base::json::items(&status["conditions"]);
    let Some(found) = conditions()
        .find(|it| it["type"].as_str().is_some_and(|it| it.eq_ignore_ascii_case(wanted)))
    else {
        let others = crate::base::text::list(conditions().filter_map(|it| it["type"].as_str()));
        return Some(format!("it has no condition {wanted}, only [{others}]"));
    };
    let seen = [&found["observedGeneration"], &status["observedGeneration"]];
    if seen.iter().any(|it| it.is_u64() && it.as_u64() < generation.as_u64()) {
        return Some("its status is of an older spec".to_owned());
    }
    let text = |key: &str| found[key].as_str().unwrap_or_default();
    (found["status"] != "True")
        .then(|| format!("{wanted} is {}: {}", text("status"), text("message")))
}

#[test]
fn a_stateful_set_is_available_once_all_its_pods_are_ready() {
    let set = |ready: u64| {
        let status = serde_json::json!({"updatedReplicas": 2, "readyReplicas": ready});
        serde_json::json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "spec": {"replicas": 2}, "status": status})
    };
    assert_eq!([1, 2].map(|it| lacks_condition(&set(it), "Available").is_some()), [true, false]);
}
