//! Whether NetworkPolicies can be enforced, and what the start of their enforcement means for pods.

use serde_json::Value;

use crate::base::text::{count, first, list};
use crate::finding::{Finding, Id};
use crate::model::{Backend, Cluster, Node};
use crate::observed::kube::ApiView;
use crate::observed::{Observation, World};
use crate::plan::step::Action;
use crate::plan::{Plan, Survey};
use crate::render::objects;

const MOST_NAMED: usize = 50;

/// The nodes that would take pods, and could not enforce a policy for them.
fn without_nft<'s>(survey: &'s Survey) -> Vec<&'s str> {
    let is_built_in = survey.cluster.network.backend != Backend::None;
    let kubelets = survey.cluster.nodes.iter().filter(|node| is_built_in && node.has_kubelet());
    let lacking =
        kubelets.filter(|node| survey.world.seen(&node.name).is_some_and(|it| !it.facts.has_nft));
    lacking.map(|node| node.name.as_str()).collect()
}

/// The objects by which the API refuses NetworkPolicies, if it must.
pub(super) fn admission(survey: &Survey) -> Vec<Value> {
    let nodes = without_nft(survey);
    if nodes.is_empty() { Vec::new() } else { objects::policy_refusal(&nodes).into() }
}

pub(super) fn plan(survey: &Survey, api: &ApiView, plan: &mut Plan) {
    let lacking = without_nft(survey);
    let kubelets = || survey.cluster.nodes.iter().filter(|node| node.has_kubelet());
    let mut refusal = objects::policy_refusal_paths();
    refusal.retain(|path| api.objects.contains_key(path));
    // A node that does not answer may be the one that lacks it.
    let all_can =
        lacking.is_empty() && kubelets().all(|node| survey.world.seen(&node.name).is_some());
    if all_can && !refusal.is_empty() && survey.intent.options.only.is_empty() {
        let reason = "every node can enforce NetworkPolicies";
        plan.add_on(None, survey.api_host(), Action::DeleteObjects(refusal), reason, None);
    }
    let Some(example) = &api.network_policy else { return };
    if !lacking.is_empty() {
        let message =
            format!("{} cannot enforce NetworkPolicies, such as {example}", list(lacking));
        let finding = Finding::error(Id::NoPacketFilter, message).cause("that takes `nft`");
        plan.refusals.push(finding.fix("install the package nftables, or delete the policies"));
    } else if survey.cluster.network.backend != Backend::None {
        warn_of_isolation(survey, api, plan);
    }
}

fn ignores_policies(node: &Node, found: &Observation) -> bool {
    node.has_kubelet() && found.service.as_ref().is_some_and(|it| !it.enforces_policies)
}

/// Whether a plan may have to name the pods that policies will isolate.
pub fn some_node_ignores_policies(cluster: &Cluster, world: &World) -> bool {
    let ignores = |node: &Node| world.seen(&node.name).is_some_and(|it| ignores_policies(node, it));
    cluster.network.backend != Backend::None && cluster.nodes.iter().any(ignores)
}

/// Names the pods that run where policies have been ignored so far.
fn warn_of_isolation(survey: &Survey, api: &ApiView, plan: &mut Plan) {
    let ignoring = survey.active().filter(|(node, found)| ignores_policies(node, found));
    let nodes = Vec::from_iter(ignoring.map(|(node, _)| &node.name));
    plan.wants_detail |= !nodes.is_empty();
    let pods = api.isolated_pods.iter().flatten().filter(|pod| nodes.contains(&&pod.node));
    let (lines, pods) = (first(MOST_NAMED, pods.clone()), pods.count());
    if pods > 0 {
        let message = format!(
            "this run starts to enforce NetworkPolicies, which isolates {}",
            count(pods, "pod")
        );
        plan.notices.push(
            Finding::warning(Id::PodsIsolated, message)
                .cause(lines.join("\n"))
                .fix("see what they allow with `ironkeel explain FROM TO`, and correct them"),
        );
    }
}
