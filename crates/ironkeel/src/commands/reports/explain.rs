//! `explain`: whether the NetworkPolicies let one pod reach another, and which of them decide.

use std::process::ExitCode;

use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::Backend;
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::services::network::policy::{Decision, End, Explanation, Target, explain};
use ironkeel_wire::protocol::request;
use serde_json::{Value, json};

use crate::engine::connect;
use crate::failure::{Failure, Outcome};
use crate::output::Output;
use crate::project::Project;
use crate::remote::fleet::Fleet;

pub async fn run(project: &Project, output: &Output, from: &End, to: &Target) -> Outcome {
    let fleet = Fleet::connect(project).await;
    let world = fleet.observe_hosts().await;
    let survey = Survey::new(Intent::of(&project.cluster), &world);
    let listed = fleet.link(connect::api_host(&survey)?)?.call(request::ReadPolicyObjects).await?;
    let explained = explain(&listed, from, to)
        .map_err(|error| Failure::usage(Finding::error(Id::NoSuchPod, error)))?;
    let is_allowed = explained.iter().any(|it| it.verdict.allows());
    let cluster = &project.cluster;
    let is_stranger = |it: &Explanation| {
        let is_named = cluster.security.pod_callers.iter().any(|range| range.contains(&it.from));
        it.is_from_outside && !is_named && cluster.network.backend != Backend::None
    };
    let connections = Vec::from_iter(explained.iter().map(|it| as_json(it, is_stranger(it))));
    output.result(&json!({"allowed": is_allowed, "connections": connections}), || {
        let blocks = explained.iter().map(|it| as_text(it, from, &to.end));
        let caveat = explained.iter().any(|it| is_stranger(it) && it.verdict.allows()).then(|| {
            format!(
                "That holds only through a Service or a host port. Packets straight to the pod are \
                 dropped, since `firewall.allow` does not name {from}."
            )
        });
        Vec::from_iter(blocks.chain(caveat)).join("\n")
    });
    if cluster.network.backend == Backend::None {
        output.note("That is what the policies say. To enforce them is up to your CNI plugin.");
    }
    Ok(if is_allowed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Its name in JSON, and its policies.
fn parts(decision: &Decision) -> (&'static str, Vec<String>) {
    let (name, policies) = match decision {
        Decision::NotIsolated => ("not-isolated", &[][..]),
        Decision::Exempt => ("exempt", &[][..]),
        Decision::Allowed(policies) => ("allowed", &policies[..]),
        Decision::Denied(policies) => ("denied", &policies[..]),
    };
    (name, policies.iter().map(|policy| policy.title()).collect())
}

fn as_json(it: &Explanation, is_stranger: bool) -> Value {
    let end = |decision| {
        let (decision, policies) = parts(decision);
        json!({"decision": decision, "policies": policies})
    };
    json!({
        "from": it.from,
        "to": it.to,
        "protocol": it.protocol.to_string(),
        "port": it.ports.start(),
        "endPort": it.ports.end(),
        "allowed": it.verdict.allows(),
        "onlyThroughServices": is_stranger,
        "egress": end(&it.verdict.egress),
        "ingress": end(&it.verdict.ingress),
    })
}

fn as_text(it: &Explanation, from: &End, to: &End) -> String {
    let why = |decision: &Decision| match (decision, list(parts(decision).1)) {
        (Decision::NotIsolated, _) => "no policy isolates it".to_owned(),
        (Decision::Exempt, _) => "a pod's own node, and the pod itself, always reach it".to_owned(),
        (Decision::Allowed(_), policies) => format!("allowed by {policies}"),
        (Decision::Denied(_), policies) => format!("isolated by {policies}, and no rule matches"),
    };
    let ports = match (*it.ports.start(), *it.ports.end()) {
        (1, u16::MAX) => "any port".to_owned(),
        (first, last) if first == last => format!("port {first}"),
        (first, last) => format!("ports {first} to {last}"),
    };
    format!(
        "{}: {} to {}, {} {ports}\n  egress from {from}: {}\n  ingress to {to}: {}",
        if it.verdict.allows() { "Allowed" } else { "Denied" },
        it.from,
        it.to,
        it.protocol,
        why(&it.verdict.egress),
        why(&it.verdict.ingress),
    )
}
