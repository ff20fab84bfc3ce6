//! Notes when each step and wait began and ended, for `--timings`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use ironkeel_core::plan::step::{Step, StepId};
use ironkeel_core::plan::{Awaited, Plan};
use ironkeel_core::report::timings::{Moment, Span, critical_path};
use serde_json::json;

use super::{Output, table};

pub struct Stopwatch {
    started: Instant,
    round: u32,
    /// When the last phase ended.
    lap: Moment,
    steps: BTreeMap<StepId, Moment>,
    waits: BTreeMap<(Option<String>, Awaited), Moment>,
    spans: Vec<Span>,
}

impl Stopwatch {
    pub fn since(started: Instant) -> Self {
        let (steps, waits, spans) = Default::default();
        Self { started, round: 0, lap: Moment::default(), steps, waits, spans }
    }

    fn now(&self) -> Moment {
        Moment { at: self.started.elapsed(), round: self.round }
    }

    /// Ends one of the phases that come before the rounds.
    pub fn phase(&mut self, what: &str) {
        self.round += 1;
        let (began, ended) = (self.lap, self.now());
        self.spans.push(Span {
            node: None,
            what: what.to_owned(),
            began,
            ended,
            background: false,
        });
        self.lap = ended;
    }

    pub(super) fn started(&mut self, step: &Step) {
        self.steps.insert(step.id(), self.now());
    }

    pub(super) fn finished(&mut self, step: &Step) {
        let Some(began) = self.steps.remove(&step.id()) else { return };
        let (node, what) = (step.node.clone(), step.summary.clone());
        let ended = Moment { round: self.round + 1, ..self.now() };
        let background = step.action.runs_in_background();
        self.spans.push(Span { node, what, began, ended, background });
    }

    pub(super) fn round(&mut self, plan: &Plan) {
        self.round += 1;
        let now = self.now();
        let open = plan.waits.iter().map(|it| (it.node.clone(), it.subject.clone()));
        let open = BTreeSet::from_iter(open);
        for ((node, subject), began) in self.waits.extract_if(.., |key, _| !open.contains(key)) {
            let what = format!("wait for {subject}");
            self.spans.push(Span { node, what, began, ended: now, background: false });
        }
        for key in open {
            self.waits.entry(key).or_insert(now);
        }
    }

    pub(super) fn report(&mut self, output: &Output) {
        // A run that failed ends with the waits that it gave up on.
        self.round(&Plan::default());
        let total = self.started.elapsed();
        let path = critical_path(&self.spans, total);
        if output.is_json() {
            let seconds = (total.as_secs_f64() * 100.0).round() / 100.0;
            return output.json_line(&json!({"event": "timings", "total": seconds, "path": path}));
        }
        let mut rows = vec![table::heading(&["BEGAN", "TOOK", "NODE", "WHAT"])];
        rows.extend(path.into_iter().map(|leg| {
            let [began, took] = [leg.began, leg.seconds].map(|seconds| format!("{seconds:>5.1}s"));
            let what = match leg.others {
                0 => leg.what,
                others => format!("{}, with {others} more", leg.what),
            };
            vec![began, took, leg.node.unwrap_or_default(), what]
        }));
        let heading = format!(
            "The critical path of {:.1} s, counting from before the plan:",
            total.as_secs_f64()
        );
        output.note(&format!("{heading}\n{}", table::render(&rows).trim_end()));
    }
}
