//! Whether pods and namespaces can be made and deleted, as far as the API has a say.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::super::Case;
use super::super::fold::{Faults, Part};
use super::wants::{self, Want};
use super::workloads::{self, Stall};
use crate::base::text::{list, span};
use crate::finding::{Finding, Id};
use crate::model::Role;
use crate::model::unit::Unit;
use crate::services::network::policy::Direction;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ApiWork {
    /// By kind, why the dry run of making one broke down. A policy that says no is not among them.
    pub breakdowns: BTreeMap<String, String>,
    /// Of the webhooks that those errors name, the configurations, as `KIND/NAME`.
    pub webhooks: BTreeSet<String>,
    /// The APIServices that are not available, each with the reason.
    pub unavailable: BTreeMap<String, String>,
    /// The namespaces that have been terminating for long, each with what holds it.
    pub terminating: BTreeMap<String, String>,
    /// For how many seconds a unit's lease has been expired, where it has.
    pub leaderless: BTreeMap<Unit, i64>,
    pub stalls: Vec<Stall>,
    /// The ClusterRoles of the [`super::DUTIES`] that the API refuses.
    pub refused_duties: BTreeSet<String>,
    /// By node, why the API server got no answer from a kubelet that is healthy.
    pub silent_kubelets: BTreeMap<String, String>,
    pub refused_tokens: Vec<super::RefusedToken>,
    /// The NetworkPolicies that shut CoreDNS off.
    pub dns_policies: BTreeMap<Direction, Vec<String>>,
    pub wants: Vec<Want>,
}

impl ApiWork {
    /// What other programs said. Every field is named, so that a new one cannot escape redaction.
    pub fn texts(&mut self) -> impl Iterator<Item = &mut String> {
        let Self {
            breakdowns,
            unavailable,
            terminating,
            silent_kubelets,
            stalls,
            refused_tokens,
            webhooks: _,
            leaderless: _,
            refused_duties: _,
            dns_policies: _,
            // Names of objects, and of containers.
            wants: _,
        } = self;
        let maps = [breakdowns, unavailable, terminating, silent_kubelets];
        (maps.into_iter().flat_map(BTreeMap::values_mut))
            .chain(stalls.iter_mut().map(|it| &mut it.error))
            .chain(refused_tokens.iter_mut().map(|it| &mut it.error))
    }
}

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let all = || case.survey.with_departing.nodes.iter().map(|node| node.name.as_str());
    let work =
        match &case.evidence.work.api {
            None => return,
            Some(Ok(work)) => work,
            Some(Err(why)) => {
                let finding =
                    Finding::error(Id::WorkUnknown, "it is unknown whether the API takes new pods");
                faults
                    .add(finding.cause(why).fix(
                        "see whether the control plane nodes are overloaded, and run this again",
                    ))
                    .follows([Part::Api, Part::Quorum]);
                return;
            }
        };
    for (unit, seconds) in &work.leaderless {
        let elects =
            case.cluster.extra_args.get(unit).and_then(|args| args.get("leader-elect")?.last());
        if elects.is_none_or(|value| value != "false") {
            let controllers = case.survey.with_departing.with_role(Role::Controller);
            let finding = Finding::error(
                Id::NoLeader,
                format!("no {unit} leads, so its work is not done"),
            )
            .cause(format!("its Lease in kube-system expired {} ago", span(*seconds)))
            .fix(format!(
                "`journalctl -u {unit}` on a control plane node says why it cannot take the Lease"
            ));
            faults.add(finding).follows([Part::Quorum, Part::Api]).follows(
                controllers.flat_map(|it| [Part::Unit(&it.name, *unit), Part::Host(&it.name)]),
            );
        }
    }
    for (name, why) in &work.silent_kubelets {
        let message = format!(
            "the API server cannot call the kubelet on {name}, so `kubectl logs` and `exec` fail"
        );
        let servers = case.survey.with_departing.with_role(Role::Controller);
        faults
            .add(Finding::error(Id::KubeletUnreachable, message).on(name).cause(why))
            .follows([Part::KubeletPort(name), Part::Trust(name), Part::Firewall(name)])
            .follows(super::super::services::under_pods(name))
            .follows(
                servers.flat_map(|it| {
                    [Part::Trust(&it.name), Part::Unit(&it.name, Unit::KubeApiserver)]
                }),
            );
    }
    for finding in wants::findings(case.cluster, &work.wants) {
        let controllers = case.survey.with_departing.with_role(Role::Controller);
        let is_of_metrics = finding.id == Id::AutoscalerWaiting;
        faults.add(finding).follows(
            controllers
                .filter(|_| is_of_metrics)
                .map(|it| Part::Unit(&it.name, Unit::IronkeelNode)),
        );
    }
    workloads::judge(case, &work.stalls, faults);
    // The backends of both are pods.
    let below = || all().map(Part::PodNetwork).chain([Part::Quorum]);
    if let Some(why) = work.breakdowns.values().next() {
        let finding = Finding::error(
            Id::AdmissionFails,
            format!("the API cannot make {}", list(work.breakdowns.keys())),
        )
        .cause(why);
        let fix = (!work.webhooks.is_empty()).then(|| {
            format!(
                "bring the webhook's backend up; if it is gone for good, run:\n  kubectl delete {}",
                Vec::from_iter(work.webhooks.iter().cloned()).join(" ")
            )
        });
        faults.add(Finding { fix, ..finding }).follows(below());
    }
    for (name, why) in &work.unavailable {
        let finding = Finding::error(Id::ApiServiceDown, format!("the APIService {name} is not available, so no namespace can be deleted"))
            .cause(why)
            .fix(format!("bring its backend up; if that is gone for good, run:\n  kubectl delete apiservice {name}"));
        faults.add(finding).breaks([Part::Discovery]).follows(below());
    }
    for (name, why) in &work.terminating {
        let finding =
            Finding::warning(Id::NamespaceStuck, format!("the namespace {name} stays terminating"))
                .cause(why);
        faults.add(finding).follows([Part::Discovery]);
    }
}
