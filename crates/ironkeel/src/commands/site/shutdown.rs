//! `shutdown`: a backup, the pods, the workers, and last the controllers. It can be run again if it is cut short.

use std::collections::BTreeSet;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironkeel_core::base::text::{count, list};
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::{Node, Role};
use ironkeel_core::observed::pods::{Cordon, EvictablePod};
use ironkeel_core::plan::rollout::titles;
use ironkeel_core::plan::step::Action;
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_wire::protocol::request;
use serde_json::json;

use crate::cli::Consent;
use crate::engine::connect;
use crate::engine::history::recorder::Recorder;
use crate::engine::provision::with_switch;
use crate::failure::{FAILED, Failure, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;

/// For a host to go off, once it has been told to.
const PATIENCE: Duration = Duration::from_secs(600);
/// Within the deadline of the request.
const LONGEST_POD_STOP_SECONDS: u64 = 3000;
const CORDONS_AT_ONCE: usize = 16;

/// What is known of a host in the end: its BMC says `off`, or it has none and is `silent`.
type Power = Result<&'static str, Finding>;

pub async fn run(
    project: &Project,
    output: &Output,
    allow_no_backup: bool,
    consent: Consent,
    recorder: &Recorder<'_>,
) -> Outcome {
    let (mut fleet, hosts) = connect::begin_installed(project, "shutdown").await?;
    fleet.ask_for_detail();
    let world = fleet.with_api(hosts).await;
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    let members =
        Vec::from_iter(survey.with_departing.nodes.iter().filter(|it| survey.member(it).is_some()));
    let (up, away): (Vec<&Node>, Vec<&Node>) =
        members.iter().partition(|it| survey.intact(it).is_some());
    output.note(&warning(&survey, &up, &away));
    output
        .confirm_by_name(consent, "Type the cluster's name to shut it down:", &project.cluster.name)
        .await?;
    let say = |text: String| {
        tracing::info!("{text}");
        output.note(&text);
    };

    let mut findings = Vec::new();
    let backup = match back_up(&fleet, &survey).await {
        Ok(made) => made.inspect(|name| say(format!("Made the local backup {name}."))),
        Err(error) => {
            let finding =
                Finding::error(Id::StepFailed, "cannot make a backup").cause(format!("{error:#}"));
            if !allow_no_backup {
                return Err(Failure::from(
                    finding.fix("see `ironkeel doctor`, or go on with `--allow-no-backup`"),
                )
                .unchanged());
            }
            findings.push(Finding { severity: Severity::Warning, ..finding });
            None
        }
    };
    output.note("If this is cut short, run it again, or undo it with `ironkeel start`.");
    say("Cordoning the nodes, and stopping the pods.".to_owned());
    if let Err(error) = stop_pods(&fleet, &survey, &up).await {
        let finding =
            Finding::warning(Id::PodsNotStopped, "pods were left for their kubelets to stop");
        findings.push(finding.cause(format!("{error:#}")));
    }

    let (last, workers): (Vec<&Node>, Vec<&Node>) =
        up.iter().partition(|it| it.is(Role::Controller) || it.is(Role::Etcd));
    let mut states = Vec::new();
    for (nodes, is_last) in
        [(workers, false), (last, true)].into_iter().filter(|(nodes, _)| !nodes.is_empty())
    {
        say(format!("Powering off {}.", list(nodes.iter().map(|it| &it.name))));
        if is_last {
            recorder.end(&Ok(ExitCode::SUCCESS)).await;
        }
        let ended = join_all(nodes.iter().map(|node| power_off(&fleet, node))).await;
        states.extend(nodes.into_iter().zip(ended));
    }
    for node in away {
        states.push((node, of_absent(&fleet, &survey, node).await));
    }
    findings.extend(states.iter().filter_map(|(_, power)| power.clone().err()));
    output.findings(&findings);
    let nodes = Vec::from_iter(
        states.iter().map(|(node, power)| (&node.name, *power.as_ref().unwrap_or(&"unknown"))),
    );
    let value =
        Vec::from_iter(nodes.iter().map(|(name, power)| json!({"name": name, "power": power})));
    output.result(&json!({"backup": backup, "nodes": value, "findings": findings}), || {
        let words =
            |power| if power == "silent" { "shut down, and no longer answers" } else { power };
        nodes.iter().map(|(name, power)| format!("{name}  {}\n", words(power))).collect()
    });
    output.note("`ironkeel start` brings the cluster back.");
    Ok(if states.iter().all(|(_, power)| power.is_ok()) {
        ExitCode::SUCCESS
    } else {
        ExitCode::from(FAILED)
    })
}

fn warning(survey: &Survey, up: &[&Node], away: &[&Node]) -> String {
    let mut lines = vec![format!(
        "This stops every pod of {}, and powers off {}.",
        survey.cluster.name,
        count(up.len(), "host")
    )];
    let pods = survey.world.api.as_ref().ok().and_then(|api| api.evictable_pods.as_ref());
    let those = |test: fn(&&EvictablePod) -> bool| {
        titles(&Vec::from_iter(pods.into_iter().flatten().filter(test)))
    };
    let remarks = [
        ("Nothing will make these pods again", those(|pod| pod.bare)),
        ("These lose their emptyDir data", those(|pod| pod.has_empty_dir)),
        (
            "These do not answer as members, and stay as they are",
            list(away.iter().map(|it| &it.name)),
        ),
        (
            "These have no `bmc`, and must be switched on by hand",
            list(
                up.iter()
                    .map(|it| &it.name)
                    .filter(|it| !survey.cluster.boot.bmcs.contains_key(*it)),
            ),
        ),
    ];
    lines.extend(
        remarks
            .iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(what, names)| format!("{what}: {names}.")),
    );
    lines.join("\n")
}

