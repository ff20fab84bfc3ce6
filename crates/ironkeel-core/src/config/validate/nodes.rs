//! The nodes: identity, roles, labels, taints and SSH settings.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use crate::base::text::count;
use crate::config::report::Report;
use crate::config::types::{self, Config};
use crate::model::{Node, Role, SecretSource, Ssh, values};
use crate::rules::quorum;

/// An address, and where it was written.
pub struct Placed {
    pub path: String,
    pub name: String,
    pub address: IpAddr,
}

pub fn nodes(config: &Config, report: &mut Report) -> (Vec<Node>, Vec<Placed>) {
    let shared = ssh("ssh", &config.ssh, &Ssh::default(), report);
    if config.ssh.host.is_some() && config.nodes.len() > 1 {
        report.error(
            "ssh.host",
            "this would send every node to one host",
            "set `ssh.host` on each node instead",
        );
    }
    let stacked = !report.is_written("etcd.external")
        && config.nodes.iter().all(|node| !node.roles.contains(&Role::Etcd));
    let skips = super::extending::skipped_units(config, report);
    let (mut nodes, mut placed) = (Vec::new(), Vec::new());
    let (mut names, mut addresses) = (BTreeSet::new(), BTreeMap::new());

    let mut owners = BTreeMap::new();
    for (index, written) in config.nodes.iter().enumerate() {
        let path = |key: &str| format!("nodes.{index}.{key}");
        let called = written.name.clone().unwrap_or_else(|| format!("node {}", index + 1));
        let name = report.required(&path("name"), &written.name, "cp1", values::name);
        if name.as_ref().is_some_and(|name| !names.insert(name.clone())) {
            report.error(
                &path("name"),
                format!("two nodes are named `{called}`"),
                "give each its own name",
            );
        }
        let address =
            report.required(&path("address"), &written.address, "203.0.113.11", values::address);
        let second_address =
            report.optional(&path("secondAddress"), &written.second_address, values::address);
        for (key, address) in [("address", address), ("secondAddress", second_address)] {
            let Some(address) = address else { continue };
            if let Some(first) = addresses.insert(address, called.clone()) {
                report.error(
                    &path(key),
                    format!("{first} and {called} both have the address {address}"),
                    "give each its own address",
                );
            }
            placed.push(Placed { path: path(key), name: called.clone(), address });
        }
        let macs = report.each(&path("mac"), &written.mac, values::mac);
        for mac in &macs {
            if let Some(first) = owners.insert(mac.clone(), index).filter(|first| *first != index) {
                let name = |index: usize| config.nodes[index].name.as_deref().unwrap_or("a node");
                report.error(
                    &path("mac"),
                    format!("{} and {} both have the MAC address {mac}", name(first), name(index)),
                    "give each its own",
                );
            }
        }
        let roles = roles(&path("roles"), &written.roles, stacked, report);
        let labels = labels(&path("labels"), &written.labels, report);
        let taints: BTreeSet<_> =
            report.each(&path("taints"), &written.taints, values::taint).into_iter().collect();
        if taints.iter().map(|taint| (&taint.key, &taint.effect)).collect::<BTreeSet<_>>().len()
            < taints.len()
        {
            report.error(
                &path("taints"),
                "two taints have the same key and effect",
                "keep one of them",
            );
        }
        let only_etcd =
            roles == BTreeSet::from([Role::Etcd]) && !report.was_dropped(&path("roles"));
        if only_etcd && !(labels.is_empty() && taints.is_empty()) {
            report.error(
                &path("roles"),
                "a node that runs only etcd is not a Kubernetes Node",
                "remove its labels and taints",
            );
        }
        let mut ssh = ssh(&path("ssh"), &written.ssh, &shared, report);
        if let Some((name, address)) = name.zip(address) {
            if ssh.host.is_empty() {
                ssh.host = address.to_string();
            }
            nodes.push(Node {
                name,
                address,
                second_address,
                skips: skips.clone(),
                roles,
                labels,
                taints,
                macs,
                maintenance: written.maintenance,
                ssh,
            });
        }
    }
    shape(config, stacked, report);
    (nodes, placed)
}

