//! Follows a lost packet to the host, and the thing on it, that lost it.
//!
//! The nodes trace a second try of each flow that failed, through every packet filter's chains,
//! and ask their kernels for its routes. What leaves no trace shows in the counters that rose.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::work::flows::{Flow, Tried};
use super::{Case, openings, sysctls};
use crate::model::Backend;
use crate::services::network::{POD_LINK, VXLAN_DEVICE, WIREGUARD_DEVICE, policy};

/// What one node saw while flows were followed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Watched {
    /// Without `nft`, only counters and routes are known.
    pub is_traced: bool,
    /// By source port.
    pub flows: BTreeMap<u16, Trace>,
    /// The rules of `iptables` that dropped or diverted packets meanwhile, where they cannot be traced.
    pub busy_rules: Vec<Rule>,
    /// What else counted drops meanwhile, or can drop unseen.
    pub suspects: Vec<String>,
    /// Its routing rules, beyond the three of every host.
    pub routing_rules: Vec<String>,
    /// The interfaces from which it forwards nothing.
    pub not_forwarding: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Trace {
    pub request: Option<Stage>,
    pub reply: Option<Stage>,
    pub dropped_by: Option<Rule>,
    pub ways: Vec<Way>,
}

/// How far a packet got on one node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// By this interface.
    Entered(String),
    Routed,
    Delivered,
    Left(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Rule {
    /// That of nftables, or the name of the program that keeps a legacy table.
    pub family: String,
    pub table: String,
    pub chain: String,
    /// None for the chain's policy.
    pub text: Option<String>,
}

/// What the kernel does with a packet for one address.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Way {
    Route {
        to: IpAddr,
        /// As `ip route` prints it.
        text: String,
        device: String,
        table: Option<String>,
        /// The next hop's entry, if it has no MAC address or a fixed one.
        neighbour: Option<String>,
    },
    /// With the kernel's words, and any route that refuses the address.
    NoRoute { to: IpAddr, error: String, route: Option<String> },
    /// The way back to this source is not by the interface that it came in on.
    ReversePath { from: IpAddr, device: String },
}

pub(super) struct Loss<'a> {
    /// None if it is only known between which nodes.
    pub node: Option<&'a str>,
    pub cause: String,
    pub fix: Option<String>,
    /// A NetworkPolicy dropped it, or something that `apply` gets round by itself.
    pub is_meant: bool,
}

fn on(node: &str, cause: String, fix: Option<String>) -> Loss<'_> {
    Loss { node: Some(node), cause, fix, is_meant: false }
}

type Sighting<'a> = (&'a str, &'a Watched, &'a Trace);

pub(super) fn follow<'a>(case: &Case<'a>, tried: &'a Tried) -> Option<Loss<'a>> {
    let (flow, port) = (&tried.flow, tried.port?);
    let seen = Vec::from_iter(flow.nodes().filter_map(|node| {
        let watched = case.evidence.work.watches.get(node)?;
        Some((node, watched, watched.flows.get(&port)?))
    }));
    let first =
        |look: &dyn Fn(Sighting<'a>) -> Option<Loss<'a>>| seen.iter().copied().find_map(look);
    first(&|(node, _, trace)| Some(by_rule(case, node, trace.dropped_by.as_ref()?)))
        .or_else(|| first(&|it| unforwarded(case, it)))
        .or_else(|| first(&|it| diverted(flow, it)))
        .or_else(|| {
            first(&|(node, watched, trace)| {
                trace.ways.iter().find_map(|way| by_route(case, node, watched, way))
            })
        })
        .or_else(|| {
            first(&|(node, watched, trace)| {
                let is_inside = |stage: &Option<Stage>| {
                    stage.as_ref().is_some_and(|it| !matches!(it, Stage::Left(_)))
                };
                let may_be_here =
                    !watched.is_traced || is_inside(&trace.request) || is_inside(&trace.reply);
                Some(by_rule(
                    case,
                    node,
                    watched
                        .busy_rules
                        .iter()
                        .find(|it| it.table != "nat")
                        .filter(|_| may_be_here)?,
                ))
            })
        })
        .or_else(|| {
            first(&|(node, watched, _)| {
                let cause = format!("on {node}, {}", watched.suspects.first()?);
                Some(on(node, cause, None))
            })
        })
        .or_else(|| last_seen(flow, &seen))
}

fn by_rule<'a>(case: &Case, node: &'a str, rule: &Rule) -> Loss<'a> {
    let Rule { family, table, chain, text } = rule;
    let what = text.as_ref().map_or("the policy".to_owned(), |text| format!("the rule `{text}`"));
    let cause = format!(
        "on {node}, {what} of the chain {chain} in the table `{family} {table}` drops the packets"
    );
    let is_new = case.survey.world.seen(node).is_some_and(|found| found.membership.is_none());
    // Docker sets that policy, and the node service adds a chain for it.
    let is_dockers = (table.as_str(), chain.as_str(), text) == ("filter", "FORWARD", &None);
    Loss {
        is_meant: table == policy::TABLE || (is_new && is_dockers),
        ..on(node, cause, openings::fix(case, node, Some(rule)))
    }
}

/// Neither kube-proxy nor a host port has a rule that both names an address and rewrites it.
fn diverted<'a>(flow: &Flow, (node, watched, _): Sighting<'a>) -> Option<Loss<'a>> {
    let names_it = format!("-d {}/", flow.to.ip());
    watched.busy_rules.iter().find_map(|Rule { family, table, chain, text }| {
        let is_foreign = table == "nat" && !chain.starts_with("CNI-");
        let text = text.as_ref().filter(|text| is_foreign && text.contains(&names_it))?;
        let cause = format!(
            "on {node}, the rule `{text}` of the chain {chain} in the table `{family} nat` sends the packets elsewhere"
        );
        let fix = format!("delete that rule on {node}, and fix what makes it");
        Some(on(node, cause, Some(fix)))
    })
}

