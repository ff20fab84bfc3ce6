//! From the cluster's Nodes to the routes that one node needs, and from those to changes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::labels::{NetworkLabels, common};
use crate::services::Transport;

/// What a Node object says about the network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Node {
    pub ranges: Vec<IpNet>,
    pub addresses: Vec<IpAddr>,
    pub labels: NetworkLabels,
}

/// The node whose routes are planned.
#[derive(Clone, Copy, Debug)]
pub struct Local<'a> {
    pub name: &'a str,
    /// Where its tunnels end. One tunnel carries both families.
    pub address: IpAddr,
    /// That of each Node whose labels name none.
    pub transport: Transport,
    pub pod_subnet: IpNet,
    /// The networks that its interface reaches without a router.
    pub on_link: &'a [IpNet],
}

/// Another node, whose pods are routed from here.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Peer {
    pub name: String,
    pub range: IpNet,
    /// Where its tunnels end.
    pub address: IpAddr,
    pub transport: Transport,
    /// WireGuard needs none.
    pub gateway: Option<IpAddr>,
    /// Present also while WireGuard only stands by.
    pub wireguard_key: Option<String>,
}

/// Why a node's pods cannot be routed. It never holds up the routes to other nodes.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error("the Node {0} is not registered yet")]
    Unregistered(String),
    #[error("the Node {0} has no pod CIDR yet")]
    NoRange(String),
    #[error("the pod CIDR {range} of {node} is outside the pod subnet {subnet}")]
    Outside { node: String, range: IpNet, subnet: IpNet },
    #[error("the pod CIDR {range} of {node} overlaps that of {other}")]
    Overlap { node: String, range: IpNet, other: String },
    #[error(
        "{node} at {address} is behind a router, which host-gw cannot cross; \
         set network.backend to vxlan"
    )]
    NotOnLink { node: String, address: IpAddr },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub own_range: Option<IpNet>,
    /// In the order of their names.
    pub peers: Vec<Peer>,
    pub problems: Vec<Problem>,
    /// What would be problems with a transport that only stands by.
    pub standby_problems: Vec<Problem>,
}

/// Plans the routes of `local`. Other nodes are left out while they have no range, no address or no
/// transport in common with it.
pub fn plan(local: Local, nodes: &BTreeMap<String, Node>) -> Plan {
    let mut plan = Plan::default();
    match nodes.get(local.name).map(|node| range_of(local.name, node, local.pod_subnet)) {
        None => plan.problems.push(Problem::Unregistered(local.name.to_owned())),
        Some(Ok(None)) => plan.problems.push(Problem::NoRange(local.name.to_owned())),
        Some(Ok(range)) => plan.own_range = range,
        Some(Err(problem)) => plan.problems.push(problem),
    }
    let own = transports(local.name, &local.transport, nodes);
    for (name, node) in nodes.iter().filter(|(name, _)| *name != local.name) {
        match peer(local, own, &mut plan, name, node) {
            Ok(peer) => plan.peers.extend(peer),
            Err(problem) => plan.problems.push(problem),
        }
    }
    plan
}

/// Those that the node `name` sets up.
pub fn transports<'a>(
    name: &str,
    default: &'a Transport,
    nodes: &'a BTreeMap<String, Node>,
) -> &'a [Transport] {
    nodes.get(name).map_or(std::slice::from_ref(default), |it| it.labels.transports_or(default))
}

fn range_of(name: &str, node: &Node, subnet: IpNet) -> Result<Option<IpNet>, Problem> {
    match node.ranges.iter().find(|range| range.addr().is_ipv4() == subnet.addr().is_ipv4()) {
        // A kubelet can register with any range, and must not draw other traffic to itself.
        Some(&range) if !subnet.contains(&range) => {
            Err(Problem::Outside { node: name.to_owned(), range, subnet })
        }
        range => Ok(range.map(IpNet::trunc)),
    }
}

