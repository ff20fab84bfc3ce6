//! The host firewall's settings, and its rules for `nft` and for `iptables`. It drops only at the
//! cluster's own ports, so it cannot cut off SSH.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Firewall;
use super::network::rules::{Chain, nft_family, nft_removal};
use crate::base::text::list;

pub const TABLE: &str = "ironkeel-firewall";
/// In `mangle`, where no other program's ACCEPT comes before it.
pub const CHAIN: Chain = Chain { table: "mangle", parent: "INPUT", name: "IRONKEEL-FIREWALL" };

/// One node's firewall. It is loaded at boot and when it is written, and the node service keeps it so.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FirewallSettings {
    pub format: u32,
    pub program: Firewall,
    /// The nodes that are let in without the API's word on them.
    pub nodes: Vec<IpAddr>,
    pub allow: Vec<IpNet>,
    /// Closed to all others.
    pub udp: Vec<u16>,
    /// Pods scrape the kubelets and call the API.
    pub pods: Vec<IpNet>,
    /// Closed to all others.
    pub tcp: Vec<u16>,
    /// The API's port, if it is closed too, and who else may reach it.
    pub api: Option<(u16, Vec<IpNet>)>,
}

/// Callers that pass, and then the ports of one protocol that are closed to the rest.
type Stage = (Vec<IpNet>, &'static str, Vec<u16>);

impl FirewallSettings {
    /// Whether it keeps a node from a port, unless the API lists that node.
    pub fn shuts_out(&self, node: IpAddr, port: u16) -> bool {
        let api = self.api.iter().map(|(port, _)| port);
        self.udp.iter().chain(&self.tcp).chain(api).any(|it| *it == port)
            && !self.nodes.contains(&node)
    }

    fn stages(&self, listed: &[IpAddr]) -> impl Iterator<Item = Stage> {
        let nodes = self.nodes.iter().chain(listed).map(|it| IpNet::from(*it));
        let members = nodes.chain(self.allow.iter().copied()).collect();
        let api = self.api.clone().map(|(port, callers)| (callers, "tcp", vec![port]));
        [(members, "udp", self.udp.clone()), (self.pods.clone(), "tcp", self.tcp.clone())]
            .into_iter()
            .chain(api)
            .map(|(callers, protocol, ports)| (IpNet::aggregate(&callers), protocol, ports))
    }

    /// Input for `nft -f` that replaces the table in one transaction. `listed` are the Nodes' addresses.
    pub fn nft(&self, listed: &[IpAddr]) -> String {
        let mut rules = vec!["iif lo accept".to_owned()];
        for (callers, protocol, ports) in self.stages(listed) {
            for family in callers.chunk_by(|a, b| nft_family(*a) == nft_family(*b)) {
                let ip = nft_family(family[0]);
                rules.push(format!("{ip} saddr {{ {} }} accept", list(family)));
            }
            if !ports.is_empty() {
                rules.push(format!("{protocol} dport {{ {} }} drop", list(ports)));
            }
        }
        let (hook, rules) = ("type filter hook input priority -10;", rules.join("\n    "));
        let table =
            format!("table inet {TABLE} {{\n  chain input {{\n    {hook}\n    {rules}\n  }}\n}}\n");
        nft_removal("inet", TABLE) + &table
    }

    /// The same as the rules of [`CHAIN`], for one family.
    pub fn iptables(&self, listed: &[IpAddr], is_ipv4: bool) -> Vec<String> {
        // iptables has no sets, so most packets should leave before the list of nodes.
        let mut rules = ["-i lo -j RETURN", "-p tcp ! --syn -j RETURN"].map(str::to_owned).to_vec();
        for (callers, protocol, ports) in self.stages(listed) {
            let callers = callers.iter().filter(|it| it.addr().is_ipv4() == is_ipv4);
            rules.extend(callers.map(|range| format!("-s {range} -j RETURN")));
            rules.extend(ports.iter().map(|port| format!("-p {protocol} --dport {port} -j DROP")));
        }
        rules
    }
}

#[test]
fn pods_pass_after_the_elections_and_the_apis_callers_last() {
    let settings = serde_json::json!({
        "format": 1, "program": "nftables", "nodes": ["203.0.113.1", "2001:db8::1"],
        "allow": ["192.0.2.40/32"], "udp": [6445], "pods": ["10.244.0.0/16"], "tcp": [2379, 10250],
        "api": [6443, ["192.0.2.0/24"]],
    });
    let settings: FirewallSettings = serde_json::from_value(settings).unwrap();
    let listed = IpAddr::from([203, 0, 113, 7]);
    insta::assert_snapshot!(settings.nft(&[listed]), @r"
    add table inet ironkeel-firewall
    delete table inet ironkeel-firewall
    table inet ironkeel-firewall {
      chain input {
        type filter hook input priority -10;
        iif lo accept
        ip saddr { 192.0.2.40/32, 203.0.113.1/32, 203.0.113.7/32 } accept
        ip6 saddr { 2001:db8::1/128 } accept
        udp dport { 6445 } drop
        ip saddr { 10.244.0.0/16 } accept
        tcp dport { 2379, 10250 } drop
        ip saddr { 192.0.2.0/24 } accept
        tcp dport { 6443 } drop
      }
    }
    ");
    let ipv6 = settings.iptables(&[listed], false);
    assert_eq!(ipv6[2..4], ["-s 2001:db8::1/128 -j RETURN", "-p udp --dport 6445 -j DROP"]);
    assert!(settings.shuts_out(listed, 6443) && !settings.shuts_out(listed, 4789));
}
