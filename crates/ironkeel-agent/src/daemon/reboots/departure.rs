//! Readies this node to go down, and undoes that if it then stays up.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::EtcdMember;
use ironkeel_core::rules::quorum::{Candidate, next_leader};
use serde_json::json;

use crate::actions::quiesce;
use crate::clients::etcd::Etcd;
use crate::os::{disk, systemd};

pub async fn prepare() -> Result<()> {
    // etcd tries again as it stops, so a failure here costs an election at worst.
    if let Err(error) = hand_over_etcd().await {
        tracing::info!("reboots: cannot move etcd's leadership: {error:#}");
    }
    quiesce::stop_api_server().await
}

pub async fn call_off() -> Result<()> {
    disk::remove(layout::VIP_YIELD)?;
    if systemd::show().await?.contains_key(&Unit::KubeApiserver) {
        systemd::job("start", &Unit::KubeApiserver.service()).await?;
    }
    Ok(())
}

async fn hand_over_etcd() -> Result<()> {
    if !Path::new(&Leaf::EtcdClient.cert_path()).exists() {
        return Ok(());
    }
    let etcd = Etcd::local(Duration::from_secs(10))?;
    let view = etcd.view().await?;
    if view.leader != view.id {
        return Ok(());
    }
    let candidates = join_all(view.members.iter().map(candidate)).await;
    if let Some((name, id)) = next_leader(&view, candidates) {
        etcd.call("/v3/maintenance/transfer-leadership", json!({"targetID": id.to_string()}))
            .await?;
        tracing::info!("reboots: moved etcd's leadership to {name}");
    }
    Ok(())
}

/// Asks a member for its health. This node has the only turn, so no other is about to go down.
async fn candidate(member: &EtcdMember) -> Candidate<'_> {
    let health = async {
        let peer: SocketAddr = member.peer_url.trim_start_matches("https://").parse()?;
        Etcd::at(peer.ip(), Leaf::EtcdClient, Duration::from_secs(2))?.health().await
    };
    let is_healthy = health.await.is_ok();
    Candidate {
        name: member.name.clone(),
        member,
        is_healthy,
        is_departing: false,
        will_reboot: false,
    }
}