fn peer(
    local: Local,
    ours: &[Transport],
    plan: &mut Plan,
    name: &str,
    node: &Node,
) -> Result<Option<Peer>, Problem> {
    let range = range_of(name, node, local.pod_subnet)?;
    // A Node with our own address is this machine under a former name.
    let usable = |a: &&IpAddr| a.is_ipv4() == local.address.is_ipv4() && **a != local.address;
    let (Some(range), Some(&address)) = (range, node.addresses.iter().find(usable)) else {
        return Ok(None);
    };
    let name = name.to_owned();
    let own = plan.own_range.map(|range| (local.name, range));
    let mut taken = own.into_iter().chain(plan.peers.iter().map(|p| (p.name.as_str(), p.range)));
    if let Some((other, _)) = taken.find(|(_, r)| r.contains(&range) || range.contains(r)) {
        return Err(Problem::Overlap { node: name, range, other: other.to_owned() });
    }
    let theirs = node.labels.transports_or(&local.transport);
    let both_have = |transport| ours.contains(&transport) && theirs.contains(&transport);
    let wireguard_key =
        node.labels.wireguard_key.clone().filter(|_| both_have(Transport::Wireguard));
    let direct = node.addresses.iter().find(|it| it.is_ipv4() == range.addr().is_ipv4());
    let on_link = direct.map(|&address| {
        let is_near = local.on_link.iter().any(|net| net.contains(&address));
        is_near.then_some(address).ok_or_else(|| Problem::NotOnLink { node: name.clone(), address })
    });
    let Some(transport) = common(ours, theirs) else { return Ok(None) };
    let gateway = match (transport, on_link.clone()) {
        (Transport::Vxlan, _) => Some(range.network()),
        (Transport::HostGw, Some(on_link)) => Some(on_link?),
        (Transport::Wireguard, _) if wireguard_key.is_some() => None,
        _ => return Ok(None),
    };
    let off_link = on_link.and_then(Result::err).filter(|_| both_have(Transport::HostGw));
    plan.standby_problems.extend(off_link);
    Ok(Some(Peer { name, range, address, transport, gateway, wireguard_key }))
}

/// The changes that turn one kernel table into another.
#[derive(Debug, PartialEq, Eq)]
pub struct Changes<K, V> {
    /// New or different. These replace what is there, so traffic never finds the entry missing.
    pub set: Vec<(K, V)>,
    pub remove: Vec<(K, V)>,
}

