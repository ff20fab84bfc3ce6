//! What a plan does about NetworkPolicies that a node cannot enforce, or has ignored so far.

use ironkeel_core::observed::World;
use ironkeel_core::plan::step::Action;
use ironkeel_core::plan::{Intent, Plan, plan};
use ironkeel_core::render::objects::{policy_refusal, policy_refusal_paths};
use ironkeel_core::services::network::policy::{Direction, IsolatedPod};

use super::model::observe::Fleet;
use super::{HA, cluster, said};

fn planned(change: impl FnOnce(&mut World)) -> Plan {
    let mut sim = cluster(HA);
    let mut fleet = Fleet::connect(&mut sim);
    fleet.observe(&sim);
    change(&mut fleet.world);
    plan(Intent::of(&sim.cluster), &fleet.world)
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
