//! The optional host firewall. It drops only at the cluster's own ports, so it cannot cut off SSH.

use std::net::IpAddr;

use ipnet::IpNet;

use super::spec::File;
use super::systemd::HEADER;
use crate::base::text::list;
use crate::model::layout::{self, port};
use crate::model::{Cluster, Node};
use crate::observed::Observation;

pub const TABLE: &str = "ironkeel-firewall";

const CLOSED: [u16; 9] = [
    port::ETCD_CLIENT,
    port::ETCD_PEER,
    port::SIGNER,
    port::METRICS,
    port::KUBE_PROXY_METRICS,
    port::KUBELET,
    port::KUBE_PROXY_HEALTH,
    port::CONTROLLER_MANAGER,
    port::SCHEDULER,
];

/// Input for `nft -f` that removes the table, whether or not it exists.
pub fn removal() -> String {
    format!("add table inet {TABLE}\ndelete table inet {TABLE}\n")
}

pub(super) fn file(cluster: &Cluster, node: &Node) -> Option<File> {
    let firewall = cluster.security.firewall.as_ref()?;
    let family = |ipv6: bool| if ipv6 { "ip6" } else { "ip" };
    let accept = |range: &IpNet| format!("{} saddr {range} accept", family(range.addr().is_ipv6()));
    let drop = |ports: &[u16]| {
        let ports = list(ports.iter().filter(|port| **port != node.ssh.port.unwrap_or(22)));
        (!ports.is_empty()).then(|| format!("tcp dport {{ {ports} }} drop"))
    };
    let mut rules = ["type filter hook input priority -10; policy accept;", "iif lo accept"]
        .map(str::to_owned)
        .to_vec();
    for ipv6 in [false, true] {
        let addresses =
            cluster.nodes.iter().flat_map(Node::addresses).filter(|it| it.is_ipv6() == ipv6);
        let lines: String = addresses.map(member).collect();
        rules.extend(
            (!lines.is_empty()).then(|| format!("{} saddr {{\n{lines}    }} accept", family(ipv6))),
        );
    }
    rules.extend(firewall.allow.iter().map(accept));
    let datagrams = list([port::VXLAN, port::ELECTION, port::LOAD_BALANCER_ELECTION]);
    rules.push(format!("udp dport {{ {datagrams} }} drop"));
    // Pods scrape the kubelets and call the API.
    rules.extend(cluster.network.stacks().map(|stack| accept(&stack.pod_subnet)));
    rules.extend(drop(&CLOSED));
    if !firewall.api_from.is_empty() {
        rules.extend(firewall.api_from.iter().map(accept).chain(drop(&[cluster.api.port])));
    }
    let table = format!(
        "table inet {TABLE} {{\n  chain input {{\n    {}\n  }}\n}}\n",
        rules.join("\n    ")
    );
    Some(File::text(layout::FIREWALL, format!("{HEADER}\n{}{table}", removal())))
}

fn member(address: IpAddr) -> String {
    format!("      {address},\n")
}

/// Whether a node's firewall has yet to hear of the node at `address`.
pub fn shuts_out(found: &Observation, address: IpAddr) -> bool {
    let text = found.files.get(layout::FIREWALL).and_then(|file| file.text.as_ref());
    text.is_some_and(|text| !text.contains(&member(address)))
}
