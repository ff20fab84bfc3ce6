//! The host firewall's settings, and the unit that loads them at boot.

use std::net::IpAddr;

use super::spec::{Content, File};
use super::systemd::HEADER;
use super::{Configs, RenderContext, json};
use crate::model::layout::{self, port};
use crate::model::unit::Unit;
use crate::model::{Node, Role};
use crate::observed::Observation;
use crate::services::firewall::FirewallSettings;
use crate::services::{FORMAT, Firewall};

pub(super) fn files(context: &RenderContext, configs: &mut Configs) -> Vec<File> {
    let (cluster, node) = (context.cluster, context.node);
    let Some(firewall) = &cluster.security.firewall else { return Vec::new() };
    // Only ports that the cluster has here, so that no other program's use of one is hit.
    let closed = |ports: &[(bool, &[u16])]| {
        Vec::from_iter(ports.iter().filter(|(used, _)| *used).flat_map(|(_, it)| *it).copied())
    };
    let mut tcp = closed(&[
        (node.is(Role::Etcd), &[port::ETCD_CLIENT, port::ETCD_PEER]),
        (true, &[port::METRICS]),
        (node.is(Role::Controller), &[port::SIGNER, port::CONTROLLER_MANAGER, port::SCHEDULER]),
        (node.has_kubelet(), &[port::KUBE_PROXY_METRICS, port::KUBELET, port::KUBE_PROXY_HEALTH]),
    ]);
    tcp.retain(|port| Some(*port) != node.ssh.port);
    let closes_api = node.is(Role::Controller) && !firewall.api_from.is_empty();
    let settings = FirewallSettings {
        format: FORMAT,
        program: if context.facts.has_nft { Firewall::Nftables } else { Firewall::Iptables },
        nodes: configs
            .known_nodes
            .get_or_insert_with(|| KnownNodes::of(&cluster.nodes))
            .to(node)
            .to_vec(),
        allow: firewall.allow.clone(),
        udp: closed(&[
            (firewall.closes_vxlan && node.has_kubelet(), &[port::VXLAN]),
            (node.is(Role::Controller), &[port::ELECTION]),
            (cluster.announces(node), &[port::LOAD_BALANCER_ELECTION]),
        ]),
        pods: cluster.network.stacks().map(|stack| stack.pod_subnet).collect(),
        tcp,
        api: closes_api.then(|| (cluster.api.port, firewall.api_from.clone())),
    };
    let units = Vec::from_iter(node.units().map(Unit::service)).join(" ");
    let unit = format!(
        "{HEADER}\n[Unit]\nDescription=ironkeel-firewall\nAfter={FLUSHERS}\nBefore={units}\n\n\
         [Service]\nType=oneshot\n{}\n",
        super::systemd::exec_start(
            context.facts,
            &format!("{} agent firewall", context.facts.agent)
        )
    );
    vec![
        file(&settings),
        File::text(layout::FIREWALL_UNIT, unit),
        File::public(layout::FIREWALL_AT_BOOT, Content::Link(layout::FIREWALL_UNIT.to_owned())),
    ]
}

/// The units that load a host's own rules at boot, and may first flush all others.
const FLUSHERS: &str =
    "nftables.service iptables.service ip6tables.service netfilter-persistent.service";

pub fn file(settings: &FirewallSettings) -> File {
    File::text(layout::FIREWALL, json(settings))
}

/// The addresses that nodes let in by their files. Workers learn of one another from the API, so a
/// new one changes no other worker's file.
#[derive(Clone)]
pub struct KnownNodes {
    all: Vec<IpAddr>,
    vital: Vec<IpAddr>,
}

fn is_vital(node: &Node) -> bool {
    node.is(Role::Controller) || node.is(Role::Etcd)
}

impl KnownNodes {
    pub fn of<'n>(nodes: impl IntoIterator<Item = &'n Node> + Clone) -> Self {
        let vital = nodes.clone().into_iter().filter(|it| is_vital(it));
        let all = nodes.into_iter().flat_map(Node::addresses).collect();
        Self { all, vital: vital.flat_map(Node::addresses).collect() }
    }

    pub fn to(&self, node: &Node) -> &[IpAddr] {
        if is_vital(node) { &self.all } else { &self.vital }
    }
}

/// The settings that a node has now.
pub fn held(found: &Observation) -> Option<FirewallSettings> {
    serde_json::from_str(found.files.get(layout::FIREWALL)?.text.as_ref()?).ok()
}
