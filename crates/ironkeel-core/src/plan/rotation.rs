//! When a phase of a rotation is over: every node is in it, that is proved on the wire, and
//! nothing inside the cluster still depends on the phase before.

use std::collections::BTreeMap;

use super::step::Action;
use super::{Allow, Awaited, Plan, Standing, Survey, absence};
use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::observed::pods::CredentialPod;
use crate::state::rotation::{Phase, RotationProgress, Target};

/// How long a run waits for a node that is away.
const ABSENCE_SECONDS: u64 = 600;
/// How many workloads lose a pod at the same time.
const AT_ONCE: usize = 8;
/// The API servers stamp pods by their own clocks.
const SKEW_SECONDS: i64 = 2;

pub fn plan(survey: &Survey, plan: &mut Plan) {
    let options = survey.intent.options;
    let Some(((holder, keys), last)) = survey.keyring.zip(options.rotate_through) else { return };
    let Some(progress) = keys.rotation.as_ref().filter(|progress| progress.phase <= last) else {
        return;
    };
    let phase = progress.phase;
    if !plan.steps.is_empty() {
        return;
    }
    await_everyone(survey, phase, plan);
    if !plan.waits.is_empty() {
        return;
    }
    let chores = match progress.proved_at {
        None => proofs(survey, progress),
        Some(since) => {
            if progress.targets.iter().any(|target| target.pods_restart_in() == Some(phase)) {
                restart_pods(survey, since + SKEW_SECONDS, plan);
            }
            rewrites(survey, progress)
        }
    };
    if !plan.steps.is_empty() || !plan.waits.is_empty() {
        return;
    }
    for (on, action) in chores.into_iter().filter(|(on, action)| !options.has_done(on, action)) {
        plan.add(on, action, format!("the phase `{phase}` needs it"), None);
    }
    let pauses = phase == last && progress.proved_at.is_some();
    if plan.steps.is_empty() && !pauses {
        plan.add_on(
            None,
            holder,
            Action::AdvanceRotation(progress.clone()),
            "every node is ready",
            None,
        );
    }
}

/// A node that missed a phase would be locked out by the next.
fn await_everyone(survey: &Survey, phase: Phase, plan: &mut Plan) {
    for node in
        survey.with_departing.nodes.iter().filter(|node| survey.standing(node) != Standing::Active)
    {
        let why = absence(survey, node).map_or("it is joining or leaving".to_owned(), |finding| {
            Vec::from_iter([finding.message].into_iter().chain(finding.cause)).join(": ")
        });
        let subject = Awaited::RotationPhase { node: node.name.clone(), phase };
        plan.wait(Some(&node.name), subject, why, ABSENCE_SECONDS).fix = Some(
            "bring it back, or remove it with `apply --prune`; then run this again. The cluster works meanwhile"
                .to_owned(),
        );
    }
}

fn proofs<'s>(survey: &'s Survey, progress: &RotationProgress) -> Vec<(&'s str, Action)> {
    let on = survey.api_host();
    let forget = Action::ForgetTrust;
    if progress.phase == Phase::Drop && !survey.intent.options.has_done(on, &forget) {
        return vec![(on, forget)];
    }
    survey
        .keepers()
        .map(|(node, _)| (node.name.as_str(), Action::ProveKeys(progress.phase)))
        .collect()
}

fn rewrites<'s>(survey: &'s Survey, progress: &RotationProgress) -> Vec<(&'s str, Action)> {
    [(Target::ServiceAccount, Action::RenewTokens), (Target::EncryptionKey, Action::RewriteSecrets)]
        .into_iter()
        .filter(|(target, _)| progress.phase == Phase::Switch && progress.targets.contains(target))
        .map(|(_, action)| (survey.api_host(), action))
        .collect()
}

fn is_precious(holder: &CredentialPod, allow: Allow) -> bool {
    (holder.pod.bare && !allow.bare_pods) || (holder.pod.has_empty_dir && !allow.empty_dir_loss)
}

