//! The node service: the pod network, and on controllers the floating address.

mod forwarding;
mod http;
mod metrics;
mod network;
pub mod reboots;
mod renewal;
pub mod upkeep;
mod vip;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use futures_util::FutureExt;
use ironkeel_core::services::{NodeSettings, NodeStatus};

use crate::os::notify;
use crate::os::service_files::{StatusFile, read_settings};

/// Runs until SIGTERM, then hands the floating address over. Routes and rules stay.
///
/// Fails only if the settings are unusable. Other errors go to the status file and are retried.
pub async fn run(settings: &Path) -> Result<()> {
    let settings: NodeSettings = read_settings(settings)?;
    let stop = notify::stop_signal()?.shared();
    let report = Report::new(&settings.status_file);
    notify::ready()?;

    if let Some(address) = settings.routes_ipv6 {
        tokio::spawn(forwarding::keep(address));
    }
    let network = async {
        let Some(network) = &settings.network else { return stop.clone().await };
        tokio::select! {
            () = network::keep(&settings, network, &report) => {}
            () = stop.clone() => {}
        }
    };
    let vip = async {
        if let Some(vip) = &settings.vip {
            vip::keep(&settings, vip, &report, stop.clone()).await;
        }
    };
    tokio::join!(network, vip);
    Ok(())
}

/// The status that both tasks write to.
struct Report {
    path: PathBuf,
    state: Mutex<(NodeStatus, StatusFile<NodeStatus>)>,
}

impl Report {
    fn new(path: &str) -> Self {
        let state = Mutex::new((NodeStatus::default(), StatusFile::new()));
        let report = Self { path: path.into(), state };
        report.update(|_| {});
        report
    }

    fn update(&self, change: impl FnOnce(&mut NodeStatus)) {
        let (status, file) = &mut *ironkeel_wire::system::held(&self.state);
        change(status);
        file.publish(&self.path, status);
    }
}
