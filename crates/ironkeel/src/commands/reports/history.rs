//! `history`: the runs that the controllers remember. It needs neither the API nor the lock.

use std::process::ExitCode;

use ironkeel_core::base::text::{date, list, span};
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::Role;
use ironkeel_core::plan::diff;
use ironkeel_core::state::history::{self, Run, StoredRun};
use serde_json::json;

use crate::engine::history::History;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, table};
use crate::project::Project;
use crate::remote::fleet::Fleet;

const SUMMARY_WIDTH: usize = 80;

pub async fn run(project: &Project, output: &Output, id: Option<&str>) -> Outcome {
    let controllers = Vec::from_iter(project.cluster.with_role(Role::Controller));
    let fleet = Fleet::connect_to(project, controllers.iter().copied()).await;
    let history = History::of(&fleet).await;
    let silent =
        controllers.iter().filter_map(|it| fleet.dialled(&it.name)?.as_ref().err().cloned());
    let mut findings = Vec::from_iter(silent.chain(history.faults()));
    if findings.len() >= controllers.len() {
        return Err(findings.into());
    }
    // The others have every operator's run, and lack at most its latest unattended work.
    findings.iter_mut().for_each(|it| it.severity = Severity::Warning);
    output.findings(&findings);
    match id {
        None => output.result(&json!({"runs": history.runs, "findings": findings}), || {
            overview(&history.runs)
        }),
        Some(id) => show(&history, id, output).await?,
    }
    Ok(ExitCode::SUCCESS)
}

fn overview(runs: &[Run]) -> String {
    let mut rows = vec![table::heading(&["ID", "STARTED", "USER", "COMMAND", "OUTCOME", ""])];
    rows.extend(runs.iter().map(|it| {
        let summary =
            it.summary.lines().next().unwrap_or_default().chars().take(SUMMARY_WIDTH).collect();
        vec![
            it.id.clone(),
            date(it.started),
            format!("{}@{}", it.user, it.host),
            it.command.clone(),
            it.outcome.to_string(),
            summary,
        ]
    }));
    if runs.is_empty() { "No run is on record.".to_owned() } else { table::render(&rows) }
}

async fn show(history: &History, id: &str, output: &Output) -> Outcome<()> {
    let places =
        Vec::from_iter((0..history.runs.len()).filter(|at| history.runs[*at].id.starts_with(id)));
    let [place] = places[..] else {
        let message = match &places[..] {
            [] => format!("the history has no run {id}"),
            several => format!(
                "`{id}` begins the ids {}",
                list(several.iter().map(|at| &history.runs[*at].id))
            ),
        };
        return Err(Failure::usage(
            Finding::error(Id::NoSuchRun, message).fix("choose one from `ironkeel history`"),
        ));
    };
    let (wanted, before) = (&history.runs[place], history::last_applied(&history.runs[..place]));
    let read = history.read(before.into_iter().chain([wanted])).await;
    let find = |run: &Run| read.iter().find(|it| it.run.id == run.id);
    let StoredRun { run, details, .. } = find(wanted)
        .ok_or_else(|| anyhow::anyhow!("no control plane node could read the run {id}"))?;
    let old = before.and_then(find).map(|it| it.details.config.as_str());
    let diff = if run.file.is_none() || old == Some(&details.config) {
        String::new()
    } else {
        diff::unified("cluster.yaml", old, &details.config)
    };
    let mut value = json!(run);
    (value["diff"], value["plan"], value["log"]) =
        (json!(diff), json!(details.plan), json!(details.log));
    output.result(&value, || {
        let since = before.map_or("The file".to_owned(), |it| {
            format!("The file, against that of the run {}", it.id)
        });
        let parts =
            [(since.as_str(), &diff), ("The plan", &details.plan), ("The log", &details.log)];
        let parts = parts
            .iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(title, text)| format!("\n{title}:\n{}\n", text.trim_end()));
        heading(run) + &String::from_iter(parts)
    });
    Ok(())
}

fn heading(run: &Run) -> String {
    let file = run.file.as_ref();
    let commit = file.and_then(|it| {
        Some(
            it.commit.clone()?
                + if it.modified { ", with changes that are not committed" } else { "" },
        )
    });
    let took = run
        .ended
        .map(|at| format!(" after {}", span(at - run.started)))
        .unwrap_or(": it is under way, or was killed".to_owned());
    let fields = [
        ("Run", Some(run.id.clone())),
        ("Command", Some(run.command.clone())),
        ("User", Some(format!("{} on {}", run.user, run.host))),
        ("Started", Some(date(run.started))),
        ("Outcome", Some(format!("{}{took}", run.outcome))),
        ("Summary", Some(run.summary.clone()).filter(|it| !it.is_empty())),
        ("Expires", run.expires.map(date)),
        ("File", file.map(|it| format!("sha256:{}", it.digest))),
        ("Commit", commit),
    ];
    table::render(&Vec::from_iter(
        fields.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?])),
    ))
}
