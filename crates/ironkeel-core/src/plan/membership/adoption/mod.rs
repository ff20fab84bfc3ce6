//! The takeover of a kubeadm cluster.
//!
//! An agent shows each static pod as a *foreign* unit, which is owed a restart. So the usual rollout
//! orders the takeovers, with its gates and trials. This adds what comes before and after them.

pub(crate) mod admission;
pub(in crate::plan) mod undo;

use super::ledger::Ledger;
use crate::base::text::{date, list};
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{Backend, Role};
use crate::observed::kube;
use crate::plan::step::{Action, Adopt};
use crate::plan::{Blocker, Plan, Standing, Survey, gate};
use crate::render::objects;
use crate::rules::adoption::{BATCH_SECONDS, batches_endpoints};
use crate::state::adoption::Stage;

/// Holds back each step that is ready, unless it `may_go`.
fn hold(plan: &mut Plan, blocker: &Blocker, may_go: impl Fn(&Action) -> bool) {
    for step in plan.steps.iter_mut().filter(|step| !may_go(&step.action)) {
        step.after.get_or_insert_with(|| blocker.clone());
    }
}

/// Whether it touches nothing that kubeadm's programs use.
fn is_preparation(action: &Action) -> bool {
    matches!(
        action,
        Action::Adopt(_)
            | Action::Deliver(_)
            | Action::CopyKeys { .. }
            | Action::SupplyKeys
            | Action::Enrol(_)
            | Action::MendState { .. }
            | Action::WriteRecord(_)
            | Action::CheckFlags { .. }
            | Action::OpenFirewall(..)
    )
}

/// Moves to another stage before anything else is done.
fn begin(survey: &Survey, stage: Option<Stage>, reason: &str, plan: &mut Plan) {
    hold(plan, &Blocker::StageNoted, |it| matches!(it, Action::Deliver(_)));
    plan.add_on(None, survey.key_holder(), Action::Adopt(Adopt::Advance(stage)), reason, None);
    plan.steps.rotate_right(1);
}

/// What the file asks for that kubeadm could not go on from.
fn point_of_no_return(survey: &Survey) -> Option<&'static str> {
    let is_upgraded = |unit, wanted| {
        let versions = survey.seen().filter_map(|(_, it)| *it.former.as_ref()?.units.get(&unit)?);
        versions.into_iter().any(|it| it != wanted)
    };
    let (versions, cluster) = (survey.versions, survey.cluster);
    let has_etcd = cluster.external_etcd.is_none();
    if is_upgraded(Unit::KubeApiserver, versions.kubernetes)
        || has_etcd && is_upgraded(Unit::Etcd, versions.etcd)
    {
        Some("an upgrade")
    } else if cluster.network.backend != Backend::None {
        Some("the move to the built-in pod network")
    } else {
        cluster.hosts.runtime_socket.is_none().then_some("the move to Ironkeel's containerd")
    }
}

/// Adds what must come first, and holds the other steps back until that is done.
pub(in crate::plan) fn prepare(survey: &Survey, ledger: &Ledger, plan: &mut Plan) {
    match survey.adoption() {
        _ if survey.is_adopting() => before_takeovers(survey, ledger, plan),
        Some(Stage::Decrypting) => {
            begin(survey, Some(Stage::Encrypting), "an undo was cut short", plan)
        }
        Some(Stage::Returning) => {
            begin(survey, Some(Stage::TakingOver), "an undo was cut short", plan)
        }
        Some(Stage::Adopted) if let Some(change) = point_of_no_return(survey) => {
            begin(survey, None, &format!("before {change}"), plan);
            let message = format!("with {change}, `adopt --undo` is no longer possible");
            plan.notices.push(Finding::warning(Id::NoWayBack, message));
        }
        None if survey.keyring.is_some() => {
            for (node, _) in survey.active().filter(|(_, it)| it.former.is_some()) {
                let is_due = !node.is(Role::Controller)
                    || survey.world.is_healthy(&node.name, Unit::KubeApiserver);
                let after = gate(
                    is_due && plan.steps.iter().all(|it| it.kind == "forget-kubeadm"),
                    Blocker::OtherStepsDone,
                );
                plan.add(&node.name, Action::Adopt(Adopt::Forget), "there is no way back", after);
            }
        }
        _ => {}
    }
}

