//! Measures the pod network on a lab of one controller and two workers. It needs root.
//!
//! `cargo bench --bench network -- [--runs N] [NAME…]`

mod common;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use common::harness::{Lab, Network, PATIENCE, Pod, eventually, require};
use common::{Benchmark, Options, Report};

const BENCHMARKS: &[(&str, Benchmark)] =
    &[("policies", policies), ("flush", flush), ("balancer", balancer)];
const POLICIES: usize = 1000;
/// The port on which the last of them lets the client in.
const OPEN_PORT: u16 = 20_000;

fn main() {
    common::run(BENCHMARKS);
}

/// With the pod `client` on w1 and `server` on w2.
fn cluster(options: &Options) -> Lab {
    let lab = options.hosts("--controllers 1 --workers 2");
    lab.install();
    let mut server = Pod::manifest("server", Some("w2"));
    server["spec"]["containers"][0]["ports"] = json!([{"containerPort": 8080, "hostPort": 8088}]);
    lab.create(&server);
    lab.start_pod("client", Some("w1"));
    lab
}

/// A pod's address and network, in which this process opens sockets of its own.
struct End(String, Network);

impl End {
    fn of(lab: &Lab, name: &str) -> Self {
        let Pod { address, node, .. } = lab.await_pod(name);
        let find = format!(
            "cd /run/netns; for it in *; do ip -n $it -o address | grep -q ' {address}/' && echo $it; done; :"
        );
        let network = lab.network_of(&node).named(&lab.sh(&node, &find).out());
        Self(address, network)
    }

    fn udp(&self) -> UdpSocket {
        self.1.run(|| UdpSocket::bind((&*self.0, 0))).expect("a free port")
    }
}

fn policy(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec})
}

/// Every one selects both pods in both directions, with a peer and a port of its own.
fn many_policies() -> Value {
    let one = |number: usize| {
        let is_last = number == POLICIES - 1;
        let block =
            json!({"ipBlock": {"cidr": format!("10.{}.{}.0/24", number / 250, number % 250)}});
        let peers = json!([if is_last { json!({"podSelector": {}}) } else { block }]);
        let ports = json!([{"port": usize::from(OPEN_PORT) + number + 1 - POLICIES}]);
        let (ingress, egress) =
            (json!([{"from": peers, "ports": ports}]), json!([{"to": peers, "ports": ports}]));
        policy(
            &format!("many-{number}"),
            json!({"podSelector": {}, "ingress": ingress, "egress": egress}),
        )
    };
    json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter((0..POLICIES).map(one))})
}

fn policies(options: &Options, report: &mut Report) {
    let lab = cluster(options);
    let (client, server) = (End::of(&lab, "client"), End::of(&lab, "server"));
    for _ in 0..options.runs {
        report.add("throughput with no policy (Gbit/s)", throughput(&client, &server));
        let closed = policy("closed", json!({"podSelector": {}}));
        let first = time_to_effect(&client, &server, false, || lab.create(&closed));
        report.add("the cluster's first policy takes effect (s)", first);

        lab.create(&many_policies());
        eventually("the last policy is in force", PATIENCE, || {
            let table = |node| lab.exec(node, "nft list table inet ironkeel-policy").out();
            require(
                ["w1", "w2"].map(table).iter().all(|it| it.contains(&format!("{OPEN_PORT} :"))),
                "not yet",
            )
        });
        report.add("throughput with 1,000 policies (Gbit/s)", throughput(&client, &server));
        let udp = json!([{"ports": [{"protocol": "UDP"}]}]);
        let open = policy("udp", json!({"podSelector": {}, "ingress": udp, "egress": udp}));
        let another = time_to_effect(&client, &server, true, || lab.create(&open));
        report.add("one more beside 1,000 takes effect (s)", another);

        let all = "/apis/networking.k8s.io/v1/namespaces/default/networkpolicies";
        lab.kubectl("delete --raw").arg(all).ok();
        eventually("the tables are gone", PATIENCE, || {
            let tables = ["w1", "w2"].map(|node| lab.exec(node, "nft list tables").out()).concat();
            require(!tables.contains("ironkeel-policy"), tables)
        });
    }
}

