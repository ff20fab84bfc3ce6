//! Leaves that last three minutes, on three controllers and two workers.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::checks::changes::{assert_whole, write_data};
use crate::harness::{Lab, PATIENCE, checks, eventually, items, require, text};

const LIFETIME: Duration = Duration::from_secs(180);
const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];
const RUNBOOK: &str = "Every certificate has expired";

#[test]
#[ignore = "slow: scripts/test --all"]
fn unattended_and_after_all_have_expired() {
    let lab = Lab::hosts("--controllers 3 --workers 2");
    lab.add_section("pki: {leafLifetime: 3m}");
    lab.apply().ok();
    lab.kubeconfig_as("lab/kubeconfig", "--ttl 1h");
    write_data(&lab);
    lab.start_web();
    checks!(
        lab,
        three_lifetimes_pass_unnoticed,
        one_command_brings_it_back,
        a_pruned_node_cannot_renew
    );
}

/// Each leaf as `NODE NAME`, with the seconds that it has left.
fn leaves(lab: &Lab) -> Vec<(String, i64)> {
    let listed = lab.ironkeel("certs list -o json").ok().json();
    let leaves = items(&listed["certificates"]).iter().filter(|entry| !entry["node"].is_null());
    leaves
        .map(|it| {
            (
                format!("{} {}", text(&it["node"]), text(&it["name"])),
                it["secondsLeft"].as_i64().expect("a number"),
            )
        })
        .collect()
}

fn three_lifetimes_pass_unnoticed(lab: &Lab) {
    let (traffic, started) = (lab.traffic_from("w2"), Instant::now());
    let names = || BTreeSet::from_iter(leaves(lab).into_iter().map(|(name, _)| name));
    let before = names();
    while started.elapsed() < 3 * LIFETIME {
        std::thread::sleep(LIFETIME / 6);
        for (name, left) in leaves(lab) {
            assert!((1..=LIFETIME.as_secs().cast_signed()).contains(&left), "{name} has {left} s");
        }
    }
    traffic.stop().assert_none_failed();
    assert_eq!(names(), before);
    assert_eq!(lab.ready_nodes(), ["cp1", "cp2", "cp3", "w1", "w2"]);
    // The scheduler, the kubelet and the API server's way to it all have working certificates.
    let pod = lab.start_pod("late", Some("w1"));
    eventually("the Service answers", PATIENCE, || pod.fetch("web").attempt());
    assert_eq!(lab.metric("w1", "ironkeel_renewal_failing"), 0.0);
}

/// The second worker is pruned on the way, so that its leaves run out with the others'.
fn one_command_brings_it_back(lab: &Lab) {
    lab.kubectl("delete poddisruptionbudget,deployment web").ok();
    lab.control("power w2 off").ok();
    lab.remove_node("w2");
    lab.apply().arg("--prune").ok();
    let left = ["cp1", "cp2", "cp3", "w1"];
    for host in left {
        lab.control(&format!("power {host} off")).ok();
    }
    std::thread::sleep(LIFETIME + Duration::from_secs(1));
    for host in left {
        lab.control(&format!("power {host} on")).ok();
    }
    let renewed = lab.runbook(RUNBOOK, 0).ok();
    eprintln!("back after {:.1?}", renewed.took);
    lab.runbook(RUNBOOK, 1).ok();
    assert_eq!(lab.ready_nodes(), left);
    assert_whole(lab, &CONTROLLERS);
}

fn a_pruned_node_cannot_renew(lab: &Lab) {
    let held = || lab.sh("w2", "cat /etc/kubernetes/pki/*.crt").out();
    lab.control("power w2 on").ok();
    let before = held();
    let await_from_each_controller = |words: &str| {
        eventually(&format!("it has \"{words}\" from each control plane node"), PATIENCE, || {
            let error = lab.exec("w2", "cat /run/ironkeel/renewal-error").attempt()?;
            require(error.matches(words).count() == CONTROLLERS.len(), error)
        });
    };
    // The firewall stops it first. The signers must refuse it also where that lets it through.
    await_from_each_controller("no answer in time");
    lab.add_section(&format!("firewall: {{allow: [{}]}}", lab.address("w2")));
    lab.apply().ok();
    await_from_each_controller("is not that of a member");
    assert_eq!(held(), before);
    assert_eq!(lab.metric("w2", "ironkeel_renewal_failing"), 1.0);
    lab.kubectl("get node w2").fails().says("NotFound");
}
