//! Which nodes may be out of service together, and the user's own gate before each one's turn.

use crate::finding::{Finding, Id};
use crate::model::{Node, Role};
use crate::observed::pods::Cordon;
use crate::plan::step::Action;
use crate::plan::{Chain, Plan, Survey};

/// Its value of `rollout.failureDomain`. Nodes that lack the label are a domain of their own.
pub fn domain<'s>(survey: &'s Survey, node: &Node) -> Option<&'s String> {
    let label = survey.cluster.rollout.failure_domain.as_ref()?;
    let written = survey.cluster.node(&node.name).and_then(|it| it.labels.get(label));
    written.or_else(|| survey.view(&node.name)?.shape.labels.get(label))
}

/// A misspelt label would make one domain of all nodes, with no sign of it.
pub fn check_domains(survey: &Survey, plan: &mut Plan) {
    let Some(label) = &survey.cluster.rollout.failure_domain else { return };
    if !plan.cordoned.is_empty()
        && survey.cluster.nodes.iter().all(|it| domain(survey, it).is_none())
    {
        let message = format!("no node has the label {label}, so all count as one failure domain");
        let finding = Finding::warning(Id::NoFailureDomain, message);
        plan.notices.push(finding.fix("correct `rollout.failureDomain`, or label the nodes"));
    }
}

/// Whether `node` may go down beside the nodes `down`. A controller or an etcd member has the cluster
/// to itself; workers of one failure domain share `maxUnavailable` places.
pub fn fits(survey: &Survey, node: &Node, down: &[&Node]) -> bool {
    let shares = |it: &&Node| {
        !it.is(Role::Controller) && !it.is(Role::Etcd) && domain(survey, it) == domain(survey, node)
    };
    down.is_empty()
        || (down.len() < survey.cluster.rollout.max_unavailable
            && down.iter().chain([&node]).all(shares))
}

/// Whether a run, perhaps one that was killed, has taken it out of service.
pub fn has_begun(survey: &Survey, node: &Node) -> bool {
    let is_on_trial = |found: &crate::observed::Observation| {
        node.units().any(|it| !it.is_control_plane() && found.is_on_trial(it))
    };
    survey.view(&node.name).is_some_and(|view| view.cordon == Some(Cordon::Change))
        || survey.world.seen(&node.name).is_some_and(is_on_trial)
}

/// The step, and whether this run has passed it.
fn health_gate(survey: &Survey, before: Option<&str>) -> Option<(Action, bool)> {
    let (cluster, options) = (survey.cluster, survey.intent.options);
    let gate = cluster
        .rollout
        .health_gate
        .clone()
        .filter(|_| !cluster.skipped.contains(&Id::HealthGate))?;
    let action = Action::PassHealthGate { gate, before: before.map(str::to_owned) };
    let is_passed = options.has_done("", &action);
    Some((action, is_passed))
}

/// A turn that has begun goes on, since the gate may be waiting for that very node.
pub fn pass_health_gate(survey: &Survey, node: &Node, chain: &mut Chain, plan: &mut Plan) {
    if let Some((action, false)) =
        health_gate(survey, Some(&node.name)).filter(|_| !has_begun(survey, node))
    {
        chain.add(plan, survey.api_host(), action, "before its turn");
    }
}

/// So that a run never ends well over what its last node broke.
pub fn pass_last_health_gate(survey: &Survey, plan: &mut Plan) {
    let Some((action, false)) = health_gate(survey, None) else { return };
    let options = survey.intent.options;
    let had_turn = |node: &Node| {
        options.reboot.contains_key(&node.name)
            || health_gate(survey, Some(&node.name)).is_some_and(|(_, it)| it)
    };
    let is_over =
        plan.steps.iter().all(|step| step.action == Action::EndPatch) && plan.waits.is_empty();
    if is_over && !options.is_winding_down && survey.cluster.nodes.iter().any(had_turn) {
        // A patch that ends here is still resumed by running it again.
        plan.steps.clear();
        plan.add_on(None, survey.api_host(), action, "after the last node", None);
    }
}
