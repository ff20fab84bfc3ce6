//! The round loop as a state machine. The executable and the simulator both drive it.
//!
//! In each round the driver observes and plans, and then calls [`Run::review`], [`Run::start`],
//! [`Run::step_ended`] for each step that ends, and last [`Run::end_round`]. Times are on any
//! steady clock.
//!
//! A run that has disrupted something does not just end when it fails or is interrupted. It winds
//! down: further rounds undo its cordons and start what it stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::deadlines::{self, Deadlines};
use crate::finding::{Finding, Id, Severity};
use crate::model::Cluster;
use crate::model::unit::Unit;
use crate::plan::step::{Action, Step, StepId};
use crate::plan::{LogSource, Options, Plan};

/// How long nothing may be ready and nothing awaited before the remaining steps count as blocked.
const STALL: Duration = Duration::from_secs(10);
/// A step that succeeds this often and is still owed is being undone by something else.
const REPEATS: u32 = 6;
const RECALL: Duration = Duration::from_secs(5);

/// All that one run remembers between its rounds.
pub struct Run {
    options: Options,
    deadlines: Deadlines,
    last_activity: Duration,
    notices: Vec<Finding>,
    running: BTreeSet<StepId>,
    /// How often each step has succeeded without leaving the plan.
    repeats: BTreeMap<StepId, u32>,
    /// The last error of each step that may be tried again.
    retrying: BTreeMap<StepId, String>,
    performed: usize,
    /// When Ironkeel's own objects were last read, unless a step has touched them since.
    objects_read: Option<Duration>,
    /// It has stopped or cordoned something, and so may have something to put back.
    has_disrupted: bool,
    /// The units that were rolled back while it wound down, and whether this round has added one.
    rolled_back: BTreeSet<(String, Unit)>,
    has_rolled_back: bool,
    /// Why it is winding down, once it is.
    stopping: Option<Vec<Finding>>,
}

/// A reason why the run cannot go on, and what the driver must still do about it.
pub struct RunFailure {
    pub finding: Finding,
    /// Whose log belongs in the finding.
    pub log_source: Option<LogSource>,
    /// The node and the unit whose restart must be undone.
    pub roll_back: Option<(String, Unit)>,
}

/// What follows from the end of a step.
#[derive(Debug, PartialEq)]
pub enum StepEnd {
    Done,
    /// The agent on its node is gone, so the connection must be made again.
    DoneAndDisconnected,
    /// It failed, and a later round tries it again.
    Retried,
    Failed {
        roll_back: Option<Unit>,
    },
}

/// How a round went.
pub enum Round {
    /// There is more to do.
    Unfinished,
    Last,
    Failed(Vec<Finding>),
}

/// What follows a round.
pub enum Next {
    Round,
    /// Another round too, and the first that winds down. Steps in the background must be dropped.
    WindDown {
        reason: String,
    },
    End(Ending, Vec<Finding>),
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    /// Nothing stopped it. Its findings may still hold errors.
    Done,
    /// It failed before it had disrupted anything.
    Stopped,
    /// It failed or was interrupted, and has wound down.
    SafePoint,
    /// It failed again while it was winding down.
    OutOfOrder,
}

impl Run {
    pub fn new(options: Options, now: Duration) -> Self {
        Self {
            options,
            deadlines: Deadlines::default(),
            last_activity: now,
            notices: Vec::new(),
            running: BTreeSet::new(),
            repeats: BTreeMap::new(),
            retrying: BTreeMap::new(),
            performed: 0,
            objects_read: None,
            has_disrupted: false,
            rolled_back: BTreeSet::new(),
            has_rolled_back: false,
            stopping: None,
        }
    }

    /// What the next round is planned with.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// How many steps have succeeded.
    pub fn performed(&self) -> usize {
        self.performed
    }

    pub fn is_winding_down(&self) -> bool {
        self.stopping.is_some()
    }

    pub fn is_retry(&self, step: &Step) -> bool {
        self.retrying.contains_key(&step.id())
    }

    /// The round that the operator's Ctrl-C replaces.
    pub fn interrupt(&mut self) -> Round {
        self.has_disrupted = true;
        Round::Failed(vec![Finding::error(Id::Interrupted, "interrupted")])
    }

