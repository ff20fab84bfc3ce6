//! Whether the cluster's own parts are let do their work, by tokens, RBAC and NetworkPolicies.

use serde::{Deserialize, Serialize};

use super::super::Case;
use super::super::fold::{Faults, Part};
use super::flows::{self, Target};
use crate::base::text::list;
use crate::finding::{Finding, Id, Severity};
use crate::model::unit::Unit;
use crate::model::{Backend, Role};
use crate::services::network::policy::Direction;

/// A request without which pods or Services do not work. A part that is refused it stays healthy by
/// its own account.
pub struct Duty {
    /// The default ClusterRole that grants it, and the binding of the same name.
    pub role: &'static str,
    pub verb: &'static str,
    /// As `GROUP/RESOURCE/SUBRESOURCE`.
    pub target: &'static str,
}

const fn duty(role: &'static str, verb: &'static str, target: &'static str) -> Duty {
    Duty { role, verb, target }
}

pub const DUTIES: [Duty; 15] = [
    duty("system:kube-scheduler", "create", "/pods/binding"),
    duty("system:volume-scheduler", "list", "storage.k8s.io/storageclasses/"),
    duty("system:kube-controller-manager", "create", "/serviceaccounts/token"),
    duty("system:node-proxier", "list", "discovery.k8s.io/endpointslices/"),
    duty("system:controller:deployment-controller", "create", "apps/replicasets/"),
    duty("system:controller:replicaset-controller", "create", "/pods/"),
    duty("system:controller:daemon-set-controller", "create", "/pods/"),
    duty("system:controller:statefulset-controller", "create", "/pods/"),
    duty("system:controller:job-controller", "create", "/pods/"),
    duty(
        "system:controller:endpointslice-controller",
        "create",
        "discovery.k8s.io/endpointslices/",
    ),
    duty("system:controller:namespace-controller", "update", "/namespaces/finalize"),
    duty("system:controller:generic-garbage-collector", "delete", "/pods/"),
    duty("system:controller:node-controller", "patch", "/nodes/"),
    duty("system:controller:service-account-controller", "create", "/serviceaccounts/"),
    duty("system:controller:root-ca-cert-publisher", "create", "/configmaps/"),
];

impl Duty {
    pub fn user(&self) -> String {
        match self.role.strip_prefix("system:controller:") {
            Some(account) => format!("system:serviceaccount:kube-system:{account}"),
            None => format!("system:{}", self.unit()),
        }
    }

    fn unit(&self) -> Unit {
        match self.role {
            "system:kube-scheduler" | "system:volume-scheduler" => Unit::KubeScheduler,
            "system:node-proxier" => Unit::KubeProxy,
            _ => Unit::KubeControllerManager,
        }
    }
}

/// A ServiceAccount token that one API server made, and that one did not accept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefusedToken {
    pub issuer: String,
    pub reviewer: String,
    pub error: String,
}

/// The server that has a part in most refusals is the one that differs.
fn tokens<'a>(refused: &'a [RefusedToken], faults: &mut Faults<'a>) {
    let parties = || refused.iter().flat_map(|it| [it.issuer.as_str(), it.reviewer.as_str()]);
    let Some(odd) = parties().max_by_key(|name| parties().filter(|it| it == name).count()) else {
        return;
    };
    let RefusedToken { issuer, reviewer, error } = &refused[0];
    let message = format!("pods' tokens do not work through the API server on {odd}");
    let finding = Finding::error(Id::TokenRefused, message)
        .cause(format!("{reviewer} refuses a token that {issuer} has just made: {error}"))
        .fix(super::super::files::APPLY);
    let server = |name| [Part::Unit(name, Unit::KubeApiserver), Part::Host(name)];
    faults.add(finding.on(odd)).follows(server(odd)).follows(parties().flat_map(server));
}

pub(in super::super) fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    let Some(Ok(work)) = &case.evidence.work.api else { return };
    tokens(&work.refused_tokens, faults);
    let server = case.cluster.with_role(Role::Controller).next().map_or("", |it| &it.name);
    for duty in DUTIES.iter().filter(|it| work.refused_duties.contains(it.role)) {
        let resource = duty.target.split_once('/').unwrap_or_default().1.trim_end_matches('/');
        let message = format!("RBAC does not let {} {} {resource}", duty.user(), duty.verb);
        let finding = Finding::error(Id::RbacRefuses, message)
            .cause(format!("the ClusterRole {} or its binding is gone, or was changed", duty.role))
            .fix(format!(
                "an API server puts both back as it starts, unless their annotation `autoupdate` is false; \
                 on {server}, run:\n  systemctl restart kube-apiserver"
            ));
        faults.add(finding.on(server)).breaks(case.members().map(|host| host.unit(duty.unit())));
    }
    for (direction, names) in &work.dns_policies {
        let fails = flows::failed(&case.evidence.work.flows).any(|it| match direction {
            Direction::Ingress => matches!(it.flow.target, Target::DnsPod(_)),
            Direction::Egress => matches!(it.flow.target, Target::Forwarder(_)),
        });
        let (message, direction) = match direction {
            Direction::Ingress => ("pods from CoreDNS", "ingress"),
            Direction::Egress => ("CoreDNS from outside DNS servers", "egress"),
        };
        let finding = Finding::warning(Id::DnsIsolated, format!("a NetworkPolicy keeps {message}"))
            .cause(format!(
                "in kube-system, CoreDNS's pods are selected by {}, and no {direction} rule opens UDP 53 beyond that namespace",
                list(names)
            ))
            .fix(format!(
                "add such a rule, or run:\n  kubectl -n kube-system delete networkpolicy {}",
                names.join(" ")
            ));
        // Another network plugin may not enforce it.
        if fails || case.cluster.network.backend != Backend::None {
            let severity = if fails { Severity::Error } else { Severity::Warning };
            faults.add(Finding { severity, ..finding }).breaks([Part::Dns]);
        }
    }
}
