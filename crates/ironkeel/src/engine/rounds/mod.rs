//! Drives the round loop on real hosts: observes, plans, and performs what is safe now, until
//! nothing is left. [`Run`], in the core, makes every decision.

mod runner;
mod steps;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::Cluster;
use ironkeel_core::model::artifact::Artifact;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::World;
use ironkeel_core::plan::{Intent, LogSource, Options, Plan, RenderCache, replan};
use ironkeel_core::run::approval::Approval;
use ironkeel_core::run::rounds::{Ending, Next, Round, Run, RunFailure, StepEnd};
use ironkeel_wire::protocol::request;

use super::approval;
use crate::cli::Consent;
use crate::failure::{FAILED, Failure, Outcome};
use crate::output::{Output, Progress};
use crate::remote::fleet::Fleet;
use runner::StepRunner;

/// One run of the round loop.
pub struct Rounds<'a> {
    fleet: &'a mut Fleet,
    progress: &'a mut Progress,
    run: Run,
    runner: StepRunner,
    started: Instant,
    /// With none, nobody is asked.
    approval: Option<&'a mut Approval>,
    /// Why deliveries took a longer way: the first of each kind.
    fallback_reasons: Vec<Finding>,
}

/// The result of a run that nothing stopped.
pub struct Ended {
    pub performed: usize,
    pub findings: Vec<Finding>,
    pub world: World,
}

impl<'a> Rounds<'a> {
    pub fn new(fleet: &'a mut Fleet, progress: &'a mut Progress, options: Options) -> Self {
        Self {
            fleet,
            progress,
            run: Run::new(options, Duration::ZERO),
            runner: StepRunner::default(),
            started: Instant::now(),
            approval: None,
            fallback_reasons: Vec::new(),
        }
    }

    /// Asks again before any disruptive step that `approval` lacks, and adds the answer to it.
    pub fn within(self, approval: Option<&'a mut Approval>) -> Self {
        Self { approval, ..self }
    }

    pub async fn run(
        mut self,
        cluster: &Cluster,
        images: &[Artifact],
        mut world: World,
        mut plan: Plan,
    ) -> Outcome<Ended> {
        let (interrupted, mut renders) = (on_interrupt(), RenderCache::default());
        loop {
            let round = if interrupted.load(Ordering::Relaxed) && !self.run.is_winding_down() {
                self.run.interrupt()
            } else {
                self.round(&mut plan, &world).await
            };
            match self.run.end_round(round, &plan, self.started.elapsed()) {
                Next::Round => {}
                Next::WindDown { reason } => {
                    self.runner.drop_background();
                    self.progress
                        .wind_down(&reason.to_string(), interrupted.load(Ordering::Relaxed));
                }
                Next::End(ending, findings) => return self.end(ending, findings, world),
            }
            let hosts = self.fleet.observe_hosts().await;
            let may_recall = self.run.may_recall_objects(self.started.elapsed());
            self.fleet.recalled =
                world.api.ok().filter(|_| may_recall).map(|it| Arc::new(it.objects));
            let intent = Intent { cluster, images, options: self.run.options() };
            (world, plan) =
                self.fleet.plan_by(hosts, |world| replan(intent, world, &mut renders)).await;
            self.fleet.recalled = None;
        }
    }

    fn end(self, ending: Ending, mut findings: Vec<Finding>, world: World) -> Outcome<Ended> {
        let closing = match ending {
            Ending::Done => {
                findings.extend(self.fallback_reasons);
                return Ok(Ended { performed: self.run.performed(), findings, world });
            }
            Ending::Stopped => {
                "Stopped. What is done stays done, and the same command goes on from here."
            }
            Ending::SafePoint => "Stopped at a safe point. Run the same command again to go on.",
            Ending::OutOfOrder => {
                "Stopped before the cluster was back in order. See `ironkeel status`; `apply` goes on from here."
            }
        };
        Err(Failure::from(findings).closing(closing))
    }

    async fn round(&mut self, plan: &mut Plan, world: &World) -> Round {
        let failures = self.run.review(plan, self.started.elapsed());
        if plan.refusals.is_empty() {
            self.progress.round(plan, Some(world));
        }
        if !failures.is_empty() {
            let mut findings = Vec::new();
            for failure in failures {
                findings.push(self.give_up(failure, world).await);
            }
            return Round::Failed(findings);
        }
        if let Some(round) = self.ask_if_grown(plan).await {
            return round;
        }
        let steps = self.run.start(plan, self.started.elapsed());
        for step in steps.iter().flatten().filter(|step| !self.run.is_retry(step)) {
            self.progress.started(step);
        }
        self.progress.flush();
        match steps {
            Ok(steps) => self.runner.start(&steps, world, self.fleet),
            Err(round) => return round,
        }
        let mut away = self.run.awaited_nodes(plan, &self.fleet.project.cluster);
        away.retain(|name| !self.fleet.is_connected(name));
        self.collect(away).await
    }

