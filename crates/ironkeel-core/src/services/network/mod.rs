//! The built-in pod network: its routes, its packet rules, its CNI file and NetworkPolicy.

pub mod addresses;
pub mod cni;
pub mod labels;
pub mod policy;
pub mod routes;
pub mod rules;

use std::net::IpAddr;

use sha2::{Digest, Sha256};

use super::Transport;

/// How the names begin that the plugin `ptp` gives to a node's ends of its pods' links.
pub const POD_LINK: &str = "veth";
/// And those of the stand-ins for pods, with which a diagnosis sends packets.
pub const STAND_IN_LINK: &str = "vethik";
pub const VXLAN_DEVICE: &str = "ironkeel.vxlan";
pub const VXLAN_ID: u32 = 1;
pub const VXLAN_PORT: u16 = crate::model::layout::port::VXLAN;
pub const WIREGUARD_DEVICE: &str = "ironkeel.wg";
/// Marks the routes that are ours. No routing daemon has this number.
pub const ROUTE_PROTOCOL: u8 = 107;

/// The MTU of pods on a node whose `address` is on an interface with `link_mtu`.
pub fn pod_mtu(transport: Transport, address: IpAddr, link_mtu: u32) -> u32 {
    let ip_and_udp = if address.is_ipv4() { 20 + 8 } else { 40 + 8 };
    let overhead = match transport {
        Transport::HostGw => 0,
        // Its header, and the inner Ethernet header.
        Transport::Vxlan => ip_and_udp + 8 + 14,
        // Its header, and the authentication tag.
        Transport::Wireguard => ip_and_udp + 16 + 16,
    };
    link_mtu.min(u16::MAX.into()).saturating_sub(overhead)
}

/// The MAC of a node's VXLAN device. Every node can work it out, so none has to publish it.
pub fn vxlan_mac(address: IpAddr) -> [u8; 6] {
    let mut mac = [0x0e, 0x6b, 0, 0, 0, 0];
    match address {
        IpAddr::V4(address) => mac[2..].copy_from_slice(&address.octets()),
        IpAddr::V6(address) => mac[1..].copy_from_slice(&Sha256::digest(address.octets())[..5]),
    }
    mac
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mtu_leaves_room_for_the_tunnel() {
        let (v4, v6) = ([203, 0, 113, 1].into(), "2001:db8::1".parse().unwrap());
        assert_eq!(pod_mtu(Transport::HostGw, v4, 1500), 1500);
        assert_eq!(pod_mtu(Transport::Vxlan, v4, 9000), 8950);
        assert_eq!(pod_mtu(Transport::Vxlan, v6, 1500), 1430);
        assert_eq!(pod_mtu(Transport::Wireguard, v6, 1500), 1420);
    }

    /// Nodes of different versions must agree on it.
    #[test]
    fn the_mac_never_changes() {
        assert_eq!(vxlan_mac([203, 0, 113, 1].into()), [0x0e, 0x6b, 203, 0, 113, 1]);
    }
}
