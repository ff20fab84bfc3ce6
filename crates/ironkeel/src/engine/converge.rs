//! Brings the cluster to what the file says: plans, checks, asks, runs the rounds, and reports.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::Duration;

use ironkeel_core::base::text::{count, list};
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::Backend;
use ironkeel_core::observed::World;
use ironkeel_core::plan::install::stage::BootStage;
use ironkeel_core::plan::{self, Intent, Options, Plan, Standing, Survey};
use ironkeel_core::report::{diagnosis, status};
use ironkeel_core::run::approval::Approval;
use serde_json::json;

use super::approval::Confirmed;
use super::preview::superseded;
use super::rounds::{Ended, Rounds};
use super::work::HeadStart;
use super::{addons, examination, health, provision, tools};
use crate::cli::Consent;
use crate::failure::{Closing, Failure, Outcome};
use crate::output::{Output, Progress, Stopwatch};
use crate::project::Project;
use crate::remote::fleet::Fleet;
use crate::run_log::transcript;

/// For how long pods, endpoints and rules may trail the last step.
const SETTLING: Duration = Duration::from_secs(45);

/// Gives the blank machines their OS first.
pub async fn install_and_carry_out(
    project: &Project,
    output: &Output,
    mut fleet: Fleet,
    hosts: World,
    options: Options,
    mut agreed: Confirmed,
) -> Outcome {
    let jobs = provision::survey(project, &fleet, &hosts, &options).await?;
    provision::disarm_others(project, &jobs)?;
    if jobs.due.is_empty() {
        return conclude(project, output, fleet, hosts, options, agreed, &[]).await;
    }
    let images = project.images()?;
    let (world, mut plan) = fleet
        .plan(Intent { cluster: &project.cluster, images: &images, options: &options }, hosts)
        .await;
    jobs.add_to_plan(project, &mut plan);
    let shown = addons::add_to_plan(&fleet, &world, &options, &mut plan).await;
    plan.refusals.extend(crate::downloads::unavailable(&fleet.downloads, &world, &plan).await);
    if !plan.refusals.is_empty() {
        return Err(Failure::from(plan.refusals).unchanged());
    }
    // After a question that was about another node, an install is asked for by itself.
    let is_new = |approval: &Approval| approval.lacks_install(&plan);
    agreed.is_asked &= !agreed.approval.as_ref().is_some_and(is_new);
    if !agreed.is_asked {
        agreed.addons = Some(shown);
    }
    agreed.ask(project, output, &plan).await?;
    let names = provision::run(project, output, &fleet, jobs.due).await?;
    for name in &names {
        fleet.redial(name).await?;
    }
    let hosts = fleet.meet_members().await;
    conclude(project, output, fleet, hosts, options, agreed, &names)
        .await
        .map_err(|failure| failure.after(&format!("The OS is installed on {}.", list(&names))))
}

/// Fails with all that the plan refuses and the checks find. Otherwise it gives the checks' warnings.
async fn check(
    fleet: &Fleet,
    intent: Intent<'_>,
    world: &World,
    plan: &Plan,
) -> Outcome<Vec<Finding>> {
    // A new host's faults are all named at once, also if the plan is refused for another reason.
    let has_newcomer = world.all_seen().any(|(_, found)| found.membership.is_none());
    let findings = if intent.options.hold || (plan.steps.is_empty() && !has_newcomer) {
        plan.refusals.clone()
    } else {
        diagnosis::before_change(
            intent,
            &examination::gather(fleet, intent, world.clone(), false).await,
            plan,
        )
    };
    let errors = || findings.iter().filter(|finding| finding.severity == Severity::Error);
    if plan.refusals.is_empty() && errors().next().is_none() {
        return Ok(findings);
    }
    let ids =
        BTreeSet::from_iter(errors().filter(|it| it.id.is_skippable()).map(|it| it.id.as_str()));
    let way_round = if ids.is_empty() {
        String::new()
    } else {
        format!(
            " If a check is wrong about your hosts: `--skip-check {}`.",
            Vec::from_iter(ids).join(",")
        )
    };
    Err(Failure { closing: Some(Closing::Unchanged { advice: way_round }), ..findings.into() })
}

