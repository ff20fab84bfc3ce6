//! Keeps IPv6 forwarding on. A file of sysctls would not do, since the order matters.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::os::net::netlink;
use crate::os::service_files::log_change;

const EVERY: Duration = Duration::from_secs(10);

pub async fn run(address: Option<IpAddr>) {
    let Some(address) = address else { return };
    let mut last = None;
    loop {
        log_change(
            "IPv6 forwarding",
            &mut last,
            turn_on(address).await.err().map(|error| format!("{error:#}")),
        );
        tokio::time::sleep(if last.is_some() { EVERY / 10 } else { EVERY }).await;
    }
}

/// A router ignores advertisements, and would lose its default route, unless it is told otherwise first.
async fn turn_on(address: IpAddr) -> Result<()> {
    let link = netlink::link_of(&netlink::connect()?, address).await?;
    for (setting, from, to) in
        [(format!("{}/accept_ra", link.name), "1", "2"), ("all/forwarding".to_owned(), "0", "1")]
    {
        let path = format!("/proc/sys/net/ipv6/conf/{setting}");
        if std::fs::read_to_string(&path).context("the kernel has no IPv6")?.trim() == from {
            std::fs::write(&path, to).with_context(|| format!("cannot set {path}"))?;
        }
    }
    Ok(())
}
