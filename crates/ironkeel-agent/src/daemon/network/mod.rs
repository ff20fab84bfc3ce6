//! Keeps this node's part of the pod network in step with the cluster: its routes, its rules and its CNI file.

mod addresses;
mod enforcer;
mod host_ports;
mod keys;
mod paths;
mod plugin;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use ironkeel_core::model::layout;
use ironkeel_core::services::network::routes::{self as planned, Node};
use ironkeel_core::services::network::rules::Family;
use ironkeel_core::services::network::{cni, labels};
use ironkeel_core::services::{NetworkSettings, NodeSettings, Transport};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Service, firewall};
use crate::actions::firewall::listed_nodes;
use crate::clients::kubernetes::{Api, Watched, views};
use crate::os::net::pod_rules::Rules;
use crate::os::net::{netlink, routes};
use crate::os::service_files::{self, Flush, log_change};
use crate::os::{back_off, disk};
use addresses::Addresses;
use enforcer::{Enforcement, Enforcer};
use host_ports::HostPorts;

type Nodes = BTreeMap<String, Node>;

/// How often routes and rules that someone else may have removed are looked after.
const REASSERT: Duration = Duration::from_secs(10);
/// How often it looks whether a transport that stands by has become ready.
const STANDBY_POLL: Duration = Duration::from_secs(1);
const PASS_TIMEOUT: Duration = Duration::from_secs(60);

pub async fn run(service: &Service) {
    let node = &service.settings;
    if let Some(access) = &node.nodes {
        return plugin::run(service, access).await;
    }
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
        transports: None,
        awaits_standby: false,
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

fn addresses_of(nodes: &Nodes) -> Vec<IpAddr> {
    nodes.values().flat_map(|it| &it.addresses).copied().collect()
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
    /// This node's, as the rules have them.
    transports: Option<Vec<Transport>>,
    awaits_standby: bool,
    rules_seen: Option<Instant>,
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
            let mut pause = if self.awaits_standby { STANDBY_POLL } else { REASSERT };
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
        let (node, settings) = (self.node, self.settings);
        let transports = match nodes {
            Some(nodes) => planned::transports(&node.name, &settings.transport, nodes).to_vec(),
            None => service_files::recall(layout::TRANSPORTS)?.unwrap_or(vec![settings.transport]),
        };
        // First, so that no tunnel is ever open to strangers.
        let rules = self.ensure_rules(nodes, &transports).await;
        problems.extend(self.host_ports_error.as_ref().map(|error| format!("{error:#}")));
        // Until the Nodes are known, the routes of an earlier run are the best there are.
        let Some(nodes) = nodes else { return rules };
        let outcome = paths::Pass { node, settings, nodes, transports: &transports }.run().await?;
        problems.extend(outcome.problems);
        self.awaits_standby = outcome.standby_error.is_some();
        self.service.report(|status| {
            if status.routes != outcome.routed {
                tracing::info!("pod network: routes to {} other nodes", outcome.routed);
                status.routes = outcome.routed;
            }
            log_change("the next backend", &mut status.standby_error, outcome.standby_error);
            status.transports = Some(transports.clone());
            status.wireguard_key = outcome.wireguard_key;
        });
        rules?;
        if !enforces {
            return Ok(());
        }
        // Last, because this file is what makes the node take pods.
        let ranges = outcome.ranges.unwrap_or_default();
        if !ranges.is_empty() {
            self.write_cni(outcome.pod_mtu)?;
            if transports.is_empty() {
                plugin::set_configs_aside()?;
            }
        }
        self.addresses.ranges.send_replace(ranges.clone());
        self.service.report(|status| status.pod_range = ranges.first().copied());
        let ended = addresses::end_stranded_sandboxes(&ranges).await;
        problems.extend(ended.err().map(|error| format!("{error:#}")));
        Ok(())
    }

    /// A burst of changes to Nodes is no reason to list the rules again, unless it changes them.
    async fn ensure_rules(
        &mut self,
        nodes: Option<&Nodes>,
        transports: &[Transport],
    ) -> Result<()> {
        let members = nodes.map_or_else(listed_nodes, |nodes| Ok(Some(addresses_of(nodes))))?;
        if let Some(addresses) = members.filter(|it| Some(it) != self.members.as_ref()) {
            firewall::admit(self.service, &addresses)?;
            (self.members, self.rules_seen) = (Some(addresses), None);
        }
        if self.transports.as_deref() != Some(transports) {
            tracing::info!("pod network: by {}", labels::text(transports));
            service_files::remember(layout::TRANSPORTS, &transports)?;
            (self.transports, self.rules_seen) = (Some(transports.to_vec()), None);
        }
        if self.rules_seen.is_none_or(|seen| seen.elapsed() >= REASSERT / 2) {
            let handle = netlink::connect()?;
            for (subnet, rules) in &mut self.rules {
                routes::seal(&handle, *subnet, transports == [Transport::Wireguard]).await?;
                let (settings, nodes) = (self.settings, self.members.as_deref());
                rules.ensure(&Family { settings, subnet: *subnet, transports, nodes }).await?;
            }
            // It must not keep other pods from starting.
            self.host_ports_error = self.host_ports.heal(&self.settings.plugin_folder).await.err();
            self.rules_seen = Some(Instant::now());
        }
        Ok(())
    }

    /// Links the IPAM plugin, and writes the file that names it.
    fn write_cni(&self, mtu: u32) -> Result<()> {
        let (folder, program) =
            (Path::new(&self.settings.plugin_folder), ironkeel_wire::system::own_path()?);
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