fn unforwarded<'a>(case: &Case, (node, watched, trace): Sighting<'a>) -> Option<Loss<'a>> {
    let device = [&trace.request, &trace.reply].into_iter().find_map(|stage| match stage {
        Some(Stage::Entered(device)) => watched.not_forwarding.get(device),
        _ => None,
    })?;
    let is_pods = device.starts_with(POD_LINK);
    let setting = format!("net/ipv4/conf/{}/forwarding", if is_pods { "default" } else { device });
    let cause = format!(
        "{node} forwards nothing that comes in by {}{}",
        if is_pods { "a new pod's link" } else { device },
        sysctls::set_by(case, node, "forwarding", "0")
    );
    Some(on(node, cause, Some(format!("on {node}, run:\n  echo 1 >/proc/sys/{setting}"))))
}

fn by_route<'a>(case: &Case, node: &'a str, watched: &Watched, way: &Way) -> Option<Loss<'a>> {
    let rules = |table: Option<&String>| {
        let leads_there =
            |rule: &&String| table.is_none_or(|table| rule.ends_with(&format!("lookup {table}")));
        String::from_iter(
            watched
                .routing_rules
                .iter()
                .filter(leads_there)
                .take(3)
                .map(|rule| format!("; it has the rule `{rule}`")),
        )
    };
    let pods = || case.cluster.network.stacks().map(|it| it.pod_subnet);
    let away = |to: &IpAddr| {
        format!(
            "take that route or rule out, or have it leave {to} and the rest of the cluster's addresses alone"
        )
    };
    match way {
        Way::NoRoute { to, route: Some(route), .. } => Some(on(
            node,
            format!("on {node}, the route `{route}` refuses packets for {to}{}", rules(None)),
            Some(away(to)),
        )),
        Way::NoRoute { to, error, .. } => {
            Some(on(node, format!("{node} has no route to {to}: {error}{}", rules(None)), None))
        }
        Way::ReversePath { from, device } => {
            let cause = format!(
                "{node} drops what comes in by {device} from {from}, since its route back leads elsewhere and `rp_filter` is strict{}{}",
                sysctls::set_by(case, node, "rp_filter", "1"),
                rules(None)
            );
            Some(on(
                node,
                cause,
                Some(format!(
                    "see `ip route get {from}` on {node}, and correct that route; or set `rp_filter` to 2"
                )),
            ))
        }
        Way::Route { to, text, device, table, neighbour } => {
            let is_tunnelled =
                [Backend::Vxlan, Backend::Wireguard].contains(&case.cluster.network.backend);
            let is_ours = device.starts_with(POD_LINK)
                || [VXLAN_DEVICE, WIREGUARD_DEVICE].contains(&device.as_str());
            let is_astray = is_tunnelled && !is_ours && pods().any(|it| it.contains(to));
            let is_member = case.survey.with_departing.nodes.iter().any(|it| it.address == *to);
            let is_singled_out = is_member && text.starts_with(&format!("{to} "));
            if is_astray || is_singled_out || table.is_some() {
                let rules = if table.is_some() { rules(table.as_ref()) } else { String::new() };
                return Some(on(
                    node,
                    format!("on {node}, packets for {to} take the route `{text}`{rules}"),
                    Some(away(to)),
                ));
            }
            let entry = neighbour.as_ref().filter(|_| !is_ours)?;
            Some(on(
                node,
                format!("on {node}, the next hop towards {to} has the neighbour entry `{entry}`"),
                None,
            ))
        }
    }
}

/// Where nothing owned up to it.
fn last_seen<'a>(flow: &Flow, seen: &[Sighting<'a>]) -> Option<Loss<'a>> {
    // The reply's way is the request's, backwards.
    let replies = seen.iter().map(|(node, _, trace)| ("reply", *node, *trace, &trace.reply));
    let requests =
        seen.iter().rev().map(|(node, _, trace)| ("request", *node, *trace, &trace.request));
    let (what, node, trace, stage) = replies
        .chain(requests)
        .find_map(|(what, node, trace, stage)| Some((what, node, trace, stage.as_ref()?)))?;
    let cause = match stage {
        Stage::Entered(device) => {
            format!("the {what} came in by {device} on {node}, and got no further")
        }
        Stage::Routed => format!("the {what} was routed on {node}, and did not leave"),
        Stage::Delivered if what == "reply" => {
            format!("the answer came from the far end, and reached {node}")
        }
        Stage::Delivered => {
            format!("the {what} passed the packet filters of {node}, and no program there took it")
        }
        Stage::Left(device) if device.starts_with(POD_LINK) => {
            format!("the {what} reached the pod's link on {node}")
        }
        Stage::Left(device) => {
            let route = trace.ways.iter().find_map(|way| match way {
                Way::Route { text, device: by, .. } if by == device => {
                    Some(format!(", on the route `{text}`"))
                }
                _ => None,
            });
            let other = seen.iter().find(|(other, watched, _)| {
                *other != node && watched.is_traced && flow.home.is_some()
            });
            let never = other.map(|(other, ..)| {
                format!(", and never reached {other}: it is lost between the two")
            });
            format!(
                "the {what} left {node} by {device}{}{}",
                route.unwrap_or_default(),
                never.unwrap_or_default()
            )
        }
    };
    Some(Loss { node: None, cause, fix: None, is_meant: false })
}
