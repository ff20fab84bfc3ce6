//! `backup verify`: a trial restore, which also tries the archive's keys.

use std::path::Path;
use std::process::ExitCode;

use ironkeel_core::base::text::{count, date};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::Node;
use ironkeel_core::model::artifact::Program;
use ironkeel_core::plan::{Intent, Survey, restore};
use serde_json::json;

use crate::cli::Identities;
use crate::engine::connect;
use crate::engine::snapshots::{self, trial};
use crate::failure::{Failure, Outcome};
use crate::output::{Output, table};
use crate::project::Project;

pub async fn run(
    project: &Project,
    output: &Output,
    path: &Path,
    identities: &Identities,
    on: Option<String>,
) -> Outcome {
    let mut archive = snapshots::open(project, path, identities).await?;
    let manifest = archive.contents.manifest.clone();
    let (fleet, world) = connect::begin(project, "backup verify").await?;
    connect::known(project, &world, &on)?;
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    restore::foreign(&survey, &archive.contents.record).map_or(Ok(()), Err)?;
    // A snapshot is as secret as etcd's own disk.
    if let Some(node) =
        on.as_ref().and_then(|on| project.cluster.node(on)).filter(|node| !restore::is_target(node))
    {
        let finding = Finding::error(
            Id::Failed,
            format!("{} is only a worker, and must not see etcd's data", node.name),
        );
        return Err(Failure::usage(
            finding.fix("name a control plane node or an etcd member, or leave out `--on`"),
        ));
    }
    let is_named = |node: &&Node| on.as_ref().map_or(!node.maintenance, |on| *on == node.name);
    let Some(node) = trial::host(project.cluster.nodes.iter().filter(is_named), &world) else {
        let mut findings =
            Vec::from_iter(world.hosts.values().filter_map(|host| host.clone().err()));
        let message = "the archive is whole, and a trial restore needs a control plane node or etcd member that answers";
        findings.push(Finding::error(Id::Unreachable, message));
        return Err(findings.into());
    };
    let etcd = Program::Etcd.of(&manifest.versions);
    let (inventory, closed) = trial::run(&fleet, &world, node, etcd, &mut archive).await?;
    if !closed.is_empty() {
        return Err(trial::keys_wrong(closed.join("; ")).into());
    }
    let proof = match inventory.secrets_by_key.len() {
        0 => "",
        _ => " Each key that they need has decrypted one.",
    };
    let members = Vec::from_iter(archive.contents.record.members.keys());
    output.result(&json!({"file": path, "node": node, "manifest": manifest, "members": members, "inventory": inventory}), || {
        let mut rows = vec![table::heading(&["RESOURCE", "OBJECTS"])];
        rows.extend(inventory.objects.iter().map(|(resource, objects)| vec![resource.clone(), objects.to_string()]));
        format!(
            "{}\n{} restores, as tried on {node}. It holds {} ({}) as of {}:\nKubernetes {}, revision {}, {}, {}.{proof}",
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
