//! The node service: the table of its tasks, and its start and end.

mod admin;
mod datagrams;
mod default_classes;
mod firewall;
mod forwarding;
mod http;
mod load_balancer;
mod metrics;
mod metrics_api;
mod network;
mod reboots;
mod renewal;
mod service_rules;
mod supervisor;
mod vip;
mod volumes;

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use futures_util::FutureExt;
use ironkeel_core::services::NodeFeature;

use crate::actions::{backups, images, updaters};
use crate::os::notify;
use crate::os::service_files::read_settings;
use supervisor::{Service, Task};

/// Every task. One that has nothing to do on this node returns, and the others never do.
const TASKS: &[Task] = &[
    Task::new("pod network", |it| network::run(it).boxed_local()).of(NodeFeature::PodNetwork),
    Task::new("Service rules", |it| service_rules::run(it).boxed_local())
        .of(NodeFeature::ServiceRules),
    Task::new("VIP", |it| vip::run(it).boxed_local())
        .of(NodeFeature::FloatingAddress)
        .awaited_at_stop(),
    Task::new("announcer", |it| load_balancer::announcer::run(it).boxed_local())
        .of(NodeFeature::Announcer)
        .awaited_at_stop(),
    Task::new("allocator", |it| load_balancer::allocator::run(it).boxed_local())
        .of(NodeFeature::Allocator),
    Task::new("IPv6 forwarding", |it| forwarding::run(it.settings.routes_ipv6).boxed_local()),
    Task::new("firewall", |it| firewall::run(it).boxed_local()),
    Task::new("images", |_| images::keep_loaded().boxed_local()),
    Task::new("renewal", |_| renewal::run().boxed_local()),
    Task::new("signing", |it| renewal::serve(it.settings.address).boxed_local()),
    Task::new("metrics", |it| metrics::serve(it.settings.address).boxed_local()),
    Task::new("metrics API", |it| metrics_api::serve(it).boxed_local()),
    Task::new("metrics APIService", |it| metrics_api::registration::run(it).boxed_local())
        .awaited_at_stop(),
    Task::new("volume directories", |it| volumes::folders::run(it).boxed_local()),
    Task::new("volumes", |it| volumes::provisioner::run(it).boxed_local()),
    Task::new("default classes", |it| default_classes::run(it).boxed_local()),
    Task::new("local backups", |_| backups::run_local().boxed_local()),
    Task::new("scheduled backups", |_| backups::run_scheduled().boxed_local()),
    Task::new("reboot requests", |_| reboots::request_turns().boxed_local()),
    Task::new("reboot turns", |_| reboots::grant_turns().boxed_local()),
    Task::new("OS updaters", |_| updaters::keep_following().boxed_local()),
];

/// Runs until SIGTERM, then hands its addresses over. Routes and rules stay.
///
/// It fails only if the settings are unusable. A task logs or reports its errors, and tries again.
pub async fn run(settings: &Path) -> Result<()> {
    let service = Arc::new(Service::new(read_settings(settings)?));
    let stop = notify::stop_signal()?;
    let running = supervisor::start(TASKS, &service)?;
    notify::ready()?;
    stop.await;
    running.stop();
    Ok(())
}
