//! The jobs of a running cluster, each from its button to its effect.

use serde_json::json;

use super::{VERDICT, await_end, begin, confirm, visit};
use crate::harness::{Browser, Lab, PATIENCE, eventually, require};

fn confirm_by_name(browser: &Browser, what: &str) {
    let question = format!("Type the cluster's name to {what}:");
    browser.await_text_within(".question", &question, PATIENCE);
    browser.press("Confirm");
    browser.await_text("dialog", "that is not lab");
    browser.press("Close");
    browser.enter(&question, "lab");
    browser.audit("by-name");
    browser.press("Confirm");
    await_end(browser, "Done");
}

pub fn logs_and_usage_are_live(lab: &Lab) {
    let (_page, browser) = visit(lab);
    ["w1", "Log of kubelet"].iter().for_each(|name| browser.press(name));
    for word in ["first", "second"] {
        let entry = format!("MESSAGE=the {word} line\nOBJECT_SYSTEMD_UNIT=kubelet.service\n");
        lab.sh("w1", "logger --journald; journalctl --sync").input(entry).ok();
        browser.await_text(".log", &format!("the {word} line"));
    }
    browser.press("Close");
    let lines = "return document.querySelectorAll('.usage path[d*=L]').length";
    eventually("each machine has two lines", PATIENCE, || {
        require(browser.script(lines) == json!(8), browser.text("#machines"))
    });
    let used = lab
        .sh("w1", "awk '/^MemTotal/ {t=$2} /^MemAvail/ {print int(100 - 100*$2/t)}' /proc/meminfo");
    let used: u32 = used.out().parse().expect("a number");
    let shown = browser.text("tr:last-child .usage span:last-child");
    let percent: u32 =
        shown.trim_matches(|it: char| !it.is_ascii_digit()).parse().expect("a number");
    assert!(percent.abs_diff(used) <= 5, "{shown}, and not {used}");
    browser.audit("usage");
}

pub fn load_balancers_are_set_and_listed(lab: &Lab) {
    let (_page, browser) = visit(lab);
    ["Design", "Network"].iter().for_each(|name| browser.press(name));
    browser.enter("LoadBalancer addresses", "198.51.100.240-198.51.100.241");
    browser.press("Save");
    browser.await_text(VERDICT, "Saved");
    // What is saved and not yet applied is no fault.
    browser.press("Overview");
    browser.await_text("#drift", "ConfigMap/ironkeel-load-balancer");
    assert!(!browser.text("#findings").contains("load-balancer.key"), "{}", browser.text("main"));
    assert_eq!(browser.text(VERDICT), "Healthy", "{}", browser.text("main"));
    browser.press("Review and apply");
    confirm(&browser, "ConfigMap/ironkeel-load-balancer");
    lab.kubectl("create service loadbalancer shop --tcp=80").ok();
    browser.press("Overview");
    browser.await_text("#load-balancers", "default/shop\t198.51.100.240\tw1");
    browser.audit("load-balancers");
    lab.kubectl("delete service shop").ok();
}

pub fn a_patch_is_in_the_history_with_its_log(lab: &Lab) {
    let (_page, browser) = visit(lab);
    browser.press("Patch machines");
    ["cp1", "cp2"].iter().for_each(|name| browser.tick(name));
    browser.enter("Shell command", "echo 'a b' > /var/tmp/patched");
    browser.audit("patch");
    browser.press("Show the plan");
    confirm(&browser, "w1");
    let patched =
        ["cp1", "cp2", "cp3", "w1"].map(|it| lab.exec(it, "cat /var/tmp/patched").attempt().ok());
    assert_eq!(patched.each_ref().map(|it| it.as_deref()), [None, None, Some("a b"), Some("a b")]);

    browser.press("History");
    browser.await_text("#runs tbody tr:first-child", "node patch\tSucceeded");
    browser.audit("history");
    browser.press("node patch");
    browser.await_text("dialog [aria-label=Log]", "uncordon");
    browser.audit("past-run");
}

pub fn a_backup_is_restored(lab: &Lab) {
    let (_page, browser) = visit(lab);
    let create = lab.ironkeel("backup create").arg(lab.dir().join("before.tar.age"));
    create.env("IRONKEEL_BACKUP_PASSPHRASE", "open sesame").ok();
    lab.kubectl("create configmap later").ok();
    for passphrase in ["", "open sesame"] {
        begin(&browser, &["Restore"]);
        browser.append("Backup", "before.tar.age");
        browser.enter("Passphrase", passphrase);
        browser.audit("restore");
        browser.press("Try the backup");
        if passphrase.is_empty() {
            browser.await_text(".finding", "“Passphrase” is empty");
        }
    }
    confirm_by_name(&browser, "restore it");
    lab.kubectl("get configmap later").fails().says("NotFound");
}

pub fn a_key_is_rotated(lab: &Lab) {
    let (_page, browser) = visit(lab);
    let authority = || lab.read("cp2", ironkeel_core::model::layout::FRONT_PROXY_TRUST);
    let before = authority();
    browser.press("Rotate keys");
    browser.append("Keys", "The front");
    browser.audit("rotate");
    browser.press("Show the plan");
    browser.await_text(".question", "lab");
    browser.press("Confirm");
    await_end(&browser, "Done");
    assert!(!authority().contains(before.trim()));
}

pub fn the_site_goes_off_and_comes_back(lab: &Lab) {
    let (_page, browser) = visit(lab);
    browser.press("Shut down");
    confirm_by_name(&browser, "shut it down");
    lab.kubectl("get nodes --request-timeout=3s").fails();
    browser.press("Overview");
    browser.await_text(VERDICT, "Unknown");
    begin(&browser, &["Start", "Start the cluster"]);
    browser.await_text("#outcome", "Switch them on");
    for host in ["cp1", "cp2", "cp3", "w1"] {
        lab.control(&format!("power {host} on")).ok();
    }
    await_end(&browser, "Done");
    assert_eq!(lab.ready_nodes().len(), 4);
}
