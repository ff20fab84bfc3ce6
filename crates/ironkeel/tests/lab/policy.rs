//! Compiled NetworkPolicies in a real kernel. Nodes and pods are network namespaces on one host,
//! linked as the `ptp` plugin links them.

#[path = "../../../ironkeel-core/tests/policy/cases.rs"]
mod cases;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr, TcpListener, UdpSocket};
use std::time::Duration;

use futures_util::future::join_all;
use ironkeel_core::services::network::policy::{Connection, Protocol, compile, verdict};
use proptest::strategy::{Strategy, ValueTree};
use proptest::test_runner::TestRunner;
use tokio::net::TcpSocket;
use tokio::time::timeout;

use crate::harness::{Lab, Network, checks};
use cases::{Case, NODES, PODS, PORTS, node_addresses, pod_addresses, stranger};

const HOST: &str = "cp1";
const CASES: usize = 40;
/// A packet that passes takes microseconds. Only one that should pass is waited for longer.
const SILENCE: Duration = Duration::from_millis(250);
const LONG: Duration = Duration::from_secs(20);

#[test]
#[ignore = "slow: scripts/test --all"]
fn real_packets_follow_the_policies() {
    let lab = Lab::hosts("--controllers 1 --workers 0");
    lab.sh(HOST, &links()).ok();
    checks!(
        lab,
        random_cases_in_both_families,
        an_address_of_no_known_pod_neither_sends_nor_receives,
        a_connection_ends_when_its_policy_goes,
        a_pod_cannot_send_from_anothers_address,
    );
}

/// A script that makes the namespaces. The nodes and the stranger share a bridge.
fn links() -> String {
    let add = |name: &str| {
        format!(
            "ip netns add {name}; ip -n {name} link set lo up
             ip netns exec {name} sysctl -q net.ipv6.conf.default.accept_dad=0 net.ipv4.ip_forward=1 \
               net.ipv6.conf.all.forwarding=1 net.ipv4.conf.all.rp_filter=0 net.ipv4.conf.default.rp_filter=0\n"
        )
    };
    let mut script = add("lan") + "ip -n lan link add switch up type bridge\n";
    let machines = NODES.map(|node| (format!("n{node}"), node_addresses(node)));
    for (name, [ipv4, ipv6]) in machines.into_iter().chain([("stranger".to_owned(), stranger())]) {
        script += &add(&name);
        script += &format!(
            "ip -n {name} link add eth0 up type veth peer {name} netns lan
             ip -n lan link set {name} up master switch
             ip -n {name} address add {ipv4}/24 dev eth0; ip -n {name} address add {ipv6}/64 dev eth0\n"
        );
        for other in NODES.into_iter().filter(|other| format!("n{other}") != name) {
            let other = cases::node(other);
            for (range, gateway) in other.ranges.iter().zip(&other.addresses) {
                script += &format!("ip -n {name} route add {range} via {gateway}\n");
            }
        }
    }
    for (node, pod) in NODES.into_iter().flat_map(|node| PODS.map(|pod| (node, pod))) {
        let (name, link) = (format!("p{node}{pod}"), format!("veth{pod}"));
        script += &add(&name);
        script += &format!(
            "ip -n n{node} link add {link} up type veth peer eth0 netns {name}; ip -n {name} link set eth0 up\n"
        );
        for (address, gateway) in pod_addresses(node, pod).into_iter().zip(pod_addresses(node, 1)) {
            script += &format!(
                "ip -n n{node} address add {gateway} dev {link}; ip -n n{node} route add {address} dev {link}
                 ip -n {name} address add {address} dev eth0; ip -n {name} route add {gateway} dev eth0
                 ip -n {name} route add default via {gateway}\n"
            );
        }
    }
    script
}

/// The network of every address.
fn ends(lab: &Lab) -> BTreeMap<IpAddr, Network> {
    let host = lab.network_of(HOST);
    let pods =
        NODES.map(|node| PODS.map(|pod| (format!("p{node}{pod}"), pod_addresses(node, pod))));
    let nodes = NODES.map(|node| (format!("n{node}"), node_addresses(node)));
    let all = pods.into_iter().flatten().chain(nodes).chain([("stranger".to_owned(), stranger())]);
    all.flat_map(|(name, addresses)| addresses.map(|it| (it, host.named(&name)))).collect()
}

fn load(lab: &Lab, case: &Case) {
    for node in case.nodes.keys() {
        let rules = compile(&case.objects(), node).nft();
        lab.exec(HOST, &format!("ip netns exec {node} nft -f -")).input(rules).ok();
    }
}

fn random_cases() -> impl Iterator<Item = Case> {
    let mut runner = TestRunner::deterministic();
    std::iter::repeat_with(move || cases::case().new_tree(&mut runner).expect("a case").current())
}

fn no_policies() -> Case {
    Case { policies: Vec::new(), ..random_cases().next().expect("a case") }
}

/// Tries all the connections at once, and names those that did not go as is expected of them.
fn surprises(ends: &BTreeMap<IpAddr, Network>, tries: &[(Connection, bool)]) -> Vec<String> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    runtime.expect("a runtime").block_on(async {
        let mut listeners = Vec::new();
        for (address, network) in ends {
            for local in PORTS.map(|port| SocketAddr::new(*address, port)) {
                let (tcp, udp) = network.run(|| (TcpListener::bind(local), UdpSocket::bind(local)));
                listeners.push(tcp.expect("a free port"));
                tokio::spawn(echo(udp.expect("a free port")));
            }
        }
        let outcomes = tries.iter().map(|&(connection, is_expected)| async move {
            let patience = if is_expected { LONG } else { SILENCE };
            let passed = timeout(patience, connect(&ends[&connection.from], connection)).await;
            let passed = passed.is_ok_and(|result| result.is_ok());
            (passed != is_expected).then(|| format!("{connection:?}: passed is {passed}"))
        });
        join_all(outcomes).await.into_iter().flatten().collect()
    })
}

