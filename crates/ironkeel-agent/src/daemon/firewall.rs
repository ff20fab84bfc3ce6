//! Keeps the host firewall in the kernel, and open to every Node.

use std::time::Duration;

use anyhow::Result;
use ironkeel_core::model::layout;
use std::net::IpAddr;

use super::Service;
use crate::actions::firewall::Loaded;
use crate::os::service_files::{self, log_change};

/// How soon it is back after somebody flushed the ruleset.
const EVERY: Duration = Duration::from_secs(10);

pub async fn run(service: &Service) {
    let mut loaded = Loaded::default();
    loop {
        let error = loaded.ensure().await.err().map(|error| format!("{error:#}"));
        service.report(|status| log_change("firewall", &mut status.firewall_error, error));
        let _ = tokio::time::timeout(EVERY, service.nodes_changed.notified()).await;
    }
}

/// Takes the Nodes' addresses from the task that watches them.
pub fn admit(service: &Service, addresses: &[IpAddr]) -> Result<()> {
    service_files::remember(layout::NODE_ADDRESSES, &addresses)?;
    service.nodes_changed.notify_one();
    Ok(())
}
