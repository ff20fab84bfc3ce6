//! Watches what becomes of some flows' packets on this node.
//!
//! A table of its own marks them for tracing, and notes each hook that they pass. It changes no verdict.

mod counters;
mod events;
mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, UdpSocket};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ironkeel_core::report::diagnosis::trace::Watched;
use ironkeel_core::report::diagnosis::work::flows::Flow;
use ironkeel_wire::system::held;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::os::net::packet_filter::{nft, query};
use crate::os::net::pod_rules::remove_table;
use crate::os::{disk, kernel, process};
use counters::Counters;

/// Before the agent's process id.
pub const TABLE: &str = "ironkeel-trace-";
/// After which the monitor ends, should the agent have been killed.
const LONGEST_SECONDS: &str = "120";
const PAUSE: Duration = Duration::from_millis(50);
const PAUSES: u32 = 200;
const MOST_LINES: usize = 100_000;

pub struct Watch {
    node: String,
    flows: BTreeMap<u16, Flow>,
    monitor: Option<Monitor>,
    before: Counters,
}

impl Watch {
    pub async fn start(node: String, flows: BTreeMap<u16, Flow>) -> Result<Self> {
        let (first, last) =
            flows.keys().next().zip(flows.keys().last()).context("there is no flow")?;
        // Routes and counters still say something.
        let monitor = Monitor::start(*first, *last)
            .await
            .inspect_err(|error| tracing::info!("no trace: {error:#}"))
            .ok();
        let before = Counters::read(monitor.is_some()).await;
        Ok(Self { node, flows, monitor, before })
    }

    pub async fn stop(self) -> Result<Watched> {
        let is_traced = self.monitor.is_some();
        let (busy_rules, suspects) = Counters::read(is_traced).await.since(&self.before);
        let lines = match self.monitor {
            Some(monitor) => monitor.stop().await?,
            None => Vec::new(),
        };
        let (mut seen, mut routes) = (events::read(&lines, &self.flows), routes::Routes::default());
        let mut watched = Watched {
            is_traced,
            busy_rules,
            suspects,
            not_forwarding: not_forwarding()?,
            ..Watched::default()
        };
        for (port, flow) in &self.flows {
            let (mut trace, mut questions) = seen.remove(port).unwrap_or_default();
            if questions.is_empty() && flow.from == self.node {
                questions.insert(routes::Question { to: flow.to.ip(), from: None });
            }
            for question in questions {
                trace.ways.extend(routes.way(question).await);
            }
            watched.flows.insert(*port, trace);
        }
        watched.routing_rules = routes::rules(self.flows.values().any(|it| it.to.is_ipv6())).await;
        Ok(watched)
    }
}

fn not_forwarding() -> Result<BTreeSet<String>> {
    let devices = disk::children("/proc/sys/net/ipv4/conf")?.into_iter();
    let closed = devices.filter(|device| kernel::read(device.join("forwarding")) == "0");
    Ok(closed.filter_map(|device| Some(device.file_name()?.to_str()?.to_owned())).collect())
}

/// `nft monitor trace`, and what it has printed.
struct Monitor {
    child: Child,
    lines: Arc<Mutex<Vec<String>>>,
    /// One of the ports that are traced.
    port: u16,
}

impl Monitor {
    async fn start(first: u16, last: u16) -> Result<Self> {
        remove_tables().await?;
        nft(&events::table(&format!("{TABLE}{}", std::process::id()), first, last)).await?;
        let mut command = Command::from(process::command(
            "timeout",
            &[LONGEST_SECONDS, "nft", "monitor", "trace"],
        ));
        let mut child = command.stderr(Stdio::null()).spawn()?;
        let (mut printed, lines) = (
            BufReader::new(child.stdout.take().context("no output")?).lines(),
            Arc::<Mutex<Vec<_>>>::default(),
        );
        let kept = lines.clone();
        tokio::spawn(async move {
            while let Ok(Some(line)) = printed.next_line().await {
                let mut kept = held(&kept);
                if kept.len() < MOST_LINES {
                    kept.push(line);
                }
            }
        });
        let monitor = Self { child, lines, port: first };
        match monitor.catch_up().await {
            Ok(()) => Ok(monitor),
            Err(error) => monitor.end().await.and(Err(error)),
        }
    }

    /// Waits until it has printed a packet that is sent now.
    async fn catch_up(&self) -> Result<()> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        let sign = format!("udp sport {} udp dport {} ", socket.local_addr()?.port(), self.port);
        for _ in 0..PAUSES {
            // A rule that refuses it has come after ours.
            let _ = socket.send_to(&[], (Ipv4Addr::LOCALHOST, self.port));
            tokio::time::sleep(PAUSE).await;
            if held(&self.lines).iter().any(|line| line.contains(&sign)) {
                return Ok(());
            }
        }
        bail!("nft monitor prints nothing")
    }

    async fn stop(self) -> Result<Vec<String>> {
        let caught_up = self.catch_up().await;
        self.end().await.and_then(|lines| caught_up.map(|()| lines))
    }

    async fn end(mut self) -> Result<Vec<String>> {
        if let Some(pid) = self.child.id() {
            // `timeout` passes it on.
            kill(Pid::from_raw(pid.cast_signed()), Signal::SIGTERM)?;
        }
        self.child.wait().await?;
        remove_tables().await?;
        Ok(std::mem::take(&mut held(&self.lines)))
    }
}

/// This agent's, and those of agents that were killed.
async fn remove_tables() -> Result<()> {
    let own = format!("{TABLE}{}", std::process::id());
    for name in
        query("nft", &["list", "tables", "inet"]).await?.unwrap_or_default().split_whitespace()
    {
        if name == own || process::is_orphaned(name, TABLE) {
            remove_table("inet", name).await?;
        }
    }
    Ok(())
}
