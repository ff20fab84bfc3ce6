//! From what was read of a kubeadm cluster to its `cluster.yaml`, and to a report that accounts for
//! each thing found.

mod addons;
mod flags;
mod host;
mod kubelet;
mod merge;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;
use serde_json::{Value, json};

pub use flags::carries_file;
pub use host::former;
pub use merge::write;

use crate::base::secret::Secret;
use crate::base::text::{date, list};
use crate::finding::Finding;
use crate::model::cert::{Authority, San};
use crate::model::unit::Unit;
use crate::model::{Role, layout, service_address, values};
use crate::observed::kubeadm::{Host, Node, Objects, PACKAGED_DROP_IN};
use crate::rules::adoption::{blocking, digest_of_all, missing_keys};

/// Beside the cluster's file, it holds the files that are carried over.
pub const FOLDER: &str = "kubeadm";

/// One host, with its Node unless it only runs etcd.
pub struct Machine {
    pub name: String,
    pub address: IpAddr,
    pub node: Option<Node>,
    pub host: Host,
    /// Its own `ssh`, or null.
    pub ssh: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    CarriedOver,
    LeftAlone,
    /// Ironkeel's own way takes its place.
    Replaced,
}

#[derive(Debug, Serialize)]
pub struct Item {
    pub fate: Fate,
    pub subject: String,
    pub reason: String,
}

#[derive(Default)]
pub struct Import {
    /// The keys of `cluster.yaml`.
    pub config: Value,
    /// By their paths from the cluster's file, each with whether it is private.
    pub files: BTreeMap<String, (Secret, bool)>,
    pub items: Vec<Item>,
    pub blocking: Vec<Finding>,
}

impl Import {
    /// `key` is dotted.
    fn set(&mut self, key: &str, value: impl Serialize) {
        *key.split('.').fold(&mut self.config, |config, key| &mut config[key]) = json!(value);
    }

    fn note(&mut self, fate: Fate, subject: impl Into<String>, reason: impl Into<String>) {
        let (subject, reason) = (subject.into(), reason.into());
        if self.items.iter().all(|it| (&it.subject, &it.reason) != (&subject, &reason)) {
            self.items.push(Item { fate, subject, reason });
        }
    }

    fn carry(&mut self, subject: impl Into<String>, key: &str, value: impl Serialize) {
        self.set(key, value);
        self.note(Fate::CarriedOver, subject, format!("as `{key}`"));
    }

    /// The value that all of `values` share. If they differ, that blocks the adoption.
    fn agreed<'m, T: PartialEq>(
        &mut self,
        what: &str,
        values: impl IntoIterator<Item = (&'m Machine, T)>,
    ) -> Option<T> {
        let fix = "make it the same on all, or finish the upgrade that is under way; the file has one value for the cluster";
        self.agreed_or(what, values, fix)
    }

    fn agreed_or<'m, T: PartialEq>(
        &mut self,
        what: &str,
        values: impl IntoIterator<Item = (&'m Machine, T)>,
        fix: &str,
    ) -> Option<T> {
        let mut values = values.into_iter();
        let (first, value) = values.next()?;
        if let Some((other, _)) = values.find(|(_, it)| *it != value) {
            let message = format!("{what} differs between {} and {}", first.name, other.name);
            self.blocking.push(blocking(message, fix));
        }
        Some(value)
    }
}

impl Machine {
    fn runs(&self, unit: Unit) -> bool {
        self.host.components.contains_key(&unit)
    }
}

