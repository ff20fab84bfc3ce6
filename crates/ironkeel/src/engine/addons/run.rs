//! Applies the add-ons in order, each healthy before the next, and prunes last.

use std::time::{Duration, Instant};

use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::addons::SIGN_IN;
use ironkeel_core::observed::World;
use ironkeel_core::plan::Awaited;
use ironkeel_core::plan::addons::loss::Loss;
use ironkeel_core::plan::addons::removal::{self, Removal};
use ironkeel_core::plan::addons::{Content, LoadedAddon, Preview};
use ironkeel_core::plan::step::{Action, Step};
use ironkeel_core::plan::{Options, Plan, Wait};
use ironkeel_wire::protocol::request;

use super::{
    AddonController, Shown, apply_failed, failed, held_back, load, partial, spare, step, unhealthy,
};
use crate::cli::Consent;
use crate::engine::approval;
use crate::failure::{Failure, Outcome};
use crate::output::Progress;
use crate::remote::delivery;
use crate::remote::fleet::Fleet;

#[derive(Default)]
pub struct Report {
    pub performed: usize,
    pub findings: Vec<Finding>,
    /// Every add-on of the file is in place and healthy.
    pub complete: bool,
}

struct Run<'a> {
    fleet: &'a Fleet,
    controller: AddonController<'a>,
    /// Absent under `--yes`, which covers whatever comes.
    shown: Option<Shown>,
    options: &'a Options,
    progress: &'a mut Progress,
    report: Report,
}

/// With `shown`, it asks before it does anything else than that.
pub async fn run(
    fleet: &Fleet,
    world: &World,
    options: &Options,
    progress: &mut Progress,
    shown: Option<Shown>,
) -> Outcome<Report> {
    let stopped =
        "The steps before the add-ons are done. The same command goes on with the add-ons.";
    let outcome = tokio::select! {
        report = all(fleet, world, options, progress, shown) => report.map_err(Failure::from),
        _ = tokio::signal::ctrl_c() => Err(Finding::error(Id::Interrupted, "interrupted").into()),
    };
    outcome.map_err(|failure| failure.closing(stopped))
}

async fn all(
    fleet: &Fleet,
    world: &World,
    options: &Options,
    progress: &mut Progress,
    mut shown: Option<Shown>,
) -> anyhow::Result<Report> {
    let helm = load::helm(&fleet.project);
    let loaded = match shown.as_mut().and_then(|shown| shown.loaded.take()) {
        Some(loaded) => loaded,
        None => load::all(&fleet.project, &fleet.downloads).await,
    };
    let controller = match AddonController::open(fleet, world).await {
        // The rounds have said why.
        Err(_) if loaded.is_empty() => return Ok(Report::default()),
        controller => controller?,
    };
    let mut run = Run {
        fleet,
        controller,
        shown,
        options,
        progress,
        report: Report { complete: true, ..Report::default() },
    };
    let hosts = [run.controller.host];
    let (mut delivered, mut skipped) = (None, Vec::new());
    for order in &loaded {
        let outcome = match order {
            Err(finding) => Err(finding.clone()),
            // People's rights must not hang on somebody's chart.
            Ok(order) if !run.report.complete && order.name != SIGN_IN => {
                skipped.push(&order.name);
                Ok(())
            }
            Ok(order) => {
                if matches!(order.content, Content::Chart(_)) && delivered.is_none() {
                    delivered = Some(delivery::provide(fleet, world, &hosts, helm).await);
                }
                match (&order.content, &delivered) {
                    (Content::Chart(_), Some(Err(error))) => Err(failed(order, error)),
                    _ => run.converge(order).await,
                }
            }
        };
        run.report.complete &= outcome.is_ok();
        run.report.findings.extend(outcome.err());
    }
    if !skipped.is_empty() {
        let message = format!(
            "these add-ons come after one that failed, and were left as they are: {}",
            list(skipped)
        );
        run.report.findings.push(Finding::warning(Id::AddonSkipped, message));
    }

    let held = match loaded.is_empty() {
        true => run.controller.held.clone(),
        false => run.controller.link.call(request::AddonInventories).await?,
    };
    let (removals, left) = removal::plan(
        &Vec::from_iter(loaded.iter().flatten()),
        run.report.complete,
        &held,
        options,
    );
    run.report.findings.extend(left);
    if delivered.is_none() && removals.iter().any(|removal| removal.release) {
        delivery::provide(fleet, world, &hosts, helm).await?;
    }
    for removal in removals {
        let Some((removal, step)) = run.admit(removal).await? else { continue };
        run.progress.started(&step);
        let pruned = run.controller.link.call(request::PruneAddon(Box::new(removal), helm)).await;
        pruned.map_err(|error| error.context(format!("cannot {}", step.summary)))?;
        run.progress.finished(&step, None);
        run.report.performed += 1;
    }
    Ok(run.report)
}

