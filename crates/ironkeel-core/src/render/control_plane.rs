//! The API server, the controller manager and the scheduler.

use std::net::Ipv4Addr;

use super::spec::{File, NodeSpec};
use super::systemd::Service;
use super::{RenderContext, kubeconfig, outbound, policies};
use crate::base::yaml;
use crate::model::artifact::{Artifact, Program};
use crate::model::cert::{self, Authority, Leaf};
use crate::model::layout::{self, port};
use crate::model::unit::Unit;
use crate::model::user_files::FileKind;
use crate::model::{Role, https};
use crate::rules::adoption;
use crate::state::adoption::Stage;

pub fn api_server(context: &RenderContext, spec: &mut NodeSpec) -> Service {
    let (cluster, node) = (context.cluster, context.node);
    spec.artifacts.insert(Artifact::Release(context.release(Program::Kubectl)));
    spec.files.push(context.tool(Program::Kubectl, "kubectl"));
    spec.files.push(kubeconfig::file(layout::ADMIN_KUBECONFIG, port::BALANCER, Leaf::Admin));
    if !node.is(Role::Etcd) {
        spec.artifacts.insert(Artifact::Release(context.release(Program::Etcd)));
        spec.files.push(context.tool(Program::Etcd, "etcdctl"));
    }
    let service_account_public = context.public(|keys| Some(&keys.service_account_public));

    let service = Service::of(context.release(Program::KubeApiserver))
        .flag("advertise-address", node.address)
        .flag("secure-port", cluster.api.port)
        .leaf_flags("tls-cert-file", "tls-private-key-file", Leaf::Apiserver)
        .shared_flag("client-ca-file", layout::CLUSTER_TRUST)
        .file_flag(
            "authentication-config",
            File::text(
                layout::AUTHENTICATION_CONFIG,
                yaml::to_string(&policies::authentication(context)),
            ),
        )
        .flag("authorization-mode", "Node,RBAC")
        .flag("enable-admission-plugins", "NodeRestriction")
        .flag("allow-privileged", true)
        .flag("profiling", false)
        .flag("service-cluster-ip-range", cluster.network.joined(|it| it.service_subnet))
        .file_flag(
            "encryption-provider-config",
            context.secret(layout::ENCRYPTION_CONFIG, Unit::KubeApiserver),
        )
        .flag("kubelet-preferred-address-types", "InternalIP")
        .leaf_flags(
            "kubelet-client-certificate",
            "kubelet-client-key",
            Leaf::ApiserverKubeletClient,
        )
        .flag(
            "service-account-issuer",
            format!("https://kubernetes.default.svc.{}", cluster.network.dns_domain),
        )
        .file_flag(
            "service-account-key-file",
            File::text(layout::SERVICE_ACCOUNT_PUBLIC, service_account_public),
        )
        .file_flag(
            "service-account-signing-key-file",
            context.secret(layout::SERVICE_ACCOUNT_KEY, Unit::KubeApiserver),
        )
        .leaf_flags("proxy-client-cert-file", "proxy-client-key-file", Leaf::FrontProxyClient)
        .shared_flag("requestheader-client-ca-file", layout::FRONT_PROXY_TRUST)
        .flag("requestheader-allowed-names", cert::FRONT_PROXY_CALLER)
        .flag("requestheader-username-headers", "X-Remote-User")
        .flag("requestheader-group-headers", "X-Remote-Group")
        .flag("requestheader-extra-headers-prefix", "X-Remote-Extra-")
        .file_flag(
            "audit-policy-file",
            File::text(layout::AUDIT_POLICY, policies::audit_policy(cluster)),
        )
        .flag("audit-log-path", format!("{}/audit.log", layout::AUDIT_LOGS))
        .flag("audit-log-maxage", 30)
        .flag("audit-log-maxbackup", 10)
        .flag("audit-log-maxsize", 100)
        // It says "not ready" for this long before it stops, so that balancers move away first.
        .flag("shutdown-delay-duration", "3s")
        // Otherwise open watches hold a stopping server for a minute.
        .flag("shutdown-watch-termination-grace-period", "2s")
        .after(&Unit::Etcd.service())
        .with(&[
            "LogsDirectory=kubernetes",
            "LogsDirectoryMode=0700",
            "OOMScoreAdjust=-998",
            "TimeoutStopSec=20",
        ]);
    let service =
        outbound::fit(gated(store(service, context), context), Unit::KubeApiserver, context);
    // kubeadm's kubelets sign their own certificates.
    let service = match context.keyring.and_then(|keys| keys.adoption) {
        Some(stage) if stage.is_mixed() => service,
        None if context.keyring.is_none() && cluster.adopts.is_some() => service,
        _ => service.shared_flag("kubelet-certificate-authority", layout::CLUSTER_TRUST),
    };
    let service = match policies::admission(cluster) {
        Some(text) => service
            .file_flag("admission-control-config-file", File::text(layout::ADMISSION_CONFIG, text)),
        None => service,
    };
    let service = match &cluster.api.certificate {
        // For that name alone: the cluster's own parts go on seeing the cluster CA's.
        Some(own) => service
            .flag("tls-sni-cert-key", format!("{0},{0}:{1}", layout::API_CERTIFICATE, own.name))
            .file(context.secret(layout::API_CERTIFICATE, Unit::KubeApiserver)),
        None => service,
    };
    if cluster.api.port < 1024 {
        service.with(&["AmbientCapabilities=CAP_NET_BIND_SERVICE"])
    } else {
        service
    }
}

