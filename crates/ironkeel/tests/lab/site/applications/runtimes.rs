//! containerd's runtime handlers and drop-ins.

use serde_json::json;

use crate::harness::{Lab, Pod};
use crate::site::put;

/// It ends the line that has containerd's version.
pub const SETTINGS: &str = ", runtimes: [{name: crun, binary: /usr/bin/crun, nodes: [w1]}], dropIns: [{source: ../drop-in.toml}]}";
pub const DROP_IN: &str =
    "version = 2\n[plugins.'io.containerd.grpc.v1.cri']\nmax_container_log_line_size = 4096\n";
const CONFIG: &str = "/etc/ironkeel/containerd.toml";

pub fn a_pod_runs_under_crun(lab: &Lab) {
    let mut pod = Pod::manifest("crun", None);
    pod["spec"]["runtimeClassName"] = json!("crun");
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    lab.create(&pod);
    assert_eq!(lab.await_pod("crun").node, "w1");
    let id =
        lab.kubectl("get pod crun -o jsonpath={.status.containerStatuses[0].containerID}").out();
    let bundle = "/run/containerd/io.containerd.runtime.v2.task/k8s.io";
    assert_eq!(
        lab.read("w1", &format!("{bundle}/{}/runtime", id.replace("containerd://", ""))),
        "/usr/bin/crun"
    );
    let other = lab.read("cp1", CONFIG);
    assert!(
        other.contains("line_size = 4096")
            && other.contains("SystemdCgroup")
            && !other.contains("crun"),
        "{other}"
    );
}

pub fn a_bad_drop_in_is_rolled_back(lab: &Lab) {
    let apply = || lab.apply().arg("--allow-bare-pod-loss");
    let before = lab.read("cp1", CONFIG);
    put(
        lab,
        "drop-in.toml",
        "[plugins.'io.containerd.grpc.v1.cri'.containerd]\ndefault_runtime_name = 'absent'\n",
    );
    apply().exits(1).says("absent");
    assert!(lab.read("cp1", CONFIG) == before && !lab.read("w1", CONFIG).contains("absent"));
    put(lab, "drop-in.toml", "version = 3\n");
    apply().exits(1).says("written for version 3");
    put(lab, "drop-in.toml", DROP_IN);
    lab.edit("/usr/bin/crun", "/usr/bin/absent");
    apply().exits(1).says("needs /usr/bin/absent");
    lab.edit("/usr/bin/absent", "/usr/bin/crun");
    apply().ok();
}