/// `written` is what the cluster's file says already, or null.
pub fn import(machines: &[Machine], objects: &Objects, written: &Value, now: i64) -> Import {
    let mut import = Import {
        config: json!({"apiVersion": crate::config::validate::API_VERSION}),
        ..Import::default()
    };
    let has_own_etcd = written["etcd"]["external"].is_null();
    let formers = Vec::from_iter(machines.iter().map(|it| former(&it.host)));
    for (machine, former) in machines.iter().zip(&formers) {
        let on = |it: &Finding| Finding {
            message: format!("on {}, {}", machine.name, it.message),
            ..it.clone()
        };
        import.blocking.extend(former.objections.iter().map(|it| on(it).on(&machine.name)));
    }
    import.blocking.extend(missing_keys(formers.iter(), has_own_etcd));
    let name =
        machines.iter().find_map(|it| it.host.flag(Unit::KubeControllerManager, "cluster-name"));
    import.set("name", name.filter(|it| values::name(it).is_ok()).unwrap_or("kubernetes"));
    let keys = BTreeSet::from_iter(formers.iter().flat_map(|it| it.settings.keys()));
    let mut keys = Vec::from_iter(
        keys.into_iter()
            .filter(|key| key.contains('.') && (has_own_etcd || *key != "etcd.version")),
    );
    keys.sort_by_key(|key| !key.ends_with(".version"));
    for key in keys {
        let values = machines
            .iter()
            .zip(&formers)
            .filter_map(|(it, former)| Some((it, former.settings.get(key)?)));
        let Some(value) = import.agreed(&format!("`{key}`"), values) else { continue };
        match (key.as_str(), value.as_str()) {
            ("api.port", "6443") | ("network.dnsDomain", "cluster.local") => {}
            ("adopt.clusterCA", _) => import.set(key, value),
            (_, ranges) if ranges.contains(',') => {
                import.carry(title(key, ranges), key, Vec::from_iter(ranges.split(',')))
            }
            _ => import.carry(title(key, value), key, value),
        }
    }
    import.set("adopt.read", digest_of_all(&formers));
    network(machines, written, &mut import);
    api(machines, &mut import);
    keys_and_data(machines, now, &mut import);
    for unit in [Unit::Etcd, Unit::KubeApiserver, Unit::KubeControllerManager, Unit::KubeScheduler]
    {
        if has_own_etcd || unit != Unit::Etcd {
            flags::carry(unit, machines, &mut import);
        }
    }
    let own_fields = kubelet::carry(machines, &mut import);
    drop_ins(machines, &mut import);
    mounted_kubeconfigs(objects, &mut import);
    addons::kube_proxy(machines, objects, &mut import);
    addons::coredns(objects, &mut import);
    nodes(machines, own_fields, has_own_etcd, &mut import);
    import.items.sort_by_key(|it| it.fate);
    import
}

fn title(key: &str, value: &str) -> String {
    let what = match key {
        "kubernetes.version" => "Kubernetes",
        "etcd.version" => "etcd",
        "api.port" => "the API's port",
        "network.podSubnet" => "the pod CIDR",
        "network.serviceSubnet" => "the Service CIDR",
        "network.dnsDomain" => "the DNS domain",
        _ => "the socket",
    };
    format!("{what} {value}")
}

fn network(machines: &[Machine], written: &Value, import: &mut Import) {
    for family in ["", "-ipv4", "-ipv6"] {
        let flag = format!("node-cidr-mask-size{family}");
        let size = machines.iter().find_map(|it| it.host.flag(Unit::KubeControllerManager, &flag));
        if let Some(size) = size.and_then(|it| it.parse::<u8>().ok()) {
            import.carry(
                format!("the Nodes' pod CIDRs of /{size}"),
                if size > 32 { "network.nodePrefix6" } else { "network.nodePrefix" },
                size,
            );
        }
    }
    if import.config["network"]["podSubnet"].is_null() && written["network"]["podSubnet"].is_null()
    {
        let fix = "write the range that your CNI plugin gives pods into the file, as in `network: {podSubnet: 192.168.0.0/16}`, and run this again";
        import.blocking.push(blocking("kubeadm was not told the pod CIDR", fix));
    }
    if machines.iter().any(|it| {
        it.runs(Unit::KubeControllerManager)
            && it.host.flag(Unit::KubeControllerManager, "allocate-node-cidrs") != Some("true")
    }) {
        import.note(
            Fate::Replaced,
            "Nodes with no podCIDR",
            "each gets one, which a plugin with its own address management ignores",
        );
    }
    import.set("network.backend", "none");
    import.note(Fate::LeftAlone, "the CNI plugin", "`network.backend` is none");
    import.note(
        Fate::LeftAlone,
        "containerd, its config and its containers",
        "`runtime.socket` names it",
    );
    import.set("firewall.enabled", false);
    import.note(
        Fate::LeftAlone,
        "who can reach the nodes' ports",
        "`firewall.enabled` is false; turn it on once `firewall.allow` lists your monitoring",
    );
    for (manifest, uses_admin) in machines.iter().flat_map(|it| &it.host.static_pods) {
        let reason = match uses_admin {
            true => {
                "it restarts once with its node's API server, and also mounts /etc/kubernetes/pki, which the new admin.conf names"
            }
            false => "the kubelet goes on running it",
        };
        import.note(Fate::LeftAlone, format!("the static pod {manifest}"), reason);
    }
}

