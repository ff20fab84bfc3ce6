//! `ssh`, `exec` and `logs`.

use serde_json::json;

use super::shell;
use crate::checks::mirror;
use crate::harness::{Lab, PATIENCE, eventually, require};

/// No package of the real one is to be had, so a script with its name says where it would connect.
pub fn put_a_crictl_into_the_mirror(lab: &Lab) {
    let folder =
        mirror::copy(lab).join("github.com/kubernetes-sigs/cri-tools/releases/download/v1.34.0");
    let pack = "mkdir -p \"$0\"; cd \"$0\"; printf '#!/bin/sh\\necho $CONTAINER_RUNTIME_ENDPOINT\\n' >crictl; chmod +x crictl
        name=crictl-v1.34.0-linux-amd64.tar.gz; tar -czf $name crictl; sha256sum $name >$name.sha256";
    shell(lab, pack).arg(&folder).ok();
    lab.set_line(mirror::KEY, &lab.scratch("mirror").display().to_string());
}

pub fn commands_and_logs_need_no_api(lab: &Lab) {
    lab.ironkeel("exec cp1 -- kubectl get nodes").ok().says("cp1 | w1 ");
    lab.ironkeel("exec --role worker -- ctr images list --quiet")
        .ok()
        .says("ironkeel.invalid/pause:1")
        .never_says("cp1");
    lab.ironkeel("exec w1 -- crictl ps").ok().says("unix:///run/containerd/containerd.sock");
    lab.exec("cp1", "systemctl stop kube-apiserver").ok();

    let words = ["two words", "$(id)", "", "it's", "*"];
    let echo = |start: &str| {
        words.iter().fold(lab.ironkeel(start).words("-- printf [%s]"), |run, it| run.arg(it))
    };
    let kept = "[two words][$(id)][][it's][*]";
    assert_eq!(echo("ssh w1").out(), kept);
    assert_eq!(echo("exec w1").out(), format!("w1 | {kept}"));
    let script = "echo out; echo err >&2; test -e /var/lib/etcd/member || exit 7";
    let ran = lab.ironkeel("exec --all -o json -- sh -c").arg(script).exits(1).json();
    let node = |name, status| json!({"name": name, "exitStatus": status, "stdout": "out\n", "stderr": "err\n"});
    assert_eq!(ran["nodes"], json!([node("cp1", 0), node("w1", 7)]));
    let leaves_a_child = lab.ironkeel("exec w1 -- sh -c").arg("sleep 600 & printf last");
    assert_eq!(leaves_a_child.out(), "w1 | last");
    lab.ironkeel("exec --all -- no-such-program").exits(1).says("Exit status: cp1 127, w1 127");

    lab.ironkeel("logs cp1 kube-apiserver --since 10m").ok().says("Stopped");
    lab.ironkeel("logs w1 kubelt").exits(1).says("it has no unit kubelt").says("kubelet");
    lab.ironkeel("logs w1 kubelet --since soon").exits(1).says("soon");
    let following = lab.ironkeel("logs cp1 kube-apiserver -f --since 1s").spawn();
    let readers =
        || lab.sh("cp1", "cat /proc/[0-9]*/comm 2>/dev/null | grep -c journalctl || true").out();
    eventually("it follows", PATIENCE, || require(readers() == "1", readers()));
    lab.exec("cp1", "systemctl start kube-apiserver").ok();
    eventually("it shows the start", PATIENCE, || {
        require(following.printed().contains("Started"), following.printed())
    });
    drop(following);
    eventually("it leaves nothing running", PATIENCE, || require(readers() == "0", readers()));
    lab.await_health();
}
