//! The steps that are under way, and how those before them went.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::observed::World;
use ironkeel_core::plan::Plan;
use ironkeel_core::plan::step::{Action, Step};
use ironkeel_core::run::deadlines;
use ironkeel_core::run::spread::Delivered;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::steps;
use crate::output::Progress;
use crate::remote::fleet::Fleet;

/// A step that succeeds this often and is still owed is being undone by something else.
const REPEATS: u32 = 6;

type Key = (Option<String>, String);
type Attempt = (Step, anyhow::Result<Option<Delivered>>);

fn key(step: &Step) -> Key {
    (step.node.clone(), step.summary.clone())
}

/// Runs the steps that are ready, and remembers how earlier ones went.
#[derive(Default)]
pub struct StepRunner {
    /// The next round waits for these.
    foreground: JoinSet<Attempt>,
    background: JoinSet<Attempt>,
    running: BTreeSet<Key>,
    /// Ends when the last delivery queued for a node does. They go one at a time and in the plan's
    /// order, so that what is needed first arrives first.
    deliveries: BTreeMap<String, oneshot::Receiver<()>>,
    /// How often each step has succeeded without leaving the plan.
    repeats: BTreeMap<Key, u32>,
    performed: usize,
    /// The last error of each step that may be tried again.
    retrying: BTreeMap<Key, String>,
    disrupted: bool,
    /// The first delivery that could not go from node to node.
    pub detour: Option<Finding>,
}

impl StepRunner {
    pub fn performed(&self) -> usize {
        self.performed
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    /// Whether this run has stopped or cordoned anything, and so may have something to put back.
    pub fn has_disrupted(&self) -> bool {
        self.disrupted
    }

    pub fn note_disruption(&mut self) {
        self.disrupted = true;
    }

    pub fn drop_background(&mut self) {
        self.background = JoinSet::new();
        self.running.clear();
    }

    /// A step that keeps failing is a wait like any other, with a deadline and a last error.
    pub fn add_retries(&mut self, plan: &mut Plan) {
        let owed: BTreeSet<Key> = plan.steps.iter().map(key).collect();
        self.retrying.retain(|key, _| owed.contains(key));
        self.repeats.retain(|key, _| owed.contains(key));
        let waits: Vec<_> = plan
            .steps
            .iter()
            .filter_map(|step| deadlines::retry(step, self.retrying.get(&key(step))?))
            .collect();
        plan.waits.extend(waits);
    }

    pub fn start(
        &mut self,
        plan: &Plan,
        world: &World,
        fleet: &Fleet,
        progress: &mut Progress,
    ) -> Result<(), Vec<Finding>> {
        if let Some(step) = plan
            .ready()
            .find(|step| self.repeats.get(&key(step)).is_some_and(|count| *count >= REPEATS))
        {
            let message = format!(
                "`{}` succeeded {REPEATS} times on {}, and is still owed",
                step.summary, step.on
            );
            return Err(vec![
                Finding::error(Id::NoEffect, message)
                    .on(&step.on)
                    .cause(&step.reason)
                    .fix("stop whatever else changes this"),
            ]);
        }
        let fleet = Arc::new(fleet.clone());
        for step in plan.ready().filter(|step| self.running.insert(key(step))) {
            if !self.retrying.contains_key(&key(step)) {
                progress.started(step);
            }
            self.disrupted |= matches!(
                step.action,
                Action::Restart { .. }
                    | Action::Cordon { .. }
                    | Action::Evict { .. }
                    | Action::Reboot
            );
            let arch = world.seen(&step.on).map(|found| found.facts.arch).unwrap_or_default();
            let (done, ended) = oneshot::channel::<()>();
            let before = matches!(step.action, Action::Deliver(_))
                .then(|| self.deliveries.insert(step.on.clone(), ended));
            let tasks = if step.action.runs_in_background() {
                &mut self.background
            } else {
                &mut self.foreground
            };
            let (fleet, step) = (fleet.clone(), step.clone());
            tasks.spawn(async move {
                let result =
                    steps::perform(&fleet, &step, arch, OptionFuture::from(before.flatten())).await;
                drop(done);
                (step, result)
            });
        }
        progress.flush();
        Ok(())
    }

    /// Returns, with the steps that succeeded and those that failed for good, when there is reason
    /// to look again. Steps are collected only here, before the next observation, so no plan is
    /// made from a view older than a step that it takes for done.
    pub async fn settle(
        &mut self,
        pause: Duration,
        progress: &mut Progress,
    ) -> (Vec<Step>, Vec<(Step, anyhow::Error)>) {
        let resume = tokio::time::Instant::now() + pause;
        let mut ended = std::mem::take(&mut self.foreground).join_all().await;
        if ended
            .iter()
            .all(|(step, result)| result.is_err() && step.action.retry_seconds().is_some())
        {
            tokio::time::sleep_until(resume).await;
        }
        while let Some(joined) = self.background.try_join_next() {
            ended
                .push(joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
        }
        let (mut done, mut failed) = (Vec::new(), Vec::new());
        for (step, result) in ended {
            self.running.remove(&key(&step));
            match result {
                Ok(receipt) => {
                    progress.finished(&step, receipt.as_ref());
                    self.detour = self.detour.take().or(receipt.and_then(|it| it.detour));
                    self.retrying.remove(&key(&step));
                    *self.repeats.entry(key(&step)).or_default() += 1;
                    self.performed += 1;
                    done.push(step);
                }
                Err(error) if step.action.retry_seconds().is_some() => {
                    drop(self.retrying.insert(key(&step), format!("{error:#}")))
                }
                Err(error) => failed.push((step, error)),
            }
        }
        (done, failed)
    }
}
