//! Metrics, local volumes, the ingress, DNS entries and container runtimes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;

use super::{components, extending};
use crate::config::owned;
use crate::config::report::Report;
use crate::config::types::Config;
use crate::model::addons::Addon;
use crate::model::hosts::{Handler, RUNC_SHIM, Target};
use crate::model::pool::Pool;
use crate::model::values::{self, Parsed, wrong};
use crate::model::workloads::{Ingress, Workloads};
use crate::model::{Cluster, Node, layout};

pub fn workloads(config: &Config, addons: &[Addon], pool: &Pool, report: &mut Report) -> Workloads {
    let local = &config.storage.local;
    let folder =
        report.optional("storage.local.folder", &local.folder, |text| volume_folder(text, config));
    for (section, is_on) in [("storage.local", local.enabled), ("ingress", config.ingress.enabled)]
    {
        if !is_on && report.has(section) && !report.is_written(&format!("{section}.enabled")) {
            report.warning(section, format!("`{section}` is off"), "add `enabled: true`");
        }
    }
    Workloads {
        serves_metrics: config
            .metrics
            .enabled
            .unwrap_or(!addons.iter().any(Addon::is_metrics_server)),
        volume_folder: local.enabled.then(|| folder.unwrap_or(layout::LOCAL_VOLUMES.to_owned())),
        ingress: Some(ingress(config, pool, report)).filter(|_| config.ingress.enabled),
    }
}

fn volume_folder(text: &str, config: &Config) -> Parsed<String> {
    let (path, data) = (extending::free_path(text)?, &config.data_folders);
    let mut emptied = [&data.etcd, &data.containerd, &data.kubelet]
        .into_iter()
        .flatten()
        .map(String::as_str)
        .chain(["/etc", "/run", "/tmp", "/var/log", "/var/tmp"]);
    if let Some(other) = emptied.find(|it| Path::new(&path).starts_with(it)) {
        wrong(
            format!("what is in {other} is emptied by `reset` or by the system"),
            "choose a directory outside it",
        )
    } else if extending::is_system_folder(&path) {
        wrong(format!("{path} is one of the system's directories"), format!("write {path}/volumes"))
    } else {
        Ok(path)
    }
}

fn ingress(config: &Config, pool: &Pool, report: &mut Report) -> Ingress {
    let written = &config.ingress;
    let has_host_ports = written.host_ports.unwrap_or(pool.is_empty());
    let address =
        report.optional("ingress.address", &written.address, |text| match values::address(text)? {
            _ if has_host_ports => wrong(
                "with host ports, the ingress is at its nodes' addresses".to_owned(),
                "list this one in `loadBalancer.addresses`, and leave `hostPorts` out",
            ),
            address if !pool.is_empty() && !pool.contains(address) => {
                wrong(format!("{address} is not among `loadBalancer.addresses`"), "add it there")
            }
            address => Ok(address),
        });
    components::flags(
        "ingress.extraArgs",
        "Traefik",
        &written.extra_args,
        owned::traefik_flag,
        report,
    );
    Ingress {
        has_host_ports,
        address,
        nodes: extending::target("ingress", &[], &written.nodes, config, report).nodes,
        replicas: written.replicas.map(usize::from),
        extra_args: written.extra_args.clone(),
    }
}

/// Each pod of CoreDNS and of the ingress needs a node of its own.
pub fn placement(cluster: &Cluster, report: &mut Report) {
    let most = cluster.nodes.iter().filter(|it| it.has_kubelet()).count();
    if cluster.dns.replicas.is_some_and(|it| it > most) {
        report.error(
            "dns.replicas",
            format!("only {most} of the nodes can run CoreDNS, each one pod"),
            "lower it",
        );
    }
    let Some(ingress) = &cluster.workloads.ingress else { return };
    let nodes = ingress.placement(cluster).nodes;
    if let Some(node) = nodes.iter().find(|it| ingress.hides_api(cluster, it)) {
        report.error(
            "ingress.nodes",
            format!("a host port on {} would hide the API", node.name),
            "name workers, or use `loadBalancer.addresses`",
        );
    } else if nodes.is_empty() {
        report.error(
            "ingress",
            "no node can run the ingress",
            "name some that run pods in `ingress.nodes`",
        );
    } else if ingress.replicas.is_some_and(|it| it > nodes.len()) {
        report.error(
            "ingress.replicas",
            format!("only {} of the nodes can run the ingress, each one pod", nodes.len()),
            "lower it, or name more in `ingress.nodes`",
        );
    }
}

