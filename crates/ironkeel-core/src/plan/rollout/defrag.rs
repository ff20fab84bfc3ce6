//! The order and the gates of a defragmentation, during which a member answers nothing.

use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::Node;
use crate::model::unit::Unit;
use crate::plan::step::Action;
use crate::plan::{Blocker, Survey, safety};

/// Every member, the leader last.
pub fn members(survey: &Survey) -> Result<Vec<Node>, Finding> {
    survey.settled().ok_or_else(|| survey.not_installed())?;
    if survey.cluster.external_etcd.is_some() {
        return Err(Finding::error(Id::EtcdExternal, "etcd is external, so its upkeep is yours")
            .fix("use `etcdctl defrag` on each member"));
    }
    let mut members = Vec::from_iter(survey.voters().cloned());
    let view = |node: &Node| survey.intact(node)?.etcd.as_ref().filter(|view| view.leader != 0);
    let silent = list(members.iter().filter(|node| view(node).is_none()).map(|node| &node.name));
    if !silent.is_empty() {
        let message = format!(
            "etcd on {silent} does not answer or has no leader, and every member must take its turn"
        );
        return Err(Finding::error(Id::Blocked, message).fix("see `ironkeel doctor`"));
    }
    members.sort_by_key(|node| view(node).is_some_and(|view| view.id == view.leader));
    Ok(members)
}

/// What to do before and after `node` is defragmented, or what must happen first. Under an alarm
/// no member is healthy and an API server would not start again, so nothing is moved.
pub fn steps_around(
    survey: &Survey,
    node: &Node,
    alarmed: bool,
) -> Result<[Vec<Action>; 2], Blocker> {
    let (mut before, mut after) = (Vec::new(), Vec::new());
    if alarmed {
        return Ok([before, after]);
    }
    safety::may_stop(survey, node, Unit::Etcd).map_or(Ok(()), Err)?;
    before.extend(safety::successor(survey, node).map(|(to, id)| Action::MoveLeader { to, id }));
    let unit = Unit::KubeApiserver;
    if survey.world.is_healthy(&node.name, unit) && !safety::peers(survey, node, unit).is_empty() {
        before.push(Action::StopApi);
        after.push(Action::Start { unit, files: Vec::new() });
    }
    Ok([before, after])
}
