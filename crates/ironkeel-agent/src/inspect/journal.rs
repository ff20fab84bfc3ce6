//! A unit's own last words.

use std::path::PathBuf;

use anyhow::Result;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::rules::exits;
use serde_json::Value;

use crate::os::{disk, process, systemd};
use crate::state::adoption::Saved;

const POD_LOGS: &str = "/var/log/pods";
const WIDTH: usize = 600;
/// How many of the last lines of systemd about a unit are of its last start.
const SYSTEMDS_LINES: usize = 8;

/// For a unit that is not healthy: of the run that last ended if it keeps exiting, else of this one.
pub async fn telling_lines(unit: Unit) -> Result<Vec<String>> {
    let state = systemd::show().await?.remove(&unit).map(|shown| shown.state);
    last_lines(unit, state.is_some_and(|state| state.is_crashing())).await
}

pub async fn last_lines(unit: Unit, exited: bool) -> Result<Vec<String>> {
    let lines = super::support_files::redactor().lines(&raw_lines(unit, exited).await?);
    Ok(lines.iter().map(|line| line.chars().take(WIDTH).collect()).collect())
}

pub async fn recent(unit: Unit) -> Result<Vec<String>> {
    let filter = format!("--unit={}", unit.service());
    let arguments = [&filter, "--lines=200", "--output=short-iso", "--no-hostname", "--quiet"];
    let text = process::run("journalctl", &arguments, 10).await?;
    let lines =
        super::support_files::redactor().lines(&Vec::from_iter(text.lines().map(str::to_owned)));
    Ok(lines.iter().map(|line| line.chars().take(3 * WIDTH).collect()).collect())
}

/// Of a pod of kubeadm's: what its newest container said, and what the kubelet says of it.
async fn pod_lines(unit: Unit) -> Result<Vec<String>> {
    let pod = format!("kube-system_{unit}-");
    let is_it = |folder: &PathBuf| folder.to_string_lossy().contains(&pod);
    let mut logs = Vec::new();
    for folder in disk::children(POD_LOGS)?.into_iter().filter(is_it) {
        logs.extend(disk::children(folder.join(unit.name()))?);
    }
    let mut said = String::new();
    if let Some(log) = logs.iter().max_by_key(|it| it.metadata().and_then(|it| it.modified()).ok())
    {
        said = process::run("tail", &["-n", "300", &log.to_string_lossy()], 10).await?;
    }
    // Each line begins with its time, its stream and a tag.
    let said = Vec::from_iter(said.lines().filter_map(|line| line.splitn(4, ' ').nth(3)));
    let arguments = ["--unit=kubelet", "--boot", "--lines=3000", "--output=cat", "--quiet"];
    let (kubelet, pod) = (process::run("journalctl", &arguments, 10).await?, pod.replace('_', "/"));
    let about = Vec::from_iter(kubelet.lines().filter(|line| line.contains(&pod)));
    Ok([exits::telling(&said), exits::telling(&about)].concat())
}

async fn raw_lines(unit: Unit, exited: bool) -> Result<Vec<String>> {
    if systemd::is_foreign(unit)
        && (unit == Unit::KubeProxy || Saved::load()?.manifest(unit).is_some())
    {
        return pod_lines(unit).await;
    }
    let service = unit.service();
    let read = async |filter: String| {
        let fields = "--output-fields=MESSAGE,_SYSTEMD_INVOCATION_ID";
        let text = process::run(
            "journalctl",
            &[&filter, "--boot", "--all", "--lines=3000", "--output=json", fields],
            10,
        )
        .await?;
        anyhow::Ok(
            text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect::<Vec<Value>>(),
        )
    };
    let shown = systemd::show().await?.remove(&unit);
    let running = shown.filter(|shown| {
        exited && shown.state.activity == ironkeel_core::observed::Activity::Running
    });
    let lines = pick(
        &read(format!("_SYSTEMD_UNIT={service}")).await?,
        running.map(|shown| shown.invocation).as_deref(),
    );
    if !lines.is_empty() && (!exited || lines.iter().any(|line| exits::is_fatal(line))) {
        return Ok(lines);
    }
    // It never got to speak, or was killed, so systemd's own account must do.
    let account = read(format!("UNIT={service}")).await?;
    let account = telling(account[account.len().saturating_sub(SYSTEMDS_LINES)..].iter());
    Ok(if account.iter().any(|line| exits::is_fatal(line)) {
        account
    } else {
        [lines, account].concat()
    })
}

/// Of the last run other than `skipped`, which has not got as far as its error yet.
fn pick(entries: &[Value], skipped: Option<&str>) -> Vec<String> {
    let run = |entry: &Value| entry["_SYSTEMD_INVOCATION_ID"].as_str().map(str::to_owned);
    let last =
        entries.iter().rev().map(run).find(|id| id.as_deref() != skipped || skipped.is_none());
    telling(entries.iter().filter(|entry| Some(run(entry)) == last))
}

fn telling<'a>(entries: impl Iterator<Item = &'a Value>) -> Vec<String> {
    exits::telling(&Vec::from_iter(entries.filter_map(|entry| entry["MESSAGE"].as_str())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_error_of_the_run_that_ended_is_picked() {
        let entry =
            |(run, message)| serde_json::json!({"_SYSTEMD_INVOCATION_ID": run, "MESSAGE": message});
        let entries = [
            ("a", "older"),
            ("b", "unknown flag: --x"),
            ("b", "Usage:"),
            ("b", "  etcd [flags]"),
            ("c", "starting"),
        ]
        .map(entry);
        assert_eq!(pick(&entries, Some("c")), ["unknown flag: --x"]);
        assert_eq!(pick(&entries, None), ["starting"]);
    }
}
