//! What one host runs with, and why it cannot be adopted.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use super::flags;
use crate::base::json::items;
use crate::base::text::list;
use crate::base::{digest, version, yaml};
use crate::config::owned;
use crate::finding::Finding;
use crate::model::cert::{Authority, San};
use crate::model::layout::{self, port};
use crate::model::unit::Unit;
use crate::model::values;
use crate::observed::kubeadm::{Component, Former, Host};
use crate::rules::adoption::blocking;

const THEN: &str = "then run `ironkeel adopt` again";

pub fn former(host: &Host) -> Former {
    let mut units =
        BTreeMap::from_iter(host.components.iter().map(|(unit, it)| (*unit, it.version)));
    units.extend(units.contains_key(&Unit::Kubelet).then_some((Unit::KubeProxy, None)));
    let mut objections =
        Vec::from_iter(host.components.iter().flat_map(|(unit, it)| component(*unit, it)));
    objections.extend([api_server(host), etcd(host), kubelet(host)].concat());
    objections.extend(host.linked_folders.iter().map(|(folder, target)| {
        blocking(
            format!("{folder} is a symbolic link, and systemd gives no unit such a directory"),
            format!("while its program is stopped, put a directory there and add `{target} {folder} none bind 0 0` to /etc/fstab; mount that, and {THEN}"),
        )
    }));
    Former {
        units,
        settings: settings(host),
        digest: digest_of(host),
        signing: host.signing.clone(),
        expiry: host.expiry.clone(),
        calls_other_members: host.etcd_names.contains(&San::Ip(Ipv4Addr::LOCALHOST.into()))
            && host.flag(Unit::KubeApiserver, "etcd-servers").is_some_and(|it| it.contains(',')),
        lost: Vec::new(),
        objections,
    }
}

fn digest_of(host: &Host) -> String {
    let parts = host.components.values().map(|it| {
        let files = Vec::from_iter(it.files.values().map(|file| file.text.expose()));
        serde_json::json!([it.flags, it.extras, files])
    });
    digest::of(serde_json::json!([Vec::from_iter(parts), host.kubelet_config]).to_string())
}

fn runtime(host: &Host) -> Option<String> {
    host.components.get(&Unit::Kubelet)?;
    let socket = host.kubelet("container-runtime-endpoint", "containerRuntimeEndpoint");
    let socket = socket.unwrap_or(layout::CONTAINERD_SOCKET).trim_start_matches("unix://");
    Some(
        if socket.ends_with(layout::CONTAINERD_SOCKET) {
            layout::CONTAINERD_SOCKET
        } else {
            socket
        }
        .to_owned(),
    )
}

fn settings(host: &Host) -> BTreeMap<String, String> {
    let flag = |unit, name| host.flag(unit, name).map(str::to_owned);
    let version = |unit| Some(host.components.get(&unit)?.version?.to_string());
    let peer = host
        .flag(Unit::Etcd, "initial-advertise-peer-urls")
        .and_then(|it| values::endpoint(it, 0).ok());
    let settings = [
        ("adopt.clusterCA", host.authorities.get(&Authority::ClusterCa).cloned()),
        ("kubernetes.version", version(Unit::KubeApiserver)),
        ("etcd.version", version(Unit::Etcd)),
        ("api.port", flag(Unit::KubeApiserver, "secure-port")),
        ("network.podSubnet", flag(Unit::KubeControllerManager, "cluster-cidr")),
        ("network.serviceSubnet", flag(Unit::KubeApiserver, "service-cluster-ip-range")),
        ("network.dnsDomain", host.kubelet("cluster-domain", "clusterDomain").map(str::to_owned)),
        ("runtime.socket", runtime(host)),
        (
            "address",
            flag(Unit::KubeApiserver, "advertise-address").or(peer.map(|it| it.0.to_string())),
        ),
    ];
    settings
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value.filter(|it| !it.is_empty())?)))
        .collect()
}

fn component(unit: Unit, component: &Component) -> Vec<Finding> {
    let place = component.manifest.clone().unwrap_or(unit.service());
    let mut all = Vec::new();
    let judged = component.version.map(|it| match unit {
        Unit::Etcd => values::version(&it.to_string(), version::OLDEST_ETCD),
        _ => values::kubernetes_version(&it.to_string()),
    });
    match judged {
        None => all.push(blocking(
            format!("the version of {unit} cannot be told"),
            format!("give the image in {place} a tag with its version; {THEN}"),
        )),
        Some(Err((message, hint))) if unit != Unit::Kubelet => all.push(
            blocking(
                format!("{unit} is out of Ironkeel's range: {message}"),
                format!("upgrade it with kubeadm, or use an Ironkeel that knows it; {THEN}"),
            )
            .cause(hint.text),
        ),
        Some(_) => {}
    }
    all.extend(component.host_aliases.iter().map(|line| {
        blocking(
            format!("{unit} has `hostAliases`, and as a unit it reads only /etc/hosts"),
            format!("add the line `{line}` to /etc/hosts; {THEN}"),
        )
    }));
    for (name, values) in flags::changed(unit, component) {
        if let Some(why) = owned::flag(unit, name).filter(|_| !flags::is_translated(unit, name)) {
            let message =
                format!("{unit} has `--{name}={}`, and Ironkeel sets that itself", list(values));
            let how = match name.as_str() {
                "data-dir" => {
                    format!("mount that directory at {}, and name that", layout::ETCD_DATA)
                }
                "root-dir" => {
                    format!("mount that directory at {}, and name that", layout::KUBELET_DATA)
                }
                _ => "give it kubeadm's default".to_owned(),
            };
            all.push(blocking(message, format!("{how} in {place}; {THEN}")).cause(why));
        }
    }
    all
}

