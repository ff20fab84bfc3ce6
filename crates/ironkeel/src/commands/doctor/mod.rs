//! `check`, `doctor` and `support-bundle`.

pub mod support_bundle;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use futures_util::{StreamExt, stream};
use ironkeel_core::base::text::{count, date};
use ironkeel_core::base::yaml;
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::layout;
use ironkeel_core::plan::Intent;
use ironkeel_core::report::diagnosis;
use ironkeel_wire::protocol::{VERSION, request};
use serde_json::json;

use crate::engine::examination;
use crate::engine::health::examine;
use crate::failure::{Failure, Outcome};

use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;
use crate::{files, run_log};

/// Each node's logs are in memory until they are written.
const NODES_AT_ONCE: usize = 8;
/// How much of the run logs goes into a support bundle.
const LOGS_PER_COMMAND: usize = 3;
const LOG_BYTES: u64 = 20_000_000;

pub async fn check(project: &Project, output: &Output) -> Outcome {
    let mut fleet = Fleet::connect(project).await;
    let world = fleet.meet_members().await;
    let evidence = examination::gather(&fleet, Intent::of(&project.cluster), world, false).await;
    let all_well = format!(
        "{} and {} between them are fit for the cluster.",
        count(evidence.exams.len(), "host"),
        count(evidence.paths.len(), "path")
    );
    Ok(report(output, &diagnosis::check(&project.cluster, &evidence), &all_well))
}

pub async fn doctor(project: &Project, output: &Output) -> Outcome {
    let mut fleet = Fleet::connect(project).await;
    let (_, mut findings) = examine(&mut fleet).await;
    let logins = [layout::EXTERNAL_ETCD_LOGIN, layout::REGISTRY_LOGINS, layout::PROXY_LOGIN];
    if fleet.is_read_only() && logins.iter().any(|it| project.cluster.supplies.contains_key(*it)) {
        let finding = Finding::warning(
            Id::ReadOnly,
            "the registries, proxy or external etcd that need a login were not tried",
        );
        findings.push(finding.fix("run `doctor` with an account that has root"));
    }
    Ok(report(output, &findings, "Nothing is wrong."))
}

pub fn from_bundle(path: &Path, output: &Output) -> Outcome {
    let (cluster, evidence) = support_bundle::read(path).map_err(|error| {
        let finding = Finding::error(
            Id::BadBundle,
            format!("cannot read {} as a support bundle", path.display()),
        );
        Failure::usage(
            finding
                .cause(format!("{error:#}"))
                .fix("name a file that `ironkeel support-bundle` made"),
        )
    })?;
    output.note(&format!("{}, as it was at {}.", cluster.name, date(evidence.taken)));
    Ok(report(output, &diagnosis::doctor(&cluster, &evidence), "Nothing was wrong."))
}

fn describe(findings: &[Finding], all_well: &str) -> String {
    let errors = findings.iter().filter(|finding| finding.severity == Severity::Error).count();
    let warnings = count(findings.len() - errors, "warning");
    let verdict = match (errors, findings.len()) {
        (_, 0) => all_well.to_owned(),
        (0, _) => format!("No errors, and {warnings}."),
        (1, _) => format!("1 error and {warnings}."),
        _ => format!("{errors} errors and {warnings}. Fix the first one first."),
    };
    findings.iter().map(|finding| format!("{finding:#}\n\n")).collect::<String>() + &verdict
}

fn report(output: &Output, findings: &[Finding], all_well: &str) -> ExitCode {
    let healthy = findings.iter().all(|finding| finding.severity != Severity::Error);
    output.result(&json!({"healthy": healthy, "findings": findings}), || {
        describe(findings, all_well)
    });
    if healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub async fn support_bundle(project: &Project, output: &Output, path: Option<PathBuf>) -> Outcome {
    let path = path.unwrap_or_else(|| {
        format!("{}-support-{}.tar.gz", project.cluster.name, files::stamp()).into()
    });
    files::require_absent(&path, "name another file")?;
    let mut archive = support_bundle::Writer::beside(&path)?;
    let mut fleet = Fleet::connect(project).await;
    let (evidence, findings) = examine(&mut fleet).await;
    let (config, redactor) = project.redacted();
    archive.add(support_bundle::CONFIG, &yaml::to_string(&config))?;
    archive.add(support_bundle::EVIDENCE, &format!("{:#}\n", json!(evidence)))?;
    archive.add(
        "findings.json",
        &format!("{:#}\n", json!({"ironkeel": VERSION, "findings": findings})),
    )?;
    archive.add("findings.txt", &(describe(&findings, "Nothing is wrong.") + "\n"))?;

    let collect = async |name: &str| {
        let answer = async { fleet.link(name)?.call(request::SupportFiles).await };
        (name.to_owned(), answer.await)
    };
    let (mut answers, mut absent) =
        (stream::iter(fleet.names().map(collect)).buffered(NODES_AT_ONCE), Vec::new());
    while let Some((node, files)) = answers.next().await {
        absent.extend(files.is_err().then(|| node.clone()));
        for (name, text) in
            files.unwrap_or_else(|error| [("error.txt".to_owned(), format!("{error:#}\n"))].into())
        {
            archive.add(
                &format!("nodes/{node}/{name}"),
                &if name.starts_with("pki/") { text } else { redactor.text(&text) },
            )?;
        }
    }
    let folder = run_log::folder(&project.cluster.name);
    for log in folder.iter().flat_map(|folder| run_log::newest(folder, LOGS_PER_COMMAND, LOG_BYTES))
    {
        // Another run may have pruned it since.
        if let Some((name, text)) = log.file_name().zip(std::fs::read_to_string(&log).ok()) {
            archive.add(&format!("logs/{}", name.display()), &text)?;
        }
    }
    archive.finish(&path)?;
    if !absent.is_empty() {
        output.note(&format!("It has no logs of {}.", absent.join(", ")));
    }
    output.note(&format!(
        "It holds {}. `ironkeel doctor --from FILE` reads it.",
        count(findings.len(), "finding")
    ));
    output.result(&json!({"path": path, "findings": findings, "nodesWithoutLogs": absent}), || {
        path.display().to_string()
    });
    Ok(ExitCode::SUCCESS)
}
