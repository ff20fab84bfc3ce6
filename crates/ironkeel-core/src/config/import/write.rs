//! A draft as a short file with comments.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Draft, Machine};
use crate::base::text::list;
use crate::base::version::KUBERNETES;
use crate::config::edit::{flow, scalar};
use crate::model::Role;

const SSH_KEYS: [&str; 6] = ["host", "user", "port", "key", "jump", "configFile"];

/// Each setting works once its `# ` is gone and its capitals are filled in.
const OPTIONAL: &str = "\
# Volumes for PVCs. Each is a directory on one node, with no copy and no size limit.
# storage: {local: {enabled: true}}
# Free addresses on the nodes' network, for Services of type LoadBalancer.
# loadBalancer: {addresses: [FIRST-LAST]}
# Traefik for Ingresses: at one of those addresses, or else on ports 80 and 443 of the workers.
# ingress: {enabled: true}
# Fixed names for pods.
# dns: {hosts: {NAME: ADDRESS}}
# Runtimes besides runc, each with its RuntimeClass.
# containerd: {runtimes: [{name: crun, binary: /usr/bin/crun}]}
# Manifests and Helm charts that `apply` keeps in the cluster.
# addons: [{name: app, manifests: DIR}]
# Scheduled backups of etcd and the keys, encrypted to a key from `ironkeel backup keygen`.
# backup: {recipients: [KEY], folder: /mnt/backups}
";

fn map<'a>(pairs: impl Iterator<Item = (&'a str, &'a String)>) -> Option<String> {
    let pairs = list(pairs.map(|(key, value)| format!("{}: {}", scalar(key), scalar(value))));
    (!pairs.is_empty()).then(|| format!("{{{pairs}}}"))
}

fn ssh<'a>(values: &'a BTreeMap<&str, String>) -> impl Iterator<Item = (&'a str, &'a String)> {
    SSH_KEYS.into_iter().filter_map(|key| Some((key, values.get(key)?)))
}

/// The SSH settings that all machines have alike.
pub(super) fn shared(draft: &Draft) -> BTreeMap<&'static str, String> {
    let mut shared = draft.machines.first().map(|machine| machine.ssh.clone()).unwrap_or_default();
    shared.retain(|key, value| {
        *key != "host" && draft.machines.iter().all(|machine| machine.ssh.get(key) == Some(value))
    });
    shared
}

/// A machine's entry in `nodes`.
pub(super) fn node(machine: &Machine, shared: &BTreeMap<&str, String>) -> Value {
    let is_node = machine.roles.iter().any(|role| *role != Role::Etcd);
    let own = ssh(&machine.ssh).filter(|(key, value)| shared.get(key) != Some(value));
    let fields = [
        ("name", json!(machine.name)),
        ("address", json!(machine.address)),
        ("roles", json!(machine.roles)),
        ("mac", if let [mac] = &machine.macs[..] { json!(mac) } else { json!(machine.macs) }),
        ("labels", json!(is_node.then_some(&machine.labels))),
        ("taints", json!(is_node.then_some(&machine.taints))),
        ("ssh", own.map(|(key, value)| (key, value.as_str())).collect()),
    ];
    let absent = [Value::Null, json!([]), json!({})];
    fields.into_iter().filter(|(_, value)| !absent.contains(value)).collect()
}

pub fn write(draft: &Draft) -> String {
    let setting =
        |key: &str, default: &str| scalar(draft.settings.get(key).map_or(default, String::as_str));
    let shared = shared(draft);
    let mut text = format!(
        "# `ironkeel check` examines these hosts, and `ironkeel apply` installs the cluster.\n\
         # `ironkeel schema` describes every key, for an editor.\n\
         apiVersion: ironkeel/v1\nname: {}\nkubernetes:\n  version: {}\n",
        setting("name", "kubernetes"),
        setting("kubernetes.version", KUBERNETES).trim_start_matches('v'),
    );
    let section = |prefix: &str, defaults: &[(&'static str, &str)]| {
        let mut keys =
            BTreeMap::from_iter(defaults.iter().map(|(key, value)| (*key, (*value).to_owned())));
        keys.extend(
            draft
                .settings
                .iter()
                .filter_map(|(key, value)| Some((key.strip_prefix(prefix)?, value.clone()))),
        );
        map(keys.iter().map(|(key, value)| (*key, value)))
    };
    let controllers =
        draft.machines.iter().filter(|machine| machine.roles.contains(&Role::Controller));
    if controllers.count() > 1 || draft.settings.contains_key("api.vip") {
        text += "# `vip` is a free address on the control plane nodes' network, which follows a ready API server.\n";
        text += "# Without one, kubeconfigs name a single control plane node.\n";
    }
    text += &section("api.", &[])
        .map_or("# api: {vip: ADDRESS}\n".to_owned(), |api| format!("api: {api}\n"));
    text += "# The CIDRs cannot change later, and must overlap no network that the nodes or pods need.\n";
    let [services, pods] = super::ranges::choose(draft);
    let mut ranges = vec![("podSubnet", pods.as_str()), ("serviceSubnet", services.as_str())];
    if super::ranges::has_public_addresses(draft) {
        text +=
            "# The nodes have public addresses, so WireGuard encrypts pod traffic between them.\n";
        ranges.push(("backend", "wireguard"));
    }
    text.extend(section("network.", &ranges).map(|network| format!("network: {network}\n")));
    text += "# Root, or a user with sudo. Your SSH config supplies what is not set here.\n";
    text += &map(ssh(&shared))
        .map_or("# ssh: {user: root}\n".to_owned(), |ssh| format!("ssh: {ssh}\n"));
    text += OPTIONAL;
    text += "nodes:\n";
    text.extend(
        draft.machines.iter().map(|machine| format!("  - {}\n", flow(&node(machine, &shared)))),
    );
    text
}
