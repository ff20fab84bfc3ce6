//! `reset`: says what it will destroy, asks, and takes the cluster off its hosts.

use std::collections::BTreeSet;
use std::process::ExitCode;

use futures_util::future::join_all;
use ironkeel_core::base::text::{count, list};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_wire::protocol::request;
use serde_json::json;

use crate::cli::Consent;
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;

pub async fn run(project: &Project, output: &Output, consent: Consent) -> Outcome {
    let cluster = &project.cluster;
    let mut fleet = Fleet::connect(project).await;
    fleet.lock("reset").await.map_err(|finding| Failure::from(finding).unchanged())?;
    let world = fleet.observe_hosts().await;
    let survey = Survey::new(Intent::of(cluster), &world);

    let refusals = survey.reset_refusals();
    if !refusals.is_empty() {
        return Err(Failure::from(refusals).closing(
            "Nothing was changed. To reset the others, take these hosts out of the file.",
        ));
    }
    if survey.cluster_id.is_some() || !survey.without_state().is_empty() {
        output.note(&warning(&survey));
        output
            .confirm_by_name(consent, "Type the cluster's name to destroy it:", &cluster.name)
            .await?;
    }
    let reset = async |name: &str| fleet.link(name)?.call(request::Reset).await;
    let results = join_all(cluster.nodes.iter().map(|node| reset(&node.name))).await;
    // The agents are the last thing of Ironkeel's on the hosts.
    fleet.hang_up().await;

    let (mut failures, mut warnings) = (Vec::new(), Vec::new());
    for (name, result) in cluster.nodes.iter().map(|node| &node.name).zip(results) {
        match result {
            Ok(kept) if kept.is_empty() => {}
            Ok(kept) => warnings.push(
                Finding::warning(
                    Id::MountKept,
                    format!("on {name}, these are mounted and were left alone: {}", list(kept)),
                )
                .on(name),
            ),
            Err(error) => failures.push(
                Finding::error(Id::ResetFailed, format!("cannot reset {name}"))
                    .on(name)
                    .cause(format!("{error:#}")),
            ),
        }
    }
    output.findings(&warnings);
    if !failures.is_empty() {
        return Err(Failure::from(failures)
            .closing("The other hosts are reset. Run `reset` again to finish."));
    }
    let names: Vec<_> = cluster.nodes.iter().map(|node| &node.name).collect();
    output.result(&json!({"reset": names, "findings": warnings}), || {
        let but = local_volumes(&survey)
            .map(|it| format!(", but for the local volumes {it}"))
            .unwrap_or_default();
        format!("Nothing of {} is left on its {}{but}.", cluster.name, count(names.len(), "host"))
    });
    Ok(ExitCode::SUCCESS)
}

/// Where there are some.
fn local_volumes(survey: &Survey) -> Option<String> {
    let held = survey
        .world
        .all_seen()
        .filter_map(|(name, it)| Some((name, it.facts.volume_folder.as_ref()?)));
    let (nodes, folders): (Vec<_>, BTreeSet<_>) = held.unzip();
    (!nodes.is_empty()).then(|| format!("in {} on {}", list(folders), list(nodes)))
}

fn warning(survey: &Survey) -> String {
    let those = |test: fn(&ironkeel_core::observed::Observation) -> bool| {
        list(survey.world.all_seen().filter(|(_, found)| test(found)).map(|(name, _)| name))
    };
    let losses = [
        (
            "etcd's data, which is every Kubernetes object and Secret",
            those(|found| found.has_etcd_data),
        ),
        (
            "the cluster's CAs and keys, and the local backups (`ironkeel backup fetch` saves one)",
            those(|found| found.keyring.is_some()),
        ),
        (
            "all pods with their emptyDir data and logs, all images, and Ironkeel's programs, units and files",
            those(|found| found.cluster_id().is_some() || found.facts.state_lost),
        ),
    ];
    let mut text = format!("This destroys the cluster {} for good:\n", survey.cluster.name);
    text.extend(
        losses
            .iter()
            .filter(|(_, nodes)| !nodes.is_empty())
            .map(|(what, nodes)| format!("  on {nodes}: {what}\n")),
    );
    let absent = list(
        survey
            .record
            .iter()
            .flat_map(|record| record.members.keys())
            .filter(|name| survey.cluster.node(name).is_none()),
    );
    if !absent.is_empty() {
        text +=
            &format!("These members are not in the file, and are left as they are: {absent}.\n");
    }
    text.extend(
        local_volumes(survey)
            .map(|it| format!("The local volumes {it} stay, and no new cluster uses them.\n")),
    );
    text + "Mounted volumes are detached, and their data is kept."
}
