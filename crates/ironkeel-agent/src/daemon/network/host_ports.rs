//! Puts back the rules of pods' host ports after a flush. The plugin `portmap` writes them only
//! when a pod starts, so it is called again with what the runtime noted of that call.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ipnet::IpNet;
use ironkeel_core::base::json::items;
use ironkeel_core::model::layout;
use ironkeel_core::services::network::cni::{NETWORK, VERSION};
use ironkeel_core::services::network::rules::nft_family;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::os::disk;
use crate::os::net::pod_rules::{Iptables, list_table};
use crate::os::net::{leases, packet_filter};

/// A file in which the runtime's CNI library keeps a sandbox's call and its result.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Call {
    container_id: String,
    /// The configuration list, in base64.
    config: String,
    if_name: String,
    network_name: String,
    netns: Option<String>,
    capability_args: Value,
    result: Value,
}

impl Call {
    fn portmap(&self) -> Option<Value> {
        let list: Value =
            serde_json::from_slice(&BASE64_STANDARD.decode(&self.config).ok()?).ok()?;
        items(&list["plugins"]).find(|plugin| plugin["type"] == "portmap").cloned()
    }

    fn addresses(&self) -> impl Iterator<Item = IpNet> {
        items(&self.result["ips"]).filter_map(|it| it["address"].as_str()?.parse().ok())
    }

    async fn repeat(&self, command: &str, plugin_folder: &str) -> Result<()> {
        let mut config = self.portmap().context("it was started without portmap")?;
        (config["name"], config["cniVersion"]) = (json!(NETWORK), json!(VERSION));
        config["runtimeConfig"] = json!({"portMappings": self.capability_args["portMappings"]});
        config["prevResult"] = self.result.clone();
        let mut plugin = Command::new(Path::new(plugin_folder).join("portmap"));
        plugin.envs([
            ("CNI_COMMAND", command),
            ("CNI_CONTAINERID", &self.container_id),
            ("CNI_IFNAME", &self.if_name),
            // The plugin wants one named, and never enters it.
            ("CNI_NETNS", self.netns.as_deref().unwrap_or("/dev/null")),
            ("CNI_PATH", plugin_folder),
        ]);
        let output = packet_filter::run(&mut plugin, &config.to_string()).await?;
        let output = output.context("portmap is missing")?;
        let said: Value = serde_json::from_slice(&output.stdout).unwrap_or_default();
        ensure!(output.status.success(), "portmap failed: {}", said["msg"]);
        Ok(())
    }
}

/// The calls of the sandboxes that exist and have host ports.
fn calls() -> Result<Vec<Call>> {
    let (leases, mut calls) = (leases::read()?, Vec::new());
    for file in disk::children(layout::CNI_RESULTS)? {
        let call = disk::read(file)?.and_then(|text| serde_json::from_str(&text).ok());
        calls.extend(call.filter(|it: &Call| {
            it.network_name == NETWORK
                && items(&it.capability_args["portMappings"]).next().is_some()
                && leases.values().any(|lease| lease.sandbox == it.container_id)
        }));
    }
    Ok(calls)
}

/// Whether a pod has host ports that `portmap` was not told to write with nftables. Only the
/// backend that wrote a rule removes it, so until such pods are gone the backend must not change.
pub fn need_the_default_backend() -> Result<bool> {
    Ok(calls()?.iter().filter_map(Call::portmap).any(|it| it["backend"].is_null()))
}

/// The next plugin would not know of these rules, and so never remove them.
pub async fn remove_all(plugin_folder: &str) -> Result<()> {
    for call in calls()? {
        call.repeat("DEL", plugin_folder).await?;
    }
    Ok(())
}

#[derive(Default)]
pub struct HostPorts {
    /// By sandbox. One may have been on its way out, and then nobody else removes its new rules.
    repeated: BTreeMap<String, Call>,
}

impl HostPorts {
    pub async fn heal(&mut self, plugin_folder: &str) -> Result<()> {
        let calls = calls()?;
        let is_gone = |id: &String, _: &mut Call| calls.iter().all(|it| it.container_id != *id);
        for (_, call) in Vec::from_iter(self.repeated.extract_if(.., is_gone)) {
            call.repeat("DEL", plugin_folder).await?;
        }
        let mut listings = BTreeMap::new();
        for call in calls {
            let mut is_missing = false;
            for address in call.addresses() {
                let family = nft_family(address);
                if !listings.contains_key(family) {
                    listings.insert(family, listing(address).await?);
                }
                is_missing |= !listings[family].contains(&call.container_id);
            }
            if is_missing {
                self.repeated.insert(call.container_id.clone(), call.clone());
                call.repeat("ADD", plugin_folder).await.context("cannot put host ports back")?;
                tracing::info!("pod network: put back the host ports of {}", call.container_id);
            }
        }
        Ok(())
    }
}

/// The rules of both backends in the family of `address`. Each names its sandbox in a comment.
async fn listing(address: IpNet) -> Result<String> {
    let iptables = Iptables::of(address.addr().is_ipv4()).list("nat", "CNI-HOSTPORT-DNAT").await?;
    let nftables = list_table(nft_family(address), "cni_hostport").await?;
    Ok(iptables.into_iter().chain(nftables).collect())
}
