//! `certs rotate`: begins a rotation unless one has begun, and runs the rounds that lead it on.

use std::collections::BTreeSet;

use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::Role;
use ironkeel_core::observed::World;
use ironkeel_core::observed::pods::CredentialPod;
use ironkeel_core::plan::{Allow, Intent, Options, Survey, rotation};
use ironkeel_core::state::rotation::{Phase, Target};
use ironkeel_wire::protocol::request;

use crate::cli::{Consent, Pause, Rotate, Rotated};
use crate::engine::{connect, converge};
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::{Project, own_keys};
use crate::remote::fleet::Fleet;

const ALONE: &str = "With one control plane node, the API is down for some seconds at each restart. For up to a minute afterwards, new pods may wait and Nodes may show NotReady.";

fn targets(what: Rotated) -> BTreeSet<Target> {
    match what {
        Rotated::ClusterCa => [Target::ClusterCa].into(),
        Rotated::EtcdCa => [Target::EtcdCa].into(),
        Rotated::FrontProxyCa => [Target::FrontProxyCa].into(),
        Rotated::ServiceAccount => [Target::ServiceAccount].into(),
        Rotated::EncryptionKey => [Target::EncryptionKey].into(),
        Rotated::All => Target::ALL.into(),
    }
}

pub async fn run(project: &Project, output: &Output, wish: &Rotate) -> Outcome {
    let (mut fleet, hosts) = connect::begin_installed(project, "certs rotate").await?;
    let (targets, images, mut options) = (targets(wish.what), project.images()?, Options::new());
    options.allow = Allow { stale_pods: wish.allow_stale_pods, ..wish.losses.into() };
    let intent = Intent { cluster: &project.cluster, images: &images, options: &options };
    let (world, plan) = fleet.plan(intent, hosts).await;
    if !plan.refusals.is_empty() {
        return Err(Failure::from(plan.refusals).unchanged());
    }
    let survey = Survey::new(intent, &world);
    let (holder, keys) = survey.keyring.ok_or_else(|| survey.not_installed())?;
    let refuse = |finding| Failure::from(finding).unchanged();
    if let Some(finding) = ironkeel_core::plan::membership::adoption::unfinished(&survey) {
        return Err(refuse(finding));
    }
    let question = format!("Do this to {}?", project.cluster.name);
    match &keys.rotation {
        Some(progress) if progress.targets != targets => {
            let message = format!("a rotation of {} is under way", list(&progress.targets));
            let fix = format!("finish it with `{}`", progress.command());
            return Err(refuse(Finding::error(Id::RotationUnfinished, message).fix(fix)));
        }
        Some(progress) => {
            output.note(&format!(
                "Going on with the rotation, which is in the phase `{}`.",
                progress.phase
            ));
            output.confirm(wish.consent, &question).await?;
        }
        None => {
            let authorities =
                Vec::from_iter(targets.iter().filter_map(|target| target.authority()));
            let own = own_keys::authorities(project, &authorities, Some(keys)).map_err(refuse)?;
            judge_pods(&fleet, &world, &targets, options.allow).await?;
            output.note(&rotation::describe(&targets));
            if keys.adoption.is_some() {
                output.note("After it, `adopt --undo` is no longer possible.");
            }
            if project.cluster.with_role(Role::Controller).count() == 1 {
                output.note(ALONE);
            }
            if !plan.steps.is_empty() {
                output.note(&format!(
                    "It also does what `apply` would:\n{}",
                    crate::output::plan::describe(&plan, false)
                ));
            }
            output.confirm(wish.consent, &question).await?;
            fleet
                .link(holder)?
                .call(request::BeginRotation { targets: targets.clone(), own })
                .await?;
        }
    }

    options.rotate_through = Some(match wish.pause_after {
        Some(Pause::Trust) => Phase::Trust,
        Some(Pause::Switch) => Phase::Switch,
        None => Phase::Drop,
    });
    let hosts = fleet.observe_hosts().await;
    let ended =
        converge::carry_out(project, output, fleet, hosts, options, Consent { yes: true }).await;
    let unfinished = "The rotation is not finished. The same command goes on with it.";
    let status = ended.map_err(|failure| failure.closing(unfinished))?;
    output.note(&advice(&targets, wish.pause_after.is_some()));
    Ok(status)
}

/// Before anything begins, so that nobody is left in the middle with a choice to make.
async fn judge_pods(
    fleet: &Fleet,
    world: &World,
    targets: &BTreeSet<Target>,
    allow: Allow,
) -> Outcome<()> {
    let Some(host) =
        world.api_host().filter(|_| targets.iter().any(|it| it.pods_restart_in().is_some()))
    else {
        return Ok(());
    };
    let holders: Vec<CredentialPod> = fleet.link(host)?.call(request::CredentialPods).await?;
    match rotation::precious_pods(&holders, allow) {
        Some(finding) if finding.severity == Severity::Error => {
            Err(Failure::from(finding).unchanged())
        }
        _ => Ok(()),
    }
}

fn advice(targets: &BTreeSet<Target>, paused: bool) -> String {
    let has = |target| targets.contains(&target);
    let lines = [
        (paused, "Paused: old and new credentials both work."),
        (
            paused && has(Target::ClusterCa),
            "Replace every kubeconfig now, with `ironkeel kubeconfig`: one from now on works to the end and after it.",
        ),
        (paused, "Then run this again without `--pause-after`."),
        (!paused, "The old keys are refused everywhere."),
        (
            !paused && has(Target::ClusterCa),
            "Fetch a new kubeconfig with `ironkeel kubeconfig --merge`, unless you did at a pause.",
        ),
        (
            !paused && has(Target::ServiceAccount),
            "Tokens that were copied out of the cluster must be fetched again.",
        ),
        (!paused, "Make a new backup: the older ones hold the old keys."),
    ];
    Vec::from_iter(lines.into_iter().filter(|(holds, _)| *holds).map(|(_, line)| line)).join("\n")
}
