//! What users add to the nodes, and what they put in the place of Ironkeel's own parts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::path::Path;

use crate::config::report::Report;
use crate::config::site;
use crate::config::types::Config;
use crate::model::hosts::{Extra, Target};
use crate::model::security::PodSecurity;
use crate::model::unit::{ROOT, Unit};
use crate::model::values::{self, Parsed, wrong};
use crate::model::{Backend, Node, Role, layout};

/// A path that neither Ironkeel nor the kernel has a claim on.
pub fn free_path(text: &str) -> Parsed<String> {
    let path = values::node_path(text)?;
    let folders = layout::WRITTEN.iter().filter(|folder| **folder != layout::UNITS);
    let folders =
        folders.chain(&["/etc/ironkeel", "/proc", "/sys", "/dev"]).map(|it| (*it).to_owned());
    let mut taken = folders.chain(Unit::ALL.map(|unit| unit.path() + ".d"));
    if layout::is_fixed(&path)
        || path == layout::CNI_FILE
        || taken.any(|folder| Path::new(&path).starts_with(folder))
    {
        return wrong(
            format!("{path} is Ironkeel's or the kernel's"),
            "choose another path; a component's flags go in its `extraArgs`",
        );
    }
    let mut ours = layout::WRITTEN
        .iter()
        .chain(layout::PUBLIC_FILES)
        .chain(&[layout::CNI_FILE, layout::CNI_BIN]);
    if ours.any(|ours| Path::new(ours).starts_with(&path)) {
        return wrong(
            format!("{path} is a directory that the system and Ironkeel use"),
            "name something of its own inside it",
        );
    }
    Ok(path)
}

/// The folders of every host that [`free_path`] does not know.
const SYSTEM_FOLDERS: &str = "/etc/cron.d /etc/default /etc/modprobe.d /etc/security /etc/ssh /etc/ssl \
    /etc/sudoers.d /etc/udev /usr/bin /usr/lib /usr/local /usr/local/bin /usr/local/sbin /usr/sbin \
    /usr/share /var/cache /var/tmp";
const TOP_FOLDERS: &str = "/bin /boot /home /lib /lib64 /media /mnt /root /sbin /srv /tmp /usr";

pub fn is_system_folder(path: &str) -> bool {
    SYSTEM_FOLDERS.split(' ').chain(TOP_FOLDERS.split(' ')).any(|folder| folder == path)
}

fn file_path(text: &str) -> Parsed<String> {
    let path = free_path(text)?;
    if text.ends_with('/') || is_system_folder(&path) {
        return wrong(
            format!("{text} is a directory"),
            format!("add the file's name, as in {path}/NAME"),
        );
    }
    Ok(path)
}

fn mode(text: &str) -> Parsed<u32> {
    match u32::from_str_radix(text.trim_start_matches("0o"), 8) {
        Ok(mode @ ..=0o777) => Ok(mode),
        _ => wrong(format!("`{text}` is not a mode"), "write three octal digits, as in 0644"),
    }
}

fn unit_path(source: &str) -> Parsed<String> {
    let path = format!("{}/{}", layout::UNITS, source.rsplit('/').next().unwrap_or(source));
    match layout::unit_at(&path) {
        Some(_) => free_path(&path),
        None => wrong(
            format!("`{source}` is not named as a unit is"),
            "end its name in .service, .timer or the like",
        ),
    }
}

pub fn extras(config: &Config, nodes: &[Node], report: &mut Report) -> Vec<Extra> {
    let mut all = Vec::new();
    for (index, file) in config.files.iter().enumerate() {
        let key = |key: &str| format!("files.{index}.{key}");
        let extra = Extra {
            path: report
                .required(&key("path"), &file.path, "/etc/motd", file_path)
                .unwrap_or_default(),
            source: report
                .required(&key("source"), &file.source, "files/motd", values::local_path)
                .unwrap_or_default(),
            mode: report.optional(&key("mode"), &file.mode, mode).unwrap_or(0o644),
            owner: report
                .optional(&key("owner"), &file.owner, values::account)
                .unwrap_or(ROOT.to_owned()),
            target: target(&format!("files.{index}"), &file.roles, &file.nodes, config, report),
        };
        add(extra, &format!("files.{index}"), nodes, &mut all, report);
    }
    for (index, unit) in config.units.iter().enumerate() {
        let path = report.required(
            &format!("units.{index}.source"),
            &unit.source,
            "units/tune.service",
            unit_path,
        );
        let extra = Extra {
            path: path.unwrap_or_default(),
            source: unit.source.clone().unwrap_or_default(),
            mode: 0o644,
            owner: ROOT.to_owned(),
            target: target(&format!("units.{index}"), &unit.roles, &unit.nodes, config, report),
        };
        add(extra, &format!("units.{index}"), nodes, &mut all, report);
    }
    all
}

