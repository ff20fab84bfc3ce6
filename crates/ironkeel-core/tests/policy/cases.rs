//! Random policies over two nodes with three pods each, in both families. The lab tries them too.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use ironkeel_core::services::network::policy::{
    Direction, Labels, Objects, Operator, Peer, Pod, Policy, Port, Protocol, Requirement, Rule,
    Selector,
};
use ironkeel_core::services::network::routes::Node;
use proptest::collection::{btree_map, btree_set, vec};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::sample::select;

pub const NODES: [usize; 2] = [1, 2];
/// The last number of each pod's addresses. The first two could be joined into one prefix.
pub const PODS: [usize; 3] = [2, 3, 4];
pub const PORTS: [u16; 3] = [80, 81, 65535];
const NAMESPACES: [&str; 2] = ["shop", "bank"];

fn both(ipv4: String, ipv6: String) -> [IpAddr; 2] {
    [ipv4, ipv6].map(|text| text.parse().expect("an address"))
}

pub fn node_addresses(node: usize) -> [IpAddr; 2] {
    both(format!("203.0.113.{node}"), format!("2001:db8::{node}"))
}

pub fn pod_addresses(node: usize, pod: usize) -> [IpAddr; 2] {
    both(format!("10.244.{node}.{pod}"), format!("fd00:10:244:{node}::{pod}"))
}

/// A machine on the nodes' network that is not of the cluster.
pub fn stranger() -> [IpAddr; 2] {
    node_addresses(9)
}

pub fn node(number: usize) -> Node {
    let range = |(first, length)| IpNet::new_assert(first, length);
    Node {
        ranges: pod_addresses(number, 0).into_iter().zip([24, 64]).map(range).collect(),
        addresses: node_addresses(number).into(),
        ..Node::default()
    }
}

#[derive(Clone, Debug)]
pub struct Case {
    pub policies: Vec<Policy>,
    pub pods: Vec<Pod>,
    pub namespaces: BTreeMap<String, Labels>,
    pub nodes: BTreeMap<String, Node>,
}

impl Case {
    pub fn objects(&self) -> Objects<'_> {
        Objects {
            policies: self.policies.iter().collect(),
            pods: self.pods.iter().collect(),
            namespaces: &self.namespaces,
            nodes: &self.nodes,
        }
    }
}

fn word(words: &'static [&str]) -> impl Strategy<Value = String> + Clone {
    select(words).prop_map(str::to_owned)
}

fn key() -> impl Strategy<Value = String> {
    word(&["app", "tier"])
}

fn labels() -> impl Strategy<Value = Labels> {
    btree_map(key(), word(&["a", "b"]), 0..=2)
}

fn selector() -> impl Strategy<Value = Selector> {
    let values = || btree_set(word(&["a", "b", "c"]), 1..=2);
    let operator = prop_oneof![
        values().prop_map(Operator::In),
        values().prop_map(Operator::NotIn),
        Just(Operator::Exists),
        Just(Operator::DoesNotExist),
    ];
    let requirement = (key(), operator).prop_map(|(key, operator)| Requirement { key, operator });
    vec(requirement, 0..=2).prop_map(Selector)
}

/// Around an address that is in use, of any length, and with its host bits left in.
fn prefix() -> impl Strategy<Value = IpNet> {
    let pods = NODES.into_iter().flat_map(|node| PODS.map(|pod| pod_addresses(node, pod)));
    let all = pods.chain(NODES.map(node_addresses)).chain([stranger()]).flatten();
    let host_bits = select(&[0_u8, 0, 1, 2, 8, 16, 64, 80, 128][..]);
    (select(Vec::from_iter(all)), host_bits).prop_map(|(address, host_bits)| {
        IpNet::new_assert(address, IpNet::from(address).prefix_len().saturating_sub(host_bits))
    })
}

fn peer() -> impl Strategy<Value = Peer> {
    prop_oneof![
        (weighted(0.5, selector()), selector())
            .prop_map(|(namespaces, pods)| Peer::Pods { namespaces, pods }),
        (prefix(), vec(prefix(), 0..4)).prop_map(|(range, except)| Peer::Block { range, except }),
    ]
}

fn protocol() -> impl Strategy<Value = Protocol> {
    select(&[Protocol::Tcp, Protocol::Tcp, Protocol::Udp, Protocol::Sctp][..])
}

fn port_name() -> impl Strategy<Value = String> {
    word(&["http", "admin"])
}

fn rule() -> impl Strategy<Value = Rule> {
    let end = || select(&[0, 79, 80, 81, 82, 65534, 65535][..]);
    let port = prop_oneof![
        select(&PORTS[..]).prop_map(|port| Port::Numbers(port..=port)),
        (end(), end()).prop_map(|(one, other)| Port::Numbers(one.min(other)..=one.max(other))),
        port_name().prop_map(Port::Named),
    ];
    // Now and then a rule has so many peers that their sets are joined.
    let peers = prop_oneof![4 => vec(peer(), 0..3), 1 => vec(peer(), 8..16)];
    (weighted(0.8, peers), weighted(0.7, vec((protocol(), port), 0..4)))
        .prop_map(|(peers, ports)| Rule { peers, ports })
}

pub fn case() -> impl Strategy<Value = Case> {
    let direction = select(&[Direction::Ingress, Direction::Egress][..]);
    let policy = (word(&NAMESPACES), selector(), btree_map(direction, vec(rule(), 0..3), 1..=2));
    let ports = vec((port_name(), protocol(), select(&PORTS[..])), 0..4);
    let pods = vec((word(&NAMESPACES), labels(), ports), NODES.len() * PODS.len());
    // A pod may be known before its namespace is.
    let namespaces = vec(weighted(0.9, labels()), NAMESPACES.len());
    (vec(policy, 0..6), pods, namespaces).prop_map(|(policies, pods, namespaces)| {
        let places = NODES.into_iter().flat_map(|node| PODS.map(|pod| (node, pod)));
        let pods = places.zip(pods).map(|((node, pod), (namespace, labels, ports))| Pod {
            namespace,
            name: format!("p{node}{pod}"),
            uid: String::new(),
            node: format!("n{node}"),
            labels,
            addresses: pod_addresses(node, pod).into(),
            ports,
        });
        let policies = policies.into_iter().enumerate().map(|(index, (namespace, pods, rules))| {
            Policy { namespace, name: format!("policy-{index}"), pods, rules }
        });
        let namespaces = NAMESPACES.into_iter().zip(namespaces);
        Case {
            policies: policies.collect(),
            pods: pods.collect(),
            namespaces: namespaces.filter_map(|(name, it)| Some((name.to_owned(), it?))).collect(),
            nodes: NODES.map(|number| (format!("n{number}"), node(number))).into(),
        }
    })
}
