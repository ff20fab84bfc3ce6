//! Drains, and the undoing of every cordon that is no longer wanted.

use super::steadiness;
use crate::base::text::{count, list};
use crate::finding::{Finding, Id};
use crate::model::Node;
use crate::model::unit::Unit;
use crate::observed::Observation;
use crate::observed::pods::{Cordon, EvictablePod};
use crate::plan::membership::storage;
use crate::plan::node::units;
use crate::plan::step::Action;
use crate::plan::{Awaited, Blocker, Chain, Gate, Plan, Standing, Survey, gate};

/// Whether a node needs a drain. One missed health check does not show that its kubelet is down.
pub fn runs_pods(survey: &Survey, name: &str, found: &Observation) -> bool {
    let is_ready = survey.view(name).is_some_and(|view| view.error.is_none());
    found.health(Unit::Kubelet).is_ok()
        || found.is_unanswered(Unit::Kubelet)
        || (found.is_running(Unit::Kubelet) && is_ready)
}

/// Adds to `chain` whatever is still needed for its node to be cordoned and empty.
pub fn drain(survey: &Survey, chain: &mut Chain, cordon: Cordon, reason: &str, plan: &mut Plan) {
    let name = chain.node;
    plan.cordoned.insert(name.to_owned());
    let (seconds, dry_run) =
        (survey.cluster.rollout.drain_seconds, !survey.intent.options.allow.unreplaced_pods);
    let Ok(api) = &survey.world.api else {
        // It is shown, and never performed: once the API answers, the real drain takes its place.
        chain.require(Some(Blocker::ApiAnswers));
        let action = Action::Evict { pods: Vec::new(), seconds, dry_run };
        chain.add(plan, survey.api_host(), action, "whichever pods it has");
        return;
    };
    let Some(view) = api.nodes.get(name) else { return };
    let evicts =
        survey.evictable_pods(name).is_none_or(|pods| pods.iter().any(|pod| !pod.terminating));
    if evicts && dry_run {
        let gate = steadiness::pods_come_back(survey, chain.after.is_none(), plan);
        chain.require(gate);
    }
    // The drain itself degrades Ceph, so only its start is held.
    let ceph =
        api.ceph_fault.as_ref().filter(|_| !survey.cluster.skipped.contains(&Id::CephUnhealthy));
    if let Some(fault) = ceph.filter(|_| view.cordon.is_none()) {
        if chain.after.is_none() {
            plan.wait(Some(name), Awaited::Ceph, fault, seconds).fix = Some(
                "let it recover, and run this again; or accept the risk with `ceph-unhealthy` in `checks.skip`".to_owned(),
            );
        }
        chain.require(Some(Blocker::CephHealthy));
    }
    if view.cordon != Some(cordon) && view.cordon != Some(Cordon::Foreign) {
        chain.add(
            plan,
            survey.api_host(),
            Action::Cordon { name: name.to_owned(), cordon: Some(cordon) },
            reason,
        );
    }
    let Some(evictable_pods) = survey.evictable_pods(name) else {
        plan.wants_detail = true;
        return chain.require(Some(Blocker::PodsListed));
    };
    let (leaving, staying): (Vec<&EvictablePod>, Vec<&EvictablePod>) =
        evictable_pods.iter().partition(|pod| pod.terminating);
    if !staying.is_empty() {
        judge(survey, name, &staying, plan);
        storage::judge_drain(survey, name, &staying, plan);
        let pods = staying.iter().map(|pod| (*pod).clone()).collect();
        let action = Action::Evict { pods, seconds, dry_run };
        chain.add(plan, survey.api_host(), action, &count(staying.len(), "pod"));
    } else if !leaving.is_empty() && view.error.is_none() {
        if chain.after.is_none() {
            let wait = plan.wait(
                Some(name),
                Awaited::PodsToEnd,
                format!("still terminating: {}", titles(&leaving)),
                seconds,
            );
            wait.fix = Some(
                "see why they do not end, or raise `rollout.drainTimeout`; then run this again"
                    .to_owned(),
            );
        }
        chain.require(Some(Blocker::PodsEnded(name.to_owned())));
    }
}

pub fn titles(pods: &[&EvictablePod]) -> String {
    let more = if pods.len() > 3 { format!(" and {} more", pods.len() - 3) } else { String::new() };
    list(pods.iter().take(3).map(|pod| pod.title())) + &more
}

