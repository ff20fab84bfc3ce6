//! New etcd members: each joins as a learner, and gets its vote only once it has caught up.

use super::ledger::Ledger;
use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::plan::node::Prepared;
use crate::plan::step::Action;
use crate::plan::{Blocker, Chain, Gate, Plan, Survey, gate, safety};

/// Returns a gate that is closed while etcd is growing.
pub fn plan(
    survey: &Survey,
    nodes: &[Prepared],
    ledger: &Ledger,
    leaving: &Gate,
    plan: &mut Plan,
) -> Gate {
    let (host, view) = survey.etcd?;
    let learners = || view.members.iter().filter(|seat| seat.learner);
    for seat in learners().filter(|seat| {
        survey.with_departing.with_role(Role::Etcd).all(|node| node.peer_url() != seat.peer_url)
    }) {
        plan.add_on(
            None,
            host,
            Action::RemoveMember { id: seat.id },
            format!("the learner at {} is no node of this cluster", seat.peer_url),
            None,
        );
    }
    let mut growing = promote(survey, plan);
    for Prepared { node, .. } in nodes {
        // A new member would call the old address.
        if let Some(seat) = view.member(node).filter(|seat| seat.peer_url != node.peer_url()) {
            let action = Action::SetPeerUrl { id: seat.id, peer_url: node.peer_url() };
            growing = Some(Blocker::step_done(&action, &node.name));
            plan.add_on(Some(&node.name), host, action, "its address changed", ledger.gate.clone());
        }
    }
    for prepared in nodes
        .iter()
        .filter(|prepared| prepared.node.is(Role::Etcd) && view.member(prepared.node).is_none())
    {
        let node = prepared.node;
        let mut chain =
            Chain { node: &node.name, after: ledger.gate.clone().or(leaving.clone()).or(growing) };
        chain.require(gate(learners().next().is_none(), Blocker::NoOtherLearner));
        chain.require(prepared.supplies(Unit::Etcd).or_else(|| safety::may_grow(survey, node)));
        chain.add(
            plan,
            host,
            Action::AddLearner { peer_url: node.peer_url() },
            "it is a new member",
        );
        chain.add(plan, host, Action::Promote { id: 0 }, "once it has caught up");
        growing = has_vote(node);
    }
    growing
}

/// Returns a gate that is closed while there is a learner to promote.
pub fn promote(survey: &Survey, plan: &mut Plan) -> Gate {
    let (host, view) = survey.etcd?;
    let (node, found, seat) = survey.active().find_map(|(node, found)| {
        Some((node, found, view.member(node).filter(|seat| seat.learner)?))
    })?;
    if found.is_enabled(Unit::Etcd) || !survey.intent.options.hold {
        let after = gate(found.etcd.is_some() && seat.started, Blocker::OwnEtcdAnswers)
            .or_else(|| safety::may_grow(survey, node));
        plan.add_on(
            Some(&node.name),
            host,
            Action::Promote { id: seat.id },
            "once it has caught up",
            after,
        );
    }
    has_vote(node)
}

/// A learner may restart or reboot freely, and a voter may not. So it never gets its vote in the
/// same round.
pub fn promote_last(plan: &mut Plan) {
    let Some(place) = plan.steps.iter().position(|it| matches!(it.action, Action::Promote { .. }))
    else {
        return;
    };
    let learner = &plan.steps[place].node;
    let stops = plan.ready().find(|step| {
        step.node == *learner
            && matches!(step.action, Action::Reboot | Action::Restart { unit: Unit::Etcd, .. })
    });
    if let Some(done) = stops.map(|step| Blocker::step_done(&step.action, &step.on)) {
        plan.steps[place].after.get_or_insert(done);
    }
}

fn has_vote(node: &Node) -> Gate {
    Some(Blocker::HasVote(node.name.clone()))
}
