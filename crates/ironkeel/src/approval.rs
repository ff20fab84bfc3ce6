//! Shows a plan, and asks whether to carry it out.

use ironkeel_core::plan::Plan;
use serde_json::json;

use crate::cli::Consent;
use crate::commands::plan::{Digest, describe};
use crate::failure::Outcome;
use crate::output::Output;
use crate::project::Project;
use crate::ssh;

pub async fn ask(project: &Project, output: &Output, plan: &Plan, consent: Consent) -> Outcome<()> {
    if consent.yes {
        return Ok(());
    }
    let mut plan = plan.clone();
    plan.host_keys = ssh::newcomer_keys(project, &plan).await;
    if output.is_relayed {
        output.json_line(&json!({"event": "plan", "plan": Digest::of(&plan, false)}));
    } else {
        output.note(&describe(&plan, false));
    }
    let question = format!("Do this to {}? [y/N]", project.cluster.name);
    output.confirm(consent, &question, &["y", "yes"]).await
}
