//! `adopt --undo`: Secrets go back to kubeadm's provider, the units become what they were, one at a
//! time, and Ironkeel leaves. The node whose keyring says so is the last that it leaves.

use super::{advance, begin, to};
use crate::base::text::{date, list};
use crate::finding::{Finding, Id};
use crate::model::Node;
use crate::model::unit::Unit;
use crate::observed::{Observation, kube};
use crate::plan::checks::admission;
use crate::plan::membership::{copies, ledger};
use crate::plan::node::units;
use crate::plan::step::{Action, Adopt};
use crate::plan::{Awaited, Blocker, Chain, Plan, Standing, Survey, gate, safety};
use crate::render::objects;
use crate::state::adoption::Stage;

/// The kubelet goes before the static pods, and the API server with the etcd beside it.
const ORDER: [Unit; 6] = [
    Unit::KubeProxy,
    Unit::Kubelet,
    Unit::KubeScheduler,
    Unit::KubeControllerManager,
    Unit::Etcd,
    Unit::KubeApiserver,
];

/// Until a kubelet has reported, it admits pods by what the last one said of the Node, and a static
/// pod that it refuses is never tried again.
const REPORT_SECONDS: u64 = 10;

fn is_taken(found: &Observation, unit: Unit) -> bool {
    found.is_enabled(unit) && !found.is_foreign(unit)
}

/// What each node gives back in one step, in order.
fn turns<'s>(survey: &'s Survey) -> Vec<(&'s Node, Vec<Unit>)> {
    let mut turns = Vec::new();
    for unit in ORDER {
        let first = turns.len();
        for (node, found) in survey.seen().filter(|(_, it)| is_taken(it, unit)) {
            match (unit, is_taken(found, Unit::Etcd) && is_taken(found, Unit::KubeApiserver)) {
                (Unit::Etcd, true) => turns.push((node, vec![unit, Unit::KubeApiserver])),
                (Unit::KubeApiserver, true) => {}
                _ => turns.push((node, vec![unit])),
            }
        }
        let leads = |node: &Node| {
            unit == Unit::Etcd && survey.etcd.is_some_and(|(_, view)| view.is_leader(node))
        };
        turns[first..].sort_by_key(|(node, _)| leads(node));
    }
    turns
}

fn refusals(survey: &Survey) -> Vec<Finding> {
    let no = |message: String, fix: &str| vec![Finding::error(Id::NoWayBack, message).fix(fix)];
    let silent = Vec::from_iter(survey.world.hosts.values().filter_map(|host| host.clone().err()));
    let foreign = survey.seen().filter_map(|(node, found)| survey.foreign(&node.name, found));
    let unfit = Vec::from_iter(silent.into_iter().chain(foreign).chain(copies::dispute(survey)));
    let those = |test: &dyn Fn(&Node) -> bool| {
        list(survey.with_departing.nodes.iter().filter(|it| test(it)).map(|it| &it.name))
    };
    let joined = those(&|node| {
        survey
            .world
            .seen(&node.name)
            .is_some_and(|it| it.membership.is_some() && it.former.is_none())
    });
    let is_done = turns(survey).is_empty();
    let aside = those(&|node| {
        survey.standing(node) != Standing::Active && !is_done
            || survey.cluster.node(&node.name).is_none()
    });
    let lost = survey.seen().find_map(|(node, it)| Some((node, it.former.as_ref()?.lost.first()?)));
    if !unfit.is_empty() {
        unfit
    } else if survey.adoption().is_none() && (survey.keyring.is_some() || !is_done) {
        let message = "this cluster cannot go back to kubeadm: it was not adopted, or has since had an upgrade, a rotation, or a move to Ironkeel's pod network or containerd";
        no(message.to_owned(), "keep it, or build a new one with kubeadm")
    } else if !joined.is_empty() {
        no(
            format!("{joined} joined after the adoption, and kubeadm knows nothing of that"),
            "remove it with `apply --prune` first",
        )
    } else if !aside.is_empty() {
        no(
            format!("{aside} is not as the file has it"),
            "run `apply` first, with every node in the file and none in maintenance",
        )
    } else if let Some((node, program)) = lost {
        no(
            format!("{program} is gone from {}", node.name),
            "install its package there again, at the cluster's version",
        )
    } else if survey.world.api.as_ref().is_ok_and(|api| api.lacks_proxy)
        && survey.seen().any(|(_, it)| is_taken(it, Unit::KubeProxy))
    {
        no(
            "the DaemonSet kube-system/kube-proxy has been deleted".to_owned(),
            "make it again, from a backup or with `kubeadm init phase addon kube-proxy`",
        )
    } else if let Some(change) = super::point_of_no_return(survey).filter(|_| !is_done) {
        no(format!("the file asks for {change}"), "set it back to what `adopt` wrote")
    } else if let Some((time, file)) =
        super::expiry(survey).filter(|(time, _)| !is_done && super::has_expired(survey, *time))
    {
        no(
            format!("kubeadm's {file} expired at {}, so it could not run the cluster", date(time)),
            "keep the cluster as it is; Ironkeel renews its own certificates",
        )
    } else {
        Vec::new()
    }
}

