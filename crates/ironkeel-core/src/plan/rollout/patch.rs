//! `node patch`: what each node still owes, by the progress that it has noted itself.

use crate::base::text::date;
use crate::finding::{Finding, Id};
use crate::observed::Observation;
use crate::plan::step::Action;
use crate::plan::{Awaited, Blocker, Gate, Plan, Survey};
use crate::state::patch::{Patch, PatchStage};

/// The node itself ends a command that overruns. This is for one that does not even do that.
const LONGEST_SECONDS: u64 = 24 * 3600;

/// What is left to do on a node that is to be rebooted or patched.
#[derive(Clone, Copy, PartialEq)]
pub enum Owed<'a> {
    Command(&'a Patch),
    /// The command runs.
    Waiting(&'a Patch),
    Reboot,
}

pub fn owed<'a>(survey: &Survey<'a>, name: &str) -> Option<Owed<'a>> {
    let (options, found) = (survey.intent.options, survey.world.seen(name));
    if !options.reboot.contains_key(name) || options.has_done(name, &Action::Reboot) {
        return None;
    }
    let Some(patch) = &options.patch else { return Some(Owed::Reboot) };
    if options.has_done(name, &Action::EndPatch) {
        return None;
    }
    match found.and_then(|found| stage(patch, found)) {
        None | Some(PatchStage::Failed { .. }) => Some(Owed::Command(patch)),
        Some(PatchStage::Running(_)) => Some(Owed::Waiting(patch)),
        Some(PatchStage::Succeeded { reboots }) => {
            let is_same_boot = found
                .is_some_and(|it| it.patch.as_ref().is_some_and(|then| then.boot_id == it.boot_id));
            (*reboots && is_same_boot).then_some(Owed::Reboot)
        }
    }
}

fn stage<'o>(patch: &Patch, found: &'o Observation) -> Option<&'o PatchStage> {
    patch.stage(found.patch.as_ref(), found.facts.now)
}

/// Closed while any command of a patch runs on the node, and waited for.
pub fn running(survey: &Survey, name: &str, plan: &mut Plan) -> Gate {
    let PatchStage::Running(line) = &survey.world.seen(name)?.patch.as_ref()?.stage else {
        return None;
    };
    if !plan.waits.iter().any(|it| it.subject == Awaited::Patch && it.node.as_deref() == Some(name))
    {
        plan.wait(
            Some(name),
            Awaited::Patch,
            if line.is_empty() { "it runs" } else { line },
            LONGEST_SECONDS,
        );
    }
    Some(Blocker::PatchEnded(name.to_owned()))
}

/// Stops the run at a command that it has started and that failed. Names the nodes that an earlier run got through.
pub fn judge(survey: &Survey, plan: &mut Plan) {
    let options = survey.intent.options;
    let Some(patch) = &options.patch else { return };
    for (name, found) in
        survey.world.all_seen().filter(|(name, _)| options.reboot.contains_key(*name))
    {
        let is_ours = options.has_done(name, &Action::Patch(patch.clone()));
        match stage(patch, found) {
            Some(PatchStage::Failed { why, log }) if is_ours => {
                let finding =
                    Finding::error(Id::PatchFailed, format!("the patch failed on {name}"))
                        .on(name)
                        .cause(why);
                let fix = format!(
                    "see {} there, and fix the cause; the same command goes on with {name}",
                    crate::model::layout::PATCH_LOG
                );
                plan.refusals.push(Finding { log: log.clone(), ..finding.fix(fix) });
            }
            Some(PatchStage::Succeeded { .. }) if !is_ours => {
                let started = found.patch.as_ref().map_or(0, |it| it.started);
                let message = format!(
                    "{name} ran this command at {}, and does not run it again",
                    date(started)
                );
                plan.notices.push(Finding::warning(Id::PatchResumed, message).on(name));
            }
            _ => {}
        }
    }
}

/// Once nothing else is left, so that a run which is killed earlier repeats no node.
pub fn end(survey: &Survey, plan: &mut Plan) {
    let options = survey.intent.options;
    if options.patch.is_some() && plan.steps.is_empty() && plan.waits.is_empty() {
        for name in options.reboot.keys().filter(|name| !options.has_done(name, &Action::EndPatch))
        {
            plan.add(name, Action::EndPatch, "every node is through", None);
        }
    }
}
