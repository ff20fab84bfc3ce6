//! `status`: every node and component, and what is down.

use std::process::ExitCode;

use ironkeel_core::finding::{count, list};
use ironkeel_core::plan::{Intent, Survey};
use ironkeel_core::status::{self, EtcdStatus, NodeStatus, Status};

use crate::failure::Outcome;
use crate::fleet::Fleet;
use crate::output::{Output, table};
use crate::project::Project;

pub async fn run(project: &Project, output: &Output) -> Outcome {
    let mut fleet = Fleet::connect(project).await;
    let hosts = fleet.meet_members().await;
    let world = fleet.with_api(hosts).await;
    let mut status = status::assess(&Survey::new(Intent::of(&project.cluster), &world));
    status.findings.extend(crate::addons::ailing(&fleet, &world).await);
    output.result(&status, || describe(&status));
    Ok(if status.healthy { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub fn headline(status: &Status) -> String {
    let kubelets =
        status.nodes.iter().filter(|node| node.roles != [ironkeel_core::model::Role::Etcd]).count();
    let ready =
        status.nodes.iter().filter(|node| node.ready == Some(true) && node.reachable).count();
    let EtcdStatus { healthy, members, failures_tolerated, external, .. } = status.etcd;
    let etcd = if external {
        "is external".to_owned()
    } else {
        format!(
            "has {healthy} of {} and survives {}",
            count(members, "member"),
            count(failures_tolerated, "more failure")
        )
    };
    format!(
        "{}: Kubernetes {}, {ready} of {} Ready; etcd {etcd}.",
        status.name,
        status.versions.kubernetes,
        count(kubelets, "node")
    )
}

fn describe(status: &Status) -> String {
    let mut rows = vec![table::heading(&[
        "NODE",
        "ADDRESS",
        "ROLES",
        "READY",
        "VERSION",
        "COMPONENTS",
        "HOLDS",
    ])];
    rows.extend(status.nodes.iter().map(|node| row(status, node)));
    let findings: String = status.findings.iter().map(|finding| format!("{finding}\n")).collect();
    let verdict = if status.healthy { "Healthy." } else { "NOT healthy." };
    let summary = if status.installed { headline(status) } else { String::new() };
    let backup = status.backup.as_ref().map(|backup| format!("\n{}", backup.line()));
    format!("{}\n{findings}{verdict} {summary}{}", table::render(&rows), backup.unwrap_or_default())
}

fn row(status: &Status, node: &NodeStatus) -> Vec<String> {
    let down: Vec<_> = node
        .components
        .iter()
        .filter(|component| !component.healthy)
        .map(|component| component.name)
        .collect();
    let components = match (node.reachable, node.components.len(), down.is_empty()) {
        (false, ..) => "UNREACHABLE".to_owned(),
        (_, 0, _) => "not installed".to_owned(),
        (_, all, true) => format!("{all} of {all} up"),
        _ => format!("DOWN: {}", list(down)),
    };
    let leader =
        (status.etcd.leader.as_ref() == Some(&node.name)).then(|| "etcd leader".to_owned());
    let vip = status
        .vip
        .as_ref()
        .filter(|vip| vip.holders.contains(&node.name))
        .map(|vip| vip.address.to_string());
    let ready = match node.ready {
        // The API goes on saying Ready for most of a minute after a node has died.
        Some(true) if !node.reachable => "?",
        Some(true) => "yes",
        Some(false) => "no",
        None => "-",
    };
    vec![
        node.name.clone(),
        node.address.to_string(),
        list(&node.roles).replace(' ', ""),
        match node.cordon {
            _ if node.maintenance => format!("{ready},maintenance"),
            Some(_) => format!("{ready},cordoned"),
            None => ready.to_owned(),
        },
        node.kubelet_version.map_or("-".to_owned(), |version| version.to_string()),
        components,
        list(leader.into_iter().chain(vip)),
    ]
}
