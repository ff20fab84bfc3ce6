//! The API's addresses and the cluster's ranges.

use std::net::IpAddr;

use ipnet::IpNet;

use super::nodes::Placed;
use crate::base::text::count;
use crate::config::report::Report;
use crate::config::site;
use crate::config::types::{self, Config};
use crate::model::layout::port;
use crate::model::security::Firewall;
use crate::model::{Api, FamilyRanges, Network, Role, values};

const PODS: &str = "network.podSubnet";
const SERVICES: &str = "network.serviceSubnet";

pub fn api(api: &types::Api, report: &mut Report) -> Api {
    let port = api.port.unwrap_or(6443);
    if let Some((_, user)) = port::TAKEN.iter().find(|(taken, _)| *taken == port) {
        report.error(
            "api.port",
            format!("port {port} belongs to {user}"),
            "choose another, such as 6443",
        );
    }
    let endpoint =
        report.optional("api.endpoint", &api.endpoint, |text| values::endpoint(text, port));
    Api {
        vip: report.optional("api.vip", &api.vip, values::address),
        certificate: super::keys::certificate(&api.certificate, endpoint.as_ref(), report),
        endpoint,
        port,
        sans: report.each("api.certSANs", &api.cert_sans, values::san).into_iter().collect(),
    }
}

pub fn network(
    config: &Config,
    vip: Option<IpAddr>,
    nodes: &[Placed],
    report: &mut Report,
) -> Option<Network> {
    let written = &config.network;
    let dns_domain = report.optional("network.dnsDomain", &written.dns_domain, values::name);
    if let Some(taken) = nodes.iter().find(|node| Some(node.address) == vip) {
        report.error(
            "api.vip",
            format!("the VIP is the address of {}", taken.name),
            "choose a free address on the control plane nodes' network",
        );
    }
    let floating = vip.map(|address| Placed {
        path: "api.vip".to_owned(),
        name: "the VIP".to_owned(),
        address,
    });
    let placed = Vec::from_iter(nodes.iter().chain(&floating));

    let ipv6 = nodes
        .iter()
        .find(|node| node.path.ends_with(".address"))
        .is_some_and(|node| node.address.is_ipv6());
    let pods =
        ranges(PODS, &written.pod_subnet, ipv6, ["10.244.0.0/16", "fd00:10:244::/48"], report);
    let services = ranges(
        SERVICES,
        &written.service_subnet,
        ipv6,
        ["10.96.0.0/16", "fd00:10:96::/112"],
        report,
    );
    if let Some((pods, services)) = pods.as_ref().zip(services.as_ref()) {
        if pods.len() != services.len() {
            let at = if pods.len() > 1 { PODS } else { SERVICES };
            report.error(
                at,
                "dual stack needs two CIDRs for pods and two for Services",
                format!("give `{PODS}` and `{SERVICES}` one of each family"),
            );
        } else {
            families(config, &placed, ipv6, pods.len() > 1, report);
        }
    }
    let mut stack = |index: usize| {
        let pick = |ranges: &Option<Vec<IpNet>>| ranges.as_ref()?.get(index).copied();
        stack(config, pick(&pods), pick(&services), &placed, report)
    };
    let (first, second) = (stack(0), stack(1));
    let FamilyRanges { pod_subnet, service_subnet, node_prefix } = first?;
    Some(Network {
        pod_subnet,
        service_subnet,
        node_prefix,
        second,
        dns_domain: dns_domain.unwrap_or_else(|| "cluster.local".to_owned()),
        backend: written.backend.unwrap_or_default(),
    })
}

fn family(ipv6: bool) -> &'static str {
    if ipv6 { "IPv6" } else { "IPv4" }
}

/// That of the nodes' family comes first. `None` after an error.
fn ranges(
    path: &str,
    texts: &[String],
    ipv6: bool,
    defaults: [&str; 2],
    report: &mut Report,
) -> Option<Vec<IpNet>> {
    if texts.is_empty() {
        let default =
            defaults[usize::from(ipv6)].parse().ok().filter(|_| !report.was_dropped(path));
        return default.map(|range| vec![range]);
    }
    let mut ranges = report.each(path, texts, values::subnet);
    ranges.sort_by_key(|range| range.addr().is_ipv6() != ipv6);
    let of = |ipv6: bool| ranges.iter().filter(|range| range.addr().is_ipv6() == ipv6).count();
    if let Some(ipv6) = [false, true].into_iter().find(|ipv6| of(*ipv6) > 1) {
        report.error(
            path,
            format!("`{path}` has {} {} CIDRs", of(ipv6), family(ipv6)),
            "give one CIDR for each address family",
        );
    } else if ranges.len() == texts.len() && of(ipv6) == 0 {
        let message = format!(
            "`{path}` has no {} CIDR, and the nodes' addresses are of that family",
            family(ipv6)
        );
        report.error(
            path,
            message,
            "add one for dual stack, or give the nodes addresses of the range's family",
        );
    } else if ranges.len() == texts.len() {
        return Some(ranges);
    }
    None
}

