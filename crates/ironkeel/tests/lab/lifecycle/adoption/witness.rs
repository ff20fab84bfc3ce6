//! What must be as it was, after an adoption, a refusal or an undo.

use std::collections::BTreeSet;

use ironkeel_lab::kubeadm::ADMIN_KUBECONFIG;

use super::NEW;
use crate::harness::{Lab, PATIENCE, eventually, items, require, text};

/// Every path but those that a running cluster writes, with its kind, mode, owner and content.
const LIST: &str = "cd /; each() { find . -xdev \\( -path ./var/log -o -path ./var/lib/containerd \
    -o -path ./var/lib/etcd/member -o -path ./var/lib/cni -o -path ./var/lib/kubelet/pods \
    -o -path ./var/lib/systemd -o -path ./var/lib/kubelet/device-plugins -o -path ./var/lib/kubelet/pod-resources \
    -o -name allocated_pods_state -o -name actuated_pods_state \\) -prune -o \"$@\"; }; \
    each -type d -printf '%p %m %U\\n' -o -printf '%p %y %m %U %s\\n'; \
    each -type f \\( -path './etc/*' -o -path './var/*' \\) -exec sha256sum {} +";

pub fn files(lab: &Lab) -> BTreeSet<String> {
    let of = |host| {
        Vec::from_iter(lab.sh(host, LIST).out().lines().map(|line| format!("{host}: {line}")))
    };
    let all = BTreeSet::from_iter(lab.names("").into_iter().flat_map(of));
    assert!(all.iter().any(|it| it.ends_with("/etc/kubernetes/kubelet.conf")));
    all
}

#[track_caller]
pub fn assert_same(before: &BTreeSet<String>, after: &BTreeSet<String>) {
    let [gone, new] = [before - after, after - before];
    assert!(gone.is_empty() && new.is_empty(), "gone: {gone:#?}\nnew: {new:#?}");
}

pub struct Before {
    containers: Vec<String>,
    nodes: Vec<String>,
    token: String,
}

fn containers(lab: &Lab) -> Vec<String> {
    let pods = lab.get("pods --selector=app=web");
    let statuses = items(&pods["items"]).iter().map(|pod| &pod["status"]["containerStatuses"][0]);
    statuses
        .map(|it| format!("{} {} {}", it["containerID"], it["restartCount"], it["state"]))
        .collect()
}

fn nodes(lab: &Lab) -> Vec<String> {
    let shape = |node: &serde_json::Value| {
        let meta = &node["metadata"];
        format!("{} {} {} {}", meta["name"], meta["uid"], meta["labels"]["rack"], node["spec"])
    };
    items(&lab.get("nodes")["items"]).iter().map(shape).collect()
}

/// By its name, from its own pod. An API server drops the first `exec` after its certificate has changed.
pub fn await_web(lab: &Lab) {
    let fetch = "exec deployment/web -- /bin/busybox timeout 5 /bin/busybox wget -qO- http://web/";
    assert_eq!(
        eventually("the application answers", PATIENCE, || lab.kubectl(fetch).attempt()),
        "web"
    );
}

impl Before {
    pub fn note(lab: &Lab) -> Self {
        lab.kubectl("label nodes --all --overwrite rack=a").ok();
        let read = "exec deployment/web -- /bin/busybox cat /var/run/secrets/kubernetes.io/serviceaccount/token";
        let token = eventually("the pod shows its token", PATIENCE, || lab.kubectl(read).attempt());
        let nodes = eventually("no Node has the taints of its start", PATIENCE, || {
            let nodes = nodes(lab);
            require(!nodes.concat().contains("node.kubernetes.io/"), nodes.concat()).map(|_| nodes)
        });
        Self { containers: containers(lab), nodes, token }
    }

    /// The lab's kubeconfig is still kubeadm's `admin.conf`.
    pub fn assert_adopted(&self, lab: &Lab) {
        lab.ironkeel("plan --exit-code").ok();
        lab.ironkeel("status").ok();
        lab.kubectl("auth whoami").ok().says("kubeadm:cluster-admins");
        assert_eq!((&containers(lab), &nodes(lab)), (&self.containers, &self.nodes));
        assert_eq!(lab.get("secret keepsake")["data"]["word"], "YW5jaG9y");
        let review = serde_json::json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": {"token": self.token}});
        let answer = lab.kubectl("create -o json -f -").input(review.to_string()).ok().json();
        assert_eq!(answer["status"]["user"]["username"], "system:serviceaccount:default:default");
        lab.etcdctl("cp1", "get /registry/secrets/default/keepsake")
            .ok()
            .says("k8s:enc:secretbox:");
        lab.sh(
            "cp1",
            "tar -tzf /var/lib/ironkeel/backups/$(ls /var/lib/ironkeel/backups | head -1)",
        )
        .ok()
        .says("etcd.db");
        eventually("kubeadm's pods are gone", PATIENCE, || {
            let pods = lab.kubectl("get pods -n kube-system -o name").out();
            require(!pods.contains("/kube-") && !pods.contains("/etcd"), pods)
        });
        eventually("`doctor` finds no error", PATIENCE, || lab.ironkeel("doctor").attempt());
        await_web(lab);
    }
}

pub fn assert_kubeadms(lab: &Lab) {
    let kubeadm = format!(
        "KUBECONFIG={ADMIN_KUBECONFIG} kubectl get --raw /readyz; kubeadm upgrade plan v{NEW}"
    );
    lab.on_network("kubectl -n kube-system rollout status daemonset/kube-proxy --timeout=170s")
        .ok();
    eventually("every pod is ready", PATIENCE, || {
        lab.kubectl("wait pods --all -A --for=condition=Ready --timeout=5s").attempt()
    });
    lab.sh("cp1", &kubeadm).ok().says("kubeadm upgrade apply");
    let nodes = items(&lab.get("nodes")["items"]).to_vec();
    assert_eq!(
        lab.ready_nodes(),
        Vec::from_iter(nodes.iter().map(|it| text(&it["metadata"]["name"])))
    );
    assert_eq!(
        lab.get("-n kube-system daemonset kube-proxy")["status"]["numberReady"],
        nodes.len()
    );
    assert_eq!(lab.get("secret keepsake")["data"]["word"], "YW5jaG9y");
    await_web(lab);
    lab.sh_on(
        &lab.names(""),
        "! ls -d /opt/ironkeel/*/* /var/lib/ironkeel /etc/ironkeel 2>/dev/null | grep .",
    );
    lab.ironkeel("adopt --undo --yes").ok().says("Nothing to undo");
}
