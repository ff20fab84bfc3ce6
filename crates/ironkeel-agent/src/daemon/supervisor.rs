//! Runs each task of the node service on a thread of its own, and restarts one that panics.
//!
//! So a slow disk never holds up the floating address's election, nor a hung share a renewal.

use std::panic::AssertUnwindSafe;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use ironkeel_core::services::{NodeFeature, NodeSettings, NodeStatus};
use ironkeel_wire::system::held;
use tokio::sync::{Notify, watch};

use crate::os::service_files::StatusFile;
use crate::os::{back_off, logging};

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// What every task is given.
pub struct Service {
    pub settings: NodeSettings,
    /// Wakes the firewall's task.
    pub nodes_changed: Notify,
    status: Mutex<(NodeStatus, StatusFile<NodeStatus>)>,
    stopping: watch::Sender<bool>,
}

impl Service {
    pub fn new(settings: NodeSettings) -> Self {
        let status = Mutex::new((NodeStatus::default(), StatusFile::new()));
        let service = Self {
            settings,
            nodes_changed: Notify::new(),
            status,
            stopping: watch::Sender::new(false),
        };
        service.report(|_| {});
        service
    }

    /// Changes the status file, which observations read.
    pub fn report(&self, change: impl FnOnce(&mut NodeStatus)) {
        let (status, file) = &mut *held(&self.status);
        change(status);
        file.publish(Path::new(&self.settings.status_file), status);
    }

    /// Resolves once the service is told to stop.
    pub async fn stopped(&self) {
        let _ = self.stopping.subscribe().wait_for(|stopping| *stopping).await;
    }
}

/// One job of the node service.
pub struct Task {
    name: &'static str,
    run: fn(&Service) -> LocalBoxFuture<'_, ()>,
    feature: Option<NodeFeature>,
    is_awaited: bool,
}

impl Task {
    pub const fn new(name: &'static str, run: fn(&Service) -> LocalBoxFuture<'_, ()>) -> Self {
        Self { name, run, feature: None, is_awaited: false }
    }

    /// A panic also counts as that feature's error, until the task reports again.
    pub const fn of(self, feature: NodeFeature) -> Self {
        Self { feature: Some(feature), ..self }
    }

    /// The service ends only once it has returned, which it must after [`Service::stopped`].
    pub const fn awaited_at_stop(self) -> Self {
        Self { is_awaited: true, ..self }
    }
}

/// The tasks that were started.
pub struct Running {
    service: Arc<Service>,
    awaited: Vec<JoinHandle<()>>,
}

impl Running {
    pub fn stop(self) {
        self.service.stopping.send_replace(true);
        // The supervisor has caught every panic.
        self.awaited.into_iter().for_each(|thread| drop(thread.join()));
    }
}

pub fn start(tasks: &'static [Task], service: &Arc<Service>) -> Result<Running> {
    let mut awaited = Vec::new();
    for task in tasks {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (thread, service) =
            (std::thread::Builder::new().name(task.name.into()), service.clone());
        let thread = thread.spawn(move || runtime.block_on(supervise(task, &service)))?;
        awaited.extend(task.is_awaited.then_some(thread));
    }
    Ok(Running { service: service.clone(), awaited })
}

async fn supervise(task: &Task, service: &Service) {
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let run = AssertUnwindSafe(async { (task.run)(service).await });
        let Err(panic) = run.catch_unwind().await else { return };
        let message = logging::panic_message(&*panic);
        tracing::error!("{}: restarting after a panic: {message}", task.name);
        service.report(|status| {
            let last = status.panics.entry(task.name.to_owned()).or_default();
            (last.count, last.message) = (last.count.saturating_add(1), message.to_owned());
            let error = Some(format!("it hit a bug: {message}"));
            match task.feature {
                Some(NodeFeature::PodNetwork) => status.network_error = error,
                Some(NodeFeature::ServiceRules) => status.service_rules_error = error,
                Some(NodeFeature::FloatingAddress) => status.vip_error = error,
                Some(NodeFeature::Announcer) => {
                    (status.announcer_error, status.announced) = (error, Vec::new())
                }
                Some(NodeFeature::Allocator) => status.allocator_error = error,
                None => {}
            }
        });
        failures = if started.elapsed() > LONGEST_PAUSE { 0 } else { failures + 1 };
        tokio::select! {
            () = tokio::time::sleep(back_off(failures, LONGEST_PAUSE)) => {}
            () = service.stopped() => return,
        }
    }
}

#[test]
fn a_task_that_panics_is_reported_and_restarted_and_the_others_go_on() {
    static TASKS: [Task; 2] = [
        Task::new("shaky", |it| shaky(it).boxed_local()).of(NodeFeature::PodNetwork),
        Task::new("steady", |it| steady(it).boxed_local()).awaited_at_stop(),
    ];
    async fn shaky(service: &Service) {
        let panics = held(&service.status).0.panics.get("shaky").map_or(0, |it| it.count);
        assert!(panics == 2, "bug {panics}");
        service.stopping.send_replace(true);
    }
    async fn steady(service: &Service) {
        service.stopped().await;
        service.report(|status| status.routes += 1);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("status.json");
    let settings = serde_json::json!({"format": 1, "name": "w1", "address": "203.0.113.21", "caFile": "", "statusFile": path});
    let service = Arc::new(Service::new(serde_json::from_value(settings).unwrap()));
    start(&TASKS, &service).unwrap().awaited.into_iter().for_each(|thread| thread.join().unwrap());

    let status: NodeStatus = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!(
        Vec::from_iter(status.panics.iter().map(|(name, it)| (name.as_str(), it.count))),
        [("shaky", 2)]
    );
    assert_eq!((status.network_error.as_deref(), status.routes), (Some("it hit a bug: bug 1"), 1));
}
