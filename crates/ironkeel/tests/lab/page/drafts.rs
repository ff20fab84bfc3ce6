//! The wizard's draft under pastes, slow replies, restarts and other tabs. No machine is contacted.

use std::fs;

use serde_json::json;
use tempfile::TempDir;

use super::VERDICT;
use crate::harness::{Browser, IRONKEEL, PATIENCE, Run, Served, eventually, require};

const THREE: &str = "apiVersion: ironkeel/v1
name: prod
kubernetes: {version: 1.33.4}
nodes:
  - name: cp1
    address: 203.0.113.11
    roles: [controller, worker]
    labels:
      rack: a  # by the door
      disk: ssd  # new
  - {name: cp2, address: 203.0.113.12, roles: [controller]}
  - {name: cp3, address: 203.0.113.13, roles: [controller]}
  - {name: w1, address: 203.0.113.21, roles: [worker]}
";

fn serve(dir: &TempDir) -> Served {
    Served::by(Run::new(IRONKEEL).bare_env().in_dir(dir).arg("ui"))
}

fn design(file: Option<&str>) -> (TempDir, Served, Browser) {
    let dir = tempfile::tempdir().expect("a directory");
    if let Some(text) = file {
        fs::write(dir.path().join("cluster.yaml"), text).expect("room");
    }
    let (page, browser) = (serve(&dir), Browser::start());
    browser.open(&format!("{}#design", page.url));
    browser.await_text("#yaml", "apiVersion");
    (dir, page, browser)
}

#[track_caller]
fn await_yaml(browser: &Browser, wanted: &str) {
    eventually("the YAML is as wanted", PATIENCE, || {
        let text = browser.text("#yaml");
        require(text == wanted, text)
    });
}

fn paste(browser: &Browser, text: &str) {
    browser.press("Paste or import");
    browser.enter("Machines", text);
    browser.press("Add them");
}

#[test]
fn pastes_add_up_and_overwrite_nothing_that_was_typed() {
    let (dir, _page, browser) = design(None);
    browser.enter("Kubernetes version", "1.33.4");
    browser.enter("SSH user", "me");
    browser.press("Network");
    browser.enter("Pod CIDR", "10.8.0.0/16");
    browser.press("Machines");
    paste(&browser, "name,ip,role\nw1,203.0.113.21,worker");
    browser.await_text("#yaml", "name: w1");
    browser.press("Remove w1");
    paste(
        &browser,
        "[kube_node]\nw2 ip=203.0.113.22\n\
         [all:vars]\nansible_user=ops\nkube_version=1.32.3\nkube_pods_subnet=10.9.0.0/16",
    );
    for kept in ["kubernetes.version 1.33.4", "ssh.user me", "network.podSubnet 10.8.0.0/16"] {
        browser.await_text(".notice", &format!("kept {kept}"));
    }
    paste(&browser, "name,ip,role\ncp1,203.0.113.11,controller\ncp2,203.0.113.12,controller");
    browser.await_text("#yaml", "name: cp2");
    paste(
        &browser,
        "[kube_control_plane]\ncp3 ip=203.0.113.13\n[etcd:children]\nkube_control_plane",
    );
    browser.await_text("#yaml", "name: cp3");
    browser.press("Save");
    browser.await_text(VERDICT, "Saved");
    let saved = fs::read_to_string(dir.path().join("cluster.yaml")).unwrap();
    let cluster = ironkeel_core::config::parse(&saved).cluster.unwrap();
    let members = cluster.with_role(ironkeel_core::model::Role::Etcd).map(|it| &it.name);
    assert_eq!(Vec::from_iter(members), ["cp1", "cp2", "cp3"], "{saved}");
    assert!(["1.33.4", "10.8.0.0/16"].iter().all(|it| saved.contains(it)), "{saved}");
}

