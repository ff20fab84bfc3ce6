//! What a plan means for quorum and for the API, and what it cannot show, in a few sentences.

use super::membership::adoption;
use super::step::Action;
use super::{Plan, Standing, Survey};
use crate::base::text::{count, list};
use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::observed::Observation;
use crate::plan::api::backend;
use crate::plan::rollout::cordons;
use crate::rules::quorum;

/// Why later rounds may find disruptive steps that `plan` lacks.
pub fn gaps(survey: &Survey, plan: &Plan) -> Vec<String> {
    if plan.steps.is_empty() {
        return Vec::new();
    }
    let nodes = |test: &dyn Fn(&Node) -> bool| {
        list(survey.with_departing.nodes.iter().filter(|node| test(node)).map(|node| &node.name))
    };
    let goes =
        |node: &Node| matches!(survey.standing(node), Standing::Departing(_) | Standing::Stale);
    let is_vital = |node: &Node| node.is(Role::Controller) || node.is(Role::Etcd);
    let rejoining = nodes(&|node| goes(node) && survey.cluster.node(&node.name).is_some());
    let changing = nodes(&|node| {
        let joins = survey.settled().is_some()
            && survey.standing(node) == Standing::Active
            && (survey.member(node).is_none_or(|member| member.roles != node.roles)
                || (node.is(Role::Etcd) && !survey.is_voter(node)));
        is_vital(node) && (joins || goes(node))
    });
    let ailing = list(survey.active().filter_map(|(node, found)| {
        let mut enabled = Unit::ALL.into_iter().filter(|unit| found.is_enabled(*unit));
        let is_half_joined = node.has_kubelet()
            && survey.member(node).is_some()
            && survey.view(&node.name).is_none();
        let is_ailing = enabled.any(|unit| found.health(unit).is_err() || found.is_on_trial(unit));
        (is_half_joined || is_ailing).then_some(&node.name)
    }));
    let waking = nodes(&|node| {
        let may_wake = |found| {
            Observation::is_enabled(found, Unit::Kubelet)
                && !cordons::runs_pods(survey, &node.name, found)
        };
        survey.standing(node).is_departing()
            && survey.member(node).is_some_and(|member| !member.departing)
            && survey.intact(node).is_some_and(may_wake)
    });
    let mut gaps = Vec::from_iter(backend::gap(survey).into_iter().chain(adoption::gap(plan)));
    if !waking.is_empty() {
        gaps.push(format!(
            "the kubelet of {waking} is not healthy, and needs a drain if it comes up"
        ));
    }
    if !rejoining.is_empty() {
        gaps.push(format!(
            "the steps with which {rejoining} joins again are known only once it has left"
        ));
    }
    if !changing.is_empty() {
        gaps.push(format!("as {changing} joins or leaves the control plane, units on other nodes may need restarts"));
    }
    if survey.intent.options.rotate_through.is_some() {
        gaps.push("each phase of a rotation has restarts of its own".to_owned());
    }
    if (survey.settled().is_some() || survey.is_adopting()) && survey.world.api.is_err() {
        gaps.push("the API does not answer, so what it holds is unknown".to_owned());
    } else if !ailing.is_empty() {
        gaps.push(format!("units on {ailing} are not healthy yet, and may need more"));
    }
    gaps
}

pub fn of(survey: &Survey, plan: &Plan) -> Vec<String> {
    if plan.steps.is_empty() {
        return Vec::new();
    }
    let size = |members: usize| {
        format!(
            "{}, which survives {}",
            count(members, "member"),
            count(quorum::tolerated(members), "failure")
        )
    };
    let now = survey.voters().count();
    let at_end = |node: &&Node| match survey.standing(node) {
        Standing::Active | Standing::Departing(_) | Standing::Stale => {
            survey.cluster.node(&node.name).is_some_and(|wanted| wanted.is(Role::Etcd))
        }
        _ => survey.is_voter(node),
    };
    let then = survey.with_departing.nodes.iter().filter(at_end).count();
    let mut lines = Vec::from_iter(match survey.settled() {
        _ if survey.cluster.external_etcd.is_some() => None,
        None if !survey.is_adopting() => Some(format!("etcd will have {}.", size(then))),
        _ if now == then => Some(format!("etcd has {}.", size(now))),
        _ => Some(format!("etcd goes from {}, to {}.", size(now), size(then))),
    });
    let changes = plan
        .steps
        .iter()
        .any(|step| matches!(step.action, Action::AddLearner { .. } | Action::RemoveMember { .. }));
    let rejoins = survey
        .with_departing
        .with_role(Role::Etcd)
        .any(|node| survey.standing(node).is_departing() && at_end(&node));
    let fewest = now.min(then) - usize::from(rejoins && now > 0 && then > 0);
    if changes && fewest <= 2 && now.max(then) > 2 {
        lines.push(
            "Members change one at a time. On the way etcd has 2, and survives no failure."
                .to_owned(),
        );
    }

    let stops = |unit: Unit| {
        plan.steps.iter().any(|step| match &step.action {
            Action::Restart { unit: restarted, .. } => {
                *restarted == unit && survey.world.is_healthy(&step.on, unit)
            }
            Action::Reboot => {
                survey.with_departing.node(&step.on).is_some_and(|node| node.runs(unit))
            }
            _ => false,
        })
    };
    let members = now.max(then);
    if stops(Unit::Etcd) {
        lines.push(match quorum::tolerated(members).checked_sub(1) {
            Some(spare) => format!("While each etcd member is away, the others keep the quorum and survive {}.", count(spare, "more failure")),
            None => "While an etcd member is away there is no quorum, and the API is down. Pods keep running.".to_owned(),
        });
    } else if stops(Unit::KubeApiserver)
        && survey.with_departing.with_role(Role::Controller).count() == 1
    {
        lines.push(
            "While the only API server is away, the API is down. Pods keep running.".to_owned(),
        );
    }
    let turns = plan.steps.iter().filter(|step| step.action == Action::Reboot);
    if turns.clone().count() > 1 {
        let names = list(turns.map(|step| &step.on));
        lines.push(format!("The nodes go in this order, unless etcd's leader changes: {names}."));
    }
    lines.extend(backend::forecast(survey));
    lines.extend(adoption::forecast(survey));
    lines
}