fn drop_ins(machines: &[Machine], import: &mut Import) {
    let components = machines.iter().flat_map(|it| it.host.components.values());
    let all = components.flat_map(|it| &it.drop_ins);
    let is_packaged = |path: &str| path.rsplit('/').next() == Some(PACKAGED_DROP_IN);
    for (path, sets_command) in all.filter(|(path, _)| !is_packaged(path)) {
        let (fate, reason) = match sets_command {
            true => (
                Fate::Replaced,
                "its flags are carried over, and it is masked; move its other lines to a drop-in of their own",
            ),
            false => (Fate::LeftAlone, "it applies to Ironkeel's unit too, and `plan` warns of it"),
        };
        import.note(fate, format!("the drop-in {path}"), reason);
    }
}

fn mounted_kubeconfigs(objects: &Objects, import: &mut Import) {
    const WHY: &str =
        "the new one calls the API at 127.0.0.1, and names its key's file in /etc/kubernetes/pki";
    let is_replaced = |path: &str| {
        path == layout::KUBERNETES || (path.ends_with(".conf") && layout::is_fixed(path))
    };
    for (path, users) in objects.mounts.iter().filter(|(path, _)| is_replaced(path)) {
        let more = users.len().checked_sub(3).filter(|it| *it > 0).map(|it| format!("{it} more"));
        let users = list(users.iter().take(3).chain(&more));
        if path == layout::ADMIN_KUBECONFIG {
            let fix = "give it a ServiceAccount, or mount a copy of that file; then run this again";
            import.blocking.push(blocking(format!("{path} is mounted by {users}"), fix).cause(WHY));
        } else {
            let inside = if path == layout::KUBERNETES { "the kubeconfigs in " } else { "" };
            import.note(
                Fate::Replaced,
                format!("{inside}{path}, which is mounted by {users}"),
                WHY,
            );
        }
    }
}

fn api(machines: &[Machine], import: &mut Import) {
    let controllers = || machines.iter().filter(|it| it.runs(Unit::KubeApiserver));
    let is_own = |machine: &Machine, san: &San| {
        [machine.name.as_str(), &machine.address.to_string(), "localhost", "127.0.0.1"]
            .contains(&&*san.to_string())
    };
    let endpoints =
        controllers().filter_map(|it| values::endpoint(it.host.endpoint.as_ref()?, 443).ok());
    let endpoint =
        endpoints.into_iter().find(|(host, _)| !controllers().any(|it| is_own(it, host)));
    if let Some((host, port)) = &endpoint {
        let place = format!("{}:{port}", host.url_host());
        import.set("api.endpoint", &place);
        import.note(
            Fate::LeftAlone,
            format!("the balancer or VIP at {place}"),
            "`api.endpoint` names it; nodes use a balancer of their own from now on",
        );
    }
    let range =
        controllers().find_map(|it| it.host.flag(Unit::KubeApiserver, "service-cluster-ip-range"));
    let service = range
        .and_then(|it| it.split(',').next()?.parse().ok())
        .map(|it| San::Ip(service_address(it, 1)));
    let domain = import.config["network"]["dnsDomain"].as_str().unwrap_or("cluster.local");
    let usual = format!(
        "kubernetes kubernetes.default kubernetes.default.svc kubernetes.default.svc.{domain}"
    );
    let is_usual = |san: &San| {
        usual.split(' ').any(|it| it == san.to_string())
            || [endpoint.as_ref().map(|it| &it.0), service.as_ref()].contains(&Some(san))
    };
    let names =
        controllers().flat_map(|it| it.host.api_names.iter().filter(move |san| !is_own(it, san)));
    let names = BTreeSet::from_iter(names.filter(|san| !is_usual(san)));
    if !names.is_empty() {
        import.carry(format!("the API's names {}", list(&names)), "api.certSANs", names);
    }
    for (subject, reason) in [
        ("anonymous requests", "they reach only the API's health checks"),
        ("`kubeadm join` and bootstrap tokens", "a node joins by an entry in `nodes`"),
    ] {
        import.note(Fate::Replaced, subject, reason);
    }
}

