//! Live progress: a board on a terminal, plain lines elsewhere, events in JSON.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::World;
use ironkeel_core::plan::install::stage::BootStage;
use ironkeel_core::plan::step::{Action, Step, StepId};
use ironkeel_core::plan::{Awaited, Plan, Wait};
use ironkeel_core::run::spread::Delivered;
use serde_json::{Value, json};

use super::board::{self, Board};
use super::round_log::{CLUSTER, RoundLog, line_of};
use super::{Output, Stopwatch};
use crate::run_log::transcript;

/// In plain lines, a wait is mentioned again at most this often, with its latest error.
const REMIND: Duration = Duration::from_secs(5);
/// Whatever starts refuses connections at first, so a wait's error is shown only after this long.
const LATE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
struct OpenWait {
    began: Instant,
    mentioned: Instant,
}

pub struct Progress {
    output: Output,
    started: Instant,
    width: usize,
    /// If standard error is a terminal.
    board: Option<RefCell<Board>>,
    /// In a crowd, plain lines wait here for others that say the same.
    held: Option<RefCell<Vec<(String, String)>>>,
    /// The steps that are under way on each line, with their summaries.
    running: BTreeMap<String, Vec<(StepId, String)>>,
    waits: BTreeMap<(String, Awaited), OpenWait>,
    /// For the web page: the state of each line, as it was last sent.
    states: BTreeMap<String, Value>,
    log: RoundLog,
    /// It reports when this is dropped.
    pub stopwatch: Option<Stopwatch>,
}

fn brief(running: &[(StepId, String)]) -> String {
    match running {
        [(_, first), _, _, ..] => format!("{first}, and {} more", running.len() - 1),
        _ => Vec::from_iter(running.iter().map(|(_, summary)| summary.as_str())).join(", "),
    }
}

fn key_of(wait: &Wait) -> (String, Awaited) {
    (line_of(&wait.node).to_owned(), wait.subject.clone())
}

/// What the web page says of a node that has no step left.
fn at_rest(world: &World, name: &str) -> Option<(&'static str, &'static str)> {
    let Some(found) = world.seen(name) else { return Some(("unknown", "It does not answer")) };
    if found.membership.is_none() {
        return Some(("unknown", "It is not a member"));
    }
    // The API has what its kubelet last said, which may be long ago.
    let view = world.api.as_ref().ok()?.nodes.get(name)?;
    (view.error.is_none() && found.health(Unit::Kubelet).is_ok()).then_some(("ready", "Ready"))
}

