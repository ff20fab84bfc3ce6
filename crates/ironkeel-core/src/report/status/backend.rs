//! A change of `network.backend` that a run has left half done.

use std::collections::BTreeMap;

use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::Backend;
use crate::model::unit::Unit;
use crate::observed::Observation;
use crate::plan::Survey;
use crate::services::Transport;
use crate::services::network::labels;

/// What a node's pods use, and then what stands by. It is empty with another network plugin.
pub fn transports(found: &Observation) -> Option<&[Transport]> {
    match found.backend().filter(|_| found.is_enabled(Unit::Kubelet))? {
        Backend::None => Some(&[]),
        _ => found.service.as_ref()?.transports.as_deref(),
    }
}

pub(super) fn finding(survey: &Survey) -> Option<Finding> {
    let (mut groups, mut obstacle) = (BTreeMap::<&[Transport], Vec<&str>>::new(), None);
    let mut is_cut_off = false;
    for (node, found) in survey.seen().filter(|(node, _)| !node.maintenance) {
        let Some(transports) = transports(found) else { continue };
        groups.entry(transports).or_default().push(&node.name);
        is_cut_off |= transports.is_empty() && found.backend() != Some(Backend::None);
        let error = found.service.as_ref().and_then(|it| it.standby_error.as_ref());
        obstacle = obstacle.or(error.map(|error| format!("on {}: {error}", node.name)));
    }
    let is_parted = |one: &[Transport]| {
        groups.keys().any(|other| one != *other && labels::common(one, other).is_none())
    };
    let unfinished = "a change of `network.backend` is not finished";
    let finding = if is_cut_off || groups.keys().any(|it| is_parted(it)) {
        let message = format!("{unfinished}, and not all pods may reach each other");
        Finding::error(Id::BackendChanging, message)
    } else if groups.keys().any(|it| it.len() > 1) {
        Finding::warning(Id::BackendChanging, unfinished)
    } else {
        return None;
    };
    let state = groups.iter().map(|(transports, names)| {
        let (in_use, standby) = transports.split_at(transports.len().min(1));
        let standby =
            (!standby.is_empty()).then(|| format!(", with {} standing by", list(standby)));
        format!("{} on {}{}", labels::text(in_use), list(names), standby.unwrap_or_default())
    });
    let fix = "finish it with `ironkeel apply`, or set `network.backend` back and run that";
    Some(finding.cause(Vec::from_iter(state.chain(obstacle)).join("\n")).fix(fix))
}
