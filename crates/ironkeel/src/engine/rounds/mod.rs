//! The round loop: observe, plan, perform what is safe now, and again, until nothing is left.
//!
//! A run that fails or is interrupted does not just end. It goes on in hold, which undoes its
//! cordons and starts what it stopped.

mod runner;
mod steps;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::Cluster;
use ironkeel_core::model::artifact::Artifact;
use ironkeel_core::observed::World;
use ironkeel_core::plan::step::Action;
use ironkeel_core::plan::{Intent, LogSource, Options, Plan, RenderCache, replan};
use ironkeel_core::run::approval::Approval;
use ironkeel_core::run::deadlines::Deadlines;
use ironkeel_wire::protocol::Request;

use super::approval;
use crate::cli::Consent;
use crate::failure::{FAILED, Failure, Outcome};
use crate::output::{Output, Progress};
use crate::remote::fleet::Fleet;
use runner::StepRunner;

/// How long nothing may be ready and nothing awaited before the remaining steps count as blocked.
const STALL: Duration = Duration::from_secs(10);

/// One run of the round loop.
pub struct Rounds<'a> {
    fleet: &'a mut Fleet,
    progress: &'a mut Progress,
    options: Options,
    started: Instant,
    last_activity: Instant,
    deadlines: Deadlines,
    runner: StepRunner,
    notices: Vec<Finding>,
    /// Why the run is winding down, once it is.
    stopping: Option<Vec<Finding>>,
    /// With none, nobody is asked.
    approval: Option<&'a mut Approval>,
}

/// How a run ended that nothing stopped.
pub struct Ended {
    pub performed: usize,
    pub findings: Vec<Finding>,
    pub world: World,
}

/// Whether a round was the last, or why the run cannot go on.
type Round = Result<bool, Vec<Finding>>;

impl<'a> Rounds<'a> {
    pub fn new(fleet: &'a mut Fleet, progress: &'a mut Progress, options: Options) -> Self {
        let now = Instant::now();
        Self {
            fleet,
            progress,
            options,
            started: now,
            last_activity: now,
            deadlines: Deadlines::default(),
            runner: StepRunner::default(),
            notices: Vec::new(),
            stopping: None,
            approval: None,
        }
    }

    /// Asks again before any disruptive step that `approval` lacks, and adds the answer to it.
    pub fn within(self, approval: Option<&'a mut Approval>) -> Self {
        Self { approval, ..self }
    }

