//! The checker must be able to fail. Each test drives the model as no planner should.

use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::pods::Cordon;
use ironkeel_core::plan::Options;
use ironkeel_core::plan::step::Action;
use ironkeel_core::render::spec::File as NodeFile;
use ironkeel_core::state::rotation::Target;

use crate::model::Sim;
use crate::model::faults::Fault;
use crate::model::file::File;
use crate::model::perform::Fuse;

fn cluster() -> Sim {
    Sim::installed(File::of(&["cp1", "cp2", "cp3", "w1"]))
}

fn force(sim: &mut Sim, on: &str, action: Action) {
    assert_eq!(sim.perform(on, &action, Fuse::ENDLESS), Ok(()));
}

/// Performs the planned steps that `chosen` picks, without waiting for anything.
fn rush(sim: &mut Sim, chosen: impl Fn(&Action) -> bool) {
    for step in sim.plan(&Options::new()).steps.into_iter().filter(|step| chosen(&step.action)) {
        force(sim, &step.on, step.action);
    }
}

fn broken(sim: &Sim) -> Option<&str> {
    sim.checker.violations.first().map(|(invariant, _)| *invariant)
}

#[test]
fn restarting_every_member_at_once_loses_the_quorum() {
    let mut sim = cluster();
    sim.edit(|file| file.set("etcd.extraArgs.tuning", "1")).unwrap();
    rush(&mut sim, |action| matches!(action, Action::Restart { .. }));
    assert_eq!(broken(&sim), Some("quorum"));
}

#[test]
fn rebooting_beside_a_dead_member_loses_the_quorum() {
    let mut sim = cluster();
    sim.suffer(Fault::PowerOff("cp3"));
    assert_eq!(broken(&sim), None);
    force(&mut sim, "cp1", Action::Reboot);
    assert_eq!(broken(&sim), Some("quorum"));
}

#[test]
fn restarting_every_api_server_at_once_loses_the_api() {
    let mut sim = cluster();
    sim.edit(|file| file.set("kubernetes.apiServer.extraArgs.tuning", "1")).unwrap();
    rush(&mut sim, |action| matches!(action, Action::Restart { .. }));
    assert_eq!(broken(&sim), Some("api"));
}

#[test]
fn upgrading_kubelets_first_breaks_the_skew() {
    let mut sim = cluster();
    sim.edit(|file| file.set("kubernetes.version", "1.33.4")).unwrap();
    rush(&mut sim, |action| matches!(action, Action::Restart { unit: Unit::Kubelet, .. }));
    assert_eq!(broken(&sim), Some("skew"));
}

#[test]
fn new_keys_are_a_second_bootstrap() {
    let mut sim = cluster();
    sim.edit(|file| file.add("cp4")).unwrap();
    force(&mut sim, "cp4", Action::CreateKeys);
    assert_eq!(broken(&sim), Some("bootstrap"));
}

#[test]
fn founding_etcd_again_is_a_second_bootstrap() {
    let mut sim = cluster();
    sim.host("cp1").stop(Unit::Etcd);
    sim.host("cp1").disk.etcd_data = None;
    let alone =
        "ETCD_INITIAL_CLUSTER_STATE=new\nETCD_INITIAL_CLUSTER=cp1=https://203.0.113.11:2380";
    let files = vec![NodeFile::text(layout::ETCD_JOIN, alone)];
    force(&mut sim, "cp1", Action::Start { unit: Unit::Etcd, files });
    assert!(sim.checker.violations.iter().any(|(invariant, _)| *invariant == "bootstrap"));
}

#[test]
fn removing_a_node_takes_prune() {
    let mut sim = cluster();
    sim.edit(|file| file.remove("w1")).unwrap();
    assert!(sim.run(Options::new(), &[]).is_success());
    force(&mut sim, "w1", Action::Reset);
    assert_eq!(broken(&sim), Some("removal"));
}

#[test]
fn a_worker_may_not_have_the_keys() {
    let mut sim = cluster();
    force(&mut sim, "w1", Action::CopyKeys { from: "cp1".to_owned() });
    assert_eq!(broken(&sim), Some("keys"));
}

#[test]
fn a_cordon_a_learner_or_an_old_flag_is_not_convergence() {
    let leftovers: [fn(&mut Sim); 3] = [
        |sim| {
            force(
                sim,
                "cp1",
                Action::Cordon { name: "w1".to_owned(), cordon: Some(Cordon::Change) },
            )
        },
        |sim| {
            force(
                sim,
                "cp1",
                Action::AddLearner { peer_url: "https://203.0.113.99:2380".to_owned() },
            )
        },
        |sim| sim.edit(|file| file.set("kubernetes.scheduler.extraArgs.tuning", "1")).unwrap(),
    ];
    for leave in leftovers {
        let mut sim = cluster();
        sim.check_converged();
        leave(&mut sim);
        assert_eq!(broken(&sim), None);
        sim.check_converged();
        assert_eq!(broken(&sim), Some("convergence"));
    }
}

#[test]
fn a_phase_that_is_skipped_locks_somebody_out() {
    for (target, invariant) in
        [(Target::EtcdCa, "trust"), (Target::EncryptionKey, "secrets"), (Target::ClusterCa, "pods")]
    {
        let mut sim = cluster();
        sim.begin_rotation("cp1", [target].into());
        for _ in 0..2 {
            let from = sim.rotation().unwrap().clone();
            force(&mut sim, "cp1", Action::AdvanceRotation(from));
        }
        sim.run(Options::new(), &[]);
        assert_eq!(broken(&sim), Some(invariant));
    }
}
