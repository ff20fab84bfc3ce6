//! Applies the add-ons in order, each healthy before the next, and prunes last.

use std::time::{Duration, Instant};

use ironkeel_agent::protocol::{AddonRequest, Request};
use ironkeel_core::addons::{Content, Order, SIGN_IN, Snag, removal};
use ironkeel_core::finding::{Finding, Severity, list};
use ironkeel_core::observation::World;
use ironkeel_core::plan::{Options, Plan, Wait};

use super::{Desk, failed, load, snagged, unhealthy};
use crate::courier;
use crate::failure::{Failure, Outcome};
use crate::fleet::Fleet;
use crate::output::Progress;

#[derive(Default)]
pub struct Report {
    pub performed: usize,
    pub findings: Vec<Finding>,
    /// Every add-on of the file is in place and healthy.
    pub complete: bool,
}

struct Run<'a> {
    desk: Desk<'a>,
    options: &'a Options,
    progress: &'a mut Progress,
    report: Report,
}

pub async fn run(
    fleet: &Fleet,
    world: &World,
    options: &Options,
    progress: &mut Progress,
) -> Outcome<Report> {
    let stopped =
        "The cluster itself is as the file has it. The same command goes on with the add-ons.";
    let outcome = tokio::select! {
        report = all(fleet, world, options, progress) => report.map_err(Failure::from),
        _ = tokio::signal::ctrl_c() => Err(Finding::error("interrupted", "interrupted").into()),
    };
    outcome.map_err(|failure| failure.closing(stopped))
}

async fn all(
    fleet: &Fleet,
    world: &World,
    options: &Options,
    progress: &mut Progress,
) -> anyhow::Result<Report> {
    let (loaded, helm) =
        (load::all(&fleet.project, &fleet.downloads).await, load::helm(&fleet.project));
    let desk = match Desk::open(fleet, world).await {
        // The rounds have said why.
        Err(_) if loaded.is_empty() => return Ok(Report::default()),
        desk => desk?,
    };
    let mut run =
        Run { desk, options, progress, report: Report { complete: true, ..Report::default() } };
    let hosts = [run.desk.host];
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
                    delivered = Some(courier::provide(fleet, world, &hosts, helm).await);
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
        run.report.findings.push(Finding::warning("addon-skipped", message));
    }

    let held: Vec<_> = run.desk.link.call(Request::Addons(AddonRequest::Inventories)).await?;
    let (removals, left) = removal::plan(
        &Vec::from_iter(loaded.iter().flatten()),
        run.report.complete,
        &held,
        options,
    );
    run.report.findings.extend(left);
    if delivered.is_none() && removals.iter().any(|removal| removal.release.is_some()) {
        courier::provide(fleet, world, &hosts, helm).await?;
    }
    for removal in removals {
        let step = run.desk.pruning(&removal);
        run.progress.started(&step);
        let pruned = run
            .desk
            .link
            .call::<()>(Request::Addons(AddonRequest::Prune(Box::new(removal), helm)))
            .await;
        pruned.map_err(|error| error.context(format!("cannot {}", step.summary)))?;
        run.progress.finished(&step, None);
        run.report.performed += 1;
    }
    Ok(run.report)
}

impl Run<'_> {
    async fn converge(&mut self, order: &Order) -> Result<(), Finding> {
        let (started, limit) = (Instant::now(), Duration::from_secs(order.seconds));
        if let Some(step) = self.desk.preview(order, self.options).await? {
            self.progress.started(&step);
            let request = || Request::Addons(AddonRequest::Apply(Box::new(order.clone())));
            while let Some(snag) = self
                .desk
                .link
                .call::<Option<Snag>>(request())
                .await
                .map_err(|error| failed(order, &error))?
            {
                if started.elapsed() >= limit.min(Duration::from_secs(snag.patience)) {
                    return Err(snagged(order, &snag));
                }
                self.wait(order, format!("{}: {}", snag.place, snag.why), started).await;
            }
            self.progress.finished(&step, None);
            self.report.performed += 1;
        }
        while let Some(why) = self.desk.problem(&order.name).await {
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

    async fn wait(&mut self, order: &Order, why: String, started: Instant) {
        let mut plan = Plan::default();
        plan.waits.push(Wait::new(
            None,
            format!("the add-on {}", order.name),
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
