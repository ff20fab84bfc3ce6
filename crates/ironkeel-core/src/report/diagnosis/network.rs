//! Each node's own network: its routes, resolvers and ports, and who else claims its addresses.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::fold::{Faults, Part};
use super::{Case, Subject, brief};
use crate::base::text::list;
use crate::finding::Id;
use crate::model::Backend;
use crate::model::unit::Unit;
use crate::plan::checks::fitness;

/// The kubelet drops the rest, and says so for every pod.
const MOST_NAME_SERVERS: usize = 3;

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    claims(case, faults);
    for host in case.subjects() {
        if host.exam.lacks_loopback {
            let finding = host
                .error(Id::LoopbackDown, format!("loopback does not work on {}", host.name))
                .cause("`lo` is down or lacks 127.0.0.1, where a node's programs call each other")
                .fix(host.run("ip address replace 127.0.0.1/8 dev lo && ip link set lo up"));
            faults.add(finding).breaks([Part::Host(host.name)]);
        }
        ports(case, host, faults);
        sources(case, host, faults);
        if host.node.has_kubelet() {
            routes(case, host, faults);
            resolvers(case, host, faults);
        }
        if let Some((used, limit)) =
            host.exam.conntrack.filter(|(used, limit)| *used >= limit - limit / 50)
        {
            let message = format!("{} tracks {used} of at most {limit} connections", host.name);
            let fix = "raise `conntrack-max-per-core` in `kubernetes.kubeProxy.extraArgs`, \
                       and find what opens them";
            faults
                .add(
                    host.error(Id::ConntrackFull, message)
                        .cause(format!(
                            "the kernel drops the packets of further ones{}",
                            super::sysctls::set_by(
                                case,
                                host.name,
                                "nf_conntrack_max",
                                &limit.to_string()
                            )
                        ))
                        .fix(fix),
                )
                .breaks([Part::PodNetwork(host.name)]);
        }
    }
    if case.cluster.network.backend == Backend::HostGw {
        one_link(case, faults);
    }
}

/// A node that does not answer as itself, while another has its address.
pub fn usurped<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for node in case.cluster.nodes.iter().filter(|it| case.survey.world.seen(&it.name).is_none()) {
        let (name, address) = (&node.name, node.address);
        for host in case.members().filter(|it| it.found.facts.network_of(address).is_some()) {
            let message = format!("{} also has {address}, the address of {name}", host.name);
            let finding = host
                .error(Id::AddressConflict, message)
                .fix(format!("take it off {}, or correct the `address` of {name}", host.name));
            faults.add(finding).breaks([Part::Host(name), Part::Host(host.name)]);
        }
    }
}

fn claims<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for host in case.subjects() {
        if let Some(macs) = host
            .exam
            .claims
            .get(&host.node.address)
            .map(|macs| macs - &host.exam.macs)
            .filter(|macs| !macs.is_empty())
        {
            let Subject { name, node, .. } = host;
            let message =
                format!("another machine also has {}, the address of {name}", node.address);
            let fix = "find it by its MAC address, and give one of the two another address";
            faults
                .add(
                    host.error(Id::AddressConflict, message)
                        .cause(format!("{} answers ARP for it", list(macs)))
                        .fix(fix),
                )
                .breaks([Part::Host(host.name)]);
        }
    }
    let Some(vip) = case.cluster.api.vip else { return };
    let message = format!("the VIP {vip} is taken");
    let fix = "choose a free `api.vip`, outside any DHCP range, or stop what holds this one";
    // A controller that could not be examined may hold it by right.
    let all_known = case
        .survey
        .with_departing
        .with_role(crate::model::Role::Controller)
        .all(|node| case.subjects.contains_key(node.name.as_str()));
    let ours: BTreeSet<&String> = case.subjects().flat_map(|host| &host.exam.macs).collect();
    let strangers = |host: &Subject| {
        list(host.exam.claims.get(&vip).into_iter().flatten().filter(|mac| !ours.contains(mac)))
    };
    let squatter = case.subjects().find(|host| {
        host.found.facts.network_of(vip).is_some() && !host.found.is_enabled(Unit::IronkeelNode)
    });
    let finding = if let Some(host) = squatter {
        host.error(Id::VipTaken, message).cause(format!(
            "{} has it already, as from keepalived or its own network settings",
            host.name
        ))
    } else if let Some(host) = case.subjects().find(|host| all_known && !strangers(host).is_empty())
    {
        host.error(Id::VipTaken, message)
            .cause(format!("{}, which is no node, answers ARP for it", strangers(&host)))
    } else {
        return;
    };
    faults.add(finding.fix(fix)).breaks([Part::FloatingAddress]);
}