/// Of one TCP connection, for three seconds.
fn throughput(client: &End, server: &End) -> f64 {
    // The cluster shares the cores, and may still be at work on the last change.
    std::thread::sleep(Duration::from_secs(3));
    let place = (&*server.0, OPEN_PORT);
    let listener = server.1.run(|| TcpListener::bind(place)).expect("a free port");
    let mut sender = client.1.run(|| TcpStream::connect(place)).expect("a connection");
    let (mut receiver, started) = (listener.accept().expect("a connection").0, Instant::now());
    std::thread::spawn(move || {
        let block = vec![0; 1 << 17];
        while started.elapsed() < Duration::from_secs(3) && sender.write_all(&block).is_ok() {}
    });
    let mut block = vec![0; 1 << 17];
    let reads = std::iter::from_fn(|| receiver.read(&mut block).ok().filter(|it| *it > 0));
    reads.sum::<usize>() as f64 * 8e-9 / started.elapsed().as_secs_f64()
}

/// From the start of `kubectl` until the first datagram that fares as it now should.
fn time_to_effect(
    client: &End,
    server: &End,
    should_pass: bool,
    change: impl FnOnce() + Send,
) -> f64 {
    let (sender, receiver) = (client.udp(), server.udp());
    receiver.set_read_timeout(Some(Duration::from_millis(10))).expect("a timeout");
    let passes = || {
        sender.send_to(&[0], receiver.local_addr().expect("an address")).expect("a route");
        receiver.recv(&mut [0]).is_ok()
    };
    assert_ne!(passes(), should_pass);
    let started = Instant::now();
    std::thread::scope(|scope| {
        scope.spawn(change);
        // Three in a row, since one can be late on a busy machine.
        while !(0..3).all(|_| passes() == should_pass) {
            assert!(started.elapsed() < PATIENCE);
            std::thread::sleep(Duration::from_millis(2));
        }
        started.elapsed().as_secs_f64()
    })
}

/// From `nft flush ruleset` on both workers until a Service and a host port answer again.
fn flush(options: &Options, report: &mut Report) {
    let lab = cluster(options);
    let (client, server) = (End::of(&lab, "client"), lab.await_pod("server"));
    server.expose();
    let service = lab.kubectl("get service server -o jsonpath={.spec.clusterIP}").out();
    let curl = "curl -sS --connect-timeout 0.3";
    let await_both = || {
        let host_port = format!("http://{}:8088/", lab.address("w2"));
        eventually("the host port answers", PATIENCE, || {
            lab.on_network(curl).arg(&host_port).attempt()
        });
        eventually("the Service answers", PATIENCE, || {
            client.1.command(curl).arg(&service).attempt()
        });
    };
    for _ in 0..options.runs {
        await_both();
        lab.await_health();
        let started = Instant::now();
        ["w1", "w2"].iter().for_each(|node| drop(lab.exec(node, "nft flush ruleset").ok()));
        await_both();
        report.add("a Service and a host port are back (s)", started.elapsed().as_secs_f64());
    }
}

/// From the order to cut the announcer's power until a client outside gets a page again. The client
/// gives up on a connection after 0.2 s, which bounds the resolution.
fn balancer(options: &Options, report: &mut Report) {
    const ADDRESS: &str = "198.51.100.240";
    let lab = options.hosts("--controllers 1 --workers 2");
    lab.add_section(&format!("loadBalancer: {{addresses: [{ADDRESS}]}}"));
    lab.install();
    let mut server = Pod::manifest("server", Some("cp1"));
    server["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    lab.create(&server);
    lab.kubectl("expose pod server --type LoadBalancer --port 80 --target-port 8080").ok();
    let fetch =
        format!("until curl -s --connect-timeout 0.2 --max-time 1 {ADDRESS}; do sleep 0.02; done");
    for _ in 0..options.runs {
        lab.on_network("sh -c").arg(&fetch).ok();
        let announces = |host: &&str| lab.read(host, "/run/ironkeel/node.json").contains(ADDRESS);
        let holder = ["w1", "w2"].into_iter().find(announces).expect("an announcer");
        let started = Instant::now();
        lab.control(&format!("power {holder} off")).ok();
        lab.on_network("sh -c").arg(&fetch).ok();
        report
            .add("a LoadBalancer is back after a power loss (s)", started.elapsed().as_secs_f64());
        lab.control(&format!("power {holder} on")).ok();
        lab.await_health();
    }
}