fn roles(path: &str, written: &[Role], stacked: bool, report: &mut Report) -> BTreeSet<Role> {
    let mut roles: BTreeSet<Role> = written.iter().copied().collect();
    if roles.is_empty() {
        report.missing(path, "[worker]");
    }
    if roles == BTreeSet::from([Role::Etcd, Role::Worker]) && !report.was_dropped(path) {
        report.error(
            path,
            "a worker must not hold etcd's keys and data",
            "drop one of the two roles, or make the node a control plane node too",
        );
    }
    if stacked && roles.contains(&Role::Controller) {
        roles.insert(Role::Etcd);
    }
    roles
}

fn labels(
    path: &str,
    written: &BTreeMap<String, String>,
    report: &mut Report,
) -> BTreeMap<String, String> {
    for (key, value) in written {
        let path = format!("{path}.{key}");
        if let Err((message, hint)) = values::label_key(key) {
            report.key_error(&path, message, hint);
        }
        report.value(&path, values::label_value(value));
    }
    written.clone()
}

pub fn required_secret(
    path: &str,
    written: &types::Secret,
    example: &str,
    report: &mut Report,
) -> Option<SecretSource> {
    if written.file.is_none() && written.env.is_none() {
        report.missing(path, example);
    }
    secret(path, written, report)
}

pub fn secret(path: &str, written: &types::Secret, report: &mut Report) -> Option<SecretSource> {
    if written.file.is_some() && written.env.is_some() {
        report.error(path, "a secret has both `file` and `env`", "keep one of them");
    }
    let file = report.optional(&format!("{path}.file"), &written.file, values::local_path);
    let env = report.optional(&format!("{path}.env"), &written.env, values::filled);
    file.map(SecretSource::File).or(env.map(SecretSource::Env))
}

fn ssh(path: &str, written: &types::Ssh, base: &Ssh, report: &mut Report) -> Ssh {
    let password = secret(&format!("{path}.sudoPassword"), &written.sudo_password, report);
    for (key, text) in [("key", &written.key), ("configFile", &written.config_file)] {
        report.optional(&format!("{path}.{key}"), text, values::local_path);
    }
    let jump_path = format!("{path}.jump");
    let jump = report.each(&jump_path, &written.jump, values::ssh_word);
    Ssh {
        host: report
            .optional(&format!("{path}.host"), &written.host, values::ssh_host)
            .unwrap_or(base.host.clone()),
        user: report
            .optional(&format!("{path}.user"), &written.user, values::ssh_word)
            .or(base.user.clone()),
        port: written.port.or(base.port),
        key: written.key.clone().or(base.key.clone()),
        // An empty list is how one node does without the others' jump hosts.
        jump: if report.is_written(&jump_path) { jump } else { base.jump.clone() },
        config_file: written.config_file.clone().or(base.config_file.clone()),
        sudo_password: password.or(base.sudo_password.clone()),
    }
}

/// The counts of each role, where no role is in doubt.
fn shape(config: &Config, stacked: bool, report: &mut Report) {
    if config.nodes.is_empty() {
        return report
            .missing("nodes", "[{name: cp1, address: 203.0.113.11, roles: [controller, worker]}]");
    }
    let in_doubt = |(index, node): (usize, &types::Node)| {
        node.roles.is_empty() || report.was_dropped(&format!("nodes.{index}.roles"))
    };
    if report.was_dropped("nodes") || config.nodes.iter().enumerate().any(in_doubt) {
        return;
    }
    let having = |role| config.nodes.iter().filter(|node| node.roles.contains(&role)).count();
    if having(Role::Controller) == 0 {
        return report.error(
            "nodes",
            "no node is a control plane node",
            "give one, three or five nodes the role `controller`",
        );
    }
    if having(Role::Worker) == 0 {
        report.warning(
            "nodes",
            "no node is a worker, so ordinary pods will not run",
            "add a worker, or give a control plane node the role `worker` too",
        );
    }
    let members = having(if stacked { Role::Controller } else { Role::Etcd });
    if members == 1 && having(Role::Controller) > 1 {
        let message =
            "etcd has one member, so the loss of that node stops every control plane node";
        report.warning("nodes", message, "give the role `etcd` to three nodes, or to none");
    } else if members > 0 && members % 2 == 0 {
        let message = format!(
            "{members} etcd members survive {}, no more than {} would",
            count(quorum::tolerated(members), "failure"),
            members - 1
        );
        report.warning("nodes", message, format!("use {} or {}", members - 1, members + 1));
    }
}