fn judge(survey: &Survey, name: &str, pods: &[&EvictablePod], plan: &mut Plan) {
    let allow = survey.intent.options.allow;
    let those = |test: fn(&EvictablePod) -> bool| {
        titles(&pods.iter().copied().filter(|pod| test(pod)).collect::<Vec<_>>())
    };
    let risks = [
        (
            Id::BarePods,
            allow.bare_pods,
            those(|pod| pod.bare),
            "delete pods that nothing will make again",
            "--allow-bare-pod-loss",
        ),
        (
            Id::EmptyDir,
            allow.empty_dir_loss,
            those(|pod| pod.has_empty_dir),
            "delete the emptyDir data of",
            "--allow-emptydir-loss",
        ),
    ];
    for (id, _, pods, what, flag) in
        risks.into_iter().filter(|(_, allowed, pods, ..)| !allowed && !pods.is_empty())
    {
        let finding = Finding::error(id, format!("draining {name} would {what}: {pods}"));
        plan.refusals.push(
            finding.on(name).fix(format!("move or remove them, or accept the loss with `{flag}`")),
        );
    }
    for (pod, budget) in pods.iter().filter_map(|pod| Some((pod, pod.immovable_by.as_ref()?))) {
        let message = format!(
            "the disruption budget {budget} allows no eviction of {}, so the drain of {name} will not finish",
            pod.title()
        );
        plan.findings.push(
            Finding::warning(Id::BlockingBudget, message)
                .on(name)
                .fix("loosen the budget, or add a replica"),
        );
    }
}

/// Closed while a node has the turn for an unattended reboot.
pub fn unattended(survey: &Survey) -> Gate {
    let node = survey.world.api.as_ref().ok()?.rebooting.as_ref()?;
    // One that died on its turn must not block the repair.
    let alive = survey.with_departing.node(node).is_some_and(|node| {
        survey.standing(node) != Standing::Maintenance && survey.intact(node).is_some()
    });
    alive.then(|| Blocker::UnattendedRebootOver(node.clone()))
}

/// Drains what is in maintenance, and uncordons what Ironkeel cordoned and no longer works on.
pub fn drain_and_uncordon(survey: &Survey, plan: &mut Plan) {
    let (options, Ok(api)) = (survey.intent.options, &survey.world.api) else { return };
    if let Some(error) = unattended(survey)
        .filter(|what| plan.steps.iter().any(|step| step.after.as_ref() == Some(what)))
    {
        plan.wait(
            api.rebooting.as_deref(),
            Awaited::UnattendedReboot,
            format!("nothing is disrupted until {error}"),
            survey.cluster.rollout.drain_seconds + 900,
        );
    }
    let mut ahead = None;
    for node in survey.with_departing.nodes.iter().filter(|node| node.has_kubelet()) {
        let Some(view) = api.nodes.get(&node.name) else { continue };
        if survey.standing(node) == Standing::Maintenance
            && !options.hold
            && options.selects(&node.name)
        {
            let mut chain = Chain { node: &node.name, after: ahead.clone() };
            drain(survey, &mut chain, Cordon::Maintenance, "maintenance", plan);
            ahead = chain.after;
            continue;
        }
        let left_over = match view.cordon {
            Some(Cordon::Change) => !survey.member(node).is_some_and(|member| member.departing),
            Some(Cordon::Maintenance) => survey.standing(node) == Standing::Active && !options.hold,
            Some(Cordon::Reboot) => api.rebooting.is_none(),
            Some(Cordon::Foreign) | None => false,
        };
        if left_over && !plan.cordoned.contains(&node.name) {
            let action = Action::Cordon { name: node.name.clone(), cordon: None };
            plan.add_on(
                Some(&node.name),
                survey.api_host(),
                action,
                "Ironkeel cordoned it",
                fit_for_pods(survey, node),
            );
        }
    }
}

/// A node that this run does not work on is not waited for: if it is not Ready, it gets no pods anyway.
fn fit_for_pods(survey: &Survey, node: &Node) -> Gate {
    let found =
        survey.world.seen(&node.name).filter(|_| survey.standing(node) == Standing::Active)?;
    gate(units::is_settled(node, found), Blocker::NodeHealthy(node.name.clone()))
}
