//! The web page, in a browser.

mod actions;
mod drafts;
mod guards;
mod truth;
mod upkeep;
mod wizard;

use std::fs;
use std::time::Duration;

use serde_json::json;

use crate::harness::{Browser, Lab, PATIENCE, Served, VIP, checks, eventually, require};

const MARKUP: &str = "<img src=x onerror=alert(1)><b>bold</b>";
const VERDICT: &str = ".title .badge";

#[test]
fn from_no_file_to_a_cluster_that_loses_a_controller() {
    let lab = Lab::hosts("--controllers 3 --workers 1");
    let page = Served::by(lab.ironkeel("ui"));
    from_no_file(&lab, &Browser::start(), &page);
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn the_same_in_firefox() {
    let lab = Lab::hosts("--controllers 3 --workers 1");
    let page = Served::by(lab.served("ui"));
    lab.network().run(|| from_no_file(&lab, &Browser::firefox(), &page));
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn three_controllers_behind_slow_replies() {
    let lab = Lab::hosts("--controllers 3 --workers 1 --spare 1");
    checks!(
        lab,
        truth::a_stopped_install_is_not_finished_and_goes_on,
        truth::a_plan_of_an_older_file_is_not_applied,
        truth::added_machines_are_shown_and_none_is_dropped,
        truth::a_stopped_removal_is_shown_and_finished,
        truth::an_old_reading_is_not_healthy,
        truth::a_manual_backup_shows,
        upkeep::logs_and_usage_are_live,
        upkeep::load_balancers_are_set_and_listed,
        upkeep::a_patch_is_in_the_history_with_its_log,
        upkeep::a_backup_is_restored,
        upkeep::a_key_is_rotated,
        upkeep::the_site_goes_off_and_comes_back,
        truth::a_node_that_is_off_or_wiped_is_never_ready,
    );
}

/// A server and a browser of its own, at the overview.
fn visit(lab: &Lab) -> (Served, Browser) {
    let (page, browser) = (Served::by(lab.ironkeel("ui")), Browser::start());
    browser.delay_replies(300);
    browser.open(&format!("{}#overview", page.url));
    (page, browser)
}

/// Each waits for the overview, which starts afresh after a run.
fn begin(browser: &Browser, presses: &[&str]) {
    browser.press("Overview");
    presses.iter().for_each(|name| browser.press(name));
}

#[track_caller]
fn confirm(browser: &Browser, in_plan: &str) {
    browser.await_text(".question", "Do this to lab?");
    browser.await_text("main", in_plan);
    browser.press("Confirm");
    await_end(browser, "Done");
}

fn from_no_file(lab: &Lab, browser: &Browser, page: &Served) {
    let own = lab.file();
    fs::remove_file(lab.cluster_file()).expect("the lab's file");
    browser.open(&page.url);
    design(lab, browser, &own);
    install(lab, browser, page);
    the_overview_has_it_all(browser);
    a_log_line_stays_text(lab, browser);
    a_power_loss_comes_and_goes(lab, browser);
}

/// What the lab's shared kernel needs is typed into the YAML, and the rest into fields.
fn design(lab: &Lab, browser: &Browser, own: &str) {
    let version = own.lines().find_map(|line| line.strip_prefix("  version: ")).expect("a version");
    let settings = own.split("\napi: ").next().and_then(|it| it.split("\nkubernetes:\n").nth(1));
    browser.enter(
        "YAML",
        &format!("apiVersion: ironkeel/v1\nkubernetes:\n{}\n", settings.expect("settings")),
    );
    browser.await_text(".errors", "name");
    browser.enter("Cluster name", "rack-7");
    browser.enter("Kubernetes version", version);
    browser.enter("SSH config file", "ssh_config");
    browser.press("Next");
    browser.press("Paste or import");
    browser.enter("Machines", "root@198.51.100.[11:13]");
    browser.press("Add them");
    browser.await_text("#yaml", "name: cp3");
    browser.press("Add a machine");
    browser.await_text(".machine:nth-of-type(4)", "Remove");
    browser.enter("Name", "w1");
    browser.enter("Address", lab.address("w1"));
    browser.enter("Labels", "rack=a7");
    browser.press("Next");
    browser.enter("API VIP", VIP);
    browser.press("Review");
    browser.await_text(".verdict", "3 control plane nodes and 4 workers");
}

fn install(lab: &Lab, browser: &Browser, page: &Served) {
    browser.press("Save, check and plan");
    browser.await_text(".question", "Do this to rack-7?");
    browser.audit("plan");
    lab.apply().exits(1).says("another run holds the cluster's lock");
    browser.press("Confirm");
    browser.await_text("#progress", "waiting for");
    // As when the tab is closed, and the URL opened again.
    browser.open(&page.url);
    browser.await_text("#progress", "cp3");
    browser.audit("progress");
    await_end(browser, "Done");
    assert_eq!(browser.text("#progress li .badge"), ["Ready"; 4].join("\n"));
    browser.audit("done");
    browser.press("Download kubeconfig");
    fs::copy(browser.downloaded("kubeconfig"), lab.dir().join("kubeconfig")).expect("room");
    assert_eq!(lab.ready_nodes(), lab.names(""));
}

#[track_caller]
fn await_end(browser: &Browser, wanted: &str) {
    let end = eventually("the run ends", Duration::from_secs(600), || {
        let state = browser.text(VERDICT);
        require(["Done", "Failed", "Cancelled", "Stopped"].contains(&&*state), browser.text("main"))
            .map(|()| state)
    });
    assert_eq!(end, wanted, "{}", browser.text("main"));
}

fn the_overview_has_it_all(browser: &Browser) {
    browser.press("Overview");
    browser.await_text("#drift", "Nothing to change.");
    assert_ne!(browser.text(VERDICT), "Not healthy", "{}", browser.text("main"));
    browser.await_text(VERDICT, "Healthy");
    let shown = browser.text("main");
    for part in [
        "4 of 4 healthy",
        "3 of 3 members",
        "1 more failure",
        " leads",
        "Held by cp",
        "rack=a7",
        "364d left",
    ] {
        assert!(shown.contains(part), "no {part:?} in\n{shown}");
    }
    browser.audit("overview");
}

fn a_log_line_stays_text(lab: &Lab, browser: &Browser) {
    let entry = format!("MESSAGE={MARKUP}\nOBJECT_SYSTEMD_UNIT=ironkeel-balancer.service\n");
    lab.sh("w1", "logger --journald; journalctl --sync").input(entry).ok();
    browser.press("w1");
    browser.press("Log of ironkeel-balancer");
    browser.await_text(".log", MARKUP);
    assert_no_markup(browser);
    browser.audit("log");
    browser.press("Close");
}

#[track_caller]
fn assert_no_markup(browser: &Browser) {
    assert_eq!(
        browser.script("return document.querySelectorAll('b, img[src=x]').length"),
        json!(0)
    );
}

fn a_power_loss_comes_and_goes(lab: &Lab, browser: &Browser) {
    browser.script("window.unreloaded = true");
    lab.control("power cp2 off").ok();
    browser.await_text("#machines tbody tr:first-child", "Unreachable");
    browser.await_text(".finding:first-child", "cannot reach cp2");
    browser.await_text(".tiles", "cp2 unknown");
    browser.await_text(".tiles", "Survives 0 more failures");
    assert_eq!(browser.text(VERDICT), "Not healthy");
    eprintln!("{}", browser.text("#findings"));
    browser.audit("power-loss");
    lab.control("power cp2 on").ok();
    eventually("the overview clears", PATIENCE, || {
        require(
            browser.text(VERDICT) == "Healthy" && !browser.text("main").contains("cp2 unknown"),
            browser.text("main"),
        )
    });
    assert_eq!(browser.text(".finding.error"), "");
    assert_eq!(browser.script("return window.unreloaded"), json!(true));
}
