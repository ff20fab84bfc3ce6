//! Growing, shrinking, replacing and repairing, with data written beforehand.

use serde_json::json;

use crate::checks::changes::{assert_whole, write_data};
use crate::harness::{Lab, Pod, checks};

const THREE: [&str; 3] = ["cp1", "spare1", "spare2"];

#[test]
#[ignore = "slow: scripts/test --all"]
fn one_to_three_controllers_and_back() {
    let lab = Lab::cluster("--controllers 1 --workers 0 --spare 2");
    write_data(&lab);
    checks!(
        lab,
        a_worker_comes_and_goes_unnoticed,
        a_worker_and_a_spare_become_controllers,
        three_stopped_controllers_are_started,
        a_wiped_controller_is_replaced,
        a_dead_controller_is_pruned,
        a_pruned_host_that_returns_joins_afresh,
        two_controllers_leave,
    );
}

fn a_worker_comes_and_goes_unnoticed(lab: &Lab) {
    let before = lab.invocations();
    lab.set_node("spare1", "roles: [worker]");
    lab.apply().ok();
    assert_eq!(lab.ready_nodes(), ["cp1", "spare1"]);

    lab.remove_node("spare1");
    lab.apply().ok().says("spare1 is a member, and is not in the file");
    assert_eq!(lab.ready_nodes(), ["cp1", "spare1"]);

    lab.start_pod("bare", Some("spare1"));
    lab.apply()
        .arg("--prune")
        .exits(1)
        .says("default/bare")
        .says("--allow-bare-pod-loss")
        .says("Nothing was changed.");
    lab.apply().words("--prune --allow-bare-pod-loss").ok().never_says("could not clean");
    assert_eq!(lab.kubectl("get nodes --output=name").out(), "node/cp1");
    lab.sh("spare1", "! ls -d /opt/ironkeel || exit 1; ! ls -d /etc/kubernetes").ok();
    assert_eq!(lab.restarted_since(&before), [""; 0]);
    assert_whole(lab, &["cp1"]);
}

fn a_worker_and_a_spare_become_controllers(lab: &Lab) {
    lab.set_node("spare1", "roles: [worker]");
    lab.apply().ok();
    let before = lab.invocations();
    lab.set_node("spare1", "roles: [controller, worker]");
    lab.set_node("spare2", "roles: [controller]");
    lab.ironkeel("plan").ok().says("etcd goes from 1 member, which survives 0 failures, to 3 members, which survives 1 failure.");
    lab.apply().ok();
    let restarted = lab.restarted_since(&before);
    assert_eq!(
        restarted.iter().filter(|unit| unit.starts_with("cp1/")).collect::<Vec<_>>(),
        ["cp1/ironkeel-node.service"]
    );
    assert_whole(lab, &THREE);
}

fn three_stopped_controllers_are_started(lab: &Lab) {
    for host in THREE {
        lab.sh(host, "systemctl stop --no-block etcd kube-apiserver kube-controller-manager kube-scheduler; systemctl kill -s KILL etcd kube-apiserver || true").ok();
    }
    lab.apply().ok();
    assert_whole(lab, &THREE);
}

/// The founder, which is no more special than the others.
fn a_wiped_controller_is_replaced(lab: &Lab) {
    lab.control("wipe cp1").ok();
    lab.apply().exits(1).says("ironkeel node replace cp1");
    lab.sh("cp1", "test ! -e /var/lib/ironkeel").ok();
    lab.ironkeel("node replace cp1 --yes").ok();
    assert_eq!(lab.ready_nodes(), THREE);
    assert_whole(lab, &THREE);
}

fn a_dead_controller_is_pruned(lab: &Lab) {
    let mut pod = Pod::manifest("daemon", Some("spare2"));
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    let template = json!({"metadata": {"labels": {"app": "daemon"}}, "spec": pod["spec"]});
    lab.create(&json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "daemon"},
        "spec": {"selector": {"matchLabels": {"app": "daemon"}}, "template": template},
    }));
    lab.kubectl("rollout status daemonset/daemon --timeout=120s").ok();
    let orphan = lab.kubectl("get pods --selector=app=daemon --output=name").out();
    lab.control("power spare2 off").ok();
    let file = lab.file();
    lab.remove_node("spare1");
    lab.apply().arg("--prune").exits(1).says("which is no majority").says("Nothing was changed.");

    lab.set_file(&file);
    lab.remove_node("spare2");
    lab.apply()
        .arg("--prune")
        .ok()
        .says("could not clean the old disk of spare2: its certificates work until 20");
    assert_eq!(lab.kubectl("get nodes --output=name").out(), "node/cp1\nnode/spare1");
    lab.kubectl("get").arg(&orphan).fails().says("NotFound");
    lab.kubectl("delete daemonset daemon").ok();
    assert_whole(lab, &["cp1", "spare1"]);
}

fn a_pruned_host_that_returns_joins_afresh(lab: &Lab) {
    lab.control("power spare2 on").ok();
    lab.set_node("spare2", "roles: [controller]");
    lab.apply().ok();
    assert_whole(lab, &THREE);
}

fn two_controllers_leave(lab: &Lab) {
    lab.remove_node("spare2");
    lab.set_node("cp1", "roles: [worker]");
    lab.apply().arg("--prune").ok();
    assert_eq!(lab.ready_nodes(), ["cp1", "spare1"]);
    lab.sh("cp1", "for gone in /var/lib/etcd /var/lib/ironkeel/keyring.json /etc/kubernetes/pki/ca.key; do test ! -e $gone; done").ok();
    assert_whole(lab, &["spare1"]);
}
