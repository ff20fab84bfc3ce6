//! A restore is advised only where it is needed, and would work.

use ironkeel_core::model::unit::Unit;
use ironkeel_core::plan::Options;

use super::model::Sim;
use super::model::faults::Fault;
use super::{HA, apply, cluster, edit, pruning, refusals};

fn fix(sim: &mut Sim, options: Options) -> String {
    sim.rest();
    refusals(sim, options).pop().and_then(|refusal| refusal.fix).expect("a refusal with a fix")
}

#[test]
fn a_survivor_is_named_with_what_its_restore_needs() {
    let mut sim = cluster(HA);
    ["cp1", "cp3"].into_iter().for_each(|name| sim.suffer(Fault::PowerOff(name)));
    assert_eq!(
        fix(&mut sim, Options::new()),
        "bring the others back, then run this again; if cp1, cp3 will never be back, take cp1, cp3 out of the file, and run `ironkeel restore --from-node cp2`"
    );
}

#[test]
fn members_that_only_ssh_cannot_reach_need_no_restore() {
    let mut sim = cluster(HA);
    ["cp1", "cp3"].into_iter().for_each(|name| sim.suffer(Fault::CutOff(name)));
    assert_eq!(fix(&mut sim, Options::new()), "bring the others back, then run this again");
}

#[test]
fn with_every_controller_wiped_only_a_backup_is_advised() {
    let mut sim = cluster(HA);
    ["cp1", "cp2", "cp3"].into_iter().for_each(|name| sim.erase(name));
    let fix = fix(&mut sim, Options::new());
    assert!(fix.contains("restore") && !fix.contains("--from-node"), "{fix}");
}

#[test]
fn the_dead_one_of_two_controllers_is_pruned_if_etcd_can_spare_it() {
    let mut sim = cluster(&["cp1", "cp2", "e1", "e2", "e3"]);
    sim.suffer(Fault::PowerOff("cp2"));
    sim.rest();
    edit(&mut sim, |file| file.remove("cp2"));
    assert!(apply(&mut sim, pruning()).is_success());
    assert!(sim.members().all(|(name, _)| name != "cp2"));
    assert!(sim.hosts["cp1"].is_healthy(Unit::KubeApiserver));

    // With the dead one, two etcd members lose their quorum, and only a restore removes a member.
    let mut sim = cluster(&["cp1", "cp2"]);
    sim.suffer(Fault::PowerOff("cp2"));
    edit(&mut sim, |file| file.remove("cp2"));
    let fix = fix(&mut sim, pruning());
    assert!(
        fix.ends_with("if cp2 will never be back, run `ironkeel restore --from-node cp1`"),
        "{fix}"
    );
}

#[test]
fn members_that_a_restore_left_out_are_not_erased_while_they_serve() {
    let mut sim = cluster(HA);
    let record = sim.held("cp1").record.as_mut().unwrap();
    record.members.retain(|name, _| name != "cp2" && name != "cp3");
    record.generation += 1;
    let refused = refusals(&mut sim, Options::new());
    assert_eq!(refused[0].message, "cp2, cp3 are members no more, and run an etcd of their own");
}
