//! `validate`: by now the file has been read, so what is left is to say what it describes.

use std::process::ExitCode;

use ironkeel_core::base::text::count;
use ironkeel_core::finding::{Finding, Severity};
use ironkeel_core::model::{Cluster, Role};
use ironkeel_core::rules::quorum;
use serde_json::json;

use crate::engine::provision::Assets;
use crate::failure::{Outcome, USAGE};
use crate::output::Output;
use crate::project::Project;

pub fn run(project: &Project, output: &Output) -> Outcome {
    let unbootable = ironkeel_core::plan::install::unbootable(&project.cluster);
    if !unbootable.is_empty() {
        output.findings(&unbootable);
        if output.is_json() {
            output.json(
                &json!({"valid": false, "diagnostics": project.warnings, "findings": unbootable}),
            );
        }
        return Ok(ExitCode::from(USAGE));
    }
    // A warning, since the file may be checked where its keys are not.
    let unusable = Assets::read(project)
        .err()
        .into_iter()
        .chain(crate::engine::provision::absent(project))
        .chain(crate::project::own_keys::problems(project))
        .chain(crate::engine::addons::unreadable(project));
    output.findings(&Vec::from_iter(
        unusable.map(|it| Finding { severity: Severity::Warning, ..it }),
    ));
    let tolerated = quorum::tolerated(project.cluster.with_role(Role::Etcd).count());
    output.result(
        &json!({"valid": true, "diagnostics": project.warnings, "failuresTolerated": tolerated}),
        || describe(&project.cluster),
    );
    Ok(ExitCode::SUCCESS)
}

pub fn describe(cluster: &Cluster) -> String {
    let [controllers, workers, members] =
        [Role::Controller, Role::Worker, Role::Etcd].map(|role| cluster.with_role(role).count());
    let etcd = match cluster.external_etcd {
        Some(_) => "is external".to_owned(),
        None => format!(
            "has {}, and survives {}",
            count(members, "member"),
            count(quorum::tolerated(members), "failure")
        ),
    };
    format!(
        "{} is valid: Kubernetes {} with {} and {}. etcd {etcd}.",
        cluster.name,
        cluster.pins.kubernetes,
        count(controllers, "control plane node"),
        count(workers, "worker"),
    )
}
