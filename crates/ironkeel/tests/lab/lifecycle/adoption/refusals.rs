//! What is refused, with every file on the host as it was.

use serde_json::json;

use super::witness::{assert_same, files};
use crate::harness::Lab;

fn refused(lab: &Lab, command: &str, signs: &[&str]) {
    let (before, file) = (files(lab), lab.file());
    let ran = lab.ironkeel(command).exits(1);
    signs.iter().for_each(|sign| _ = ran.says(sign));
    assert_same(&before, &files(lab));
    assert_eq!(lab.file(), file);
}

pub fn other_commands_name_the_installer(lab: &Lab) {
    let file = lab.file();
    lab.set_file(&format!("{file}kubernetes: {{version: 1.33.4}}\nnodes:\n"));
    lab.set_node("cp1", "roles: [controller, worker]");
    for command in ["check", "apply --yes"] {
        refused(lab, command, &["cp1 is a node of a kubeadm cluster", "ironkeel adopt"]);
    }
    lab.remove_node("cp1");
    lab.set_node("spare1", "roles: [controller, worker]");
    for (name, path) in [
        ("k3s", "/var/lib/rancher/k3s/server/token"),
        ("RKE2", "/var/lib/rancher/rke2/agent/kubelet.kubeconfig"),
        ("k0s", "/var/lib/k0s/pki/ca.crt"),
    ] {
        lab.write("spare1", path, "");
        for command in ["apply --yes", "adopt spare1"] {
            refused(lab, command, &[&format!("adopting {name} is not supported")]);
        }
        lab.exec("spare1", "rm -rf /var/lib/rancher /var/lib/k0s").ok();
    }
    lab.set_file(&file);
}

const KMS: &str = "{apiVersion: apiserver.config.k8s.io/v1, kind: EncryptionConfiguration, resources: [{resources: [secrets], \
    providers: [{kms: {apiVersion: v2, name: vault, endpoint: unix:///run/kms.sock}}, {identity: {}}]}]}";

/// The kubelet is stopped meanwhile, so that the static pods do not follow their manifests.
pub fn what_cannot_be_carried(lab: &Lab) {
    lab.write("cp1", "/etc/kubernetes/pki/kms.yaml", KMS);
    lab.exec("cp1", "systemctl stop kubelet").ok();
    let (server, kubelet) =
        ("/etc/kubernetes/manifests/kube-apiserver.yaml", "/var/lib/kubelet/kubeadm-flags.env");
    for (path, change, signs) in [
        (
            server,
            "sed -i 's|allow-privileged=true|encryption-provider-config=/etc/kubernetes/pki/kms.yaml|'",
            ["a KMS provider", "put a local provider"],
        ),
        ("/etc/kubernetes/pki/ca.key", "rm", ["cannot sign", "ca.key is missing"]),
        (
            server,
            "sed -i s/:v1.33.4/:v1.24.17/",
            ["out of Ironkeel's range", "upgrade it with kubeadm"],
        ),
        (
            kubelet,
            "sed -i s,/containerd/containerd.sock,/crio/crio.sock,",
            ["crio.sock is not containerd", "move it to containerd"],
        ),
    ] {
        lab.sh("cp1", &format!("cp -p {path} /run/kept; {change} {path}")).ok();
        refused(lab, "adopt cp1", &signs);
        lab.exec("cp1", "cp -p /run/kept").arg(path).ok();
    }
    lab.exec("cp1", "ln -s /var/tmp /var/log/kubernetes").ok();
    let volumes = json!([{"name": "admin", "hostPath": {"path": "/etc/kubernetes/admin.conf"}}]);
    let mut pod = json!({"restartPolicy": "Never", "volumes": volumes, "containers": [{"name": "main", "image": "none.test/none:1"}]});
    let spec = json!({"schedule": "@daily", "suspend": true, "jobTemplate": {"spec": {"template": {"spec": pod}}}});
    lab.create(&json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "tidy"}, "spec": spec}));
    let job = |name: &str, pod: &serde_json::Value| json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": {"suspend": true, "template": {"spec": pod}}});
    lab.create(&job("once", &pod));
    pod["volumes"][0]["hostPath"]["path"] = json!("/etc/kubernetes/");
    lab.create(&job("audit", &pod));
    refused(
        lab,
        "adopt cp1",
        &[
            "is a symbolic link",
            "admin.conf is mounted by the CronJob default/tidy, the Job default/once",
        ],
    );
    lab.kubectl("delete cronjob/tidy job/once").ok();
    lab.sh("cp1", "rm /var/log/kubernetes /etc/kubernetes/pki/kms.yaml; systemctl start kubelet")
        .ok();
    super::witness::await_web(lab);
}

pub fn a_change_since_the_hosts_were_read(lab: &Lab) {
    lab.sh("cp1", "echo 'podPidsLimit: 4096' >>/var/lib/kubelet/config.yaml").ok();
    refused(lab, "apply --yes", &["has changed since `adopt` read the hosts"]);
    lab.ironkeel("adopt cp1").ok();
    assert!(lab.file().contains("podPidsLimit"), "{}", lab.file());
}

pub fn a_file_that_says_otherwise(lab: &Lab) {
    let file = lab.file();
    lab.edit("10.96.0.0/12", "10.96.0.0/16");
    refused(
        lab,
        "apply --yes",
        &[
            "`network.serviceSubnet` is 10.96.0.0/16 in the file, and the cluster runs with 10.96.0.0/12",
        ],
    );
    lab.set_file(&file);
}

pub fn an_undo_with_nothing_to_go_back_to(lab: &Lab) {
    lab.exec("cp1", "mv /usr/bin/kubelet /root/").ok();
    lab.ironkeel("adopt --undo --yes").exits(1).says("/usr/bin/kubelet is gone from cp1");
    lab.exec("cp1", "mv /root/kubelet /usr/bin/").ok();
    let mut proxy = lab.get("-n kube-system daemonset kube-proxy");
    lab.kubectl("-n kube-system delete daemonset kube-proxy").ok();
    lab.ironkeel("adopt --undo --yes").exits(1).says("kube-system/kube-proxy has been deleted");
    proxy["metadata"]["resourceVersion"].take();
    lab.create(&proxy);
}
