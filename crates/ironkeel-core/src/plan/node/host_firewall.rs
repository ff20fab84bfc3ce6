//! Opens a host's own firewalld or ufw to the cluster.

use std::collections::BTreeSet;

use ipnet::IpNet;

use crate::model::{Cluster, Node, Role};
use crate::observed::Observation;
use crate::plan::step::Action;
use crate::plan::{Blocker, Gate, Plan, Survey, diff};
use crate::services::host_firewall::{Manager, Opening, everywhere};

/// All that the cluster needs of any firewall on `node`. `cluster` has the nodes that leave too.
pub fn needed(cluster: &Cluster, node: &Node, outgoing: bool) -> BTreeSet<Opening> {
    let pods = Vec::from_iter(cluster.network.stacks().map(|it| it.pod_subnet.trunc()));
    let nodes = Vec::from_iter(cluster.nodes.iter().flat_map(Node::addresses).map(IpNet::from));
    let members = [IpNet::aggregate(&nodes), pods.clone()].concat();
    let mut openings = BTreeSet::from_iter(members.iter().copied().map(Opening::From));
    openings.extend(members.into_iter().filter(|_| outgoing).map(Opening::To));
    for range in pods.into_iter().filter(|_| node.has_kubelet()) {
        openings.extend([Opening::ForwardFrom(range), Opening::ForwardTo(range)]);
    }
    if node.is(Role::Controller) {
        let callers = match &cluster.security.api_callers[..] {
            [] => node.addresses().map(|it| everywhere(it.into())).collect(),
            named => named.to_vec(),
        };
        openings.extend(callers.iter().map(|from| Opening::Port(cluster.api.port, from.trunc())));
    }
    openings
}

/// The rules that Ironkeel should have in the firewall of `node`, unless it has just those.
fn owed(survey: &Survey, node: &Node, found: &Observation) -> Option<(Manager, BTreeSet<Opening>)> {
    let held = found.facts.host_firewall.as_ref()?;
    let mut wanted = BTreeSet::new();
    if survey.cluster.security.opens_host_firewall {
        wanted = &needed(&survey.with_departing, node, held.denies_outgoing) - &held.others;
    }
    (wanted != held.own).then_some((held.manager, wanted))
}

/// The openings that the next `apply` makes on `node`.
pub fn lacking(survey: &Survey, node: &Node, found: &Observation) -> BTreeSet<Opening> {
    let both = owed(survey, node, found).zip(found.facts.host_firewall.as_ref());
    both.map(|((_, wanted), held)| &wanted - &held.own).unwrap_or_default()
}

/// Returns a gate that is closed until the step is done. It needs no key and no record, and comes
/// first, since nodes pass programs to one another.
pub(super) fn plan(survey: &Survey, node: &Node, found: &Observation, plan: &mut Plan) -> Gate {
    let (manager, openings) = owed(survey, node, found)?;
    let text = |all: &BTreeSet<Opening>| String::from_iter(all.iter().map(|it| format!("{it}\n")));
    let held = text(&found.facts.host_firewall.as_ref()?.own);
    let diffs =
        plan.diffs(|| vec![diff::unified(&manager.to_string(), Some(&held), &text(&openings))]);
    let reason = match (held.is_empty(), openings.is_empty()) {
        (true, _) => "it is on",
        (_, true) => "no longer needed",
        _ => "changed",
    };
    let action = Action::OpenFirewall(manager, openings);
    let done = Blocker::step_done(&action, &node.name);
    plan.add(&node.name, action, reason, None).diffs = diffs;
    Some(done)
}