    /// Starts every deadline again, as after a question that may have stood for long.
    pub fn restart_deadlines(&mut self, now: Duration) {
        (self.deadlines, self.last_activity) = (Deadlines::default(), now);
    }

    /// Takes a round's plan, and returns its refusals or the waits to give up on. A step that keeps
    /// failing is added to the plan as a wait, with a deadline and a last error.
    pub fn review(&mut self, plan: &mut Plan, now: Duration) -> Vec<RunFailure> {
        if !plan.refusals.is_empty() {
            let failure = |finding| RunFailure { finding, log_source: None, roll_back: None };
            return plan.refusals.iter().cloned().map(failure).collect();
        }
        let is_new = |notice: &&Finding| {
            self.notices.iter().all(|known| (known.id, &known.node) != (notice.id, &notice.node))
        };
        self.notices.extend(Vec::from_iter(plan.notices.iter().filter(is_new).cloned()));

        let owed = BTreeSet::from_iter(plan.steps.iter().map(Step::id));
        self.retrying.retain(|key, _| owed.contains(key));
        self.repeats.retain(|key, _| owed.contains(key));
        for step in plan.steps.iter().filter(|_| !self.retrying.is_empty()) {
            let error = self.retrying.get(&step.id());
            plan.waits.extend(error.and_then(|error| deadlines::retry(step, error)));
        }

        let mut failures = Vec::new();
        for (wait, finding) in self.deadlines.exhausted(&plan.waits, now) {
            let roll_back = wait.node.clone().zip(wait.roll_back);
            self.has_disrupted |= roll_back.is_some();
            if let Some(unit) = roll_back.clone().filter(|_| self.is_winding_down()) {
                self.has_rolled_back |= self.rolled_back.insert(unit);
            }
            failures.push(RunFailure { finding, log_source: wait.log_source.clone(), roll_back });
        }
        failures
    }

