//! The CNI file that gives each pod an address and a routed link to its node.

use ipnet::IpNet;
use serde_json::{Value, json};

use super::addresses::gateway;

pub const NETWORK: &str = "ironkeel";
pub const VERSION: &str = "1.0.0";
/// Under this name, Ironkeel's executable is the plugin that gives pods their addresses.
pub const IPAM_PLUGIN: &str = "ironkeel-ipam";
/// Under `/run`, because no pod outlives a reboot and neither should its lease.
pub const LEASE_FOLDER: &str = "/run/ironkeel-cni";

/// The configuration list. Unless it is told to use nftables, `portmap` prefers iptables.
pub fn conflist(mtu: u32, portmap_uses_nftables: bool) -> String {
    let ptp = json!({"type": "ptp", "mtu": mtu, "ipMasq": false, "ipam": {"type": IPAM_PLUGIN}});
    let mut portmap = json!({"type": "portmap", "capabilities": {"portMappings": true}});
    if portmap_uses_nftables {
        portmap["backend"] = json!("nftables");
    }
    format!("{:#}\n", json!({"cniVersion": VERSION, "name": NETWORK, "plugins": [ptp, portmap]}))
}

/// What the IPAM plugin prints for a pod that has these addresses, each with its range's prefix.
pub fn ipam_result(addresses: &[IpNet]) -> Value {
    let ip = |it: &IpNet| json!({"address": it, "gateway": gateway(*it)});
    let route = |it: &IpNet| json!({"dst": if it.addr().is_ipv4() { "0.0.0.0/0" } else { "::/0" }});
    json!({
        "cniVersion": VERSION,
        "ips": Vec::from_iter(addresses.iter().map(ip)),
        "routes": Vec::from_iter(addresses.iter().map(route)),
    })
}

#[test]
fn each_family_has_its_gateway_and_its_default_route() {
    let result = ipam_result(&["10.244.1.7/24", "2001:db8:1::7/64"].map(|it| it.parse().unwrap()));
    assert_eq!(result["ips"][0], json!({"address": "10.244.1.7/24", "gateway": "10.244.1.1"}));
    assert_eq!(result["ips"][1]["gateway"], "2001:db8:1::1");
    assert_eq!(result["routes"], json!([{"dst": "0.0.0.0/0"}, {"dst": "::/0"}]));
}