/// Compares a table of routes, neighbours or tunnel ends with what it should hold.
pub fn diff<K: Ord + Copy, V: PartialEq + Copy>(
    found: &BTreeMap<K, V>,
    wanted: &BTreeMap<K, V>,
) -> Changes<K, V> {
    let set = wanted.iter().filter(|(key, value)| found.get(key) != Some(value));
    let remove = found.iter().filter(|(key, _)| !wanted.contains_key(key));
    Changes {
        set: set.map(|(key, value)| (*key, *value)).collect(),
        remove: remove.map(|(key, value)| (*key, *value)).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::super::labels;
    use super::*;

    fn plan_for(transport: Transport, nodes: &[(&str, &str, &str)]) -> Plan {
        let node = |(name, range, address): &(&str, &str, &str)| {
            let (ranges, addresses) = (range.parse().into_iter(), address.parse().into_iter());
            // The labels' values follow the name.
            let (keys, mut words) = ([labels::BACKEND, labels::WIREGUARD_KEY], name.split(' '));
            let name = words.next().unwrap().to_owned();
            let labels = keys.into_iter().zip(words).map(|(key, it)| (key.into(), it.into()));
            let labels = NetworkLabels::read(&labels.collect());
            (name, Node { ranges: ranges.collect(), addresses: addresses.collect(), labels })
        };
        let local = Local {
            name: "own",
            address: [203, 0, 113, 1].into(),
            transport,
            pod_subnet: "10.244.0.0/16".parse().unwrap(),
            on_link: &["203.0.113.0/24".parse().unwrap()],
        };
        plan(local, &nodes.iter().map(node).collect())
    }

    fn gateways(plan: &Plan) -> Vec<String> {
        plan.peers.iter().filter_map(|peer| Some(peer.gateway?.to_string())).collect()
    }

    #[test]
    fn only_vxlan_crosses_a_router() {
        let nodes = [
            ("own", "10.244.0.0/24", ""),
            ("far", "10.244.1.0/24", "198.51.100.2"),
            ("near", "10.244.2.0/24", "203.0.113.3"),
            ("new", "", "203.0.113.4"),
        ];
        let vxlan = plan_for(Transport::Vxlan, &nodes);
        assert_eq!(vxlan.own_range, "10.244.0.0/24".parse().ok());
        assert_eq!(gateways(&vxlan), ["10.244.1.0", "10.244.2.0"]);
        assert_eq!(vxlan.problems, []);

        let direct = plan_for(Transport::HostGw, &nodes);
        assert_eq!(gateways(&direct), ["203.0.113.3"]);
        assert!(matches!(&direct.problems[..], [Problem::NotOnLink { node, .. }] if node == "far"));
    }

    #[test]
    fn with_wireguard_alone_a_node_without_a_key_gets_no_route() {
        let nodes = |own| {
            [
                (own, "10.244.0.0/24", ""),
                ("clear vxlan", "10.244.1.0/24", "203.0.113.2"),
                ("done wireguard k1", "10.244.2.0/24", "203.0.113.3"),
                ("ready vxlan.wireguard k2", "10.244.3.0/24", "203.0.113.4"),
                ("removed", "10.244.4.0/24", "203.0.113.5"),
            ]
        };
        let ways = |own| {
            let peers = plan_for(Transport::Wireguard, &nodes(own)).peers.into_iter();
            Vec::from_iter(peers.map(|it| format!("{} {}", it.name, it.transport)))
        };
        assert_eq!(ways("own vxlan.wireguard"), ["clear vxlan", "done wireguard", "ready vxlan"]);
        assert_eq!(ways("own wireguard"), ["done wireguard", "ready wireguard"]);
    }

    #[test]
    fn a_router_is_named_while_host_gw_only_stands_by() {
        let nodes = [
            ("own vxlan.host-gw", "10.244.0.0/24", ""),
            ("far vxlan.host-gw", "10.244.1.0/24", "198.51.100.2"),
        ];
        let plan = plan_for(Transport::HostGw, &nodes);
        assert_eq!((gateways(&plan), plan.problems), (vec!["10.244.1.0".to_owned()], vec![]));
        assert!(matches!(plan.standby_problems[..], [Problem::NotOnLink { .. }]));
    }

    #[test]
    fn foreign_and_overlapping_ranges_are_not_routed() {
        let nodes = [
            ("a", "0.0.0.0/0", "203.0.113.2"),
            ("b", "10.244.0.0/23", "203.0.113.3"),
            ("own", "10.244.1.0/24", ""),
        ];
        let plan = plan_for(Transport::Vxlan, &nodes);
        assert_eq!(plan.peers, []);
        assert!(matches!(plan.problems[..], [Problem::Outside { .. }, Problem::Overlap { .. }]));
    }

    #[test]
    fn a_node_says_what_it_waits_for() {
        let problems = |nodes| plan_for(Transport::Vxlan, nodes).problems;
        assert_eq!(problems(&[]), [Problem::Unregistered("own".into())]);
        assert_eq!(problems(&[("own", "", "")]), [Problem::NoRange("own".into())]);
    }

    #[test]
    fn a_changed_entry_is_replaced_and_not_removed() {
        let found = [(1, 'a'), (2, 'b'), (3, 'c')].into();
        let changes = diff(&found, &[(1, 'a'), (2, 'x'), (4, 'd')].into());
        assert_eq!(changes, Changes { set: vec![(2, 'x'), (4, 'd')], remove: vec![(3, 'c')] });
    }
}
