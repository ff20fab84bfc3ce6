//! What to look at: which nodes, which of their ports, and which paths between them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::evidence::{Path, Port, Purpose};
use crate::model::layout::{self, port};
use crate::model::unit::Unit;
use crate::model::{Backend, Cluster, Node, Role};
use crate::observed::Observation;
use crate::plan::{Standing, Survey, host_firewall};
use crate::render::firewall;

/// Starts each probe's datagram, so that the services on those ports can pass over it.
pub const PROBE_MARK: &[u8; 8] = b"ironkeel";

/// Up to this many nodes, every pair is probed.
pub const ALL_PAIRS: usize = 12;
/// Beyond that, each node tries this many others.
pub const NEIGHBOURS: usize = 3;

/// What one node is asked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Brief {
    pub name: String,
    pub address: IpAddr,
    /// The cluster needs these here.
    pub ports: BTreeSet<Port>,
    /// Nothing serves these TCP ports yet, so the agent stands in.
    pub stand_in: BTreeSet<u16>,
    pub paths: Vec<Path>,
    /// Addresses for which no other machine may answer.
    pub claims: Vec<IpAddr>,
    pub modules: Vec<String>,
    pub times_syncs: bool,
    pub units: Vec<Unit>,
    /// Where each of the usual folders that has moved really is.
    pub data_folders: BTreeMap<String, String>,
    /// Present if the cluster's own parts are examined too.
    pub inside: Option<Inside>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inside {
    /// The units that are not healthy.
    pub logs: Vec<Unit>,
    /// Where each certificate is served.
    pub served: Vec<(crate::model::cert::Leaf, u16)>,
    pub has_etcd: bool,
}

/// The nodes of the file that answered, and that serve in the cluster or are about to.
pub fn subjects<'a>(survey: &Survey<'a>) -> Vec<(&'a Node, &'a Observation)> {
    let counts = |(node, found): &(&Node, &Observation)| match survey.standing(node) {
        _ if found.facts.state_lost => false,
        // Its ports and routes are a running cluster's, and nothing to be cleared away.
        _ if found.facts.installer.is_some() && found.former.is_none() => false,
        Standing::Active | Standing::Aside => survey.foreign(&node.name, found).is_none(),
        Standing::Departing(_) | Standing::Lost(_) => found.membership.is_none(),
        _ => false,
    };
    survey.seen().filter(counts).collect()
}

fn tunnel_port(cluster: &Cluster) -> Option<u16> {
    match cluster.network.backend {
        Backend::Vxlan => Some(port::VXLAN),
        Backend::Wireguard => Some(port::WIREGUARD),
        Backend::HostGw | Backend::None => None,
    }
}

/// Each with the unit that listens on it.
pub fn ports(cluster: &Cluster, node: &Node) -> Vec<(Port, Unit)> {
    let tcp = [
        (port::ETCD_CLIENT, Unit::Etcd),
        (port::ETCD_PEER, Unit::Etcd),
        (cluster.api.port, Unit::KubeApiserver),
        (port::CONTROLLER_MANAGER, Unit::KubeControllerManager),
        (port::SCHEDULER, Unit::KubeScheduler),
        (port::BALANCER, Unit::IronkeelBalancer),
        (port::KUBELET, Unit::Kubelet),
        (port::KUBELET_HEALTH, Unit::Kubelet),
        (port::KUBE_PROXY_METRICS, Unit::KubeProxy),
        (port::KUBE_PROXY_HEALTH, Unit::KubeProxy),
        (port::METRICS, Unit::IronkeelNode),
    ];
    let udp = [
        (port::ELECTION, cluster.api.vip.is_some() && node.is(Role::Controller)),
        (port::LOAD_BALANCER_ELECTION, cluster.announces(node)),
    ];
    let tunnel = tunnel_port(cluster).map(|number| (number, node.has_kubelet()));
    let udp = udp
        .into_iter()
        .chain(tunnel)
        .filter(|(_, used)| *used)
        .map(|(number, _)| (Port::Udp(number), Unit::IronkeelNode));
    let signer = node.is(Role::Controller).then_some((port::SIGNER, Unit::IronkeelNode));
    let all =
        tcp.into_iter().chain(signer).map(|(number, unit)| (Port::Tcp(number), unit)).chain(udp);
    all.filter(|(_, unit)| node.runs(*unit)).collect()
}

