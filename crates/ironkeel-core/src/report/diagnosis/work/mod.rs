//! Whether the cluster does its job. `status`, `apply` and `doctor` all go by this evidence.
//!
//! None of it writes to the API. In place of a pod, each node starts a container, and wires up a
//! *stand-in*: a network namespace with a pod's address, from which real packets are sent.

mod access;
mod api;
pub mod flows;
mod network;
mod nodes;
pub mod wants;
mod workloads;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::fold::Faults;
use super::trace::Watched;
use super::{Case, brief};
use crate::model::layout::{self, port};
use crate::model::unit::Unit;
use crate::model::{Backend, Node, Role};
use crate::observed::{Observation, Probe};
use crate::plan::{Survey, host_firewall};
use crate::rules::drop_ins;
pub(super) use access::judge as judge_access;
pub use access::{DUTIES, Duty, RefusedToken};
pub use api::ApiWork;
use flows::Tried;
pub use workloads::{Stage, Stall};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Work {
    pub nodes: BTreeMap<String, Probe<NodeWork>>,
    /// How the start of a container went, by node.
    pub containers: BTreeMap<String, Attempt>,
    pub flows: Vec<Tried>,
    /// What each node saw of the flows that were followed.
    pub watches: BTreeMap<String, Watched>,
    pub api: Option<Probe<ApiWork>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Attempt {
    Worked,
    Failed(String),
    TimedOut(String),
}

/// What a node is asked to set up and find out, before any flow is tried.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkBrief {
    pub stand_ins: Option<StandIns>,
    /// A name that exists nowhere, and that no cache has seen.
    pub outside_name: String,
    /// Its CNI config should be Ironkeel's.
    pub has_own_network: bool,
    /// The runtime with which to start a container.
    pub runc: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StandIns {
    /// One, with a lease in the node's own range.
    Leased(IpNet),
    /// Before an install: two, anywhere in the pod subnet, and something that listens on the host.
    Unleased(IpNet, SocketAddr),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeWork {
    /// None where none was asked for, or the node's range is full of pods.
    pub stand_ins: Vec<IpAddr>,
    /// Why a pod would get no network here.
    pub network_error: Option<String>,
    /// A CNI config that the runtime takes in place of Ironkeel's.
    pub rival_config: Option<String>,
    /// Whether packets can pass from one stand-in to another.
    pub forwards: bool,
    /// The file from which pods get their name servers and search domains.
    pub resolver_file: String,
    /// Whether the host itself gets an answer for an outside name.
    pub resolves: bool,
    /// The name servers of that file that answer the host.
    pub name_servers: Vec<IpAddr>,
    /// Its search domains under which any name has an address.
    pub wildcards: Vec<String>,
    pub host_ports: Vec<HostPort>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostPort {
    /// As `NAMESPACE/NAME`.
    pub pod: String,
    pub port: u16,
    pub leads_to: SocketAddr,
}

/// With `inside`, for the members. Without, for the hosts that are about to join.
pub fn briefs(survey: &Survey, inside: bool, now: i64) -> BTreeMap<String, WorkBrief> {
    let network = &survey.cluster.network;
    let brief = |node: &Node, found: &Observation| {
        let stand_ins = if found.membership.is_some() {
            let range = found.service.as_ref().and_then(|it| it.pod_range);
            range.filter(|_| found.backend() == Some(network.backend)).map(StandIns::Leased)
        } else {
            let port =
                if node.is(Role::Controller) { survey.cluster.api.port } else { port::KUBELET };
            // The same run opens its firewall.
            let is_open = host_firewall::lacking(survey, node, found).is_empty();
            (is_open
                && network.backend != Backend::None
                && found.facts.network_of(node.address).is_some())
            .then(|| StandIns::Unleased(network.pod_subnet, (node.address, port).into()))
        };
        WorkBrief {
            has_own_network: matches!(stand_ins, Some(StandIns::Leased(_))),
            stand_ins,
            outside_name: format!("ironkeel-{now}.example.com"),
            runc: runc(found).filter(|_| found.health(Unit::Containerd).is_ok()),
        }
    };
    let chosen = brief::subjects(survey).into_iter().filter(|(node, found)| {
        node.has_kubelet()
            && (found.membership.is_none() || inside && found.is_enabled(Unit::Kubelet))
    });
    chosen.map(|(node, found)| (node.name.clone(), brief(node, found))).collect()
}

/// Whether every node is a member whose units are healthy and whose files are current.
pub fn seems_idle(survey: &Survey) -> bool {
    let is_sound = |found: &Observation| {
        found.units.keys().all(|unit| !found.is_enabled(*unit) || found.health(*unit).is_ok())
    };
    survey.cluster.nodes.iter().all(|node| survey.intact(node).is_some_and(is_sound))
        && super::compare(survey)
            .values()
            .all(|it| it.missing.is_empty() && it.differing.is_empty())
}

pub fn kubelets_to_call(survey: &Survey) -> Vec<String> {
    let healthy = survey.active().filter(|(node, found)| {
        found.health(Unit::Kubelet).is_ok()
            && survey.view(&node.name).is_some_and(|it| it.error.is_none())
    });
    healthy.map(|(node, _)| node.name.clone()).take(brief::ALL_PAIRS).collect()
}

/// The one that containerd's config names now, which the file may not.
fn runc(found: &Observation) -> Option<String> {
    let config = found.files.get(layout::CONTAINERD_CONFIG)?.text.as_ref()?;
    let config = drop_ins::parse(config).ok()?;
    let (_, handler) = drop_ins::handlers(&config).find(|(name, _)| *name == "runc")?;
    Some(handler["options"]["BinaryName"].as_str()?.to_owned())
}

/// What a host shows by itself, which may be why the cluster's units fail.
pub(super) fn judge_hosts<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    nodes::search_domains(case, faults);
    network::before_install(case, faults);
}

pub(super) fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    nodes::judge(case, faults);
    network::judge(case, faults);
    api::judge(case, faults);
}
