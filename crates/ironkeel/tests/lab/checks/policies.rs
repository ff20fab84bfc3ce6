//! Checks of NetworkPolicy on a cluster that has the pods of `network`. Each leaves no policy behind.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::network::{self, HOST_PORT};
use crate::harness::{BRIDGE, Lab, PATIENCE, Pod, Run, eventually, require, text};

/// A policy in the default namespace, for the pods of one `app`.
pub fn policy(name: &str, app: &str, mut spec: Value) -> Value {
    spec["podSelector"] = json!({"matchLabels": {"app": app}});
    json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name}, "spec": spec})
}

pub fn delete_all(lab: &Lab) {
    lab.kubectl("delete networkpolicies --all").ok();
}

/// `attempt` gives up with `code` when its packets are dropped.
#[track_caller]
pub fn await_silence(what: &str, code: i32, attempt: impl Fn() -> Run) {
    eventually(&format!("{what} gets no answer"), PATIENCE, || {
        let ran = attempt().run();
        require(ran.code == Some(code), ran)
    });
}

/// It ends with [`KILLED`] if nothing answers.
pub fn knock(from: &Pod, place: &str) -> Run {
    knock_for(from, place, 1)
}

pub fn knock_for(from: &Pod, place: &str, seconds: u32) -> Run {
    let wget = format!("/bin/busybox wget -q -O - http://{place}/");
    from.exec("sh -c").arg(format!("/bin/busybox timeout {seconds} {wget}; exit $?"))
}

pub const KILLED: i32 = 143;
pub const CURL_TIMED_OUT: i32 = 28;

pub fn curl(lab: &Lab, place: &str) -> Run {
    lab.on_network("curl -sS --connect-timeout 1 --max-time 20").arg(format!("http://{place}/"))
}

pub fn they_hold_and_explain_agrees(lab: &Lab) {
    let (client, server) = (lab.await_pod("client"), lab.await_pod("server"));
    let direct = format!("{}:8080", server.address);
    let host_port = format!("{}:{HOST_PORT}", lab.address(&server.node));
    lab.create(&policy("closed", "server", json!({})));
    await_silence("the pod", KILLED, || knock(&client, &direct));
    knock(&client, text(&lab.get("service server")["spec"]["clusterIP"])).exits(KILLED);
    curl(lab, &host_port).exits(CURL_TIMED_OUT);
    let fetch = format!("curl -sS --max-time 20 http://{direct}/");
    assert_eq!(lab.network_of(&server.node).command(&fetch).out(), "server");
    lab.ironkeel("explain client server:8080").exits(1).says("isolated by default/closed");

    let from = json!([{"podSelector": {"matchLabels": {"app": "client"}}}]);
    let ports = json!([{"port": 8000, "endPort": 8100}]);
    lab.create(&policy("clients", "server", json!({"ingress": [{"from": from, "ports": ports}]})));
    network::the_service_answers(lab);
    curl(lab, &host_port).exits(CURL_TIMED_OUT);
    let explained = lab.ironkeel("explain default/client server -o json").ok().json();
    let allowed = &explained["connections"][1];
    assert_eq!([&allowed["port"], &allowed["endPort"]], [8000, 8100], "{explained}");
    assert_eq!(allowed["ingress"], json!({"decision": "allowed", "policies": ["default/clients"]}));

    delete_all(lab);
    eventually("the host port answers again", PATIENCE, || curl(lab, &host_port).attempt());
}

pub fn a_node_reads_only_what_it_enforces(lab: &Lab) {
    let may = |group: &str| {
        let listed =
            lab.kubectl("auth can-i --list --no-headers --as nobody --as-group").arg(group);
        Vec::from_iter(
            listed.out().lines().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")),
        )
    };
    let (mut granted, anybodys) = (may("ironkeel:network"), may("none"));
    granted.retain(|line| !anybodys.contains(line));
    let kinds = ["namespaces", "nodes", "pods", "networkpolicies.networking.k8s.io"];
    assert_eq!(granted, kinds.map(|kind| format!("{kind} [] [] [list watch]")));
}

/// How many datagrams have reached the pod at a port where nothing listens.
pub fn stray_datagrams(pod: &Pod) -> u64 {
    let counters = pod.exec("grep Udp: /proc/net/snmp").out();
    let no_ports = counters.lines().nth(1).and_then(|line| line.split(' ').nth(2));
    no_ports.and_then(|it| it.parse().ok()).expect("the counter NoPorts")
}

/// Runs `work` while `send` is called over and over.
fn while_sending<T>(send: impl Fn() + Sync, work: impl FnOnce() -> T) -> T {
    struct Done<'a>(&'a AtomicBool);
    impl Drop for Done<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let _done = Done(&is_done);
        scope.spawn(|| {
            while !is_done.load(Ordering::Relaxed) {
                send();
                std::thread::sleep(Duration::from_millis(5));
            }
        });
        work()
    })
}

/// A pod whose first act is to send its name to `listener`, once.
fn eager_pod(name: &str, node: &str, listener: &UdpSocket) -> Value {
    let (mut pod, port) =
        (Pod::manifest(name, Some(node)), listener.local_addr().expect("a port").port());
    let script = &mut pod["spec"]["containers"][0]["args"][2];
    let first = format!("/bin/busybox timeout 1 /bin/busybox tftp -g -r {name} {BRIDGE} {port}");
    *script = json!(format!("{first}; {}", text(script)));
    pod
}

fn listener(lab: &Lab) -> UdpSocket {
    let socket = lab.network().run(|| UdpSocket::bind((BRIDGE, 0))).expect("a free port");
    socket.set_nonblocking(true).expect("a socket");
    socket
}

