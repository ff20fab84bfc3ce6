//! Carries out one step, and explains its failure.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result};
use ironkeel_core::base::digest;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::cert::{Authority, Leaf};
use ironkeel_core::model::rollout::{HealthCheck, HealthGate};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::model::{Role, layout};
use ironkeel_core::observed::Facts;
use ironkeel_core::observed::kubeadm::Keys;
use ironkeel_core::plan::membership::recovery;
use ironkeel_core::plan::step::{Action, Adopt, Step};
use ironkeel_core::plan::{Intent, LogSource, Survey};
use ironkeel_core::render::spec::File;
use ironkeel_core::rules::exits;
use ironkeel_core::run::spread::Delivered;
use ironkeel_wire::protocol::request;

use crate::project::own_keys;
use crate::remote::delivery;
use crate::remote::fleet::Fleet;

const GATE_TRY: Duration = Duration::from_secs(60);

/// A delivery waits until `turn` is over, and has a receipt.
pub async fn perform(
    fleet: &Fleet,
    step: &Step,
    facts: &Facts,
    turn: impl Future,
) -> Result<Option<Delivered>> {
    match &step.action {
        Action::Deliver(artifact) => {
            delivery::deliver(fleet, &step.on, artifact, facts, turn).await.map(Some)
        }
        _ => instruct(fleet, step).await.map(|()| None),
    }
}

async fn instruct(fleet: &Fleet, step: &Step) -> Result<()> {
    let link = fleet.link(&step.on)?;
    match &step.action {
        // The keys cross this machine in memory only.
        Action::CreateKeys => {
            link.call(request::CreateKeys(own_keys::authorities(
                &fleet.project,
                &Authority::ALL,
                None,
            )?))
            .await
        }
        Action::PassHealthGate {
            gate: HealthGate { check: HealthCheck::Command(words), .. },
            before,
        } => run_health_gate(fleet, words, before.as_deref()).await,
        Action::Adopt(Adopt::TakeKeys(holders)) => {
            let mut keys = Keys::default();
            for holder in holders {
                let held = fleet.link(holder)?.call(request::ReadKubeadmKeys).await?;
                keys.authorities.extend(held.authorities);
                keys.service_account = keys.service_account.or(held.service_account);
                keys.encryption_config = keys.encryption_config.or(held.encryption_config);
            }
            link.call(request::AdoptKeys(Box::new(keys))).await
        }
        Action::SupplyKeys => {
            link.call(request::SupplyKeys(own_keys::secrets(&fleet.project))).await
        }
        Action::CopyKeys { from } => {
            link.call(request::WriteKeyring(Box::new(
                fleet.link(from)?.call(request::ReadKeyring).await?,
            )))
            .await
        }
        Action::Issue { signer, certs } => {
            let keys: BTreeMap<Leaf, String> =
                link.call(request::PublicKeys(certs.keys().copied().collect())).await?;
            let requests = certs.values().cloned().zip(keys.into_values()).collect();
            let signed: Vec<String> = fleet.link(signer)?.call(request::Sign(requests)).await?;
            link.call(request::InstallCerts(certs.keys().copied().zip(signed).collect())).await
        }

        action => {
            if let Action::WriteFiles(files)
            | Action::Start { files, .. }
            | Action::Restart { files, .. } = action
            {
                for file in
                    files.iter().filter(|file| layout::WORKER_SECRETS.contains(&file.path.as_str()))
                {
                    link.call(request::HoldSecret(
                        file.path.clone(),
                        secret_for(fleet, file).await?,
                    ))
                    .await?;
                }
            }
            fleet.perform(&step.on, action.clone()).await
        }
    }
}