fn store(service: Service, context: &RenderContext) -> Service {
    let cluster = context.cluster;
    let Some(external) = &cluster.external_etcd else {
        return service
            .flag("etcd-servers", etcd_servers(context))
            .shared_flag("etcd-cafile", layout::ETCD_TRUST)
            .leaf_flags("etcd-certfile", "etcd-keyfile", Leaf::ApiserverEtcdClient);
    };
    service
        .flag("etcd-servers", external.endpoints.join(","))
        .file_flag(
            "etcd-cafile",
            File::text(
                layout::EXTERNAL_ETCD_TRUST,
                cluster.user_files.text(FileKind::Certificates, &external.ca),
            ),
        )
        .file_flag(
            "etcd-certfile",
            context.secret(layout::EXTERNAL_ETCD_LOGIN, Unit::KubeApiserver),
        )
        .flag("etcd-keyfile", layout::EXTERNAL_ETCD_LOGIN)
}

pub fn gated(service: Service, context: &RenderContext) -> Service {
    let gates = Vec::from_iter(
        context.cluster.feature_gates.iter().map(|(name, on)| format!("{name}={on}")),
    );
    if gates.is_empty() { service } else { service.flag("feature-gates", gates.join(",")) }
}

/// A controller that runs etcd uses its own member alone: the loss of another controller then
/// stalls none of its requests, and a change of members restarts no API server.
pub fn etcd_servers(context: &RenderContext) -> String {
    if context.etcd_servers.contains(&context.node.address) {
        return https(Ipv4Addr::LOCALHOST.into(), port::ETCD_CLIENT);
    }
    let urls = context.etcd_servers.iter().map(|address| https(*address, port::ETCD_CLIENT));
    urls.collect::<Vec<_>>().join(",")
}

/// What the controller manager and the scheduler share. Both use the local API server, which is
/// never older than they are.
fn controller(
    context: &RenderContext,
    program: Program,
    kubeconfig: &str,
    client: Leaf,
    server: Leaf,
) -> Service {
    gated(Service::of(context.release(program)), context)
        .file_flag("kubeconfig", kubeconfig::file(kubeconfig, context.cluster.api.port, client))
        .flag("authentication-kubeconfig", kubeconfig)
        .flag("authorization-kubeconfig", kubeconfig)
        .shared_flag("client-ca-file", layout::CLUSTER_TRUST)
        .leaf_flags("tls-cert-file", "tls-private-key-file", server)
        .flag("bind-address", Ipv4Addr::LOCALHOST)
        .flag("leader-elect", true)
        .flag("profiling", false)
        .after(&Unit::KubeApiserver.service())
}

pub fn controller_manager(context: &RenderContext) -> Service {
    let (network, unit) = (&context.cluster.network, Unit::KubeControllerManager);
    let signer = context.public(|keys| Some(&keys.authorities.get(&Authority::ClusterCa)?.cert));
    let kubeconfig = layout::CONTROLLER_MANAGER_KUBECONFIG;
    let service = controller(
        context,
        Program::KubeControllerManager,
        kubeconfig,
        Leaf::ControllerManagerClient,
        Leaf::ControllerManagerServer,
    )
    .flag("cluster-name", &context.cluster.name)
    .flag("use-service-account-credentials", true)
    // Each of its forty controllers first makes an account, which the default of 20 drags out.
    .flag("kube-api-qps", 100)
    .flag("kube-api-burst", 200)
    .flag("allocate-node-cidrs", true)
    .flag("cluster-cidr", network.joined(|it| it.pod_subnet))
    .flag("service-cluster-ip-range", network.joined(|it| it.service_subnet))
    .shared_flag("root-ca-file", layout::CLUSTER_TRUST)
    .shared_flag("requestheader-client-ca-file", layout::FRONT_PROXY_TRUST)
    // The signer takes exactly one certificate, where the trust bundle may hold two.
    .file_flag("cluster-signing-cert-file", File::text(layout::SIGNER_CERT, signer))
    .file_flag("cluster-signing-key-file", context.secret(layout::SIGNER_KEY, unit))
    .file_flag(
        "service-account-private-key-file",
        context.secret(layout::CONTROLLER_MANAGER_SA_KEY, unit),
    )
    // It creates this folder, and the default is under /usr.
    .flag("flex-volume-plugin-dir", "/run/kube-controller-manager/volumeplugins")
    .with(&["RuntimeDirectory=kube-controller-manager"]);
    let stage = context.keyring.and_then(|keys| keys.adoption);
    let service = match stage.is_some_and(Stage::is_mixed)
        && adoption::batches_endpoints(&context.versions)
    {
        true => service
            .flag("endpointslice-updates-batch-period", format!("{}s", adoption::BATCH_SECONDS)),
        false => service,
    };
    network.stacks().fold(service, |service, stack| {
        service.flag(
            if stack.is_ipv6() { "node-cidr-mask-size-ipv6" } else { "node-cidr-mask-size-ipv4" },
            stack.node_prefix,
        )
    })
}

pub fn scheduler(context: &RenderContext) -> Service {
    controller(
        context,
        Program::KubeScheduler,
        layout::SCHEDULER_KUBECONFIG,
        Leaf::SchedulerClient,
        Leaf::SchedulerServer,
    )
}
