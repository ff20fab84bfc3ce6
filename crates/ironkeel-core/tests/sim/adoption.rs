//! Adoptions and undos, with a fault before every round in turn.

use ironkeel_core::finding::Id;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::plan::Options;

use crate::model::Sim;
use crate::model::adoption::PLAIN;
use crate::model::faults::Fault::{self, Interrupt, Kill, LostReply, Mend, PowerOff};
use crate::model::operator::Outcome;
use crate::model::rng::Rng;

const SHAPES: [&[&str]; 3] =
    [&["cp1", "cp2", "cp3", "w1", "w2"], &["cp1", "w1"], &["cp1", "cp2", "e1", "e2", "e3", "w1"]];

fn undoing() -> Options {
    let mut options = Options::new();
    options.undoes_adoption = true;
    options
}

#[track_caller]
fn expect(sim: &Sim, holds: bool) {
    assert!(holds && !sim.has_violation(), "{}", sim.trace.as_deref().unwrap_or_default());
}

#[track_caller]
fn adopt(sim: &mut Sim) {
    let outcome = sim.run(Options::new(), &[]);
    sim.check_converged();
    let is_taken = sim.hosts.values().all(|it| it.disk.kubeadm.foreign.is_empty());
    let is_idle = sim.plan(&Options::new()).steps.is_empty();
    expect(
        sim,
        outcome.is_success() && is_taken && is_idle && !sim.api.secret_keys.contains(PLAIN),
    );
    expect(sim, !sim.counts.contains_key("drain"));
}

#[track_caller]
fn undo(sim: &mut Sim) {
    let outcome = sim.run(undoing(), &[]);
    sim.rest();
    expect(sim, outcome.is_success() && sim.is_kubeadms());
}

/// Runs with `options` and a fault in each round of such a run, and then `finish`.
fn disturb(start: &Sim, options: &Options, finish: fn(&mut Sim)) {
    let mut whole = start.clone();
    whole.counts.clear();
    whole.run(options.clone(), &[]);
    let rounds = whole.counts["round"] as u32;
    assert!(rounds > 10);
    for round in 0..rounds {
        let mut sim = start.clone();
        (sim.rng, sim.trace) = (Rng(round.into()), Some(String::new()));
        let victim = sim.rng.pick(start.hosts.keys().copied()).expect("a host");
        let faults: [Fault; 5] = [Kill, Kill, Interrupt, LostReply, PowerOff(victim)];
        let fault = sim.rng.pick(faults).expect("a fault");
        sim.run(options.clone(), &[(round, fault)]);
        sim.suffer(Mend(victim));
        sim.rest();
        finish(&mut sim);
    }
}

fn adopted(names: &[&str]) -> Sim {
    let mut sim = Sim::of_kubeadm(names);
    sim.trace = Some(String::new());
    adopt(&mut sim);
    expect(&sim, sim.counts.contains_key("snapshot"));
    sim
}

#[test]
fn an_adoption_that_is_cut_short_is_finished_or_undone() {
    for names in SHAPES {
        adopted(names);
        disturb(&Sim::of_kubeadm(names), &Options::new(), adopt);
        disturb(&Sim::of_kubeadm(names), &Options::new(), undo);
    }
}

#[test]
fn no_etcd_member_stops_while_another_controller_calls_it() {
    let mut start = Sim::of_kubeadm(SHAPES[0]);
    start.share_etcd();
    let mut sim = start.clone();
    sim.trace = Some(String::new());
    adopt(&mut sim);
    expect(&sim, !sim.counts.contains_key("dropped calls"));
    disturb(&start, &Options::new(), adopt);
    disturb(&start, &Options::new(), undo);
}

#[test]
fn an_undo_that_is_cut_short_is_finished_or_taken_back() {
    for start in SHAPES.map(adopted) {
        disturb(&start, &undoing(), undo);
        disturb(&start, &undoing(), |sim| {
            // Once Ironkeel has begun to leave the hosts, it must finish that first.
            let has_left = sim.hosts.values().any(|it| it.disk.held.membership.is_none());
            let refusals = sim.plan(&Options::new()).refusals;
            if refusals.iter().any(|it| has_left || it.id == Id::AdoptionUnfinished) {
                undo(sim);
            }
            adopt(sim);
        });
    }
}

#[test]
fn a_unit_that_fails_gives_way_to_its_static_pod() {
    for unit in [Unit::Etcd, Unit::KubeApiserver, Unit::KubeControllerManager, Unit::Kubelet] {
        let mut sim = Sim::of_kubeadm(SHAPES[0]);
        sim.trace = Some(String::new());
        let version = sim.hosts["cp2"].installed(unit).unwrap();
        sim.host("cp2").broken.push((unit, version));
        let outcome = sim.run(Options::new(), &[]);
        sim.rest();
        let host = &sim.hosts["cp2"];
        expect(
            &sim,
            !outcome.is_success()
                && host.disk.kubeadm.foreign.contains(&unit)
                && host.is_healthy(unit),
        );
        expect(&sim, host.is_healthy(Unit::KubeApiserver));
        sim.host("cp2").broken.clear();
        adopt(&mut sim);
    }
}

#[test]
fn kubelets_that_are_down_wait_until_a_controller_manager_leads() {
    let mut sim = Sim::of_kubeadm(SHAPES[0]);
    sim.trace = Some(String::new());
    let manager = Unit::KubeControllerManager;
    for name in SHAPES[0] {
        let host = sim.host(name);
        host.broken.extend(host.installed(manager).map(|version| (manager, version)));
        host.processes.retain(|unit, _| ![Unit::Kubelet, manager].contains(unit));
    }
    let outcome = sim.run(Options::new(), &[]);
    let waited = sim.hosts.values().all(|it| it.disk.kubeadm.foreign.contains(&Unit::Kubelet));
    expect(&sim, !outcome.is_success() && waited);
    SHAPES[0].iter().for_each(|name| sim.host(name).broken.clear());
    adopt(&mut sim);
}

#[test]
fn the_first_upgrade_closes_the_way_back() {
    let mut sim = adopted(SHAPES[0]);
    sim.edit(|file| file.set("kubernetes.version", "1.33.4")).unwrap();
    assert!(sim.plan(&Options::new()).notices.iter().any(|it| it.id == Id::NoWayBack));
    let outcome = sim.run(Options::new(), &[]);
    sim.check_converged();
    expect(
        &sim,
        outcome.is_success() && sim.hosts.values().all(|it| it.disk.held.former.is_none()),
    );
    assert!(matches!(sim.run(undoing(), &[]), Outcome::Refused(all) if all[0].id == Id::NoWayBack));
}

#[test]
fn the_dns_address_cannot_change() {
    let mut sim = adopted(SHAPES[1]);
    sim.edit(|file| file.set("dns.address", "10.96.0.3")).unwrap();
    assert!(
        matches!(sim.run(Options::new(), &[]), Outcome::Refused(all) if all[0].id == Id::FixedSetting)
    );
}
