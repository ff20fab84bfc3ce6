//! What a machine on the nodes' network cannot reach, also after the rules are flushed. The cluster
//! has the pods of `network`.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use ironkeel_core::services::network::{VXLAN_PORT, vxlan_mac};

use super::network::{self, HOST_PORT};
use super::policies::{CURL_TIMED_OUT, await_silence, curl, stray_datagrams};
use crate::harness::{BRIDGE, Lab, Network, PATIENCE, Run, eventually, require, text};

/// The pod `server` and its Service, once the lab's own machine has routes to them through their node.
fn routed_places(lab: &Lab) -> [String; 2] {
    let (server, service) = (lab.await_pod("server"), lab.get("service server"));
    [(server.address.as_str(), 8080), (text(&service["spec"]["clusterIP"]), 80)].map(
        |(address, port)| {
            lab.on_network(&format!(
                "ip route replace {address} via {}",
                lab.address(&server.node)
            ))
            .ok();
            format!("{address}:{port}")
        },
    )
}

pub fn a_route_leads_to_no_pod_or_service(lab: &Lab) {
    for place in routed_places(lab) {
        curl(lab, &place).exits(CURL_TIMED_OUT);
    }
}

/// The status of a connection that got no answer.
pub const TIMED_OUT: i32 = 124;

/// A connection from the lab's own machine.
pub fn knock(lab: &Lab, host: &str, port: u16) -> Run {
    let address = lab.address(host);
    lab.on_network("timeout 1 bash -c").arg(format!(": </dev/tcp/{address}/{port}"))
}

pub fn only_ssh_and_the_api_are_open(lab: &Lab) {
    for port in [22, 6443] {
        eventually("it is open", PATIENCE, || knock(lab, "cp1", port).attempt());
    }
    for port in [2379, 2380, 6447, 6448, 10250, 10256] {
        knock(lab, "cp1", port).exits(TIMED_OUT);
        let own = format!(": </dev/tcp/{}/{port}", lab.address("cp1"));
        lab.exec("cp1", "bash -c").arg(own).ok();
    }
}

/// The node service would close them too, a moment after the others have started.
pub fn the_ports_are_closed_from_boot(lab: &Lab) {
    let at_boot = "/etc/systemd/system/multi-user.target.wants/ironkeel-node.service";
    lab.exec("cp1", &format!("mv {at_boot} /root/")).ok();
    lab.control("power cp1 cycle").ok();
    let own = format!(": </dev/tcp/{}/2379", lab.address("cp1"));
    eventually("etcd listens", PATIENCE, || lab.exec("cp1", "bash -c").arg(&own).attempt());
    let stranger = knock(lab, "cp1", 2379).run();
    lab.sh(
        "cp1",
        &format!("mv /root/ironkeel-node.service {at_boot}; systemctl start ironkeel-node"),
    )
    .ok();
    assert!(stranger.code == Some(TIMED_OUT), "{stranger}");
    lab.await_health();
}

pub fn the_file_can_allow_one(lab: &Lab) {
    lab.add_section(&format!("firewall: {{allow: [{BRIDGE}]}}"));
    lab.apply().ok();
    eventually("the kubelet answers", PATIENCE, || knock(lab, "w1", 10250).attempt());
    for place in routed_places(lab) {
        assert_eq!(curl(lab, &place).out(), "server");
    }
}

/// A tunnel packet for `node`, with an empty datagram from one pod address to port 9 of another.
fn tunnel_packet(node: IpAddr, from: Ipv4Addr, to: Ipv4Addr) -> Vec<u8> {
    let mut ip =
        [&[0x45, 0, 0, 28, 0, 0, 0, 0, 64, 17, 0, 0][..], &from.octets(), &to.octets()].concat();
    let sum: u32 = ip.chunks(2).map(|it| u32::from(it[0]) << 8 | u32::from(it[1])).sum();
    ip[10..12].copy_from_slice(&(!((sum % 0xffff) as u16)).to_be_bytes());
    let (vxlan, udp) = ([8, 0, 0, 0, 0, 0, 1, 0], [0, 9, 0, 9, 0, 8, 0, 0]);
    [&vxlan[..], &vxlan_mac(node), &[2, 0, 0, 0, 0, 1, 8, 0], &ip, &udp].concat()
}

pub fn the_tunnel_takes_packets_only_from_nodes(lab: &Lab) {
    let (client, server) = (lab.await_pod("client"), lab.await_pod("server"));
    let node: IpAddr = lab.address(&server.node).parse().expect("an address");
    // The tunnel's own address on the client's node is a source that the server's node expects.
    let range = lab.get(&format!("node {}", client.node));
    let from =
        text(&range["spec"]["podCIDR"]).parse::<ipnet::Ipv4Net>().expect("a range").network();
    let from = if client.node == server.node { Ipv4Addr::new(10, 244, 200, 2) } else { from };
    let packet = tunnel_packet(node, from, server.address.parse().expect("an address"));
    let send = |network: Network, copies: usize| {
        let socket = network.run(|| UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))).expect("a port");
        (0..copies).for_each(|_| drop(socket.send_to(&packet, (node, VXLAN_PORT))));
    };
    let before = stray_datagrams(&server);
    send(lab.network(), 10);
    send(lab.network_of(&client.node), 1);
    let arrived = eventually("the node's packet arrives", PATIENCE, || {
        let arrived = stray_datagrams(&server) - before;
        require(arrived > 0, "it has not").map(|()| arrived)
    });
    assert_eq!(arrived, 1);
}

/// As a restart of the host's nftables service does.
pub fn all_rules_come_back_after_a_flush(lab: &Lab) {
    let (client, server) = (lab.await_pod("client"), lab.await_pod("server"));
    let [pod, _] = routed_places(lab);
    for node in [&client.node, &server.node] {
        lab.exec(node, "nft flush ruleset").ok();
    }
    await_silence("a stranger", CURL_TIMED_OUT, || curl(lab, &pod));
    await_silence("a stranger", TIMED_OUT, || knock(lab, &server.node, 10250));
    let host_port = format!("{}:{HOST_PORT}", lab.address(&server.node));
    eventually("the host port answers", PATIENCE, || curl(lab, &host_port).attempt());
    network::the_service_answers(lab);
    lab.await_health();
}