pub async fn carry_out(
    project: &Project,
    output: &Output,
    fleet: Fleet,
    hosts: World,
    options: Options,
    consent: Consent,
) -> Outcome {
    conclude(project, output, fleet, hosts, options, consent.into(), &[]).await
}

/// Asks if there is anything to do, and apart from that before an add-on's data is deleted. Says whether it asked.
async fn agree(
    project: &Project,
    output: &Output,
    fleet: &Fleet,
    world: &World,
    first: &Plan,
    options: &mut Options,
    agreed: &mut Confirmed,
) -> Outcome<bool> {
    let (mut shown, consent) = (first.clone(), Consent { yes: false });
    agreed.addons = Some(addons::add_to_plan(fleet, world, options, &mut shown).await);
    if !shown.steps.is_empty() {
        agreed.ask(project, output, &shown).await?;
    }
    shown.findings.retain(|finding| finding.id == Id::AddonDataKept && output.can_ask());
    if !shown.findings.is_empty() {
        shown
            .findings
            .iter()
            .for_each(|finding| output.note(&format!("Also, {}.", finding.message)));
        let answer = output.confirm(consent, "Delete these, and all that they hold?").await;
        options.allow.addon_data_loss = answer.is_ok();
    }
    Ok(!shown.steps.is_empty() || !shown.findings.is_empty())
}

/// The cluster itself is whole by now, so a broken add-on holds nothing else up.
async fn with_addons(
    fleet: &mut Fleet,
    progress: &mut Progress,
    intent: Intent<'_>,
    mut ended: Ended,
    agreed: &mut Confirmed,
) -> Outcome<Ended> {
    let Intent { cluster, images, options } = intent;
    let report = addons::run(fleet, &ended.world, options, progress, agreed.addons.take()).await?;
    ended.performed += report.performed;
    let brings_network = cluster.network.backend == Backend::None && !cluster.addons.is_empty();
    // One may have brought the definitions of the Gateway API.
    if report.complete
        && (brings_network || cluster.workloads.ingress.is_some() && report.performed > 0)
    {
        let mut options = options.clone();
        options.expects_network = true;
        let hosts = fleet.observe_hosts().await;
        let (world, plan) = fleet.plan(Intent { options: &options, ..intent }, hosts).await;
        let rounds = Rounds::new(fleet, progress, options).within(agreed.approval.as_mut());
        let second = rounds.run(cluster, images, world, plan).await?;
        (ended.world, ended.performed) = (second.world, ended.performed + second.performed);
    }
    ended.findings.extend(report.findings);
    Ok(ended)
}

/// Whether the rounds have made every node match the file, and left no fault.
fn is_whole(intent: Intent, ended: &Ended) -> bool {
    let survey = Survey::new(intent, &ended.world);
    !intent.options.hold
        && survey.with_departing.nodes.iter().all(|node| survey.standing(node) == Standing::Active)
        && ended.findings.iter().all(|finding| finding.severity != Severity::Error)
}

