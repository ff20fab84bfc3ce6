//! The kubelet and kube-proxy. Both reach the API through the local balancer.

use std::sync::LazyLock;

use serde_json::json;

use super::spec::{File, NodeSpec};
use super::systemd::{HEADER, Service};
use super::{Configs, RenderContext, kubeconfig, role_taint};
use crate::base::yaml;
use crate::model::artifact::Program;
use crate::model::cert::Leaf;
use crate::model::kubelet::{self, Fields, shutdown};
use crate::model::layout::{self, port};
use crate::model::unit::Unit;
use crate::model::{Cluster, Taint};
use crate::rules::safeguards::{self, Safeguard};
use crate::services::Firewall;

static KUBELET_KUBECONFIG: LazyLock<File> = LazyLock::new(|| {
    kubeconfig::file(layout::KUBELET_KUBECONFIG, port::BALANCER, Leaf::KubeletClient)
});
static PROXY_KUBECONFIG: LazyLock<File> = LazyLock::new(|| {
    kubeconfig::file(layout::KUBE_PROXY_KUBECONFIG, port::BALANCER, Leaf::KubeProxyClient)
});

/// The seconds that unattended-upgrades counts on, which are never lowered.
const LOGIND_DELAY: u64 = 30;

/// All that a kubelet's config takes from its node.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Traits {
    resolver_file: Option<String>,
    taint: Option<Taint>,
    /// The node's name, if it has settings of its own.
    singled_out: Option<String>,
    safeguards: Vec<Safeguard>,
}

/// A config's text, and for how many seconds it delays a shutdown.
pub type Rendered = (String, u64);

pub fn kubelet(context: &RenderContext, spec: &mut NodeSpec, configs: &mut Configs) -> Service {
    // The file keeps `sysctl --system` from undoing it.
    spec.files.push(File::text(layout::SYSCTLS, format!("{HEADER}\nnet.ipv4.ip_forward = 1\n")));
    let modules =
        crate::rules::kernel::loaded(context.cluster, context.node, context.facts).join("\n");
    spec.files.push(File::text(layout::MODULES, format!("{HEADER}\n{modules}\n")));
    if !context.node.runs(Unit::Containerd) {
        super::runtime::link_plugins(context, spec);
    }
    let addresses = Vec::from_iter(context.node.addresses().map(|address| address.to_string()));
    let name = &context.node.name;
    let weight = safeguards::system_cpu_weight(context.node, context.facts.capacity);
    let slice = format!("{HEADER}\n[Slice]\nCPUWeight={weight}\n");
    spec.files.push(File::text(layout::SYSTEM_SLICE, slice));
    let safeguards = safeguards::of(context.cluster, context.node, context.facts);
    let traits = Traits {
        resolver_file: context.facts.resolver_file.clone(),
        taint: role_taint(context.node),
        singled_out: context.cluster.kubelet_configs.contains_key(name).then(|| name.clone()),
        safeguards: safeguards.taken,
    };
    let (config, delay) = configs.kubelet.entry(traits).or_insert_with_key(|traits| {
        let config = config(context.cluster, traits);
        (yaml::to_string(&config), shutdown::delay_seconds(&config))
    });
    let heading = if safeguards.postponed.is_empty() { safeguards::COMPLETE } else { "" };
    // The kubelet's own drop-in for logind would lose to that of unattended-upgrades.
    let delay = format!("{HEADER}\n[Login]\nInhibitDelayMaxSec={}\n", LOGIND_DELAY.max(*delay));
    let service = Service::of(context.release(Program::Kubelet))
        .file_flag(
            "config",
            File::text(layout::KUBELET_CONFIG, [heading, config].concat())
                .only_for(Unit::Kubelet.user()),
        )
        .file(File::text(layout::SHUTDOWN_DELAY, delay))
        .after("dbus.service systemd-logind.service")
        .with(&["ExecStartPre=-/bin/sh -c 'systemctl kill --signal=HUP systemd-logind.service'"])
        .file_flag("kubeconfig", KUBELET_KUBECONFIG.clone())
        .flag("hostname-override", name)
        .flag("node-ip", addresses.join(","))
        .reads(layout::CLUSTER_TRUST)
        .after(&Unit::Containerd.service());
    if context.cluster.outbound.registries.iter().any(|registry| registry.login.is_some()) {
        service.file(context.secret(layout::REGISTRY_LOGINS, Unit::Kubelet))
    } else {
        service
    }
}

fn config(cluster: &Cluster, traits: &Traits) -> Fields {
    let network = &cluster.network;
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": layout::CLUSTER_TRUST},
        },
        "authorization": {"mode": "Webhook"},
        "tlsCertFile": Leaf::KubeletServer.cert_path(),
        "tlsPrivateKeyFile": Leaf::KubeletServer.key_path(),
        // With rotation on, the kubelet would ignore a certificate that Ironkeel replaces.
        "rotateCertificates": false,
        "readOnlyPort": 0,
        "cgroupDriver": "systemd",
        "containerRuntimeEndpoint": format!("unix://{}", cluster.hosts.runtime_socket.as_deref().unwrap_or(layout::CONTAINERD_SOCKET)),
        "clusterDNS": [cluster.dns_address()],
        "clusterDomain": network.dns_domain,
        "resolvConf": traits.resolver_file.as_deref().unwrap_or_default(),
        // Swap that comes back at a reboot must not keep the node down. Pods still get none.
        "failSwapOn": false,
        "volumePluginDir": layout::VOLUME_PLUGINS,
        "registerWithTaints": Vec::from_iter(&traits.taint),
    });
    // More pods than addresses would be scheduled, and then never start.
    let bits =
        network.stacks().map(|it| it.pod_subnet.max_prefix_len() - it.node_prefix).fold(8, u8::min);
    config["maxPods"] = json!(((1_u64 << bits) - 3).min(110));
    if !cluster.feature_gates.is_empty() {
        config["featureGates"] = json!(cluster.feature_gates);
    }
    let mut config = config.as_object_mut().map(std::mem::take).unwrap_or_default();
    config.extend(kubelet::all_written(cluster, traits.singled_out.as_deref()));
    traits.safeguards.iter().for_each(|safeguard| safeguard.add_to(&mut config));
    shutdown::add_periods(&mut config, cluster);
    config
}

pub fn kube_proxy(context: &RenderContext) -> Service {
    let mode = match context.facts.firewall() {
        Firewall::Nftables => "nftables",
        Firewall::Iptables => "iptables",
    };
    super::control_plane::gated(Service::of(context.release(Program::KubeProxy)), context)
        .file_flag("kubeconfig", PROXY_KUBECONFIG.clone())
        .flag("hostname-override", &context.node.name)
        .flag("bind-address", context.node.address)
        .flag("cluster-cidr", context.cluster.network.joined(|it| it.pod_subnet))
        .flag("proxy-mode", mode)
        // The two modes have different defaults.
        .flag("nodeport-addresses", "primary")
        .reads(layout::CLUSTER_TRUST)
        .with(&[
            "ExecStartPre=/bin/sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'",
            "ExecStartPre=-/bin/sh -c 'test -e /proc/sys/net/netfilter/nf_conntrack_max || modprobe nf_conntrack'",
        ])
}
