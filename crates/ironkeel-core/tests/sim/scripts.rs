//! Cases that fewer than one in a thousand random histories reach, written out by name.
//!
//! Each script is played with its fault before every round in turn, and then the cluster must come
//! right. It says whether that timing reached the state that it is about, and one must.

use ironkeel_core::base::version::v;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::plan::Options;
use ironkeel_core::state::rotation::{Phase, Target};
use serde_json::json;

use crate::history::calm;
use crate::model::Sim;
use crate::model::faults::Fault::{self, CutOff, Interrupt, Kill, LostReply, Mend, PowerOff, Wipe};
use crate::model::file::{File, addresses};
use crate::model::rng::Rng;

const ROUNDS: u32 = 24;
const SEPARATE_ETCD: &[&str] = &["cp1", "cp2", "e1", "e2", "e3"];

fn blank(names: &[&str]) -> Sim {
    Sim::new(File::of(names))
}

fn installed(names: &[&str]) -> Sim {
    Sim::installed(File::of(names))
}

fn play(start: Sim, script: impl Fn(&mut Sim, u32) -> bool) {
    let mut has_reached = false;
    for round in 1..=ROUNDS {
        let mut sim = start.clone();
        (sim.rng, sim.trace) = (Rng(round.into()), Some(String::new()));
        has_reached |= script(&mut sim, round);
        if !sim.has_violation() {
            calm(&mut sim);
        }
        assert!(!sim.has_violation(), "in round {round}:\n{}", sim.trace.unwrap_or_default());
    }
    assert!(has_reached, "no timing reached the state that the script is about");
}

/// Edits the file, and runs `apply --prune`.
fn apply(sim: &mut Sim, edit: impl FnOnce(&mut File), faults: &[(u32, Fault)]) {
    sim.edit(edit).expect("a valid file");
    let mut options = Options::new();
    options.prune = true;
    sim.run(options, faults);
}

fn has_founders_only(sim: &Sim) -> bool {
    sim.record().is_some() && !sim.etcd.has_formed()
}

fn runs(sim: &Sim, name: &str, unit: Unit) -> bool {
    sim.hosts[name].disk.enabled.contains(&unit)
}

#[test]
fn etcd_moves_to_its_own_node_in_a_first_install() {
    play(blank(&["cp1"]), |sim, round| {
        apply(sim, |_| {}, &[(round, Kill)]);
        let reached = has_founders_only(sim);
        apply(sim, |file| file.add("e1"), &[]);
        reached
    });
}

#[test]
fn members_are_added_while_a_first_etcd_cannot_start() {
    play(blank(&["cp1"]), |sim, round| {
        sim.host("cp1").broken.push((Unit::Etcd, v(3, 5, 33)));
        apply(sim, |_| {}, &[]);
        let reached = has_founders_only(sim);
        apply(
            sim,
            |file| ["cp3", "w1"].into_iter().for_each(|it| file.add(it)),
            &[(round, Interrupt)],
        );
        reached
    });
}

#[test]
fn a_founder_is_swapped_in_a_first_install() {
    play(blank(&["cp1", "cp3", "cp4", "cp5"]), |sim, round| {
        apply(sim, |_| {}, &[(round, Interrupt)]);
        let reached = has_founders_only(sim);
        sim.suffer(CutOff("cp4"));
        apply(
            sim,
            |file| {
                file.remove("cp5");
                file.add("cp2");
            },
            &[(3, Mend("cp4"))],
        );
        reached
    });
}

#[test]
fn a_controller_changes_its_role_in_a_first_install() {
    for (role, names) in
        [("worker", ["cp1", "cp2", "cp3", "w1"]), ("etcd", ["cp1", "cp2", "cp3", "e1"])]
    {
        play(blank(&names), |sim, round| {
            apply(sim, |_| {}, &[(round, Kill)]);
            let reached = sim.hosts["cp1"].disk.held.keyring.is_some() && !sim.etcd.has_formed();
            apply(sim, |file| file.node("cp1")["roles"] = json!([role]), &[]);
            reached
        });
    }
}

