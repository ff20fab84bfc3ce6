//! Notes when each step and wait began and ended, for `--timings`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use ironkeel_core::plan::Plan;
use ironkeel_core::plan::step::Step;
use ironkeel_core::report::timings::{Moment, Span, critical_path};
use serde_json::json;

use super::{Output, table};

type Key = (Option<String>, String);

pub struct Stopwatch {
    started: Instant,
    round: u32,
    /// When the last phase ended.
    lap: Moment,
    steps: BTreeMap<Key, Moment>,
    waits: BTreeMap<Key, Moment>,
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
        self.steps.insert((step.node.clone(), step.summary.clone()), self.now());
    }

    pub(super) fn finished(&mut self, step: &Step) {
        let key = (step.node.clone(), step.summary.clone());
        let Some(((node, what), began)) = self.steps.remove_entry(&key) else { return };
        let ended = Moment { round: self.round + 1, ..self.now() };
        let background = step.action.runs_in_background();
        self.spans.push(Span { node, what, began, ended, background });
    }

    pub(super) fn round(&mut self, plan: &Plan) {
        self.round += 1;
        let now = self.now();
        let open =
            plan.waits.iter().map(|it| (it.node.clone(), format!("wait for {}", it.subject)));
        let open = BTreeSet::from_iter(open);
        for ((node, what), began) in self.waits.extract_if(.., |key, _| !open.contains(key)) {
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