fn asynchronous(socket: UdpSocket) -> std::io::Result<tokio::net::UdpSocket> {
    socket.set_nonblocking(true)?;
    tokio::net::UdpSocket::from_std(socket)
}

async fn echo(socket: UdpSocket) -> std::io::Result<()> {
    let socket = asynchronous(socket)?;
    loop {
        let (_, sender) = socket.recv_from(&mut [0]).await?;
        socket.send_to(&[0], sender).await?;
    }
}

async fn connect(network: &Network, connection: Connection) -> std::io::Result<()> {
    let (protocol, port) = connection.port.expect("a port");
    let (local, remote) = (SocketAddr::new(connection.from, 0), (connection.to, port).into());
    if protocol == Protocol::Tcp {
        let new = if local.is_ipv4() { TcpSocket::new_v4 } else { TcpSocket::new_v6 };
        let socket = network.run(new)?;
        socket.bind(local)?;
        return socket.connect(remote).await.map(drop);
    }
    let socket = asynchronous(network.run(|| UdpSocket::bind(local))?)?;
    socket.send_to(&[0], remote).await?;
    socket.recv(&mut [0]).await.map(drop)
}

/// Between all addresses of one family, on each port.
fn all_pairs(ends: &BTreeMap<IpAddr, Network>, protocol: Protocol) -> Vec<Connection> {
    let pairs = ends.keys().flat_map(|from| ends.keys().map(|to| (*from, *to)));
    let pairs = pairs.filter(|(from, to)| from != to && from.is_ipv4() == to.is_ipv4());
    pairs
        .flat_map(|(from, to)| PORTS.map(|it| Connection { from, to, port: Some((protocol, it)) }))
        .collect()
}

fn random_cases_in_both_families(lab: &Lab) {
    let (ends, mut denied, mut tried) = (ends(lab), 0, 0);
    for case in random_cases().take(CASES) {
        load(lab, &case);
        for protocol in [Protocol::Tcp, Protocol::Udp] {
            let judge = |it: Connection| (it, verdict(&case.objects(), it).allows());
            let tries = Vec::from_iter(all_pairs(&ends, protocol).into_iter().map(judge));
            assert_eq!(surprises(&ends, &tries), [""; 0], "under {case:#?}");
            denied += tries.iter().filter(|(_, is_allowed)| !is_allowed).count();
            tried += tries.len();
        }
    }
    eprintln!("    {denied} of {tried} connections were denied");
    assert!(denied > tried / 10 && denied < tried * 9 / 10);
}

fn an_address_of_no_known_pod_neither_sends_nor_receives(lab: &Lab) {
    let (ends, mut case) = (ends(lab), no_policies());
    let unknown = case.pods.remove(0);
    load(lab, &case);
    let own_node = &case.nodes[&unknown.node].addresses;
    let judge = |it: Connection| {
        let is_involved = [it.from, it.to].iter().any(|end| unknown.addresses.contains(end));
        (it, !is_involved || own_node.contains(&it.from))
    };
    let tries = Vec::from_iter(all_pairs(&ends, Protocol::Udp).into_iter().map(judge));
    assert_eq!(surprises(&ends, &tries), [""; 0]);
}

/// Whether a datagram from one socket arrives at the other within `patience`.
fn arrives(from: &UdpSocket, to: &UdpSocket, patience: Duration) -> bool {
    to.set_read_timeout(Some(patience)).expect("a timeout");
    from.send_to(&[0], to.local_addr().expect("an address")).expect("a route");
    to.recv(&mut [0]).is_ok()
}

fn socket(network: &Network, address: IpAddr) -> UdpSocket {
    network.run(|| UdpSocket::bind((address, 0))).expect("a free port")
}

fn a_connection_ends_when_its_policy_goes(lab: &Lab) {
    use ironkeel_core::services::network::policy::{Direction, Policy, Selector};
    let (ends, mut case) = (ends(lab), no_policies());
    load(lab, &case);
    let pairs = [0, 1].map(|family| {
        NODES.map(|node| pod_addresses(node, 2)[family]).map(|it| socket(&ends[&it], it))
    });
    for [client, server] in &pairs {
        assert!(arrives(client, server, LONG) && arrives(server, client, LONG));
    }
    case.policies.push(Policy {
        namespace: case.pods[PODS.len()].namespace.clone(),
        name: "deny".to_owned(),
        pods: Selector::default(),
        rules: [(Direction::Ingress, Vec::new())].into(),
    });
    load(lab, &case);
    for [client, server] in &pairs {
        assert!(!arrives(client, server, SILENCE) && !arrives(server, client, SILENCE));
    }
}

fn a_pod_cannot_send_from_anothers_address(lab: &Lab) {
    let ends = ends(lab);
    load(lab, &no_policies());
    for family in [0, 1] {
        let [own, other, target] =
            [(1, 2), (1, 3), (2, 2)].map(|(n, p)| pod_addresses(n, p)[family]);
        lab.exec(HOST, &format!("ip -n p12 address add {other} dev eth0")).ok();
        let server = socket(&ends[&target], target);
        let [honest, forged] = [own, other].map(|address| socket(&ends[&own], address));
        let passed = [arrives(&honest, &server, LONG), arrives(&forged, &server, SILENCE)];
        lab.exec(HOST, &format!("ip -n p12 address del {other} dev eth0")).ok();
        assert_eq!(passed, [true, false]);
    }
}
