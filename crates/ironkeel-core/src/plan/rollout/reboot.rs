//! `node reboot` and `node patch`: nodes in turn, drained, and only while the cluster can spare them.

use super::patch::{self, Owed};
use super::{cordons, turns};
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::observed::pods::Cordon;
use crate::plan::step::Action;
use crate::plan::{Awaited, Blocker, Chain, Gate, Plan, Standing, Survey, rollout, safety};

/// Servers test their memory for a long time.
const RETURN_SECONDS: u64 = 1200;

/// While a node is away that was told to reboot, or that its patch may have rebooted, there is nothing to do but wait for it.
/// Says whether it added such a wait.
pub fn wait_if_rebooting(survey: &Survey, plan: &mut Plan) -> bool {
    let options = survey.intent.options;
    let patch = options.patch.clone().map(Action::Patch);
    let is_told = |name: &str| {
        let is_away = survey.world.seen(name).is_none_or(|found| found.going_down);
        options.has_done(name, &Action::Reboot)
            || (is_away && patch.as_ref().is_some_and(|it| options.has_done(name, it)))
    };
    for (name, boot) in options.reboot.iter().filter(|(name, _)| is_told(name)) {
        let error = match survey.world.hosts.get(name) {
            Some(Ok(found)) if found.boot_id != *boot => continue,
            Some(Err(finding)) => finding.cause.clone().unwrap_or(finding.message.clone()),
            _ => "it is shutting down".to_owned(),
        };
        let wait = plan.wait(Some(name), Awaited::Return, error, RETURN_SECONDS);
        wait.fix = Some("look at its console; once it is up, `apply` uncordons it".to_owned());
    }
    !plan.waits.is_empty()
}

pub fn plan(survey: &Survey, plan: &mut Plan) {
    let nodes = survey.with_departing.nodes.iter();
    let mut due = Vec::from_iter(nodes.filter_map(|it| Some((it, patch::owed(survey, &it.name)?))));
    due.sort_by_key(|(node, owed)| {
        let leads = survey.etcd.is_some_and(|(_, view)| view.is_leader(node));
        // One that is drained already goes on, even if leadership has moved since.
        let has_begun = turns::has_begun(survey, node) || matches!(owed, Owed::Waiting(_));
        (!has_begun, leads, !node.is(Role::Controller), turns::domain(survey, node))
    });
    patch::judge(survey, plan);

    let (mut ahead, mut down) = (cordons::unattended(survey), rollout::busy(survey));
    for (node, owed) in due {
        let name = &node.name;
        let is_sure = match owed {
            Owed::Command(patch) | Owed::Waiting(patch) => patch.always_reboots,
            Owed::Reboot => true,
        };
        plan.refusals.extend(refusal(survey, node, is_sure).map(|finding| finding.on(name)));
        down.retain(|other| other.name != *name);
        let queue = down.last().filter(|_| !turns::fits(survey, node, &down));
        ahead = ahead.or(queue.map(|other| Blocker::NodeHealthy(other.name.clone())));
        let mut chain =
            Chain { node: name, after: ahead.clone().or_else(|| keeps_quorum(survey, node)) };
        take_turn(survey, node, owed, is_sure, &mut chain, plan);
        down.push(node);
    }
}

fn take_turn(
    survey: &Survey,
    node: &Node,
    owed: Owed,
    is_sure: bool,
    chain: &mut Chain,
    plan: &mut Plan,
) {
    let name = &node.name;
    // The file may say `maintenance` of a node that no `apply` has drained yet.
    let stays_out = survey.standing(node) == Standing::Maintenance;
    let running = patch::running(survey, name, plan);
    if running.is_some() {
        // It may restart the kubelet, or anything else.
        plan.cordoned.insert(name.clone());
        chain.require(running);
    } else {
        turns::pass_health_gate(survey, node, chain, plan);
        if survey.world.seen(name).is_some_and(|found| cordons::runs_pods(survey, name, found)) {
            let cordon = if stays_out { Cordon::Maintenance } else { Cordon::Change };
            let reason = if owed == Owed::Reboot { "it reboots" } else { "it is patched" };
            cordons::drain(survey, chain, cordon, reason, plan);
        }
    }
    if let Owed::Command(patch) = owed {
        chain.add(plan, name, Action::Patch(patch.clone()), "as asked");
    }
    if let Some((to, id)) = safety::successor(survey, node).filter(|_| is_sure) {
        chain.add(plan, name, Action::MoveLeader { to, id }, "it reboots");
    }
    chain.add(
        plan,
        name,
        Action::Reboot,
        if is_sure { "as asked" } else { "only if its OS asks for it" },
    );
    let is_held = survey
        .view(name)
        .is_some_and(|it| matches!(it.cordon, Some(Cordon::Drain | Cordon::Foreign)));
    if plan.cordoned.contains(name) && !stays_out && !is_held {
        let action = Action::Cordon { name: name.clone(), cordon: None };
        chain.add(plan, survey.api_host(), action, "once it is back and healthy");
    }
}

/// An outage is refused only once it `is_sure` that the node reboots.
fn refusal(survey: &Survey, node: &Node, is_sure: bool) -> Option<Finding> {
    let name = &node.name;
    let down = |unit: &Unit| {
        safety::peers(survey, node, *unit)
            .into_iter()
            .find(|peer| survey.intact(peer).is_none())
            .map(|peer| (*unit, &peer.name))
    };
    if survey.intact(node).is_none() {
        Some(
            Finding::error(
                Id::NotAMember,
                format!("{name} does not answer as a member of this cluster"),
            )
            .fix("see `ironkeel status`"),
        )
    } else if survey.intent.allow().downtime {
        None
    } else if let Some((unit, peer)) =
        [Unit::Etcd, Unit::KubeApiserver].iter().filter(|unit| node.runs(**unit)).find_map(down)
    {
        Some(
            Finding::error(
                Id::CannotSpare,
                format!("the cluster cannot spare {name} while {unit} on {peer} is away"),
            )
            .fix(format!("bring {peer} back first, or accept the risk with `--allow-downtime`")),
        )
    } else if is_sure && !safety::can_spare(survey, node) {
        Some(
            Finding::error(Id::CannotSpare, format!("the API is down while {name} is away"))
                .fix("accept that with `--allow-downtime`"),
        )
    } else if is_sure && safety::is_only_store(survey, node) {
        Some(
            Finding::error(Id::CannotSpare, format!("the API servers use no other etcd member than {name}"))
                .fix("finish the change of members with `apply`, or accept the outage with `--allow-downtime`"),
        )
    } else {
        None
    }
}

fn keeps_quorum(survey: &Survey, node: &Node) -> Gate {
    let vital = [(Role::Etcd, Unit::Etcd), (Role::Controller, Unit::KubeApiserver)]
        .into_iter()
        .find(|(role, _)| node.is(*role));
    let accepted = survey.intent.allow().downtime
        && survey.with_departing.nodes.iter().any(|other| survey.intact(other).is_none());
    safety::may_stop(survey, node, vital.filter(|_| !accepted)?.1)
}