pub fn target(
    entry: &str,
    roles: &[Role],
    nodes: &[String],
    config: &Config,
    report: &mut Report,
) -> Target {
    report.each(&format!("{entry}.nodes"), nodes, |name| {
        match config.nodes.iter().any(|node| node.name.as_deref() == Some(name)) {
            true => Ok(()),
            false => wrong(format!("there is no node named `{name}`"), "name one of `nodes`"),
        }
    });
    Target { roles: roles.to_vec(), nodes: nodes.to_vec() }
}

fn add(extra: Extra, entry: &str, nodes: &[Node], all: &mut Vec<Extra>, report: &mut Report) {
    // A file cannot be another's folder either.
    let collides = |other: &Extra| {
        let (own, other) = (Path::new(&extra.path), Path::new(&other.path));
        !extra.path.is_empty() && (own.starts_with(other) || other.starts_with(own))
    };
    let gets_both = |node: &&Node| {
        extra.target.has(node) && all.iter().any(|other| collides(other) && other.target.has(node))
    };
    if let Some(node) = nodes.iter().find(gets_both) {
        report.error(
            entry,
            format!("{} would get two files at {}", node.name, extra.path),
            "narrow their `roles` or `nodes`",
        );
    }
    all.extend((!extra.path.is_empty()).then_some(extra));
}

pub fn stub_zones(config: &Config, report: &mut Report) -> BTreeMap<String, Vec<SocketAddr>> {
    let own = config.network.dns_domain.as_deref().unwrap_or("cluster.local");
    let mut zones = BTreeMap::new();
    for (written, servers) in &config.dns.stub_zones {
        let path = format!("dns.stubZones.{written}");
        if servers.is_empty() && !report.was_dropped(&path) {
            report.key_error(&path, format!("{written} has no server"), "list their addresses");
        }
        let servers = report.each(&path, servers, values::name_server);
        match values::name(&written.trim_end_matches('.').to_ascii_lowercase()) {
            Ok(zone) if zone == own => {
                report.key_error(&path, format!("{zone} is the cluster's own domain"), "remove it")
            }
            Ok(zone) => drop(zones.insert(zone, servers)),
            Err((message, hint)) => report.key_error(&path, message, hint),
        }
    }
    zones
}

pub fn socket(text: &str) -> Parsed<String> {
    match values::node_path(text.trim_start_matches("unix://"))? {
        // /var/run is a link to /run.
        path if path.strip_prefix("/var") == Some(layout::CONTAINERD_SOCKET) => {
            Ok(layout::CONTAINERD_SOCKET.to_owned())
        }
        path => Ok(path),
    }
}

pub fn data_folders(written: &site::DataFolders, report: &mut Report) -> BTreeMap<String, String> {
    let mut folders = BTreeMap::<String, String>::new();
    for (key, text, usual) in [
        ("dataFolders.etcd", &written.etcd, layout::ETCD_DATA),
        ("dataFolders.containerd", &written.containerd, layout::CONTAINERD_DATA),
        ("dataFolders.kubelet", &written.kubelet, layout::KUBELET_DATA),
    ] {
        let Some(folder) = report.optional(key, text, free_path) else { continue };
        if folders.values().any(|other| {
            Path::new(other).starts_with(&folder) || Path::new(&folder).starts_with(other)
        }) {
            report.error(
                key,
                format!("{folder} holds another program's data too"),
                "give each a directory of its own",
            );
        }
        folders.insert(usual.to_owned(), folder);
    }
    folders
}

pub fn pod_security(written: &site::PodSecurity, report: &mut Report) -> Option<PodSecurity> {
    let exempt = report.each("kubernetes.podSecurity.exempt", &written.exempt, values::label);
    let enforce = written.enforce.unwrap_or_default();
    report.has("kubernetes.podSecurity").then(|| PodSecurity {
        enforce,
        warn: written.warn.unwrap_or(enforce),
        exempt: exempt.into_iter().chain(["kube-system".to_owned()]).collect(),
    })
}

pub fn skipped_units(config: &Config, report: &mut Report) -> BTreeSet<Unit> {
    let no_proxy = config.kubernetes.kube_proxy.enabled == Some(false);
    if no_proxy && config.network.backend != Some(Backend::None) {
        report.error(
            "kubernetes.kubeProxy.enabled",
            "the built-in pod network has no Services without kube-proxy",
            "set `network.backend: none`, and add a CNI plugin that takes its place",
        );
    }
    let skipped =
        [(Unit::KubeProxy, no_proxy), (Unit::Containerd, config.runtime.socket.is_some())];
    skipped.into_iter().filter(|(_, skips)| *skips).map(|(unit, _)| unit).collect()
}
