//! Checks of what an operator does to a healthy cluster.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::harness::{Lab, Run};

pub fn a_second_apply_changes_nothing(lab: &Lab) {
    changes_nothing(lab, |words| lab.ironkeel(words));
}

pub fn an_empty_home_folder_is_enough(lab: &Lab) {
    let home = lab.scratch("second-home");
    fs::create_dir(&home).expect("a new directory");
    changes_nothing(lab, |words| lab.ironkeel(words).env("HOME", &home).in_dir(&home));
}

fn changes_nothing(lab: &Lab, ironkeel: impl Fn(&str) -> Run) {
    let before = lab.invocations();
    assert!(before.get("cp1/kubelet.service").is_some_and(|id| !id.is_empty()), "{before:?}");
    assert_eq!(ironkeel("plan --exit-code -o json").ok().json()["steps"], json!([]));
    // With nothing to do there is nothing to ask, so it needs no --yes.
    let applied = ironkeel("apply -o json").ok();
    let done = applied.events().pop().expect("an event");
    assert!(done["event"] == "done" && done["steps"] == 0, "{applied}");
    assert_eq!(lab.restarted_since(&before), [""; 0]);
}

pub fn merging_keeps_other_kubeconfig_entries(lab: &Lab) {
    let path = lab.scratch("home/.kube/config");
    let kubectl = |words: &str| lab.kubectl("--kubeconfig").arg(&path).words(words);
    kubectl("config set-cluster other --server=https://other.test").ok();
    kubectl("config set-credentials someone --token=kept").ok();
    kubectl("config set-context other --cluster=other --user=someone --namespace=theirs").ok();
    kubectl("config use-context other").ok();
    let other = || kubectl("config view --raw --minify --context=other").out();
    let before = other();

    // The second time replaces the first's entries.
    lab.ironkeel("kubeconfig --merge").ok();
    lab.ironkeel("kubeconfig --merge").ok();
    assert_eq!(other(), before);
    assert_eq!(kubectl("config get-contexts -o name").out(), "lab\nother");
    assert_eq!(kubectl("config current-context").out(), "lab");
    kubectl("get nodes").ok().says("cp1");
    assert_eq!(path.metadata().expect("the kubeconfig").permissions().mode() & 0o777, 0o600);
}

pub fn removed_images_are_loaded_again(lab: &Lab) {
    let images = |words| lab.exec("w1", "/opt/ironkeel/bin/ctr -n k8s.io images").words(words);
    let pause = "ironkeel.invalid/pause:1";
    // The node service would load it too, and could come first.
    lab.exec("w1", "systemctl stop ironkeel-node").ok();
    images("remove").arg(pause).ok();
    images("list -q").ok().never_says(pause);
    lab.apply().ok();
    images("list").arg(format!("name=={pause}")).ok().says("pinned=pinned");
    assert_eq!(lab.start_pod("after-image-loss", Some("w1")).node, "w1");
}
