//! The wizard on a file that exists. No machine is contacted.

use std::fs;

use super::{MARKUP, VERDICT, assert_no_markup};
use crate::harness::{Browser, IRONKEEL, PATIENCE, Run, Served, eventually, require};

pub const FILE: &str = "# Ours.
apiVersion: ironkeel/v1
name: prod   # as in the wiki
kubernetes:
  version: 1.33.4
  kubelet: {config: {maxPods: 200}}
nodes:
  # Rack 7.
  - name: cp1
    address: 203.0.113.11  # the old one
    roles: [controller, worker]
";

#[test]
fn it_keeps_what_it_does_not_know_and_overwrites_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("cluster.yaml");
    let (page, browser) =
        (Served::by(Run::new(IRONKEEL).bare_env().in_dir(&dir).arg("ui")), Browser::start());
    browser.open(&format!("{}#overview", page.url));
    browser.await_text("h1", "There is no cluster yet");
    browser.audit("empty");
    fs::write(&file, FILE).unwrap();
    browser.open(&format!("{}#design", page.url));

    browser.enter("Kubernetes version", "1.34");
    browser.await_text("[aria-invalid=true] + .errors", "1.34");
    browser.append("Kubernetes version", ".3");
    browser.press("Machines");
    browser.enter("Labels", &format!("note={MARKUP}"));
    browser.await_text("[data-key='nodes.0.labels'] + .errors", MARKUP);
    browser.await_text("#yaml", MARKUP);
    assert_no_markup(&browser);
    browser.audit("machines");
    browser.enter("Labels", "");
    browser.enter("Address", "203.0.113.12");
    browser.await_text("#yaml", "203.0.113.12  # the old one");

    browser.press("Add a machine");
    browser.await_text(".errors", "an empty value is not an IP address");
    browser.press("Remove machine 2");
    eventually("the focus moves on", PATIENCE, || {
        let focused = browser.text(":focus");
        require(focused == "Add a machine", focused)
    });

    browser.reload();
    browser.await_text(VERDICT, "Not saved");
    assert_eq!(fs::read_to_string(&file).unwrap(), FILE);
    browser.press("Save");
    browser.await_text(VERDICT, "Saved");
    let wanted = FILE.replace("1.33.4", "1.34.3").replace("113.11", "113.12");
    assert_eq!(fs::read_to_string(&file).unwrap(), wanted);

    let sheet = dir.path().join("machines.csv");
    fs::write(&sheet, "Name;IP;MAC;Role\nw1;203.0.113.21;02-00-5E-00-53-01;worker\n").unwrap();
    browser.press("Paste or import");
    browser.append("Or read them from a file", &sheet.display().to_string());
    browser.await_text("dialog textarea", "w1;");
    browser.press("Add them");
    browser.await_text("#yaml", "name: w1");
    browser.press("OS");
    browser.enter("Disk size", "<1TB");
    browser.await_text(".errors", "profile");
    browser.append("System", "Flatcar");
    browser.enter("Release", "4593.2.5");
    browser.enter("Interface of this machine", "eth1");
    browser.enter("Public key files", "id.pub");
    browser.enter("Gateway", "203.0.113.1");
    browser.await_text("#yaml", "gateway: 203.0.113.1}");
    browser.audit("system");
    browser.press("Cluster");
    browser.enter("SSH user", "core");
    browser.press("Review");
    browser.await_text(".verdict", "1 control plane node and 2 workers");

    let theirs = format!("{wanted}# Someone else's.\n");
    fs::write(&file, &theirs).unwrap();
    browser.press("Save");
    browser.await_text("dialog", "has changed on disk");
    assert_eq!(fs::read_to_string(&file).unwrap(), theirs);
    browser.await_text("dialog", "Discard changes");
    browser.press("Close");
    browser.await_text(".notice", "has changed on disk");
    browser.press("Discard changes");
    browser.press("Discard");
    browser.await_text("#yaml", "Someone else's");
    drop(page);
    browser.await_text("#offline", "does not answer");
    browser.audit("offline");
}
