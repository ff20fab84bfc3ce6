//! What the diagnosis makes of an observed cluster, before any exam.

use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::{Activity, World};
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::report::diagnosis;

use super::model::Sim;
use super::{cluster, observed, set};

#[test]
fn a_damaged_program_that_runs_is_named_also_while_an_upgrade_is_yet_to_be_applied() {
    let mut sim = cluster(&["cp1", "w1"]);
    let damaged = |sim: &Sim, world: &World| {
        let compared = diagnosis::compare(&Survey::new(Intent::of(&sim.cluster), world));
        Vec::from_iter(compared.into_values().flat_map(|it| it.damaged.into_values().flatten()))
    };
    let healthy = observed(&mut sim);
    let mut world = healthy.clone();
    let held = &mut world.hosts.get_mut("w1").unwrap().as_mut().unwrap().artifacts;
    let lost = Vec::from_iter(held.extract_if(.., |it| it.contains("/kubelet/")));
    assert_eq!((lost.len(), damaged(&sim, &world)), (1, lost.clone()));
    set(&mut sim, "kubernetes.version", "1.33.4");
    assert_eq!((damaged(&sim, &healthy), damaged(&sim, &world)), (vec![], lost));
}

#[test]
fn containers_are_tried_ahead_of_the_plan_only_where_no_host_needs_a_change() {
    let mut sim = cluster(&["cp1", "w1"]);
    let seems_idle = |sim: &Sim, world: &World| {
        diagnosis::work::seems_idle(&Survey::new(Intent::of(&sim.cluster), world))
    };
    let healthy = observed(&mut sim);
    assert!(seems_idle(&sim, &healthy));

    let mut world = healthy.clone();
    let runtime =
        world.hosts.values_mut().flatten().find_map(|it| it.units.get_mut(&Unit::Containerd));
    runtime.unwrap().activity = Activity::Restarting("exit-code 1".to_owned());
    assert!(!seems_idle(&sim, &world));
    world.hosts = healthy.hosts.clone();
    world.hosts.remove("w1");
    assert!(!seems_idle(&sim, &world));
    set(&mut sim, "network.backend", "none");
    assert!(!seems_idle(&sim, &healthy));
}
