//! What keeps drains and removals from costing an application its pods or its data.

use ironkeel_core::finding::Id;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::pods::EvictablePod;
use ironkeel_core::observed::volumes::LocalVolume;
use ironkeel_core::plan::Options;
use ironkeel_core::plan::step::{Action, Step};
use serde_json::json;

use super::model::{Sim, api};
use super::{HA, cluster, converge, edit, pruning, refusals, said, set};

fn volume(path: &str, nodes: &[&str]) -> LocalVolume {
    let term =
        json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": nodes}]});
    LocalVolume {
        name: "pv".to_owned(),
        claim: Some("shop/db".to_owned()),
        path: Some(path.to_owned()),
        terms: Vec::from_iter((!nodes.is_empty()).then_some(term)),
    }
}

fn with_volume(volume: LocalVolume) -> Sim {
    let mut sim = cluster(&["cp1", "w1", "w2"]);
    sim.api.pods.push(EvictablePod {
        claims: vec!["shop/db".to_owned()],
        ..api::pod("shop", "db-0", "w1")
    });
    sim.api.volumes.push(volume);
    sim
}

#[test]
fn a_node_leaves_without_its_local_volumes_only_with_the_flag() {
    let prune: fn(&mut Sim) -> Options = |sim| {
        edit(sim, |file| file.remove("w1"));
        pruning()
    };
    let reinstall: fn(&mut Sim) -> Options = |_| {
        let mut options = Options::new();
        options.dismiss.insert("w1".to_owned());
        options
    };
    let replace: fn(&mut Sim) -> Options = |sim| {
        sim.erase("w1");
        sim.replacing("w1")
    };
    let readdress: fn(&mut Sim) -> Options = |sim| {
        edit(sim, |file| {
            file.node("w1")["address"] = super::model::file::addresses("w1")[1].to_string().into()
        });
        Options::new()
    };
    for (volume, leave, is_lost) in [
        (volume("/srv/db", &["w1"]), prune, true),
        (volume("/srv/db", &[]), prune, true),
        (volume("/srv/db", &["w1", "w2"]), prune, false),
        (volume("/srv/db", &["w2"]), prune, false),
        (volume("/srv/db", &["w1"]), reinstall, true),
        (volume("/srv/db", &["w1"]), replace, true),
        (volume("/srv/db", &["w1"]), readdress, false),
        (volume("/var/lib/kubelet/db", &["w1"]), readdress, true),
    ] {
        let mut sim = with_volume(volume.clone());
        let mut options = leave(&mut sim);
        if is_lost {
            let refused = refusals(&mut sim, options.clone());
            assert_eq!(refused[0].cause, Some(volume.to_string()), "{volume:?}");
            options.allow.local_volume_loss = true;
        }
        assert!(sim.run(options, &[]).is_success(), "{volume:?}");
    }
}

#[test]
fn a_drain_names_the_pods_that_no_other_node_can_run() {
    for (nodes, is_named) in [(&["w1"][..], true), (&["w1", "w2"], false)] {
        let mut sim = with_volume(volume("/srv/db", nodes));
        let options = sim.rebooting(&["w1"]);
        let told = said(&sim.plan(&options).notices);
        assert_eq!(told.iter().any(|it| it.contains("shop/db-0")), is_named, "{told:?}");
    }
}

#[test]
fn a_reboot_shows_its_drain_while_the_api_does_not_answer() {
    let mut sim = cluster(HA);
    ["cp1", "cp2", "cp3"].iter().for_each(|name| sim.host(name).stop(Unit::KubeApiserver));
    let options = sim.rebooting(&["w1"]);
    let plan = sim.plan(&options);
    let on_w1 = plan.steps.iter().filter(|step| step.node.as_deref() == Some("w1"));
    assert_eq!(Vec::from_iter(on_w1.map(|step| step.kind)), ["drain", "reboot", "uncordon"]);
    assert_eq!(plan.partial, ["the API does not answer, so what it holds is unknown"]);
}

#[test]
fn nothing_is_drained_without_a_scheduler() {
    let mut sim = cluster(&["cp1", "w1"]);
    sim.host("cp1").processes.get_mut(&Unit::KubeScheduler).unwrap().state =
        super::model::host::State::Hung;
    sim.advance(1);
    let told = said(sim.run(sim.rebooting(&["w1"]), &[]).findings());
    assert!(
        told[0].contains("kube-scheduler on cp1") && !sim.counts.contains_key("drain"),
        "{told:?}"
    );
}