    /// Waits until there is reason to look again, and takes in the steps that have ended.
    async fn collect(&mut self, mut redial: Vec<String>) -> Round {
        let mut failed = Vec::new();
        for (step, result) in self.runner.settle(self.run.pause(self.started.elapsed())).await {
            let outcome = result.as_ref().map(drop).map_err(|error| format!("{error:#}"));
            match (self.run.step_ended(&step, outcome), result) {
                (end, Ok(delivered)) => {
                    self.progress.finished(&step, delivered.as_ref());
                    for reason in delivered.into_iter().flat_map(|it| it.fallback_reasons) {
                        if self.fallback_reasons.iter().all(|known| known.id != reason.id) {
                            self.fallback_reasons.push(reason);
                        }
                    }
                    redial.extend((end == StepEnd::DoneAndDisconnected).then_some(step.on));
                }
                (StepEnd::Failed { roll_back }, Err(error)) => {
                    failed.push((step, error, roll_back))
                }
                (_, Err(_)) => {}
            }
        }
        for name in redial {
            if let Err(finding) = self.fleet.redial(&name).await {
                return Round::Failed(vec![finding]);
            }
        }
        let mut findings = Vec::new();
        for (step, error, roll_back) in failed {
            let mut finding = steps::explain(self.fleet, &step, &error).await;
            if let Some(unit) = roll_back {
                self.roll_back(&step.on, unit, &mut finding).await;
            }
            findings.push(finding);
        }
        if findings.is_empty() { Round::Unfinished } else { Round::Failed(findings) }
    }

    /// If it asks, the round ends there, since the answer may have taken long.
    async fn ask_if_grown(&mut self, plan: &Plan) -> Option<Round> {
        let approval = self.approval.as_mut().filter(|_| !self.run.is_winding_down())?;
        let step = approval.lacks(plan)?;
        let what = format!("{} on {}", step.summary, step.node.as_ref().unwrap_or(&step.on));
        let ask = async |output: &Output| {
            output.note(&format!(
                "The plan has grown a step that you have not seen: {what}. This is what is left:"
            ));
            approval::ask(&self.fleet.project, output, plan, Consent { yes: false }).await
        };
        if self.progress.aside(ask).await.is_err() {
            let finding =
                Finding::error(Id::NotConfirmed, format!("the step `{what}` was not confirmed"));
            let finding = finding.fix("run this again, and confirm it or pass --yes");
            return Some(Round::Failed(vec![finding]));
        }
        approval.add(plan);
        self.run.restart_deadlines(self.started.elapsed());
        Some(Round::Unfinished)
    }

    /// Fetches the log that explains a failure, and rolls back what must be.
    async fn give_up(&self, failure: RunFailure, world: &World) -> Finding {
        let RunFailure { mut finding, log_source, roll_back } = failure;
        let node = match log_source {
            Some(LogSource::Pod { .. }) => world.api_host(),
            _ => finding.node.as_deref(),
        };
        let (node, exited) = (node.map(str::to_owned), finding.id == Id::Crashing);
        if let Some((node, source)) = node.zip(log_source) {
            finding = steps::with_log(self.fleet, finding, &node, &source, exited).await;
        }
        if let Some((node, unit)) = roll_back {
            self.roll_back(&node, unit, &mut finding).await;
        }
        finding
    }

    /// Undoes a unit's restart, and adds to the finding how that went.
    async fn roll_back(&self, node: &str, unit: Unit, finding: &mut Finding) {
        let asked = async { self.fleet.link(node)?.call(request::RollBack(unit)).await };
        finding.message += &match asked.await {
            Ok(None) => {
                finding.log.clear();
                finding.fix = None;
                "; it was not restarted".to_owned()
            }
            Ok(Some(changed)) if changed.is_empty() => "; it was rolled back there".to_owned(),
            Ok(Some(changed)) => format!(
                "; it was restarted there with its old settings, but keeps the new {}",
                list(changed)
            ),
            Err(error) => format!("; rolling it back failed too: {error:#}"),
        };
    }
}

/// Set by the first Ctrl-C or SIGTERM. The second ends the process, which is safe too.
fn on_interrupt() -> Arc<AtomicBool> {
    use tokio::signal::unix::{SignalKind, signal};
    let flag = Arc::new(AtomicBool::new(false));
    for mut signals in
        [SignalKind::interrupt(), SignalKind::terminate()].into_iter().flat_map(signal)
    {
        let flag = flag.clone();
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                if flag.swap(true, Ordering::Relaxed) {
                    eprintln!("Stopped at once. Run the same command again to go on.");
                    std::process::exit(FAILED.into());
                }
            }
        });
    }
    flag
}