impl Progress {
    pub fn new<'a>(output: &Output, nodes: impl Iterator<Item = &'a str>) -> Self {
        let names: Vec<&str> = nodes.chain([CLUSTER]).collect();
        let live = std::io::stderr().is_terminal()
            && !output.is_json()
            && !output.is_verbose
            && std::env::var("TERM").is_ok_and(|term| term != "dumb");
        let is_crowd = names.len() > board::ROWS;
        let count = if is_crowd { format!(" +{}", names.len()) } else { String::new() };
        Self {
            output: *output,
            started: Instant::now(),
            width: names.iter().map(|name| name.len() + count.len()).max().unwrap_or(0),
            board: live.then(|| Board::new(&names).into()),
            held: is_crowd.then(RefCell::default),
            running: BTreeMap::new(),
            waits: BTreeMap::new(),
            states: names
                .iter()
                .filter(|_| output.is_relayed)
                .map(|name| ((*name).to_owned(), Value::Null))
                .collect(),
            log: RoundLog::default(),
            stopwatch: None,
        }
    }

    pub fn seconds(&self) -> f64 {
        (self.started.elapsed().as_secs_f64() * 10.0).round() / 10.0
    }

    fn emit(&self, event: &str, node: &Option<String>, mut fields: Value, text: Option<String>) {
        if self.output.is_json() {
            fields["event"] = json!(event);
            fields["seconds"] = json!(self.seconds());
            fields["node"] = json!(node);
            self.output.json_line(&fields);
        } else if let Some(text) = text.filter(|_| self.board.is_none()) {
            match &self.held {
                Some(held) => held.borrow_mut().push((line_of(node).to_owned(), text)),
                None => self.print(line_of(node), &text),
            }
        }
    }

    fn print(&self, label: &str, text: &str) {
        let (seconds, width) = (self.seconds(), self.width);
        self.output.note(&format!("{seconds:>6.1}s  {label:<width$}  {text}"));
    }

    /// Shows what has happened since the last call.
    pub fn flush(&self) {
        let held = self.held.as_ref().map(RefCell::take).unwrap_or_default();
        for (label, text) in board::labelled(board::gather(&held)) {
            self.print(&label, &text);
        }
    }

    fn show(&self, news: impl Fn(&str) -> Option<String>) {
        self.board.as_ref().inspect(|board| board.borrow_mut().update(news));
    }

    /// A line that stays, above the live ones.
    pub fn say(&self, text: &str) {
        tracing::info!("{text}");
        self.flush();
        match &self.board {
            Some(board) => board.borrow().say(text),
            None => self.output.note(text),
        }
    }

    /// Takes the live lines off the terminal while `work` uses it.
    pub async fn aside<T>(&mut self, work: impl AsyncFnOnce(&Output) -> T) -> T {
        self.flush();
        let names = self.board.take().map(|board| board.into_inner().names());
        let result = work(&self.output).await;
        let draw =
            |names: Vec<String>| Board::new(&Vec::from_iter(names.iter().map(String::as_str)));
        self.board = names.map(draw).map(RefCell::new);
        result
    }

    pub fn started(&mut self, step: &Step) {
        transcript::changes();
        // The plan that a run begins with has those of the other steps.
        if matches!(step.action, Action::ApplyAddon(_) | Action::PruneAddon(_)) {
            transcript::add_plan(&format!("{}\n{}", step.summary, step.diffs.concat()));
        }
        tracing::info!("{}: {} ({})", line_of(&step.node), step.summary, step.reason);
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.started(step));
        // Deliveries queue up, so the moment that tells something is their end.
        let text = (!step.action.runs_in_background()).then(|| step.summary.clone());
        let fields = json!({"kind": step.kind, "summary": step.summary, "reason": step.reason});
        self.emit("step-started", &step.node, fields, text.clone());
        self.running
            .entry(line_of(&step.node).to_owned())
            .or_default()
            .push((step.id(), step.summary.clone()));
        // In a crowd, the round has said so already.
        if self.held.is_none() || step.node.is_none() {
            self.flush();
            self.show(|name| text.clone().filter(|_| name == line_of(&step.node)));
        }
    }

    pub fn finished(&mut self, step: &Step, receipt: Option<&Delivered>) {
        tracing::debug!("{}: {}: done", line_of(&step.node), step.summary);
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.finished(step));
        let text = step.action.runs_in_background().then(|| format!("{}: done", step.summary));
        let mut fields = json!({"kind": step.kind, "summary": step.summary});
        if let Some(receipt) = receipt {
            fields["from"] = json!(receipt.from);
        }
        self.emit("step-done", &step.node, fields, text);
        self.running
            .entry(line_of(&step.node).to_owned())
            .or_default()
            .retain(|(id, _)| *id != step.id());
    }

    /// How far a blank machine has come. Plain lines and JSON get it only if it is `news`.
    pub fn stage(&self, node: &str, stage: BootStage, detail: &str, news: bool) {
        let text =
            format!("{}{}{detail}", stage.describe(), if detail.is_empty() { "" } else { ": " });
        self.show(|name| (name == node).then(|| text.clone()));
        if news {
            tracing::info!("{node}: {text}");
            if self.output.is_relayed && stage != BootStage::Joined {
                self.output.json_line(
                    &json!({"event": "state", "node": node, "phase": "booting", "text": text}),
                );
            }
            let fields = json!({"stage": stage, "detail": detail});
            self.emit("boot", &Some(node.to_owned()), fields, Some(text));
            self.flush();
        }
    }

    fn is_late(&self, wait: &Wait) -> bool {
        wait.crashes > 0
            || self.waits.get(&key_of(wait)).is_some_and(|it| it.began.elapsed() >= LATE)
    }

    fn awaiting(&self, wait: &Wait) -> String {
        let error =
            if self.is_late(wait) { format!(": {}", wait.last_error) } else { String::new() };
        format!("waiting for {}{error}", wait.subject)
    }

    /// The plans that follow only undo, so they say nothing of what each node still lacks.
    pub fn wind_down(&mut self, reason: &str, is_interrupted: bool) {
        self.states.clear();
        let advice = match self.output.is_relayed {
            // The page shows its own stop.
            true if is_interrupted => return,
            true => "",
            false => " Ctrl-C stops at once, and the next run tidies up.",
        };
        self.say(&format!("Stopping at a safe point: {reason}.{advice}"));
    }

    pub fn round(&mut self, plan: &Plan, world: Option<&World>) {
        self.log.round(plan);
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.round(plan));
        let (before, now) = (std::mem::take(&mut self.waits), Instant::now());
        for wait in &plan.waits {
            let known = before.get(&key_of(wait)).copied();
            let recent = known.filter(|it| it.mentioned.elapsed() < REMIND);
            let began = known.map_or(now, |it| it.began);
            self.waits.insert(key_of(wait), recent.unwrap_or(OpenWait { began, mentioned: now }));
            if recent.is_none() {
                let mut fields = json!(wait);
                fields["late"] = json!(self.is_late(wait));
                self.emit("waiting", &wait.node, fields, Some(self.awaiting(wait)));
            }
        }
        self.flush();
        let waits = BTreeMap::from_iter(plan.waits.iter().rev().map(|it| (line_of(&it.node), it)));
        let mut owed: BTreeMap<&str, Vec<&Step>> = BTreeMap::new();
        plan.steps.iter().for_each(|step| owed.entry(line_of(&step.node)).or_default().push(step));
        let state = |name: &str| {
            let owed = owed.get(name).map_or(&[][..], Vec::as_slice);
            let running = self.running.get(name).filter(|running| !running.is_empty());
            let (phase, text) =
                match (waits.get(name), running, owed.iter().min_by_key(|it| it.after.is_some())) {
                    (Some(wait), ..) => ("waiting", self.awaiting(wait)),
                    (_, Some(running), _) => ("working", brief(running)),
                    (_, _, Some(Step { summary, after: Some(after), .. })) => {
                        ("queued", format!("will {summary} once {after}"))
                    }
                    (_, _, Some(step)) => ("working", step.summary.clone()),
                    _ => ("idle", "nothing to do for now".to_owned()),
                };
            (
                phase,
                if owed.len() > 1 { format!("[{} steps left] {text}", owed.len()) } else { text },
            )
        };
        self.show(|name| Some(state(name).1));
        // The rounds of add-ons observe no node.
        let shown = self.states.keys().filter(|name| world.is_some() || *name == CLUSTER);
        let event = |name: &String| {
            let resting = world.filter(|_| name != CLUSTER).and_then(|it| at_rest(it, name));
            let (phase, text) = match (state(name), resting) {
                (("idle", _), Some((phase, text))) => (phase, text.to_owned()),
                (other, _) => other,
            };
            let node = (name != CLUSTER).then_some(name);
            (name.clone(), json!({"event": "state", "node": node, "phase": phase, "text": text}))
        };
        for (name, event) in Vec::from_iter(shown.map(event)) {
            let sent = self.states.entry(name).or_default();
            if *sent != event {
                self.output.json_line(&event);
                *sent = event;
            }
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.flush();
        self.board = None;
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.report(&self.output));
    }
}
