//! The next safe writes, given what a controller sees.

use super::{NodeState, PATIENCE_SECONDS, RebootAnnotations, Situation, Turn, TurnStage};
use crate::base::text::list;
use crate::model::rollout::reboots::RebootSettings;
use crate::observed::pods::EvictablePod;

#[derive(Clone, Debug, PartialEq)]
pub enum Move {
    /// Make this node the Lease's holder, unless an operator holds the lock.
    Take(String),
    Free,
    Mark(String, RebootAnnotations),
    Evict(Vec<EvictablePod>),
}

/// With no settings, reboots are off, and all that is left is to undo what they began.
pub fn decide(settings: Option<&RebootSettings>, seen: &Situation) -> Vec<Move> {
    let mut moves = Vec::new();
    let next = settings.filter(|_| seen.holder.is_none()).and_then(|on| next_in_line(on, seen));
    moves.extend(next.map(|name| Move::Take(name.to_owned())));
    if seen.holder.as_ref().is_some_and(|holder| !seen.nodes.contains_key(holder)) {
        moves.push(Move::Free);
    }
    for (name, node) in seen.nodes.iter().filter(|(name, _)| next != Some(name)) {
        let annotations = if seen.holder.as_ref() == Some(name) {
            in_turn(settings, seen, name, node, &mut moves)
        } else {
            out_of_turn(settings, seen, name, node, seen.holder.as_deref().or(next))
        };
        if annotations != node.annotations || annotations.cordon(node.cordon) != node.cordon {
            moves.push(Move::Mark(name.clone(), annotations));
        }
    }
    moves
}

/// By name, except that a node whose turn failed goes behind the others.
fn next_in_line<'a>(settings: &RebootSettings, seen: &'a Situation) -> Option<&'a str> {
    // An old turn's mark goes first, or it would be taken for the new turn's.
    let asking = seen
        .nodes
        .iter()
        .filter(|(_, node)| node.wants_reboot() && node.annotations.turn.is_none());
    asking
        .filter(|(name, node)| hindrance(settings, seen, name, node).is_none())
        .min_by_key(|(_, node)| node.annotations.setback.as_ref().map(|last| last.at))
        .map(|(name, _)| name.as_str())
}

fn hindrance(
    on: &RebootSettings,
    seen: &Situation,
    name: &str,
    node: &NodeState,
) -> Option<String> {
    seen.objection(on, name, node)
        .or_else(|| seen.fault_against(name))
        .or_else(|| seen.ceph_fault.clone())
}

fn out_of_turn(
    settings: Option<&RebootSettings>,
    seen: &Situation,
    name: &str,
    node: &NodeState,
    ahead: Option<&str>,
) -> RebootAnnotations {
    let bare = RebootAnnotations {
        wanted: node.annotations.wanted.clone(),
        ..RebootAnnotations::default()
    };
    let Some(settings) = settings.filter(|_| node.wants_reboot()) else { return bare };
    let waiting = (seen.objection(settings, name, node))
        .or_else(|| ahead.map(|ahead| format!("it is {ahead}'s turn")))
        .or_else(|| seen.fault_against(name))
        .or_else(|| seen.ceph_fault.clone());
    RebootAnnotations { waiting, setback: node.annotations.setback.clone(), ..bare }
}

fn in_turn(
    settings: Option<&RebootSettings>,
    seen: &Situation,
    name: &str,
    node: &NodeState,
    moves: &mut Vec<Move>,
) -> RebootAnnotations {
    let fresh = |stage| Turn { boot_id: node.boot_id.clone(), stage, since: seen.now };
    let turn = node.annotations.turn.clone().unwrap_or_else(|| fresh(TurnStage::Draining));
    let annotations = RebootAnnotations { turn: Some(turn.clone()), ..node.annotations.clone() };
    let waiting = |stage, why| RebootAnnotations { waiting: Some(why), ..annotations.at(stage) };
    if turn.stage == TurnStage::Over {
        moves.push(Move::Free);
        return annotations;
    }
    let Some(settings) = settings.filter(|_| !node.in_maintenance()) else {
        return annotations.at(TurnStage::Over);
    };
    if turn.boot_id != node.boot_id {
        return match seen.fault(|other, _| other == name) {
            Some(fault) => waiting(TurnStage::Started, format!("it has rebooted, but {fault}")),
            None => RebootAnnotations { setback: None, ..annotations.at(TurnStage::Over) },
        };
    }
    if turn.stage == TurnStage::Started {
        // With no deadline: whatever kept this node down might do the same to the next.
        return waiting(TurnStage::Started, "it has not come back yet".to_owned());
    }
    if !node.wants_reboot() || seen.objection(settings, name, node).is_some() {
        return annotations.at(TurnStage::Over);
    }
    let untouched = node.annotations.turn.is_none();
    if let Some(why) = seen.evictable_pods.iter().find_map(|pod| obstacle(settings, pod, untouched))
    {
        return annotations.given_up(seen.now, why);
    }
    if untouched || annotations.cordon(node.cordon) != node.cordon {
        return annotations.at(TurnStage::Draining);
    }
    let fault = seen.fault_against(name);
    let remaining = (!seen.evictable_pods.is_empty()).then(|| {
        format!(
            "pods have not left: {}",
            list(seen.evictable_pods.iter().take(3).map(EvictablePod::title))
        )
    });
    let age = seen.now - turn.since;
    match (fault.clone().or(remaining), turn.stage) {
        (None, TurnStage::Draining) => RebootAnnotations {
            turn: Some(fresh(TurnStage::Granted)),
            waiting: None,
            ..annotations
        },
        (None, _) if age < PATIENCE_SECONDS => annotations,
        (None, _) => annotations.given_up(seen.now, "it did not take up its grant".to_owned()),
        (Some(why), _) if age >= settings.drain_seconds => {
            annotations.given_up(seen.now, format!("at the end of `rollout.drainTimeout`, {why}"))
        }
        (Some(why), _) => {
            let staying: Vec<_> =
                seen.evictable_pods.iter().filter(|pod| !pod.terminating).cloned().collect();
            if fault.is_none() && !staying.is_empty() {
                moves.push(Move::Evict(staying));
            }
            waiting(TurnStage::Draining, why)
        }
    }
}

/// A budget counts only before the drain: just after an eviction, its status is half updated.
fn obstacle(settings: &RebootSettings, pod: &EvictablePod, before_drain: bool) -> Option<String> {
    let why = match &pod.immovable_by {
        _ if pod.terminating => return None,
        _ if pod.bare && !settings.allow_bare_pods => {
            "has no controller, and `reboots.allowBarePods` is off".to_owned()
        }
        _ if pod.has_empty_dir && !settings.allow_empty_dir_loss => {
            "has an emptyDir, and `reboots.allowEmptyDirLoss` is off".to_owned()
        }
        Some(budget) if before_drain => format!("is held by the PDB {budget}"),
        _ => return None,
    };
    Some(format!("the pod {} {why}", pod.title()))
}
