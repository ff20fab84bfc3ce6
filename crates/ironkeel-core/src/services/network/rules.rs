//! The packet rules of the pod network, for `nft` and for `iptables`: masquerading, and keeping
//! strangers out of the tunnel and the pod subnet.
//!
//! A tunnel packet inherits the mark of the packet inside it. Where that is kube-proxy's
//! "masquerade" mark, NAT rewrites the tunnel packet too, and with checksum offload some kernels
//! then send a wrong checksum. Untracked packets skip NAT, so offload can stay on.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{POD_LINK, VXLAN_DEVICE, VXLAN_ID, VXLAN_PORT, WIREGUARD_DEVICE};
use crate::base::text::list;
use crate::services::{NetworkSettings, Transport};

pub const NFT_TABLE: &str = "ironkeel-network";

/// One of our iptables chains, and the built-in chain that jumps to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chain {
    pub table: &'static str,
    pub parent: &'static str,
    pub name: &'static str,
}

const MASQUERADE: Chain =
    Chain { table: "nat", parent: "POSTROUTING", name: "IRONKEEL-MASQUERADE" };
const TUNNEL: Chain = Chain { table: "raw", parent: "OUTPUT", name: "IRONKEEL-TUNNEL" };
// These two are in `mangle`, where no other program's ACCEPT comes before them.
const TO_TUNNEL: Chain = Chain { table: "mangle", parent: "INPUT", name: "IRONKEEL-TO-TUNNEL" };
const TO_PODS: Chain = Chain { table: "mangle", parent: "FORWARD", name: "IRONKEEL-TO-PODS" };
pub const FORWARD: Chain = Chain { table: "filter", parent: "FORWARD", name: "IRONKEEL-FORWARD" };
pub const CHAINS: [Chain; 5] = [MASQUERADE, TUNNEL, TO_TUNNEL, TO_PODS, FORWARD];

/// What the rules of one address family are made from.
pub struct Family<'a> {
    pub settings: &'a NetworkSettings,
    pub subnet: IpNet,
    pub transports: &'a [Transport],
    /// Every node's addresses. Until they are known, nobody can be called a stranger.
    pub nodes: Option<&'a [IpAddr]>,
}

/// The nftables family of `subnet`.
pub fn nft_family(subnet: IpNet) -> &'static str {
    if subnet.addr().is_ipv4() { "ip" } else { "ip6" }
}

/// Input for `nft -f` that removes a table, whether or not it exists.
pub fn nft_removal(family: &str, table: &str) -> String {
    format!("add table {family} {table}\ndelete table {family} {table}\n")
}

