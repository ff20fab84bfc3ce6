//! The planner: compares the wanted cluster with the observed one.
//!
//! A [`Plan`] lists every step that is still owed, so that it can be shown whole. Only the steps
//! with nothing before them are safe now. The caller performs those, observes, and plans again,
//! which is also how it resumes after a crash.

pub mod addons;
mod api;
mod blocker;
pub(crate) mod checks;
pub mod diff;
pub mod downloads;
mod forecast;
pub mod install;
mod intent;
pub mod membership;
mod node;
mod render_cache;
pub mod restore;
pub mod rollout;
pub mod rotation;
mod safety;
pub mod step;
mod survey;
mod wait;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::finding::Finding;
use crate::model::unit::Unit;
use crate::observed::World;
pub use api::dns::stale_dns_pods;
pub use api::{dns_problem, ingress_problem, some_node_ignores_policies, stale_objects};
pub use blocker::Blocker;
use checks::admission;
pub use checks::admission::absence;
pub(crate) use checks::admission::{fixed, identity};
pub use intent::{Allow, Intent, Options};
pub(crate) use membership::adoption::admission::refusals as adoption_refusals;
use membership::{adoption, departure, growth, ledger};
pub(crate) use node::host_firewall;
use node::units;
pub use render_cache::RenderCache;
use rollout::{cordons, patch, reboot, steadiness, turns};
use step::{Action, Reason, Step};
pub use survey::standing::Standing;
pub use survey::{Survey, forget_strangers, newest_record};
pub use wait::{Awaited, LogSource, Wait};

/// Every step that is still owed, what is being waited for, and what is refused.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub waits: Vec<Wait>,
    /// While there is one, nothing may be changed.
    pub refusals: Vec<Finding>,
    /// What the steps will not mend. An error here fails the run once all else is done.
    pub findings: Vec<Finding>,
    /// Warnings about what the steps do, which still hold once they are done.
    pub notices: Vec<Finding>,
    /// What the steps mean for quorum and for the API.
    pub forecast: Vec<String>,
    /// Why it may grow steps that it cannot show yet.
    pub partial: Vec<String>,
    /// The SSH host keys that your machine has on record for each node that joins.
    #[serde(rename = "hostKeys")]
    pub host_keys: BTreeMap<String, Vec<String>>,
    /// It moves the controller manager to another version, which may need new service accounts.
    #[serde(skip)]
    pub upgrades_controller_manager: bool,
    /// It needs the costly parts of an observation: pods, and the deprecated APIs in use.
    #[serde(skip)]
    pub wants_detail: bool,
    /// The nodes that are, or will be, cordoned on purpose.
    #[serde(skip)]
    cordoned: BTreeSet<String>,
    /// Whether its steps carry diffs.
    #[serde(skip)]
    explains: bool,
}

pub fn plan(intent: Intent, world: &World) -> Plan {
    make(intent, world, &mut RenderCache::default(), true)
}

/// The same plan without its diffs, and several times faster when called round after round.
pub fn replan(intent: Intent, world: &World, memory: &mut RenderCache) -> Plan {
    make(intent, world, memory, false)
}

fn make(intent: Intent, world: &World, memory: &mut RenderCache, explains: bool) -> Plan {
    let survey = Survey::new(intent, world);
    let mut plan = Plan { explains, ..Plan::default() };
    if reboot::wait_if_rebooting(&survey, &mut plan) {
        return plan;
    }
    if intent.options.undoes_adoption && !intent.options.hold {
        adoption::undo::plan(&survey, &mut plan, |plan| drop(converge(&survey, memory, plan)));
        plan.steps.retain(|_| plan.refusals.is_empty());
        return plan;
    }
    admission::judge(&survey, &mut plan);
    if !plan.refusals.is_empty() {
        return plan;
    }
    let mut ledger = None;
    if intent.options.hold {
        units::keep_running(&survey, &mut plan);
        growth::promote(&survey, &mut plan);
        reboot::plan(&survey, &mut plan);
    } else {
        ledger = Some(converge(&survey, memory, &mut plan));
    }
    growth::promote_last(&mut plan);
    cordons::drain_and_uncordon(&survey, &mut plan);
    if !plan.refusals.is_empty() {
        return Plan { refusals: plan.refusals, findings: plan.findings, ..Plan::default() };
    }
    if let Some(ledger) = &ledger {
        adoption::prepare(&survey, ledger, &mut plan);
        api::conditions(&survey, &mut plan);
        api::dns::restart_stale(&survey, &mut plan);
        rotation::plan(&survey, &mut plan);
        steadiness::await_controller_manager(&survey, &mut plan);
        adoption::finish(&survey, &mut plan);
    } else if intent.options.awaits_nodes() {
        api::conditions(&survey, &mut plan);
        patch::end(&survey, &mut plan);
    } else if !intent.options.reboot.is_empty() && !intent.options.is_winding_down {
        api::await_own_pods(&survey, &mut plan);
    }
    turns::check_domains(&survey, &mut plan);
    turns::pass_last_health_gate(&survey, &mut plan);
    plan.partial = forecast::gaps(&survey, &plan);
    plan.forecast = forecast::of(&survey, &plan);
    plan
}

