//! The pod and Service ranges of a new file: the usual ones, unless the machines outgrow them or
//! have addresses in them. Also whether the machines' own addresses are public.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Draft;

const PODS: &str = "10.244.0.0/16";
const SERVICES: &str = "10.96.0.0/16";
/// Where to look next.
const SPARE: [&str; 4] = ["10.128.0.0/9", "10.0.0.0/9", "172.16.0.0/12", "100.64.0.0/10"];

/// The Service range and the pod range, for where the input gives none.
pub fn choose(draft: &Draft) -> [String; 2] {
    let setting = |key: &str| draft.settings.get(key);
    let node_prefix = setting("network.nodePrefix").and_then(|it| it.parse().ok()).unwrap_or(24_u8);
    let machines = draft.machines.len();
    // One that must be wider gets room for as many nodes again, since it cannot change later.
    let bits = |nodes: usize| nodes.next_power_of_two().trailing_zeros() as u8;
    let is_roomy = node_prefix.saturating_sub(bits(machines)) >= 16;
    let prefix = if is_roomy { 16 } else { node_prefix.saturating_sub(bits(2 * machines)) };

    let addresses = draft.machines.iter().filter_map(|machine| machine.address);
    let mut taken = Vec::from_iter(addresses.map(<IpNet as From<IpAddr>>::from));
    let given = ["network.podSubnet", "network.serviceSubnet"];
    taken.extend(given.into_iter().filter_map(|key| setting(key)?.parse::<IpNet>().ok()));
    [(SERVICES, 16), (PODS, prefix)].map(|(usual, prefix)| {
        let nets = |text: &str| text.parse::<IpNet>().ok();
        let widened = nets(usual).and_then(|it| IpNet::new(it.addr(), prefix).ok());
        let spare = SPARE.into_iter().filter_map(|it| nets(it)?.subnets(prefix).ok()).flatten();
        let is_free = |net: &IpNet| taken.iter().all(|it| !net.contains(it) && !it.contains(net));
        let found = widened.map(|it| it.trunc()).into_iter().chain(spare).find(is_free);
        taken.extend(found);
        found.map_or(usual.to_owned(), |it| it.to_string())
    })
}

/// The ranges of unicast addresses that the internet does not route.
const NOT_PUBLIC: &str = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 \
    192.0.0.0/24 192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 240.0.0.0/4 \
    ::/3 2001:db8::/32 3fff::/20 fc00::/7 fe80::/10";

pub fn has_public_addresses(draft: &Draft) -> bool {
    let private = Vec::from_iter(NOT_PUBLIC.split(' ').filter_map(|it| it.parse::<IpNet>().ok()));
    let mut addresses = draft.machines.iter().filter_map(|machine| machine.address);
    addresses.any(|address| !private.iter().any(|range| range.contains(&address)))
}