impl Family<'_> {
    fn is_own(&self, range: &IpNet) -> bool {
        range.addr().is_ipv4() == self.subnet.addr().is_ipv4()
    }

    fn has_tunnel(&self) -> bool {
        self.transports.contains(&Transport::Vxlan)
    }

    /// Whether no other node's packet is taken in clear text.
    fn is_encrypted(&self) -> bool {
        self.transports == [Transport::Wireguard]
    }

    fn devices(&self) -> impl Iterator<Item = &'static str> {
        self.transports.iter().filter_map(|transport| match transport {
            Transport::Vxlan => Some(VXLAN_DEVICE),
            Transport::Wireguard => Some(WIREGUARD_DEVICE),
            Transport::HostGw => None,
        })
    }

    fn nodes(&self) -> Option<Vec<IpNet>> {
        let all = self.nodes?.iter().map(|it| IpNet::from(*it));
        Some(IpNet::aggregate(&all.filter(|it| self.is_own(it)).collect()))
    }

    /// Who may open a connection to a pod's own address. Through a tunnel, other nodes' pods are
    /// known by the device, which cannot be forged as an address can.
    fn callers(&self, nodes: &[IpNet]) -> Vec<IpNet> {
        let pods = self.transports.contains(&Transport::HostGw).then_some(&self.subnet);
        let all =
            nodes.iter().filter(|_| !self.is_encrypted()).chain(pods).chain(&self.settings.allow);
        IpNet::aggregate(&all.filter(|it| self.is_own(it)).copied().collect())
    }

    fn service_subnets(&self) -> impl Iterator<Item = &IpNet> {
        self.settings.service_subnets.iter().filter(|it| self.is_own(it))
    }

    /// Input for `nft -f` that fills our table anew in one transaction.
    pub fn nft(&self) -> String {
        let (ip, subnet) = (nft_family(self.subnet), self.subnet.trunc());
        let from = |ranges: &[IpNet]| {
            (!ranges.is_empty()).then(|| format!("{ip} saddr {{ {} }} accept", list(ranges)))
        };
        let multicast = multicast(subnet);
        // Random ports keep two pods from racing for the same one.
        let leaving = vec![format!(
            "{ip} saddr {subnet} {ip} daddr != {subnet} {ip} daddr != {multicast} masquerade fully-random"
        )];
        let mut chains = vec![("leaving", "nat hook postrouting priority 100", leaving)];
        if self.has_tunnel() {
            let untrack = vec![format!("udp dport {VXLAN_PORT} notrack")];
            chains.push(("tunnel", "filter hook output priority -300", untrack));
        }
        if let Some(nodes) = self.nodes() {
            let mut rules = vec![
                format!("{ip} daddr != {subnet} accept"),
                format!(r#"iifname "{POD_LINK}*" accept"#),
            ];
            rules.extend(self.devices().map(|device| format!(r#"iifname "{device}" accept"#)));
            rules.extend(self.is_encrypted().then(|| format!("{ip} saddr {subnet} drop")));
            rules.push("ct state established,related accept".to_owned());
            rules.extend(from(&self.callers(&nodes)));
            rules.extend(
                self.service_subnets().map(|it| format!("ct original {ip} daddr {it} drop")),
            );
            rules.extend(["ct status dnat accept", "drop"].map(str::to_owned));
            chains.push(("to-pods", "filter hook forward priority -10", rules));
            if self.has_tunnel() {
                // Only our own VNI, since other programs and the probes of `check` use the port too.
                let ours = format!("udp dport {VXLAN_PORT} @th,96,24 {VXLAN_ID} drop");
                let rules = from(&nodes).into_iter().chain([ours]).collect();
                chains.push(("to-tunnel", "filter hook input priority -10", rules));
            }
        }
        let table = format!("table {ip} {NFT_TABLE}");
        let chains = chains.into_iter().map(|(name, hook, rules)| {
            format!("  chain {name} {{\n    type {hook};\n    {}\n  }}\n", rules.join("\n    "))
        });
        format!("add {table}\nflush {table}\n{table} {{\n{}}}\n", String::from_iter(chains))
    }

    /// The same rules for iptables.
    pub fn chains(&self) -> Vec<(Chain, Vec<String>)> {
        let subnet = self.subnet;
        let from = |ranges: &[IpNet]| {
            Vec::from_iter(ranges.iter().map(|range| format!("-s {range} -j RETURN")))
        };
        let masquerade = vec![
            format!("-d {} -j RETURN", multicast(subnet)),
            format!("-s {subnet} ! -d {subnet} -j MASQUERADE --random-fully"),
        ];
        let mut chains = vec![(MASQUERADE, masquerade)];
        if self.has_tunnel() {
            chains.push((TUNNEL, vec![format!("-p udp --dport {VXLAN_PORT} -j CT --notrack")]));
        }
        let Some(nodes) = self.nodes() else { return chains };
        let mut rules =
            vec![format!("! -d {subnet} -j RETURN"), format!("-i {POD_LINK}+ -j RETURN")];
        rules.extend(self.devices().map(|device| format!("-i {device} -j RETURN")));
        rules.extend(self.is_encrypted().then(|| format!("-s {subnet} -j DROP")));
        rules.push("-m conntrack --ctstate ESTABLISHED,RELATED -j RETURN".to_owned());
        rules.extend(from(&self.callers(&nodes)));
        rules.extend(
            self.service_subnets().map(|it| format!("-m conntrack --ctorigdst {it} -j DROP")),
        );
        rules.extend(["-m conntrack --ctstate DNAT -j RETURN", "-j DROP"].map(str::to_owned));
        chains.push((TO_PODS, rules));
        if self.has_tunnel() {
            let mut rules = vec![
                "! -p udp -j RETURN".to_owned(),
                format!("-p udp ! --dport {VXLAN_PORT} -j RETURN"),
            ];
            rules.extend(from(&nodes));
            // Past the IP header, the UDP header and VXLAN's flags. With IPv6, only if UDP comes first.
            let vni =
                if subnet.addr().is_ipv4() { "0>>22&0x3C@12>>8" } else { "4&0xFF00=0x1100&&52>>8" };
            let (below, above) = (VXLAN_ID - 1, VXLAN_ID + 1);
            rules.push(format!("-m u32 --u32 {vni}=0:{below},{above}:0xFFFFFF -j RETURN"));
            rules.push("-j DROP".to_owned());
            chains.push((TO_TUNNEL, rules));
        }
        chains
    }

    /// The rules of [`FORWARD`].
    pub fn forward(&self) -> Vec<String> {
        vec![format!("-s {} -j ACCEPT", self.subnet), format!("-d {} -j ACCEPT", self.subnet)]
    }
}

/// Whether the output of `iptables -S FORWARD` shows a policy that drops.
pub fn drops_forwarding(listing: &str) -> bool {
    listing.lines().any(|line| line == "-P FORWARD DROP")
}

impl Chain {
    /// Input for `iptables-restore --noflush` that replaces this chain in one transaction. The
    /// jump goes last in the parent, so that the host's own rules come first.
    pub fn restore(&self, rules: &[String], add_jump: bool) -> String {
        let Self { table, parent, name } = self;
        let mut lines = vec![format!("*{table}"), format!(":{name} - [0:0]")];
        lines.extend(rules.iter().map(|rule| format!("-A {name} {rule}")));
        lines.extend(add_jump.then(|| format!("-A {parent} -j {name}")));
        lines.join("\n") + "\nCOMMIT\n"
    }
}

fn multicast(subnet: IpNet) -> &'static str {
    if subnet.addr().is_ipv4() { "224.0.0.0/4" } else { "ff00::/8" }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with<T>(transport: &str, nodes: Option<&[IpAddr]>, read: fn(&Family) -> T) -> T {
        let settings = serde_json::json!({
            "transport": transport, "podSubnet": "10.244.0.0/16", "firewall": "nftables",
            "serviceSubnets": ["10.96.0.0/16", "fd00::/112"], "allow": ["192.0.2.0/24", "2001:db8::/64"],
            "api": "127.0.0.1:6444", "certFile": "", "keyFile": "", "cniFile": "", "pluginFolder": "",
            "portmapUsesNftables": false, "keyEpoch": "",
        });
        let settings: NetworkSettings = serde_json::from_value(settings).unwrap();
        read(&Family {
            settings: &settings,
            subnet: settings.pod_subnet,
            transports: &[settings.transport],
            nodes,
        })
    }

    #[test]
    fn only_nodes_reach_the_tunnel_and_only_callers_the_pods() {
        let nodes = ["203.0.113.1", "2001:db8:1::1"].map(|it| it.parse().unwrap());
        insta::assert_snapshot!(with("vxlan", Some(&nodes), |it| it.nft()), @r#"
        add table ip ironkeel-network
        flush table ip ironkeel-network
        table ip ironkeel-network {
          chain leaving {
            type nat hook postrouting priority 100;
            ip saddr 10.244.0.0/16 ip daddr != 10.244.0.0/16 ip daddr != 224.0.0.0/4 masquerade fully-random
          }
          chain tunnel {
            type filter hook output priority -300;
            udp dport 4789 notrack
          }
          chain to-pods {
            type filter hook forward priority -10;
            ip daddr != 10.244.0.0/16 accept
            iifname "veth*" accept
            iifname "ironkeel.vxlan" accept
            ct state established,related accept
            ip saddr { 192.0.2.0/24, 203.0.113.1/32 } accept
            ct original ip daddr 10.96.0.0/16 drop
            ct status dnat accept
            drop
          }
          chain to-tunnel {
            type filter hook input priority -10;
            ip saddr { 203.0.113.1/32 } accept
            udp dport 4789 @th,96,24 1 drop
          }
        }
        "#);
        assert!(with("host-gw", Some(&nodes), |it| it.nft()).contains("{ 10.244.0.0/16, 192"));
        let encrypted = with("wireguard", Some(&nodes), |it| it.nft());
        assert!(encrypted.contains("ip saddr 10.244.0.0/16 drop\n    ct state"), "{encrypted}");
        assert!(!encrypted.contains("203.0.113.1"), "{encrypted}");
    }

    #[test]
    fn nobody_is_dropped_while_the_nodes_are_unknown() {
        assert!(!with("vxlan", None, |it| it.nft()).contains("drop"));
        assert!(!format!("{:?}", with("vxlan", None, |it| it.chains())).contains("DROP"));
    }

    #[test]
    fn the_jump_is_added_only_when_missing() {
        let rules = with("vxlan", None, |it| it.forward());
        insta::assert_snapshot!(FORWARD.restore(&rules, true), @r"
        *filter
        :IRONKEEL-FORWARD - [0:0]
        -A IRONKEEL-FORWARD -s 10.244.0.0/16 -j ACCEPT
        -A IRONKEEL-FORWARD -d 10.244.0.0/16 -j ACCEPT
        -A FORWARD -j IRONKEEL-FORWARD
        COMMIT
        ");
        assert!(!FORWARD.restore(&rules, false).contains("-A FORWARD"));
    }
}