fn ports<'a>(case: &Case, host: Subject<'a>, faults: &mut Faults<'a>) {
    for (port, unit) in brief::ports(case.cluster, host.node) {
        let is_ours = |listener: &&super::evidence::Listener| {
            host.found.is_foreign(unit)
                || host.is_member()
                    && (listener.service == Some(unit.service())
                        || (listener.pid == 1 && unit.socket().is_some()))
        };
        let Some(other) = host
            .exam
            .listeners
            .iter()
            .filter(|listener| listener.port == port)
            .find(|listener| !is_ours(listener))
        else {
            continue;
        };
        // What was started from a login shares its service with sshd.
        let service = other
            .service
            .as_ref()
            .filter(|service| !service.starts_with("ssh") && !service.starts_with("user@"));
        let stop = match service {
            Some(service) => {
                host.run(&format!("systemctl disable {service}; systemctl stop {service}"))
            }
            None if other.pid == 1 => format!(
                "disable and stop its socket unit; to find that, {}",
                host.run("systemctl list-sockets")
            ),
            None => host.run(&format!("kill {}", other.pid)),
        };
        faults
            .add(
                host.error(
                    Id::PortInUse,
                    format!("{port} on {}, which {unit} needs, is taken", host.name),
                )
                .cause(format!("{} (process {}) listens on it", other.program, other.pid))
                .fix(format!("if it can go, {stop}")),
            )
            .breaks([host.unit(unit), Part::Trust(host.name)]);
    }
}

fn sources<'a>(case: &Case, host: Subject<'a>, faults: &mut Faults<'a>) {
    let Some(firewall) = &case.cluster.security.firewall else { return };
    let is_known = |source: &std::net::IpAddr| {
        host.node.addresses().any(|it| it == *source)
            || firewall.allow.iter().any(|range| range.contains(source))
    };
    if let Some((source, other)) = host.exam.sources.iter().find(|(it, _)| !is_known(it)) {
        let (name, own) = (host.name, host.node.address);
        let message = format!("{name} calls {other} from {source}, which the firewall shuts out");
        let finding = host
            .error(Id::SourceShutOut, message)
            .cause(format!("its route there prefers that address to its `address`, {own}"))
            .fix(format!("add {source} to `firewall.allow`, or give that route `src {own}`"));
        faults.add(finding).breaks([Part::Host(name)]);
    }
}

