//! Puts each round into the run log, with whatever is new about its waits and its blocked steps.

use std::collections::BTreeMap;

use ironkeel_core::plan::step::StepId;
use ironkeel_core::plan::{Awaited, Blocker, Plan};

/// What the last round logged, so that a long wait is not logged four times a second.
#[derive(Default)]
pub struct RoundLog {
    number: u32,
    waits: BTreeMap<(Option<String>, Awaited), String>,
    blocked: BTreeMap<StepId, Blocker>,
}

/// The name under which a step or wait of this node is shown.
pub fn line_of(node: &Option<String>) -> &str {
    node.as_deref().unwrap_or(CLUSTER)
}

/// The line of what concerns no single node.
pub const CLUSTER: &str = "cluster";

impl RoundLog {
    pub fn round(&mut self, plan: &Plan) {
        self.number += 1;
        let (owed, ready, waits) = (plan.steps.len(), plan.ready().count(), plan.waits.len());
        tracing::debug!(
            "round {}: steps owed: {owed}, ready: {ready}; waits: {waits}",
            self.number
        );
        let (waits, blocked) = (std::mem::take(&mut self.waits), std::mem::take(&mut self.blocked));
        for wait in &plan.waits {
            let key = (wait.node.clone(), wait.subject.clone());
            if waits.get(&key) != Some(&wait.last_error) {
                tracing::info!(
                    "{}: waiting for {}: {}",
                    line_of(&wait.node),
                    wait.subject,
                    wait.last_error
                );
            }
            self.waits.insert(key, wait.last_error.clone());
        }
        for (step, blocker) in
            plan.steps.iter().filter_map(|step| Some((step, step.after.as_ref()?)))
        {
            // A plan may have two like steps for one node, and the first is next.
            self.blocked.entry(step.id()).or_insert_with_key(|id| {
                if blocked.get(id) != Some(blocker) {
                    tracing::debug!(
                        "{}: will {} once {blocker}",
                        line_of(&step.node),
                        step.summary
                    );
                }
                blocker.clone()
            });
        }
    }
}