/// Dead members leave first, since etcd takes no new member while it has them. Live ones leave
/// last, once their successors serve.
fn converge(survey: &Survey, memory: &mut RenderCache, plan: &mut Plan) -> ledger::Ledger {
    memory.refresh(survey);
    let ledger = ledger::plan(survey, plan);
    let held_back = api::backend::held_back(survey, plan);
    let nodes: Vec<_> = survey
        .active()
        .filter(|(node, found)| survey.outgrown(node, found).is_none())
        .filter(|(node, _)| !held_back.contains(&node.name.as_str()))
        .map(|(node, found)| node::prepare(survey, node, found, &ledger, memory, plan))
        .collect();
    node::admit_newcomers(survey, &nodes, &ledger, plan);
    let leaving = departure::urgent(survey, &ledger, plan);
    let growing = growth::plan(survey, &nodes, &ledger, &leaving, plan);
    let restarts = units::plan(survey, &nodes, &ledger, plan);
    let relapsed = steadiness::relapses(survey, plan);
    rollout::plan(survey, restarts, leaving.clone().or(growing).or(relapsed), plan);
    api::objects(survey, &nodes, &ledger, memory, plan);
    api::backend::plan(survey, plan);
    node::tidy(&nodes, plan);
    departure::orderly(survey, &ledger, leaving, plan);
    ledger
}

/// What must happen before a step, if anything must.
type Gate = Option<Blocker>;

/// Closed by `blocker`, unless `open`.
fn gate(open: bool, blocker: Blocker) -> Gate {
    (!open).then_some(blocker)
}

/// Steps for one node, each of which waits for the one before.
struct Chain<'a> {
    node: &'a str,
    after: Gate,
}

impl Chain<'_> {
    fn require(&mut self, gate: Gate) {
        self.after = self.after.take().or(gate);
    }

    /// Adds a step that the agent on `on` performs.
    fn add<'p>(
        &mut self,
        plan: &'p mut Plan,
        on: &str,
        action: Action,
        reason: &str,
    ) -> &'p mut Step {
        let after = self.after.replace(Blocker::step_done(&action, self.node));
        plan.add_on(Some(self.node), on, action, reason, after)
    }
}

impl Plan {
    pub fn ready(&self) -> impl Iterator<Item = &Step> {
        self.steps.iter().filter(|step| step.after.is_none())
    }

    /// Drops all that it would do, for this reason.
    pub fn refuse(&mut self, refusal: Finding) {
        let findings = std::mem::take(&mut self.findings);
        *self = Self { refusals: vec![refusal], findings, ..Self::default() };
    }

    /// Puts the install of an OS first, in place of what is said of that node's absence.
    pub fn begin_with(&mut self, node: &str, profile: &str, reason: String) {
        for findings in [&mut self.refusals, &mut self.findings] {
            findings.retain(|finding| finding.node.as_deref() != Some(node));
        }
        self.steps.retain(|step| step.node.as_deref() != Some(node));
        self.end_with(node, profile, reason);
        self.steps.rotate_right(1);
    }

    /// Puts the install of an OS last.
    pub fn end_with(&mut self, node: &str, profile: &str, reason: String) {
        self.add(node, Action::InstallOs(profile.to_owned()), reason, None);
        self.forecast
            .push(format!("{node} then joins the cluster, once it has passed the checks."));
        const REST: &str =
            "what follows the install of an OS is known only once that machine answers";
        if self.partial.iter().all(|gap| gap != REST) {
            self.partial.push(REST.to_owned());
        }
    }

    /// Whether a run may end here and leave nothing half done.
    pub fn is_safe_point(&self) -> bool {
        let harmless = |wait: &Wait| {
            wait.roll_back.is_none()
                && !matches!(
                    wait.log_source,
                    Some(LogSource::Unit(Unit::Etcd | Unit::KubeApiserver))
                )
        };
        self.steps.is_empty() && self.waits.iter().all(harmless)
    }

    fn diffs(&self, make: impl FnOnce() -> Vec<String>) -> Vec<String> {
        if self.explains { make() } else { Vec::new() }
    }

    /// Adds a step that `node` performs on itself.
    fn add(
        &mut self,
        node: &str,
        action: Action,
        reason: impl Into<Reason>,
        after: Gate,
    ) -> &mut Step {
        self.add_on(Some(node), node, action, reason, after)
    }

    fn add_on(
        &mut self,
        node: Option<&str>,
        on: &str,
        action: Action,
        reason: impl Into<Reason>,
        after: Gate,
    ) -> &mut Step {
        self.steps.push_mut(Step { after, ..Step::new(node, on, action, reason.into()) })
    }

    fn wait(
        &mut self,
        node: Option<&str>,
        subject: Awaited,
        error: impl Into<String>,
        seconds: u64,
    ) -> &mut Wait {
        self.waits.push_mut(Wait::new(node, subject, error, seconds))
    }
}