#[test]
fn a_version_goes_back_while_the_one_node_that_has_it_is_away() {
    play(installed(&["cp1", "cp2", "cp3"]), |sim, round| {
        apply(sim, |file| file.set("containerd.version", "2.2.9"), &[(round, Kill)]);
        let upgraded =
            sim.hosts.iter().filter(|(_, it)| it.installed(Unit::Containerd) == Some(v(2, 2, 9)));
        let [only] = Vec::from_iter(upgraded.map(|(name, _)| *name))[..] else { return false };
        sim.suffer(PowerOff(only));
        apply(sim, |file| file.set("containerd.version", "2.1.9"), &[]);
        true
    });
}

#[test]
fn a_controller_is_replaced_while_the_other_api_server_is_down() {
    play(installed(&["cp1", "cp2"]), |sim, round| {
        apply(sim, |file| file.set("kubernetes.apiServer.extraArgs.poison", "crash"), &[(2, Kill)]);
        let is_down = |name: &&str| !sim.hosts[name].is_healthy(Unit::KubeApiserver);
        let reached = ["cp1", "cp2"].iter().any(is_down);
        let name = if round % 2 == 0 { "cp1" } else { "cp2" };
        sim.run(sim.replacing(name), &[(round / 2, Interrupt)]);
        reached
    });
}

#[test]
fn both_controllers_are_leaving() {
    play(installed(&["cp1", "cp2"]), |sim, round| {
        apply(
            sim,
            |file| file.node("cp2")["address"] = json!(addresses("cp2")[1]),
            &[(round, Kill)],
        );
        let reached = sim.record().is_some_and(|it| it.members.values().any(|it| it.departing));
        sim.run(sim.replacing("cp1"), &[(round, Kill)]);
        reached
    });
}

#[test]
fn the_one_etcd_member_that_the_api_servers_know_restarts_or_leaves() {
    for takes_a_role in [true, false] {
        let mut start = installed(SEPARATE_ETCD);
        apply(&mut start, |file| ["e1", "e3"].into_iter().for_each(|it| file.remove(it)), &[]);
        play(start, |sim, round| {
            apply(
                sim,
                |file| ["e1", "e3"].into_iter().for_each(|it| file.add(it)),
                &[(round, Kill)],
            );
            let known = sim.hosts["cp1"].processes[&Unit::KubeApiserver].etcd_servers.len();
            let reached = known == 1 && sim.etcd.voters().count() > 1;
            if takes_a_role {
                apply(
                    sim,
                    |file| file.node("e2")["roles"] = json!(["controller", "etcd"]),
                    &[(round, LostReply)],
                );
            } else {
                sim.run(sim.rebooting(&["e2"]), &[]);
                sim.run(sim.replacing("e2"), &[]);
            }
            reached
        });
    }
}

#[test]
fn controllers_take_on_etcd() {
    for fault in [Kill, Interrupt, PowerOff("e1"), Wipe("e2"), CutOff("cp2")] {
        play(installed(SEPARATE_ETCD), |sim, round| {
            apply(sim, |file| file.nodes().truncate(2), &[(round, fault)]);
            runs(sim, "cp1", Unit::Etcd) || runs(sim, "cp2", Unit::Etcd)
        });
    }
}

#[test]
fn a_newcomer_moves_and_loses_power_before_it_has_its_vote() {
    play(installed(&["cp1", "cp2", "cp3", "w1"]), |sim, round| {
        apply(sim, |file| file.add("cp4"), &[(round, Interrupt)]);
        let reached = sim.etcd.members.iter().any(|member| member.learner);
        apply(sim, |file| file.node("cp4")["address"] = json!(addresses("cp4")[1]), &[(3, Kill)]);
        sim.suffer(PowerOff("cp4"));
        apply(sim, |file| file.remove("w1"), &[]);
        reached
    });
}

#[test]
fn a_move_is_undone_while_another_member_is_off() {
    play(installed(&["cp1", "cp2", "cp3", "cp4", "cp5"]), |sim, round| {
        let [old, new] = addresses("cp1");
        apply(sim, |file| file.node("cp1")["address"] = json!(new), &[(round, Kill)]);
        let reached = sim.etcd.members.len() == 4;
        sim.suffer(PowerOff("cp2"));
        apply(sim, |file| file.node("cp1")["address"] = json!(old), &[(4, Mend("cp2"))]);
        reached
    });
}

