//! What may be stopped when, so that etcd keeps its quorum and the API keeps serving.
//!
//! A node that does not answer counts as not serving.

use std::net::{Ipv4Addr, SocketAddr};

use super::{Blocker, Gate, Survey, gate};

use crate::model::layout::port;
use crate::model::unit::Unit;
use crate::model::{Node, Role, https};
use crate::rules::quorum::{Candidate, majority, next_leader, tolerated};

/// The other nodes that carry `unit` while `node` does not.
pub(super) fn peers<'s>(survey: &'s Survey, node: &Node, unit: Unit) -> Vec<&'s Node> {
    let carries = |other: &&Node| match (unit, survey.world.seen(&other.name)) {
        (Unit::Etcd, _) => survey.is_voter(other),
        // One that is on its way out is not waited for.
        _ if survey.standing(other).is_departing() => survey.world.is_healthy(&other.name, unit),
        (_, Some(found)) if survey.intact(other).is_some() => found.is_enabled(unit),
        _ => survey.member(other).is_some(),
    };
    survey
        .with_departing
        .nodes
        .iter()
        .filter(|other| other.name != node.name && other.runs(unit))
        .filter(carries)
        .collect()
}

pub(super) fn names<'n>(nodes: impl Iterator<Item = &'n Node>) -> Vec<String> {
    nodes.map(|node| node.name.clone()).collect()
}

fn serving(survey: &Survey, nodes: &[&Node], unit: Unit) -> usize {
    nodes.iter().filter(|node| survey.world.is_healthy(&node.name, unit)).count()
}

/// Whether a control-plane unit that is serving may stop. It waits for all its like, so a change
/// that breaks the first never reaches the second. Stopping etcd stops the API server beside it.
pub(super) fn may_stop(survey: &Survey, node: &Node, unit: Unit) -> Gate {
    let peers = peers(survey, node, unit);
    // Nobody ends the trial of one that is on its way out.
    let settled = |peer: &Node| {
        survey.world.seen(&peer.name).is_some_and(|found| {
            found.health(unit).is_ok()
                && (!found.is_on_trial(unit) || survey.standing(peer).is_departing())
        })
    };
    let unwell = names(peers.iter().copied().filter(|peer| !settled(peer)));
    gate(unwell.is_empty(), Blocker::UnitHealthy(unit, unwell)).or_else(|| match unit {
        Unit::Etcd => gate(survey.etcd.is_some(), Blocker::EtcdHasLeader).or_else(|| {
            node.is(Role::Controller).then(|| may_stop(survey, node, Unit::KubeApiserver)).flatten()
        }),
        Unit::KubeApiserver => balancers_know(survey, &peers),
        _ => None,
    })
}

/// Whether each node's balancer has seen one of `servers` ready, and so has somewhere to go.
pub(super) fn balancers_know(survey: &Survey, servers: &[&Node]) -> Gate {
    let addresses: Vec<SocketAddr> =
        servers.iter().map(|node| (node.address, survey.cluster.api.port).into()).collect();
    survey.active().filter(|_| !addresses.is_empty()).find_map(|(node, found)| {
        let backends = &found.balancer.as_ref()?.backends;
        let knows = backends
            .iter()
            .any(|backend| backend.error.is_none() && addresses.contains(&backend.address));
        gate(knows, Blocker::BalancerHasAnother(node.name.clone()))
    })
}

/// Whether an etcd member that runs and fails its check may be restarted. The check itself may be
/// what is wrong, so the others must hold without it, or there must be no quorum to lose.
pub(super) fn may_restart_ailing_etcd(survey: &Survey, node: &Node) -> Gate {
    let peers = peers(survey, node, Unit::Etcd);
    let healthy = serving(survey, &peers, Unit::Etcd);
    let all_answer = peers.iter().all(|peer| survey.world.seen(&peer.name).is_some());
    let open = !survey.is_voter(node)
        || healthy >= majority(peers.len() + 1)
        || healthy == peers.len()
        || (healthy == 0 && all_answer);
    gate(open, Blocker::OtherMembersHealthy)
}

/// Whether `node` may lose its vote. A live member goes only while all others are healthy, and a
/// dead one while they have a quorum without it.
pub(super) fn may_remove_voter(survey: &Survey, node: &Node) -> Gate {
    let peers = peers(survey, node, Unit::Etcd);
    let healthy = serving(survey, &peers, Unit::Etcd);
    // One that does not answer over SSH may well be voting.
    let needed = if survey.world.is_healthy(&node.name, Unit::Etcd) {
        peers.len().max(1)
    } else {
        majority(peers.len())
    };
    gate(survey.etcd.is_some() && healthy >= needed, Blocker::OtherMembersHealthy)
}

/// Whether etcd may take or promote a learner.
pub(super) fn may_grow(survey: &Survey, node: &Node) -> Gate {
    let peers = peers(survey, node, Unit::Etcd);
    let unwell =
        names(peers.into_iter().filter(|peer| !survey.world.is_healthy(&peer.name, Unit::Etcd)));
    gate(survey.etcd.is_some(), Blocker::EtcdHasLeader)
        .or(gate(unwell.is_empty(), Blocker::UnitHealthy(Unit::Etcd, unwell)))
}

/// Whether every API server that serves was told of no other etcd member than that of `node`. A
/// change of members that was cut short leaves them so.
pub(super) fn is_only_store(survey: &Survey, node: &Node) -> bool {
    let others = peers(survey, node, Unit::Etcd);
    let knows = |server: &Node, member: &Node| {
        let unit = survey
            .world
            .seen(&server.name)
            .and_then(|found| found.files.get(&Unit::KubeApiserver.path()));
        let names = |address| {
            let url = https(address, port::ETCD_CLIENT);
            unit.and_then(|file| file.text.as_ref()).is_none_or(|text| text.contains(&url))
        };
        names(member.address) || (server.name == member.name && names(Ipv4Addr::LOCALHOST.into()))
    };
    let controllers = survey.with_departing.with_role(Role::Controller);
    let servers = Vec::from_iter(controllers.filter(|it| {
        it.name != node.name && survey.world.is_healthy(&it.name, Unit::KubeApiserver)
    }));
    survey.is_voter(node)
        && !others.is_empty()
        && !servers.is_empty()
        && servers.iter().all(|server| others.iter().all(|member| !knows(server, member)))
}

/// Whether the API goes on serving with all of `node` away.
pub(super) fn can_spare(survey: &Survey, node: &Node) -> bool {
    let etcd = !survey.is_voter(node) || tolerated(peers(survey, node, Unit::Etcd).len() + 1) > 0;
    etcd && (!node.is(Role::Controller) || !peers(survey, node, Unit::KubeApiserver).is_empty())
}

/// If `node` leads etcd: the member that should lead instead, by name and id.
pub(super) fn successor(survey: &Survey, node: &Node) -> Option<(String, u64)> {
    let (_, view) = survey.etcd.filter(|(_, view)| view.is_leader(node))?;
    let candidate = |peer: &Node| {
        let boot_id = survey.world.seen(&peer.name).map(|found| &found.boot_id);
        Some(Candidate {
            name: peer.name.clone(),
            member: view.member(peer)?,
            is_healthy: survey.world.is_healthy(&peer.name, Unit::Etcd),
            is_departing: survey.standing(peer).is_departing(),
            will_reboot: survey.intent.options.reboot.get(&peer.name) == boot_id,
        })
    };
    next_leader(view, peers(survey, node, Unit::Etcd).into_iter().filter_map(candidate))
}