fn routes<'a>(case: &Case, host: Subject<'a>, faults: &mut Faults<'a>) {
    let (network, name) = (&case.cluster.network, host.name);
    let overlap = |one: &IpNet, other: &IpNet| one.contains(other) || other.contains(one);
    for (key, range) in network
        .stacks()
        .flat_map(|it| [("podSubnet", it.pod_subnet), ("serviceSubnet", it.service_subnet)])
    {
        // On a member, the routes inside a range are the cluster's own. The halves of everything are a VPN's default route.
        let foreign = host.exam.routes.iter().filter(|route| {
            route.to.prefix_len() > 1
                && overlap(&route.to, &range)
                && !(host.is_member() && range.contains(&route.to))
                // A network plugin may be set up before its host joins.
                && !(network.backend == Backend::None && key == "podSubnet" && route.gateway.is_some() && range.contains(&route.to))
        });
        let Some(route) =
            foreign.max_by_key(|route| (route.gateway.is_none(), route.to.prefix_len()))
        else {
            continue;
        };
        // A route that sums up a whole site need not lead to anything in this part of it.
        let summary = route.gateway.is_some() && route.to.prefix_len() < range.prefix_len();
        let make = if summary || host.is_member() { Subject::warning } else { Subject::error };
        let message = format!("`network.{key}`, {range}, overlaps {} on {name}", route.to);
        let cause =
            format!("that route leads through {}, and the range would hide it", route.device);
        let fix = format!("choose another `network.{key}`, or remove the route");
        faults.add(make(&host, Id::RouteOverlap, message).cause(cause).fix(fix));
    }
    let mut ranges = network.stacks().map(|stack| stack.service_subnet);
    if let Some(range) =
        ranges.find(|range| !host.exam.routes.iter().any(|route| route.to.contains(range)))
    {
        let device = host.exam.link.as_ref().map_or("INTERFACE", |link| &link.name);
        faults
            .add(
                host.error(Id::NoDefaultRoute, format!("{name} has no route to the Service CIDR"))
                    .cause("programs on the host itself cannot reach a Service without one")
                    .fix(format!(
                        "set a default route, or {}",
                        host.run(&format!("ip route add {range} dev {device}"))
                    )),
            )
            .breaks([Part::PodNetwork(name)]);
    }
}

fn resolvers<'a>(case: &Case, host: Subject<'a>, faults: &mut Faults<'a>) {
    let (network, servers) = (&case.cluster.network, &host.exam.name_servers);
    let file = host.found.facts.resolver_file.as_deref().unwrap_or_default();
    if let Some(server) = servers.iter().find(|server| {
        network
            .stacks()
            .any(|it| it.service_subnet.contains(*server) || it.pod_subnet.contains(*server))
    }) {
        faults
            .add(
                host.error(
                    Id::ResolverLoop,
                    format!(
                        "the DNS server {server} of {} is inside the cluster's own CIDRs",
                        host.name
                    ),
                )
                .cause("CoreDNS would forward to itself, or to nothing")
                .fix(format!("take it out of {file}, or choose other CIDRs")),
            )
            .breaks([Part::Dns]);
    } else if servers.len() > MOST_NAME_SERVERS {
        faults.add(
            host.warning(
                Id::ResolversMany,
                format!(
                    "{} has {} DNS servers, and pods get only {MOST_NAME_SERVERS}",
                    host.name,
                    servers.len()
                ),
            )
            .fix(format!("keep {MOST_NAME_SERVERS} in {file}")),
        );
    }
}

pub fn lost_resolvers<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let Some(finding) = fitness::resolvers(case.survey) else { return };
    let lost = case.members().filter(|host| host.found.facts.resolver_lost.is_some());
    faults
        .add(finding)
        .breaks(lost.flat_map(|host| [host.unit(Unit::Kubelet), Part::Dns, Part::OutsideNames]));
}

fn one_link<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let kubelets: Vec<_> = case.subjects().filter(|host| host.node.has_kubelet()).collect();
    let beyond = |host: &Subject| {
        let is_near = |other: &&Subject| {
            host.exam
                .routes
                .iter()
                .any(|route| route.gateway.is_none() && route.to.contains(&other.node.address))
        };
        Vec::from_iter(
            kubelets
                .iter()
                .filter(|other| other.name != host.name && !is_near(other))
                .map(|other| other.name),
        )
    };
    if let Some((host, others)) = kubelets
        .iter()
        .map(|host| (host, beyond(host)))
        .filter(|(_, others)| !others.is_empty())
        .max_by_key(|(_, others)| others.len())
    {
        faults
            .add(
                host.error(
                    Id::NotOneLink,
                    format!("a router stands between {} and {}", host.name, list(&others)),
                )
                .cause("`host-gw` needs all nodes on one link")
                .fix("use `network.backend: vxlan`"),
            )
            .breaks([host.unit(Unit::IronkeelNode), Part::PodNetwork(host.name)])
            .others
            .extend(others);
    }
}
