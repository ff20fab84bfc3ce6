//! Keeps this node's part of the pod network in step with the cluster's Nodes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use ironkeel_core::services::network::routes::{Local, Node, plan};
use ironkeel_core::services::network::{cni, pod_mtu};
use ironkeel_core::services::{NetworkSettings, NodeSettings, Transport};
use tokio::sync::watch;
use tokio::time::timeout;

use super::Service;
use crate::clients::kubernetes::{Api, Watched, views};
use crate::os::back_off;
use crate::os::net::pod_rules::Rules;
use crate::os::net::{netlink, routes, vxlan};
use crate::os::service_files::{self, Flush, log_change};

type Nodes = BTreeMap<String, Node>;

/// How often routes and rules that someone else may have removed are looked after.
const REASSERT: Duration = Duration::from_secs(10);
const PASS_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(service: &Service) {
    let node = &service.settings;
    let Some(settings) = &node.network else { return };
    let (sender, view) = watch::channel(Watched::default());
    let rules = subnets(node, settings).map(|(subnet, _)| Rules::new(settings, subnet)).collect();
    let network = Network { node, settings, service, rules, rules_seen: None };
    let api = Api::as_pod_network(&node.ca_file, settings);
    tokio::join!(api.watch(views::route_target, sender), network.converge(view));
}

/// Each pod subnet, with this node's address in its family.
fn subnets(
    node: &NodeSettings,
    settings: &NetworkSettings,
) -> impl Iterator<Item = (IpNet, IpAddr)> + use<> {
    [(settings.pod_subnet, node.address)].into_iter().chain(settings.second)
}

struct Network<'a> {
    node: &'a NodeSettings,
    settings: &'a NetworkSettings,
    service: &'a Service,
    rules: Vec<Rules<'a>>,
    rules_seen: Option<Instant>,
}

/// What one pass put in place for one family.
struct Outcome {
    /// This node's pod range, and the MTU of its pods.
    own: Option<(IpNet, u32)>,
    routed: Vec<String>,
    problems: Vec<String>,
}

impl Network<'_> {
    async fn converge(mut self, mut view: watch::Receiver<Watched<Node>>) {
        let mut failures = 0;
        loop {
            let Watched { objects: nodes, error } = view.borrow_and_update().clone();
            let error =
                error.map(|why| format!("cannot follow Nodes at {}: {why}", self.settings.api));
            let mut problems = Vec::from_iter(error);
            let pass = timeout(PASS_TIMEOUT, self.pass(nodes.as_ref(), &mut problems)).await;
            let mut pause = REASSERT;
            match pass.context("the kernel did not answer in time").flatten() {
                Ok(()) => failures = 0,
                Err(error) => {
                    problems.insert(0, format!("{error:#}"));
                    pause = back_off(failures, REASSERT);
                    failures = failures.saturating_add(1);
                }
            }
            self.service.report(|status| {
                log_change("pod network", &mut status.network_error, summary(&problems));
            });
            tokio::select! {
                Ok(()) = view.changed() => {}
                () = tokio::time::sleep(pause) => {}
            }
        }
    }

    async fn pass(&mut self, nodes: Option<&Nodes>, problems: &mut Vec<String>) -> Result<()> {
        // Until the Nodes are known, the routes of an earlier run are the best there are.
        let Some(nodes) = nodes else { return self.ensure_rules().await };
        let families = subnets(self.node, self.settings)
            .map(|(subnet, address)| self.route(nodes, subnet, address));
        let mut outcomes = Vec::new();
        // One after the other, since they share a device.
        for family in families {
            outcomes.push(family.await);
        }
        let rules = self.ensure_rules().await;
        let outcomes = outcomes.into_iter().collect::<Result<Vec<_>>>()?;
        problems.extend(outcomes.iter().flat_map(|outcome| outcome.problems.clone()));
        let mut routed = outcomes.first().map(|outcome| outcome.routed.clone()).unwrap_or_default();
        routed.retain(|name| {
            outcomes.iter().all(|outcome| outcome.routed.binary_search(name).is_ok())
        });
        self.service.report(|status| {
            if status.routes != routed.len() {
                tracing::info!("pod network: routes to {} other nodes", routed.len());
                status.routes = routed.len();
            }
        });
        rules?;
        // Last, because this file is what makes the node take pods.
        let own = outcomes
            .iter()
            .map(|outcome| outcome.own)
            .collect::<Option<Vec<_>>>()
            .unwrap_or_default();
        if let Some(mtu) = own.iter().map(|(_, mtu)| *mtu).min() {
            self.write_cni(&Vec::from_iter(own.iter().map(|(range, _)| *range)), mtu).await?;
        }
        self.service.report(|status| status.pod_range = own.first().map(|(range, _)| *range));
        Ok(())
    }

    /// They do not depend on the Nodes, so a burst of those is no reason to list them again.
    async fn ensure_rules(&mut self) -> Result<()> {
        if self.rules_seen.is_none_or(|seen| seen.elapsed() >= REASSERT / 2) {
            for rules in &mut self.rules {
                rules.ensure().await?;
            }
            self.rules_seen = Some(Instant::now());
        }
        Ok(())
    }

    async fn route(&self, nodes: &Nodes, pod_subnet: IpNet, own: IpAddr) -> Result<Outcome> {
        let transport = self.settings.transport;
        // One tunnel carries both families.
        let address = if transport == Transport::Vxlan { self.node.address } else { own };
        let handle = netlink::connect()?;
        let link = netlink::link_of(&handle, address).await?;
        ensure!(link.up, "the interface {} is down", link.name);
        let mtu = pod_mtu(transport, address, link.mtu);
        let table = routes::Table::read(&handle, netlink::family(own), link.index).await?;
        let name = &self.node.name;
        let local = Local { name, address, transport, pod_subnet, on_link: &table.on_link };
        let plan = plan(local, nodes);

        let device = match transport {
            Transport::Vxlan => {
                vxlan::ensure(&handle, address, mtu, netlink::family(own), &plan).await?
            }
            Transport::HostGw => vxlan::remove(&handle).await.map(|()| link.index)?,
        };
        let failed = table.update(&handle, &plan.peers, device, transport).await?;
        let routed = plan.peers.into_iter().filter(|peer| !failed.contains_key(&peer.range));
        let problems = plan.problems.iter().map(ToString::to_string);
        Ok(Outcome {
            own: plan.own_range.map(|range| (range, mtu)),
            routed: routed.map(|peer| peer.name).collect(),
            problems: problems.chain(failed.into_values()).collect(),
        })
    }

    async fn write_cni(&self, ranges: &[IpNet], mtu: u32) -> Result<()> {
        let (path, text) = (PathBuf::from(&self.settings.cni_file), cni::conflist(ranges, mtu));
        if std::fs::read(&path).is_ok_and(|found| found == text.as_bytes()) {
            return Ok(());
        }
        // On another thread, because waiting for the disk here would stall the election.
        let write = move || service_files::replace(&path, text.as_bytes(), Flush::Yes);
        tokio::task::spawn_blocking(write).await??;
        tracing::info!(
            "pod network: pods get addresses from {}, and an MTU of {mtu}",
            ironkeel_core::base::text::list(ranges)
        );
        Ok(())
    }
}

fn summary(problems: &[String]) -> Option<String> {
    match problems {
        [] => None,
        [only] => Some(only.clone()),
        [first, rest @ ..] => Some(format!("{first} (and {} more)", rest.len())),
    }
}
