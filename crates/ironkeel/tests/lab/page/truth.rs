//! What the page says of runs that are stopped or overtaken, and of machines that go away.

use serde_json::json;

use super::{VERDICT, await_end, begin, confirm, visit};
use crate::harness::{Browser, Lab, PATIENCE, Run, eventually, require};

const ROWS: &str = "#progress li";

fn add(browser: &Browser, sheet: &str) {
    begin(browser, &["Add machines"]);
    browser.enter("Machines", &format!("name,address\n{sheet}"));
    browser.press("Show the plan");
}

pub fn a_stopped_install_is_not_finished_and_goes_on(lab: &Lab) {
    let (page, browser) = visit(lab);
    browser.press("Check and plan");
    browser.await_text(".question", "Do this to lab?");
    browser.press("Confirm");
    browser.await_text(ROWS, "waiting for");
    browser.press("Stop");
    // As from a second tab.
    Run::new("curl").bare_env().words("--silent --fail --data {}").arg(page.api("stop")).ok();
    browser.await_text(VERDICT, "Stopp");
    await_end(&browser, "Stopped");
    browser.audit("stopped");
    let (shown, rows) = (browser.text("main"), browser.text("#progress li .badge"));
    assert_eq!(rows, ["Not finished"; 5].join("\n"), "{shown}");
    assert!(!shown.contains("Ctrl-C") && !shown.contains("interrupted"), "{shown}");
    // A run that is killed leaves no outcome.
    assert!(lab.last_run_log().contains("ended, with the exit status 1"));
    browser.press("Run again");
    confirm(&browser, "w1");
    browser.press("History");
    browser.await_text("#runs", "apply\tStopped");
    lab.fetch_kubeconfig();
    assert_eq!(lab.ready_nodes(), ["cp1", "cp2", "cp3", "w1"]);
}

pub fn a_plan_of_an_older_file_is_not_applied(lab: &Lab) {
    let (_page, browser) = visit(lab);
    let rack = || lab.get("node w1")["metadata"]["labels"]["rack"].clone();
    let label = |value: &str| {
        ["Design", "Machines"].iter().for_each(|name| browser.press(name));
        browser.enter("Labels", &format!("rack={value}"));
    };
    label("wrong");
    ["Review", "Save, check and plan"].iter().for_each(|name| browser.press(name));
    browser.await_text(".question", "Do this to lab?");
    browser.delay_replies(1500);
    label("right");
    assert_eq!(browser.text(VERDICT), "Not saved");
    // The save is still on its way at the confirmation.
    ["Save", "Activity", "Confirm"].iter().for_each(|name| browser.press(name));
    await_end(&browser, "Cancelled");
    browser.delay_replies(300);
    browser.await_text(".finding", "has changed since this plan was made");
    assert_eq!(rack(), json!(null));
    browser.press("Run again");
    confirm(&browser, "right");
    assert_eq!(rack(), "right");

    // A member that has left only the file.
    let whole = lab.file();
    lab.remove_node("w1");
    let without = lab.file();
    add(&browser, &format!("w1,{}", lab.address("w1")));
    browser.await_text(".question", "?");
    assert_eq!(lab.file(), without);
    browser.press("Cancel");
    await_end(&browser, "Cancelled");
    assert_eq!(lab.file(), without);
    lab.set_file(&whole);
}

pub fn added_machines_are_shown_and_none_is_dropped(lab: &Lab) {
    let (_page, browser) = visit(lab);
    let (spare, taken) = (lab.address("spare1"), lab.address("w1"));
    add(&browser, &format!("spare1,{spare}\nw9,{taken}"));
    for part in ["w9", taken] {
        browser.await_text("dialog .finding", part);
    }
    browser.press("Cancel");
    add(&browser, &format!("spare1,{spare}"));
    browser.await_text("#edit", spare);
    browser.audit("add");
    confirm(&browser, "spare1");
    assert!(lab.ready_nodes().contains(&"spare1".to_owned()));
}