fn api_server(host: &Host) -> Vec<Finding> {
    let mut all = Vec::new();
    let named = |unit, flag| {
        let component = host.components.get(&unit)?;
        yaml::documents(component.files.get(component.flag(flag)?)?.text.expose()).ok()?.pop()
    };
    if host.providers.iter().any(|it| it == "kms") {
        let fix = format!(
            "put a local provider such as secretbox first, write everything again with `kubectl get secrets -A -o json | kubectl replace -f -`, and remove the KMS provider; {THEN}"
        );
        all.push(
            blocking("the API server encrypts with a KMS provider", fix)
                .cause("Ironkeel's backups and rotations need the keys themselves"),
        );
    }
    if host.flag(Unit::KubeApiserver, "authorization-config").is_some() {
        let config = named(Unit::KubeApiserver, "authorization-config").unwrap_or_default();
        let kinds = list(items(&config["authorizers"]).filter_map(|it| it["type"].as_str()));
        if kinds != "Node, RBAC" {
            all.push(blocking(
                format!("the API server's authorizers are [{kinds}]"),
                format!("make them Node and RBAC alone; {THEN}"),
            ));
        }
    }
    if host.flag(Unit::KubeScheduler, "config").is_some() {
        let config = named(Unit::KubeScheduler, "config").unwrap_or_default();
        if config["clientConnection"]["kubeconfig"] != layout::SCHEDULER_KUBECONFIG {
            all.push(blocking(
                "the scheduler's config names a kubeconfig of its own",
                format!(
                    "set its `clientConnection.kubeconfig` to {}; {THEN}",
                    layout::SCHEDULER_KUBECONFIG
                ),
            ));
        }
    }
    let control_plane = [Unit::KubeApiserver, Unit::KubeControllerManager, Unit::KubeScheduler];
    let lacking =
        Vec::from_iter(control_plane.into_iter().filter(|it| !host.components.contains_key(it)));
    if (1..control_plane.len()).contains(&lacking.len()) {
        all.push(blocking(
            format!("a control plane node has no static pod of {}", list(lacking)),
            format!("put its manifest back, as `kubeadm init phase control-plane` does; {THEN}"),
        ));
    }
    all
}

fn etcd(host: &Host) -> Vec<Finding> {
    let Some(etcd) = host.components.get(&Unit::Etcd) else { return Vec::new() };
    let address = settings(host).get("address").and_then(|it| it.parse().ok());
    let (peer, local) = (
        address.map(|it| crate::model::https(it, port::ETCD_PEER)),
        format!("https://127.0.0.1:{}", port::ETCD_CLIENT),
    );
    let mut all = Vec::new();
    if etcd.flag("initial-advertise-peer-urls") != peer.as_deref() {
        let message = format!(
            "etcd's peer URL is {}",
            etcd.flag("initial-advertise-peer-urls").unwrap_or("unset")
        );
        let wanted = peer.unwrap_or(format!("https://ADDRESS:{}", port::ETCD_PEER));
        all.push(
            blocking(
                message,
                format!(
                    "move it to {wanted}, with `etcdctl member update` and in its flags; {THEN}"
                ),
            )
            .cause("a node has one address, for etcd, the API and its kubelet"),
        );
    }
    if !etcd.flag("listen-client-urls").is_some_and(|it| {
        it.contains(&local) || it.contains(&local.replace("127.0.0.1", "0.0.0.0"))
    }) {
        all.push(blocking(
            format!("etcd does not listen at {local}"),
            format!("add that to its `listen-client-urls`; {THEN}"),
        ));
    }
    if let Some(folder) = etcd.file("data-dir").filter(|it| {
        it.trim_end_matches('/') != layout::ETCD_DATA
            && etcd.flag("data-dir") == Some(layout::ETCD_DATA)
    }) {
        all.push(blocking(
            format!("etcd's data is in {folder}"),
            format!("mount that directory at {}, and name that; {THEN}", layout::ETCD_DATA),
        ));
    }
    all
}

fn kubelet(host: &Host) -> Vec<Finding> {
    let Some(socket) = runtime(host) else { return Vec::new() };
    let mut all = Vec::new();
    if !socket.contains("containerd") {
        all.push(blocking(
            format!("the container runtime at {socket} is not containerd"),
            format!("drain the node, and move it to containerd; {THEN}"),
        ));
    }
    if host.kubelet("cgroup-driver", "cgroupDriver") != Some("systemd") {
        all.push(
            blocking(
                "the kubelet's cgroup driver is cgroupfs",
                format!("drain the node, and move it and containerd to the systemd driver; {THEN}"),
            )
            .cause("a change of the driver restarts every container"),
        );
    }
    for (field, usual) in [("port", port::KUBELET), ("healthzPort", port::KUBELET_HEALTH)] {
        if host.kubelet_config.get(field).is_some_and(|it| *it != usual) {
            all.push(blocking(
                format!("the kubelet's `{field}` is not {usual}"),
                format!("set it to that; {THEN}"),
            ));
        }
    }
    all
}