fn families(config: &Config, placed: &[&Placed], ipv6: bool, dual: bool, report: &mut Report) {
    for Placed { path, address, .. } in placed {
        let (is_second, is_other) = (path.ends_with(".secondAddress"), address.is_ipv6() != ipv6);
        if is_second && !dual {
            report.error(
                path,
                "a second address needs dual stack",
                format!("give `{PODS}` and `{SERVICES}` a CIDR of each family"),
            );
        } else if is_second != is_other && !(dual && path == "api.vip") {
            let message = format!("{address} is not {}", family(ipv6 != is_second));
            report.error(
                path,
                message,
                "every node's `address` is of one family, and its `secondAddress` of the other",
            );
        }
    }
    for (index, node) in config.nodes.iter().enumerate() {
        if dual && node.second_address.is_none() && has_kubelet(&node) {
            report.missing(
                &format!("nodes.{index}.secondAddress"),
                if ipv6 { "203.0.113.11" } else { "\"2001:db8::11\"" },
            );
        }
        let key = ["disk", "profile"]
            .map(|key| format!("nodes.{index}.{key}"))
            .into_iter()
            .find(|key| report.is_written(key));
        if let Some(key) = key.filter(|_| ipv6 || dual) {
            report.key_error(
                &key,
                "an OS that Ironkeel installs gets only an IPv4 address",
                "install this machine's OS yourself",
            );
        }
    }
}

fn has_kubelet(node: &&types::Node) -> bool {
    node.roles.iter().any(|role| *role != Role::Etcd)
}

fn stack(
    config: &Config,
    pods: Option<IpNet>,
    services: Option<IpNet>,
    placed: &[&Placed],
    report: &mut Report,
) -> Option<FamilyRanges> {
    for (path, range) in [(PODS, pods), (SERVICES, services)] {
        let Some(range) = range else { continue };
        // One is enough to show that the range must move.
        if let Some(inside) = placed.iter().find(|node| range.contains(&node.address)) {
            let at = if report.is_written(path) { path } else { &inside.path };
            let message =
                format!("`{path}` {range} contains {} at {}", inside.name, inside.address);
            report.error(
                at,
                message,
                format!("set `{path}` to a CIDR that your network does not use"),
            );
        }
    }
    if let Some((pods, services)) =
        pods.zip(services).filter(|(a, b)| a.contains(b) || b.contains(a))
    {
        let at = if report.is_written(SERVICES) { SERVICES } else { PODS };
        report.error(
            at,
            format!("`{PODS}` {pods} overlaps `{SERVICES}` {services}"),
            "give each a CIDR of its own",
        );
    }
    if let Some(services) = services {
        let (widest, narrowest) = (services.max_prefix_len() - 20, services.max_prefix_len() - 5);
        if !(widest..=narrowest).contains(&services.prefix_len()) {
            let hint = format!("use a prefix from /{widest} to /{narrowest}");
            report.error(
                SERVICES,
                format!("{services} is too large or too small for Services"),
                hint,
            );
        }
    }
    let (pod_subnet, written) = (pods?, &config.network);
    let (key, node_prefix) = match pod_subnet {
        IpNet::V4(_) => ("network.nodePrefix", written.node_prefix.unwrap_or(24)),
        IpNet::V6(_) => ("network.nodePrefix6", written.node_prefix6.unwrap_or(64)),
    };
    if !report.was_dropped(key) {
        shares(
            pod_subnet,
            key,
            node_prefix,
            config.nodes.iter().filter(has_kubelet).count(),
            report,
        );
    }
    Some(FamilyRanges { pod_subnet, service_subnet: services?, node_prefix })
}

pub fn firewall(written: &site::Firewall, report: &mut Report) -> Firewall {
    Firewall {
        allow: report.each("firewall.allow", &written.allow, values::callers),
        api_from: report.each("firewall.apiFrom", &written.api_from, values::callers),
        closes_vxlan: written.enabled == Some(true),
    }
}

fn shares(pods: IpNet, key: &str, node_prefix: u8, nodes: usize, report: &mut Report) {
    let at = [key, PODS].into_iter().find(|path| report.is_written(path)).unwrap_or("nodes");
    match node_prefix.checked_sub(pods.prefix_len()) {
        None => report.error(
            at,
            format!("a node's share, /{node_prefix}, is larger than all of {pods}"),
            format!("widen `{PODS}`, or raise `{key}`"),
        ),
        // The controller manager refuses to track more.
        Some(17..) => report.error(
            at,
            format!("{pods} has more than 65,536 shares of /{node_prefix}"),
            format!("narrow `{PODS}`, or lower `{key}`"),
        ),
        Some(bits) if (1 << bits) < nodes => {
            let message = format!(
                "{pods} has room for {} at /{node_prefix} each, and there are {nodes}",
                count(1 << bits, "node")
            );
            report.error(at, message, format!("widen `{PODS}`, or raise `{key}`"));
        }
        Some(_) => {}
    }
}
