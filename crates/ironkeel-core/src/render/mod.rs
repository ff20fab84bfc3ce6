//! From the model and a host's facts to the [`NodeSpec`] of that host.

pub mod certs;
mod control_plane;
mod etcd;
mod extras;
pub mod firewall;
pub mod first_boot;
pub mod kubeconfig;
mod kubelet;
mod node_services;
pub mod objects;
mod outbound;
mod policies;
mod read_only;
pub mod reboot_hold;
mod reboots;
mod runtime;
pub mod spec;
mod systemd;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::Serialize;

use crate::base::version::Versions;
use crate::model::artifact::{Artifact, Program, Release};
use crate::model::cert::Authority;
use crate::model::unit::Unit;
use crate::model::{Cluster, LabelsAndTaints, Node, Role, Taint, layout};
use crate::observed::Facts;
use crate::state::keyring::KeyringInfo;
pub use etcd::Join;
pub use extras::data_mounts;
use spec::{Content, File, NodeSpec};
pub use systemd::HEADER;
pub use systemd::is_untouched;

/// What is the same for every node.
#[derive(Clone, Copy)]
pub struct Shared<'a> {
    pub cluster: &'a Cluster,
    pub versions: Versions,
    /// Absent before the first install.
    pub keyring: Option<&'a KeyringInfo>,
    pub images: &'a [Artifact],
    pub etcd_servers: &'a [IpAddr],
    /// Those of `cluster`.
    pub controllers: &'a [IpAddr],
}

/// The configs that many nodes have in common, each by what sets it apart. They hold for one
/// [`Shared`] only.
#[derive(Clone, Default)]
pub struct Configs {
    kubelet: BTreeMap<kubelet::Traits, kubelet::Rendered>,
    containerd: BTreeMap<runtime::Traits, String>,
    known_nodes: Option<firewall::KnownNodes>,
    ingress_nodes: Option<BTreeSet<String>>,
}

/// Everything that one node's spec is made from.
struct RenderContext<'a> {
    cluster: &'a Cluster,
    versions: Versions,
    keyring: Option<&'a KeyringInfo>,
    images: &'a [Artifact],
    etcd_servers: &'a [IpAddr],
    controllers: &'a [IpAddr],
    node: &'a Node,
    facts: &'a Facts,
}

pub fn node(shared: Shared, node: &Node, facts: &Facts, join: &Join) -> NodeSpec {
    node_with(shared, node, facts, join, &mut Configs::default())
}

pub fn node_with(
    shared: Shared,
    node: &Node,
    facts: &Facts,
    join: &Join,
    configs: &mut Configs,
) -> NodeSpec {
    let Shared { cluster, versions, keyring, images, etcd_servers, controllers } = shared;
    let context = RenderContext {
        cluster,
        versions,
        keyring,
        images,
        etcd_servers,
        controllers,
        node,
        facts,
    };
    let certs = certs::of(node, &crate::state::record::CertSettings::of(cluster));
    let mut spec = NodeSpec { certs, ..NodeSpec::default() };
    for authority in Authority::ALL {
        // Every node knows its signers by the cluster CA.
        if authority == Authority::ClusterCa
            || spec.certs.values().any(|cert| cert.authority == authority)
        {
            let pem = context.public(|keys| Some(&keys.authorities.get(&authority)?.trust));
            spec.files.push(File::text(authority.trust_path(), pem));
        }
    }
    spec.files.extend(reboots::files(&context));
    spec.files.extend(extras::files(&context));
    spec.files.extend(read_only::files(&context));
    spec.files.extend(outbound::files(&context));
    spec.files.extend(firewall::files(&context, configs));
    if cluster.dns.has_snippets() && node.is(Role::Controller) {
        // It checks them, also where the pods get their image from elsewhere.
        spec.artifacts.insert(Artifact::Release(context.release(Program::Coredns)));
    }
    for unit in node.units() {
        let service = match unit {
            Unit::Etcd => etcd::service(&context, join, &mut spec),
            Unit::KubeApiserver => control_plane::api_server(&context, &mut spec),
            Unit::KubeControllerManager => control_plane::controller_manager(&context),
            Unit::KubeScheduler => control_plane::scheduler(&context),
            Unit::IronkeelBalancer => node_services::balancer(&context, &mut spec),
            Unit::IronkeelNode => node_services::node(&context, &mut spec),
            Unit::Containerd => runtime::containerd(&context, &mut spec, configs),
            Unit::Kubelet => kubelet::kubelet(&context, &mut spec, configs),
            Unit::KubeProxy => kubelet::kube_proxy(&context),
        };
        let rendered = extras::fit(service, unit, &context).finish(unit, &context, &spec.certs);
        spec.artifacts.extend(rendered.artifacts.iter().cloned());
        spec.units.insert(unit, rendered);
    }
    spec
}

pub const CONTROLLER_LABEL: &str = "node-role.kubernetes.io/control-plane";
pub const WORKER_LABEL: &str = "node-role.kubernetes.io/worker";

/// Keeps ordinary pods off a controller that is not also a worker.
fn role_taint(node: &Node) -> Option<Taint> {
    let taint = Taint {
        key: CONTROLLER_LABEL.to_owned(),
        value: String::new(),
        effect: "NoSchedule".to_owned(),
    };
    (!node.is(Role::Worker)).then_some(taint)
}

/// The labels and taints of a node's Node object.
pub fn shape(node: &Node) -> LabelsAndTaints {
    let roles = [(Role::Controller, CONTROLLER_LABEL), (Role::Worker, WORKER_LABEL)];
    let labels = roles
        .into_iter()
        .filter(|(role, _)| node.is(*role))
        .map(|(_, key)| (key.to_owned(), String::new()));
    let overridden = |ours: &Taint| {
        node.taints.iter().any(|taint| taint.key == ours.key && taint.effect == ours.effect)
    };
    LabelsAndTaints {
        labels: labels.chain(node.labels.clone()).collect(),
        taints: node
            .taints
            .iter()
            .cloned()
            .chain(role_taint(node).filter(|ours| !overridden(ours)))
            .collect(),
    }
}

pub const KEYS_TO_COME: &str = "(made with the cluster's keys)\n";

impl RenderContext<'_> {
    fn release(&self, program: Program) -> Release {
        program.of(&self.versions)
    }

    /// Public key material, or a note in its place while a plan looks ahead of the keys.
    fn public(&self, pick: impl Fn(&KeyringInfo) -> Option<&String>) -> String {
        self.keyring.and_then(pick).cloned().unwrap_or_else(|| KEYS_TO_COME.to_owned())
    }

    fn secret(&self, path: &str, reader: Unit) -> File {
        let digest =
            self.keyring.and_then(|keys| keys.digests.get(path)).cloned().unwrap_or_default();
        File {
            path: path.to_owned(),
            owner: reader.user().to_owned(),
            mode: 0o600,
            content: Content::Secret { digest },
        }
    }

    /// Puts one of a release's programs where people find it.
    fn tool(&self, program: Program, name: &str) -> File {
        File::public(
            format!("{}/{name}", layout::BIN),
            Content::Link(self.release(program).file(name)),
        )
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string_pretty(value).expect("plain data always serializes") + "\n"
}
