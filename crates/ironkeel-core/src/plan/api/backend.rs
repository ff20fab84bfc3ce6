//! Changes of `network.backend`, and the publishing of WireGuard keys.
//!
//! Node services go by the Nodes' [labels](crate::services::network::labels). Among the built-in
//! backends, every node first has the new one stand by, then each sends by it, and only then does
//! each give up the old. So a node that follows the labels late loses no packet. To or from `none`,
//! a node *crosses*: it is drained, its units restart, and its label follows.

use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{Backend, Node};
use crate::observed::Observation;
use crate::observed::kube::{self, NodeView};
use crate::observed::pods::Cordon;
use crate::plan::node::units;
use crate::plan::rollout::cordons;
use crate::plan::step::{Action, Step};
use crate::plan::{Awaited, Blocker, Chain, Gate, LogSource, Plan, Standing, Survey, gate};
use crate::render::objects;
use crate::services::network::labels::NetworkLabels;
use crate::services::{NodeFeature, Transport};

/// Leaves room for several of WireGuard's handshakes, which are 5 s apart.
const READY_SECONDS: u64 = 90;
/// For a network plugin whose add-on has been applied to reach one more node.
const PLUGIN_SECONDS: u64 = 120;

/// A node that has a Node.
struct Subject<'a> {
    node: &'a Node,
    found: Option<&'a Observation>,
    labels: NetworkLabels,
}

fn subjects<'a>(survey: &'a Survey) -> impl Iterator<Item = Subject<'a>> {
    survey.with_departing.nodes.iter().filter(|node| node.has_kubelet()).filter_map(|node| {
        let labels = survey.view(&node.name)?.network_labels();
        Some(Subject { node, found: survey.intact(node), labels })
    })
}

fn is_built_in(backend: Backend) -> bool {
    backend != Backend::None
}

/// The backend in a node's own settings, if it runs pods and has any.
fn held(node: &Node, found: &Observation) -> Option<Backend> {
    found.backend().filter(|_| node.has_kubelet() && found.is_enabled(Unit::Kubelet))
}

/// Whether the node has yet to leave the built-in network, or to join it.
pub(in crate::plan) fn is_crossing(survey: &Survey, node: &Node, found: &Observation) -> bool {
    let labels = survey.view(&node.name).map(NodeView::network_labels);
    let labelled = labels.and_then(|it| it.transports).map(|it| !it.is_empty());
    let wanted = is_built_in(survey.cluster.network.backend);
    held(node, found)
        .is_some_and(|held| is_built_in(held) != wanted || labelled.is_some_and(|it| it != wanted))
}

/// Whether some node still runs the built-in network that the file has given up.
fn lingers(survey: &Survey) -> bool {
    !is_built_in(survey.cluster.network.backend)
        && survey.seen().any(|(node, found)| held(node, found).is_some_and(is_built_in))
}

/// Whether `object` must stay as it is for such a node.
pub(super) fn still_needs(survey: &Survey, object: &serde_json::Value) -> bool {
    kube::path(object) == objects::NETWORK_ROLE && lingers(survey)
}

/// The nodes that stay on the built-in network for now, since one that has left it has no other.
pub(in crate::plan) fn held_back<'s>(survey: &'s Survey, plan: &mut Plan) -> Vec<&'s str> {
    let those = |test: &dyn Fn(Backend, &Observation) -> bool| {
        let chosen =
            survey.active().filter(|(node, it)| held(node, it).is_some_and(|b| test(b, it)));
        Vec::from_iter(chosen.map(|(node, _)| node.name.as_str()))
    };
    if !lingers(survey) {
        return Vec::new();
    }
    let bare = those(&|backend, found| !is_built_in(backend) && !found.has_cni_config);
    let staying = those(&|backend, _| is_built_in(backend) && !bare.is_empty());
    if staying.is_empty() {
        return staying;
    }
    let (cause, fix) = (
        format!("no CNI plugin has a CNI file on {}", list(&bare)),
        "install your CNI plugin, or set `network.backend` back; then run this again",
    );
    if survey.intent.options.expects_network {
        plan.wait(Some(bare[0]), Awaited::NodeReady, cause, PLUGIN_SECONDS).fix = Some(fix.into());
    } else if survey.cluster.addons.is_empty() {
        let message = format!(
            "the built-in pod network stays on {}, and no other change is made there",
            list(&staying)
        );
        plan.findings.push(Finding::error(Id::BackendChanging, message).cause(cause).fix(fix));
    }
    staying
}

