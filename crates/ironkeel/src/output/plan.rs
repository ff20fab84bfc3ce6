//! A plan as text, and as the outline that the page shows.

use std::collections::BTreeMap;

use ironkeel_core::base::text::count;
use ironkeel_core::finding::Severity;
use ironkeel_core::plan::Plan;
use ironkeel_core::plan::step::{Action, Reason};
use serde::Serialize;

/// A plan as a person reads it, in a terminal or on the web page.
#[derive(Serialize)]
pub struct PlanOutline<'a> {
    /// Nodes with the same steps share them.
    blocks: Vec<(Vec<&'a str>, Vec<Line<'a>>)>,
    remarks: Vec<String>,
    summary: String,
}

#[derive(PartialEq, Serialize)]
struct Line<'a> {
    text: String,
    diffs: Vec<&'a String>,
}

impl<'a> PlanOutline<'a> {
    /// New files are only counted unless `full`, since an install has hundreds of lines of them.
    pub fn of(plan: &'a Plan, full: bool) -> Self {
        let mut by_node: BTreeMap<(bool, &str), Vec<Line>> = BTreeMap::new();
        for step in &plan.steps {
            let plain = matches!(step.reason, Reason::Missing | Reason::NotEnabled);
            let reason = if plain { String::new() } else { format!(" ({})", step.reason) };
            let shown = |diff: &&String| full || !(plain || diff.starts_with("--- /dev/null"));
            let diffs = step.diffs.iter().filter(shown).collect();
            let place = (step.node.is_none(), step.node.as_deref().unwrap_or("cluster"));
            by_node
                .entry(place)
                .or_default()
                .push(Line { text: step.summary.clone() + &reason, diffs });
        }
        let mut blocks: Vec<(Vec<&str>, Vec<Line>)> = Vec::new();
        for ((_, node), lines) in by_node {
            match blocks.iter_mut().find(|(_, known)| *known == lines) {
                Some((nodes, _)) => nodes.push(node),
                None => blocks.push((vec![node], lines)),
            }
        }
        let waits = plan.waits.iter().map(|wait| {
            let place = wait.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
            format!("waiting for {}{place}: {}", wait.subject, wait.last_error)
        });
        let restarts =
            plan.steps.iter().filter(|step| matches!(step.action, Action::Restart { .. })).count();
        let summary = match plan.steps.len() {
            0 if plan.findings.iter().any(|finding| finding.severity == Severity::Error) => {
                "No step can fix that, and nothing else is to change.".to_owned()
            }
            0 => "Nothing to change.".to_owned(),
            steps => format!("{}, with {}.", count(steps, "step"), count(restarts, "restart")),
        };
        let keys = plan.host_keys.iter().map(|(node, keys)| match &keys[..] {
            [] => format!("{node} joins, and your known_hosts has no SSH host key for it."),
            keys => format!("{node} joins with the SSH host key {}", keys.join(", or ")),
        });
        let partial = (!plan.partial.is_empty()).then(|| {
            format!(
                "This plan is partial: {}. Any disruptive step that it gains needs confirming too.",
                plan.partial.join("; ")
            )
        });
        let remarks = keys.chain(waits).chain(plan.forecast.iter().cloned()).chain(partial);
        Self { blocks, remarks: remarks.collect(), summary }
    }
}

pub fn describe(plan: &Plan, full: bool) -> String {
    let PlanOutline { blocks, remarks, summary } = PlanOutline::of(plan, full);
    let mut text = Vec::new();
    for (nodes, lines) in blocks {
        text.push(nodes.join(", "));
        for line in lines {
            text.push(format!("  {}", line.text));
            text.extend(
                line.diffs.iter().flat_map(|diff| diff.lines()).map(|it| format!("      {it}")),
            );
        }
    }
    [text, remarks, vec![summary]].concat().join("\n")
}
