//! `power`: the machines' switches, with no regard for the cluster.

use std::process::ExitCode;
use std::time::Duration;

use futures_util::future::join_all;
use ironkeel_boot::power::Switch;
use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::Node;
use serde_json::json;

use crate::cli::{Consent, Power};
use crate::engine::provision::with_switch;
use crate::failure::{FAILED, Failure, Outcome};
use crate::output::Output;
use crate::project::Project;

pub fn node_of_file<'a>(project: &'a Project, name: &str) -> Outcome<&'a Node> {
    let cluster = &project.cluster;
    cluster.node(name).ok_or_else(|| {
        let finding = Finding::error(Id::NoSuchNode, format!("the file has no node named {name}"));
        Failure::usage(
            finding.fix(format!("choose from {}", list(cluster.nodes.iter().map(|it| &it.name)))),
        )
    })
}

pub async fn run(
    project: &Project,
    output: &Output,
    action: Power,
    names: &[String],
    consent: Consent,
) -> Outcome {
    let names = std::collections::BTreeSet::from_iter(names);
    names.iter().try_for_each(|name| node_of_file(project, name).map(drop))?;
    if matches!(action, Power::Off | Power::Cycle) {
        let question = format!("Cut the power of {}, with no drain and no shutdown?", list(&names));
        output.confirm(consent, &question).await?;
    }
    let work = async |switch: &Switch| match action {
        Power::Status => switch.is_on().await,
        Power::Cycle => switch.cycle(false).await.map(|()| true),
        Power::On | Power::Off => {
            switch.set(action == Power::On).await.map(|()| action == Power::On)
        }
    };
    let one = async |name: &&String| {
        let mut work = std::pin::pin!(with_switch(project, name, &work));
        match tokio::time::timeout(Duration::from_secs(3), &mut work).await {
            Ok(result) => return result,
            Err(_) => output.note(&format!("Waiting for the BMC or provider of {name}")),
        }
        work.await
    };
    let results = join_all(names.iter().map(one)).await;
    let findings = Vec::from_iter(results.iter().filter_map(|result| result.clone().err()));
    let state = |result: &Result<bool, Finding>| {
        result.as_ref().map_or("unknown", |on| if *on { "on" } else { "off" })
    };
    let states = || names.iter().zip(results.iter().map(state));
    output.findings(&findings);
    let nodes = Vec::from_iter(states().map(|(name, power)| json!({"name": name, "power": power})));
    output.result(&json!({"nodes": nodes, "findings": findings}), || {
        states().map(|(name, power)| format!("{name}  {power}\n")).collect()
    });
    Ok(if findings.is_empty() { ExitCode::SUCCESS } else { ExitCode::from(FAILED) })
}