/// Closed while a node's new settings would have it take an unlabelled Node for what it is not.
pub(in crate::plan) fn restart_gate(survey: &Survey) -> Gate {
    let is_labelled = || subjects(survey).all(|it| it.labels.transports.is_some());
    let open = former(survey).is_none() || (survey.world.api.is_ok() && is_labelled());
    gate(open, Blocker::BackendsLabelled)
}

/// A backend other than the file's that some node's settings name.
fn former(survey: &Survey) -> Option<Backend> {
    let mut all = survey.seen().filter_map(|(node, found)| held(node, found));
    all.find(|it| *it != survey.cluster.network.backend)
}

pub(in crate::plan) fn plan(survey: &Survey, plan: &mut Plan) {
    let (wanted, former) = (survey.cluster.network.backend, former(survey));
    let all = Vec::from_iter(subjects(survey));
    let is_labelled = |it: &Subject| it.labels.transports.is_some();
    if wanted != Backend::Wireguard && former.is_none() && !all.iter().any(is_labelled) {
        return;
    }
    let (target, mut staying) = (Transport::of(wanted), Vec::new());
    for subject in &all {
        let Subject { node, found, labels } = subject;
        let Some(transports) = &labels.transports else {
            let backend = found.map_or(former, |found| held(node, found)).unwrap_or(wanted);
            let transports = Some(Vec::from_iter(Transport::of(backend)));
            let labels = NetworkLabels { transports, ..labels.clone() };
            label(survey, node, labels, "other nodes go by it", None, plan);
            staying.push((subject, false));
            continue;
        };
        if transports.is_empty() == target.is_some() {
            cross(survey, subject, plan);
        } else if let Some(target) = target {
            staying.push((subject, !prepare(survey, subject, target, plan)));
        }
    }
    if let Some(target) = target {
        switch(survey, &staying, target, plan);
    }
}

fn label(
    survey: &Survey,
    node: &Node,
    labels: NetworkLabels,
    reason: &str,
    after: Gate,
    plan: &mut Plan,
) {
    let action = Action::LabelNetwork { name: node.name.clone(), labels, restart_pods: false };
    plan.add_on(Some(&node.name), survey.api_host(), action, reason, after);
}

/// Has `target` stand by, and publishes a new key. Says whether either is owed.
fn prepare(survey: &Survey, subject: &Subject, target: Transport, plan: &mut Plan) -> bool {
    let mut labels = subject.labels.clone();
    let transports = labels.transports.get_or_insert_default();
    let mut reason = "the new backend stands by first";
    if transports.first() != Some(&target) && transports.last() != Some(&target) {
        // A node service says only of the last one whether it is ready.
        transports.retain(|it| *it != target);
        transports.push(target);
    } else if let Some(found) = subject.found
        // A slow node service still reports the key that its labels have given up.
        && transports.contains(&Transport::Wireguard)
    {
        let key = found.service.as_ref().and_then(|it| it.wireguard_key.clone());
        // After a rollback it would want the key that it had before.
        let is_sure = !found.is_on_trial(Unit::IronkeelNode)
            || labels.wireguard_key.is_none()
            || found.feature_error(NodeFeature::PodNetwork).is_some();
        labels.wireguard_key = key.filter(|_| is_sure).or(labels.wireguard_key);
        reason = "it has a new WireGuard key";
    }
    let is_owed = labels != subject.labels;
    if is_owed {
        label(survey, subject.node, labels, reason, None, plan);
    }
    is_owed
}

