//! The NetworkPolicy compiler against the plain evaluator, and that against the API's own rules.

mod cases;

use std::net::IpAddr;

use ironkeel_core::services::network::policy::{
    Connection, Decision, Direction, Listed, Operator, Peer, Pod, Policy, Port, Protocol,
    Requirement, Rule, Ruleset, Selector, compile, explain, verdict,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use cases::{Case, NODES, PODS, PORTS, node_addresses, pod_addresses, stranger};

/// Follows a ruleset's lookups for one of its own pods.
fn passes(ruleset: &Ruleset, direction: Direction, connection: Connection) -> bool {
    let (own, peer) = match direction {
        Direction::Ingress => (connection.to, connection.from),
        Direction::Egress => (connection.from, connection.to),
    };
    let Some(filter) = ruleset.pods[&own].get(&direction).map(|it| &ruleset.filters[*it]) else {
        return true;
    };
    assert_eq!(filter.direction, direction);
    let grants = Vec::from_iter(filter.on_ports.iter().filter(|grant| {
        connection.port.is_some_and(|it| it.0 == grant.protocol && grant.ports.contains(&it.1))
    }));
    assert!(grants.len() <= 1, "ranges of ports overlap");
    let sets =
        Vec::from_iter(filter.on_any_port.iter().chain(grants.iter().flat_map(|it| &it.sets)));
    assert!(sets.len() <= 12, "too many lookups");
    sets.iter().any(|set| ruleset.sets[**set].iter().any(|prefix| prefix.contains(&peer)))
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 250, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn each_node_enforces_what_the_policies_mean(case in cases::case()) {
        let objects = case.objects();
        // With each node's tunnel address, and an address that no pod has.
        let in_ranges = NODES.map(|node| [0, 7].iter().chain(&PODS).map(move |pod| pod_addresses(node, *pod)));
        let ends = Vec::from_iter(in_ranges.into_iter().flatten().chain(NODES.map(node_addresses)).chain([stranger()]).flatten());
        let ports = [Protocol::Tcp, Protocol::Udp, Protocol::Sctp].map(|protocol| PORTS.map(|port| Some((protocol, port))));
        for pod in &case.pods {
            let ruleset = compile(&objects, &pod.node);
            let pairs = pod.addresses.iter().flat_map(|own| ends.iter().map(move |peer| (*own, *peer)));
            for (own, peer) in pairs.filter(|(own, peer)| own.is_ipv4() == peer.is_ipv4()) {
                for port in ports.into_iter().flatten().chain([None]) {
                    let (out, back) = (Connection { from: own, to: peer, port }, Connection { from: peer, to: own, port });
                    for (direction, connection, meant) in [
                        (Direction::Egress, out, verdict(&objects, out).egress),
                        (Direction::Ingress, back, verdict(&objects, back).ingress),
                    ] {
                        if meant != Decision::Exempt {
                            let is_meant = !matches!(meant, Decision::Denied(_));
                            prop_assert_eq!(passes(&ruleset, direction, connection), is_meant, "{:?} of {:?}", direction, connection);
                        }
                    }
                }
            }
        }
    }
}

fn label(key: &str, value: &str) -> Selector {
    let operator = Operator::In([value.to_owned()].into());
    Selector(vec![Requirement { key: key.to_owned(), operator }])
}

/// `shop/db` on n1 under one policy; `shop/web` and `bank/web` on n2.
fn shop(direction: Direction, rules: Vec<Rule>) -> Case {
    let pod = |namespace: &str, name: &str, node, number, http| Pod {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        uid: String::new(),
        node: format!("n{node}"),
        labels: [("app".to_owned(), name.to_owned())].into(),
        addresses: pod_addresses(node, number).into(),
        ports: vec![("http".to_owned(), Protocol::Tcp, http)],
    };
    let namespace = |name: &str| (name.to_owned(), [("team".to_owned(), name.to_owned())].into());
    Case {
        policies: vec![Policy {
            namespace: "shop".to_owned(),
            name: "guard".to_owned(),
            pods: label("app", "db"),
            rules: [(direction, rules)].into(),
        }],
        pods: vec![
            pod("shop", "db", 1, 2, 80),
            pod("shop", "web", 2, 2, 81),
            pod("bank", "web", 2, 3, 80),
        ],
        namespaces: ["shop", "bank"].map(namespace).into(),
        nodes: NODES.map(|number| (format!("n{number}"), cases::node(number))).into(),
    }
}

const DB: &str = "10.244.1.2";
const SHOP_WEB: &str = "10.244.2.2";
const BANK_WEB: &str = "10.244.2.3";

fn allows(case: &Case, from: &str, to: &str, port: u16) -> bool {
    let [from, to] = [from, to].map(|it| it.parse::<IpAddr>().expect("an address"));
    verdict(&case.objects(), Connection { from, to, port: Some((Protocol::Tcp, port)) }).allows()
}

fn from(peer: Peer) -> Case {
    shop(Direction::Ingress, vec![Rule { peers: Some(vec![peer]), ports: None }])
}

#[test]
fn a_pod_with_no_rule_is_reached_only_by_its_node_and_itself_and_still_sends() {
    let case = shop(Direction::Ingress, Vec::new());
    let senders = [SHOP_WEB, "203.0.113.9", "203.0.113.2", "203.0.113.1", DB];
    assert_eq!(senders.map(|it| allows(&case, it, DB, 80)), [false, false, false, true, true]);
    assert!(allows(&case, DB, SHOP_WEB, 80));
}

#[test]
fn pods_are_looked_for_in_the_policys_namespace_unless_others_are_selected() {
    let admitted = |namespaces| {
        let case = from(Peer::Pods { namespaces, pods: label("app", "web") });
        [SHOP_WEB, BANK_WEB].map(|it| allows(&case, it, DB, 80))
    };
    assert_eq!(admitted(None), [true, false]);
    assert_eq!(admitted(Some(label("team", "bank"))), [false, true]);
    assert_eq!(admitted(Some(Selector::default())), [true, true]);
}

#[test]
fn a_block_that_lets_a_node_in_does_so_through_the_tunnel_too() {
    let except = vec!["203.0.113.9/32".parse().unwrap()];
    let case = from(Peer::Block { range: "203.0.113.0/24".parse().unwrap(), except });
    let senders = ["203.0.113.2", "10.244.2.0", "203.0.113.9", SHOP_WEB];
    assert_eq!(senders.map(|it| allows(&case, it, DB, 80)), [true, true, false, false]);
}

#[test]
fn a_named_port_is_the_receivers() {
    let ports = Some(vec![(Protocol::Tcp, Port::Named("http".to_owned()))]);
    let case = shop(Direction::Egress, vec![Rule { peers: None, ports }]);
    let targets = [(SHOP_WEB, 81), (SHOP_WEB, 80), (BANK_WEB, 80), ("203.0.113.9", 80)];
    assert_eq!(targets.map(|(to, port)| allows(&case, DB, to, port)), [true, false, true, false]);
}

#[test]
fn an_address_that_is_disputed_or_on_another_node_makes_nobody_a_peer() {
    let mut case = from(Peer::Pods { namespaces: None, pods: label("app", "web") });
    case.pods[1].addresses = [BANK_WEB, "10.244.1.3"].map(|it| it.parse().unwrap()).into();
    assert!(!allows(&case, BANK_WEB, DB, 80) && !allows(&case, "10.244.1.3", DB, 80));
    assert!(!compile(&case.objects(), "n2").pods.contains_key(&BANK_WEB.parse().unwrap()));
}

fn explained(case: &Case, from: &str, to: &str) -> Result<Vec<String>, String> {
    let listed = Listed {
        policies: case.policies.clone(),
        pods: case.pods.clone(),
        namespaces: case.namespaces.clone(),
        nodes: case.nodes.clone(),
        other_pods: [("shop/on-host".into(), Some("n1".into())), ("shop/pending".into(), None)]
            .into(),
        services: [([10, 96, 0, 5].into(), "shop/db".into())].into(),
    };
    let found = explain(&listed, &from.parse()?, &to.parse()?)?;
    let ipv4 = found.iter().filter(|it| it.to.is_ipv4() && it.verdict.allows());
    Ok(ipv4.map(|it| format!("{} {:?}", it.protocol, it.ports)).collect())
}

#[test]
fn explain_finds_the_ports_that_are_open() {
    let ports = vec![
        (Protocol::Tcp, Port::Named("http".to_owned())),
        (Protocol::Tcp, Port::Numbers(81..=90)),
        (Protocol::Udp, Port::Numbers(53..=53)),
    ];
    let case = shop(Direction::Ingress, vec![Rule { peers: None, ports: Some(ports) }]);
    let open = |to| explained(&case, "bank/web", to).unwrap();
    assert_eq!(open("shop/db"), ["TCP 80..=90", "UDP 53..=53"]);
    assert_eq!(open("shop/db:http"), ["TCP 80..=80"]);
    assert_eq!(open("10.244.1.2:53/UDP"), ["UDP 53..=53"]);
    assert_eq!(open("shop/db:53"), [""; 0]);
    assert_eq!(explained(&case, "shop/on-host", "shop/db:53").unwrap(), ["TCP 53..=53"]);
}

#[test]
fn explain_names_what_it_cannot_use() {
    let case = shop(Direction::Ingress, Vec::new());
    for (to, error) in [
        ("db", "did you mean shop/db?"),
        ("shop/db:0", "from 1 to 65535"),
        ("shop/db:65536", "from 1 to 65535"),
        ("shop/db:80/icmp", "tcp, udp or sctp"),
        ("shop/db:grpc", "no TCP port named `grpc`"),
        ("a/b/c", "write NAMESPACE/POD"),
        ("10.96.0.5:80", "is the Service shop/db"),
        ("10.244.1.999:80", "is not an IP address"),
        ("shop/pending", "has no address yet"),
        ("10.244.1.99", "no pod has it"),
        ("[2001:db8:9::1]:80", "no address family in common"),
    ] {
        let said = explained(&case, SHOP_WEB, to).unwrap_err();
        assert!(said.contains(error), "{to}: {said}");
    }
}
