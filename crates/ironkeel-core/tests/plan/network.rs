//! What a plan does about NetworkPolicies that a node cannot enforce or has ignored so far, about
//! another backend, and about the firewall.

use std::collections::BTreeSet;

use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::layout;
use ironkeel_core::observed::World;
use ironkeel_core::plan::step::{Action, Step};
use ironkeel_core::plan::{Intent, Options, Plan, Survey, plan};
use ironkeel_core::render::objects::{policy_refusal, policy_refusal_paths};
use ironkeel_core::report::status;
use ironkeel_core::services::network::labels;
use ironkeel_core::services::network::policy::{Direction, IsolatedPod};
use ironkeel_core::state::rotation::{Phase, Target};

use super::model::Sim;
use super::model::faults::Fault;
use super::model::file::File;
use super::{HA, apply, cluster, converge, edit, observed, said, set};

fn planned(change: impl FnOnce(&mut World)) -> Plan {
    let mut sim = cluster(HA);
    let mut world = observed(&mut sim);
    change(&mut world);
    plan(Intent::of(&sim.cluster), &world)
}

fn remove_nft(world: &mut World) {
    let found = world.hosts.get_mut("w1").and_then(|it| it.as_mut().ok());
    found.expect("an observation").facts.has_nft = false;
}

fn add_policy(world: &mut World) {
    world.api.as_mut().expect("an API").network_policy = Some("shop/closed".to_owned());
}

#[test]
fn the_api_is_told_to_refuse_policies_while_a_node_lacks_nft() {
    let has = |plan: Plan, action: Action| plan.steps.iter().any(|step| step.action == action);
    assert!(has(planned(remove_nft), Action::ApplyObjects(policy_refusal(&["w1"]).into())));

    let refuse = |world: &mut World| {
        let objects = policy_refusal_paths().into_iter().zip(policy_refusal(&["w1"]));
        world.api.as_mut().unwrap().objects.extend(objects);
    };
    let lift = || Action::DeleteObjects(policy_refusal_paths());
    assert!(has(planned(refuse), lift()));
    let silent = planned(|world| {
        refuse(world);
        world.hosts.remove("w1");
    });
    assert!(silent.refusals.is_empty() && !has(silent, lift()));
}

#[test]
fn a_node_without_nft_is_refused_where_policies_exist() {
    let plan = planned(|world| {
        remove_nft(world);
        add_policy(world);
    });
    let refusal = "no-packet-filter: w1 cannot enforce NetworkPolicies, such as shop/closed";
    assert_eq!(said(&plan.refusals), [refusal]);
}

#[test]
fn only_pods_on_nodes_that_ignored_policies_are_named() {
    let plan = planned(|world| {
        add_policy(world);
        for (name, found) in &mut world.hosts {
            found.as_mut().unwrap().service.as_mut().unwrap().enforces_policies = name != "w1";
        }
        let on = |node: &str| IsolatedPod {
            title: format!("shop/on-{node}"),
            node: node.to_owned(),
            by: [(Direction::Egress, vec!["closed".to_owned()])].into(),
        };
        world.api.as_mut().unwrap().isolated_pods = Some(vec![on("cp1"), on("w1")]);
    });
    assert!(plan.wants_detail);
    assert_eq!(plan.notices[0].cause.as_deref(), Some("shop/on-w1: egress by closed"));
}

fn backends(sim: &Sim) -> Vec<String> {
    let labels = sim.api.nodes.values().map(|it| it.network_labels().transports);
    labels.map(|it| it.as_deref().map(labels::text).unwrap_or_default()).collect()
}

#[test]
fn the_backend_changes_only_once_every_node_is_ready_for_it() {
    let mut sim = half_changed();
    let outcome = apply(&mut sim, Options::new());
    let waiting = "backend-changing: pod traffic does not move to wireguard without w1";
    assert!(said(outcome.findings()).contains(&waiting.to_owned()), "{outcome:#?}");
    assert_eq!(backends(&sim), ["vxlan.wireguard"; 4]);

    sim.suffer(Fault::Mend("w1"));
    sim.rest();
    converge(&mut sim, Options::new());
    assert_eq!(backends(&sim), ["wireguard"; 4]);
}

#[test]
fn the_old_backend_stays_while_a_slow_node_still_sends_by_it() {
    let mut sim = cluster(HA);
    set(&mut sim, "network.backend", "host-gw");
    let label_all = |sim: &mut Sim, value: &str| {
        for node in sim.api.nodes.values_mut() {
            node.shape.labels.insert(labels::BACKEND.to_owned(), value.to_owned());
        }
    };
    // With the new settings in place, so that only labels are owed.
    converge(&mut sim, Options::new());
    let next = |sim: &Sim, world: &World| {
        let plan = plan(Intent::of(&sim.cluster), world);
        Vec::from_iter(plan.ready().filter_map(|step| match &step.action {
            Action::LabelNetwork { labels, .. } => labels.transports.as_deref().map(labels::text),
            _ => None,
        }))
    };
    label_all(&mut sim, "vxlan.host-gw");
    let before = observed(&mut sim);
    assert_eq!(next(&sim, &before), ["host-gw.vxlan"]);

    label_all(&mut sim, "host-gw.vxlan");
    let mut world = observed(&mut sim);
    assert_eq!(next(&sim, &world), ["host-gw"]);
    world.hosts.insert("w1".to_owned(), before.hosts["w1"].clone());
    assert_eq!(next(&sim, &world), [""; 0]);
}

