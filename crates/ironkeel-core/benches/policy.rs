//! The NetworkPolicy compiler on large clusters: `cargo bench -p ironkeel-core --bench policy`.

#![allow(clippy::disallowed_methods, reason = "it measures time and memory")]

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use ipnet::IpNet;
use ironkeel_core::services::network::policy::{
    Direction, Labels, Objects, Operator, Peer, Pod, Policy, Port, Protocol, Requirement, Rule,
    Selector, compile,
};
use ironkeel_core::services::network::routes::Node;
use peak_alloc::PeakAlloc;

#[global_allocator]
static HEAP: PeakAlloc = PeakAlloc;

const PODS_PER_NODE: usize = 100;
const PODS_PER_POLICY: usize = 5;
const APPS_PER_NAMESPACE: usize = 10;

fn main() {
    if std::env::args().all(|argument| argument != "--bench") {
        return eprintln!("Run this with `cargo bench`.");
    }
    println!("| Pods | Policies | Each selects | Time | Heap | Rules |\n|---|---|---|---|---|---|");
    for is_crowded in [false, true] {
        for pods in [1250, 2500, 5000, 10_000] {
            measure(pods, is_crowded);
        }
    }
}

fn labels<const N: usize>(pairs: [(&str, String); N]) -> Labels {
    pairs.map(|(key, value)| (key.to_owned(), value)).into()
}

fn select(key: &str, value: String) -> Selector {
    Selector(vec![Requirement { key: key.to_owned(), operator: Operator::In([value].into()) }])
}

/// One policy for each application. Where it `is_crowded`, every policy selects every pod.
fn measure(pods: usize, is_crowded: bool) {
    HEAP.reset_peak_usage();
    let (apps, nodes) = (pods / PODS_PER_POLICY, pods / PODS_PER_NODE);
    let namespace =
        |app: usize| format!("team-{}", if is_crowded { 0 } else { app / APPS_PER_NAMESPACE });
    // With gaps, so that no two addresses join into one prefix.
    let address = |node: usize, place: usize| IpAddr::from([10, 244, node as u8, 2 * place as u8]);
    let pods = Vec::from_iter((0..pods).map(|index| {
        let (app, node) = (index / PODS_PER_POLICY, index % nodes);
        Pod {
            namespace: namespace(app),
            name: format!("app-{app}-{index}"),
            uid: String::new(),
            node: format!("n{node}"),
            labels: labels([("app", format!("app-{app}")), ("tier", format!("tier-{}", app % 3))]),
            addresses: vec![address(node, 1 + index / nodes)],
            ports: vec![("http".to_owned(), Protocol::Tcp, 8080)],
        }
    }));
    let policies = Vec::from_iter((0..apps).map(|app| {
        let rule = |pods: Selector, port: Port| Rule {
            peers: Some(vec![Peer::Pods { namespaces: Some(Selector::default()), pods }]),
            ports: Some(vec![(Protocol::Tcp, port)]),
        };
        let (other, own_port) = (format!("app-{}", (app * 7 + 1) % apps), 1000 + app as u16);
        let rules = vec![
            rule(select("app", other), Port::Numbers(own_port..=own_port)),
            rule(select("tier", format!("tier-{}", app % 3)), Port::Named("http".to_owned())),
        ];
        Policy {
            namespace: namespace(app),
            name: format!("app-{app}"),
            pods: if is_crowded {
                Selector::default()
            } else {
                select("app", format!("app-{app}"))
            },
            rules: [(Direction::Ingress, rules.clone()), (Direction::Egress, rules)].into(),
        }
    }));
    let namespaces = (0..apps).map(|app| (namespace(app), labels([("name", namespace(app))])));
    let nodes = BTreeMap::from_iter((0..nodes).map(|node| {
        let ranges = vec![IpNet::new_assert(address(node, 0), 24)];
        (
            format!("n{node}"),
            Node { ranges, addresses: vec![[203, 0, 113, node as u8].into()], ..Node::default() },
        )
    }));
    let objects = Objects {
        policies: policies.iter().collect(),
        pods: pods.iter().collect(),
        namespaces: &namespaces.collect(),
        nodes: &nodes,
    };
    let mut runs = [(); 3].map(|()| {
        let started = Instant::now();
        let bytes = compile(&objects, "n0").nft().len();
        (started.elapsed(), bytes)
    });
    runs.sort();
    println!(
        "| {} | {apps} | {} | {:.3} s | {} MB | {} kB |",
        pods.len(),
        if is_crowded { "every pod" } else { "its own pods" },
        runs[1].0.as_secs_f64(),
        HEAP.peak_usage() / 1_000_000,
        runs[1].1 / 1000,
    );
}
