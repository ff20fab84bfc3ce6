//! A unit's own last words.

use anyhow::Result;
use ironkeel_core::model::unit::Unit;
use serde_json::Value;

use crate::os::{process, systemd};

const LINES: usize = 6;
const WIDTH: usize = 400;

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
    Ok(lines.iter().map(|line| line.chars().take(4 * WIDTH).collect()).collect())
}

async fn raw_lines(unit: Unit, exited: bool) -> Result<Vec<String>> {
    let service = unit.service();
    let read = async |filter: String| {
        let fields = "--output-fields=MESSAGE,_SYSTEMD_INVOCATION_ID";
        let text = process::run(
            "journalctl",
            &[&filter, "--boot", "--all", "--lines=1000", "--output=json", fields],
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
    if !lines.is_empty() {
        return Ok(lines);
    }
    // It never got to speak, so systemd's own account must do.
    Ok(tail(read(format!("--unit={service}")).await?.iter()))
}

/// The end of the last run other than `skipped`, which has not got as far as its error yet.
fn pick(entries: &[Value], skipped: Option<&str>) -> Vec<String> {
    let run = |entry: &Value| entry["_SYSTEMD_INVOCATION_ID"].as_str().map(str::to_owned);
    let last =
        entries.iter().rev().map(run).find(|id| id.as_deref() != skipped || skipped.is_none());
    tail(entries.iter().filter(|entry| Some(run(entry)) == last))
}

fn tail<'a>(entries: impl DoubleEndedIterator<Item = &'a Value>) -> Vec<String> {
    // Indented lines and headings are the usage text or stack trace that buries the error.
    let telling = |line: &&str| {
        !line.is_empty() && !line.starts_with(char::is_whitespace) && !line.ends_with(':')
    };
    let messages = entries.rev().filter_map(|entry| entry["MESSAGE"].as_str()).filter(telling);
    let mut lines: Vec<String> = messages.take(LINES).map(str::to_owned).collect();
    lines.reverse();
    lines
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
