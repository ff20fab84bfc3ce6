//! kubeadm, as fast as its manual allows: the lab's own install, with ECDSA keys.

use ironkeel_lab::kubeadm::Kubeadm;
use serde_json::{Value, json};

use crate::harness::Lab;
use crate::hosts;

const ADMIN: &str = "export KUBECONFIG=/etc/kubernetes/admin.conf";

pub fn prepare(lab: &Lab, versions: &[&str]) -> Kubeadm {
    let mut kubeadm = Kubeadm::prepare(&lab.dir(), versions).expect("kubeadm's packages");
    let flags = |pairs: [(&str, &str); 2]| -> Value {
        json!({"extraArgs": pairs.map(|(name, value)| json!({"name": name, "value": value}))})
    };
    kubeadm.cluster["encryptionAlgorithm"] = json!("ECDSA-P256");
    // Ironkeel's own, so that both start as fast and stop as gracefully.
    kubeadm.cluster["controllerManager"] =
        flags([("kube-api-qps", "100"), ("kube-api-burst", "200")]);
    kubeadm.cluster["apiServer"] = flags([
        ("shutdown-delay-duration", "3s"),
        ("shutdown-watch-termination-grace-period", "2s"),
    ]);
    kubeadm
}

/// As the manual has it, less what Ironkeel does not do either: etcd, CoreDNS and certificates stay.
pub fn upgrade(kubeadm: &Kubeadm, lab: &Lab, version: &str) {
    const ONLY: &str = "--etcd-upgrade=false --certificate-renewal=false --ignore-preflight-errors=all --skip-phases=addon/coredns";
    let on = |host: &str, script: &str| {
        eprintln!("{script:.70} on {host}: {:.1?}", hosts::ssh(lab, host, script).ok().took)
    };
    let kubectl = |words: &str| on("cp1", &format!("{ADMIN}; kubectl {words}"));
    kubeadm.deliver(version).expect("the new packages");
    on("cp1", &format!("kubeadm upgrade apply v{version} --yes --force {ONLY}"));
    ["cp2", "cp3"].into_iter().for_each(|host| on(host, &format!("kubeadm upgrade node {ONLY}")));
    for host in lab.names("") {
        if host.starts_with('w') {
            on(host, "kubeadm upgrade node --ignore-preflight-errors=all");
        }
        // kubeadm's upgrade drops API requests, and `drain` gives up on one. An operator runs it again.
        let drain = format!("drain {host} --ignore-daemonsets");
        kubectl(&format!("{drain} || kubectl {drain}"));
        on(host, "mv /usr/bin/kubelet.new /usr/bin/kubelet; systemctl restart kubelet");
        kubectl(&format!(
            "wait node/{host} --timeout=120s --for=jsonpath='{{.status.nodeInfo.kubeletVersion}}'=$(kubelet --version | cut -d' ' -f2); \
                 kubectl wait node/{host} --timeout=120s --for=condition=Ready; kubectl uncordon {host}"
        ));
    }
    kubectl("-n kube-system rollout status daemonset/kube-proxy deployment/coredns --timeout=180s");
}
