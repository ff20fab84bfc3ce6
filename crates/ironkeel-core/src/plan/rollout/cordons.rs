//! Drains, and the undoing of every cordon that is no longer wanted.

use std::cell::LazyCell;

use super::{patch, steadiness};
use crate::base::text::{count, first, list};
use crate::finding::{Finding, Id};
use crate::model::Node;
use crate::model::unit::Unit;
use crate::observed::Observation;
use crate::observed::kube::NodeView;
use crate::observed::pods::{Cordon, EvictablePod};
use crate::plan::membership::storage;
use crate::plan::node::units;
use crate::plan::step::Action;
use crate::plan::{Awaited, Blocker, Chain, Gate, Plan, Standing, Survey, api, gate};

const API_SECONDS: u64 = 300;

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
        (survey.cluster.rollout.drain_seconds, !survey.intent.allow().unreplaced_pods);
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
    // A change must not take over a cordon that is meant to outlast it.
    let outlasts = |it| it == Cordon::Foreign || (it, cordon) == (Cordon::Drain, Cordon::Change);
    if view.cordon != Some(cordon) && !view.cordon.is_some_and(outlasts) {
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
    list(first(3, pods.iter().map(|pod| pod.title())))
}

fn judge(survey: &Survey, name: &str, pods: &[&EvictablePod], plan: &mut Plan) {
    let allow = survey.intent.allow();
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
            "the PDB {budget} allows no eviction of {}, so the drain of {name} will not finish",
            pod.title()
        );
        plan.findings.push(
            Finding::warning(Id::BlockingBudget, message)
                .on(name)
                .fix("loosen the PDB, or add a replica"),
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
    let options = survey.intent.options;
    let api = match &survey.world.api {
        Ok(api) => api,
        Err(error)
            if options.awaits_nodes()
                || !options.drain.is_empty()
                || !options.uncordon.is_empty() =>
        {
            plan.wait(None, Awaited::Api, error, API_SECONDS);
            return;
        }
        Err(_) => return,
    };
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
    let is_site_up =
        LazyCell::new(|| survey.active().all(|(node, _)| fit_for_pods(survey, node).is_none()));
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
        if options.drain.contains(&node.name) {
            let mut chain = Chain { node: &node.name, after: ahead.clone().or(unattended(survey)) };
            drain(survey, &mut chain, Cordon::Drain, "as asked", plan);
            ahead = chain.after;
            continue;
        }
        let left_over = match view.cordon {
            Some(Cordon::Change) => !survey.member(node).is_some_and(|member| member.departing),
            Some(Cordon::Maintenance) => survey.standing(node) == Standing::Active && !options.hold,
            Some(Cordon::Reboot) => api.rebooting.is_none(),
            Some(Cordon::Drain) => options.uncordon.contains(&node.name),
            Some(Cordon::Shutdown) => options.starts_site || !options.hold,
            Some(Cordon::Foreign) | None => false,
        };
        if left_over && !plan.cordoned.contains(&node.name) {
            let action = Action::Cordon { name: node.name.clone(), cordon: None };
            let after = match view.cordon {
                // The first to be open would get every pod.
                Some(Cordon::Shutdown) => gate(*is_site_up, Blocker::SiteUp),
                _ => patch::running(survey, &node.name, plan).or(fit_for_pods(survey, node)),
            };
            plan.add_on(Some(&node.name), survey.api_host(), action, "Ironkeel cordoned it", after);
        }
    }
}

/// A node that this run does not work on is not waited for: if it is not Ready, it gets no pods anyway.
fn fit_for_pods(survey: &Survey, node: &Node) -> Gate {
    let found =
        survey.world.seen(&node.name).filter(|_| survey.standing(node) == Standing::Active)?;
    let is_unready = |view: &NodeView| {
        (view.error.is_some() && !view.lacks_network) || api::is_hearsay(view, found)
    };
    let is_awaited =
        survey.intent.options.awaits_nodes() && survey.view(&node.name).is_some_and(is_unready);
    gate(units::is_settled(node, found) && !is_awaited, Blocker::NodeHealthy(node.name.clone()))
}
