//! Moves traffic away from a controller before something on it stops, and takes a host down.

use std::time::Duration;

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::services::NodeStatus;

use crate::os::{disk, process, systemd};

const POLL: Duration = Duration::from_millis(100);
/// With no peer ready, the address stays where it is.
const HANDOVER_POLLS: u32 = 20;

fn holds_vip() -> bool {
    let status = disk::read(layout::NODE_STATUS).ok().flatten();
    status
        .and_then(|text| serde_json::from_str::<NodeStatus>(&text).ok())
        .is_some_and(|status| status.holds_vip)
}

/// Hands the floating address over, then stops the API server. That says "not ready" for a few
/// seconds, during which balancers move away, and then finishes its requests.
pub async fn stop_api_server() -> Result<()> {
    in_order("stop").await
}

/// As one job of systemd's, so that it starts again whatever becomes of this process.
pub async fn restart_api_server() -> Result<()> {
    in_order("restart").await
}

async fn in_order(verb: &str) -> Result<()> {
    if !systemd::show().await?.contains_key(&Unit::KubeApiserver) {
        return Ok(());
    }
    std::fs::create_dir_all(layout::RUN)?;
    std::fs::write(layout::VIP_YIELD, "")?;
    for _ in (0..HANDOVER_POLLS).take_while(|_| holds_vip()) {
        tokio::time::sleep(POLL).await;
    }
    let done = systemd::job(verb, &Unit::KubeApiserver.service()).await;
    disk::remove(layout::VIP_YIELD).and(done)
}

/// `verb` is `reboot` or `poweroff`. It happens in a moment, so that the answer gets out first.
pub async fn go_down(verb: &str) -> Result<()> {
    let args = ["--on-active=1", "--timer-property=AccuracySec=100ms", "systemctl", verb];
    std::fs::create_dir_all(layout::RUN)?;
    std::fs::write(layout::GOING_DOWN, "")?;
    process::run("systemd-run", &args, 30)
        .await
        .map(drop)
        .inspect_err(|_| drop(disk::remove(layout::GOING_DOWN)))
}

/// One that is still up after ten minutes is staying.
pub fn is_going_down() -> bool {
    super::updaters::age(layout::GOING_DOWN).is_some_and(|seconds| seconds < 600)
}
