//! Restarts CoreDNS's pods once their hosts have other name servers than they were given.

use crate::observed::kube::{NodeView, PodView};
use crate::plan::step::Action;
use crate::plan::{Blocker, Plan, Survey, gate};

/// Each with its node.
pub fn stale_dns_pods<'a>(survey: &Survey<'a>) -> Vec<(&'a PodView, &'a str)> {
    let pods = survey.world.api.iter().flat_map(|api| &api.dns_pods);
    let stale = pods.filter(|_| survey.cluster.dns.forwarders.is_empty()).filter_map(|pod| {
        let node = pod.node.as_deref()?;
        let is_stale = survey.world.seen(node)?.facts.stale_dns_pods.contains(&pod.name);
        (is_stale && pod.error.is_none()).then_some((pod, node))
    });
    stale.collect()
}

/// One at a time, and last, since a kubelet may first have to take another file.
pub fn restart_stale(survey: &Survey, plan: &mut Plan) {
    let Ok(api) = &survey.world.api else { return };
    let all_ready = api.nodes.values().all(NodeView::takes_pods);
    let is_settled = plan.steps.is_empty() && plan.waits.is_empty();
    let mut after = gate(is_settled, Blocker::StayingNodesSettled)
        .or(gate(super::dns_problem(api, all_ready).is_none(), Blocker::DnsReady));
    let is_chosen = |name: &str| survey.active().any(|(node, _)| node.name == name);
    for (pod, node) in stale_dns_pods(survey).into_iter().filter(|(_, node)| is_chosen(node)) {
        let (action, reason) =
            (Action::RestartDns(pod.name.clone()), "the host's DNS servers changed");
        plan.add_on(
            Some(node),
            survey.api_host(),
            action,
            reason,
            after.replace(Blocker::DnsReady),
        );
    }
}