    /// The steps to start now, which may be none; or how the round ends without any.
    pub fn start<'p>(&mut self, plan: &'p Plan, now: Duration) -> Result<Vec<&'p Step>, Round> {
        let is_in_vain = |step: &&Step| self.repeats.get(&step.id()) >= Some(&REPEATS);
        if let Some(step) = plan.ready().find(is_in_vain) {
            return Err(Round::Failed(vec![no_effect(step)]));
        }
        if self.is_winding_down() && plan.is_safe_point() && self.options.reboot.is_empty() {
            return Err(Round::Last);
        }
        let new = Vec::from_iter(plan.ready().filter(|it| self.running.insert(it.id())));
        // A member that is leaving stays out, so the steps of its removal leave nothing to undo.
        self.has_disrupted |= new.iter().any(|step| {
            matches!(
                step.action,
                Action::Restart { .. }
                    | Action::Adopt(crate::plan::step::Adopt::GiveBack(_))
                    | Action::Cordon { .. }
                    | Action::Evict { .. }
                    | Action::Reboot
                    | Action::Patch(_)
            )
        });
        match plan.steps.first() {
            _ if !self.running.is_empty() || !plan.waits.is_empty() => self.last_activity = now,
            None => return Err(Round::Last),
            Some(step) if now - self.last_activity > STALL => {
                return Err(Round::Failed(blocked(plan, step)));
            }
            Some(_) => {}
        }
        Ok(new)
    }

    /// The nodes to dial again after this round if they have no connection: those that reboot, and
    /// those that a rotation waits for.
    pub fn awaited_nodes(&self, plan: &Plan, cluster: &Cluster) -> Vec<String> {
        let awaited = plan.waits.iter().filter_map(|wait| wait.node.as_ref());
        let awaited = awaited
            .filter(|name| self.options.rotate_through.is_some() && cluster.node(name).is_some());
        self.options.reboot.keys().chain(awaited).cloned().collect()
    }

    /// Whether the next round may take Ironkeel's own objects from the last one. They are most of
    /// a round's requests to the API, and hardly anything but a step changes them.
    pub fn may_recall_objects(&mut self, now: Duration) -> bool {
        self.objects_read.take_if(|read| now - *read > RECALL);
        let may = self.objects_read.is_some();
        self.objects_read.get_or_insert(now);
        may
    }

    /// How long to rest if no step ends.
    pub fn pause(&self, now: Duration) -> Duration {
        self.deadlines.pause(now)
    }

    /// Call it before the next observation, so that no plan is made from a view which is older
    /// than a step that it takes for done.
    pub fn step_ended(&mut self, step: &Step, result: Result<(), String>) -> StepEnd {
        let key = step.id();
        self.running.remove(&key);
        if matches!(
            step.action,
            Action::ApplyObjects(_) | Action::DeleteObjects(_) | Action::Adopt(_)
        ) {
            self.objects_read = None;
        }
        match (result, &step.action) {
            (Ok(()), action) => {
                self.retrying.remove(&key);
                *self.repeats.entry(key).or_default() += 1;
                self.performed += 1;
                self.options.remember_done(step);
                if *action == Action::Reset { StepEnd::DoneAndDisconnected } else { StepEnd::Done }
            }
            (Err(error), action) if action.retry_seconds().is_some() => {
                self.retrying.insert(key, error);
                StepEnd::Retried
            }
            // Whether etcd may go back depends on its peers, which the planner judges.
            (Err(_), Action::Restart { unit, .. }) if *unit != Unit::Etcd => {
                StepEnd::Failed { roll_back: Some(*unit) }
            }
            (Err(_), _) => StepEnd::Failed { roll_back: None },
        }
    }

    /// Decides whether the run goes on, winds down or ends.
    pub fn end_round(&mut self, round: Round, plan: &Plan, now: Duration) -> Next {
        let (ending, findings) = match (round, self.stopping.take()) {
            (Round::Unfinished, stopping) => {
                self.stopping = stopping;
                return Next::Round;
            }
            (Round::Last, None) => (Ending::Done, plan.findings.clone()),
            (Round::Last, Some(reasons)) => (Ending::SafePoint, reasons),
            (Round::Failed(reasons), None) if self.has_disrupted => {
                let reason = reasons.first().map(|it| it.message.clone()).unwrap_or_default();
                self.options.wind_down();
                self.running.clear();
                self.restart_deadlines(now);
                self.stopping = Some(reasons);
                return Next::WindDown { reason };
            }
            (Round::Failed(reasons), None) => (Ending::Stopped, reasons),
            (Round::Failed(mut more), Some(reasons)) => {
                more.retain(|finding| !reasons.iter().any(|known| is_repeat(known, finding)));
                let reasons = [reasons, more].concat();
                // What stopped with that unit may be able to start now.
                if std::mem::take(&mut self.has_rolled_back) {
                    self.restart_deadlines(now);
                    self.stopping = Some(reasons);
                    return Next::Round;
                }
                (Ending::OutOfOrder, reasons)
            }
        };
        Next::End(ending, [std::mem::take(&mut self.notices), findings].concat())
    }
}

/// Whether showing both would tell the operator nothing more.
fn is_repeat(known: &Finding, finding: &Finding) -> bool {
    (known.id, &known.node, &known.message) == (finding.id, &finding.node, &finding.message)
}

fn no_effect(step: &Step) -> Finding {
    let message =
        format!("`{}` succeeded {REPEATS} times on {}, and is still owed", step.summary, step.on);
    Finding::error(Id::NoEffect, message)
        .on(&step.on)
        .cause(step.reason.to_string())
        .fix("stop whatever else changes this")
}

/// What stands in the way, and the first step that it holds up.
fn blocked(plan: &Plan, step: &Step) -> Vec<Finding> {
    let node = step.node.as_ref().unwrap_or(&step.on);
    let after = step.after.as_ref().map(ToString::to_string).unwrap_or_default();
    let message = format!("cannot {} on {node} until {after}", step.summary);
    let finding = Finding::error(Id::Blocked, message).on(node);
    let causes = plan.findings.iter().filter(|it| it.severity == Severity::Error).cloned();
    causes.chain([finding.fix("fix that, then run this again")]).collect()
}
