//! `plan`: the steps that `apply` would take.

use std::process::ExitCode;

use ironkeel_core::finding::Severity;
use ironkeel_core::plan::Options;

use crate::engine::preview::foresee;
use crate::failure::{CHANGES, FAILED, Outcome};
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
) -> Outcome {
    let plan = foresee(&mut Fleet::connect(project).await, &options).await?;
    output.findings(&plan.refusals);
    output.findings(&plan.findings);
    output.findings(&plan.notices);
    if output.is_json() || plan.refusals.is_empty() {
        output.result(&plan, || describe(&plan, full));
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
