//! A cluster's status as text.

use ironkeel_core::base::text::{count, list};
use ironkeel_core::model::Role;
use ironkeel_core::report::status::{EtcdStatus, NodeStatus, Status};

use super::table;

/// What runs, and beside it what the file wants if that differs.
fn kubernetes(status: &Status) -> String {
    let wanted = status.wanted_versions.kubernetes;
    match status.versions.kubernetes.zip(status.versions.newest_kubernetes) {
        Some(runs) if runs == (wanted, wanted) => wanted.to_string(),
        Some((oldest, newest)) if oldest == newest => format!("{oldest} (the file has {wanted})"),
        Some((oldest, newest)) => format!("{oldest} to {newest} (the file has {wanted})"),
        None => format!("of an unknown version (the file has {wanted})"),
    }
}

pub fn headline(status: &Status) -> String {
    let kubelets = count(status.nodes.iter().filter(|it| it.roles != [Role::Etcd]).count(), "node");
    let ready =
        match status.nodes.iter().filter(|it| it.ready == Some(true) && it.reachable).count() {
            _ if status.nodes.iter().all(|node| node.ready.is_none()) => {
                format!("{kubelets} of unknown state")
            }
            ready => {
                match status.nodes.iter().filter(|it| it.ready == Some(true)).count() - ready {
                    0 => format!("{ready} of {kubelets} Ready"),
                    unknown => format!("{ready} of {kubelets} Ready and {unknown} unknown"),
                }
            }
        };
    let EtcdStatus { healthy, unknown, members, failures_tolerated, external, .. } = status.etcd;
    let members = count(members, "member");
    let etcd = match (external, &status.etcd.leader, unknown) {
        (true, ..) => "is external".to_owned(),
        (_, None, 0) => format!("has {members} and no quorum"),
        (_, None, _) => format!("gave no answer from {unknown} of {members}"),
        (_, Some(_), _) => {
            let survived = count(failures_tolerated, "more failure");
            let rest = if unknown > 0 {
                format!(", with no answer from {unknown}")
            } else {
                String::new()
            };
            format!("has {healthy} of {members} and survives {survived}{rest}")
        }
    };
    format!("{}: Kubernetes {}, {ready}; etcd {etcd}.", status.name, kubernetes(status))
}

pub fn describe(status: &Status) -> String {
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
    let summary = if status.installed == Some(true) { headline(status) } else { String::new() };
    let backup = status.backup.as_ref().map(|backup| format!("\n{}", backup.line()));
    format!("{}\n{findings}{verdict} {summary}{}", table::render(&rows), backup.unwrap_or_default())
}

fn row(status: &Status, node: &NodeStatus) -> Vec<String> {
    let ailing = [("DOWN", false), ("UNKNOWN", true)].into_iter().filter_map(|(label, unknown)| {
        let those = node.components.iter().filter(|it| !it.healthy && it.unknown == unknown);
        let names = list(those.map(|component| component.name));
        (!names.is_empty()).then(|| format!("{label}: {names}"))
    });
    let ailing = Vec::from_iter(ailing).join("; ");
    let components = match (node.reachable, node.components.len(), ailing.is_empty()) {
        (false, ..) => "UNREACHABLE".to_owned(),
        _ if node.state_lost => "STATE LOST".to_owned(),
        (_, 0, _) => "not installed".to_owned(),
        (_, all, true) => format!("{all} of {all} up"),
        _ => ailing,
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
