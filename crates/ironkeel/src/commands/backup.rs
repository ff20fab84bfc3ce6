//! `backup create`, `backup verify` and `backup list`.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use futures_util::future::join_all;
use ironkeel_agent::archive::{Contents, Lock, Packer};
use ironkeel_agent::protocol::{Request, Staging};
use ironkeel_core::artifact::Program;
use ironkeel_core::backup::{self, Inventory, Manifest, Stored};
use ironkeel_core::finding::{Finding, count, date, list as join, size, span};
use ironkeel_core::model::Role;
use ironkeel_core::observation::Observation;
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::unit::Unit;
use ironkeel_core::{layout, restore};
use serde_json::json;

use super::apply;
use crate::cli::Identities;
use crate::courier;
use crate::failure::{Failure, Outcome};
use crate::files;
use crate::fleet::Fleet;
use crate::output::{Output, table};
use crate::project::Project;
use crate::snapshots::{self, Source};

fn lock(project: &Project, named: &[String]) -> Outcome<Lock> {
    match (named, snapshots::passphrase(), &project.cluster.backup.recipients[..]) {
        ([], Some(passphrase), _) => Ok(Lock::passphrase(&passphrase)),
        ([], None, []) => {
            let finding = Finding::error(
                "no-backup-key",
                "a backup holds the cluster's keys, and must be encrypted",
            );
            let fix = "set IRONKEEL_BACKUP_PASSPHRASE, or give a public key of age with `--recipient` or in `backup.recipients`";
            Err(Failure::usage(finding.cause("there is no passphrase and no recipient").fix(fix)))
        }
        ([], None, keys) | (keys, ..) => Lock::recipients(keys).map_err(|error| {
            let finding = Finding::error("no-backup-key", "a recipient is not a public key of age")
                .cause(error.to_string());
            Failure::usage(
                finding.fix(
                    "give the line that `age-keygen -y KEY_FILE` prints, which begins with age1",
                ),
            )
        }),
    }
}

/// Lowest for a member that is up to date and has least to do.
fn burden(found: &Observation) -> u8 {
    match &found.etcd {
        Some(view) if view.leader != 0 => u8::from(view.id == view.leader),
        Some(_) => 2,
        None => 3,
    }
}

pub async fn create(
    project: &Project,
    output: &Output,
    path: &Path,
    recipients: &[String],
) -> Outcome {
    let lock = lock(project, recipients)?;
    files::require_absent(path, "choose another name: a backup never replaces one")?;
    let file = files::beside(path)?;
    // Returning removes the unfinished file.
    let manifest = tokio::select! {
        written = write(project, output, &lock, &file) => written?,
        _ = tokio::signal::ctrl_c() => return Err(Finding::error("interrupted", "interrupted").into()),
    };
    let bytes = file.as_file().metadata().map_err(anyhow::Error::from)?.len();
    files::keep_new(file, path)?;
    output.result(&json!({"file": path, "bytes": bytes, "manifest": manifest}), || {
        format!(
            "Wrote {} ({}): {} at revision {}, from {}.",
            path.display(),
            size(bytes),
            manifest.cluster,
            manifest.snapshot.revision,
            manifest.node
        )
    });
    Ok(ExitCode::SUCCESS)
}