/// Plans, asks, runs the rounds, and says how it went. `installed` have just got their OS.
async fn conclude(
    project: &Project,
    output: &Output,
    mut fleet: Fleet,
    hosts: World,
    options: Options,
    mut agreed: Confirmed,
    installed: &[String],
) -> Outcome {
    let (cluster, images) = (&project.cluster, project.images()?);
    let intent = Intent { cluster, images: &images, options: &options };
    let mut stopwatch = output.timed_from.map(Stopwatch::since);
    let mut lap = |what| stopwatch.iter_mut().for_each(|stopwatch| stopwatch.phase(what));
    lap(if installed.is_empty() { "connect, lock and observe" } else { "install the OS" });
    // Only a plain `apply` takes in the add-ons. The other commands bring steps of their own.
    let mut early = match options.addons {
        true => HeadStart::take(&fleet, &Survey::new(intent, &hosts)),
        false => HeadStart::default(),
    };
    let (mut world, mut first) = fleet.plan(intent, hosts).await;
    first.refusals.extend(crate::downloads::unavailable(&fleet.downloads, &world, &first).await);
    if !(first.steps.is_empty() && first.refusals.is_empty() && first.waits.is_empty()) {
        early.give_up().await;
    }
    let mut warnings = check(&fleet, intent, &world, &first).await?;
    if !options.hold {
        transcript::applies_file();
        if first.steps.is_empty() {
            transcript::plans_no_steps();
        }
        warnings.extend(superseded(&fleet, &first).await);
    }
    lap("plan and check");
    let installing = plan::newest_record(cluster, &world).is_none();
    let foreseen: Vec<Finding> =
        warnings.iter().chain(&first.notices).chain(&first.findings).cloned().collect();
    if !first.steps.is_empty() {
        output.findings(&foreseen);
    }
    let mut allowed = options.clone();
    if !agreed.is_asked
        && agree(project, output, &fleet, &world, &first, &mut allowed, &mut agreed).await?
    {
        // The question may have stood for a long time.
        let hosts = fleet.observe_hosts().await;
        (world, first) = fleet.plan(intent, hosts).await;
        lap("ask");
    }

    if !first.steps.is_empty() {
        transcript::add_plan(&crate::output::plan::describe(&first, false));
    }
    let mut progress = Progress::new(output, fleet.names());
    progress.stopwatch = stopwatch;
    let ended = Rounds::new(&mut fleet, &mut progress, options.clone())
        .within(agreed.approval.as_mut())
        .run(cluster, &images, world, first)
        .await;
    let is_whole = ended.as_ref().is_ok_and(|ended| is_whole(intent, ended));
    let ended = match ended {
        Ok(ended) if options.addons => {
            with_addons(
                &mut fleet,
                &mut progress,
                Intent { options: &allowed, ..intent },
                ended,
                &mut agreed,
            )
            .await
        }
        ended => ended,
    };
    installed
        .iter()
        .filter(|_| ended.is_ok())
        .for_each(|name| progress.stage(name, BootStage::Joined, "", true));
    let seconds = progress.seconds();
    drop(progress);
    if !ended.as_ref().is_ok_and(|it| it.performed == 0 && is_whole) {
        early.give_up().await;
    }
    let Ended { performed, mut findings, world } = ended?;
    if findings.iter().any(|finding| finding.severity == Severity::Error) {
        return Err(Failure::from(findings).closing(if is_whole {
            "The cluster itself is as the file has it."
        } else {
            "All else is done, but the cluster is not yet as the file has it."
        }));
    }
    output.findings(&findings);
    let survey = Survey::new(intent, &world);
    if performed > 0 && !options.hold {
        tools::provide(&fleet, &survey).await;
    }
    let status = status::assess(&survey);
    // Under `--only`, the other nodes may be known to be broken.
    if (status.healthy || options.only.is_empty()) && options.drain.is_empty() {
        let patience = if performed == 0 { Duration::ZERO } else { SETTLING };
        let waiting =
            health::at_work(&mut fleet, world, patience, early).await.map_err(|errors| {
                Failure::from(errors)
                    .closing("Every step is done, but the cluster does not do its job.")
            })?;
        output.findings(&waiting);
        findings.extend(waiting);
    }
    if output.is_json() {
        output.json_line(
            &json!({"event": "done", "seconds": seconds, "steps": performed, "findings": findings}),
        );
        return Ok(ExitCode::SUCCESS);
    }
    let work = match performed {
        0 => "Nothing to change.".to_owned(),
        steps => format!("Done: {} in {seconds:.1} s.", count(steps, "step")),
    };
    output.note(&format!("{work} {}", crate::output::status::headline(&status)));
    if !status.healthy {
        output.note("The cluster is not healthy: `ironkeel status` says why.");
    }
    status.backup.iter().for_each(|backup| output.note(&backup.line()));
    if installing {
        output.note("Next: `ironkeel verify`, and `ironkeel kubeconfig --merge`.");
    } else if !options.only.is_empty() && options.replace.is_empty() {
        output.note("Run `apply` without `--only` for the other nodes.");
    }
    Ok(ExitCode::SUCCESS)
}