fn before_takeovers(survey: &Survey, ledger: &Ledger, plan: &mut Plan) {
    let mut after = ledger.gate.clone();
    if let Some(blocker) = &after {
        hold(plan, blocker, is_preparation);
    }
    match &survey.world.api {
        // Before the certificates that need these roles replace kubeadm's.
        Ok(api) if !api.objects.contains_key(objects::KUBELET_BINDING) => {
            hold(plan, &Blocker::ApiPrepared, is_preparation);
            let mut objects =
                objects::all(survey.cluster, &survey.versions, objects::Found::default());
            objects
                .retain(|it| it["roleRef"].is_object() && kube::title(it).contains("/ironkeel:"));
            objects.sort_by_key(|it| kube::path(it) == objects::KUBELET_BINDING);
            let proxied = survey.world.all_seen().filter(|(_, it)| it.is_foreign(Unit::KubeProxy));
            let action = Adopt::PrepareApi {
                proxied: proxied.map(|(name, _)| name.to_owned()).collect(),
                objects,
            };
            let after = after.replace(Blocker::ApiPrepared);
            plan.add_on(
                None,
                survey.api_host(),
                Action::Adopt(action),
                "before any takeover",
                after,
            );
            list_before(plan, |it| matches!(it, Action::ApplyObjects(_)));
        }
        Ok(_) => {}
        Err(_) => hold(plan, &Blocker::ApiAnswers, |it| {
            !matches!(it, Action::Restart { unit: Unit::KubeProxy, .. })
        }),
    }
    if let Some(on) = backup_host(survey) {
        let is_supply = |it: &Action| {
            matches!(it, Action::Issue { .. } | Action::WriteFiles(_) | Action::Tune { .. })
        };
        // etcd may need new certificates before it takes a call.
        let is_supplied = !plan.steps.iter().any(|it| {
            matches!(it.action, Action::Issue { .. }) || it.on == on && is_supply(&it.action)
        });
        hold(plan, &Blocker::SnapshotTaken, |it| is_preparation(it) || is_supply(it));
        let after = after.or(gate(is_supplied, Blocker::FilesOn(on.to_owned())));
        plan.add(on, Action::Snapshot, "before any takeover", after);
        list_before(plan, |it| matches!(it, Action::Restart { .. } | Action::MoveLeader { .. }));
    }
}

/// Shows the last step before the first of those that wait for it.
fn list_before(plan: &mut Plan, waits: impl Fn(&Action) -> bool) {
    if let Some(place) = plan.steps.iter().position(|it| waits(&it.action)) {
        plan.steps[place..].rotate_right(1);
    }
}

/// The controller that takes the first backup, while that is owed and etcd can give one.
fn backup_host<'s>(survey: &'s Survey) -> Option<&'s str> {
    let is_owed = survey.etcd.is_some()
        && survey.keepers().all(|(_, it)| it.is_foreign(Unit::KubeApiserver))
        && !survey.intent.options.has_done("", &Action::Snapshot);
    let mut able =
        survey.keepers().filter(|(node, it)| !node.is(Role::Etcd) || it.health(Unit::Etcd).is_ok());
    able.next().filter(|_| is_owed).map(|(node, _)| node.name.as_str())
}

/// Adds the steps from one stage to the next. Each waits until every node has caught up.
fn advance(survey: &Survey, steps: Vec<Action>, plan: &mut Plan) {
    let later =
        Vec::from_iter(plan.steps.extract_if(.., |it| it.after == Some(Blocker::AdoptionEnded)));
    let is_idle = plan.steps.is_empty() && plan.waits.is_empty();
    let mut after = gate(is_idle, Blocker::StayingNodesSettled);
    for action in steps.into_iter().filter(|it| !survey.intent.options.has_done("", it)) {
        let on =
            if action == Action::RewriteSecrets { survey.api_host() } else { survey.key_holder() };
        let after = after.replace(Blocker::step_done(&action, "the cluster"));
        let changes_keys = action == to(Stage::Encrypting);
        plan.add_on(None, on, action, "once every node is ready for it", after);
        if changes_keys {
            foresee_restarts(survey, plan);
        }
    }
    plan.steps.extend(later.into_iter().filter(|_| !survey.intent.options.undoes_adoption));
}

/// Those that follow when a cluster stops being mixed, or becomes so again.
fn foresee_restarts(survey: &Survey, plan: &mut Plan) {
    for (node, _) in survey.active().filter(|(node, _)| node.is(Role::Controller)) {
        let batching = batches_endpoints(&survey.versions).then_some((
            Unit::KubeControllerManager,
            "its batch period for EndpointSlices changes",
        ));
        for (unit, reason) in
            [(Unit::KubeApiserver, "another key writes Secrets")].into_iter().chain(batching)
        {
            plan.add(
                &node.name,
                Action::Restart { unit, files: Vec::new() },
                reason,
                Some(Blocker::StageNoted),
            );
        }
    }
}