pub fn host_entries(
    written: &BTreeMap<String, Vec<String>>,
    report: &mut Report,
) -> BTreeMap<String, Vec<IpAddr>> {
    let mut entries = BTreeMap::<_, Vec<_>>::new();
    for (written, addresses) in written {
        let (path, name) =
            (format!("dns.hosts.{written}"), written.trim_end_matches('.').to_ascii_lowercase());
        if addresses.is_empty() && !report.was_dropped(&path) {
            report.key_error(&path, format!("{written} has no address"), "give it one");
        }
        if name.starts_with('*') {
            report.key_error(
                &path,
                "a host entry has no wildcards",
                "use CoreDNS's `template` in `dns.plugins`",
            );
        } else if name.split('.').any(|part| values::label(part).is_err()) {
            report.key_error(
                &path,
                format!("`{written}` is not a DNS name"),
                "use letters, digits, `-` and `.`",
            );
        }
        let addresses = report.each(&path, addresses, |text| {
            text.parse::<IpAddr>().or_else(|_| {
                wrong(format!("`{text}` is not an IP address"), "write `NAME: ADDRESS`")
            })
        });
        entries.entry(name).or_default().extend(addresses);
    }
    entries
}

/// CoreDNS judges the rest, but would take a stray brace for the end of Ironkeel's own block.
pub fn snippet(text: &str) -> Parsed<String> {
    let words =
        text.lines().flat_map(|line| line.split_whitespace().take_while(|it| !it.starts_with('#')));
    let mut depths = words.scan(0, |depth, word| {
        *depth += i32::from(word == "{") - i32::from(word == "}");
        Some(*depth)
    });
    match depths.try_fold(0, |_, depth| (depth >= 0).then_some(depth)) {
        Some(0) => Ok(text.trim().to_owned()),
        _ => wrong(
            "the braces of this snippet do not match".to_owned(),
            "close each block that it opens, and no other",
        ),
    }
}

fn own_containerd(key: &str, config: &Config, report: &mut Report) {
    if config.runtime.socket.is_some() && report.has(key) {
        report.key_error(
            key,
            "with `runtime.socket`, Ironkeel runs no containerd",
            "configure your own runtime",
        );
    }
}

pub fn handlers(config: &Config, report: &mut Report) -> Vec<Handler> {
    own_containerd("containerd.runtimes", config, report);
    let mut all: Vec<Handler> = Vec::new();
    for (index, written) in config.containerd.runtimes.iter().enumerate() {
        let entry = format!("containerd.runtimes.{index}");
        let key = |key: &str| format!("{entry}.{key}");
        let name =
            report.required(&key("name"), &written.name, "crun", |text| {
                match values::label(text)? {
                    name if name == "runc" || all.iter().any(|it| it.name == name) => wrong(
                        format!("there is a handler named `{name}` already"),
                        "choose another name",
                    ),
                    name => Ok(name),
                }
            });
        let shim =
            report.optional(&key("type"), &written.r#type, |text| match text.split('.').count() {
                2.. if text.split('.').all(|it| values::label(it).is_ok()) => Ok(text.to_owned()),
                _ => wrong(
                    format!("`{text}` is not the name of a shim"),
                    "write it as in io.containerd.runsc.v1",
                ),
            });
        let (shim, path) = (shim.unwrap_or(RUNC_SHIM.to_owned()), key("binary"));
        let binary = report.optional(&path, &written.binary, values::node_path);
        if shim != RUNC_SHIM && binary.is_some() {
            report.key_error(
                &path,
                format!("`binary` goes only with {RUNC_SHIM}"),
                "remove it; a drop-in can set the shim's options",
            );
        } else if written.r#type.is_none() && written.binary.is_none() {
            report.missing(&path, "/usr/bin/crun");
        }
        let target = extending::target(&entry, &written.roles, &written.nodes, config, report);
        all.extend(name.map(|name| Handler { name, shim, binary, target }));
    }
    all
}

pub fn drop_ins(config: &Config, report: &mut Report) -> Vec<(String, Target)> {
    own_containerd("containerd.dropIns", config, report);
    let entries = config.containerd.drop_ins.iter().enumerate();
    entries
        .filter_map(|(index, written)| {
            let entry = format!("containerd.dropIns.{index}");
            let target = extending::target(&entry, &written.roles, &written.nodes, config, report);
            let source = report.required(
                &format!("{entry}.source"),
                &written.source,
                "files/nvidia.toml",
                values::local_path,
            );
            Some((source?, target))
        })
        .collect()
}

/// So that a RuntimeClass can select the nodes that have its handler.
pub fn label_nodes(handlers: &[Handler], nodes: &mut [Node]) {
    for node in nodes.iter_mut().filter(|it| it.has_kubelet()) {
        let own = Vec::from_iter(
            handlers.iter().filter(|it| it.target.has(node)).filter_map(Handler::label),
        );
        node.labels.extend(own.into_iter().map(|key| (key, "true".to_owned())));
    }
}
