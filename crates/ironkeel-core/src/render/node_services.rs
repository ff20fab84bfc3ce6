//! Ironkeel's own two services: the balancer, and the node service.

use std::net::{Ipv4Addr, SocketAddr};

use super::spec::{File, NodeSpec};
use super::systemd::{HEADER, Service};
use super::{RenderContext, json};
use crate::base::digest;
use crate::model::Role;
use crate::model::artifact::Program;
use crate::model::cert::{Authority, Leaf};
use crate::model::layout::{self, port};
use crate::model::unit::Unit;
use crate::services::{
    ApiAccess, BalancerSettings, FORMAT, Firewall, NetworkSettings, NodeSettings, RenewalSettings,
    Transport, VipSettings, VolumeSettings,
};

fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

pub fn balancer(context: &RenderContext, spec: &mut NodeSpec) -> Service {
    let port = context.cluster.api.port;
    let settings = BalancerSettings {
        format: FORMAT,
        backends: context.controllers.iter().map(|address| (*address, port).into()).collect(),
        ca_file: layout::CLUSTER_TRUST.to_owned(),
        status_file: layout::BALANCER_STATUS.to_owned(),
    };
    spec.files.push(File::text(layout::BALANCER_SETTINGS, json(&settings)));
    // systemd holds the port, so that connections queue while the balancer restarts.
    let socket = format!(
        "{HEADER}\n[Unit]\nDescription=ironkeel-balancer\n\n[Socket]\nListenStream={}\nTriggerLimitIntervalSec=0\n",
        loopback(port::BALANCER)
    );
    let socket_unit = Unit::IronkeelBalancer.socket().unwrap_or_default();
    Service::command(&[&context.facts.agent, "agent", "balancer"])
        .file(File::text(layout::BALANCER_SOCKET, socket))
        .in_unit(format!("Requires={socket_unit}"))
        .after(&socket_unit)
        .with(&["Type=notify", "RuntimeDirectory=ironkeel-balancer", "OOMScoreAdjust=-999"])
}

/// The node service rereads these, so a change restarts nothing.
fn upkeep(context: &RenderContext) -> Vec<File> {
    let cluster = context.cluster;
    let renewal = RenewalSettings { format: FORMAT, signers: context.controllers.to_vec() };
    let mut files = vec![File::text(layout::RENEWAL_SETTINGS, json(&renewal))];
    if let Some(schedule) =
        cluster.backup.schedule.as_ref().filter(|_| context.node.is(Role::Controller))
    {
        files.push(File::text(layout::BACKUP_SETTINGS, json(schedule)));
        files.extend(
            cluster
                .backup
                .s3_login
                .is_some()
                .then(|| context.secret(layout::S3_LOGIN, Unit::IronkeelNode)),
        );
    }
    files
}

pub fn node(context: &RenderContext, spec: &mut NodeSpec) -> Service {
    let (cluster, node) = (context.cluster, context.node);
    spec.files.extend(upkeep(context));
    let transport = Transport::of(cluster.network.backend);
    let ca = context.public(|keys| Some(&keys.authorities.get(&Authority::ClusterCa)?.cert));
    let peers = context.controllers.iter().copied().filter(|peer| *peer != node.address);
    let (plugins, firewall) = (context.release(Program::Cni), context.facts.firewall());
    let (has_containerd, workloads) = (node.runs(Unit::Containerd), &cluster.workloads);
    let access = |leaf: Leaf| ApiAccess {
        api: loopback(port::BALANCER),
        cert_file: leaf.cert_path(),
        key_file: leaf.key_path(),
    };
    let settings = NodeSettings {
        format: FORMAT,
        name: node.name.clone(),
        address: node.address,
        ca_file: layout::CLUSTER_TRUST.to_owned(),
        status_file: layout::NODE_STATUS.to_owned(),
        routes_ipv6: node.addresses().find(|address| address.is_ipv6() && node.has_kubelet()),
        network: transport.filter(|_| node.has_kubelet()).map(|transport| NetworkSettings {
            transport,
            key_epoch: digest::short(&digest::of(&ca)).to_owned(),
            pod_subnet: cluster.network.pod_subnet,
            second: cluster.network.second.map(|stack| stack.pod_subnet).zip(node.second_address),
            service_subnets: cluster.network.stacks().map(|it| it.service_subnet).collect(),
            allow: cluster.security.pod_callers.clone(),
            firewall,
            access: access(Leaf::NetworkClient),
            cni_file: layout::CNI_FILE.to_owned(),
            plugin_folder: if has_containerd { plugins.dir() } else { layout::CNI_BIN.to_owned() },
            portmap_uses_nftables: firewall == Firewall::Nftables
                && (context.versions.portmap_is_sound_with_nftables()
                    // It would take iptables for working, and then fail.
                    || context.facts.lacks_xtables && context.versions.portmap_speaks_nftables()),
        }),
        nodes: (node.has_kubelet() && transport.is_none()).then(|| access(Leaf::NetworkClient)),
        is_controller: node.is(Role::Controller),
        // The announcer reads just what kube-proxy reads.
        load_balancer: cluster.announces(node).then(|| access(Leaf::KubeProxyClient)),
        metrics_port: (workloads.serves_metrics && node.is(Role::Controller))
            .then_some(port::METRICS_API + u16::from(cluster.api.port == port::METRICS_API)),
        volumes: workloads
            .volume_folder
            .clone()
            .filter(|_| node.has_kubelet())
            .map(|folder| VolumeSettings { folder, access: access(Leaf::NetworkClient) }),
        has_classes: node.is(Role::Controller)
            && (workloads.volume_folder.is_some() || workloads.ingress.is_some()),
        vip: cluster.api.vip.filter(|_| node.is(Role::Controller)).map(|address| VipSettings {
            address,
            port: port::ELECTION,
            peers: peers.collect(),
            api: loopback(cluster.api.port),
            key_file: layout::VIP_KEY.to_owned(),
            yield_file: layout::VIP_YIELD.to_owned(),
        }),
    };
    let service = Service::command(&[&context.facts.agent, "agent", "node"])
        .file(File::text(layout::NODE_SETTINGS, json(&settings)))
        .reads(layout::CLUSTER_TRUST)
        // So that at shutdown it hands the floating address over while the API server still serves.
        .after(&Unit::KubeApiserver.service())
        .with(&["Type=notify", "OOMScoreAdjust=-999"]);
    let service = if settings.network.is_some() { service.needs(plugins) } else { service };
    let vip_key = settings.vip.map(|_| layout::VIP_KEY);
    let keys = vip_key.into_iter().chain(settings.load_balancer.map(|_| layout::LOAD_BALANCER_KEY));
    keys.fold(service, |service, key| service.file(context.secret(key, Unit::IronkeelNode)))
}