#[test]
fn slow_replies_remove_the_right_machines_and_lose_no_typing() {
    let (_dir, _page, browser) = design(Some(THREE));
    browser.press("Machines");
    browser.delay_replies(1500);
    browser.press("Remove cp2");
    browser.press("Remove cp3");
    let kept = THREE.lines().filter(|it| !it.contains("cp2") && !it.contains("cp3"));
    let mut wanted = String::from_iter(kept.map(|it| format!("{it}\n")));
    await_yaml(&browser, &wanted);

    browser.delay_replies(150);
    browser.enter("Address", "203.0.113.121");
    browser.press("Cluster");
    browser.append("Cluster name", "uction-");
    browser.press("Machines");
    browser.press("Cluster");
    browser.append("Cluster name", "east");
    browser.append("YAML", "# Typed last.");
    wanted =
        wanted.replace("113.21", "113.121").replace("prod", "production-east") + "# Typed last.";
    await_yaml(&browser, &wanted);
}

#[test]
fn a_draft_outlives_the_server_and_is_shared_by_tabs() {
    let (dir, page, browser) = design(Some(THREE));
    browser.enter("Cluster name", "east");
    browser.await_text("#yaml", "name: east");
    drop(page);
    let (page, second) = (serve(&dir), Browser::start());
    [&browser, &second].iter().for_each(|it| it.open(&format!("{}#design", page.url)));
    second.enter("Kubernetes version", "1.34.3");
    browser.await_text("#yaml", "1.34.3");
    browser.append("Cluster name", "-2");
    await_yaml(&second, &THREE.replace("prod", "east-2").replace("1.33.4", "1.34.3"));
    assert_eq!(fs::read_to_string(dir.path().join("cluster.yaml")).unwrap(), THREE);
    second.press("Save");
    browser.await_text(VERDICT, "Saved");
    assert_eq!(dir.path().read_dir().unwrap().count(), 1);
}

#[test]
fn a_choice_can_be_undone_and_labels_keep_their_comments() {
    let (_dir, _page, browser) = design(Some(THREE));
    browser.press("OS");
    browser.append("System", "Flatcar");
    browser.enter("Release", "4593.2.5");
    browser.await_text("#yaml", "4593.2.5");
    browser.append("System", "\u{e011}");
    await_yaml(&browser, THREE);
    browser.enter("Release", "1");
    browser.await_text("#yaml", "profiles");
    browser.enter("Release", "");
    await_yaml(&browser, THREE);
    assert_eq!(browser.text(".error"), "");

    browser.press("Machines");
    ["w1", "cp3", "cp2"].iter().for_each(|name| browser.press(&format!("Remove {name}")));
    eventually("one machine is left", PATIENCE, || {
        require(!browser.text("#yaml").contains("cp2"), "")
    });
    browser.append("Labels", ", zone=b");
    browser.await_text(
        "#yaml",
        "      rack: a  # by the door\n      disk: ssd  # new\n      zone: b\n",
    );
}

#[test]
fn nothing_is_red_before_typing_and_back_stays_in_the_wizard() {
    let (_dir, _page, browser) = design(None);
    let red = || browser.text(".error, .bad, [aria-invalid=true]");
    assert_eq!(red(), "");
    browser.audit("new");
    browser.press("Next");
    browser.press("Add a machine");
    browser.await_text(".machine", "Address");
    assert_eq!(red(), "");
    browser.enter("Address", "203.0.113");
    browser.await_text("#yaml", "address: 203.0.113");
    browser.await_text(".steps", "1 error");

    let cited = browser.text(".source .finding.error strong");
    let line: usize = cited["Line ".len()..cited.find(':').unwrap()].parse().unwrap();
    let yaml = browser.text("#yaml");
    assert!(yaml.lines().nth(line - 1).unwrap().contains("203.0.113"), "{cited}\n{yaml}");
    assert_eq!(browser.text(".numbers").lines().nth(line - 1), Some(&*line.to_string()));
    let heights = "return ['#yaml', '.numbers'].map(it => getComputedStyle(document.querySelector(it))) \
        .map(it => it.lineHeight + it.paddingTop).reduce((a, b) => a === b)";
    assert_eq!(browser.script(heights), json!(true));

    browser.press("Review");
    browser.await_text(".steps", "2 errors");
    for step in ["Machines", "Cluster"] {
        browser.back();
        browser.await_text(".steps [aria-current]", step);
    }
}