#[test]
fn a_worker_is_off_and_a_controller_joins_in_each_phase_of_a_rotation() {
    play(installed(&["cp1", "cp2", "cp3", "w1"]), |sim, round| {
        sim.rotate(Target::ALL.into(), Phase::Drop, &[(5 * round, PowerOff("w1"))]);
        let reached = sim.rotation().is_some_and(|it| it.phase == Phase::Switch);
        apply(sim, |file| file.add("cp4"), &[]);
        reached
    });
}

#[test]
fn an_upgrade_that_is_interrupted_leaves_no_node_cordoned() {
    play(installed(&["cp1", "w1", "w2"]), |sim, round| {
        let cordons = |sim: &Sim| sim.counts.get("cordon").copied();
        let before = cordons(sim);
        apply(sim, |file| file.set("kubernetes.version", "1.33.4"), &[(2 * round, Interrupt)]);
        if let Some((name, _)) = sim.api.nodes.iter().find(|(_, node)| node.cordon.is_some()) {
            sim.violate("wind-down", format!("{name} is left cordoned"));
        }
        cordons(sim) > before
    });
}

#[test]
fn a_node_is_pruned_while_its_kubelet_is_still_starting() {
    play(installed(&["cp1", "w1"]), |sim, round| {
        sim.suffer(PowerOff("w1"));
        sim.suffer(Mend("w1"));
        sim.advance(u64::from(round) / 4);
        let reached = !sim.hosts["w1"].is_healthy(Unit::Kubelet);
        // The newcomer gives the kubelet time to come up.
        let edit = |file: &mut File| {
            file.remove("w1");
            file.add("w2");
        };
        apply(sim, edit, &[]);
        reached
    });
}

#[test]
fn a_rotation_begins_while_the_api_server_is_on_trial() {
    play(installed(&["cp1"]), |sim, round| {
        apply(sim, |file| file.set("kubernetes.apiServer.extraArgs.tuning", "1"), &[(round, Kill)]);
        let reached = sim.hosts["cp1"].disk.trials.contains_key(&Unit::KubeApiserver);
        sim.rotate(Target::ALL.into(), Phase::Trust, &[]);
        reached
    });
}

#[test]
fn a_learner_is_rebooted_or_upgraded_before_it_has_its_vote() {
    for reboots in [true, false] {
        play(installed(&["cp1"]), |sim, round| {
            apply(sim, |file| file.add("cp2"), &[(round, Kill)]);
            let reached = runs(sim, "cp2", Unit::Etcd) && sim.etcd.voters().count() == 1;
            sim.rest();
            if reboots {
                sim.run(sim.rebooting(&["cp2"]), &[]);
            } else {
                sim.edit(|file| file.set("etcd.version", "3.6.33")).expect("a valid file");
            }
            reached
        });
    }
}

#[test]
fn separate_etcd_leaves_while_the_controller_is_in_maintenance() {
    play(installed(&["cp1", "e1"]), |sim, round| {
        apply(sim, |file| file.remove("e1"), &[(round, Kill)]);
        let reached = sim.etcd.voters().count() == 2;
        apply(sim, |file| file.node("cp1")["maintenance"] = json!(true), &[]);
        reached
    });
}

#[test]
fn the_only_api_server_is_broken_and_leaves_while_no_newcomer_has_etcd() {
    play(installed(&["cp1", "cp2"]), |sim, round| {
        let moved = json!(addresses("cp2")[1]);
        apply(sim, |file| file.node("cp2")["address"] = moved, &[(round, Kill)]);
        // Earlier, the last file would name no machine of the cluster, and so describe a new one.
        if !sim.etcd.members.iter().any(|seat| seat.learner) {
            return false;
        }
        sim.edit(|file| file.set("kubernetes.apiServer.extraArgs.poison", "crash")).expect("valid");
        let mut only = Options::new();
        only.only.insert("cp1".to_owned());
        sim.run(only, &[(3, Kill)]);
        let swap = |file: &mut File| {
            file.remove("cp1");
            file.add("cp5");
        };
        sim.edit(swap).expect("a valid file");
        sim.run(Options::new(), &[(7, Kill)]);
        true
    });
}
