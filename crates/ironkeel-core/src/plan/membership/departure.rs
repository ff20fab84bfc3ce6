//! How a node leaves: drained, out of etcd, out of the API, off its host, and last out of the record.

use super::ledger::Ledger;
use super::storage;
use crate::base::text::date;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::observed::Observation;
use crate::observed::pods::Cordon;
use crate::plan::rollout::{cordons, upgrade};
use crate::plan::step::{Action, Step};
use crate::plan::{Blocker, Chain, Gate, Plan, Standing, Survey, gate, safety};
use crate::state::record::ManualNodeSettings;

/// Its removal has begun, or it is a burden on the others as it is.
fn is_urgent(survey: &Survey, node: &Node) -> bool {
    let vital = [Unit::Etcd, Unit::KubeApiserver].into_iter().find(|unit| node.runs(*unit));
    let is_down = |found: &Observation| {
        vital.is_some_and(|unit| found.health(unit).is_err())
            || (node.is(Role::Controller)
                && found.health(Unit::KubeApiserver).is_err()
                && has_heirs(survey, node))
    };
    has_begun(survey, node) || survey.intact(node).is_none_or(is_down)
}

/// Whether the nodes that stay can do without `node` as they are, with no newcomer.
fn has_heirs(survey: &Survey, node: &Node) -> bool {
    let serves = |unit| {
        let peers = safety::peers(survey, node, unit);
        peers.iter().any(|peer| {
            !survey.standing(peer).is_departing() && survey.world.is_healthy(&peer.name, unit)
        })
    };
    serves(Unit::KubeApiserver)
        && (!survey.is_voter(node) || (serves(Unit::Etcd) && !safety::is_only_store(survey, node)))
}

/// Whether no API server that stays serves, and a node must leave before etcd can grow. That takes
/// an API server, so a newcomer's cannot wait for its own member.
pub fn needs_heir(survey: &Survey) -> bool {
    let serving = || {
        let controllers = survey.with_departing.with_role(Role::Controller);
        controllers.filter(|node| survey.world.is_healthy(&node.name, Unit::KubeApiserver))
    };
    let must_go = |node: &Node| survey.standing(node).is_departing() && is_urgent(survey, node);
    match serving().next() {
        None => survey.with_departing.nodes.iter().any(must_go),
        Some(_) => {
            serving().all(|node| survey.standing(node).is_departing()) && serving().any(must_go)
        }
    }
}

fn has_begun(survey: &Survey, node: &Node) -> bool {
    survey.member(node).is_some_and(|member| member.departing)
}

/// Returns a gate that is closed until they have left.
pub fn urgent(survey: &Survey, ledger: &Ledger, plan: &mut Plan) -> Gate {
    in_turn(survey, ledger, true, None, plan)
}

pub fn orderly(survey: &Survey, ledger: &Ledger, ahead: Gate, plan: &mut Plan) {
    // In an upgrade, all but etcd and the API servers wait for an old API server to leave.
    let is_vital = |step: &Step| matches!(step.action, Action::Start { unit, .. } | Action::Restart { unit, .. } if unit <= Unit::KubeApiserver);
    let rest_can_wait = upgrade::waits_for_departure(survey)
        && !plan.steps.iter().any(is_vital)
        && plan.ready().next().is_none();
    let done = (plan.steps.is_empty() || rest_can_wait) && plan.waits.is_empty();
    let settled = gate(done, Blocker::StayingNodesSettled);
    in_turn(survey, ledger, false, ahead.or(settled).or(cordons::unattended(survey)), plan);
}

fn in_turn(
    survey: &Survey,
    ledger: &Ledger,
    urgent: bool,
    mut after: Gate,
    plan: &mut Plan,
) -> Gate {
    let mut nodes: Vec<&Node> = survey
        .with_departing
        .nodes
        .iter()
        .filter(|node| survey.standing(node).is_departing() && is_urgent(survey, node) == urgent)
        .collect();
    // A live member cannot go while there is a dead one, even if it began first. The leader goes
    // last, so that leadership moves once.
    nodes.sort_by_key(|node| {
        let dead = survey.is_voter(node) && !survey.world.is_healthy(&node.name, Unit::Etcd);
        let leads = survey.etcd.is_some_and(|(_, view)| view.is_leader(node));
        (!dead, !has_begun(survey, node), leads)
    });
    for node in nodes {
        depart(survey, ledger, node, Chain { node: &node.name, after }, plan);
        after = Some(Blocker::NodeLeft(node.name.clone()));
    }
    after
}