impl Run<'_> {
    /// Whether `losses` may happen. Those that the plan did not name are asked for now.
    async fn may_lose(&mut self, name: &str, losses: &[Loss]) -> bool {
        let allowed = self.options.allow.addon_data_loss;
        let Some(shown) = &mut self.shown else { return allowed || losses.is_empty() };
        let answer = |loss: &Loss| shown.losses.get(loss).map(|own| own.unwrap_or(allowed));
        if losses.iter().any(|loss| answer(loss) == Some(false)) {
            return false;
        }
        let new = Vec::from_iter(losses.iter().filter(|loss| answer(loss).is_none()).cloned());
        if new.is_empty() {
            return true;
        }
        let asked = self.progress.aside(async |output| {
            output.note(&format!("Also, {}.", removal::data_kept(name, &new).message));
            let question = "Delete these, and all that they hold?";
            output.confirm(Consent { yes: false }, question).await.is_ok()
        });
        let answer = asked.await;
        shown.losses.extend(new.into_iter().map(|loss| (loss, Some(answer))));
        answer
    }

    /// Asks for a step that does more than was shown. `gaps` say what it cannot show.
    async fn confirm(
        &mut self,
        step: &Step,
        preview: &Preview,
        gaps: Option<String>,
    ) -> Result<(), Finding> {
        let Some(shown) = self.shown.as_mut().filter(|it| !it.covers(&step.action, preview)) else {
            return Ok(());
        };
        let (mut plan, project) = (Plan::default(), &self.fleet.project);
        plan.steps.push(step.clone());
        plan.partial.extend(gaps);
        let asked = self.progress.aside(async |output| {
            output.note("The plan did not show all of this:");
            approval::ask(project, output, &plan, Consent { yes: false }).await
        });
        asked.await.map_err(|_| {
            Finding::error(Id::AddonDeclined, format!("it was not confirmed to {}", step.summary))
                .fix("see `ironkeel plan`, and run `apply` again")
        })?;
        shown.confirmed.insert(step.action.to_string());
        Ok(())
    }

    /// Grows with each question that is answered. One may stand for long, so a step is previewed
    /// again after it.
    fn answers(&self) -> usize {
        self.shown.as_ref().map_or(0, |shown| shown.confirmed.len() + shown.losses.len())
    }

    /// As much of a removal as may be done, and its step.
    async fn admit(&mut self, whole: Removal) -> anyhow::Result<Option<(Removal, Step)>> {
        loop {
            let (answers, preview) =
                (self.answers(), self.controller.preview_removal(&whole).await?);
            let (mut findings, mut due) = (Vec::new(), Some((whole.clone(), preview.clone())));
            if !self.may_lose(&whole.name, &preview.losses).await {
                findings.push(removal::data_kept(&whole.name, &preview.losses));
                due = spare(whole.clone(), &preview);
            }
            let mut admitted = None;
            if let Some((removal, preview)) = due
                && let Some(step) =
                    step(self.controller.host, Action::PruneAddon(whole.name.clone()), &preview)
            {
                // With no changes, only the inventory is written.
                if !preview.changes.is_empty()
                    && let Err(declined) = self.confirm(&step, &preview, None).await
                {
                    self.report.findings.push(declined);
                    return Ok(None);
                }
                admitted = Some((removal, step));
            }
            if self.answers() == answers {
                self.report.findings.extend(findings);
                return Ok(admitted);
            }
        }
    }

    /// The step that the add-on needs, if it needs one and may have it.
    async fn next_step(&mut self, order: &LoadedAddon) -> Result<Option<Step>, Finding> {
        loop {
            let (answers, preview) = (self.answers(), self.controller.preview(order).await?);
            let action = Action::ApplyAddon(order.name.clone());
            let Some(step) = step(self.controller.host, action, &preview) else { return Ok(None) };
            self.confirm(&step, &preview, partial(order, &preview)).await?;
            if !self.may_lose(&order.name, &preview.losses).await {
                return Err(held_back(order, &preview));
            }
            if self.answers() == answers {
                return Ok(Some(step));
            }
        }
    }

    async fn converge(&mut self, order: &LoadedAddon) -> Result<(), Finding> {
        let link = self.controller.link;
        if matches!(order.content, Content::Chart(_)) {
            let unblock = request::UnblockAddon(order.name.clone());
            link.call(unblock).await.map_err(|error| failed(order, &error))?;
        }
        let first = self.next_step(order).await?;
        let (started, limit) = (Instant::now(), Duration::from_secs(order.seconds));
        if let Some(step) = first {
            self.progress.started(&step);
            let request = || request::ApplyAddon(Box::new(order.clone()));
            while let Some(failure) =
                link.call(request()).await.map_err(|error| failed(order, &error))?
            {
                if started.elapsed() >= Duration::from_secs(failure.retry.limit(order.seconds)) {
                    return Err(apply_failed(order, &failure));
                }
                self.wait(order, format!("{}: {}", failure.place, failure.why), started).await;
                // What could not be tried before may show a loss now.
                self.next_step(order).await?;
            }
            self.progress.finished(&step, None);
            self.report.performed += 1;
        }
        while let Some(why) = self.controller.problem(&order.name).await {
            if started.elapsed() >= limit {
                return Err(Finding {
                    severity: Severity::Error,
                    ..unhealthy(&order.name, order.redactor().text(&why))
                });
            }
            self.wait(order, why, started).await;
        }
        Ok(())
    }

    async fn wait(&mut self, order: &LoadedAddon, why: String, started: Instant) {
        let mut plan = Plan::default();
        plan.waits.push(Wait::new(
            None,
            Awaited::Addon { name: order.name.clone() },
            order.redactor().text(&why),
            order.seconds,
        ));
        self.progress.round(&plan, None);
        tokio::time::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(400), Duration::from_secs(3)),
        )
        .await;
    }
}
