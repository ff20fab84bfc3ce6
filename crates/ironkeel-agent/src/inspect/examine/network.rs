//! The node's interfaces, routes and firewall.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};

use anyhow::Result;
use ipnet::IpNet;
use ironkeel_core::base::json::items;
use ironkeel_core::report::diagnosis::Brief;
use ironkeel_core::report::diagnosis::evidence::{HostFirewall, Link, Route};
use ironkeel_core::services::firewall;
use ironkeel_core::services::network::policy;
use ironkeel_core::services::network::rules::NFT_TABLE;
use nix::ifaddrs::getifaddrs;
use serde_json::Value;

use crate::os::kernel::read;
use crate::os::process;

pub fn mac_text(mac: &[u8]) -> String {
    Vec::from_iter(mac.iter().map(|byte| format!("{byte:02x}"))).join(":")
}

/// The interface that has `address`.
pub fn link(address: IpAddr) -> Result<Option<Link>> {
    let all: Vec<_> = getifaddrs()?.collect();
    let owner =
        all.iter().find(|found| crate::inspect::observe::ip(found.address) == Some(address));
    // An address with a label is listed as `eth0:label`.
    let Some(name) = owner.and_then(|found| found.interface_name.split(':').next()) else {
        return Ok(None);
    };
    let hardware = all
        .iter()
        .filter(|found| found.interface_name == name)
        .find_map(|found| found.address?.as_link_addr().copied());
    Ok(Some(Link {
        name: name.to_owned(),
        mac: hardware
            .filter(|link| link.halen() == 6)
            .and_then(|link| link.addr())
            .filter(|mac| *mac != [0; 6])
            .map(|mac| mac_text(&mac)),
        mtu: read(format!("/sys/class/net/{name}/mtu")).parse().unwrap_or(0),
    }))
}

/// The addresses from which this node's connections would leave. Connecting a UDP socket sends nothing.
pub fn sources(brief: &Brief) -> BTreeMap<IpAddr, String> {
    let any = if brief.address.is_ipv4() {
        IpAddr::from(Ipv4Addr::UNSPECIFIED)
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let connections = brief.paths.iter().filter(|path| path.purpose.ends().is_some());
    let sources = connections.filter_map(|path| {
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect(path.address).ok()?;
        Some((socket.local_addr().ok()?.ip(), path.to.clone()))
    });
    sources.collect()
}

/// With those that a bond's ports had before they joined it.
pub fn macs() -> Result<BTreeSet<String>> {
    let of = |found: nix::ifaddrs::InterfaceAddress| {
        let own = mac_text(&found.address?.as_link_addr()?.addr()?);
        Some([
            own,
            read(format!("/sys/class/net/{}/bonding_slave/perm_hwaddr", found.interface_name)),
        ])
    };
    Ok(getifaddrs()?.filter_map(of).flatten().filter(|mac| !mac.is_empty()).collect())
}

/// From the text of `/proc/net/route`.
pub fn routes(table: &str) -> Vec<Route> {
    let address = |hex: &str| {
        u32::from_str_radix(hex, 16)
            .ok()
            .map(|number| IpAddr::V4(Ipv4Addr::from(number.to_ne_bytes())))
    };
    let route = |line: &str| {
        let [device, to, gateway, _, _, _, _, mask, ..] =
            Vec::from_iter(line.split_whitespace())[..]
        else {
            return None;
        };
        Some(Route {
            to: IpNet::with_netmask(address(to)?, address(mask)?).ok()?,
            device: device.to_owned(),
            gateway: address(gateway).filter(|gateway| !gateway.is_unspecified()),
        })
    };
    table.lines().filter_map(route).collect()
}

/// From the text of `/proc/net/ipv6_route`, which also lists the host's own addresses and refusals, all on `lo` or marked local.
pub fn ipv6_routes(table: &str) -> Vec<Route> {
    const LOCAL_OR_ANYCAST: u32 = 0x8010_0000;
    let address =
        |hex: &str| u128::from_str_radix(hex, 16).ok().map(|bits| IpAddr::V6(bits.into()));
    let route = |line: &str| {
        let [to, length, _, _, gateway, _, _, _, flags, device] =
            Vec::from_iter(line.split_whitespace())[..]
        else {
            return None;
        };
        let to = IpNet::new(address(to)?, u8::from_str_radix(length, 16).ok()?).ok()?;
        let is_own = device == "lo" || u32::from_str_radix(flags, 16).ok()? & LOCAL_OR_ANYCAST != 0;
        // Each pod's interface has these two.
        let is_routine =
            matches!(to.addr(), IpAddr::V6(v6) if v6.is_multicast() || v6.is_unicast_link_local());
        (!is_own && !is_routine).then(|| Route {
            to,
            device: device.to_owned(),
            gateway: address(gateway).filter(|it| !it.is_unspecified()),
        })
    };
    table.lines().filter_map(route).collect()
}

pub async fn firewall(ipv6: bool) -> HostFirewall {
    if process::find("firewall-cmd").is_some()
        && process::run("systemctl", &["is-active", "firewalld"], 5).await.is_ok()
    {
        return HostFirewall::Firewalld;
    } else if read("/etc/ufw/ufw.conf").lines().any(|line| line == "ENABLED=yes") {
        return HostFirewall::Ufw;
    }
    let listed = process::run("nft", &["--json", "list", "chains"], 5).await;
    listed
        .ok()
        .and_then(|text| serde_json::from_str(&text).ok())
        .map_or(HostFirewall::Iptables, |listed| chains(&listed, ipv6))
}

/// Those that are neither the cluster's own nor iptables'.
fn chains(listed: &Value, ipv6: bool) -> HostFirewall {
    let on = |hook: &str| {
        let all = items(&listed["nftables"])
            .map(|item| &item["chain"])
            .filter(|chain| chain["hook"] == hook && chain["type"] == "filter");
        let named = all.filter_map(|chain| {
            Some((chain["family"].as_str()?, chain["table"].as_str()?, chain["name"].as_str()?))
        });
        let foreign = named.filter(|(family, table, name)| {
            ["inet", if ipv6 { "ip6" } else { "ip" }].contains(family)
                && !["kube-proxy", NFT_TABLE, policy::TABLE, firewall::TABLE].contains(table)
                && !table.starts_with(crate::inspect::trace::TABLE)
                && *name != hook.to_uppercase()
        });
        foreign.map(|(family, table, name)| format!("{family} {table} {name}")).collect()
    };
    HostFirewall::Nftables { input: on("input"), output: on("output"), forward: on("forward") }
}

/// Whether no interface that is up has 127.0.0.1.
pub fn lacks_loopback() -> Result<bool> {
    let mut up = nix::ifaddrs::getifaddrs()?
        .filter(|it| it.flags.contains(nix::net::if_::InterfaceFlags::IFF_UP));
    Ok(!up.any(|it| {
        it.address.and_then(|it| Some(it.as_sockaddr_in()?.ip()))
            == Some(std::net::Ipv4Addr::LOCALHOST)
    }))
}

#[test]
fn routes_are_read_in_the_kernels_byte_order() {
    let table = "Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\n\
                 eth0\t00000000\t017100CB\t0003\t0\t0\t0\t00000000\neth0\t007100CB\t00000000\t0001\t0\t0\t0\t00FFFFFF\n";
    let found = Vec::from_iter(
        routes(table).into_iter().map(|route| (route.to.to_string(), route.gateway)),
    );
    assert_eq!(
        found,
        [
            ("0.0.0.0/0".to_owned(), Some([203, 0, 113, 1].into())),
            ("203.0.113.0/24".to_owned(), None)
        ]
    );
}
