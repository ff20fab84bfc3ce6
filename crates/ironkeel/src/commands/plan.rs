//! `plan`: the steps that `apply` would take.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use ironkeel_core::finding::Severity;
use ironkeel_core::plan::Options;

use crate::engine::preview::Preview;
use crate::failure::{CHANGES, FAILED, Outcome};
use crate::files;
use crate::output::Output;
use crate::output::plan::describe;
use crate::project::Project;
use crate::remote::fleet::Fleet;

pub async fn run(
    project: &Project,
    output: &Output,
    options: Options,
    exit_code: bool,
    full: bool,
    save: Option<&Path>,
) -> Outcome {
    let draft = save.map(|path| clear(path).and_then(|()| Ok(files::beside(path)?))).transpose()?;
    let mut fleet = Fleet::connect(project).await;
    let preview = Preview::of(&mut fleet, &options).await?;
    let plan = &preview.plan;
    if let Some((mut draft, path)) = draft.zip(save).filter(|_| plan.refusals.is_empty()) {
        let (saved, _) = preview.to_save(&fleet, &options).await?;
        writeln!(draft, "{:#}", serde_json::json!(saved)).map_err(anyhow::Error::from)?;
        files::keep_new(draft, path)?;
    }
    output.findings(&plan.refusals);
    output.findings(&plan.findings);
    output.findings(&plan.notices);
    if output.is_json() || plan.refusals.is_empty() {
        output.result(plan, || describe(plan, full));
    }
    Ok(
        if plan
            .refusals
            .iter()
            .chain(&plan.findings)
            .any(|finding| finding.severity == Severity::Error)
        {
            ExitCode::from(FAILED)
        } else if exit_code && !plan.steps.is_empty() {
            ExitCode::from(CHANGES)
        } else {
            ExitCode::SUCCESS
        },
    )
}

/// An earlier plan goes, so that it is never applied in the place of one that failed. No other file does.
fn clear(path: &Path) -> Outcome<()> {
    if super::apply::read_saved(path).is_ok() {
        std::fs::remove_file(path).map_err(anyhow::Error::from)?;
    }
    files::require_absent(path, "name another file: this one is no saved plan")
}
