//! Puts the host firewall's rules into the kernel, and takes them out.

use std::net::IpAddr;
use std::path::Path;

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::services::Firewall;
use ironkeel_core::services::firewall::{CHAIN, FirewallSettings, TABLE};

use crate::os::disk;
use crate::os::net::pod_rules::{Iptables, Rules, remove_table};
use crate::os::service_files::{self, read_settings};

/// What was last written, for IPv4 and for IPv6. nftables needs only the first.
#[derive(Default)]
pub struct Loaded([Rules; 2]);

fn is_wanted() -> bool {
    Path::new(layout::FIREWALL).exists()
}

/// The Nodes' addresses, if the node service has learnt them since the boot.
pub fn listed_nodes() -> Result<Option<Vec<IpAddr>>> {
    service_files::recall(layout::NODE_ADDRESSES)
}

impl Loaded {
    /// Writes the rules unless the kernel has them. Returns the program that holds them, if any are wanted.
    pub async fn ensure(&mut self) -> Result<Option<Firewall>> {
        if !is_wanted() {
            return Ok(None);
        }
        let settings: FirewallSettings = read_settings(layout::FIREWALL.as_ref())?;
        let listed = listed_nodes()?.unwrap_or_default();
        match settings.program {
            Firewall::Nftables => {
                self.0[0].ensure_table("inet", TABLE, settings.nft(&listed)).await?
            }
            Firewall::Iptables => {
                // The kubelet listens on every address, and so on link-local ones too.
                let families = 1 + usize::from(Path::new("/proc/net/if_inet6").exists());
                for (rules, is_ipv4) in self.0.iter_mut().zip([true, false]).take(families) {
                    let wanted = settings.iptables(&listed, is_ipv4);
                    rules.ensure_chain(Iptables::of(is_ipv4), CHAIN, wanted).await?;
                }
            }
        }
        Ok(Some(settings.program))
    }
}

pub async fn load() -> Result<()> {
    // A host may have got `nft` since, and a list of nodes that nobody keeps would shut out new ones.
    if Loaded::default().ensure().await? == Some(Firewall::Nftables) {
        remove_chains().await?;
    }
    Ok(())
}

async fn remove_chains() -> Result<()> {
    Iptables::of(true).remove(CHAIN).await?;
    Iptables::of(false).remove(CHAIN).await
}

async fn unload() -> Result<()> {
    remove_table("inet", TABLE).await?;
    remove_chains().await
}

/// Removes a file that the firewall was loaded from, and with the last one its rules. They go both
/// before the file, which is what gets this done again after a crash, and after it, should the node
/// service have come in between.
pub async fn remove(path: &str) -> Result<()> {
    if path != layout::FIREWALL && is_wanted() {
        return disk::remove(path);
    }
    unload().await?;
    disk::remove(path)?;
    unload().await
}
