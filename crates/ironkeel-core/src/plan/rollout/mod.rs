//! Puts restarts of serving units in order: the control plane by component and one at a time, then
//! the nodes in batches.

pub(super) mod cordons;
pub mod defrag;
pub(super) mod patch;
pub(super) mod reboot;
pub(super) mod steadiness;
pub(super) mod turns;
pub(super) mod upgrade;

use std::collections::BTreeMap;

use super::api::backend;
use super::membership::adoption;
use super::node::units::{self, Restart};
use super::step::Action;
use super::{Blocker, Chain, Gate, Plan, Survey, gate, safety};
use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::observed::pods::Cordon;
pub use cordons::titles;

pub fn plan(survey: &Survey, restarts: Vec<Restart>, ahead: Gate, plan: &mut Plan) {
    if restarts.is_empty() {
        return;
    }
    plan.upgrades_controller_manager = restarts
        .iter()
        .any(|restart| restart.unit == Unit::KubeControllerManager && restart.changes_version);
    let staged = upgrade::stage(survey, &restarts, plan);
    let mut ahead = ahead.or(staged).or(cordons::unattended(survey));
    let (mut control_plane, others): (Vec<_>, Vec<_>) =
        restarts.into_iter().partition(|restart| restart.unit.is_control_plane());

    // The leader restarts last, so that leadership moves once, to a member that is done.
    let leads = |restart: &Restart| match restart.unit {
        Unit::Etcd => survey.etcd.is_some_and(|(_, view)| view.is_leader(restart.prepared.node)),
        unit => restart.prepared.found.units.get(&unit).is_some_and(|it| it.runs_controllers),
    };
    // A member that the API servers cannot do without waits until they know of the others.
    let strands = |restart: &Restart| {
        let node = restart.prepared.node;
        restart.unit == Unit::Etcd
            && survey.shared().etcd_servers.iter().any(|address| *address != node.address)
            && safety::is_only_store(survey, node)
    };
    let is_shared = adoption::etcd_is_shared(survey);
    let follows_api =
        |restart: &Restart| restart.unit == Unit::Etcd && is_shared || strands(restart);
    control_plane.sort_by_cached_key(|restart| {
        // One that a killed run left on trial goes first, since all others wait for it.
        let untried = !restart.prepared.found.is_on_trial(restart.unit);
        let place = match restart.unit {
            _ if follows_api(restart) => Unit::KubeApiserver,
            // Restarts of etcd wait for it too.
            Unit::KubeApiserver if !untried => Unit::Etcd,
            unit => unit,
        };
        (place, follows_api(restart), untried, leads(restart))
    });
    for restart in &control_plane {
        let (node, unit) = (restart.prepared.node, restart.unit);
        let mut chain = Chain {
            node: &node.name,
            after: ahead
                .or_else(|| unsettled(survey, unit.max(Unit::KubeApiserver), Some(restart))),
        };
        chain.require(restart.after.clone().or_else(|| safety::may_stop(survey, node, unit)));
        chain.require(gate(!strands(restart), Blocker::AnotherMemberInUse));
        if let Some((to, id)) = safety::successor(survey, node).filter(|_| unit == Unit::Etcd) {
            chain.add(plan, &node.name, Action::MoveLeader { to, id }, "it is about to restart");
        }
        restart.add(chain.after, plan);
        ahead = Some(Blocker::UnitRestarted(unit, node.name.clone()));
    }
    nodes(survey, others, ahead.or_else(|| unsettled(survey, Unit::KubeApiserver, None)), plan);
}

/// Closed while a control-plane unit up to `last` is starting, down or on trial anywhere.
pub fn unsettled(survey: &Survey, last: Unit, except: Option<&Restart>) -> Gate {
    let excepted = |node: &Node, unit| {
        except
            .is_some_and(|restart| restart.prepared.node.name == node.name && restart.unit == unit)
    };
    survey.active().find_map(|(node, found)| {
        // A newcomer's API server is about to serve, and then no restart need be an outage.
        let counts = |unit: Unit| found.is_enabled(unit) || unit == Unit::KubeApiserver;
        let watched =
            node.units().filter(|unit| *unit <= last && counts(*unit) && !excepted(node, *unit));
        watched
            .filter(|unit| found.health(*unit).is_err() || found.is_on_trial(*unit))
            .map(|unit| Blocker::UnitHealthy(unit, vec![node.name.clone()]))
            .next()
    })
}

/// The nodes that are out of service for now. One that is dead is not among them: it would never
/// give its place back.
pub fn busy<'s>(survey: &'s Survey) -> Vec<&'s Node> {
    let is_busy = |node: &Node, found| {
        let cordoned =
            survey.view(&node.name).is_some_and(|view| view.cordon == Some(Cordon::Change));
        node.has_kubelet()
            && (cordoned
                || (crate::observed::Observation::is_enabled(found, Unit::Kubelet)
                    && !units::is_settled(node, found)))
    };
    survey.active().filter(|(node, found)| is_busy(node, found)).map(|(node, _)| node).collect()
}

