//! The cluster's health: expected beside actual.

pub(super) mod backend;
mod etcd;
mod load_balancers;
mod node_service;
mod versions;
mod workloads;

use std::net::IpAddr;

use serde::Serialize;

use super::lifetime;
use crate::base::text::{list, span};
use crate::base::version::{Version, Versions};
use crate::finding::{Finding, Id, Severity};
use crate::model::unit::Unit;
use crate::model::{Backend, Cluster, Node, Role};
use crate::observed::kube::{ApiView, NodeView};
use crate::observed::pods::Cordon;
use crate::observed::{Activity, Observation};
use crate::plan::membership::copies;
use crate::plan::{Standing, Survey, absence, dns_problem, stale_objects};
pub use etcd::EtcdStatus;
pub use versions::Running;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub name: String,
    pub healthy: bool,
    /// Whether any host belongs to the cluster. Unknown if none that answered does, and some did not answer.
    pub installed: Option<bool>,
    pub versions: Running,
    /// As the file has them.
    pub wanted_versions: Versions,
    pub nodes: Vec<NodeStatus>,
    pub etcd: EtcdStatus,
    pub vip: Option<VipStatus>,
    #[serde(flatten, serialize_with = "lifetime::BackupStatus::fields")]
    pub backup: Option<lifetime::BackupStatus>,
    pub findings: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeStatus {
    pub name: String,
    pub address: IpAddr,
    pub roles: Vec<Role>,
    pub reachable: bool,
    /// Its units were not looked at, since it has lost its state.
    #[serde(skip)]
    pub state_lost: bool,
    pub healthy: bool,
    /// The Node's condition. Absent if it has none, or the API did not answer.
    pub ready: Option<bool>,
    /// Why it takes no new pods, if it is cordoned.
    pub cordon: Option<Cordon>,
    pub maintenance: bool,
    pub kubelet_version: Option<Version>,
    /// Empty if the node did not answer.
    pub components: Vec<Component>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Component {
    pub name: Unit,
    pub healthy: bool,
    /// Its health check timed out, so it is known neither as healthy nor as down.
    pub unknown: bool,
    pub error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct VipStatus {
    pub address: IpAddr,
    pub holders: Vec<String>,
}

impl Status {
    /// Puts those of a diagnosis first.
    pub fn add_errors(&mut self, errors: Vec<Finding>) {
        self.healthy &= errors.is_empty();
        for node in &mut self.nodes {
            node.healthy &= errors.iter().all(|error| error.node.as_ref() != Some(&node.name));
        }
        self.findings.splice(0..0, errors);
    }
}

pub fn assess(survey: &Survey) -> Status {
    let (cluster, world) = (survey.cluster, survey.world);
    let installed = survey.cluster_id.is_some();
    let now = lifetime::now(survey);
    let mut findings = lifetime::findings(survey, now);
    let nodes = cluster.nodes.iter().map(|node| assess_node(survey, node, &mut findings)).collect();
    let vip = cluster.api.vip.map(|address| {
        let holding = survey.seen().filter(|(_, found)| found.facts.network_of(address).is_some());
        VipStatus { address, holders: holding.map(|(node, _)| node.name.clone()).collect() }
    });
    findings.extend(
        survey
            .with_departing
            .nodes
            .iter()
            .filter(|node| survey.standing(node) == Standing::Stray)
            .filter_map(|node| absence(survey, node)),
    );
    findings.extend(copies::findings(survey));
    findings.extend(backend::finding(survey));
    findings.extend(crate::plan::membership::adoption::unfinished(survey));
    let etcd = etcd::assess(survey, &mut findings);
    let versions = versions::assess(survey, &mut findings);
    match &world.api {
        Ok(api) => {
            let missing = stale_objects(survey).into_iter().filter(|(_, diff)| diff.is_none());
            findings.extend(missing.map(|(title, _)| missing_object(&title)));
            findings.extend(assess_dns(survey, api));
            findings.extend(load_balancers::findings(survey, api));
            findings.extend(workloads::findings(survey, api));
        }
        // It serves, and no controller has the keys to ask it, which is reported above.
        Err(_) if is_unasked(survey) => {}
        Err(error) => findings
            .push(Finding::error(Id::ApiDown, "the Kubernetes API does not answer").cause(error)),
    }
    if let Some(VipStatus { address, holders }) =
        vip.as_ref().filter(|vip| vip.holders.len() != 1 && world.api.is_ok())
        && survey.applied_vip().is_some()
    {
        let who = if holders.is_empty() {
            "no control plane node that answered".to_owned()
        } else {
            format!("each of {}", list(holders))
        };
        findings.push(Finding::error(Id::VipHolder, format!("the VIP {address} is held by {who}")));
    }
    if !installed {
        findings
            .retain(|finding| finding.node.as_ref().is_some_and(|name| world.seen(name).is_none()));
        if findings.len() < cluster.nodes.len() {
            findings.push(survey.not_installed());
        }
    }
    let is_blank =
        |host: &Result<Observation, _>| host.as_ref().is_ok_and(|it| !it.facts.state_lost);
    let healthy = findings.iter().all(|finding| finding.severity != Severity::Error);
    Status {
        name: cluster.name.clone(),
        healthy,
        installed: (installed || world.hosts.values().all(is_blank)).then_some(installed),
        versions,
        wanted_versions: survey.versions,
        nodes,
        etcd,
        vip,
        backup: lifetime::backup_status(survey, now),
        findings,
    }
}

/// Whether every API server that is ready lacks the keyring or the record, which a call needs.
fn is_unasked(survey: &Survey) -> bool {
    let ready = survey.world.all_seen().filter(|(_, it)| it.health(Unit::KubeApiserver).is_ok());
    let able = Vec::from_iter(ready.map(|(_, it)| it.keyring.is_some() && it.record.is_some()));
    !able.is_empty() && !able.contains(&true)
}

pub fn unanswered(node: &str, unit: Unit) -> Finding {
    let message = format!("{unit} on {node} runs, and its health is unknown");
    let fix = format!(
        "see whether {node} is overloaded, and run this again; `journalctl -u {unit}` there may say more"
    );
    Finding::error(Id::UnitUnanswered, message).on(node).fix(fix)
}

pub fn missing_object(title: &str) -> Finding {
    Finding::error(
        Id::ObjectMissing,
        format!("{title}, which the cluster needs, is gone from the API"),
    )
    .fix("run `ironkeel apply`")
}

pub fn missing_node(name: &str) -> Finding {
    let why = "its pods need addresses from the new Node's range";
    Finding::error(Id::NodeMissing, format!("the Node {name} is gone from the API"))
        .on(name)
        .cause("somebody deleted it, and only Ironkeel registers Nodes")
        .fix(format!("make it again, and reboot it, since {why}; run:\n  ironkeel apply\n  ironkeel node reboot {name}"))
}

/// For a member whose address in the file is not the recorded one. It is an error once the host has lost that.
pub fn moved(survey: &Survey, node: &Node, found: &Observation) -> Option<Finding> {
    let (name, was) = (&node.name, survey.member(node)?.address);
    let message =
        format!("{name} is at {} in the file, and the cluster still has it at {was}", node.address);
    let finding = match found.facts.network_of(was) {
        _ if was == node.address || found.facts.network_of(node.address).is_none() => return None,
        Some(_) => Finding::warning(Id::AddressChanged, message),
        None => Finding::error(Id::AddressChanged, message)
            .cause(format!("the host no longer has {was}")),
    };
    Some(finding.on(name).fix("run:\n  ironkeel apply"))
}

fn assess_node(survey: &Survey, node: &Node, findings: &mut Vec<Finding>) -> NodeStatus {
    let name = &node.name;
    let before = findings.len();
    let api = survey.world.api.as_ref().ok().filter(|_| node.has_kubelet());
    let view = api.and_then(|api| api.nodes.get(name));
    let kubelet_version = view.and_then(|view| view.kubelet_version.parse().ok());
    let mut components = Vec::new();
    match survey.world.hosts.get(name) {
        None => {}
        Some(Err(finding)) => findings.push(finding.clone()),
        Some(Ok(_)) if matches!(survey.standing(node), Standing::Lost(_)) => {
            findings.extend(absence(survey, node))
        }
        Some(Ok(found))
            if found.cluster_id().is_none() || found.cluster_id() != survey.cluster_id =>
        {
            findings.push(
                Finding::error(Id::NotJoined, format!("{name} is not part of this cluster"))
                    .on(name)
                    .fix("see `ironkeel plan`"),
            );
        }
        Some(Ok(found)) => {
            findings.extend(moved(survey, node, found));
            if api.is_some() && view.is_none() && found.is_enabled(Unit::Kubelet) {
                findings.push(missing_node(name));
            }
            let explained = findings[before..].iter().any(|it| it.severity == Severity::Error);
            for unit in node.units() {
                let (error, unknown) = (found.health(unit).err(), found.is_unanswered(unit));
                // Under a space alarm etcd runs, and only looks down. The alarm has its own finding.
                let is_full = survey.etcd.is_none() && found.is_out_of_space(unit);
                findings.extend(error.iter().filter(|_| !is_full && !explained).map(|error| {
                    if unknown {
                        return unanswered(name, unit).cause(error);
                    }
                    let is_stopped =
                        found.units.get(&unit).is_none_or(|it| it.activity == Activity::Stopped);
                    let fix = if is_stopped {
                        "run `ironkeel apply`"
                    } else {
                        "`ironkeel doctor` looks for the cause"
                    };
                    Finding::error(Id::UnitDown, format!("{unit} on {name} is down"))
                        .on(name)
                        .cause(error)
                        .fix(fix)
                }));
                components.push(Component { name: unit, healthy: error.is_none(), unknown, error });
            }
            findings.extend(node_service::findings(name, found).into_iter().filter(|_| !explained));
            findings.extend(expiry(name, found));
            findings.extend(crate::plan::checks::fitness::failed_extras(name, found));
            if found.facts.wants_reboot {
                findings.push(reboot_waiting(survey.cluster, node));
            }
        }
    }
    if api.is_some() && findings[before..].iter().all(|finding| finding.severity != Severity::Error)
    {
        let error =
            view.map_or(Some("it has no Node object".to_owned()), |view| view.error.clone());
        findings.extend(error.map(|error| {
            Finding::error(Id::NotReady, format!("{name} is not Ready")).on(name).cause(error)
        }));
    }
    if let Some(actual) = kubelet_version.filter(|actual| *actual != survey.versions.kubernetes) {
        let message = format!(
            "{name} runs Kubernetes {actual}, and the file says {}",
            survey.versions.kubernetes
        );
        findings.push(
            Finding::warning(Id::VersionDiffers, message).on(name).fix("see `ironkeel plan`"),
        );
    }
    let cordon = match view.and_then(|view| view.cordon) {
        Some(Cordon::Change) => Some((
            "a run that is under way or was killed",
            "run that command again, or `ironkeel apply`, which uncordons it".to_owned(),
        )),
        Some(Cordon::Drain) => Some((
            "`node drain`",
            format!("run `ironkeel node uncordon {name}` when it is ready for pods"),
        )),
        Some(Cordon::Shutdown) => Some(("`shutdown`", "run `ironkeel start`".to_owned())),
        _ => None,
    };
    if let Some((by, fix)) = cordon {
        // `shutdown` leaves no node for the pods to run on.
        let is_shut_down = view.is_some_and(|it| it.cordon == Some(Cordon::Shutdown));
        let report = if is_shut_down { Finding::error } else { Finding::warning };
        findings
            .push(report(Id::Cordoned, format!("{name} is cordoned by {by}")).on(name).fix(fix));
    }
    findings.extend(
        survey.world.seen(name).and_then(|it| it.patch.as_ref()?.unfinished(name, &it.boot_id)),
    );
    let healthy = components.iter().all(|component| component.healthy)
        && findings[before..].iter().all(|finding| finding.severity != Severity::Error);
    if node.maintenance {
        findings[before..].iter_mut().for_each(|finding| finding.severity = Severity::Warning);
    }
    NodeStatus {
        name: name.clone(),
        // The file may hold a change that is not applied yet.
        address: survey.member(node).map_or(node.address, |member| member.address),
        roles: survey
            .member(node)
            .map_or(&node.roles, |member| &member.roles)
            .iter()
            .copied()
            .collect(),
        state_lost: survey.world.seen(name).is_some_and(|found| found.facts.state_lost),
        reachable: survey.world.seen(name).is_some(),
        healthy,
        ready: view.map(|view| view.error.is_none()),
        cordon: view.and_then(|view| view.cordon),
        maintenance: node.maintenance,
        kubelet_version,
        components,
    }
}

fn expiry(name: &str, found: &Observation) -> Option<Finding> {
    let (leaf, held) = found.certs.iter().min_by_key(|(_, held)| held.info.not_after)?;
    let left = held.info.not_after - found.facts.now;

    let finding = match left {
        ..0 => Finding::error(
            Id::CertificateExpired,
            format!("{} on {name} has expired", leaf.cert_path()),
        ),
        _ if held.info.is_overdue(found.facts.now) => Finding::warning(
            Id::CertificateExpiring,
            format!("{} on {name} expires in {}", leaf.cert_path(), span(left)),
        ),
        _ => return None,
    };
    Some(finding.on(name).fix("run `ironkeel apply`, which renews it"))
}

fn assess_dns(survey: &Survey, api: &ApiView) -> Option<Finding> {
    let all_ready = api.nodes.values().all(NodeView::takes_pods);
    // Without a pod network, the Nodes that are not Ready already say so.
    if survey.cluster.network.backend == Backend::None && !all_ready {
        return None;
    }
    dns_problem(api, all_ready)
        .map(|(error, _)| Finding::error(Id::DnsDegraded, "CoreDNS is not fully up").cause(error))
}

/// The warning for a node whose OS wants a reboot.
pub fn reboot_waiting(cluster: &Cluster, node: &Node) -> Finding {
    let name = &node.name;
    let now = format!("run:\n  ironkeel node reboot {name}");
    let fix = match cluster.reboots {
        Some(_) if node.has_kubelet() => format!("wait for its turn, or {now}"),
        _ => now,
    };
    Finding::warning(Id::RebootWaiting, format!("{name} waits for a reboot"))
        .on(name)
        .cause("its OS has installed an update that takes effect only then")
        .fix(fix)
}
