//! Runs a command for the page, in a process of its own, and keeps its events for whoever asks.
//!
//! So a run has the command's own lock, checks, plan and question, and outlives the page and this server.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::process::Stdio;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::Context;
use ironkeel_core::finding::{Finding, Id};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::oneshot;

use super::file::{ClusterFile, Version};
use super::{App, refusal};
use crate::failure::Outcome;
use crate::files;

/// A question holds the cluster's lock, so a forgotten one counts as declined.
const QUESTION_TIME: Duration = Duration::from_secs(600);
const PASSPHRASE: &str = "IRONKEEL_BACKUP_PASSPHRASE";

#[derive(Deserialize)]
pub struct Wish {
    title: String,
    #[serde(flatten)]
    action: Action,
    #[serde(default)]
    flags: BTreeSet<Flag>,
    /// The file to plan with. It is saved only once its plan is confirmed.
    version: Option<Version>,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
enum Action {
    Apply,
    Reboot { node: String },
    Renew,
    Backup { passphrase: Option<String> },
}

#[derive(Deserialize, serde::Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "kebab-case")]
enum Flag {
    Prune,
    AllowDowntime,
    AllowBarePodLoss,
    AllowEmptydirLoss,
    AllowUnreplacedPods,
    AllowLocalVolumeLoss,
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
    title: String,
    started: Instant,
    events: Vec<Value>,
    /// Until it has ended.
    process: Option<Pid>,
    question: Option<(usize, oneshot::Sender<bool>)>,
    unsaved: Option<Version>,
}

/// The latest run.
#[derive(Default)]
pub struct Runs(RefCell<Option<Run>>);

impl Run {
    fn add(&mut self, mut event: Value) {
        event["at"] = json!(self.started.elapsed().as_secs_f64());
        self.events.push(event);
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
            "title": run.title,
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
            // If this fails, the dropped reply is a no.
            let saved =
                run.unsaved.take().filter(|_| answer.yes).map(|version| file.save(&version));
            Some(saved.transpose().map(|_| reply.send(answer.yes).unwrap_or_default()))
        };
        self.with(give).flatten().unwrap_or_else(|| Err(refusal("that question is no longer open")))
    }

    /// Like Ctrl-C: the first stops at a safe point, and the second at once.
    pub fn stop(&self) {
        self.with(|run| {
            if run.question.take().is_none() {
                run.process.map(|process| kill(process, Signal::SIGINT));
            }
        });
    }
}

fn command(file: &ClusterFile) -> Outcome<Command> {
    let mut command = Command::new(std::env::current_exe().context("cannot find this executable")?);
    // The terminal's Ctrl-C is passed on by `stop`, and must not come twice.
    command.arg("--config").arg(&file.path).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    Ok(command)
}

pub async fn kubeconfig(file: &ClusterFile) -> Outcome<String> {
    let ran = command(file)?.arg("kubeconfig").output().await.context("cannot run `kubeconfig`")?;
    if ran.status.success() {
        return Ok(String::from_utf8_lossy(&ran.stdout).into_owned());
    }
    let finding = Finding::error(Id::Failed, "cannot make a kubeconfig");
    Err(finding.cause(String::from_utf8_lossy(&ran.stderr)).into())
}

#[derive(Deserialize)]
pub struct Adoption {
    host: String,
    /// It need hold no more than how to log in.
    version: Version,
}

/// What `adopt` reports, once it has written the file.
pub async fn adopt(file: &ClusterFile, wish: Adoption) -> Outcome<Value> {
    let (mut command, old) = (command(file)?, file.base_of(&wish.version)?);
    if file.open()?.version.text != wish.version.text {
        files::replace(&file.path, &wish.version.text)?;
    }
    let ran = command
        .args(["--output=json", "adopt", "--", &wish.host])
        .output()
        .await
        .context("cannot run `adopt`")?;
    let printed: Value = serde_json::from_slice(&ran.stdout).unwrap_or_default();
    if ran.status.success() {
        return Ok(printed);
    }
    match old {
        Some(text) => files::replace(&file.path, &text)?,
        None => std::fs::remove_file(&file.path).context("cannot remove the unfinished file")?,
    }
    let unexplained = Finding::error(Id::Failed, "cannot read the cluster")
        .cause(String::from_utf8_lossy(&ran.stderr));
    Err(serde_json::from_value(printed["findings"].clone()).unwrap_or(vec![unexplained]).into())
}

pub async fn start(app: &Rc<App>, wish: Wish) -> Outcome<Value> {
    let _no_probes = app.watch.probing.lock().await;
    if app.runs.is_active() {
        return Err(refusal("another run is under way, or waits for your answer: see Activity"));
    }
    app.discovery.close().await;
    let source = match &wish.version {
        Some(version) => app.file.prepare(version)?,
        None => app.file.read()?.ok_or_else(|| refusal("there is no file yet"))?,
    };
    let mut command = command(&app.file)?;
    let flags =
        wish.flags.iter().map(|flag| format!("--{}", json!(flag).as_str().unwrap_or_default()));
    command.arg("--relayed");
    match &wish.action {
        Action::Apply => command.arg("apply").args(flags),
        Action::Reboot { node } => command.args(["node", "reboot"]).args(flags).args(["--", node]),
        Action::Renew => command.args(["certs", "renew"]),
        Action::Backup { passphrase } => {
            let path = app.file.folder().join(format!("backup-{}.tar.age", files::stamp()));
            command
                .args(["backup", "create"])
                .arg(path)
                .envs(passphrase.iter().map(|it| (PASSPHRASE, it)))
        }
    };
    let child = command.spawn().context("cannot start the run")?;
    let id = app.runs.finished() + 1;
    app.runs.0.replace(Some(Run {
        id,
        title: wish.title,
        started: Instant::now(),
        events: Vec::new(),
        process: child.id().map(|id| Pid::from_raw(id.cast_signed())),
        question: None,
        unsaved: wish.version,
    }));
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
            let is_question = event["event"] == "question";
            add(event);
            if is_question {
                let (reply, answer) = oneshot::channel();
                app.runs.with(|run| run.question = Some((run.events.len() - 1, reply)));
                let yes = tokio::time::timeout(QUESTION_TIME, answer).await == Ok(Ok(true));
                app.runs.with(|run| run.question = None);
                add(json!({"event": "answer", "yes": yes}));
                let _ = stdin.write_all(if yes { b"y\n" } else { b"n\n" }).await;
            }
        }
    }
    let mut is_done = child.wait().await.is_ok_and(|status| status.success());
    // A change that needed no step was never asked about.
    let unsaved = app.runs.with(|run| run.unsaved.take()).flatten().filter(|_| is_done);
    if let Some(Err(failure)) = unsaved.map(|version| app.file.save(&version)) {
        for finding in failure.findings {
            add(json!({"event": "finding", "finding": finding}));
        }
        is_done = false;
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
