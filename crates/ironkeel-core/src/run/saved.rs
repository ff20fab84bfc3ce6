//! A plan that was saved for a later `apply`, and whether it still holds.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::base::digest;
use crate::finding::{Finding, Id};
use crate::plan::step::{Action, Step};
use crate::plan::{Allow, Options, Plan, Survey};
use crate::state::history::Run;

pub const FORMAT: u32 = 1;
const SHOWN_STEPS: usize = 5;

/// It holds digests and the steps' summaries, and no content.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPlan {
    pub format: u32,
    pub cluster: String,
    cluster_id: Option<String>,
    /// The digest of the cluster's file and of those that it names.
    inputs: String,
    /// Of the record and of the keyring.
    generations: [Option<u64>; 2],
    /// The last run that changed the cluster.
    last_run: Option<String>,
    /// Each with the digest of its diffs.
    steps: BTreeSet<(String, String)>,
    prune: bool,
    only: BTreeSet<String>,
    allow: Allow,
}

/// `None` for a step that comes and goes by itself.
fn outline(step: &Step) -> Option<(String, String)> {
    let diffs = match step.action {
        Action::MoveLeader { .. } | Action::Evict { .. } => return None,
        // A chart may render differently each time, and the read-only account renders none.
        Action::ApplyAddon(_) => String::new(),
        _ => step.diffs.concat(),
    };
    Some((
        format!("{}: {}", step.node.as_deref().unwrap_or("cluster"), step.summary),
        digest::of(diffs),
    ))
}

impl SavedPlan {
    pub fn new(survey: &Survey, plan: &Plan, inputs: String, history: &[Run]) -> Self {
        let options = survey.intent.options;
        Self {
            format: FORMAT,
            cluster: survey.cluster.name.clone(),
            cluster_id: survey.cluster_id.map(str::to_owned),
            inputs,
            generations: [
                survey.record.map(|it| it.generation),
                survey.keyring.map(|(_, it)| it.generation),
            ],
            last_run: history.iter().rfind(|run| run.changed).map(|run| run.id.clone()),
            steps: plan.steps.iter().filter_map(outline).collect(),
            prune: options.prune,
            only: options.only.clone(),
            allow: options.allow,
        }
    }

    /// Those that it was made with.
    pub fn options(&self) -> Options {
        let mut options = Options::new();
        (options.prune, options.only, options.allow) = (self.prune, self.only.clone(), self.allow);
        options.addons = options.only.is_empty();
        options
    }

    /// Why it must not be applied, given the plan as it would be saved `now`.
    pub fn refusal(&self, now: &Self, history: &[Run]) -> Option<Finding> {
        let (what, cause) = if self.cluster != now.cluster {
            (
                "the cluster",
                format!("the plan is for {}, and the file is of {}", self.cluster, now.cluster),
            )
        } else if self.inputs != now.inputs {
            ("the file", "it differs, or a file that it includes or names does".to_owned())
        } else if let Some(run) = history
            .iter()
            .find(|it| Some(&it.id) == now.last_run.as_ref() && now.last_run != self.last_run)
        {
            ("the cluster", run.title())
        } else if (&self.cluster_id, self.generations) != (&now.cluster_id, now.generations) {
            ("the cluster", "its members, versions or keys are no longer the same".to_owned())
        } else if self.steps != now.steps {
            let new = now.steps.difference(&self.steps).map(|(step, _)| {
                let was_there = self.steps.iter().any(|it| it.0 == *step);
                format!("now: {step}{}", if was_there { ", with another diff" } else { "" })
            });
            let gone = self.steps.difference(&now.steps).map(|(step, _)| format!("then: {step}"));
            (
                "the cluster",
                Vec::from_iter(new.take(SHOWN_STEPS).chain(gone.take(SHOWN_STEPS))).join("\n"),
            )
        } else {
            return None;
        };
        let finding = Finding::error(
            Id::PlanOutdated,
            format!("{what} has changed since the plan was saved"),
        );
        Some(finding.cause(cause).fix("run `ironkeel plan --save` again, and review it"))
    }
}
