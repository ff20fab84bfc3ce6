//! What a person agreed to: the disruptive steps of the plans that they were shown.

use std::collections::BTreeSet;

use crate::plan::Plan;
use crate::plan::step::{Action, ActionId, Step};

/// The disruptive steps that the operator was shown, and confirmed.
#[derive(Clone, Debug, Default)]
pub struct Approval {
    shown: BTreeSet<(Option<String>, Disruption)>,
    /// The nodes that join in this run. Nothing depends on them yet, so their restarts disrupt nothing.
    newcomers: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Disruption {
    /// A cordon and its evictions, which are agreed to as one.
    Drain,
    Action(ActionId),
}

/// What `step` disrupts, if it stops, evicts or removes something.
fn disruption(step: &Step) -> Option<(Option<String>, Disruption)> {
    let what = match &step.action {
        Action::Cordon { cordon: Some(_), .. } | Action::Evict { .. } => Disruption::Drain,
        Action::Restart { .. }
        | Action::RestartPod { .. }
        | Action::LabelNetwork { restart_pods: true, .. }
        | Action::Adopt(crate::plan::step::Adopt::GiveBack(_))
        | Action::Reboot
        | Action::Patch(_)
        | Action::Reset
        | Action::StopApi
        | Action::RemoveMember { .. }
        | Action::DeleteNode(_)
        | Action::InstallOs(_) => Disruption::Action(step.action.id()),
        _ => return None,
    };
    Some((step.node.clone(), what))
}

impl Approval {
    /// Call it for each plan that was shown and agreed to.
    pub fn add(&mut self, plan: &Plan) {
        self.shown.extend(plan.steps.iter().filter_map(disruption));
        let joins = |step: &&Step| matches!(step.action, Action::Enrol(_) | Action::InstallOs(_));
        self.newcomers.extend(plan.steps.iter().filter(joins).map(|step| step.on.clone()));
    }

    /// Whether `plan` installs an OS that no plan has shown.
    pub fn lacks_install(&self, plan: &Plan) -> bool {
        let installs = plan.steps.iter().filter(|step| matches!(step.action, Action::InstallOs(_)));
        installs.filter_map(disruption).any(|what| !self.shown.contains(&what))
    }

    /// The first disruptive step that is due in this round, and that no plan has shown.
    pub fn lacks<'p>(&self, plan: &'p Plan) -> Option<&'p Step> {
        plan.ready().find(|step| {
            let is_harmless =
                matches!(step.action, Action::Restart { .. }) && self.newcomers.contains(&step.on);
            !is_harmless && disruption(step).is_some_and(|what| !self.shown.contains(&what))
        })
    }
}
