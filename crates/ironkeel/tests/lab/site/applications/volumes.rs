//! Local volumes, and the hold for Rook's Ceph.

use serde_json::json;

use super::await_value;
use crate::harness::{Lab, PATIENCE, Pod, eventually, require, text};
use crate::site::remove_section;

const FOLDER: &str = "/var/lib/ironkeel-volumes";

fn claim(lab: &Lab, name: &str, class: Option<&str>, mode: &str) {
    let spec = json!({"storageClassName": class, "accessModes": [mode], "resources": {"requests": {"storage": "1Mi"}}});
    lab.create(&json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec}));
}

/// Starts a pod of the claim's name, which writes in its volume. Returns the volume's name.
fn fill(lab: &Lab, name: &str) -> String {
    let mut pod = Pod::manifest(name, None);
    pod["spec"]["volumes"] = json!([{"name": "v", "persistentVolumeClaim": {"claimName": name}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "v", "mountPath": "/v"}]);
    lab.create(&pod);
    lab.await_pod(name).exec("sh -c").arg("echo kept >/v/file; ln -s /etc /v/link").ok();
    let volume = text(&lab.get(&format!("pvc {name}"))["spec"]["volumeName"]).to_owned();
    assert_eq!(lab.read("w1", &format!("{FOLDER}/{volume}/file")), "kept\n");
    volume
}

/// The claim is older than the class, and names none.
pub fn a_claim_gets_a_folder_that_goes_with_it(lab: &Lab) {
    let volume = fill(lab, "data");
    assert_eq!(lab.exec("w1", "stat -c %a").arg(FOLDER).out(), "700");
    claim(lab, "shared", None, "ReadWriteMany");
    lab.ironkeel("status").ok().says("ReadWriteMany, and a local volume is on one node");
    lab.kubectl("delete pod/data pvc/data pvc/shared").ok();
    await_value(lab, &format!("pv {volume} --ignore-not-found"), "");
    assert_eq!(lab.exec("w1", "ls -A").arg(FOLDER).out(), "");
    lab.exec("w1", "test -e /etc/passwd").ok();
    for verb in ["create", "patch", "delete"] {
        let asked = lab.kubectl("auth can-i --as=w1 --as-group=ironkeel:network").words(verb);
        asked.arg("persistentvolumes").exits(1).says("no");
    }
}

fn class(lab: &Lab, name: &str, is_default: bool) {
    let marks = json!({"storageclass.kubernetes.io/is-default-class": is_default.to_string()});
    lab.create(&json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": name, "annotations": marks},
        "provisioner": "ironkeel/local", "reclaimPolicy": "Retain", "volumeBindingMode": "WaitForFirstConsumer",
    }));
}

pub fn a_retained_or_lost_folder_is_never_replaced(lab: &Lab) {
    class(lab, "kept", false);
    claim(lab, "kept", Some("kept"), "ReadWriteOnce");
    let volume = fill(lab, "kept");
    lab.kubectl("delete pod/kept pvc/kept").ok();
    await_value(lab, &format!("pv {volume} -o jsonpath={{.status.phase}}"), "Released");
    lab.sh("w1", &format!("mv {FOLDER}/{volume} /root/aside")).ok();
    eventually("the directory is missed", PATIENCE, || {
        let said = lab.ironkeel("status").run();
        require(said.mentions(&format!("{FOLDER}/{volume} is gone")), said)
    });
    lab.sh("w1", &format!("test ! -e {FOLDER}/{volume}; mv /root/aside {FOLDER}/{volume}")).ok();

    // A path from the API is no reason to delete anything.
    let mut forged = lab.get(&format!("pv {volume}"));
    forged["metadata"] = json!({"name": "pvc-forged", "labels": forged["metadata"]["labels"], "annotations": forged["metadata"]["annotations"]});
    (forged["spec"]["local"]["path"], forged["spec"]["persistentVolumeReclaimPolicy"]) =
        (json!("/root/precious"), json!("Delete"));
    lab.write("w1", "/root/precious/file", "kept");
    lab.create(&forged);
    eventually("the path is refused", PATIENCE, || {
        let said = lab.ironkeel("status").run();
        require(said.mentions("/root/precious is not in"), said)
    });
    assert_eq!(lab.read("w1", "/root/precious/file"), "kept");
    assert_eq!(lab.read("w1", &format!("{FOLDER}/{volume}/file")), "kept\n");
    lab.kubectl("delete pv pvc-forged").ok();
}

pub fn another_default_class_comes_first(lab: &Lab) {
    let mark = r"storageclass ironkeel-local -o jsonpath={.metadata.annotations.storageclass\.kubernetes\.io/is-default-class}";
    class(lab, "other", true);
    await_value(lab, mark, "");
    lab.ironkeel("plan --exit-code").ok();
    lab.kubectl("delete storageclass other").ok();
    await_value(lab, mark, "true");
}

/// With a stand-in for Rook: its kind, and the status that it writes.
pub fn a_drain_waits_for_ceph(lab: &Lab) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    lab.create(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "cephclusters.ceph.rook.io"},
        "spec": {"group": "ceph.rook.io", "scope": "Namespaced", "names": {"kind": "CephCluster", "plural": "cephclusters"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}]},
    }));
    lab.kubectl("wait --for=condition=established crd/cephclusters.ceph.rook.io").ok();
    let status = json!({"ceph": {"health": "HEALTH_WARN", "details": {"PG_DEGRADED": {}}}});
    lab.create(&json!({"apiVersion": "ceph.rook.io/v1", "kind": "CephCluster", "metadata": {"name": "main"}, "status": status}));
    lab.ironkeel("status").ok().says("PG_DEGRADED");
    lab.add_section("rollout: {drainTimeout: 3s}");
    let reboot = || lab.ironkeel("node reboot w1 --yes --allow-bare-pod-loss");
    reboot().exits(1).says("Ceph").says("PG_DEGRADED");
    assert!(lab.get("node w1")["spec"]["unschedulable"].is_null());
    remove_section(lab, "rollout");
    lab.kubectl("patch cephcluster main --type=merge -p")
        .arg(r#"{"status": {"ceph": {"health": "HEALTH_OK"}}}"#)
        .ok();
    reboot().ok();
    lab.await_health();
}

pub fn a_removal_is_refused_and_reset_keeps_them(lab: &Lab) {
    claim(lab, "last", None, "ReadWriteOnce");
    let (volume, file) = (fill(lab, "last"), lab.file());
    lab.remove_node("w1");
    lab.edit("nodes: [w1]", "nodes: [cp1]");
    lab.apply()
        .words("--prune --allow-bare-pod-loss")
        .exits(1)
        .says(&volume)
        .says("--allow-local-volume-loss");
    lab.set_file(&file);
    lab.ironkeel("reset --yes").ok().says(&format!("but for the local volumes in {FOLDER} on w1"));
    assert_eq!(lab.read("w1", &format!("{FOLDER}/{volume}/file")), "kept\n");
}
