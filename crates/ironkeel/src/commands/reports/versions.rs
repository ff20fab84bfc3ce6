//! `versions`: what runs, what is available, and the path of upgrades.

use std::process::ExitCode;

use ironkeel_core::base::text::{count, list};
use ironkeel_core::finding::Severity;
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::report::versions::{self, ProgramVersions, VersionReport};

use crate::failure::Outcome;
use crate::output::{Output, table};
use crate::project::Project;
use crate::remote::fleet::Fleet;

pub async fn run(project: &Project, output: &Output) -> Outcome {
    let mut fleet = Fleet::connect(project).await;
    let world = fleet.meet_members().await;
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    let floors =
        survey.record.iter().flat_map(|it| it.members.values()).map(|it| it.floor.kubernetes);
    let available =
        fleet.downloads.available(floors.fold(survey.versions.kubernetes, Ord::min).minor).await;
    let report = versions::assess(&survey, &available, ironkeel_wire::system::now());
    output.result(&report, || describe(&report));
    output.findings(&report.findings);
    Ok(if report.findings.iter().any(|it| it.severity == Severity::Error) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}

fn row(program: &ProgramVersions) -> Vec<String> {
    let or = |text: String, none: &str| if text.is_empty() { none.to_owned() } else { text };
    let running = program
        .running
        .iter()
        .map(|(version, nodes)| format!("{version} on {}", count(nodes.len(), "node")));
    vec![
        program.name.to_owned(),
        or(list(running), "-"),
        program.wanted.to_string(),
        or(list(program.recommended), "-"),
        program.available.as_ref().map_or("unknown".to_owned(), |all| or(list(all), "none")),
        program.end_of_life.unwrap_or("-").to_owned(),
    ]
}

fn describe(report: &VersionReport) -> String {
    let heading = table::heading(&[
        "PROGRAM",
        "RUNNING",
        "WANTED",
        "RECOMMENDED",
        "NEWER AVAILABLE",
        "END OF LIFE",
    ]);
    let programs = table::render(&Vec::from_iter(
        [heading].into_iter().chain(report.programs.iter().map(row)),
    ));
    let steps = report.path.iter().map(|it| {
        vec![format!("  {}.version: {}", it.key, it.version), format!("# {}", it.reason)]
    });
    match table::render(&Vec::from_iter(steps)) {
        path if path.is_empty() => programs,
        path => format!("{programs}\nThe path from here, with one `apply` for each line:\n{path}"),
    }
}
