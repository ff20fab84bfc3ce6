//! Runs a command for the page, in a process of its own, and keeps its events for whoever asks.
//!
//! So a run has the command's own lock, checks, plan and question, and outlives the page and this server.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Context;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::plan::diff;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::Child;
use tokio::sync::oneshot;

use super::action::Action;
use super::file::{ClusterFile, Version};
use super::{App, refusal};
use crate::failure::Outcome;

/// A question holds the cluster's lock, so a forgotten one counts as declined.
const QUESTION_TIME: Duration = Duration::from_secs(600);

#[derive(Clone, Deserialize)]
pub struct Wish {
    title: String,
    #[serde(flatten)]
    action: Action,
    #[serde(default)]
    flags: BTreeSet<String>,
    passphrase: Option<String>,
    /// The file to plan with. It is saved only once its plan is confirmed.
    version: Option<Version>,
    /// On how that was made.
    #[serde(default)]
    notes: Vec<String>,
}

/// The run `id` once more, with these flags added.
#[derive(Deserialize)]
pub struct Again {
    id: usize,
    flags: BTreeSet<String>,
}

#[derive(Deserialize)]
pub struct Answer {
    id: usize,
    /// The question's place among the events, so that a second tab cannot answer the next one unseen.
    question: usize,
    yes: bool,
}

struct Run {
    id: usize,
    /// Its version is there until it is saved, and its passphrase is not.
    wish: Wish,
    has_passphrase: bool,
    /// The text that it works from.
    source: String,
    started: Instant,
    events: Vec<Value>,
    /// Until it has ended.
    process: Option<Pid>,
    question: Option<(usize, oneshot::Sender<bool>)>,
    is_stopped: bool,
}

/// The latest run.
#[derive(Default)]
pub struct Runs(RefCell<Option<Run>>);

impl Run {
    fn add(&mut self, mut event: Value) {
        event["at"] = json!(self.started.elapsed().as_secs_f64());
        self.events.push(event);
    }

    /// Sees that the file on disk is the one that was planned with, and saves it if it is this run's own.
    fn settle(&mut self, file: &ClusterFile) -> Outcome<()> {
        if let Some(version) = &self.wish.version {
            file.save(version)?;
            self.wish.version = None;
        } else if file.read()?.as_ref() != Some(&self.source) {
            let message = format!("{} has changed since this plan was made", file.path.display());
            return Err(Finding::error(Id::FileChanged, message).fix("run this again").into());
        }
        Ok(())
    }
}

impl Runs {
    fn with<T>(&self, act: impl FnOnce(&mut Run) -> T) -> Option<T> {
        self.0.borrow_mut().as_mut().map(act)
    }

    pub fn is_active(&self) -> bool {
        self.with(|run| run.process).flatten().is_some()
    }

    /// How many have ended.
    pub fn finished(&self) -> usize {
        self.with(|run| run.id - usize::from(run.process.is_some())).unwrap_or(0)
    }

