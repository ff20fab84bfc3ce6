//! Drains and removals must not cost an application its pods or its data.

use serde_json::{Value, json};

use crate::checks::changes::{cordoned, steps};
use crate::harness::{Lab, PATIENCE, Pod, eventually, items, require};

const WEBHOOK: &str = "gate.example.test";
const DELETE_WEBHOOK: &str = "delete validatingwebhookconfiguration gate";

fn deploy(lab: &Lab) {
    let pod = Pod::manifest("shop", Some("w1"));
    let template = json!({"metadata": {"labels": {"app": "shop"}}, "spec": pod["spec"]});
    let spec = json!({"selector": {"matchLabels": {"app": "shop"}}, "template": template});
    lab.create(&json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": spec}));
    lab.on_network("kubectl rollout status deployment shop --timeout=120s").ok();
}

fn shop_pods(lab: &Lab) -> Vec<Value> {
    let pods = lab.get("pods --selector=app=shop");
    let state = |pod: &Value| json!([pod["metadata"]["uid"], pod["metadata"]["deletionTimestamp"]]);
    items(&pods["items"]).iter().map(state).collect()
}

/// One that fails closed, and whose Service does not exist.
fn add_dead_webhook(lab: &Lab, resources: &[&str]) {
    let webhook = json!({
        "name": WEBHOOK,
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"namespace": "default", "name": "gone"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": resources}],
    });
    lab.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "gate"},
        "webhooks": [webhook],
    }));
    let probe = if resources[0] == "pods" { "run probe --image=none" } else { "create sa probe" };
    eventually("the webhook is in force", PATIENCE, || {
        let tried = lab.kubectl(probe).arg("--dry-run=server").run();
        require(tried.mentions(WEBHOOK), tried)
    });
}

pub fn a_drain_is_refused_while_pods_cannot_be_made(lab: &Lab) {
    deploy(lab);
    let pods = shop_pods(lab);
    add_dead_webhook(lab, &["pods"]);
    lab.set_node("w1", "roles: [worker], maintenance: true");
    let [plan, applied] = ["plan", "apply --yes"].map(|command| lab.ironkeel(command).run());
    lab.set_node("w1", "roles: [worker]");
    lab.kubectl(DELETE_WEBHOOK).ok();
    plan.says(WEBHOOK);
    applied.says(WEBHOOK).says("Nothing was changed.");
    assert_eq!((shop_pods(lab), cordoned(lab)), (pods, vec![]));
    lab.kubectl("delete deployment shop").ok();
}

/// On 1.33, since the controller manager of 1.34 needs new service accounts.
pub fn an_upgrade_stops_at_a_dead_webhook(lab: &Lab) {
    deploy(lab);
    let (pods, before) = (shop_pods(lab), lab.invocations());
    lab.set_line("  version: ", "1.34.3");
    for resources in [&["pods", "serviceaccounts"][..], &["serviceaccounts"]] {
        add_dead_webhook(lab, resources);
        lab.apply().exits(1).says(WEBHOOK).says("Nothing was changed.");
        lab.kubectl(DELETE_WEBHOOK).ok();
    }
    assert_eq!(lab.restarted_since(&before), [""; 0]);

    // One that comes after the dry run lets the controller manager pass its trial, and then exit.
    let running = lab.apply().words("-o json").within(3 * PATIENCE).spawn();
    running.await_event("step-started");
    add_dead_webhook(lab, &["serviceaccounts"]);
    let stopped = running.finish();
    assert!(stopped.code == Some(1), "{stopped}");
    stopped.says("kube-controller-manager on cp1").says(WEBHOOK);
    assert_eq!(steps(&stopped, &["cordon", "drain"]), [""; 0]);
    assert_eq!(shop_pods(lab), pods);

    lab.kubectl(DELETE_WEBHOOK).ok();
    lab.apply().ok().says("Kubernetes 1.34.3,");
    lab.on_network("kubectl rollout status deployment shop --timeout=120s").ok();
}

fn add_local_volume(lab: &Lab) {
    lab.write("w1", "/var/data/ledger", "kept");
    let on_w1 = json!({"key": "disk", "operator": "In", "values": ["fast"]});
    lab.kubectl("label node w1 disk=fast").ok();
    lab.create(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "ledger"}, "spec": {
        "capacity": {"storage": "1Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": "/var/data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_w1]}]}},
    }}));
    lab.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "books"}, "spec": {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    }}));
    lab.on_network("kubectl wait --for=jsonpath={.status.phase}=Bound pv/ledger --timeout=120s")
        .ok();
}

pub fn pruning_names_local_volumes(lab: &Lab) {
    add_local_volume(lab);
    let file = lab.file();
    lab.remove_node("w1");
    lab.set_node("cp3", "roles: [controller, worker]");
    let (refused, allowed) = (
        lab.ironkeel("plan --prune").run(),
        lab.ironkeel("plan --prune --allow-local-volume-loss").run(),
    );
    refused.says("ledger, claimed by default/books, at /var/data");
    lab.apply()
        .arg("--prune")
        .exits(1)
        .says("--allow-local-volume-loss")
        .says("Nothing was changed.");
    lab.set_file(&file);
    assert!(allowed.code == Some(0) && allowed.mentions("ledger"), "{allowed}");
}

/// It needs the volume of [`pruning_names_local_volumes`], and leaves w1 at another address.
pub fn a_new_address_keeps_volumes_labels_and_taints(lab: &Lab) {
    lab.kubectl("taint node w1 team=red:PreferNoSchedule").ok();
    let (old, new) = (lab.address("w1"), "198.51.100.99");
    let add = format!("ip address add {new}/24 dev $(ip -o address show to {old} | cut -d' ' -f2)");
    lab.sh("w1", &add).ok();
    lab.edit(&format!("address: {old},"), &format!("address: {new}, ssh: {{host: {old}}},"));
    lab.ironkeel("plan").ok().says("This plan is partial").says("ledger");
    lab.apply().ok();
    let node = lab.get("node w1");
    assert_eq!(node["status"]["addresses"][0]["address"], new);
    assert_eq!(node["metadata"]["labels"]["disk"], "fast");
    assert!(items(&node["spec"]["taints"]).iter().any(|taint| taint["key"] == "team"), "{node}");
    assert_eq!(lab.read("w1", "/var/data/ledger"), "kept");
    lab.ironkeel("plan --exit-code").ok();
}
