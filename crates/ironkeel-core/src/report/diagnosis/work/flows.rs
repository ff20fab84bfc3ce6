//! The flows that show whether pods, Services, host ports and DNS work.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::super::brief::{ALL_PAIRS, NEIGHBOURS};
use super::super::evidence::{Path, Port};
use super::{NodeWork, StandIns, WorkBrief};
use crate::model::Role;
use crate::model::unit::Unit;
use crate::observed::Probe;
use crate::plan::Survey;

/// A stand-in answers here, by TCP and by UDP.
pub const STAND_IN_PORT: u16 = 8181;
const DNS: u16 = 53;

/// Packets from a node or its stand-in to one address, and their answers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Flow {
    pub from: String,
    /// The address of the stand-in that sends. With none, the host itself does.
    pub from_pod: Option<IpAddr>,
    pub to: SocketAddr,
    /// The node that has that address, if one has.
    pub home: Option<String>,
    pub target: Target,
    pub knock: Knock,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Target {
    StandIn,
    /// By its name.
    DnsPod(String),
    /// One of the node's own ports, for a pod.
    Host,
    Service,
    /// These two by the pod's name. The second tells whether the pod itself answers.
    HostPort(String),
    BehindHostPort(String),
    /// For a name outside the cluster: CoreDNS's pod of this name, and a name server of the host.
    Forwarder(String),
    NameServer,
    /// The end of a [`Path`].
    Node,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Knock {
    Connect,
    /// A small datagram, and one of the pod's full MTU.
    Echo,
    /// One that nobody answers.
    Datagram,
    /// A query for a name that must have an address.
    Resolve(String),
    /// A query that may as well be answered with "no such name".
    Ask(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    Answered,
    /// Only the small datagram came back, and not that of this size.
    SmallOnly(u32),
    /// The far end answered, with this refusal.
    Refused(String),
    Lost(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tried {
    pub flow: Flow,
    pub outcome: Outcome,
    /// The source port by which it was followed.
    pub port: Option<u16>,
}

impl Flow {
    pub fn along(path: &Path) -> Self {
        Self {
            from: path.from.clone(),
            from_pod: None,
            to: path.address,
            home: Some(path.to.clone()),
            target: Target::Node,
            knock: if matches!(path.port(), Port::Tcp(_)) {
                Knock::Connect
            } else {
                Knock::Datagram
            },
        }
    }

    /// The nodes that its packets pass.
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.from.as_str())
            .chain(self.home.as_deref().filter(|it| *it != self.from))
    }
}

/// Those that failed and say something of the cluster. A host port does only if its pod answers.
pub fn failed(all: &[Tried]) -> impl Iterator<Item = &Tried> {
    let answers = |pod: &String| {
        let behind = Target::BehindHostPort(pod.clone());
        all.iter().all(|it| it.flow.target != behind || it.outcome == Outcome::Answered)
    };
    all.iter().filter(move |it| match &it.flow.target {
        _ if it.outcome == Outcome::Answered => false,
        Target::BehindHostPort(_) => false,
        Target::HostPort(pod) => answers(pod),
        _ => true,
    })
}

/// Their number grows in step with that of the nodes.
pub fn to_try(
    survey: &Survey,
    briefs: &BTreeMap<String, WorkBrief>,
    nodes: &BTreeMap<String, Probe<NodeWork>>,
) -> Vec<Flow> {
    let (cluster, mut flows) = (survey.cluster, Vec::new());
    let ready = nodes.iter().filter_map(|(name, work)| Some((name.as_str(), work.as_ref().ok()?)));
    let is_member = |name: &str| survey.world.seen(name).is_some_and(|it| it.membership.is_some());
    let (members, newcomers): (Vec<_>, Vec<_>) = ready.partition(|(name, _)| is_member(name));
    let flow = |from: &str, from_pod, to: (IpAddr, u16), home: Option<&str>, target, knock| Flow {
        from: from.to_owned(),
        from_pod,
        to: to.into(),
        home: home.map(str::to_owned),
        target,
        knock,
    };
    for (name, work) in newcomers {
        let (&[one, other], Some(StandIns::Unleased(_, host))) =
            (&work.stand_ins[..], &briefs[name].stand_ins)
        else {
            continue;
        };
        let local = |from, to, target, knock| flow(name, from, to, Some(name), target, knock);
        flows.push(local(None, (one, STAND_IN_PORT), Target::StandIn, Knock::Connect));
        flows.push(local(Some(one), (host.ip(), host.port()), Target::Host, Knock::Connect));
        for knock in [Knock::Connect, Knock::Echo].into_iter().filter(|_| work.forwards) {
            flows.push(local(Some(one), (other, STAND_IN_PORT), Target::StandIn, knock));
        }
    }
    let dns_pods =
        survey.world.api.iter().flat_map(|api| &api.dns_pods).filter(|it| it.error.is_none());
    let dns_pods = Vec::from_iter(dns_pods.filter_map(|pod| {
        Some((&pod.name, pod.address.as_ref()?.parse::<IpAddr>().ok()?, pod.node.as_deref()?))
    }));
    let servers = survey.with_departing.with_role(Role::Controller);
    let servers =
        Vec::from_iter(servers.filter(|it| survey.world.is_healthy(&it.name, Unit::KubeApiserver)));
    let resolve =
        || Knock::Resolve(format!("kubernetes.default.svc.{}", cluster.network.dns_domain));
    let reach = if members.len() <= ALL_PAIRS { members.len() } else { NEIGHBOURS + 1 };
    for (place, (name, work)) in members.iter().copied().enumerate() {
        let Some(node) = survey.with_departing.node(name) else { continue };
        let (pod, next) =
            (work.stand_ins.first().copied(), |step| members[(place + step) % members.len()]);
        let mut add =
            |from, to, home, target, knock| flows.push(flow(name, from, to, home, target, knock));
        // A network plugin may serve Services to pods alone.
        let has_services = node.runs(Unit::KubeProxy);
        for from in std::iter::once(None).chain(pod.map(Some)) {
            for (title, address, home) in &dns_pods {
                add(
                    from,
                    (*address, DNS),
                    Some(*home),
                    Target::DnsPod((*title).clone()),
                    resolve(),
                );
            }
            if has_services && !dns_pods.is_empty() {
                add(from, (cluster.dns_address(), DNS), None, Target::Service, resolve());
            }
        }
        let outside = || Knock::Ask(briefs[name].outside_name.clone());
        for (title, address, _) in
            dns_pods.iter().filter(|(.., home)| *home == name && work.resolves)
        {
            add(None, (*address, DNS), Some(name), Target::Forwarder((*title).clone()), outside());
        }
        if let Some(own) = pod {
            add(None, (own, STAND_IN_PORT), Some(name), Target::StandIn, Knock::Connect);
            for (other, theirs) in (1..reach).map(next) {
                for (address, knock) in theirs
                    .stand_ins
                    .iter()
                    .flat_map(|it| [(*it, Knock::Connect), (*it, Knock::Echo)])
                {
                    add(pod, (address, STAND_IN_PORT), Some(other), Target::StandIn, knock);
                }
            }
            for server in &servers {
                add(
                    pod,
                    (server.address, cluster.api.port),
                    Some(&server.name),
                    Target::Host,
                    Knock::Connect,
                );
            }
            if has_services && !servers.is_empty() {
                add(
                    pod,
                    (cluster.network.api_address(), 443),
                    None,
                    Target::Service,
                    Knock::Connect,
                );
            }
            if let Some(server) = work.name_servers.iter().find(|it| it.is_ipv4() == own.is_ipv4())
            {
                add(pod, (*server, DNS), None, Target::NameServer, outside());
            }
        }
        for port in &work.host_ports {
            let (title, behind) = (|| port.pod.clone(), (port.leads_to.ip(), port.leads_to.port()));
            flows.push(flow(
                name,
                None,
                behind,
                Some(name),
                Target::BehindHostPort(title()),
                Knock::Connect,
            ));
            flows.push(flow(
                next(1).0,
                None,
                (node.address, port.port),
                Some(name),
                Target::HostPort(title()),
                Knock::Connect,
            ));
        }
    }
    flows
}
