//! Readies this node to go down, and undoes that if it then stays up.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use serde_json::json;

use crate::actions::quiesce;
use crate::clients::etcd::Etcd;
use crate::os::{disk, systemd};

pub async fn prepare() -> Result<()> {
    // etcd tries again as it stops, so a failure here costs an election at worst.
    if let Err(error) = hand_over_etcd().await {
        eprintln!("reboots: cannot move etcd's leadership: {error:#}");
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
    let heir = view.members.iter().find(|peer| peer.id != view.id && peer.started && !peer.learner);
    if let Some(heir) = heir.filter(|_| view.leader == view.id) {
        let target = json!({"targetID": heir.id.to_string()});
        etcd.call("/v3/maintenance/transfer-leadership", target).await?;
        eprintln!("reboots: moved etcd's leadership to {}", heir.name);
    }
    Ok(())
}