/// What to say of the pods that cannot be restarted without a loss: an error, unless they may stay.
pub fn precious_pods<'a>(
    holders: impl IntoIterator<Item = &'a CredentialPod>,
    allow: Allow,
) -> Option<Finding> {
    let precious = holders.into_iter().filter(|it| !it.pod.terminating && is_precious(it, allow));
    let pods = super::rollout::cordons::titles(&Vec::from_iter(precious.map(|holder| &holder.pod)));
    if pods.is_empty() {
        None
    } else if allow.stale_pods {
        let message =
            format!("these pods were not restarted, and may hold the old CA or token: {pods}");
        Some(Finding::warning(Id::StalePods, message).fix("restart those that call the API"))
    } else {
        let message =
            format!("these pods must restart, and are bare or have emptyDir data: {pods}");
        Some(Finding::error(Id::StalePods, message).fix(
            "accept the loss with `--allow-bare-pod-loss` or `--allow-emptydir-loss`, or leave them running with `--allow-stale-pods`",
        ))
    }
}

/// One pod of a workload at a time, and a ready one only while all its siblings are ready.
fn restart_pods(survey: &Survey, since: i64, plan: &mut Plan) {
    let (allow, seconds) = (survey.intent.allow(), survey.cluster.rollout.drain_seconds);
    let holders = survey.world.api.as_ref().ok().and_then(|api| api.holders.as_ref());
    let is_later = survey.keepers().all(|(_, found)| found.facts.now > since);
    let Some(holders) = holders.filter(|_| is_later) else {
        plan.wait(None, Awaited::PodList, "it is not known yet", 60);
        return;
    };
    let is_stale = |holder: &&CredentialPod| holder.created <= since && !holder.pod.node.is_empty();
    if let Some(finding) = precious_pods(holders.iter().filter(is_stale), allow) {
        if allow.stale_pods { &mut plan.notices } else { &mut plan.refusals }.push(finding);
    }
    let mut workloads = BTreeMap::<String, Vec<&CredentialPod>>::new();
    for holder in holders {
        workloads
            .entry(holder.owner.clone().unwrap_or_else(|| holder.pod.title()))
            .or_default()
            .push(holder);
    }
    for pods in workloads.values() {
        let due =
            pods.iter().copied().filter(is_stale).filter(|holder| !is_precious(holder, allow));
        let Some(next) = due.min_by_key(|holder| (holder.pod.terminating, holder.ready)) else {
            continue;
        };
        let hindrance = pods.iter().find(|it| it.pod.terminating || (next.ready && !it.ready));
        if let Some(other) = hindrance {
            let state = if other.pod.terminating { "is still ending" } else { "is not ready" };
            let subject = Awaited::PodRestart { pod: next.pod.title() };
            plan.wait(None, subject, format!("{} {state}", other.pod.title()), seconds).fix = Some(
                "fix that pod, or delete the old one yourself; then run this again".to_owned(),
            );
        } else if plan.steps.len() < AT_ONCE {
            let action = Action::RestartPod { holder: next.clone(), seconds };
            plan.add_on(None, survey.api_host(), action, "it holds the old CA or token", None);
        }
    }
}

/// What a rotation of `targets` will do, for the question before it.
pub fn describe(targets: &std::collections::BTreeSet<Target>) -> String {
    let mut lines = vec![format!(
        "This replaces {} in three phases: trust, switch, drop. In each, the programs that use them restart, one control plane node at a time.",
        list(targets)
    )];
    let effects = [
        (
            Target::ClusterCa,
            "Pods that were given the CA restart, and every kubeconfig from before stops working.",
        ),
        (
            Target::ServiceAccount,
            "Pods that were given a token restart, and every token from before stops working.",
        ),
        (Target::EncryptionKey, "Every Secret is written again."),
    ];
    lines.extend(
        effects
            .into_iter()
            .filter(|(target, _)| targets.contains(target))
            .map(|(_, it)| it.to_owned()),
    );
    lines.join("\n")
}