/// Moves one node at a time to `target`, and then takes the old backend from each. Each comes with
/// whether its labels are prepared.
fn switch(survey: &Survey, all: &[(&Subject, bool)], target: Transport, plan: &mut Plan) {
    let is_done = |it: &Subject| it.labels.transports.as_ref().is_none_or(|it| *it == [target]);
    if all.iter().all(|(it, _)| is_done(it)) {
        return;
    }
    // A node service that is restarting would follow the others' labels only once it is back.
    let restarts =
        |step: &&Step| matches!(step.action, Action::Restart { unit: Unit::IronkeelNode, .. });
    let restarting = plan.ready().find(restarts).map(|step| step.on.clone());
    let mut after = restarting.map(|name| Blocker::UnitRestarted(Unit::IronkeelNode, name));
    let uses_target = |it: &Subject| it.labels.transports.iter().flatten().next() == Some(&target);
    // A change that is taken back before any traffic has moved needs nothing to be ready.
    let moves_traffic = !all.iter().all(|(it, is_prepared)| *is_prepared && uses_target(it));
    let mut away = Vec::new();
    for (subject, is_prepared) in all {
        let Subject { node, found, labels } = subject;
        let status = found.and_then(|found| found.service.as_ref());
        let follows = status.is_some_and(|it| it.transports == labels.transports);
        let is_active = survey.standing(node) == Standing::Active;
        let sends_by = status.and_then(|it| it.transports.as_ref()?.first());
        let error = match status.and_then(|it| it.standby_error.as_deref()) {
            _ if !moves_traffic && sends_by.is_none_or(|it| *it == target) => continue,
            _ if !follows || !is_prepared => "its node service has yet to follow its Node's labels",
            Some(error) if !uses_target(subject) => error,
            _ => continue,
        };
        after = after.or(Some(Blocker::BackendReady(target, node.name.clone())));
        if !is_active && !follows {
            away.push(*node);
        } else if status.is_some_and(|it| it.transports.is_some()) {
            let wait = plan.wait(Some(&node.name), Awaited::Backend(target), error, READY_SECONDS);
            wait.log_source = Some(LogSource::Unit(Unit::IronkeelNode));
            wait.fix = Some(
                "fix that, or set `network.backend` back; then run this again. Pods keep talking meanwhile"
                    .to_owned(),
            );
        }
    }
    if !away.is_empty() {
        away.retain(|node| !survey.standing(node).is_departing());
        let names = list(away.iter().map(|node| &node.name));
        let message = format!("pod traffic does not move to {target} without {names}");
        let finding = Finding::error(Id::BackendChanging, message)
            .fix("run `apply` for the whole cluster once every node answers, or remove those");
        return plan.findings.extend((!away.is_empty()).then_some(finding));
    }
    let pending = all.iter().map(|(it, _)| *it).filter(|it| !is_done(it));
    let moves = pending.clone().filter_map(|it| {
        let old = *it.labels.transports.as_ref()?.first()?;
        (old != target).then(|| (it, vec![target, old], "every node is ready for it"))
    });
    let ends = pending.map(|it| (it, vec![target], "no node sends by another any more"));
    for (Subject { node, labels, .. }, transports, reason) in moves.chain(ends) {
        let has_key = transports.contains(&Transport::Wireguard);
        let wireguard_key = labels.wireguard_key.clone().filter(|_| has_key);
        let labels = NetworkLabels { transports: Some(transports), wireguard_key };
        label(survey, node, labels, reason, after, plan);
        after = Some(Blocker::NodeDone(node.name.clone()));
    }
}

/// The last step of a crossing. The rollout restarts the node's units, in its turn.
fn cross(survey: &Survey, subject: &Subject, plan: &mut Plan) {
    let (node, wanted) = (subject.node, survey.cluster.network.backend);
    let Some(found) = subject.found.filter(|_| survey.standing(node) == Standing::Active) else {
        return;
    };
    let restarts = plan.steps.iter().any(|step| {
        step.on == node.name
            && matches!(
                step.action,
                Action::Restart { unit: Unit::IronkeelNode | Unit::Containerd, .. }
            )
    });
    let has_crossed = found.backend().is_some_and(|it| is_built_in(it) == is_built_in(wanted));
    if !restarts && !has_crossed {
        return;
    }
    let is_ready = !restarts && units::is_settled(node, found);
    let mut chain =
        Chain { node: &node.name, after: gate(is_ready, Blocker::NodeHealthy(node.name.clone())) };
    if !restarts && found.is_enabled(Unit::Kubelet) {
        cordons::drain(survey, &mut chain, Cordon::Change, CROSSING, plan);
    }
    let transports = Some(Vec::from_iter(Transport::of(wanted)));
    let labels = NetworkLabels { transports, wireguard_key: None };
    let action = Action::LabelNetwork { name: node.name.clone(), labels, restart_pods: true };
    chain.add(plan, survey.api_host(), action, CROSSING);
}

pub(in crate::plan) const CROSSING: &str = "its pod network changes";

/// What a change of the backend means for pods, if the plan has one.
pub(in crate::plan) fn forecast(survey: &Survey) -> Option<String> {
    let (former, wanted) = (former(survey)?, survey.cluster.network.backend);
    Some(if is_built_in(former) && is_built_in(wanted) {
        format!(
            "Pod traffic moves from {former} to {wanted}, one node at a time. Pods keep running."
        )
    } else {
        "Until the last node is done, pods on the old network and on the new one may not reach each other."
            .to_owned()
    })
}

/// Why a plan cannot show the whole of a crossing.
pub(in crate::plan) fn gap(survey: &Survey) -> Option<String> {
    let crosses = survey.active().any(|(node, found)| is_crossing(survey, node, found));
    crosses.then(|| "a node's pod network changes only once those before it have theirs".to_owned())
}
