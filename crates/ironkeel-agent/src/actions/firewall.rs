//! Keeps the host firewall's table in the kernel, for as long as its file exists.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::render::firewall::{TABLE, removal};

use crate::os::service_files::log_change;
use crate::os::{disk, process};

/// How soon it is back after somebody flushed the ruleset.
const EVERY: Duration = Duration::from_secs(10);

fn is_wanted() -> bool {
    Path::new(layout::FIREWALL).exists()
}

async fn listing() -> Option<String> {
    process::run("nft", &["list", "table", "inet", TABLE], 15).await.ok()
}

pub async fn is_missing() -> bool {
    is_wanted() && listing().await.is_none()
}

pub async fn load() -> Result<()> {
    process::run("nft", &["-f", layout::FIREWALL], 30).await.map(drop)
}

/// The table goes both before the file, which is what gets this done again after a crash, and after
/// it, should the node service have come in between.
pub async fn remove() -> Result<()> {
    if is_wanted() && process::find("nft").is_some() {
        process::run("nft", &[&removal()], 30).await?;
        disk::remove(layout::FIREWALL)?;
        process::run("nft", &[&removal()], 30).await?;
    }
    disk::remove(layout::FIREWALL)
}

pub async fn keep_loaded() {
    let (mut loaded, mut last) = (None, None);
    loop {
        if is_wanted() && (loaded.is_none() || listing().await != loaded) {
            log_change("firewall", &mut last, load().await.err().map(|error| format!("{error:#}")));
            loaded = listing().await.filter(|_| last.is_none());
        }
        tokio::time::sleep(EVERY).await;
    }
}
