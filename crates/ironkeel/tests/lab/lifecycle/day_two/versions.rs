//! `versions`, and the way back from a newer one.

use serde_json::json;

use super::CONTROLLERS;
use crate::checks::changes::assert_whole;
use crate::checks::mirror;
use crate::harness::{Lab, items, text};

const VERSION: &str = "  version: ";

pub fn are_listed_with_a_path(lab: &Lab) {
    let report = lab.ironkeel("versions -o json").ok().json();
    let [kubernetes, etcd, ..] = items(&report["programs"]) else { panic!("{report}") };
    assert_eq!(kubernetes["running"], json!({"1.34.3": ["cp1", "w1"]}));
    assert_eq!(etcd["available"], json!([mirror::newest(lab, "etcd-io/etcd")]));
    lab.ironkeel("versions")
        .ok()
        .says("kubernetes.version: 1.35.x")
        .says("is not supported with Kubernetes 1.34.3");
}

pub fn a_patch_release_steps_down(lab: &Lab) {
    let old = lab.line("etcd: ");
    lab.set_line("etcd: ", &format!("{{version: {}}}", mirror::newest(lab, "etcd-io/etcd")));
    lab.apply().ok();
    lab.set_line("etcd: ", &old);
    lab.apply().ok();
    for host in CONTROLLERS {
        let status = lab.etcdctl(host, "endpoint status --write-out=json").ok().json();
        assert!(old.contains(text(&status[0]["Status"]["version"])), "{status}");
    }
    assert_whole(lab, &CONTROLLERS);
}

pub fn a_minor_upgrade_is_undone(lab: &Lab) {
    lab.set_line(VERSION, "1.34.3");
    lab.apply().within(std::time::Duration::from_secs(900)).ok();
    lab.kubectl("create configmap later").ok();
    let listed = lab.ironkeel("backup list -o json").ok().json();
    let backup = items(&listed["backups"])
        .iter()
        .rfind(|it| it["kind"] == "before-upgrade")
        .expect("a backup");
    let restore = || lab.ironkeel("restore --yes").arg(text(&backup["location"]));

    lab.control("cut w2").ok();
    let refused = restore().run();
    lab.control("mend w2").ok();
    refused.says("w2 cannot go back").says("Nothing was changed");

    let restored = restore().ok();
    restored
        .says("Kubernetes goes back from 1.34.3 to 1.33.4")
        .says("Lost: every object")
        .says("`kubernetes.version: 1.33.4`");
    for node in items(&lab.get("nodes")["items"]) {
        assert_eq!(node["status"]["nodeInfo"]["kubeletVersion"], "v1.33.4");
    }
    lab.kubectl("get --raw /version").ok().says("v1.33.4");
    lab.kubectl("get configmap later").fails();
    lab.set_line(VERSION, "1.33.4");
    lab.ironkeel("plan --exit-code").ok().never_says("applied before");
    lab.ironkeel("verify").ok();
    assert_whole(lab, &CONTROLLERS);
}
