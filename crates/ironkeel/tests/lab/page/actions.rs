//! Changes to a running cluster from the overview, and machines that ask to boot.

use std::fs;

use super::{MARKUP, VERDICT, assert_no_markup, await_end, begin, confirm};
use crate::harness::{BRIDGE, Browser, Lab, Served, text};

#[test]
#[ignore = "slow: scripts/test --all"]
fn each_has_a_plan_and_a_confirmation() {
    let lab = Lab::cluster("--controllers 1 --workers 1 --spare 1 --kubernetes 1.33.4");
    let (page, browser, before) = (Served::by(lab.ironkeel("ui")), Browser::start(), lab.file());
    browser.open(&page.url);

    for answer in ["Cancel", "Confirm"] {
        assert_eq!(lab.file(), before);
        begin(&browser, &["Add machines"]);
        browser.enter("Machines", &format!("name,address\nspare1,{}", lab.address("spare1")));
        browser.press("Show the plan");
        browser.await_text(".question", "Do this to lab?");
        assert_eq!(lab.file(), before);
        browser.press(answer);
        await_end(&browser, if answer == "Cancel" { "Cancelled" } else { "Done" });
    }
    assert_eq!(lab.ready_nodes(), ["cp1", "spare1", "w1"]);

    let boot = || lab.get("node w1")["status"]["nodeInfo"]["bootID"].clone();
    let first = boot();
    begin(&browser, &["w1", "Reboot", "Show the plan"]);
    confirm(&browser, "reboot");
    assert_ne!(boot(), first);

    begin(&browser, &["spare1", "Remove", "Show the plan"]);
    confirm(&browser, "drain");
    assert_eq!(
        (lab.ready_nodes(), lab.file()),
        (vec!["cp1".to_owned(), "w1".to_owned()], before.clone())
    );

    let certificate = || lab.read("cp1", &ironkeel_core::model::cert::Leaf::Apiserver.cert_path());
    let first = certificate();
    begin(&browser, &["Renew certificates"]);
    confirm(&browser, "certificate");
    assert_ne!(certificate(), first);

    begin(&browser, &["Back up"]);
    ["Passphrase", "Passphrase again"].iter().for_each(|label| browser.enter(label, "open sesame"));
    browser.audit("backup");
    browser.press("Back up now");
    browser.await_text("#outcome", "Wrote ");
    let said = browser.text("#outcome");
    let archive = said.split(' ').find(|word| word.ends_with(".tar.age")).expect("its path");
    lab.ironkeel("backup verify")
        .arg(archive)
        .env("IRONKEEL_BACKUP_PASSPHRASE", "open sesame")
        .ok();

    begin(&browser, &["Upgrade"]);
    browser.enter("Kubernetes version", "1.32.3");
    browser.press("Show the plan");
    browser.await_text("h1", "1.32.3");
    await_end(&browser, "Failed");
    assert_eq!(lab.file(), before);
    begin(&browser, &["Upgrade"]);
    browser.await_text("#versions", "1.34.3");
    browser.audit("versions");
    browser.press("1.34.3");
    browser.press("Show the plan");
    browser.await_text(".diff", "1.34.3");
    browser.audit("diffs");
    confirm(&browser, "restart");
    assert!(text(&lab.get("node w1")["status"]["nodeInfo"]["kubeletVersion"]).contains("1.34.3"));
    assert_eq!(lab.file(), before.replace("version: 1.33.4", "version: 1.34.3"));

    lab.exec("cp1", "systemctl stop kube-apiserver").ok();
    browser.press("Overview");
    browser.await_text(".finding:first-child", "kube-apiserver on cp1");
    browser.await_text("#drift", "start kube-apiserver");
    browser.audit("api-down");
    browser.press("Review and apply");
    confirm(&browser, "start kube-apiserver");
    browser.press("Overview");
    browser.await_text(VERDICT, "Healthy");
}

#[test]
fn a_discovered_machine_is_picked_and_stays_text() {
    let lab = Lab::hosts("--controllers 1 --workers 0");
    fs::remove_file(lab.cluster_file()).unwrap();
    let page = Served::by(lab.served("ui"));
    // The browser must be on the lab's network too, and so must the thread that drives it.
    lab.network().run(|| {
        let browser = Browser::start();
        browser.open(&page.url);
        browser.press("Next");
        browser.press("Discover");
        browser.enter("Interface of this machine", "ironkeel-lab");
        browser.await_text("dialog", "Switch the machines on");
        let ask = lab
            .on_network("curl --silent --fail --get --data mac=02:00:5e:00:53:09 --data-urlencode");
        ask.arg(format!("vendor={MARKUP}")).arg(format!("http://{BRIDGE}:8480/script")).ok();
        browser.await_text("#discovered", MARKUP);
        assert_no_markup(&browser);
        browser.audit("discover");
        browser.tick("02:00:5e:00:53:09");
        browser.press("Add the chosen");
        browser.await_text("#yaml", "mac: \"02:00:5e:00:53:09\"");
    });
}