/// Under the lock, so that no rotation comes between the keys and the data.
async fn write(
    project: &Project,
    output: &Output,
    lock: &Lock,
    file: &tempfile::NamedTempFile,
) -> Outcome<Manifest> {
    let (fleet, world) = apply::begin_installed(project, "backup create").await?;
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    let record = survey.record.ok_or_else(|| survey.not_installed())?;
    let voters = survey.actual.nodes.iter().filter(|node| survey.is_voter(node));
    let members = voters.filter_map(|node| Some((burden(survey.intact(node)?), &node.name)));
    // A controller reaches an external etcd as its API server does.
    let external = survey.keepers().filter(|_| project.cluster.site.etcd.is_some());
    let external = external
        .map(|(node, found)| (u8::from(found.health(Unit::KubeApiserver).is_err()), &node.name));
    let Some((burden @ ..=2, node)) = members.chain(external).min() else {
        return Err(Finding::error("etcd-no-quorum", "no etcd member answers")
            .fix("see `ironkeel doctor`")
            .into());
    };
    if burden == 2 {
        output.findings(&[Finding::warning(
            "etcd-no-quorum",
            format!("etcd on {node} has no leader, so it may lack the last writes"),
        )]);
    }
    let (link, taken) = (fleet.link(node)?, ironkeel_agent::now());
    let keyring = fleet.link(survey.key_holder())?.call(Request::ReadKeyring).await?;
    let manifest = Manifest {
        format: backup::FORMAT,
        cluster: record.name.clone(),
        cluster_id: record.cluster_id.clone(),
        taken,
        node: node.clone(),
        versions: record.versions,
        snapshot: link.call(Request::OpenSnapshot(None)).await?,
    };
    let folder = file.path().parent().unwrap_or(file.path());
    let place = folder.display().to_string();
    snapshots::no_room(&place, ironkeel_agent::room(folder)?, manifest.snapshot.bytes)
        .map_or(Ok(()), Err)?;

    let contents =
        Contents { manifest, config: project.source.clone(), record: record.clone(), keyring };
    let unwritable = || format!("cannot write into {place}");
    let (mut packer, mut source) = (
        Packer::new(file.as_file(), lock, &contents).with_context(unwritable)?,
        Source::Node(link),
    );
    while let piece @ [_, ..] = &source.next().await?[..] {
        packer.add(piece).with_context(unwritable)?;
    }
    packer.finish()?;
    Ok(contents.manifest)
}

pub async fn verify(
    project: &Project,
    output: &Output,
    path: &Path,
    identities: &Identities,
    on: Option<String>,
) -> Outcome {
    let mut archive = snapshots::open(path, identities)?;
    let manifest = archive.contents.manifest.clone();
    let (fleet, world) = apply::begin(project, "backup verify").await?;
    apply::known(project, &world, &on)?;
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    restore::foreign(&survey, &archive.contents.record).map_or(Ok(()), Err)?;
    // A snapshot is as secret as etcd's own disk.
    if let Some(node) =
        on.as_ref().and_then(|on| project.cluster.node(on)).filter(|node| !restore::is_target(node))
    {
        let finding = Finding::error(
            "failed",
            format!("{} is only a worker, and must not see etcd's data", node.name),
        );
        return Err(Failure::usage(
            finding.fix("name a controller or an etcd member, or leave out `--on`"),
        ));
    }
    let fit = survey.seen().filter(|(node, _)| {
        restore::is_target(node) && on.as_ref().map_or(!node.maintenance, |on| *on == node.name)
    });
    let Some((node, _)) = fit.min_by_key(|(node, found)| (!node.is(Role::Etcd), burden(found)))
    else {
        let mut findings =
            Vec::from_iter(world.hosts.values().filter_map(|host| host.clone().err()));
        let message = "the archive is whole, and a trial restore needs a controller or etcd member that answers";
        findings.push(Finding::error("unreachable", message));
        return Err(findings.into());
    };
    let (node, etcd) = (node.name.as_str(), Program::Etcd.of(&manifest.versions));
    snapshots::require_room(
        &fleet,
        node,
        layout::SCRATCH,
        restore::room_needed(manifest.snapshot.bytes),
    )
    .await?;
    courier::provide(&fleet, &world, &[node], etcd).await?;
    let source = Source::Archive(Box::new(archive.snapshot()?));
    snapshots::stage(&fleet, vec![(node, Staging { etcd, seat: None })], source).await?;
    let inspected = fleet.link(node)?.call::<Inventory>(Request::Inspect(etcd)).await;
    fleet.link(node)?.call::<()>(Request::Discard).await?;
    let inventory = inspected?;

    let keys = &archive.contents.keyring.encryption_keys;
    let lost = join(
        inventory.secrets_by_key.keys().filter(|name| keys.iter().all(|key| key.name != **name)),
    );
    if !lost.is_empty() {
        let finding = Finding::error(
            "backup-unreadable",
            format!("Secrets in {} need keys that it lacks: {lost}", path.display()),
        );
        return Err(finding.fix("make a new backup").into());
    }
    let members = Vec::from_iter(archive.contents.record.members.keys());
    output.result(&json!({"file": path, "node": node, "manifest": manifest, "members": members, "inventory": inventory}), || {
        let mut rows = vec![table::heading(&["RESOURCE", "OBJECTS"])];
        rows.extend(inventory.objects.iter().map(|(resource, objects)| vec![resource.clone(), objects.to_string()]));
        format!(
            "{}\n{} restores, as tried on {node}. It holds {} ({}) as of {}:\nKubernetes {}, revision {}, {}, {}. It has every key that they need.",
            table::render(&rows),
            path.display(),
            manifest.cluster,
            count(members.len(), "node"),
            date(manifest.taken),
            manifest.versions.kubernetes,
            inventory.revision,
            count(inventory.objects.values().sum::<u64>() as usize, "object"),
            count(inventory.secrets_by_key.values().sum::<u64>() as usize, "Secret"),
        )
    });
    Ok(ExitCode::SUCCESS)
}

