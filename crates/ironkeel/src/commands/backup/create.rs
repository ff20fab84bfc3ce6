//! `backup create`: streams a snapshot from a member, and encrypts it here.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use ironkeel_core::base::text::{list, size};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::World;
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::state::backup::{self, ArchiveManifest, SecretSample};
use ironkeel_wire::archive::{Contents, Encryption, Packer, check_pairs, try_keys};
use ironkeel_wire::protocol::request;
use serde_json::json;
use tempfile::NamedTempFile;

use super::{draft, keep, keys, require_room};
use crate::engine::connect;
use crate::engine::history::History;
use crate::engine::snapshots::Source;
use crate::engine::snapshots::stored::note_copy;
use crate::engine::snapshots::trial::burden;
use crate::failure::Outcome;
use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;

pub async fn run(
    project: &Project,
    output: &Output,
    path: &Path,
    recipients: &[String],
) -> Outcome {
    let (lock, file) = (keys::lock(project, recipients)?, draft(path)?);
    // Under the lock, so that no rotation comes between the keys and the data.
    let (fleet, world) = connect::begin_installed(project, "backup create").await?;
    let manifest = write(&fleet, &world, output, &lock, &file).await?;
    let bytes = keep(file, path)?;
    note_copy(&fleet, &world, manifest.taken).await;
    let holders = list(
        world.all_seen().filter(|(_, it)| it.facts.volume_folder.is_some()).map(|(name, _)| name),
    );
    if !holders.is_empty() {
        output.note(&format!("The data of the local volumes on {holders} is not in this backup."));
    }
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

async fn write(
    fleet: &Fleet,
    world: &World,
    output: &Output,
    lock: &Encryption,
    file: &NamedTempFile,
) -> Outcome<ArchiveManifest> {
    let project = &fleet.project;
    let survey = Survey::new(Intent::of(&project.cluster), world);
    let record = survey.record.ok_or_else(|| survey.not_installed())?;
    let members =
        survey.voters().filter_map(|node| Some((burden(survey.intact(node)?), &node.name)));
    // A controller reaches an external etcd as its API server does.
    let external = survey.keepers().filter(|_| project.cluster.external_etcd.is_some());
    let external = external
        .map(|(node, found)| (u8::from(found.health(Unit::KubeApiserver).is_err()), &node.name));
    let Some((burden @ ..=2, node)) = members.chain(external).min() else {
        return Err(Finding::error(Id::EtcdNoQuorum, "no etcd member answers")
            .fix("see `ironkeel doctor`")
            .into());
    };
    if burden == 2 {
        output.findings(&[Finding::warning(
            Id::EtcdNoQuorum,
            format!("etcd on {node} has no leader, so it may lack the last writes"),
        )]);
    }
    let (link, taken) = (fleet.link(node)?, ironkeel_wire::system::now());
    let keyring = fleet.link(survey.key_holder())?.call(request::ReadKeyring).await?;
    let samples = request::SecretSamples { external: project.cluster.external_etcd.is_some() };
    let samples: Vec<SecretSample> = link.call(samples).await?;
    let closed = check_pairs(&keyring).and_then(|()| try_keys(&keyring, &samples));
    let closed = closed.map_err(|error| {
        let message = format!("the keys on {} would not restore this cluster", survey.key_holder());
        Finding::error(Id::BackupKeysWrong, message)
            .cause(error.to_string())
            .fix("see `ironkeel doctor`, and keep the older backups")
    })?;
    if !closed.is_empty() {
        let message = "the cluster holds a Secret that its keys do not decrypt";
        output.findings(&[Finding::warning(Id::BackupKeysWrong, message).cause(closed.join("; "))]);
    }
    let manifest = ArchiveManifest {
        format: backup::FORMAT,
        cluster: record.name.clone(),
        cluster_id: record.cluster_id.clone(),
        taken,
        node: node.clone(),
        versions: record.versions,
        snapshot: link.call(request::OpenSnapshot(None)).await?,
    };
    let history = History::of(fleet).await.all().await;
    let contents = Contents {
        manifest,
        config: project.standalone(),
        record: record.clone(),
        keyring,
        history,
    };
    pack(file, lock, &contents, Source::Node(link)).await?;
    Ok(contents.manifest)
}

pub async fn pack(
    file: &NamedTempFile,
    lock: &Encryption,
    contents: &Contents,
    mut snapshot: Source<'_>,
) -> Outcome<()> {
    require_room(file, contents.manifest.snapshot.bytes)?;
    let unwritable = || format!("cannot write {}", file.path().display());
    let begun = lock.wrap(file.as_file()).and_then(|output| Packer::new(output, contents));
    let mut packer = begun.with_context(unwritable)?;
    while let piece @ [_, ..] = &snapshot.next().await?[..] {
        packer.add(piece).with_context(unwritable)?;
    }
    packer.finish()?.finish().with_context(unwritable)?;
    Ok(())
}
