//! Restarts kube-proxy when its rules are gone from the kernel. In its nftables mode it would write
//! them again only when a Service changes, or within the hour.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, bail};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::Activity;
use ironkeel_core::services::network::rules::nft_family;

use super::Service;
use crate::os::net::packet_filter::query;
use crate::os::service_files::log_change;
use crate::os::{disk, systemd};

const EVERY: Duration = Duration::from_secs(5);
/// A kube-proxy that has run for this long has had time to write its rules.
const START_SECONDS: u64 = 45;

/// What the last check found or did.
#[derive(Clone, Copy, PartialEq)]
enum Last {
    Unknown,
    Present,
    Restarted,
}

pub async fn run(service: &Service) {
    let node = &service.settings;
    let second = node.network.as_ref().and_then(|it| it.second).map(|(_, address)| address);
    let addresses = [node.address].into_iter().chain(second).chain(node.routes_ipv6);
    let families = BTreeSet::from_iter(addresses.map(|it| nft_family(it.into())));
    let mut last = Last::Unknown;
    loop {
        let error = check(&families, &mut last).await.err().map(|error| format!("{error:#}"));
        service.report(|status| log_change("Services", &mut status.service_rules_error, error));
        // An error should clear as soon as the rules are back.
        tokio::time::sleep(if last == Last::Restarted { EVERY / 5 } else { EVERY }).await;
    }
}

async fn check(families: &BTreeSet<&str>, last: &mut Last) -> Result<()> {
    // A unit's file is written only as it restarts, so this is the mode that it runs in.
    if !disk::read(Unit::KubeProxy.path())?.is_some_and(|it| it.contains("--proxy-mode=nftables")) {
        *last = Last::Unknown;
        return Ok(());
    }
    let mut has_all = true;
    for family in families {
        let chain = query("nft", &["list", "chain", family, "kube-proxy", "nat-output"]).await?;
        has_all &= chain.is_some_and(|rules| rules.contains("jump"));
    }
    if has_all {
        *last = Last::Present;
        return Ok(());
    }
    let state = systemd::show().await?.remove(&Unit::KubeProxy).map(|it| it.state);
    // One that does not run has a finding of its own.
    let Some(state) = state.filter(|it| it.activity == Activity::Running) else { return Ok(()) };
    if *last == Last::Unknown && state.uptime_seconds < START_SECONDS {
        return Ok(());
    }
    if *last != Last::Restarted {
        systemd::job("try-restart", &Unit::KubeProxy.service()).await?;
        *last = Last::Restarted;
    }
    bail!("the rules of kube-proxy are gone, and it was restarted to write them again")
}