    /// Says whether it asked, which may have taken long.
    async fn ask_if_grown(&mut self, plan: &Plan) -> Result<bool, Vec<Finding>> {
        let Some(approval) = self.approval.as_mut().filter(|_| self.stopping.is_none()) else {
            return Ok(false);
        };
        let Some(step) = approval.lacks(plan) else { return Ok(false) };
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
            return Err(vec![finding.fix("run this again, and confirm it or pass --yes")]);
        }
        approval.add(plan);
        (self.deadlines, self.last_activity) = (Deadlines::default(), Instant::now());
        Ok(true)
    }

    pub async fn run(
        mut self,
        cluster: &Cluster,
        images: &[Artifact],
        mut world: World,
        mut plan: Plan,
    ) -> Outcome<Ended> {
        let (interrupted, mut memory) = (on_interrupt(), RenderCache::default());
        loop {
            let round = match self.stopping {
                None if interrupted.load(Ordering::Relaxed) => {
                    Err(vec![Finding::error(Id::Interrupted, "interrupted")])
                }
                _ => self.round(&mut plan, &world).await,
            };
            match (round, self.stopping.take()) {
                (Ok(false), stopping) => self.stopping = stopping,
                (Ok(true), None) => {
                    let findings = self
                        .notices
                        .into_iter()
                        .chain(self.runner.detour.take())
                        .chain(plan.findings)
                        .collect();
                    return Ok(Ended { performed: self.runner.performed(), findings, world });
                }
                (Ok(true), Some(reasons)) => {
                    return Err(self.stopped(
                        reasons,
                        "Stopped at a safe point. Run the same command again to go on.",
                    ));
                }
                (Err(reasons), None)
                    if self.runner.has_disrupted()
                        || reasons.iter().any(|reason| reason.id == Id::Interrupted) =>
                {
                    self.wind_down(reasons)
                }
                (Err(reasons), None) => {
                    return Err(self.stopped(
                        reasons,
                        "Stopped. What is done stays done, and the same command goes on from here.",
                    ));
                }
                (Err(more), Some(mut reasons)) => {
                    let new: Vec<_> = more
                        .into_iter()
                        .filter(|finding| {
                            reasons.iter().all(|known| known.message != finding.message)
                        })
                        .collect();
                    reasons.extend(new);
                    return Err(self.stopped(reasons, "Stopped before the cluster was back in order. See `ironkeel status`; `apply` goes on from here."));
                }
            }
            let hosts = self.fleet.observe_hosts().await;
            let intent = Intent { cluster, images, options: &self.options };
            (world, plan) =
                self.fleet.plan_by(hosts, |world| replan(intent, world, &mut memory)).await;
        }
    }

    fn wind_down(&mut self, reasons: Vec<Finding>) {
        let first = reasons.first().map(|reason| reason.message.as_str()).unwrap_or_default();
        self.progress.say(&format!(
            "Stopping at a safe point: {first}. Ctrl-C stops at once, and the next run tidies up."
        ));
        self.options.wind_down();
        self.runner.drop_background();
        (self.deadlines, self.last_activity, self.stopping) =
            (Deadlines::default(), Instant::now(), Some(reasons));
    }

    fn stopped(self, reasons: Vec<Finding>, closing: &str) -> Failure {
        Failure::from(self.notices.into_iter().chain(reasons).collect::<Vec<_>>()).closing(closing)
    }

    async fn round(&mut self, plan: &mut Plan, world: &World) -> Round {
        if !plan.refusals.is_empty() {
            return Err(plan.refusals.clone());
        }
        let new: Vec<_> = plan
            .notices
            .iter()
            .filter(|notice| {
                self.notices
                    .iter()
                    .all(|known| (&known.id, &known.node) != (&notice.id, &notice.node))
            })
            .cloned()
            .collect();
        self.notices.extend(new);
        self.runner.add_retries(plan);
        self.progress.round(plan, Some(world));
        self.check_waits(plan, world).await?;
        if self.ask_if_grown(plan).await? {
            return Ok(false);
        }
        self.runner.start(plan, world, self.fleet, self.progress)?;

        // A rotation waits for nodes that are off.
        let awaited = plan.waits.iter().filter_map(|wait| wait.node.as_ref());
        let awaited = awaited.filter(|name| {
            self.options.rotate_through.is_some() && self.fleet.project.cluster.node(name).is_some()
        });
        let away: Vec<String> = self
            .options
            .reboot
            .keys()
            .chain(awaited)
            .filter(|name| !self.fleet.is_connected(name))
            .cloned()
            .collect();
        if self.stopping.is_some() && plan.is_safe_point() && self.options.reboot.is_empty() {
            return Ok(true);
        } else if self.runner.is_busy() || !plan.waits.is_empty() {
            self.last_activity = Instant::now();
        } else if plan.steps.is_empty() {
            return Ok(true);
        } else if self.last_activity.elapsed() > STALL {
            return Self::blocked(plan);
        }

        let pause = self.deadlines.pause(self.started.elapsed());
        let (done, failed) = self.runner.settle(pause, self.progress).await;
        done.iter().for_each(|step| self.options.note(step));
        let reset =
            done.iter().filter(|step| step.action == Action::Reset).map(|step| step.on.clone());
        for name in reset.chain(away) {
            self.fleet.redial(&name).await.map_err(|finding| vec![finding])?;
        }
        let mut failures = Vec::new();
        for (step, error) in failed {
            let finding = steps::explain(self.fleet, &step, &error).await;
            let undo = match step.action {
                // Whether etcd may go back depends on its peers, which the planner judges in hold.
                Action::Restart { unit, .. } if unit != ironkeel_core::model::unit::Unit::Etcd => {
                    Some(Action::RollBack(unit))
                }
                _ => None,
            };
            failures.push(self.undo(&step.on, undo, finding).await);
        }
        if failures.is_empty() { Ok(false) } else { Err(failures) }
    }

    async fn check_waits(&mut self, plan: &Plan, world: &World) -> Result<(), Vec<Finding>> {
        let mut failures = Vec::new();
        for (wait, mut finding) in self.deadlines.exhausted(&plan.waits, self.started.elapsed()) {
            let source = if matches!(wait.log_source, Some(LogSource::Pod { .. })) {
                world.api_host()
            } else {
                wait.node.as_deref()
            };
            if let Some((node, log_source)) = source.zip(wait.log_source.as_ref()) {
                finding.log =
                    steps::log(self.fleet, node, log_source, finding.id == Id::Crashing).await;
            }
            failures.push(
                self.undo(wait.node.as_deref().unwrap_or_default(), wait.undo.clone(), finding)
                    .await,
            );
        }
        if failures.is_empty() { Ok(()) } else { Err(failures) }
    }

    /// Performs `undo` if there is one, and adds to the finding how that went.
    async fn undo(&mut self, node: &str, undo: Option<Action>, mut finding: Finding) -> Finding {
        let Some(Action::RollBack(unit)) = undo else { return finding };
        self.runner.note_disruption();
        let asked = async {
            self.fleet.link(node)?.call::<Option<Vec<String>>>(Request::RollBack(unit)).await
        };
        finding.message += &match asked.await {
            Ok(None) => {
                finding.log.clear();
                finding.fix = Some("mend the cause, then run `apply` again".to_owned());
                "; it was not restarted".to_owned()
            }
            Ok(Some(changed)) if changed.is_empty() => "; it was rolled back there".to_owned(),
            Ok(Some(changed)) => format!(
                "; it was restarted there with its old settings, but keeps the new {}",
                list(changed)
            ),
            Err(error) => format!("; rolling it back failed too: {error:#}"),
        };
        finding
    }

    /// What stands in the way, and the first step that it holds up.
    fn blocked(plan: &Plan) -> Round {
        let Some(step) = plan.steps.first() else { return Ok(true) };
        let (node, after) =
            (step.node.as_ref().unwrap_or(&step.on), step.after.as_deref().unwrap_or_default());
        let finding =
            Finding::error(Id::Blocked, format!("cannot {} on {node} until {after}", step.summary))
                .on(node);

        let causes =
            plan.findings.iter().filter(|finding| finding.severity == Severity::Error).cloned();
        Err(causes.chain([finding.fix("mend that, then run this again")]).collect())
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