pub async fn list(project: &Project, output: &Output) -> Outcome {
    if project.cluster.backup.schedule.is_none() {
        let finding = Finding::error("no-schedule", "the file schedules no backups");
        return Err(finding
            .fix("set `backup.folder` or `backup.s3`, and run `ironkeel apply`")
            .into());
    }
    let (mut fleet, controllers) =
        (Fleet::new(project), Vec::from_iter(project.cluster.with_role(Role::Controller).cloned()));
    fleet.add(&controllers).await;
    type Listing = Vec<(String, Result<Vec<Stored>, String>)>;
    let answers = join_all(fleet.names().map(async |name| {
        fleet
            .link(name)?
            .call::<Listing>(Request::Backups(ironkeel_agent::protocol::BackupRequest::List))
            .await
    }))
    .await;
    let (mut all, mut findings) = (BTreeSet::new(), Vec::new());
    for (name, answer) in fleet.names().zip(answers) {
        let places = answer.map_err(|error| findings.extend(Failure::from(error).findings));
        for (place, listed) in places.unwrap_or_default() {
            let failed = |why| {
                Finding::error("backup-failing", format!("{name} cannot list {place}"))
                    .on(name)
                    .cause(why)
            };
            let listed = listed.map_err(|why| findings.push(failed(why)));
            all.extend(
                listed.unwrap_or_default().into_iter().map(|stored| (stored, place.clone())),
            );
        }
    }
    let entry = |(stored, place): &(Stored, String)| json!({"taken": stored.taken, "node": stored.node, "bytes": stored.bytes, "location": format!("{place}{}", stored.name)});
    output.result(
        &json!({"backups": Vec::from_iter(all.iter().map(entry)), "findings": findings}),
        || {
            let mut rows = vec![table::heading(&["AGE", "NODE", "SIZE", "LOCATION"])];
            rows.extend(all.iter().map(|(stored, place)| {
                vec![
                    span(ironkeel_agent::now() - stored.taken),
                    stored.node.clone(),
                    size(stored.bytes),
                    format!("{place}{}", stored.name),
                ]
            }));
            if all.is_empty() {
                "No scheduled backup was found.".to_owned()
            } else {
                table::render(&rows)
            }
        },
    );
    output.findings(&findings);
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub async fn run(
    project: &Project,
    output: &Output,
    command: crate::cli::BackupCommand,
) -> Outcome {
    use crate::cli::BackupCommand;
    match command {
        BackupCommand::Create { file, recipient } => {
            create(project, output, &file, &recipient).await
        }
        BackupCommand::Verify { file, identities, on } => {
            verify(project, output, &file, &identities, on).await
        }
        BackupCommand::List => list(project, output).await,
    }
}
