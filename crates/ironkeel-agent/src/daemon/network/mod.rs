//! Keeps this node's part of the pod network in step with the cluster: its routes, its rules and its CNI file.

mod addresses;
mod enforcer;
mod host_ports;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use ironkeel_core::model::layout;
use ironkeel_core::services::network::routes::{Local, Node, plan};
use ironkeel_core::services::network::rules::Family;
use ironkeel_core::services::network::{cni, pod_mtu};
use ironkeel_core::services::{NetworkSettings, NodeSettings, Transport};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::Service;
use crate::clients::kubernetes::{Api, Watched, views};
use crate::os::net::pod_rules::Rules;
use crate::os::net::{netlink, routes, vxlan};
use crate::os::service_files::{self, Flush, log_change};
use crate::os::{back_off, disk};
use addresses::Addresses;
use enforcer::{Enforcement, Enforcer};
use host_ports::HostPorts;

type Nodes = BTreeMap<String, Node>;

/// How often routes and rules that someone else may have removed are looked after.
const REASSERT: Duration = Duration::from_secs(10);
const PASS_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(service: &Service) {
    let node = &service.settings;
    let Some(settings) = &node.network else { return };
    service.report(|status| status.enforces_policies = true);
    let listener = loop {
        match addresses::listen() {
            Ok(listener) => break listener,
            Err(error) => report(service, &[format!("{error:#}")]),
        }
        sleep(REASSERT).await;
    };
    let (api, nodes) =
        (Api::with_access(&node.ca_file, &settings.access), watch::Sender::default());
    let enforcer = Enforcer::new(&node.name, &nodes);
    let addresses =
        Addresses { node: &node.name, api: &api, enforcer: &enforcer, ranges: Default::default() };
    let network = Network {
        node,
        settings,
        service,
        addresses: &addresses,
        rules: subnets(node, settings).map(|(subnet, _)| (subnet, Rules::default())).collect(),
        host_ports: HostPorts::default(),
        host_ports_error: None,
        members: None,
        rules_seen: None,
    };
    tokio::join!(
        api.watch("", views::route_target, &nodes),
        enforcer.run(&api),
        addresses.serve(listener),
        network.converge(nodes.subscribe()),
    );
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
    addresses: &'a Addresses<'a>,
    rules: Vec<(IpNet, Rules)>,
    host_ports: HostPorts,
    host_ports_error: Option<anyhow::Error>,
    /// The nodes' addresses, as the rules have them.
    members: Option<Vec<IpAddr>>,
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
        let (mut failures, mut enforcement) = (0, self.addresses.enforcer.state.subscribe());
        loop {
            let Watched { objects: nodes, error } = view.borrow_and_update().clone();
            let error = error
                .map(|why| format!("cannot follow Nodes at {}: {why}", self.settings.access.api));
            let policies = enforcement.borrow_and_update().clone();
            let mut problems = Vec::from_iter(error.or(match &policies {
                Enforcement::Failing(error) => Some(error.clone()),
                _ => None,
            }));
            let pass = self.pass(nodes.as_ref(), policies == Enforcement::InForce, &mut problems);
            let pass = timeout(PASS_TIMEOUT, pass).await;
            let mut pause = REASSERT;
            match pass.context("the kernel did not answer in time").flatten() {
                Ok(()) => failures = 0,
                Err(error) => {
                    problems.insert(0, format!("{error:#}"));
                    pause = back_off(failures, REASSERT);
                    failures = failures.saturating_add(1);
                }
            }
            report(self.service, &problems);
            tokio::select! {
                Ok(()) = view.changed() => {}
                Ok(()) = enforcement.changed() => {}
                () = sleep(pause) => {}
            }
        }
    }

    async fn pass(
        &mut self,
        nodes: Option<&Nodes>,
        enforces: bool,
        problems: &mut Vec<String>,
    ) -> Result<()> {
        // First, so that no tunnel is ever open to strangers.
        let rules = self.ensure_rules(nodes).await;
        problems.extend(self.host_ports_error.as_ref().map(|error| format!("{error:#}")));
        // Until the Nodes are known, the routes of an earlier run are the best there are.
        let Some(nodes) = nodes else { return rules };
        let families = subnets(self.node, self.settings)
            .map(|(subnet, address)| self.route(nodes, subnet, address));
        let mut outcomes = Vec::new();
        // One after the other, since they share a device.
        for family in families {
            outcomes.push(family.await);
        }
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
        if !enforces {
            return Ok(());
        }
        // Last, because this file is what makes the node take pods.
        let own = outcomes
            .iter()
            .map(|outcome| outcome.own)
            .collect::<Option<Vec<_>>>()
            .unwrap_or_default();
        if let Some(mtu) = own.iter().map(|(_, mtu)| *mtu).min() {
            self.write_cni(mtu)?;
        }
        self.addresses.ranges.send_replace(own.iter().map(|(range, _)| *range).collect());
        self.service.report(|status| status.pod_range = own.first().map(|(range, _)| *range));
        Ok(())
    }

    /// A burst of changes to Nodes is no reason to list the rules again, unless an address is among them.
    async fn ensure_rules(&mut self, nodes: Option<&Nodes>) -> Result<()> {
        let members = match nodes {
            Some(nodes) => Some(nodes.values().flat_map(|it| &it.addresses).copied().collect()),
            None => {
                disk::read(layout::NODE_ADDRESSES)?.and_then(|it| serde_json::from_str(&it).ok())
            }
        };
        if members != self.members {
            let text = serde_json::to_vec(&members)?;
            service_files::replace(layout::NODE_ADDRESSES.as_ref(), &text, Flush::No)?;
            (self.members, self.rules_seen) = (members, None);
        }
        if self.rules_seen.is_none_or(|seen| seen.elapsed() >= REASSERT / 2) {
            for (subnet, rules) in &mut self.rules {
                let (settings, nodes) = (self.settings, self.members.as_deref());
                rules.ensure(&Family { settings, subnet: *subnet, nodes }).await?;
            }
            // It must not keep other pods from starting.
            self.host_ports_error = self.host_ports.heal(&self.settings.plugin_folder).await.err();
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
        let failed = table.update(&handle, &plan.peers, device, transport, address).await?;
        let routed = plan.peers.into_iter().filter(|peer| !failed.contains_key(&peer.range));
        let problems = plan.problems.iter().map(ToString::to_string);
        Ok(Outcome {
            own: plan.own_range.map(|range| (range, mtu)),
            routed: routed.map(|peer| peer.name).collect(),
            problems: problems.chain(failed.into_values()).collect(),
        })
    }

    /// Links the IPAM plugin, and writes the file that names it.
    fn write_cni(&self, mtu: u32) -> Result<()> {
        let (folder, program) = (Path::new(&self.settings.plugin_folder), std::env::current_exe()?);
        let plugin = folder.join(cni::IPAM_PLUGIN);
        if !plugin.read_link().is_ok_and(|target| target == program) {
            ensure!(folder.is_dir(), "{} is missing", folder.display());
            disk::link(plugin, &program.to_string_lossy())?;
        }
        let (path, found) = (&self.settings.cni_file, disk::read(&self.settings.cni_file)?);
        let wanted = cni::conflist(mtu, self.settings.portmap_uses_nftables);
        if found.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let text = if host_ports::need_the_default_backend()? {
            cni::conflist(mtu, false)
        } else {
            wanted
        };
        if found.as_ref() != Some(&text) {
            service_files::replace(path.as_ref(), text.as_bytes(), Flush::Yes)?;
            tracing::info!("pod network: wrote {path}, with an MTU of {mtu}");
        }
        Ok(())
    }
}

fn report(service: &Service, problems: &[String]) {
    let summary = match problems {
        [] => None,
        [only] => Some(only.clone()),
        [first, rest @ ..] => Some(format!("{first} (and {} more)", rest.len())),
    };
    service.report(|status| log_change("pod network", &mut status.network_error, summary));
}
