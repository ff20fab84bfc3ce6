//! When to stop waiting: at the deadline, or as soon as it is plain that waiting will not help.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::finding::{Finding, Id};
use crate::plan::step::{Action, Step};
use crate::plan::{Awaited, LogSource, Wait};

/// With its needs met, a unit that exits this often in a row will go on doing so.
const CRASH_LIMIT: u32 = 3;

/// Remembers since when each wait has been open.
#[derive(Default)]
pub struct Deadlines {
    open: BTreeMap<(Option<String>, Awaited), Opened>,
}

#[derive(Clone, Copy)]
struct Opened {
    at: Duration,
    /// The count at the wait's second round. Earlier crashes say nothing of now: the first round's
    /// steps may have fixed their cause, and a run's first view is as old as its question.
    crashes: Option<u32>,
}

impl Deadlines {
    /// Takes the waits of a round, at `now` on any steady clock, and returns those to give up on.
    pub fn exhausted<'a>(&mut self, waits: &'a [Wait], now: Duration) -> Vec<(&'a Wait, Finding)> {
        let before = std::mem::take(&mut self.open);
        let mut failed = Vec::new();
        for wait in waits {
            let key = (wait.node.clone(), wait.subject.clone());
            let opened = before.get(&key).map_or(Opened { at: now, crashes: None }, |opened| {
                let lowest = opened.crashes.unwrap_or(u32::MAX).min(wait.crashes);
                Opened { crashes: Some(lowest), ..*opened }
            });
            self.open.insert(key, opened);
            let place = wait.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
            let subject = &wait.subject;
            let finding = if opened.crashes.is_some_and(|then| wait.crashes - then >= CRASH_LIMIT) {
                Finding::error(
                    Id::Crashing,
                    format!("{subject}{place} will not start: it keeps exiting"),
                )
            } else if now - opened.at >= Duration::from_secs(wait.deadline_seconds) {
                Finding::error(
                    Id::TimedOut,
                    format!(
                        "gave up waiting for {subject}{place} after {} s",
                        wait.deadline_seconds
                    ),
                )
                .cause(&wait.last_error)
            } else {
                continue;
            };
            failed.push((
                wait,
                Finding {
                    node: wait.node.clone(),
                    fix: wait.fix.clone().or_else(|| fix(wait)),
                    ..finding
                },
            ));
        }
        failed
    }

    /// How long to rest before the next round: briefly after progress, longer as nothing moves.
    pub fn pause(&self, now: Duration) -> Duration {
        let youngest = self.open.values().map(|opened| now - opened.at).min().unwrap_or_default();
        (youngest / 10).clamp(Duration::from_millis(250), Duration::from_secs(2))
    }
}

/// A unit's own log gives its fix, if there is one.
fn fix(wait: &Wait) -> Option<String> {
    let Some(LogSource::Pod { namespace, name }) = &wait.log_source else { return None };
    Some(format!("see `kubectl -n {namespace} describe pod {name}`, then run `apply` again"))
}

/// The wait that stands for a step which failed with `error` and is tried again.
pub fn retry(step: &Step, error: &str) -> Option<Wait> {
    let (subject, fix) = match step.action {
        Action::Evict { .. } => (
            "the drain".to_owned(),
            Some(
                "fix the webhook or loosen the PDB that the cause names, add a replica, or raise `rollout.drainTimeout`; then run this again",
            ),
        ),
        Action::RestartPod { ref holder, .. } => (
            format!("the eviction of pod {}", holder.pod.title()),
            Some("loosen that PDB, add a replica, or delete the pod yourself; then run this again"),
        ),
        Action::ProveKeys(phase) => (
            format!("proof of the phase `{phase}`"),
            Some(
                "see `ironkeel doctor`, fix the cause, and run this again; the cluster works meanwhile",
            ),
        ),
        Action::PassHealthGate { ref gate, .. } => (
            format!("the health gate `{}`", gate.check),
            Some(
                "fix what it checks, or `rollout.healthGate`, and run this again; `--skip-check health-gate` goes on without it",
            ),
        ),
        Action::Promote { .. } => (
            "the etcd learner to catch up".to_owned(),
            Some(
                "check that it and the other members reach each other on TCP 2380; then run `apply` again",
            ),
        ),
        _ => (format!("a chance to {}", step.summary), None),
    };
    let log_source = matches!(step.action, Action::Promote { .. })
        .then_some(LogSource::Unit(crate::model::unit::Unit::Etcd));
    let subject = Awaited::Retry(step.action.id(), subject);
    Some(Wait {
        fix: fix.map(str::to_owned),
        log_source,
        ..Wait::new(step.node.as_deref(), subject, error, step.action.retry_seconds()?)
    })
}

#[test]
fn only_crashes_that_the_run_has_watched_end_a_wait() {
    let verdicts = |counts: [u32; 4]| {
        let mut patience = Deadlines::default();
        counts.map(|crashes| {
            let waits =
                [Wait { crashes, ..Wait::new(Some("w1"), Awaited::CoreDns, "it exited", 90) }];
            patience.exhausted(&waits, Duration::ZERO).len()
        })
    };
    // The person took half a minute to say yes.
    assert_eq!(verdicts([5, 35, 37, 38]), [0, 0, 0, 1]);
    // A restart sets systemd's count back.
    assert_eq!(verdicts([5, 6, 0, 3]), [0, 0, 0, 1]);
}