    pub async fn ended(&self) {
        while self.is_active() {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// The events past the first `after` of the run `id`, or all those of a newer one.
    pub fn since(&self, id: usize, after: usize) -> Value {
        json!(self.with(|run| json!({
            "id": run.id,
            "title": run.wish.title,
            "stopped": run.is_stopped,
            "repeatable": !run.has_passphrase,
            "flags": run.wish.action.flags(),
            "active": run.process.is_some(),
            "seconds": run.started.elapsed().as_secs_f64(),
            "question": run.question.as_ref().map(|(index, _)| index),
            "events": run.events.get(if run.id == id { after } else { 0 }..).unwrap_or_default(),
        })))
    }

    pub fn answer(&self, file: &ClusterFile, answer: Answer) -> Outcome<()> {
        let give = |run: &mut Run| {
            let is_meant =
                |(index, _): &mut (usize, _)| (run.id, *index) == (answer.id, answer.question);
            let (_, reply) = run.question.take_if(is_meant)?;
            let settled = if answer.yes { run.settle(file) } else { Ok(()) };
            for finding in settled.as_ref().err().into_iter().flat_map(|it| &it.findings) {
                run.add(json!({"event": "finding", "finding": finding}));
            }
            // A run that has ended meanwhile needs no answer.
            let _ = reply.send(answer.yes && settled.is_ok());
            Some(())
        };
        self.with(give).flatten().ok_or_else(|| refusal("that question is no longer open"))
    }

    /// Stops it at a safe point, however often it is asked.
    pub fn stop(&self) {
        if self.with(|run| run.is_stopped) == Some(false) {
            self.interrupt();
        }
    }

    /// Like Ctrl-C: the first stops at a safe point, and the second at once.
    pub fn interrupt(&self) {
        self.with(|run| {
            if let (None, Some(process)) = (run.question.take(), run.process) {
                run.is_stopped = kill(process, Signal::SIGINT).is_ok();
            }
        });
    }

    /// Adds the question `event`, and gives the answer.
    async fn ask(&self, event: Value) -> bool {
        let (reply, answer) = oneshot::channel();
        self.with(|run| {
            run.question = Some((run.events.len(), reply));
            run.add(event);
        });
        let yes = tokio::time::timeout(QUESTION_TIME, answer).await == Ok(Ok(true));
        self.with(|run| {
            run.question = None;
            run.add(json!({"event": "answer", "yes": yes}));
        });
        yes
    }
}

pub async fn again(app: &Rc<App>, Again { id, flags }: Again) -> Outcome<Value> {
    let wish = app.runs.with(|run| (run.id == id).then(|| run.wish.clone())).flatten();
    let mut wish = wish.ok_or_else(|| refusal("another run has begun since that one"))?;
    wish.flags.extend(flags);
    start(app, wish).await
}

pub async fn start(app: &Rc<App>, mut wish: Wish) -> Outcome<Value> {
    let _no_probes = app.watch.probing.lock().await;
    if app.runs.is_active() {
        return Err(refusal("another run is under way, or waits for your answer: see Activity"));
    }
    app.discovery.close().await;
    let source = match &wish.version {
        Some(version) => app.file.prepare(version)?,
        None => app.file.read()?.ok_or_else(|| refusal("there is no file yet"))?,
    };
    let has_passphrase = wish.passphrase.is_some();
    let mut command = wish.action.command(&app.file, &wish.flags, wish.passphrase.take())?;
    let notes = wish.notes.iter().map(|it| json!({"event": "note", "text": format!("Note: {it}")}));
    let mut events = Vec::from_iter(notes);
    if let Some(version) = &wish.version {
        let diff =
            diff::unified("cluster.yaml", Some(&app.file.open()?.version.text), &version.text);
        events.push(json!({"event": "edit", "diff": diff}));
    }
    let child = command.spawn().context("cannot start the run")?;
    let id = app.runs.finished() + 1;
    let mut run = Run {
        id,
        wish,
        has_passphrase,
        source: source.clone(),
        started: Instant::now(),
        events: Vec::new(),
        process: child.id().map(|id| Pid::from_raw(id.cast_signed())),
        question: None,
        is_stopped: false,
    };
    events.into_iter().for_each(|event| run.add(event));
    app.runs.0.replace(Some(run));
    tokio::task::spawn_local(follow(app.clone(), child, source));
    Ok(json!({"id": id}))
}

async fn follow(app: Rc<App>, mut child: Child, source: String) {
    let add = |event: Value| app.runs.with(|run| run.add(event));
    if let Some((mut stdin, stdout)) = child.stdin.take().zip(child.stdout.take()) {
        // If it has gone, its exit status says so.
        let _ = stdin.write_all(format!("{}\n", json!(source)).as_bytes()).await;
        let mut lines = BufReader::new(stdout).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            let event = serde_json::from_str(&line).ok().filter(Value::is_object);
            let event = event.unwrap_or_else(|| json!({"event": "note", "text": line}));
            if event["event"] == "question" {
                let yes = event["name"].as_str().unwrap_or("y").to_owned();
                let answer = if app.runs.ask(event).await { yes } else { String::new() };
                let _ = stdin.write_all(format!("{answer}\n").as_bytes()).await;
            } else {
                add(event);
            }
        }
    }
    let mut is_done = child.wait().await.is_ok_and(|status| status.success());
    if is_done && app.runs.with(|run| run.wish.version.is_some()) == Some(true) {
        let text = "No machine needs a change. Save the change to the file?";
        is_done = app.runs.ask(json!({"event": "question", "text": text})).await;
    }
    add(json!({"event": "ended", "ok": is_done}));
    app.runs.with(|run| run.process = None);
}

/// In the run's own process: the text that it is to work from.
pub fn relayed_file() -> Outcome<String> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line).context("cannot read standard input")?;
    Ok(serde_json::from_str(&line).context("the web page sent no file")?)
}