pub fn a_stopped_removal_is_shown_and_finished(lab: &Lab) {
    let (_page, browser) = visit(lab);
    lab.start_pod("bare", Some("spare1"));
    lab.kubectl("create poddisruptionbudget bare --selector=app=bare --min-available=1").ok();
    begin(&browser, &["spare1", "Remove", "Show the plan"]);
    await_end(&browser, "Failed");
    let (fix, choice) = (browser.text(".finding"), "Delete pods that no controller recreates");
    assert!(fix.contains(choice) && !fix.contains("--allow"), "{fix}");
    browser.tick(choice);
    browser.press("Run again");
    browser.await_text(".question", "Do this to lab?");
    browser.press("Confirm");
    browser.await_text(ROWS, "default/bare");
    browser.press("Stop");
    await_end(&browser, "Stopped");
    assert!(!lab.file().contains("spare1") && lab.ready_nodes().contains(&"spare1".to_owned()));

    lab.kubectl("delete poddisruptionbudget,pod bare --now").ok();
    browser.press("Overview");
    browser.await_text("#leaving", "spare1");
    browser.audit("leaving");
    begin(&browser, &["Finish the removal of spare1", "Show the plan"]);
    confirm(&browser, "spare1");
    lab.kubectl("get node spare1").fails().says("NotFound");
}

pub fn a_manual_backup_shows(lab: &Lab) {
    let (_page, browser) = visit(lab);
    browser.await_text(".tiles", "No copy outside the cluster is known");
    begin(&browser, &["Back up", "Back up now"]);
    await_end(&browser, "Failed");
    let fix = browser.text(".finding");
    assert!(fix.contains("enter a passphrase") && !fix.contains("IRONKEEL_"), "{fix}");
    begin(&browser, &["Back up"]);
    ["Passphrase", "Passphrase again"].iter().for_each(|label| browser.enter(label, "open sesame"));
    browser.press("Back up now");
    browser.await_text("#outcome", "Wrote ");
    browser.press("Overview");
    browser.await_text(".tiles", "Just now");
    browser.await_text(".tiles", "The last copy outside the cluster");
}

pub fn an_old_reading_is_not_healthy(lab: &Lab) {
    let (page, browser) = visit(lab);
    browser.await_text(VERDICT, "Healthy");
    page.signal("STOP");
    browser.await_text(VERDICT, "Unknown");
    browser.await_text("main", "the next reading is late");
    page.signal("CONT");
    browser.await_text(VERDICT, "Healthy");
}

pub fn a_node_that_is_off_or_wiped_is_never_ready(lab: &Lab) {
    let (_page, browser) = visit(lab);
    browser.await_text(VERDICT, "Healthy");
    browser.press("w1");
    browser.await_text("dialog .chips", "Ready");
    lab.control("power w1 off").ok();
    eventually("its dialog follows", PATIENCE, || {
        let both = "const has = it => !!document.querySelector(it); return has('.title .bad') === has('#findings .error')";
        assert_eq!(browser.script(both), json!(true), "{}", browser.text("main"));
        require(browser.text("dialog .chips").contains("Unreachable"), browser.text("dialog"))
    });
    browser.press("Close");
    browser.screen(375, "light");
    let end =
        "return document.querySelector('.finding strong').getBoundingClientRect().bottom + scrollY";
    assert!(browser.script(end).as_f64() < Some(560.0), "below the first screen of a small phone");

    lab.set_node("w1", "roles: [worker], maintenance: true");
    for (fault, node) in [("power w1 off", "cp1"), ("wipe w1", "cp2")] {
        lab.control(fault).ok();
        lab.set_node(node, "roles: [controller], labels: {touched: now}");
        ["Design", "Review", "Save, check and plan"].iter().for_each(|name| browser.press(name));
        confirm(&browser, "touched");
        let rows = browser.text(ROWS);
        assert!(rows.replace('\n', " ").contains("w1 Unknown"), "{rows}");
    }
}