/// The node service is frozen while the policy and the pod are made, so it learns of both at once.
pub fn a_new_pod_passes_no_packet_before_its_rules(lab: &Lab) {
    let (sender, node) = (lab.await_pod("client").node, lab.await_pod("server").node);
    let range = text(&lab.get(&format!("node {node}"))["spec"]["podCIDR"]).parse::<Ipv4Net>();
    let (range, listener) = (range.expect("a range"), listener(lab));
    let socket = lab.network_of(&sender).run(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)));
    let socket = socket.expect("a free port");
    let flood = || range.hosts().take(30).for_each(|it| drop(socket.send_to(&[0], (it, 9))));
    let signal =
        |name: &str| lab.exec(&node, "systemctl kill ironkeel-node --signal").arg(name).ok();
    let strays = while_sending(flood, || {
        signal("STOP");
        lab.create(&policy("sealed", "sealed", json!({"policyTypes": ["Ingress", "Egress"]})));
        ["sealed", "open"].iter().for_each(|name| lab.create(&eager_pod(name, &node, &listener)));
        eventually("the runtime has called the plugin", PATIENCE, || {
            lab.exec(&node, "pgrep -x ironkeel-ipam").attempt()
        });
        signal("CONT");
        ["sealed", "open"].map(|name| stray_datagrams(&lab.await_pod(name)))
    });
    assert!(strays[0] == 0 && strays[1] > 0, "{strays:?}");
    let (mut heard, mut packet) = (String::new(), [0; 512]);
    while let Ok(length) = listener.recv(&mut packet) {
        heard += &String::from_utf8_lossy(&packet[..length]);
    }
    assert!(heard.contains("open") && !heard.contains("sealed"), "{heard:?}");
    lab.kubectl("delete pod sealed open").ok();
    delete_all(lab);
}

/// A server goes on answering a pod that is gone, and the pod that gets its address hears nothing.
pub fn a_reused_address_inherits_nothing(lab: &Lab) {
    const LEASES: &str = "/run/ironkeel-cni/ironkeel";
    let (node, listener) = (lab.await_pod("server").node, listener(lab));
    lab.create(&policy("heir", "heir", json!({})));
    lab.create(&eager_pod("first", &node, &listener));
    let first = lab.await_pod("first");
    let (_, caller) = listener.recv_from(&mut [0; 512]).expect("a datagram");
    let strays = while_sending(
        || drop(listener.send_to(&[0], caller)),
        || {
            eventually("the answers arrive", PATIENCE, || {
                require(stray_datagrams(&first) > 0, "none")
            });
            lab.kubectl("delete pod first").ok();
            eventually("its address is free", PATIENCE, || {
                lab.exec(&node, "test ! -e").arg(format!("{LEASES}/{}", first.address)).attempt()
            });
            let before = first.address.parse::<Ipv4Addr>().expect("an address").to_bits() - 1;
            lab.write(
                &node,
                &format!("{LEASES}/last_reserved_ip.0"),
                &Ipv4Addr::from(before).to_string(),
            );
            let heir = lab.start_pod("heir", Some(&node));
            assert_eq!(heir.address, first.address);
            stray_datagrams(&heir)
        },
    );
    assert_eq!(strays, 0);
    lab.kubectl("delete pod heir").ok();
    delete_all(lab);
}

/// The node's balancer is its way to the API.
pub fn the_rules_outlive_the_service_the_api_and_a_flush(lab: &Lab) {
    let (client, server) = (lab.await_pod("client"), lab.await_pod("server"));
    let (direct, node) = (format!("{}:8080", server.address), &server.node);
    lab.create(&policy("closed", "server", json!({})));
    await_silence("the pod", KILLED, || knock(&client, &direct));
    lab.exec(node, "systemctl stop ironkeel-node ironkeel-balancer.socket ironkeel-balancer").ok();
    knock(&client, &direct).exits(KILLED);
    lab.exec(node, "nft flush ruleset").ok();
    assert_eq!(client.fetch(&direct).out(), "server");
    lab.exec(node, "systemctl start ironkeel-node").ok();
    await_silence("the pod", KILLED, || knock(&client, &direct));
    lab.exec(node, "nft list table ip ironkeel-network").ok().says("to-pods");
    delete_all(lab);
    lab.exec(node, "systemctl start ironkeel-balancer").ok();
    network::the_service_answers(lab);
    lab.await_health();
}

pub fn the_api_refuses_them_without_nft(lab: &Lab) {
    let create =
        lab.kubectl("create -f -").input(policy("closed", "server", json!({})).to_string());
    create.fails().says("would not be enforced on cp1").says("install the package nftables");
}

/// On a single node, whose `nft` has been moved aside.
pub fn nft_lifts_the_refusal_and_must_then_stay(lab: &Lab) {
    lab.exec("cp1", "mv /usr/sbin/nft.aside /usr/sbin/nft").ok();
    lab.apply().ok().says("delete validatingadmissionpolicies/");
    let closed = policy("closed", "server", json!({})).to_string();
    eventually("the API takes a policy", PATIENCE, || {
        lab.kubectl("create -f -").input(closed.clone()).attempt()
    });
    let (client, server) = (lab.await_pod("client"), lab.await_pod("server"));
    await_silence("the pod", KILLED, || knock(&client, &format!("{}:8080", server.address)));
    super::hosts::remove_nft(lab, "cp1");
    lab.ironkeel("plan")
        .exits(1)
        .says("cp1 cannot enforce NetworkPolicies, such as default/closed");
    eventually("status names it", PATIENCE, || {
        let status = lab.ironkeel("status").run();
        require(status.mentions("nft is not installed"), status)
    });
}
