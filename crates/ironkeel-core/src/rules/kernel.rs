//! The modules and settings that a node's kernel needs.

use crate::model::{Backend, Cluster, Node};
use crate::observed::Facts;
use crate::services::Firewall;

/// Every module that any node may need.
pub const MODULES: &[&str] =
    &["overlay", "veth", "nf_conntrack", "nf_tables", "vxlan", "wireguard", "br_netfilter"];
pub const FORWARDING: &str = "net.ipv4.ip_forward";

/// Those without which this node cannot work.
pub fn modules(cluster: &Cluster, node: &Node, facts: &Facts) -> Vec<String> {
    let needed = |name: &&&str| match **name {
        "nf_tables" => facts.firewall() == Firewall::Nftables,
        "vxlan" => cluster.network.backend == Backend::Vxlan,
        "wireguard" => cluster.network.backend == Backend::Wireguard,
        "br_netfilter" => false,
        _ => true,
    };
    MODULES
        .iter()
        .filter(|_| node.has_kubelet())
        .filter(needed)
        .map(|name| (*name).to_owned())
        .collect()
}

/// Those to load. Most network plugins bridge their pods, and expect `br_netfilter` of the host.
pub fn loaded(cluster: &Cluster, node: &Node, facts: &Facts) -> Vec<String> {
    let bridged = node.has_kubelet() && cluster.network.backend == Backend::None;
    modules(cluster, node, facts)
        .into_iter()
        .chain(bridged.then(|| "br_netfilter".to_owned()))
        .collect()
}

/// The major and minor of a release such as `6.1.0-18-amd64`.
pub fn version(release: &str) -> Option<(u32, u32)> {
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(str::parse);
    numbers.next()?.ok().zip(numbers.next()?.ok())
}
