//! Real faults, before and after an install. The first finding must be the true cause.

mod after;
mod before;
mod bundle;
mod jump;
mod names;
mod unlisted;

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{
    BRIDGE, Lab, PATIENCE, checks, eventually, is_chosen, is_thorough, items, require, text,
};

/// Something that is done to the fault's host.
#[derive(Clone, Copy)]
enum Deed {
    Sh(&'static str),
    Call(fn(&Lab)),
    /// The commands of the finding's own fix.
    Paste,
}

struct Fault {
    what: &'static str,
    host: &'static str,
    cause: Deed,
    /// The first finding's id and node (if any), and a part of its text.
    finding: (&'static str, &'static str, &'static str),
    /// An id that must come to be folded under it.
    consequence: Option<&'static str>,
    /// `status` must put it first too.
    is_in_status: bool,
    cure: Deed,
    /// A script that removes what the cure leaves.
    tidy: &'static str,
}

const PLAIN: Fault = Fault {
    what: "",
    host: "",
    cause: Deed::Paste,
    finding: ("", "", ""),
    consequence: None,
    is_in_status: false,
    cure: Deed::Paste,
    tidy: "",
};

#[test]
fn each_fault_is_named_first() {
    let lab = Lab::hosts("--controllers 3 --workers 1 --spare 1");

    lab.ironkeel("check").ok();
    chosen(before::FAULTS, 1).for_each(|fault| stage(&lab, "check", fault));
    checks!(lab, before::apply_refuses_unless_the_check_is_skipped);

    let direct = lab.file();
    checks!(
        lab,
        jump::install_with_fish_and_a_sudo_password,
        finds_no_error,
        bundle::holds_no_secret_and_gives_the_same_findings
    );
    lab.set_file(&direct);
    lab.apply().ok();
    let stride = if is_thorough() { 1 } else { 6 };
    chosen(after::FAULTS, stride).for_each(|fault| stage(&lab, "doctor", fault));
    lab.ironkeel("plan --exit-code").ok();
}

#[test]
fn a_cause_is_found_from_evidence() {
    let lab = Lab::hosts("--controllers 1 --workers 2");
    let (stride, _name_server) = (if is_thorough() { 1 } else { 15 }, lab.name_server(BRIDGE));
    chosen(unlisted::BEFORE, 1).for_each(|fault| stage(&lab, "check", fault));
    lab.install();
    chosen(unlisted::AFTER, stride).for_each(|fault| stage(&lab, "doctor", fault));
    checks!(
        lab,
        unlisted::apply_does_not_pass_a_cluster_that_fails_at_its_job,
        #[slow]
        unlisted::a_network_policy_is_no_fault,
        #[slow]
        unlisted::pods_that_wait_are_explained,
        #[slow]
        unlisted::verify_names_what_holds_its_namespace,
        #[slow]
        names::a_wildcard_search_domain_is_named,
        #[slow]
        names::coredns_follows_the_hosts_name_server,
        #[slow]
        unlisted::the_only_controller_follows_its_address,
        unlisted::nothing_is_left,
    );
}

/// Those that `IRONKEEL_TEST_CHECKS` names, or else every `stride`th.
fn chosen(faults: &[Fault], stride: usize) -> impl Iterator<Item = &Fault> {
    faults.iter().step_by(stride).filter(|fault| is_chosen(fault.what))
}

pub fn finds_no_error(lab: &Lab) {
    lab.ironkeel("doctor").ok();
}

fn stage(lab: &Lab, command: &str, fault: &Fault) {
    let started = Instant::now();
    let perform = |deed: Deed, finding: &Value| match deed {
        Deed::Sh(script) => drop(lab.sh(fault.host, script).ok()),
        Deed::Call(call) => call(lab),
        Deed::Paste => paste(lab, finding),
    };
    eprintln!("{}", fault.what);
    perform(fault.cause, &Value::Null);
    // Its effects take time to show. At no moment may another error come first.
    let first = eventually("the fault and its consequence show", PATIENCE, || {
        let ran = lab.ironkeel(command).arg("--output=json").run();
        require(ran.code == Some(1), &ran)?;
        let (first, (id, node, sign)) = (ran.json()["findings"][0].take(), fault.finding);
        assert!(
            first["id"] == id
                && first["node"].as_str().unwrap_or_default() == node
                && first.to_string().contains(sign),
            "expected {id} on {node}, with {sign:?}\n{ran}"
        );
        let folded = |id: &str| {
            first["consequences"]
                .as_array()
                .is_some_and(|all| all.iter().any(|found| found["id"] == id))
        };
        require(fault.consequence.is_none_or(folded), &ran).map(|()| ran.json()["findings"].take())
    });
    let errors = Vec::from_iter(
        items(&first)
            .iter()
            .filter(|found| found["severity"] == "error")
            .map(|found| text(&found["message"])),
    );
    eprintln!("    {}", errors.join("\n    "));
    if fault.is_in_status {
        let report = lab.ironkeel("status -o json").exits(1).json();
        // It looks no further once a part fails by its own account.
        let id = text(&report["findings"][0]["id"]);
        assert!([fault.finding.0, "dns-degraded"].contains(&id), "{report}");
    }
    perform(fault.cure, &first[0]);
    eventually("the cure has worked", PATIENCE, || lab.ironkeel(command).attempt());
    lab.sh(fault.host, fault.tidy).ok();
    eprintln!("    ok {:>5.1} s", started.elapsed().as_secs_f64());
}

/// The indented lines of a fix are its commands.
fn paste(lab: &Lab, finding: &Value) {
    let commands: Vec<_> =
        text(&finding["fix"]).lines().filter_map(|line| line.strip_prefix("  ")).collect();
    assert!(!commands.is_empty(), "the fix has no command: {finding}");
    if commands[0].starts_with("ironkeel ") {
        for command in commands {
            lab.ironkeel(&command["ironkeel ".len()..])
                .arg("--yes")
                .within(Duration::from_secs(600))
                .ok();
        }
    } else if let Some(words) = commands[0].strip_prefix("kubectl ") {
        lab.kubectl(words).ok();
    } else {
        lab.sh(text(&finding["node"]), &commands.join("\n")).ok();
    }
}

/// A site's own firewall, with one rule for what comes in.
macro_rules! filter {
    ($rule:literal) => {
        Deed::Sh(concat!(
            "nft 'table inet site { chain input { type filter hook input priority 0; ",
            $rule,
            "; }; }'"
        ))
    };
}
use filter;
const UNFILTER: &str = "nft delete table inet site";
