//! The site's own servers, as the nodes that use them find them, and what the add-ons leave undone.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::fold::{Faults, Part};
use super::{Case, brief};
use crate::base::text::list;
use crate::finding::{Finding, Id, Severity};
use crate::model::unit::Unit;
use crate::model::user_files::FileKind;
use crate::model::{Backend, Node, Role};
use crate::observed::Observation;
use crate::plan::Survey;

/// How many nodes try each registry and the proxy.
const SAMPLE: usize = 3;
/// Parts of the names of the DaemonSets that enforce network policies.
const ENFORCERS: [&str; 9] = [
    "calico",
    "canal",
    "cilium",
    "antrea",
    "kube-router",
    "ovn",
    "weave",
    "network-polic",
    "netpol",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EndpointKind {
    Etcd,
    Issuer,
    Proxy,
    /// For the images of this host.
    Registry(String),
    /// The user's own, at the path of its socket.
    Runtime,
}

/// A server for one node to try.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EndpointProbe {
    #[serde(rename = "errand")]
    pub kind: EndpointKind,
    pub url: String,
    /// In PEM.
    pub roots: String,
    /// The host's own roots count too.
    pub system_roots: bool,
    /// The variable that names it, and its URL.
    pub proxy: Option<(String, String)>,
    /// For etcd before an install: it must hold no cluster yet.
    pub must_be_empty: bool,
}

/// How far a call got.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProbeStage {
    Dns,
    Tcp,
    Tls,
    Authentication,
    Answer,
    /// It works, and is somebody else's.
    Taken,
}

impl fmt::Display for ProbeStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Dns => "DNS fails",
            Self::Tcp => "TCP fails",
            Self::Tls => "TLS fails",
            Self::Authentication => "authentication fails",
            Self::Answer => "its answer is wrong",
            Self::Taken => "it holds another Kubernetes cluster",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProbeResult {
    pub node: String,
    #[serde(rename = "errand")]
    pub kind: EndpointKind,
    pub url: String,
    pub failure: Option<(ProbeStage, String)>,
}

/// Present if the cluster has a NetworkPolicy.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policies {
    /// One of them, as `NAMESPACE/NAME`.
    pub example: String,
    pub daemon_sets: Vec<String>,
}

/// Each with the node that makes it.
pub fn calls(survey: &Survey) -> Vec<(String, EndpointProbe)> {
    let (cluster, subjects, mut calls) = (survey.cluster, brief::subjects(survey), Vec::new());
    let call = |kind, url: &String, roots: String, (node, found): (&Node, &Observation)| {
        let route = cluster
            .outbound
            .proxy
            .as_ref()
            .filter(|_| kind != EndpointKind::Etcd && kind != EndpointKind::Proxy)
            .and_then(|proxy| {
                proxy.route(
                    url,
                    &proxy.exceptions(
                        survey.cluster,
                        node,
                        &found.facts.addresses,
                        kind == EndpointKind::Issuer,
                    ),
                )
            });
        let proxy = route.map(|(variable, url)| (variable.to_owned(), url.clone()));
        EndpointProbe {
            kind,
            url: url.clone(),
            roots,
            system_roots: true,
            proxy,
            must_be_empty: false,
        }
    };
    let own = |path: &String| cluster.user_files.text(FileKind::Certificates, path).to_owned();
    for host in subjects.iter().copied().filter(|(node, _)| node.is(Role::Controller)) {
        let mut add = |call| calls.push((host.0.name.clone(), call));
        for (etcd, url) in cluster
            .external_etcd
            .iter()
            .flat_map(|etcd| etcd.endpoints.iter().map(move |url| (etcd, url)))
        {
            let must_be_empty = survey.record.is_none() && survey.cluster_id.is_none();
            add(EndpointProbe {
                system_roots: false,
                must_be_empty,
                ..call(EndpointKind::Etcd, url, own(&etcd.ca), host)
            });
        }
        if let Some(oidc) = &cluster.security.oidc {
            let roots = oidc.ca.as_ref().map_or(cluster.trust(None), own);
            add(EndpointProbe {
                system_roots: oidc.ca.is_none(),
                ..call(EndpointKind::Issuer, &oidc.issuer, roots, host)
            });
        }
    }
    for host in subjects.iter().copied().filter(|(node, _)| node.runs(Unit::Kubelet)) {
        // One of the user's units may be what starts it.
        let may_come =
            cluster.hosts.extras.iter().any(|it| {
                it.target.has(host.0) && it.path.starts_with(crate::model::layout::UNITS)
            });
        if let Some(socket) = cluster.hosts.runtime_socket.as_ref().filter(|_| !may_come) {
            calls.push((
                host.0.name.clone(),
                call(EndpointKind::Runtime, socket, String::new(), host),
            ));
        }
    }
    let mut pullers =
        Vec::from_iter(subjects.iter().copied().filter(|(node, _)| node.runs(Unit::Containerd)));
    // A newcomer's way out is the least proved, and a worker's the most needed.
    pullers.sort_by_key(|(node, found)| (found.membership.is_some(), !node.is(Role::Worker)));
    for host in pullers.into_iter().take(SAMPLE) {
        let mut add = |call| calls.push((host.0.name.clone(), call));
        cluster
            .outbound
            .proxy
            .iter()
            .for_each(|proxy| add(call(EndpointKind::Proxy, &proxy.https, String::new(), host)));
        for registry in &cluster.outbound.registries {
            // With mirrors, the registry itself may well be out of reach.
            for url in registry.sources().iter().take(registry.mirrors.len().max(1)) {
                add(call(
                    EndpointKind::Registry(registry.host.clone()),
                    url,
                    cluster.trust(registry.ca.as_ref()),
                    host,
                ));
            }
        }
    }
    calls
}