/// One try, in the folder of the cluster's file.
async fn run_health_gate(fleet: &Fleet, words: &[String], before: Option<&str>) -> Result<()> {
    let (program, arguments) = words.split_first().context("it has no command")?;
    let path = if program.contains('/') { fleet.project.path(program) } else { program.into() };
    let mut command = tokio::process::Command::new(path);
    command
        .args(arguments)
        .current_dir(fleet.project.path("."))
        .env("IRONKEEL_NODE", before.unwrap_or_default());
    let output =
        tokio::time::timeout(GATE_TRY, command.stdin(Stdio::null()).kill_on_drop(true).output())
            .await;
    let output =
        output.ok().with_context(|| format!("it did not end in {} s", GATE_TRY.as_secs()))?;
    let output = output.with_context(|| format!("cannot run {program}"))?;
    if output.status.success() {
        return Ok(());
    }
    // It may call somebody's production.
    tokio::time::sleep(Duration::from_secs(2)).await;
    let said = String::from_utf8_lossy(if output.stderr.is_empty() {
        &output.stdout
    } else {
        &output.stderr
    });
    let last =
        said.trim_end().lines().last().map(|line| format!(": {line:.300}")).unwrap_or_default();
    anyhow::bail!("it ended with {}{last}", output.status)
}

/// From a controller's keyring, so that this operator need not have it.
async fn secret_for(fleet: &Fleet, file: &File) -> Result<Secret> {
    for node in fleet.project.cluster.with_role(Role::Controller) {
        let asked =
            async { fleet.link(&node.name)?.call(request::ReadSecret(file.path.clone())).await };
        if let Some(secret) =
            asked.await.ok().flatten().filter(|it| digest::of(it.expose()) == file.digest())
        {
            return Ok(secret);
        }
    }
    anyhow::bail!("no control plane node that answers has the content of {}", file.path)
}

pub async fn explain(fleet: &Fleet, step: &Step, error: &anyhow::Error) -> Finding {
    let place = step.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let mut finding = Finding::error(Id::StepFailed, format!("cannot {}{place}", step.summary))
        .cause(format!("{error:#}"));
    finding.node = step.node.clone();
    match &step.action {
        Action::Start { unit, .. } | Action::Restart { unit, .. } => {
            with_log(fleet, finding, &step.on, &LogSource::Unit(*unit), true).await
        }
        Action::CheckFlags { unit, .. } => {
            finding.fix(format!("correct `{}`", unit.flags_key().unwrap_or_default()))
        }
        Action::CheckCorefile { .. } => Finding {
            message: "the Corefile did not pass its check, so DNS stays as it is".to_owned(),
            ..finding.fix("correct the snippet, and run `apply` again")
        },
        Action::Patch(_) => finding.fix("fix that, and run the same command again"),
        Action::Deliver(_) if !fleet.is_connected(&step.on) => finding.fix(format!(
            "bring {} back, or set `maintenance: true` for it; then run the same command again",
            step.on
        )),
        Action::Deliver(_) => finding.fix(
            "check the version in the file, and its download or `artifacts.mirror`; \
             then run `apply` again",
        ),
        _ => finding,
    }
}

/// Adds what a unit on `node` says of its failure, or a pod's last lines through the API on `node`.
pub async fn with_log(
    fleet: &Fleet,
    mut finding: Finding,
    node: &str,
    source: &LogSource,
    exited: bool,
) -> Finding {
    let read = async {
        let link = fleet.link(node)?;
        match source {
            LogSource::Unit(unit) => link.call(request::Log { unit: *unit, exited }).await,
            LogSource::Pod { namespace, name } => {
                let asked = request::PodLog { namespace: namespace.clone(), name: name.clone() };
                Ok((link.call(asked).await?, Vec::new()))
            }
        }
    };
    let barriers;
    (finding.log, barriers) = read
        .await
        .unwrap_or_else(|error: anyhow::Error| (vec![format!("(no log: {error:#})")], Vec::new()));
    let LogSource::Unit(unit) = source else { return finding };
    let cluster = &fleet.project.cluster;
    let world = if *unit == Unit::Etcd { Some(fleet.observe_hosts().await) } else { None };
    let replacement =
        || Some(recovery::for_damaged_member(&Survey::new(Intent::of(cluster), &world?), node));
    exits::explain(finding, cluster, *unit, &barriers, replacement)
}