/// As it starts, containerd 1.7 can take a running pod's shim for a leaked one, and the kubelet then
/// restarts that pod.
fn restarts_old_containerd(survey: &Survey, restart: &Restart) -> bool {
    restart.unit == Unit::Containerd && !survey.versions.containerd_has_config_v3()
}

/// The takeover of a kubelet with another patch level restarts no container.
fn replaces_runtime(survey: &Survey, restart: &Restart) -> bool {
    let (found, unit) = (restart.prepared.found, restart.unit);
    match unit {
        Unit::Containerd => restart.changes_version || found.is_foreign(unit),
        Unit::Kubelet if found.is_foreign(unit) => {
            found.versions(unit).iter().any(|it| it.line() != survey.versions.kubernetes.line())
        }
        _ => restart.changes_version && unit == Unit::Kubelet,
    }
}

fn nodes(survey: &Survey, restarts: Vec<Restart>, ahead: Gate, plan: &mut Plan) {
    let mut by_node: BTreeMap<_, Vec<Restart>> = BTreeMap::new();
    for restart in restarts {
        let node = restart.prepared.node;
        let place = (!node.is(Role::Controller), turns::domain(survey, node), &node.name);
        by_node.entry(place).or_default().push(restart);
    }
    let mut admitted = busy(survey);
    // All nodes can be unsettled at once, as just after an API server's restart. They still take turns.
    let has_begun = |node: &Node| turns::has_begun(survey, node);
    let mut begun = Vec::from_iter(admitted.iter().copied().filter(|node| has_begun(node)));

    for restarts in by_node.values() {
        let Some(node) = restarts.first().map(|restart| restart.prepared.node) else { continue };
        let has_place = admitted.iter().any(|other| other.name == node.name)
            && (has_begun(node) || turns::fits(survey, node, &begun));
        let queue = gate(
            has_place || turns::fits(survey, node, &admitted),
            Blocker::NodeDone(admitted.last().map(|other| other.name.clone()).unwrap_or_default()),
        );
        // Nothing is drained for a restart that could not follow.
        let blocked = restarts.iter().all(|restart| restart.after.is_some());
        if has_place && !blocked && !has_begun(node) {
            begun.push(node);
        } else if !has_place && !blocked {
            admitted.push(node);
        }
        let mut chain = Chain { node: &node.name, after: ahead.clone().or(queue) };
        if !blocked {
            turns::pass_health_gate(survey, node, &mut chain, plan);
        }
        let crosses = backend::is_crossing(survey, node, restarts[0].prepared.found);
        let needs_drain = |restart: &&Restart| {
            replaces_runtime(survey, restart)
                || restarts_old_containerd(survey, restart)
                || (crosses && units::is_part_of_network(restart.unit))
        };
        let draining: Vec<&Restart> = restarts.iter().filter(needs_drain).collect();
        let mut drained = Chain { node: &node.name, after: chain.after.clone() };
        if let Some(first) = draining.first() {
            drained.require(
                first
                    .after
                    .clone()
                    .filter(|_| draining.iter().all(|restart| restart.after.is_some())),
            );
            let done = if first.changes_version { "is upgraded" } else { "restarts" };
            let upgrade = format!("{} {done}", first.unit);
            let reason = if crosses { backend::CROSSING } else { &upgrade };
            cordons::drain(survey, &mut drained, Cordon::Change, reason, plan);
            chain.require(drained.after.clone().filter(|_| first.after.is_none()));
        }
        // In their own order, since each needs those before it.
        for restart in restarts {
            let after = if needs_drain(&restart) {
                chain.after.clone().or(drained.after.clone())
            } else {
                chain.after.clone()
            };
            restart.add(after, plan);
            if restart.after.is_none() || restart.prepared.found.health(restart.unit).is_err() {
                chain.require(Some(Blocker::UnitRestarted(restart.unit, node.name.clone())));
            }
        }
        if !draining.is_empty() {
            let action = Action::Cordon { name: node.name.clone(), cordon: None };
            let (reason, after) = if crosses {
                ("it has its new pod network", Blocker::NodeHealthy(node.name.clone()))
            } else if draining.iter().all(|restart| !restart.changes_version) {
                ("containerd has restarted", Blocker::NodeHealthy(node.name.clone()))
            } else {
                ("it is upgraded", Blocker::NodeUpgraded(node.name.clone()))
            };
            plan.add_on(Some(&node.name), survey.api_host(), action, reason, Some(after));
        }
    }
}
