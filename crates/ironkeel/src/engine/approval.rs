//! Shows a plan, and asks whether to carry it out.

use ironkeel_core::plan::Plan;
use ironkeel_core::run::approval::Approval;
use serde_json::json;

use super::addons;
use crate::cli::Consent;
use crate::failure::Outcome;
use crate::output::Output;
use crate::output::plan::{PlanOutline, describe};
use crate::project::Project;
use crate::remote::ssh;

pub async fn ask(project: &Project, output: &Output, plan: &Plan, consent: Consent) -> Outcome<()> {
    if consent.yes {
        return Ok(());
    }
    let mut plan = plan.clone();
    plan.host_keys = ssh::newcomer_keys(project, &plan).await;
    if output.is_relayed {
        output.json_line(&json!({"event": "plan", "plan": PlanOutline::of(&plan, false)}));
    } else {
        output.note(&describe(&plan, false));
    }
    let question = format!("Do this to {}?", project.cluster.name);
    output.confirm(consent, &question).await
}

/// What the operator has said yes to so far.
pub struct Confirmed {
    /// Absent under `--yes`, which covers whatever comes.
    pub approval: Option<Approval>,
    /// Absent under `--yes` too.
    pub(super) addons: Option<addons::Shown>,
    /// Whether the first question is over.
    pub(super) is_asked: bool,
}

impl From<Consent> for Confirmed {
    fn from(consent: Consent) -> Self {
        Self {
            approval: (!consent.yes).then(Approval::default),
            addons: (!consent.yes).then(Default::default),
            is_asked: consent.yes,
        }
    }
}

impl Confirmed {
    /// Asks the first question, unless that is over.
    pub async fn ask(&mut self, project: &Project, output: &Output, plan: &Plan) -> Outcome<()> {
        if !std::mem::replace(&mut self.is_asked, true) {
            ask(project, output, plan, Consent { yes: false }).await?;
            self.approval.iter_mut().for_each(|approval| approval.add(plan));
        }
        Ok(())
    }
}