fn to(stage: Stage) -> Action {
    Action::Adopt(Adopt::Advance(Some(stage)))
}

/// Encrypts the Secrets, once nothing is kubeadm's any more.
pub(in crate::plan) fn finish(survey: &Survey, plan: &mut Plan) {
    let mut steps = vec![to(Stage::Encrypting), Action::RewriteSecrets, to(Stage::Adopted)];
    match survey.adoption() {
        _ if survey.is_adopting() => {}
        Some(Stage::Encrypting) => drop(steps.remove(0)),
        _ => return,
    }
    let is_away = |name: &&String| {
        survey.with_departing.node(name).is_none_or(|it| survey.standing(it) != Standing::Active)
    };
    let recorded = survey.with_departing.nodes.iter().map(|it| &it.name);
    let listed =
        survey.world.api.iter().flat_map(|api| api.nodes.keys()).filter(|_| survey.is_adopting());
    let away = list(std::collections::BTreeSet::from_iter(recorded.chain(listed).filter(is_away)));
    if away.is_empty() {
        return advance(survey, steps, plan);
    }
    plan.steps.retain(|it| it.after != Some(Blocker::AdoptionEnded));
    let finding =
        Finding::error(Id::AdoptionUnfinished, format!("the adoption cannot end without {away}"));
    plan.findings.push(finding.fix("run `apply` with each in the file and answering; or remove it with `--prune`, or its Node with `kubectl delete node`"));
}

/// The finding of `status` for an adoption that is under way.
pub fn unfinished(survey: &Survey) -> Option<Finding> {
    let (message, fix) = match survey.adoption()? {
        Stage::Adopted => return None,
        Stage::TakingOver | Stage::Encrypting => (
            "the adoption is not finished",
            "run `ironkeel apply`, or go back with `ironkeel adopt --undo`",
        ),
        _ => ("the cluster is half given back to kubeadm", "run `ironkeel adopt --undo` again"),
    };
    Some(Finding::error(Id::AdoptionUnfinished, message).fix(fix))
}

/// The first of kubeadm's certificates to expire, which ends the way back.
fn expiry<'s>(survey: &'s Survey) -> Option<(i64, String)> {
    let on = |(node, found): (&'s crate::model::Node, &'s crate::observed::Observation)| {
        let (time, path) = found.former.as_ref()?.expiry.as_ref()?;
        Some((*time, format!("{path} on {}", node.name)))
    };
    survey.seen().filter_map(on).min()
}

fn has_expired(survey: &Survey, time: i64) -> bool {
    survey.seen().any(|(_, found)| found.facts.now >= time)
}

/// Whether an API server that calls every etcd member is still kubeadm's. A member drops the calls
/// that it has as it stops, so that server goes first, and then uses only the member beside it.
pub(in crate::plan) fn etcd_is_shared(survey: &Survey) -> bool {
    let is_valid = || expiry(survey).is_none_or(|(time, _)| !has_expired(survey, time));
    let calls_others = |(_, found): (_, &crate::observed::Observation)| {
        found.is_foreign(Unit::KubeApiserver)
            && found.former.as_ref().is_some_and(|it| it.calls_other_members)
    };
    survey.active().any(calls_others) && is_valid()
}

/// What an adoption means for pods, and for how long it can be undone.
pub(in crate::plan) fn forecast(survey: &Survey) -> Vec<String> {
    if !survey.is_adopting() {
        return Vec::new();
    }
    let way_back = match expiry(survey) {
        Some((time, file)) if has_expired(survey, time) => {
            format!(
                "There is no `adopt --undo`: {file} has expired, so kubeadm could not run the cluster."
            )
        }
        expiry => format!(
            "`adopt --undo` gives the cluster back to kubeadm until the first upgrade or rotation, or a move to Ironkeel's pod network or containerd{}.",
            expiry
                .map(|(time, _)| format!(
                    "; at the latest until {}, when kubeadm's certificates expire",
                    date(time)
                ))
                .unwrap_or_default()
        ),
    };
    let mut pods = "No node is drained, and the applications' containers keep running.".to_owned();
    if batches_endpoints(&survey.versions) {
        pods += &format!(
            " Services follow changes of pods up to {BATCH_SECONDS} s late meanwhile, so roll nothing out."
        );
    }
    vec![pods, way_back]
}

/// Why a plan cannot show all that the next stage brings.
pub(in crate::plan) fn gap(plan: &Plan) -> Option<String> {
    let first = &plan.steps.first()?.action;
    matches!(first, Action::Adopt(Adopt::Advance(_))).then(|| {
        "the API servers and controller managers may restart with the adoption's next stage"
            .to_owned()
    })
}
