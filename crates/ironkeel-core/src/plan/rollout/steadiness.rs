//! Faults that show only some time after a start, and so pass a unit's trial.

use crate::base::text::count;
use crate::model::unit::Unit;
use crate::observed::{Activity, Observation, UnitState};
use crate::plan::step::Action;
use crate::plan::{Awaited, Blocker, Gate, LogSource, Plan, Survey};
use crate::rules::adoption::batches_endpoints;

/// Longer than a controller manager needs to take over the lead, and then to give up on a fault.
const STEADY_SECONDS: u64 = 60;
const DEADLINE_SECONDS: u64 = 180;

/// A unit on one node.
type Instance<'a> = (&'a str, &'a Observation, &'a UnitState);

fn instances<'a>(survey: &Survey<'a>, unit: Unit) -> Vec<Instance<'a>> {
    let enabled = |(name, found): (&'a str, &'a Observation)| {
        Some((name, found, found.units.get(&unit).filter(|state| state.enabled)?))
    };
    survey.world.all_seen().filter_map(enabled).collect()
}

/// Adds the one wait that stands for all of `instances`, since a fault can follow the lead from node to node.
fn wait_for(unit: Unit, instances: &[Instance], error: String, plan: &mut Plan) {
    let subject = Awaited::AnyInstance(unit);
    if plan.waits.iter().all(|wait| wait.subject != subject) {
        let log_source = instances.iter().min_by_key(|(.., state)| state.crashes == 0);
        let wait = plan.wait(log_source.map(|(name, ..)| *name), subject, error, DEADLINE_SECONDS);
        wait.log_source = Some(LogSource::Unit(unit));
        wait.crashes = instances.iter().map(|(.., state)| state.crashes).sum();
    }
}

/// Why it is not certain that one of `instances` does the work of a controller manager or scheduler.
fn doubt(unit: Unit, instances: &[Instance]) -> Option<&'static str> {
    let healthy = instances.iter().filter(|(_, found, _)| found.health(unit).is_ok());
    let healthy = Vec::from_iter(healthy.map(|(.., state)| *state));
    // The one that leads may be on a node that does not answer.
    let is_led = healthy.iter().any(|state| state.runs_controllers)
        || healthy.iter().all(|state| state.uptime_seconds >= STEADY_SECONDS);
    if healthy.iter().all(|state| state.is_crashing()) {
        Some("none is healthy")
    } else {
        (unit == Unit::KubeControllerManager && !is_led)
            .then_some("none has started its controllers yet")
    }
}

/// Closed until an evicted pod would be made again, and scheduled. It is waited for if `is_due`.
pub(in crate::plan) fn pods_come_back(survey: &Survey, is_due: bool, plan: &mut Plan) -> Gate {
    [Unit::KubeControllerManager, Unit::KubeScheduler].into_iter().find_map(|unit| {
        let instances = instances(survey, unit);
        let error = doubt(unit, &instances)?;
        if is_due {
            wait_for(unit, &instances, format!("{error}, so no pod is evicted"), plan);
        }
        Some(Blocker::UnitWorks(unit))
    })
}

/// Closed until a controller manager leads. Before 1.35 a kubelet marks its pods unready as it starts,
/// and a controller manager that starts in that moment takes them out of their Services at once.
pub(in crate::plan) fn endpoints_are_kept(survey: &Survey, plan: &mut Plan) -> Gate {
    let unit = Unit::KubeControllerManager;
    let all = instances(survey, unit);
    if !batches_endpoints(&survey.versions) || all.iter().any(|(.., it)| it.runs_controllers) {
        return None;
    }
    // Until then there are takeovers to be done.
    if all.iter().all(|(.., it)| !it.foreign) {
        wait_for(unit, &all, "none has started its controllers yet".to_owned(), plan);
    }
    Some(Blocker::UnitWorks(unit))
}

/// Closed while a unit that passed its trial in this run has exited since, and may do so again.
pub(in crate::plan) fn relapses(survey: &Survey, plan: &mut Plan) -> Gate {
    let mut closed = None;
    for unit in Unit::ALL {
        let is_changed =
            |(name, ..): &&Instance| survey.intent.options.has_done(name, &Action::Confirm(unit));
        let all = instances(survey, unit);
        let crashed = all.iter().filter(|(.., state)| state.crashes > 0 && !state.on_trial);
        let crashed = Vec::from_iter(crashed.filter(is_changed).copied());
        let exits: u32 = crashed.iter().map(|(.., state)| state.crashes).sum();
        let is_recent = |(.., state): &Instance| {
            state.uptime_seconds < STEADY_SECONDS
                || matches!(state.activity, Activity::Restarting(_))
        };
        // A controller manager exits when it loses its lease, and all is well once one leads again.
        let is_over = exits == 1 && all.iter().any(|(.., state)| state.runs_controllers);
        if crashed.iter().any(is_recent) && !is_over {
            let error =
                format!("it has exited {} since its restart", count(exits as usize, "time"));
            wait_for(unit, &crashed, error, plan);
            closed = closed.or(Some(Blocker::UnitSteady(unit)));
        }
    }
    closed
}

/// A run that has changed the controller manager ends only once one has started its controllers.
pub(in crate::plan) fn await_controller_manager(survey: &Survey, plan: &mut Plan) {
    let unit = Unit::KubeControllerManager;
    let all = instances(survey, unit);
    let is_changed =
        all.iter().any(|(name, ..)| survey.intent.options.has_done(name, &Action::Confirm(unit)));
    if let Some(error) = doubt(unit, &all).filter(|_| is_changed && plan.steps.is_empty()) {
        wait_for(unit, &all, error.to_owned(), plan);
    }
}