/// `converge` adds the steps of an `apply`, which restart the API servers with the keys of each stage.
pub fn plan(survey: &Survey, plan: &mut Plan, converge: impl FnOnce(&mut Plan)) {
    plan.refusals = refusals(survey);
    let turns = turns(survey);
    match survey.adoption() {
        _ if !plan.refusals.is_empty() => return,
        Some(Stage::Encrypting | Stage::Adopted) => {
            begin(
                survey,
                Some(Stage::Decrypting),
                "so that kubeadm's API servers can read them",
                plan,
            );
            super::foresee_restarts(survey, plan);
            advance(survey, vec![Action::RewriteSecrets, to(Stage::Returning)], plan);
        }
        Some(Stage::Decrypting) => {
            admission::judge(survey, plan);
            converge(plan);
            advance(survey, vec![Action::RewriteSecrets, to(Stage::Returning)], plan);
        }
        Some(Stage::TakingOver) => begin(survey, Some(Stage::Returning), "as asked", plan),
        Some(Stage::Returning) if survey.record.is_some() => {
            ledger::plan(survey, plan);
            units::keep_running(survey, plan);
            // What is about to be given back need not work first.
            let is_theirs =
                |name: &str, unit| survey.world.seen(name).is_some_and(|it| it.is_foreign(unit));
            plan.waits.retain(|it| matches!((&it.node, &it.subject), (Some(name), Awaited::Unit(unit)) if is_theirs(name, *unit)));
            plan.waits.iter_mut().for_each(|it| {
                it.fix = Some(
                    "fix it and run this again, or take it over again with `ironkeel apply`"
                        .to_owned(),
                )
            });
            plan.steps.retain(|it| !matches!(it.action, Action::Start { unit, .. } if it.after.is_some() && !is_theirs(&it.on, unit)));
        }
        _ => {}
    }
    let is_young = |found: &Observation| {
        found
            .units
            .get(&Unit::Kubelet)
            .is_some_and(|it| it.foreign && it.uptime_seconds < REPORT_SECONDS)
    };
    if let Some((node, _)) = turns.first().filter(|(node, units)| {
        units[0].is_control_plane()
            && plan.waits.is_empty()
            && survey.world.seen(&node.name).is_some_and(is_young)
    }) {
        plan.wait(Some(&node.name), Awaited::Unit(Unit::Kubelet), "it has only just started", 90);
    }
    let mut after =
        gate(plan.steps.is_empty() && plan.waits.is_empty(), Blocker::StayingNodesSettled);
    for (node, units) in turns {
        let (unit, mut chain) = (units[0], Chain { node: &node.name, after });
        if unit.is_control_plane() && survey.world.is_healthy(&node.name, unit) {
            chain.require(safety::may_stop(survey, node, unit));
        }
        if let Some((to, id)) = safety::successor(survey, node).filter(|_| unit == Unit::Etcd) {
            chain.add(plan, &node.name, Action::MoveLeader { to, id }, "it is about to restart");
        }
        chain.add(plan, &node.name, Action::Adopt(Adopt::GiveBack(units)), "as asked");
        after = chain.after;
    }
    leave(survey, after, plan);
}

fn leave(survey: &Survey, mut after: Option<Blocker>, plan: &mut Plan) {
    let held = survey.seen().filter(|(_, it)| it.cluster_id().is_some());
    let (last, others): (Vec<_>, Vec<_>) =
        held.map(|(node, _)| &node.name).partition(|it| *it == survey.key_holder());
    let mut add = |on: &str, action: Action, plan: &mut Plan| {
        let after = after.replace(Blocker::step_done(&action, "the cluster"));
        plan.add_on(None, on, action, "kubeadm runs the cluster", after);
    };
    if survey.adoption().is_some_and(|it| it != Stage::Returned) {
        add(survey.key_holder(), to(Stage::Returned), plan);
    }
    // CoreDNS stays, until kubeadm's next upgrade replaces it.
    let is_ours = |(path, object): &(&String, &serde_json::Value)| {
        kube::is_own(object)
            && (path.contains("/poddisruptionbudgets/")
                || !path.ends_with("coredns") && !path.ends_with("/kube-dns"))
    };
    let objects = survey.world.api.iter().flat_map(|api| &api.objects).filter(is_ours);
    let mut paths = Vec::from_iter(objects.map(|(path, _)| path.clone()));
    paths.sort_by_key(|path| path == objects::KUBELET_BINDING);
    if !paths.is_empty() {
        add(survey.api_host(), Action::Adopt(Adopt::RestoreApi(paths)), plan);
    } else if let (Err(error), Some(_), None) = (&survey.world.api, survey.record, &after) {
        plan.wait(None, Awaited::Api, error, 90);
        after = Some(Blocker::ApiAnswers);
    }
    for name in &others {
        plan.add(name, Action::Adopt(Adopt::Release), "as asked", after.clone());
    }
    for name in last {
        let after = after.clone().or(others.first().map(|it| Blocker::NodeDone((*it).clone())));
        plan.add(name, Action::Adopt(Adopt::Release), "as asked", after);
    }
}