/// On every controller, since any disk may not come back. One is enough. An external etcd is not Ironkeel's to back up.
async fn back_up(fleet: &Fleet, survey: &Survey<'_>) -> Result<Option<String>> {
    if survey.cluster.external_etcd.is_some() {
        return Ok(None);
    }
    let each = survey
        .keepers()
        .map(async |(node, _)| fleet.link(&node.name)?.call(request::BackUpNow).await);
    join_all(each)
        .await
        .into_iter()
        .reduce(Result::or)
        .context("no control plane node answers")?
        .map(Some)
}

/// With every node cordoned first, the pods' successors wait unscheduled for `start`.
async fn stop_pods(fleet: &Fleet, survey: &Survey<'_>, up: &[&Node]) -> Result<()> {
    let (api, host) =
        (survey.world.api.as_ref().map_err(|why| anyhow::anyhow!("{why}"))?, survey.api_host());
    let open = api
        .nodes
        .iter()
        .filter(|(_, view)| matches!(view.cordon, None | Some(Cordon::Change | Cordon::Reboot)));
    let cordon = async |name: &String| {
        let attempt = || {
            fleet.perform(
                host,
                Action::Cordon { name: name.clone(), cordon: Some(Cordon::Shutdown) },
            )
        };
        // Its kubelet may write at the same moment.
        if attempt().await.is_ok() { Ok(()) } else { attempt().await }
    };
    let members =
        open.map(|(name, _)| name).filter(|name| survey.with_departing.node(name).is_some());
    stream::iter(members).map(cordon).buffer_unordered(CORDONS_AT_ONCE).try_collect::<()>().await?;
    let nodes = BTreeSet::from_iter(up.iter().map(|it| it.name.clone()));
    let seconds = survey.cluster.rollout.drain_seconds.min(LONGEST_POD_STOP_SECONDS);
    let left = fleet.link(host)?.call(request::StopPods { nodes, seconds }).await?;
    anyhow::ensure!(left.is_empty(), "after {seconds} s, these had not ended: {}", list(left));
    Ok(())
}

async fn power_off(fleet: &Fleet, node: &Node) -> Power {
    let (name, started) = (&node.name, Instant::now());
    let still_on = |cause: String| {
        Finding::error(Id::StillOn, format!("{name} is not known to be off"))
            .on(name)
            .cause(cause)
            .fix("look at its console")
    };
    fleet.probe(name, request::PowerOff).await.map_err(still_on)?;
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let why = match is_off(fleet, node).await {
            Ok(power) => return Ok(power),
            Err(why) => why,
        };
        if started.elapsed() > PATIENCE {
            return Err(still_on(format!("after {} s, {why}", PATIENCE.as_secs())));
        }
    }
}

/// sshd ends early in a shutdown, and for as long as the kernel runs it refuses the connection.
async fn is_off(fleet: &Fleet, node: &Node) -> Result<&'static str, String> {
    if fleet.is_connected(&node.name) {
        return Err("it still runs".to_owned());
    } else if fleet.project.cluster.boot.bmcs.contains_key(&node.name)
        && let Ok(is_on) =
            with_switch(&fleet.project, &node.name, async |switch| switch.is_on().await).await
    {
        return if is_on { Err("its BMC says that it is on".to_owned()) } else { Ok("off") };
    }
    match fleet.dialer.dial(&node.name, &node.ssh).await {
        Err(it) if it.id == Id::Unreachable && !fleet.dialer.was_refused(&node.name) => {
            Ok("silent")
        }
        _ => Err("it still answers on the network".to_owned()),
    }
}

/// Silence counts only for a node that an earlier `shutdown` has cordoned.
async fn of_absent(fleet: &Fleet, survey: &Survey<'_>, node: &Node) -> Power {
    let was_shut_down =
        survey.view(&node.name).is_some_and(|it| it.cordon == Some(Cordon::Shutdown));
    match is_off(fleet, node).await {
        Ok(power) if power == "off" || was_shut_down => Ok(power),
        _ => Err(Finding::error(Id::StillOn, format!("{} is not known to be off", node.name))
            .on(&node.name)
            .cause("it did not answer as a member, so it was not told to shut down")
            .fix("look at its console")),
    }
}