fn keys_and_data(machines: &[Machine], now: i64, import: &mut Import) {
    for ca in [Authority::EtcdCa, Authority::FrontProxyCa] {
        import.agreed(
            ca.name(),
            machines.iter().filter_map(|it| Some((it, it.host.authorities.get(&ca)?))),
        );
    }
    let secrets = machines.iter().filter_map(|it| Some((it, it.host.shared_secrets.as_ref()?)));
    import.agreed("the service account key or the encryption config", secrets);
    import.note(
        Fate::CarriedOver,
        "the three CAs, and the service account key and issuer",
        "every kubeconfig and token goes on working",
    );
    import.note(
        Fate::CarriedOver,
        "etcd's data and members",
        "each member restarts on its own data",
    );
    if let Some(Machine { host, .. }) = machines.iter().find(|it| it.runs(Unit::KubeApiserver)) {
        let now = if host.providers.iter().all(|it| it == "identity") {
            "in plain text".to_owned()
        } else {
            format!("under {}", list(&host.providers))
        };
        import.note(
            Fate::CarriedOver,
            format!("Secrets, now {now}"),
            "they are written again with Ironkeel's key",
        );
        if !host.other_encrypted.is_empty() {
            import.note(
                Fate::CarriedOver,
                format!("the encryption of {}", list(&host.other_encrypted)),
                "with its own keys, which Ironkeel does not rotate",
            );
        }
    }
    let expiry = machines.iter().filter_map(|it| Some((it.host.expiry.as_ref()?, &it.name))).min();
    let reason = match expiry {
        Some(((time, path), name)) if *time <= now => format!(
            "{path} on {name} expired at {}; `apply` issues new ones, and they renew themselves",
            date(*time)
        ),
        _ => "`apply` issues new ones from the same CAs, and they renew themselves".to_owned(),
    };
    import.note(Fate::Replaced, "the components' certificates and kubeconfigs", reason);
    import.note(
        Fate::Replaced,
        "/etc/kubernetes/admin.conf",
        "the new one works only on its host; copies of the old one go on working, and `ironkeel kubeconfig` makes more",
    );
    import.note(
        Fate::LeftAlone,
        "the packages of kubeadm and the kubelet",
        "an upgrade of them no longer changes what runs",
    );
}

fn nodes(
    machines: &[Machine],
    mut own_fields: BTreeMap<String, Value>,
    has_own_etcd: bool,
    import: &mut Import,
) {
    let is_stacked = machines.iter().all(|it| it.runs(Unit::Etcd) == it.runs(Unit::KubeApiserver));
    let mut entries = Vec::new();
    for machine in machines {
        let is_controller = machine.runs(Unit::KubeApiserver);
        let is_tainted = |node: &Node| {
            node.taints.iter().any(|it| {
                it.key == "node-role.kubernetes.io/control-plane" && it.effect == "NoSchedule"
            })
        };
        let roles = [
            (Role::Controller, is_controller),
            (Role::Etcd, has_own_etcd && !is_stacked && machine.runs(Unit::Etcd)),
            (
                Role::Worker,
                machine.node.as_ref().is_some_and(|it| !is_controller || !is_tainted(it)),
            ),
        ];
        let second = machine
            .node
            .iter()
            .flat_map(|it| &it.addresses)
            .find(|it| it.is_ipv4() != machine.address.is_ipv4());
        let fields = [
            ("name", json!(machine.name)),
            ("address", json!(machine.address)),
            (
                "secondAddress",
                json!(second.filter(|_| import.config["network"]["serviceSubnet"].is_array())),
            ),
            ("roles", roles.iter().filter(|(_, has)| *has).map(|(role, _)| json!(role)).collect()),
            ("kubelet", own_fields.remove(&machine.name).unwrap_or_default()),
            ("ssh", machine.ssh.clone()),
        ];
        entries.push(Value::from_iter(fields.into_iter().filter(|(_, value)| !value.is_null())));
    }
    import.carry(
        format!("the nodes {}", list(machines.iter().map(|it| &it.name))),
        "nodes",
        entries,
    );
    import.note(
        Fate::LeftAlone,
        "the Nodes' labels, taints and pod CIDRs",
        "they stay on the Nodes",
    );
}