#[test]
fn a_unit_that_exits_after_its_trial_holds_up_the_rollout() {
    let mut sim = cluster(&["cp1", "w1", "w2"]);
    set(&mut sim, "kubernetes.version", "1.32.4");
    let mut options = Options::new();
    options.only = ["cp1", "w1"].map(str::to_owned).into();
    assert!(sim.run(options, &[]).is_success());

    let mut options = Options::new();
    options.remember_done(&Step::new(
        Some("w1"),
        "w1",
        Action::Confirm(Unit::KubeProxy),
        "".into(),
    ));
    for step in
        Vec::from_iter(sim.plan(&options).ready().filter(|it| it.kind == "deliver").cloned())
    {
        sim.perform(&step.on, &step.action, super::model::perform::Fuse::ENDLESS).unwrap();
    }
    let is_disrupting =
        |sim: &mut Sim| sim.plan(&options).ready().any(|step| step.kind == "cordon");
    assert!(is_disrupting(&mut sim));
    let now = sim.now;
    let process = sim.host("w1").processes.get_mut(&Unit::KubeProxy).unwrap();
    (process.crashes, process.since) = (1, now - 20);
    assert!(!is_disrupting(&mut sim));
    assert_eq!(sim.plan(&options).waits[0].subject.to_string(), "a working kube-proxy");
    converge(&mut sim, options.clone());
}

#[test]
fn a_volume_whose_place_is_unknown_counts_as_local() {
    for (nodes, forget) in [
        (&["w1"][..], (|sim| drop(sim.api.nodes.remove("w1"))) as fn(&mut Sim)),
        (&[], |sim| sim.api.pods.clear()),
    ] {
        let mut sim = with_volume(volume("/srv/db", nodes));
        forget(&mut sim);
        edit(&mut sim, |file| file.remove("w1"));
        assert_eq!(refusals(&mut sim, pruning())[0].id, Id::LocalVolumes);
    }
}

#[test]
fn a_reboot_drains_a_node_in_maintenance_and_parts_no_pod_from_its_volume() {
    let mut sim = with_volume(volume("/srv/db", &[]));
    edit(&mut sim, |file| file.node("w1")["maintenance"] = true.into());
    let reboot = sim.rebooting(&["w1"]);
    for options in [Options::new(), reboot.clone()] {
        assert_eq!(
            said(&refusals(&mut sim, options)),
            ["local-volumes: draining w1 would move pods away from their hostPath volumes"]
        );
    }
    sim.api.pods.iter_mut().for_each(|pod| pod.pinned = true);
    let kinds = Vec::from_iter(sim.plan(&reboot).steps.iter().map(|step| step.kind));
    assert_eq!(kinds, ["cordon", "drain", "reboot"]);
}

#[test]
fn controllers_may_disagree_on_the_floating_address_until_the_last_has_restarted() {
    use ironkeel_core::plan::{Intent, plan};
    let mut sim = cluster(&["cp1", "cp2", "cp3"]);
    set(&mut sim, "api.vip", "203.0.113.9");
    let cluster = sim.cluster.clone();
    let with_rival = |world: &ironkeel_core::observed::World| {
        let mut world = world.clone();
        let found = world.hosts.get_mut("cp1").unwrap().as_mut().unwrap();
        found.service.iter_mut().for_each(|it| it.vip_rival = Some(cluster.nodes[2].address));
        plan(Intent::of(&cluster), &world)
    };
    let is_awaited = |plan: &ironkeel_core::plan::Plan| {
        plan.waits.iter().any(|wait| wait.subject.to_string() == "the VIP")
    };
    sim.converge(|world| {
        let (disputed, plain) = (with_rival(world), plan(Intent::of(&cluster), world));
        assert_eq!(disputed.steps, plain.steps);
        let restarts = |step: &Step| matches!(step.action, Action::Restart { .. });
        assert!(!plain.steps.iter().any(restarts) || !is_awaited(&disputed));
        plain
    });
    assert!(is_awaited(&with_rival(&sim.world())));
}

#[test]
fn nodes_that_are_all_unsettled_still_restart_in_turn() {
    let mut sim = cluster(&["cp1", "w1", "w2"]);
    edit(&mut sim, |file| file.set("storage.local.enabled", true));
    let mut world = sim.world();
    for status in world.hosts.values_mut().flatten().filter_map(|it| it.service.as_mut()) {
        status.network_error = Some("403 Forbidden".to_owned());
    }
    let plan = ironkeel_core::plan::plan(ironkeel_core::plan::Intent::of(&sim.cluster), &world);
    let restarts = plan.ready().filter(|step| matches!(step.action, Action::Restart { .. }));
    assert_eq!(Vec::from_iter(restarts.map(|step| &step.on)), ["cp1"]);
}

#[test]
fn containerd_1_7_restarts_only_on_a_drained_node_whatever_the_reason() {
    for (version, is_drained) in [("1.7.24", true), ("2.1.9", false)] {
        let mut file = super::File::of(&["cp1", "w1"]);
        file.set("containerd.version", version);
        let mut sim = Sim::installed(file);
        set(&mut sim, "proxy.https", "http://192.0.2.1:3128");
        let steps = sim.plan(&Options::new()).steps;
        let restarts =
            |it: &Step| matches!(it.action, Action::Restart { unit: Unit::Containerd, .. });
        assert!(steps.iter().any(restarts));
        assert_eq!(steps.iter().any(|it| it.kind == "cordon"), is_drained, "{version}");
        converge(&mut sim, Options::new());
    }
}