#[test]
fn a_slow_node_does_not_undo_the_end_of_a_change() {
    let mut sim = cluster(&["cp1", "w1"]);
    let service = |world: &World| world.hosts["w1"].as_ref().unwrap().service.clone();
    for backend in ["wireguard", "host-gw", "wireguard", "vxlan", "host-gw", "vxlan"] {
        let before = service(&observed(&mut sim));
        set(&mut sim, "network.backend", backend);
        converge(&mut sim, Options::new());
        let mut world = observed(&mut sim);
        world.hosts.get_mut("w1").unwrap().as_mut().unwrap().service = before;
        assert_eq!(plan(Intent::of(&sim.cluster), &world).steps, [], "to {backend}");
    }
}

/// A change to WireGuard that got as far as having it stand by.
fn half_changed() -> Sim {
    let mut sim = cluster(HA);
    sim.suffer(Fault::PowerOff("w1"));
    set(&mut sim, "network.backend", "wireguard");
    apply(&mut sim, Options::new());
    sim
}

#[test]
fn a_change_is_taken_back_though_a_node_is_away_and_the_new_backend_fails() {
    let mut sim = half_changed();
    set(&mut sim, "network.backend", "vxlan");
    let mut world = observed(&mut sim);
    for found in world.hosts.values_mut().flatten() {
        found.service.as_mut().unwrap().standby_error = Some("no WireGuard".to_owned());
    }
    assert_eq!(plan(Intent::of(&sim.cluster), &world).waits, []);
    apply(&mut sim, Options::new());
    assert_eq!(backends(&sim), ["vxlan"; 4]);
}

#[test]
fn a_cluster_that_is_half_on_another_plugin_is_neither_healthy_nor_done() {
    let mut sim = cluster(&["cp1", "w1"]);
    set(&mut sim, "network.backend", "none");
    let mut options = Options::new();
    options.only.insert("cp1".to_owned());
    apply(&mut sim, options);
    let mut world = observed(&mut sim);
    world.hosts.values_mut().flatten().for_each(|found| found.has_cni_config = false);

    let mut options = Options::new();
    let fails = |findings: &[Finding]| {
        findings.iter().any(|it| it.id == Id::BackendChanging && it.severity == Severity::Error)
    };
    let intent = Intent::of(&sim.cluster);
    assert!(fails(&status::assess(&Survey::new(intent, &world)).findings));
    assert!(fails(&plan(intent, &world).findings));
    options.expects_network = true;
    let waits = plan(Intent { options: &options, ..intent }, &world).waits;
    assert!(waits.iter().any(|it| it.last_error.contains("CNI file on cp1")), "{waits:?}");
}

#[test]
fn wireguard_keys_rotate_with_the_clusters_ca() {
    let mut file = File::of(&["cp1", "w1"]);
    file.set("network.backend", "wireguard");
    let mut sim = Sim::installed(file);
    let key = |sim: &Sim| sim.api.nodes["w1"].network_labels().wireguard_key.unwrap();
    let old = key(&sim);
    sim.begin_rotation("cp1", [Target::ClusterCa].into());
    let mut options = Options::new();
    options.rotate_through = Some(Phase::Drop);
    converge(&mut sim, options);
    assert_ne!(key(&sim), old);
}

#[test]
fn to_or_from_another_plugin_each_node_is_drained() {
    let mut sim = cluster(&["cp1", "w1"]);
    for backend in ["none", "host-gw"] {
        set(&mut sim, "network.backend", backend);
        let plan = sim.plan(&Options::new());
        let cordons = plan.steps.iter().filter(|step| step.kind == "cordon");
        assert_eq!(Vec::from_iter(cordons.filter_map(|it| it.node.as_deref())), ["cp1", "w1"]);
        converge(&mut sim, Options::new());
        assert_eq!(backends(&sim), [backend; 2]);
    }
}

#[test]
fn a_new_worker_changes_the_firewall_of_controllers_alone_even_of_those_left_out() {
    let mut sim = cluster(&["cp1", "w1"]);
    edit(&mut sim, |file| file.add("w2"));
    for only in [&[][..], &["w2".to_owned()]] {
        let mut options = Options::new();
        options.only.extend(only.iter().cloned());
        let writes = |step: &&Step| matches!(&step.action, Action::WriteFiles(files) if files.iter().any(|it| it.path == layout::FIREWALL));
        let plan = sim.plan(&options);
        let nodes = BTreeSet::from_iter(plan.steps.iter().filter(writes).map(|it| it.on.as_str()));
        assert_eq!(nodes, ["cp1", "w2"].into());
    }
}
