//! An adopted cluster goes through what any other does.

use super::{LIMIT, NEW, OLD};
use crate::harness::{Lab, PATIENCE, eventually, items};

pub fn the_life_cycle_works(lab: &Lab) {
    type Stage = fn(&Lab);
    let stages: [(&str, Stage); 6] = [
        ("a minor upgrade", upgrade),
        ("a rotation", rotate),
        ("a backup and a restore", restore),
        ("a new worker", add_a_worker),
        ("the built-in network", move_the_network),
        ("Ironkeel's containerd", move_the_runtime),
    ];
    for (name, stage) in stages {
        let started = std::time::Instant::now();
        stage(lab);
        lab.ironkeel("plan --exit-code").ok();
        lab.ironkeel("status").ok();
        assert_eq!(lab.get("secret keepsake")["data"]["word"], "YW5jaG9y");
        super::witness::await_web(lab);
        eprintln!("    {name}: {:.1?}", started.elapsed());
    }
    lab.ironkeel("verify").ok();
}

fn upgrade(lab: &Lab) {
    lab.edit(OLD, NEW);
    lab.apply().within(LIMIT).ok();
    for node in items(&lab.get("nodes")["items"]) {
        assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], format!("v{NEW}"));
    }
    lab.ironkeel("adopt --undo --yes").fails().says("cannot go back to kubeadm");
    lab.kubectl("get -n kube-system daemonset kube-proxy").fails().says("NotFound");
}

fn rotate(lab: &Lab) {
    lab.ironkeel("certs rotate all --yes").within(LIMIT).ok();
    lab.kubectl("get nodes").fails();
    lab.fetch_kubeconfig();
}

fn restore(lab: &Lab) {
    let in_scratch = |words: &str| {
        lab.ironkeel(words)
            .env("IRONKEEL_BACKUP_PASSPHRASE", "only for the lab")
            .in_dir(lab.scratch(""))
            .within(LIMIT)
            .ok()
    };
    in_scratch("backup create cluster.tar.age");
    lab.kubectl("create configmap too-late").ok();
    in_scratch("restore cluster.tar.age --yes");
    lab.kubectl("get configmap too-late").fails().says("NotFound");
}

fn add_a_worker(lab: &Lab) {
    lab.set_node("spare1", "roles: [worker]");
    lab.apply().within(LIMIT).ok();
    let pod = lab.start_pod("newcomer", Some("spare1"));
    eventually("the new node reaches the application", PATIENCE, || pod.fetch("web").attempt());
    lab.kubectl("delete pod newcomer").ok();
}

fn move_the_network(lab: &Lab) {
    lab.edit("  backend: none\n", "");
    lab.apply().within(LIMIT).ok();
    lab.sh("cp1", "ls /etc/cni/net.d | head -1").ok().says("ironkeel");
}

fn move_the_runtime(lab: &Lab) {
    lab.edit("runtime:\n  socket: /run/containerd/containerd.sock\n", "");
    lab.apply().within(LIMIT).ok();
    for node in lab.ready_nodes() {
        lab.sh(&node, "readlink /proc/$(systemctl show -P MainPID containerd)/exe")
            .ok()
            .says("/opt/ironkeel/");
    }
}
