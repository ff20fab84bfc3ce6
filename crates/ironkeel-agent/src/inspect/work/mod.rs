//! Tries whether this node does its job. It leaves nothing behind.

pub mod container;
pub mod knock;
mod stand_in;

use std::net::IpAddr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use ironkeel_core::base::json::items;
use ironkeel_core::model::layout;
use ironkeel_core::report::diagnosis::work::flows::{Flow, Outcome};
use ironkeel_core::report::diagnosis::work::{HostPort, NodeWork, StandIns, WorkBrief};
use ironkeel_core::services::network::cni::IPAM_PLUGIN;
use serde_json::Value;
use tokio::net::{TcpListener, UnixStream};
use tokio::task::JoinSet;

use crate::actions::reset::rival_cni_files;
use crate::os::service_files::read_settings;
use crate::os::{disk, kernel, process, resolver};
use knock::{Answer, Sender};
use stand_in::StandIn;

/// Each costs its pod two connections.
const MOST_HOST_PORTS: usize = 3;

/// What the flows of one diagnosis start from and lead to on this node.
#[derive(Default)]
pub struct Ends {
    stand_ins: Vec<StandIn>,
    listeners: JoinSet<()>,
}

impl Ends {
    pub async fn open(&mut self, brief: &WorkBrief) -> Result<NodeWork> {
        self.close().await?;
        let network = async {
            if brief.has_own_network {
                plugins_run().await?;
            }
            self.add_stand_ins(brief.stand_ins.as_ref()).await
        };
        let (network, names) = tokio::join!(network, names(&brief.outside_name));
        let stand_ins = Vec::from_iter(self.stand_ins.iter().map(|it| it.address));
        let rivals = if brief.has_own_network { rival_cni_files()? } else { Vec::new() };
        Ok(NodeWork {
            forwards: stand_ins.iter().all(IpAddr::is_ipv4)
                || kernel::read("/proc/sys/net/ipv6/conf/all/forwarding") == "1",
            host_ports: if brief.has_own_network { host_ports(&stand_ins)? } else { Vec::new() },
            stand_ins,
            network_error: network.err().map(|error| format!("{error:#}")),
            rival_config: rivals.first().map(|path| path.display().to_string()),
            ..names?
        })
    }

    async fn add_stand_ins(&mut self, wanted: Option<&StandIns>) -> Result<()> {
        match wanted {
            None => {}
            Some(StandIns::Leased(range)) => self.stand_ins.extend(StandIn::leased(*range).await?),
            Some(StandIns::Unleased(subnet, host)) => {
                for number in 0..2 {
                    self.stand_ins.push(StandIn::unleased(*subnet, number).await?);
                }
                // If it is taken, the one who has it answers.
                if let Ok(listener) = TcpListener::bind(host).await {
                    self.listeners.spawn(async move { while listener.accept().await.is_ok() {} });
                }
            }
        }
        Ok(())
    }

    pub async fn close(&mut self) -> Result<()> {
        self.listeners.shutdown().await;
        join_all(self.stand_ins.drain(..).map(StandIn::close)).await.into_iter().collect()
    }

    pub async fn try_all(&self, flows: &[(Flow, Option<u16>)]) -> Result<Vec<Outcome>> {
        let attempt = async |(flow, port): &(Flow, Option<u16>)| {
            let own = |address| {
                self.stand_ins
                    .iter()
                    .find(|it| it.address == address)
                    .context("its stand-in is gone")
            };
            let pod = flow.from_pod.map(own).transpose()?;
            Ok(knock::knock(Sender { pod, port: *port }, flow).await)
        };
        join_all(flows.iter().map(attempt)).await.into_iter().collect()
    }
}

fn cni_config() -> Result<Value> {
    let text = disk::read(layout::CNI_FILE)?
        .with_context(|| format!("{} is missing", layout::CNI_FILE))?;
    serde_json::from_str(&text).context(layout::CNI_FILE)
}