fn fix(kind: &EndpointKind, stage: ProbeStage) -> String {
    let (address, trust, login) = match kind {
        EndpointKind::Etcd => {
            ("`etcd.external.endpoints`", "`etcd.external.ca`", "`etcd.external.cert` and its key")
        }
        EndpointKind::Runtime => return "start it, or correct `runtime.socket`".to_owned(),
        EndpointKind::Issuer => ("`oidc.issuer`", "`oidc.ca`", "`proxy.username` and its password"),
        EndpointKind::Proxy => ("`proxy`", "`trustedCAs`", "`proxy.username` and its password"),
        EndpointKind::Registry(_) => (
            "its entry in `registries`",
            "its `ca`, or `trustedCAs`",
            "the name and password that the cause speaks of",
        ),
    };
    match stage {
        ProbeStage::Dns => format!("correct the name in {address}, or the node's DNS servers"),
        ProbeStage::Tcp => format!("check that it runs, the port in {address}, and the firewalls on the way"),
        ProbeStage::Tls => format!("correct {trust}, or the names and dates in the server's certificate"),
        ProbeStage::Authentication => format!("correct {login}, or what the server accepts"),
        ProbeStage::Answer => format!("check {address}, and the server's own log"),
        ProbeStage::Taken => "use an empty etcd; for the cluster that it holds, `ironkeel restore` brings back the keys".to_owned(),
    }
}

/// Only etcd and a runtime can make an error of it: the cluster must be mendable while the others are down.
pub(super) fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let visits = &case.evidence.visits;
    let stage_of = |visit: &ProbeResult| visit.failure.as_ref().map(|(stage, _)| *stage);
    for (index, visit) in visits.iter().enumerate() {
        let Some((stage, why)) = &visit.failure else { continue };
        let is_alike =
            |other: &&ProbeResult| other.url == visit.url && stage_of(other) == Some(*stage);
        if visits[..index].iter().any(|other| is_alike(&other)) {
            continue;
        }
        let nodes = Vec::from_iter(visits.iter().filter(is_alike).map(|other| other.node.as_str()));
        let (id, what) = match (&visit.kind, stage) {
            (EndpointKind::Etcd, ProbeStage::Dns) => (Id::ExternalEtcdDns, "etcd"),
            (EndpointKind::Etcd, ProbeStage::Tcp) => (Id::ExternalEtcdTcp, "etcd"),
            (EndpointKind::Etcd, ProbeStage::Tls) => (Id::ExternalEtcdTls, "etcd"),
            (EndpointKind::Etcd, ProbeStage::Authentication) => {
                (Id::ExternalEtcdAuthentication, "etcd")
            }
            (EndpointKind::Etcd, ProbeStage::Answer) => (Id::ExternalEtcdUnhealthy, "etcd"),
            (EndpointKind::Etcd, ProbeStage::Taken) => (Id::ExternalEtcdTaken, "etcd"),
            (EndpointKind::Issuer, _) => (Id::IssuerUnusable, "the identity provider"),
            (EndpointKind::Runtime, _) => (Id::RuntimeUnusable, "the container runtime"),
            (EndpointKind::Proxy, _) => (Id::ProxyUnusable, "the proxy"),
            (EndpointKind::Registry(_), _) => (Id::RegistryUnusable, "the registry"),
        };
        let has_etcd = |node: &&str| {
            visits
                .iter()
                .any(|it| it.kind == EndpointKind::Etcd && it.node == *node && it.failure.is_none())
        };
        let is_fatal = visit.kind == EndpointKind::Etcd && !nodes.iter().all(has_etcd);
        let is_runtime = visit.kind == EndpointKind::Runtime;
        let how = if is_runtime { String::new() } else { format!(": {stage}") };
        let finding =
            Finding::error(id, format!("{} cannot use {what} at {}{how}", list(&nodes), visit.url));
        let severity = if is_fatal || is_runtime { Severity::Error } else { Severity::Warning };
        let fault = faults.add(Finding {
            severity,
            ..finding.on(&visit.node).cause(why).fix(fix(&visit.kind, *stage))
        });
        fault
            .breaks(is_fatal.then_some(Part::Quorum))
            .breaks((visit.kind == EndpointKind::Proxy).then_some(Part::Proxy));
        fault
            .follows((visit.kind != EndpointKind::Etcd && !is_runtime).then_some(Part::Proxy))
            .others
            .extend(nodes);
    }
}

pub(super) fn judge_inside<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for finding in &case.evidence.addons {
        faults.add(finding.clone());
    }
    let is_enforcer = |name: &String| ENFORCERS.iter().any(|part| name.contains(part));
    let policies = case.evidence.policies.as_ref();
    if let Some(policies) = policies.filter(|it| !it.daemon_sets.iter().any(is_enforcer))
        && case.cluster.network.backend == Backend::None
    {
        let cause = "no DaemonSet is of a plugin that is known to enforce them";
        let message = format!("nothing enforces network policies, such as {}", policies.example);
        let fix = "add an enforcer such as kube-network-policies, or use a CNI plugin that is one";
        faults.add(Finding::warning(Id::PoliciesUnenforced, message).cause(cause).fix(fix));
    }
}
