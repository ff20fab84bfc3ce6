//! Live progress: a board on a terminal, plain lines elsewhere, events in JSON.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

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
    /// When each open wait was last mentioned.
    mentioned: BTreeMap<(String, Awaited), Instant>,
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

fn awaiting(wait: &Wait) -> String {
    format!("waiting for {}: {}", wait.subject, wait.last_error)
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
            mentioned: BTreeMap::new(),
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

    pub fn round(&mut self, plan: &Plan, world: Option<&World>) {
        self.log.round(plan);
        self.stopwatch.iter_mut().for_each(|stopwatch| stopwatch.round(plan));
        let before = std::mem::take(&mut self.mentioned);
        for wait in &plan.waits {
            let key = (line_of(&wait.node).to_owned(), wait.subject.clone());
            let recent = before.get(&key).copied().filter(|at| at.elapsed() < REMIND);
            if recent.is_none() {
                self.emit("waiting", &wait.node, json!(wait), Some(awaiting(wait)));
            }
            self.mentioned.insert(key, recent.unwrap_or_else(Instant::now));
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
                    (Some(wait), ..) => ("waiting", awaiting(wait)),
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
        let nodes = world.and_then(|world| world.api.as_ref().ok()).map(|api| &api.nodes);
        // The rounds of add-ons observe no node.
        for (name, sent) in
            self.states.iter_mut().filter(|(name, _)| world.is_some() || *name == CLUSTER)
        {
            let is_ready =
                nodes.and_then(|nodes| nodes.get(name)).is_some_and(|it| it.error.is_none());
            let (phase, text) = match state(name) {
                ("idle", _) if is_ready => ("ready", "Ready".to_owned()),
                other => other,
            };
            let event = json!({"event": "state", "node": (name != CLUSTER).then_some(name), "phase": phase, "text": text});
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