/// Fails unless the runtime could run each plugin, and the node service would answer.
async fn plugins_run() -> Result<()> {
    let settings: Value = read_settings(layout::NODE_SETTINGS.as_ref())?;
    let network = settings["network"].as_object().context("the node service has no pod network")?;
    // A node of the last release names none, and its pods' addresses do not come from the service.
    let Some(folder) = network.get("pluginFolder").and_then(Value::as_str) else { return Ok(()) };
    let config = cni_config()?;
    for name in items(&config["plugins"]).filter_map(|it| it["type"].as_str()).chain(["loopback"]) {
        // With no command, a plugin prints its version.
        process::run(&format!("{folder}/{name}"), &[], 60).await?;
    }
    ensure!(Path::new(folder).join(IPAM_PLUGIN).exists(), "{folder}/{IPAM_PLUGIN} is missing");
    UnixStream::connect(layout::IPAM_SOCKET).await.map(drop).context(layout::IPAM_SOCKET)
}

/// Fills in only the fields about names.
async fn names(outside: &str) -> Result<NodeWork> {
    let (for_pods, for_host) = (resolver::for_pods()?, resolver::for_host());
    let ask = async |server: &IpAddr, name: &str| {
        knock::query(Sender::default(), (*server, 53).into(), name).await.ok()
    };
    let answering = async |servers: &[IpAddr]| {
        let answers = join_all(servers.iter().map(|server| ask(server, outside))).await;
        let answered =
            servers.iter().zip(answers).filter(|(_, it)| it.as_ref().is_some_and(Answer::is_final));
        Vec::from_iter(answered.map(|(server, _)| *server))
    };
    let hosts_own = async {
        for_host.servers != for_pods.servers && !answering(&for_host.servers).await.is_empty()
    };
    let (name_servers, resolves) = tokio::join!(answering(&for_pods.servers), hosts_own);
    let wildcard = async |domain: &String| {
        let (server, below) = (name_servers.first()?, format!("{outside}.{domain}"));
        // A name server that makes up an address for every name does so for the host too.
        let is_wild =
            ask(server, &below).await?.has_address && !ask(server, outside).await?.has_address;
        is_wild.then(|| domain.clone())
    };
    let wildcards =
        join_all(for_pods.search.iter().map(wildcard)).await.into_iter().flatten().collect();
    Ok(NodeWork {
        resolves: resolves || !name_servers.is_empty(),
        resolver_file: for_pods.path,
        name_servers,
        wildcards,
        ..NodeWork::default()
    })
}

/// Those for TCP on every address, from the runtime's notes.
fn host_ports(stand_ins: &[IpAddr]) -> Result<Vec<HostPort>> {
    let read = |call: Value| {
        let argument = |name: &str| items(&call["cniArgs"]).find(|it| it[0] == name)?[1].as_str();
        let mut addresses = items(&call["result"]["ips"])
            .filter_map(|it| it["address"].as_str()?.parse::<ipnet::IpNet>().ok());
        let address = addresses.find(|it| stand_ins.iter().any(|own| it.contains(own)))?.addr();
        let mapping = items(&call["capabilityArgs"]["portMappings"])
            .find(|it| it["Protocol"] == "tcp" && it["HostIP"] == "")?;
        let port = |name: &str| u16::try_from(mapping[name].as_u64()?).ok();
        Some(HostPort {
            pod: format!("{}/{}", argument("K8S_POD_NAMESPACE")?, argument("K8S_POD_NAME")?),
            port: port("HostPort")?,
            leads_to: (address, port("ContainerPort")?).into(),
        })
    };
    let leases = crate::os::net::leases::read()?;
    let calls = disk::children(layout::CNI_RESULTS)?
        .into_iter()
        .filter_map(|file| serde_json::from_str::<Value>(&kernel::read(file)).ok());
    let live =
        calls.filter(|call| leases.values().any(|lease| call["containerId"] == lease.sandbox));
    Ok(live.filter_map(read).take(MOST_HOST_PORTS).collect())
}
