//! Pods that are not made, placed, started or stopped, in the words of the part that gave up on them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::super::Case;
use super::super::fold::{Faults, Part};
use super::super::services::under_pods;
use crate::base::text::{count, list};
use crate::finding::{Finding, Id, Severity};
use crate::model::{Node, Taint};
use crate::observed::kube::NodeView;
use crate::observed::pods::Cordon;

/// Kubernetes and cloud providers set taints of these kinds for a fault, and people set others by design.
const FAULT_TAINTS: [&str; 2] = ["node.kubernetes.io/", "node.cloudprovider.kubernetes.io/"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    pub stage: Stage,
    /// Of the pod, or of the ReplicaSet that lacks one.
    pub title: String,
    pub node: Option<String>,
    /// Pods that share it are made from one template.
    pub owner: String,
    pub error: String,
}

/// What does not get done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    Sandbox,
    Stop,
    Create,
    Schedule,
    Volume,
    Container,
}

impl Stage {
    /// By the reason of a warning Event.
    pub fn of(reason: &str) -> Option<Self> {
        Some(match reason {
            "FailedCreate" => Self::Create,
            "FailedScheduling" => Self::Schedule,
            "FailedMount" | "FailedAttachVolume" => Self::Volume,
            "FailedCreatePodSandBox" | "FailedCreatePodContainer" => Self::Sandbox,
            "Failed" | "InspectFailed" | "ErrImageNeverPull" => Self::Container,
            "FailedKillPod" => Self::Stop,
            _ => return None,
        })
    }
}

pub fn judge<'a>(case: &Case<'a>, stalls: &'a [Stall], faults: &mut Faults<'a>) {
    closed_nodes(case, faults);
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for stall in stalls {
        let node = stall.node.as_deref().filter(|_| stall.stage <= Stage::Stop);
        groups.entry((stall.stage, node)).or_default().push(stall);
    }
    for ((stage, node), group) in groups {
        let nodes = BTreeSet::from_iter(group.iter().filter_map(|it| it.node.as_deref()));
        let (pods, hosts) = (count(group.len(), "pod"), list(&nodes));
        let message = match stage {
            Stage::Sandbox => format!("{hosts} cannot make a sandbox for {pods}"),
            Stage::Stop => format!("{hosts} cannot stop {pods}"),
            Stage::Create => format!("{} cannot make pods", count(group.len(), "ReplicaSet")),
            Stage::Schedule => format!("{pods} cannot be scheduled"),
            Stage::Volume => format!("the volumes of {pods} on {hosts} cannot be mounted"),
            Stage::Container => format!("the containers of {pods} on {hosts} cannot start"),
        };
        let cause = format!("{}: {}", group[0].title, group[0].error);
        let Some(node) = node else {
            // These may well be the workload's own fault, so they make no error of a warning.
            faults.add(Finding::warning(Id::PodsWaiting, message).cause(cause));
            continue;
        };
        // One workload may ask for what no node can give. Several point at the node.
        let workloads = BTreeSet::from_iter(group.iter().map(|it| &it.owner)).len();
        let severity = if workloads > 1 { Severity::Error } else { Severity::Warning };
        let finding = Finding::warning(Id::PodsStuck, message).cause(cause).on(node);
        faults.add(Finding { severity, ..finding }).follows(under_pods(node));
    }
}

/// Nodes that the file means to take pods, and that take none.
fn closed_nodes<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let is_meant = |node: &&Node| {
        !node.maintenance && !crate::render::shape(node).taints.iter().any(Taint::repels)
    };
    let meant = case.cluster.nodes.iter().filter(is_meant);
    let meant =
        Vec::from_iter(meant.filter_map(|it| Some((&it.name, case.survey.view(&it.name)?))));
    let is_tainted = |view: &NodeView| view.shape.taints.iter().any(Taint::repels);
    let none_is_open = meant.iter().all(|(_, view)| is_tainted(view) || view.cordon.is_some());
    for (name, view) in meant {
        // Kubernetes lifts these by itself, a moment after their condition has passed.
        let is_passing = |key: &str| {
            ["not-ready", "unreachable", "-pressure", "unschedulable"]
                .iter()
                .any(|it| key.ends_with(it))
        };
        let counts = |taint: &&Taint| {
            !is_passing(&taint.key)
                && (none_is_open || FAULT_TAINTS.iter().any(|it| taint.key.starts_with(it)))
        };
        let (why, command) = match view.shape.taints.iter().filter(|it| it.repels()).find(counts) {
            _ if view.cordon == Some(Cordon::Foreign) => {
                ("somebody has cordoned it".to_owned(), format!("uncordon {name}"))
            }
            Some(taint) => (
                format!("it has the taint {taint}, which is not in the cluster's file"),
                format!("taint node {name} {}:{}-", taint.key, taint.effect),
            ),
            None => continue,
        };
        let rest = if none_is_open { ", and no other node does" } else { "" };
        let finding = Finding::warning(Id::NodeClosed, format!("{name} takes no new pods{rest}"))
            .cause(why)
            .fix(format!("unless that is meant, run:\n  kubectl {command}"));
        faults.add(finding.on(name)).follows([Part::Host(name), Part::Ready(name)]);
    }
}
