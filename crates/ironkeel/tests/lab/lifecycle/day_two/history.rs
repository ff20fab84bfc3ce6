//! The history of runs.

use serde_json::Value;

use super::shell;
use crate::harness::{Lab, PATIENCE, Run, eventually, items, require, text};

pub fn runs(lab: &Lab, command: &str) -> Vec<Value> {
    let listed = lab.ironkeel("history -o json").ok().json();
    items(&listed["runs"]).iter().filter(|it| it["command"] == command).cloned().collect()
}

pub fn a_run_has_its_operator_its_commit_and_its_diff(lab: &Lab) {
    let old = lab.file();
    lab.set_node("w1", "roles: [worker], labels: {rack: a}");
    let commit = "git init -q; git add cluster.yaml; git -c user.name=a -c user.email=a@example.test commit -qm a; git rev-parse HEAD";
    let commit = shell(lab, commit).out();
    lab.apply().env("IRONKEEL_USER", "ana").ok();
    lab.apply().ok().says("Nothing to change");
    let [install, change] = &runs(lab, "apply")[..] else { panic!("{:#?}", runs(lab, "apply")) };
    assert!(install["outcome"] == "succeeded" && change["user"] == "ana", "{change}");
    let digest = shell(lab, "sha256sum cluster.yaml | cut -c-64").out();
    let shown = lab.ironkeel("history").arg(text(&change["id"])).ok();
    shown
        .says(&format!("{commit}\n"))
        .says(&digest)
        .says("+    rack: a")
        .says("w1: set the Node's labels");
    lab.sh("cp1", "grep '\"verb\":\"patch\"' /var/log/kubernetes/audit.log | grep -q '\"username\":\"ironkeel:operator:ana@'").ok();

    lab.ironkeel("plan").ok().never_says("applied before");
    let new = lab.file();
    lab.set_file(&format!("# An older checkout\n{old}"));
    lab.ironkeel("plan").ok().says("this file was applied before").says("by ana");
    lab.set_file(&new);

    lab.ironkeel("kubeconfig --user bo --group dev").ok();
    lab.ironkeel("certs list").ok().says("bo, in dev");
    eventually("the first backup is listed", PATIENCE, || {
        require(!runs(lab, "local backup").is_empty(), "")
    });

    let with_passphrase = |words: &str| {
        lab.ironkeel(words).env("IRONKEEL_BACKUP_PASSPHRASE", "a long one").in_dir(lab.scratch(""))
    };
    if crate::harness::is_thorough() {
        with_passphrase("backup create kept.age").ok();
        lab.exec("cp1", "rm -r /var/lib/ironkeel/history").ok();
        with_passphrase("restore --yes kept.age").ok();
        assert_eq!(runs(lab, "apply").last(), Some(change));
    }
}

pub fn a_failed_apply_outlives_its_controller(lab: &Lab) {
    let file = lab.file();
    lab.edit(
        "\nkubernetes:\n",
        "\nkubernetes:\n  apiServer: {extraArgs: {enable-admission-plugins: NoSuchPlugin}}\n",
    );
    lab.apply().env("IRONKEEL_USER", "ana").exits(1).says("kube-apiserver on cp1 will not start");
    lab.set_file(&file);
    lab.control("power cp1 off").ok();

    let home = lab.scratch("second home");
    std::fs::create_dir(&home).expect("room");
    let second = |words: &str| -> Run { lab.ironkeel(words).env("HOME", &home) };
    let listed = second("history -o json").ok().json();
    let failed = items(&listed["runs"])
        .iter()
        .find(|it| it["outcome"] == "failed" && it["command"] == "apply")
        .expect("the failed run");
    assert!(failed["user"] == "ana" && failed["started"].is_i64(), "{failed}");
    let shown = second("history").arg(text(&failed["id"])).ok();
    shown
        .says("+      - NoSuchPlugin")
        .says("cp1: restart kube-apiserver")
        .says("rolled back")
        .says("err=\"enable-admission-plugins");
    lab.control("power cp1 on").ok();
    lab.await_health();
    lab.apply().ok();
}
