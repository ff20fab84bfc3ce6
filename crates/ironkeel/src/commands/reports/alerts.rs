//! `alerts`: what a Prometheus needs to watch the cluster. It touches no host.

use std::process::ExitCode;

use ironkeel_core::base::yaml;
use ironkeel_core::report::alerts;
use serde_json::json;

use crate::failure::Outcome;
use crate::output::Output;
use crate::project::Project;

pub fn run(project: &Project, output: &Output, scrape_config: bool) -> Outcome {
    let document = match scrape_config {
        true => json!({"scrape_configs": [alerts::scrape_config(&project.cluster)]}),
        false => alerts::rules(&project.cluster),
    };
    output.result(&document, || yaml::to_string(&document));
    Ok(ExitCode::SUCCESS)
}
