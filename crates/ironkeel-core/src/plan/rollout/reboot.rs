//! `node reboot`: one node at a time, drained, and only while the cluster can spare it.

use super::cordons;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::observed::pods::Cordon;
use crate::plan::step::Action;
use crate::plan::{Awaited, Blocker, Chain, Gate, Plan, Standing, Survey, rollout, safety};

/// Servers test their memory for a long time.
const RETURN_SECONDS: u64 = 1200;

/// While a node that was told to reboot is away, there is nothing to do but wait for it.
/// Says whether it added such a wait.
pub fn wait_if_rebooting(survey: &Survey, plan: &mut Plan) -> bool {
    let options = survey.intent.options;
    for (name, boot) in
        options.reboot.iter().filter(|(name, _)| options.has_done(name, &Action::Reboot))
    {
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
    let options = survey.intent.options;
    let is_due = |node: &&Node| {
        options.reboot.contains_key(&node.name) && !options.has_done(&node.name, &Action::Reboot)
    };
    let mut due: Vec<&Node> = survey.with_departing.nodes.iter().filter(is_due).collect();
    due.sort_by_key(|node| survey.etcd.is_some_and(|(_, view)| view.is_leader(node)));
    // One that is drained already goes on, even if leadership has moved since.
    due.sort_by_key(|node| {
        survey.view(&node.name).is_none_or(|view| view.cordon != Some(Cordon::Change))
    });

    let mut ahead = cordons::unattended(survey);
    for node in due {
        let name = &node.name;
        plan.refusals.extend(refusal(survey, node).map(|finding| finding.on(name)));
        let mut chain =
            Chain { node: name, after: ahead.or_else(|| others_are_well(survey, node)) };
        // The file may say `maintenance` of a node that no `apply` has drained yet.
        let stays_out = survey.standing(node) == Standing::Maintenance;
        if survey.world.seen(name).is_some_and(|found| cordons::runs_pods(survey, name, found)) {
            let cordon = if stays_out { Cordon::Maintenance } else { Cordon::Change };
            cordons::drain(survey, &mut chain, cordon, "it reboots", plan);
        }
        if let Some((to, id)) = safety::successor(survey, node) {
            chain.add(plan, name, Action::MoveLeader { to, id }, "it reboots");
        }
        chain.add(plan, name, Action::Reboot, "as asked");
        if plan.cordoned.contains(name) && !stays_out {
            chain.add(
                plan,
                survey.api_host(),
                Action::Cordon { name: name.clone(), cordon: None },
                "once it is back and healthy",
            );
        }
        ahead = Some(Blocker::NodeBack(name.clone()));
    }
}

fn refusal(survey: &Survey, node: &Node) -> Option<Finding> {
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
    } else if survey.intent.options.allow.downtime {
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
    } else if !safety::can_spare(survey, node) {
        Some(
            Finding::error(Id::CannotSpare, format!("the API is down while {name} is away"))
                .fix("accept that with `--allow-downtime`"),
        )
    } else if safety::is_only_store(survey, node) {
        Some(
            Finding::error(Id::CannotSpare, format!("the API servers use no other etcd member than {name}"))
                .fix("finish the change of members with `apply`, or accept the outage with `--allow-downtime`"),
        )
    } else {
        None
    }
}

fn others_are_well(survey: &Survey, node: &Node) -> Gate {
    let busy = rollout::busy(survey).into_iter().find(|other| other.name != node.name);
    let vital = [(Role::Etcd, Unit::Etcd), (Role::Controller, Unit::KubeApiserver)]
        .into_iter()
        .find(|(role, _)| node.is(*role));
    let accepted = survey.intent.options.allow.downtime
        && survey.with_departing.nodes.iter().any(|other| survey.intact(other).is_none());
    let quorum = || safety::may_stop(survey, node, vital.filter(|_| !accepted)?.1);
    busy.map(|other| Blocker::NodeHealthy(other.name.clone())).or_else(quorum)
}