/// With `inside`, for `doctor`; without, for `check`.
pub fn briefs(survey: &Survey, inside: bool) -> BTreeMap<String, Brief> {
    let (cluster, subjects) = (survey.cluster, subjects(survey));
    // One whose address is wrong would have probes sent to a stranger. One that moves serves elsewhere.
    let owners: Vec<_> = subjects
        .iter()
        .copied()
        .filter(|(node, found)| found.facts.network_of(node.address).is_some())
        .filter(|(node, _)| !survey.is_moving(node))
        .collect();
    let mut briefs = BTreeMap::new();
    for (node, found) in subjects {
        let vip = cluster.api.vip.filter(|_| node.is(Role::Controller));
        let brief = Brief {
            name: node.name.clone(),
            address: node.address,
            ports: ports(cluster, node).into_iter().map(|(port, _)| port).collect(),
            stand_in: BTreeSet::new(),
            paths: Vec::new(),
            claims: vip.into_iter().chain([node.address]).collect(),
            modules: crate::rules::kernel::modules(cluster, node, &found.facts),
            data_folders: cluster.hosts.data_folders.clone(),
            units: node.units().collect(),
            times_syncs: node.is(Role::Etcd) && (inside || !found.has_etcd_data),
            inside: (inside && found.membership.is_some())
                .then(|| look_inside(survey, node, found)),
        };
        briefs.insert(node.name.clone(), brief);
    }
    let closed = owners
        .iter()
        .filter(|(node, found)| !host_firewall::lacking(survey, node, found).is_empty());
    let closed = BTreeSet::from_iter(closed.map(|(node, _)| &node.name));
    let firewalls = Vec::from_iter(owners.iter().map(|(_, found)| firewall::held(found)));
    for (from, to, purpose, number) in
        pairs(cluster, &Vec::from_iter(owners.iter().map(|(node, _)| *node)))
    {
        let ((from, client), (to, server), firewall) = (owners[from], owners[to], &firewalls[to]);
        let is_shut_out = match firewall {
            Some(firewall) => firewall.shuts_out(from.address, number),
            None => {
                client.membership.is_none() && server.files.contains_key(layout::FIREWALL_SCRIPT)
            }
        };
        let is_judged = inside && client.membership.is_some() && server.membership.is_some();
        // The same run opens it.
        if is_shut_out || (!is_judged && (closed.contains(&to.name) || closed.contains(&from.name)))
        {
            continue;
        }
        let ends = purpose.ends();
        if let Some(brief) = briefs.get_mut(&to.name).filter(|_| {
            ends.is_some_and(|(unit, _)| {
                !server.is_enabled(unit) || (number == port::SIGNER && server.keyring.is_none())
            })
        }) {
            brief.stand_in.insert(number);
        }
        let with_tls = inside
            && ends.is_some_and(|(unit, leaf)| {
                server.is_running(unit) && leaf.is_some_and(|leaf| client.certs.contains_key(&leaf))
            });
        let path = Path {
            from: from.name.clone(),
            to: to.name.clone(),
            address: SocketAddr::new(to.address, number),
            purpose,
            with_tls,
        };
        briefs.entry(from.name.clone()).and_modify(|brief| brief.paths.push(path));
    }
    briefs
}

fn look_inside(survey: &Survey, node: &Node, found: &Observation) -> Inside {
    use crate::model::cert::Leaf;
    let served = [
        (Leaf::EtcdServer, port::ETCD_CLIENT),
        (Leaf::EtcdPeer, port::ETCD_PEER),
        (Leaf::Apiserver, survey.cluster.api.port),
        (Leaf::KubeletServer, port::KUBELET),
    ];
    Inside {
        logs: node
            .units()
            .filter(|unit| {
                let has_failing_task =
                    *unit == Unit::IronkeelNode && found.feature_errors().next().is_some();
                found.is_enabled(*unit) && (found.health(*unit).is_err() || has_failing_task)
            })
            .collect(),
        served: served
            .into_iter()
            .filter(|(leaf, _)| leaf.profile().unit.is_some_and(|unit| found.is_running(unit)))
            .collect(),
        has_etcd: found.is_running(Unit::Etcd),
    }
}

/// By index into `nodes`. Their number grows in step with that of the nodes.
fn pairs(cluster: &Cluster, nodes: &[&Node]) -> Vec<(usize, usize, Purpose, u16)> {
    let those = |test: &dyn Fn(&Node) -> bool| {
        Vec::from_iter((0..nodes.len()).filter(|index| test(nodes[*index])))
    };
    let (members, controllers) =
        (those(&|node| node.is(Role::Etcd)), those(&|node| node.is(Role::Controller)));
    let remote = those(&|node| node.is(Role::Controller) && !node.is(Role::Etcd));
    let kubelets = those(&Node::has_kubelet);
    let mut pairs = Vec::new();
    let mut connect = |from: &[usize], to: &[usize], purpose: Purpose, number: u16| {
        for from in from {
            pairs
                .extend(to.iter().filter(|to| *to != from).map(|to| (*from, *to, purpose, number)));
        }
    };
    connect(&members, &members, Purpose::EtcdPeer, port::ETCD_PEER);
    connect(&remote, &members, Purpose::EtcdClient, port::ETCD_CLIENT);
    connect(&kubelets, &controllers, Purpose::Api, cluster.api.port);
    connect(&those(&|_| true), &controllers, Purpose::Renewal, port::SIGNER);
    if cluster.api.vip.is_some() {
        connect(&controllers, &controllers, Purpose::Election, port::ELECTION);
    }
    let small = kubelets.len() <= ALL_PAIRS;
    for (turn, index) in kubelets.iter().enumerate() {
        let mut callers =
            Vec::from_iter(controllers.iter().copied().filter(|caller| caller != index));
        if !small && !callers.is_empty() {
            callers = vec![callers[turn % callers.len()]];
        }
        connect(&callers, &[*index], Purpose::Kubelet, port::KUBELET);
        if let Some(number) = tunnel_port(cluster) {
            let others = (1..if small { kubelets.len() } else { NEIGHBOURS + 1 })
                .map(|step| kubelets[(turn + step) % kubelets.len()]);
            connect(&[*index], &Vec::from_iter(others), Purpose::Overlay, number);
        }
    }
    pairs
}
