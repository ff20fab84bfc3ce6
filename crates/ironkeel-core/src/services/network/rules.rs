//! The packet rules of the pod network, for `nft` and for `iptables`.
//!
//! A tunnel packet inherits the mark of the packet inside it. Where that is kube-proxy's
//! "masquerade" mark, NAT rewrites the tunnel packet too, and with checksum offload some kernels
//! then send a wrong checksum. Untracked packets skip NAT, so offload can stay on.

use ipnet::IpNet;

use super::VXLAN_PORT;
use crate::services::Transport;

pub const NFT_TABLE: &str = "ironkeel-network";

/// One of our iptables chains, and the built-in chain that jumps to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chain {
    pub table: &'static str,
    pub parent: &'static str,
    pub name: &'static str,
}

pub const MASQUERADE: Chain =
    Chain { table: "nat", parent: "POSTROUTING", name: "IRONKEEL-MASQUERADE" };
pub const TUNNEL: Chain = Chain { table: "raw", parent: "OUTPUT", name: "IRONKEEL-TUNNEL" };
pub const FORWARD: Chain = Chain { table: "filter", parent: "FORWARD", name: "IRONKEEL-FORWARD" };

/// The nftables family of `subnet`.
pub fn nft_family(subnet: IpNet) -> &'static str {
    if subnet.addr().is_ipv4() { "ip" } else { "ip6" }
}

/// Input for `nft -f` that removes our table, whether or not it exists.
pub fn nft_removal(family: &str) -> String {
    format!("add table {family} {NFT_TABLE}\ndelete table {family} {NFT_TABLE}\n")
}

/// Input for `nft -f` that replaces our table in one transaction.
pub fn nft(subnet: IpNet, transport: Transport) -> String {
    let (ip, multicast, subnet) = (nft_family(subnet), multicast(subnet), subnet.trunc());
    let table = format!("{ip} {NFT_TABLE}");
    let leaving = format!("{ip} saddr {subnet} {ip} daddr != {subnet} {ip} daddr != {multicast}");
    let mut lines = vec![
        format!("add table {table}"),
        format!("add chain {table} leaving {{ type nat hook postrouting priority 100; }}"),
        // Random ports keep two pods from racing for the same one.
        format!("add rule {table} leaving {leaving} masquerade fully-random"),
    ];
    if transport == Transport::Vxlan {
        lines.extend([
            format!("add chain {table} tunnel {{ type filter hook output priority -300; }}"),
            format!("add rule {table} tunnel udp dport {VXLAN_PORT} notrack"),
        ]);
    }
    nft_removal(ip) + &lines.join("\n") + "\n"
}

/// The rules of [`MASQUERADE`].
pub fn masquerade(subnet: IpNet) -> Vec<String> {
    vec![
        format!("-d {} -j RETURN", multicast(subnet)),
        format!("-s {subnet} ! -d {subnet} -j MASQUERADE --random-fully"),
    ]
}

/// The rules of [`TUNNEL`].
pub fn tunnel() -> Vec<String> {
    vec![format!("-p udp --dport {VXLAN_PORT} -j CT --notrack")]
}

/// The rules of [`FORWARD`].
pub fn forward(subnet: IpNet) -> Vec<String> {
    vec![format!("-s {subnet} -j ACCEPT"), format!("-d {subnet} -j ACCEPT")]
}

/// Whether the output of `iptables -S FORWARD` shows a policy that drops.
pub fn drops_forwarding(listing: &str) -> bool {
    listing.lines().any(|line| line == "-P FORWARD DROP")
}

impl Chain {
    /// Input for `iptables-restore --noflush` that replaces this chain in one transaction. The
    /// jump goes last in the parent, so that the host's own rules and network policies come first.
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

    #[test]
    fn the_table_is_replaced_whole() {
        insta::assert_snapshot!(nft("10.244.0.0/16".parse().unwrap(), Transport::Vxlan), @r"
        add table ip ironkeel-network
        delete table ip ironkeel-network
        add table ip ironkeel-network
        add chain ip ironkeel-network leaving { type nat hook postrouting priority 100; }
        add rule ip ironkeel-network leaving ip saddr 10.244.0.0/16 ip daddr != 10.244.0.0/16 ip daddr != 224.0.0.0/4 masquerade fully-random
        add chain ip ironkeel-network tunnel { type filter hook output priority -300; }
        add rule ip ironkeel-network tunnel udp dport 4789 notrack
        ");
    }

    #[test]
    fn the_jump_is_added_only_when_missing() {
        let rules = forward("10.244.0.0/16".parse().unwrap());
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
