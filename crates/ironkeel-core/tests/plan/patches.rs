//! `node patch`, `node drain`, and what `rollout` says of their pace.

use std::collections::BTreeSet;

use ironkeel_core::observed::pods::{Cordon, EvictablePod};
use ironkeel_core::plan::step::{Action, Step};
use ironkeel_core::plan::{self, Awaited, Intent, Options};
use ironkeel_core::state::patch::Patch;
use serde_json::json;

use super::model::faults::Fault;
use super::model::{Sim, api};
use super::{apply, cluster, converge, edit, observed, refusals, said, set};

const ALL: [&str; 7] = ["cp1", "cp2", "cp3", "w1", "w2", "w3", "w4"];

fn patching(sim: &Sim, command: &str) -> Options {
    let mut options = sim.rebooting(&ALL);
    options.patch =
        Some(Patch { command: vec![command.to_owned()], always_reboots: true, seconds: 60 });
    options
}

#[test]
fn killed_in_any_round_a_patch_runs_once_on_each_node() {
    for round in 1..40 {
        let mut sim = cluster(&ALL);
        let boots = ALL.map(|name| sim.host(name).boots);
        sim.run(patching(&sim, "upgrade"), &[(round, Fault::Kill)]);
        // The command waits for a node that is rebooting.
        sim.advance(60);
        let options = patching(&sim, "upgrade");
        assert!(apply(&mut sim, options).is_success(), "round {round}");
        assert_eq!(ALL.map(|name| sim.host(name).boots), boots.map(|it| it + 1), "round {round}");
        assert!(sim.api.nodes.values().all(|it| it.cordon.is_none()));
    }
}

#[test]
fn a_command_that_fails_stops_before_the_next_node() {
    let mut sim = cluster(&ALL);
    let (options, boots) = (patching(&sim, "fails on w2"), sim.host("w3").boots);
    assert!(
        said(apply(&mut sim, options).findings())
            .contains(&"patch-failed: the patch failed on w2".to_owned())
    );
    assert!(sim.host("w3").boots == boots && sim.api.nodes.values().all(|it| it.cordon.is_none()));
}

#[test]
fn two_failure_domains_are_never_down_together() {
    for is_patch in [true, false] {
        let mut sim = cluster(&ALL);
        edit(&mut sim, |file| {
            file.set("rollout", json!({"maxUnavailable": "75%", "failureDomain": "rack"}));
            for (name, rack) in [("w1", "a"), ("w2", "b"), ("w3", "a"), ("w4", "b")] {
                file.node(name)["labels"] = json!({"rack": rack});
            }
        });
        sim.trace = Some(String::new());
        let options = if is_patch { patching(&sim, "upgrade") } else { Options::new() };
        set(&mut sim, "kubernetes.version", if is_patch { "1.32.3" } else { "1.32.4" });
        assert!(apply(&mut sim, options).is_success());
        let (mut down, mut together) = (BTreeSet::new(), BTreeSet::new());
        for line in sim.trace.iter().flat_map(|it| it.lines()) {
            down.extend(ALL.iter().filter(|it| line.contains(&format!(": cordon ({it})"))));
            down.retain(|it| !line.contains(&format!(": uncordon ({it})")));
            together.extend((down.len() > 1).then(|| Vec::<&str>::from_iter(down.iter().copied())));
        }
        assert_eq!(together, [vec!["w1", "w3"], vec!["w2", "w4"]].into());
    }
}

#[test]
fn a_failure_domain_that_no_node_has_is_named() {
    let mut sim = cluster(&["cp1", "w1"]);
    edit(&mut sim, |file| file.set("rollout.failureDomain", "rakc"));
    set(&mut sim, "kubernetes.version", "1.32.4");
    assert!(
        said(&sim.plan(&Options::new()).notices).concat().contains("no node has the label rakc")
    );
}

#[test]
fn a_shut_health_gate_lets_no_node_go_unless_it_is_skipped() {
    let mut sim = cluster(&["cp1", "w1"]);
    edit(&mut sim, |file| {
        file.set("rollout.healthGate", json!({"command": ["false"], "timeout": "5s"}))
    });
    set(&mut sim, "kubernetes.version", "1.32.4");
    let told = said(apply(&mut sim, Options::new()).findings());
    assert!(
        told[0].contains("the health gate `false`") && !sim.counts.contains_key("cordon"),
        "{told:?}"
    );
    edit(&mut sim, |file| file.set("checks.skip", json!(["health-gate"])));
    converge(&mut sim, Options::new());
}

#[test]
fn a_drain_by_hand_outlasts_an_upgrade_and_takes_the_files_consent() {
    let (mut sim, mut options) = (cluster(&["cp1", "w1", "w2"]), Options::new());
    sim.api.pods.push(EvictablePod { has_empty_dir: true, ..api::pod("shop", "cache", "w1") });
    (options.hold, options.drain) = (true, ["w1".to_owned()].into());
    assert_eq!(refusals(&mut sim, options.clone()).len(), 1);
    edit(&mut sim, |file| file.set("rollout.allowEmptyDirLoss", true));
    assert!(apply(&mut sim, options.clone()).is_success());
    set(&mut sim, "kubernetes.version", "1.32.4");
    assert!(apply(&mut sim, Options::new()).is_success());
    assert_eq!(sim.api.nodes["w1"].cordon, Some(Cordon::Drain));
    options.uncordon = std::mem::take(&mut options.drain);
    converge(&mut sim, options);
}

#[test]
fn a_reboot_ends_once_coredns_is_back_unless_it_is_stopped() {
    let mut sim = cluster(&["cp1", "w1", "w2"]);
    let mut options = sim.rebooting(&["w1"]);
    assert!(sim.run(options.clone(), &[]).is_success());
    options.remember_done(&Step::new(Some("w1"), "w1", Action::Reboot, "".into()));
    let mut world = observed(&mut sim);
    world.api.as_mut().unwrap().dns_pods.pop();
    let waits = |options: &Options| {
        let plan = plan::plan(Intent { options, ..Intent::of(&sim.cluster) }, &world);
        Vec::from_iter(plan.waits.into_iter().map(|it| it.subject))
    };
    assert_eq!(waits(&options), [Awaited::CoreDns]);
    options.wind_down();
    assert_eq!(waits(&options), []);
}

#[test]
fn a_patch_waits_for_nothing_that_is_yet_to_be_applied() {
    let mut sim = cluster(&ALL);
    edit(&mut sim, |file| file.set("ingress.enabled", true));
    set(&mut sim, "api.vip", "203.0.113.9");
    let outcome = sim.run(patching(&sim, "upgrade"), &[]);
    assert!(outcome.is_success(), "{:?}", said(outcome.findings()));
}
