//! Keeps the overview current while a page asks for it, over connections that stay open.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ironkeel_core::finding::{Finding, Id, Severity};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::plan::{Intent, Options, Survey};
use ironkeel_core::report::overview;
use ironkeel_wire::protocol::request;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{App, refusal};
use crate::cli::Format;
use crate::engine::health;
use crate::engine::{addons, preview};
use crate::failure::Outcome;
use crate::output::{Output, plan};
use crate::project::Project;
use crate::remote::fleet::Fleet;
use crate::remote::ssh;

const PAUSE: Duration = Duration::from_secs(3);
/// With no page for so long, the connections are closed.
const IDLE: Duration = Duration::from_secs(30);
/// `doctor` and `plan` cost the nodes more, so they run when the status changes, and else this often.
const CLOSE_LOOK: Duration = Duration::from_secs(120);
const CLOSE_LOOK_IF_AILING: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Watch {
    asked: Cell<Option<Instant>>,
    serial: Cell<usize>,
    latest: RefCell<Value>,
    fleet: RefCell<Option<Fleet>>,
    /// Held during `doctor`, whose probes take ports that a run may need.
    pub probing: tokio::sync::Mutex<()>,
}

#[derive(Deserialize)]
pub struct LogWish {
    node: String,
    unit: Unit,
}

/// What `doctor` and `plan` last said, and of which state of things.
struct CloseLook {
    of: BTreeSet<(Id, Option<String>)>,
    until: Instant,
    diagnosis: Vec<Finding>,
    drift: Value,
}

impl Watch {
    /// `look` is left out if the page has it, and null before the first.
    pub fn since(&self, serial: usize) -> Value {
        self.asked.set(Some(Instant::now()));
        match self.serial.get() {
            now if now == serial => json!({"serial": now}),
            now => json!({"serial": now, "look": *self.latest.borrow()}),
        }
    }

    pub async fn log(&self, LogWish { node, unit }: LogWish) -> Outcome<Value> {
        let fleet = self
            .fleet
            .borrow()
            .clone()
            .ok_or_else(|| refusal("the machines are not connected yet"))?;
        let lines: Vec<String> = fleet.link(&node)?.call(request::RecentLog(unit)).await?;
        Ok(json!(fleet.project.redacted().1.lines(&lines)))
    }

    fn publish(&self, look: Value) {
        self.latest.replace(look);
        self.serial.set(self.serial.get() + 1);
    }

    fn is_wanted(&self) -> bool {
        self.asked.get().is_some_and(|asked| asked.elapsed() < IDLE)
    }
}

pub async fn keep(app: Rc<App>) {
    let (watch, mut close, mut runs) = (&app.watch, None, 0);
    loop {
        let is_after_run = std::mem::replace(&mut runs, app.runs.finished()) != runs;
        if (!watch.is_wanted() || is_after_run) && !watch.latest.borrow().is_null() {
            watch.fleet.take();
            watch.publish(Value::Null);
        }
        app.discovery.close_if_idle().await;
        if !watch.is_wanted() {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        }
        if let Err(failure) = look(&app, &mut close).await {
            watch.publish(json!({"failure": failure.findings, "closing": failure.closing.map(|it| it.to_string())}));
        }
        tokio::time::sleep(PAUSE).await;
    }
}

async fn look(app: &App, close: &mut Option<CloseLook>) -> Outcome<()> {
    let Some(source) = app.file.read()? else {
        app.watch.publish(json!({"noFile": true}));
        return Ok(());
    };
    let kept = app.watch.fleet.borrow().clone().filter(|fleet| fleet.project.is_current(&source));
    let mut fleet = match kept {
        Some(fleet) => fleet,
        None => {
            *close = None;
            if crate::project::parse(&app.file.folder(), &source).cluster.is_none() {
                app.watch.publish(json!({"invalid": true}));
                return Ok(());
            }
            let project = Project::from_text(&app.file.path, source, &Output::new(Format::Text))?;
            ssh::make_room(project.cluster.nodes.len())?;
            Fleet::new(&project)
        }
    };
    fleet.reconnect().await;
    let hosts = fleet.meet_members().await;
    let (world, lock) = (fleet.with_api(hosts).await, fleet.lock_holder().await);
    app.watch.fleet.replace(Some(fleet.clone()));
    let mut overview = overview::assess(&Survey::new(Intent::of(&fleet.project.cluster), &world));
    let (errors, warnings): (Vec<_>, Vec<_>) = addons::ailing(&fleet, &world)
        .await
        .into_iter()
        .partition(|it| it.severity == Severity::Error);
    overview.status.add_errors(errors);
    overview.status.findings.extend(warnings);

    let of =
        BTreeSet::from_iter(overview.status.findings.iter().map(|it| (it.id, it.node.clone())));
    close.take_if(|close| close.of != of || lock.is_some());
    let ask = async |name| Some((name, fleet.probe(name, request::CurrentUsage).await.ok()?));
    let usage = join_all(world.all_seen().map(|(name, _)| ask(name))).await;
    let usage = json!(BTreeMap::from_iter(usage.into_iter().flatten()));
    let taken = ironkeel_wire::system::now();
    let publish = |close: &Option<CloseLook>| {
        let drift = close.as_ref().map(|it| &it.drift);
        let overview = match close {
            Some(close) => overview.clone().with_diagnosis(&close.diagnosis),
            None => overview.clone(),
        };
        app.watch.publish(json!({"overview": overview, "taken": taken, "lock": lock, "drift": drift, "usage": usage}));
    };
    publish(close);
    let is_due = close.as_ref().is_none_or(|close| close.until < Instant::now());
    if is_due && overview.status.installed == Some(true) && lock.is_none() && !app.runs.is_active()
    {
        // A connection that has only just died says less than an attempt at a new one.
        fleet.reconnect().await;
        let probing = app.watch.probing.lock().await;
        if app.runs.is_active() {
            return Ok(());
        }
        let (_, findings) = health::examine(&mut fleet).await;
        drop(probing);
        let is_ailing = findings.iter().any(|finding| finding.severity == Severity::Error);
        let mut options = Options::new();
        options.addons = true;
        let drift = match preview::Preview::of(&mut fleet, &options).await.map(|it| it.plan) {
            Ok(plan) => {
                json!({"plan": plan::PlanOutline::of(&plan, false), "refusals": plan.refusals})
            }
            Err(failure) => json!({"refusals": failure.findings}),
        };
        let until = Instant::now() + if is_ailing { CLOSE_LOOK_IF_AILING } else { CLOSE_LOOK };
        *close = Some(CloseLook { of, until, diagnosis: findings, drift });
        publish(close);
    }
    Ok(())
}