fn depart(survey: &Survey, ledger: &Ledger, node: &Node, mut chain: Chain, plan: &mut Plan) {
    let Standing::Departing(reason) = survey.standing(node) else { return };
    let name = &node.name;
    let found = survey.intact(node);
    let seat = survey.etcd.and_then(|(_, view)| view.member(node));
    let safety = || {
        let others = safety::peers(survey, node, Unit::KubeApiserver);
        let serving: Vec<&Node> = others
            .into_iter()
            .filter(|peer| survey.world.is_healthy(&peer.name, Unit::KubeApiserver))
            .collect();
        let serves = found.is_some_and(|found| found.is_running(Unit::KubeApiserver));
        let api = gate(!serving.is_empty(), Blocker::AnotherApiReady)
            .or_else(|| safety::balancers_know(survey, &serving));
        let etcd = || {
            (survey.etcd.is_none() || survey.is_voter(node))
                .then(|| safety::may_remove_voter(survey, node))
                .flatten()
        };
        api.filter(|_| serves).or_else(|| node.is(Role::Etcd).then(etcd).flatten())
    };
    chain.require(ledger.gate.clone().or_else(safety));

    if has_begun(survey, node) {
        plan.cordoned.insert(name.clone());
    } else {
        // This run may leave the API servers as they are, under `--only` or in maintenance.
        let strands = !is_urgent(survey, node) && safety::is_only_store(survey, node);
        chain.require(gate(!strands, Blocker::AnotherMemberInUse));
        chain.require(storage::judge(survey, node, plan));
        // Pods cannot end where no kubelet runs. They go with the Node.
        if found.is_some_and(|found| cordons::runs_pods(survey, name, found)) {
            cordons::drain(survey, &mut chain, Cordon::Change, reason, plan);
        }
        let returns = survey.cluster.node(name).is_some_and(Node::has_kubelet);
        let carried = survey.view(name).filter(|_| returns).map(ManualNodeSettings::of);
        let mark = |record: &mut crate::state::record::Record| {
            record.members.entry(name.clone()).and_modify(|member| member.departing = true);
            let carried = carried.filter(|carried| *carried != ManualNodeSettings::default());
            record.carried.extend(carried.map(|carried| (name.clone(), carried)));
        };
        ledger.amend(survey, &mut chain, &format!("{name} is leaving"), mark, plan);
    }
    if let Some((to, id)) = safety::successor(survey, node).filter(|_| found.is_some()) {
        chain.add(plan, name, Action::MoveLeader { to, id }, reason);
    }
    if found.is_some_and(|found| found.is_running(Unit::KubeApiserver)) {
        chain.add(plan, name, Action::StopApi, reason);
    }
    if let Some(seat) = seat {
        let peers = safety::peers(survey, node, Unit::Etcd);
        let survivor = peers.iter().find(|peer| survey.world.is_healthy(&peer.name, Unit::Etcd));
        chain.add(
            plan,
            survivor.map_or(survey.etcd_host(), |peer| &peer.name),
            Action::RemoveMember { id: seat.id },
            reason,
        );
    }
    // A reset that was cut short has lost the identity, and keeps the membership to the last.
    let holds_ours = survey.world.seen(name).is_some_and(|found| found.membership.is_some());
    if holds_ours || survey.has_lost_state(node) {
        chain.add(plan, name, Action::Reset, reason);
    } else if !survey.intent.options.has_done(name, &Action::Reset) {
        plan.notices.extend(credentials(survey, node));
    }
    // After the reset, or the kubelet could make the Node again.
    chain.require(gate(survey.world.api.is_ok() || !node.has_kubelet(), Blocker::ApiAnswers));
    if survey.view(name).is_some() {
        chain.add(plan, survey.api_host(), Action::DeleteNode(name.clone()), reason);
    }
    ledger.amend(
        survey,
        &mut chain,
        &format!("{name} has left"),
        |record| drop(record.members.remove(name)),
        plan,
    );
}

/// Certificates cannot be revoked, so those on a disk that was not cleaned outlive their node.
fn credentials(survey: &Survey, node: &Node) -> Option<Finding> {
    let name = &node.name;
    let latest = survey.active().map(|(_, found)| found.facts.now).max()?
        + survey.cluster.leaf_lifetime_seconds;
    let until = date(survey.member(node)?.certs_expire.max(latest));
    let keys = if node.is(Role::Controller) {
        ", and it holds the cluster's CA keys, which do not expire with them"
    } else {
        ""
    };
    let message = format!(
        "Ironkeel could not clean the old disk of {name}: its certificates work until {until}{keys}"
    );
    Some(
        Finding::warning(Id::CredentialsRemain, message)
            .on(name)
            .fix("wipe or destroy that disk before it is on the network again"),
    )
}
