//! The flags and fields that users may not set, because the cluster's model decides them.

use crate::model::unit::Unit;

const PKI: &str =
    "Ironkeel issues the certificates and keys; more names for the API go in `api.certSANs`";
const IDENTITY: &str = "it follows from the node's `name` and `address`";
const NETWORK: &str = "it follows from the `network` section";
const SECURITY: &str = "the cluster's security depends on it";
const FIXED: &str = "Ironkeel depends on its value";

/// Names, where a trailing `*` stands for any ending, and the hint for each.
type Rules = &'static [(&'static str, &'static str)];

const ETCD: Rules = &[
    (
        "name listen-client-urls listen-peer-urls advertise-client-urls initial-advertise-peer-urls",
        IDENTITY,
    ),
    ("initial-cluster* discovery* force-new-cluster", "members follow from the nodes' roles"),
    ("cert-file key-file trusted-ca-file client-cert-* client-key-file auto-tls", PKI),
    ("peer-cert-file peer-key-file peer-trusted-ca-file peer-client-* peer-auto-tls", PKI),
    ("data-dir wal-dir config-file enable-grpc-gateway", FIXED),
];

const API_SERVER: Rules = &[
    ("advertise-address bind-address", IDENTITY),
    ("secure-port", "set `api.port`"),
    ("tls-sni-cert-key", "set `api.certificate`"),
    (
        "etcd-prefix etcd-servers-overrides",
        "backups and key rotation depend on where objects are stored",
    ),
    ("service-cluster-ip-range", NETWORK),
    ("etcd-servers", "etcd's members follow from the nodes' roles, or from `etcd.external`"),
    (
        "tls-cert-file tls-private-key-file client-ca-file etcd-cafile etcd-certfile etcd-keyfile",
        PKI,
    ),
    (
        "kubelet-certificate-authority kubelet-client-* proxy-client-* requestheader-client-ca-file",
        PKI,
    ),
    ("service-account-key-file service-account-signing-key-file", PKI),
    (
        "requestheader-allowed-names authorization-mode authorization-config encryption-provider-config",
        SECURITY,
    ),
    (
        "authentication-config anonymous-auth oidc-*",
        "Ironkeel writes the authentication config; a provider goes in `oidc`",
    ),
];

const CONTROLLER_MANAGER: Rules = &[
    ("allocate-node-cidrs cluster-cidr node-cidr-mask-size* service-cluster-ip-range", NETWORK),
    ("root-ca-file requestheader-client-ca-file service-account-private-key-file", PKI),
    ("cluster-signing-cert-file cluster-signing-key-file", PKI),
    ("use-service-account-credentials", SECURITY),
];

const EVERY_CONTROLLER: Rules = &[
    ("tls-cert-file tls-private-key-file client-ca-file", PKI),
    (
        "kubeconfig authentication-kubeconfig authorization-kubeconfig master secure-port leader-elect",
        FIXED,
    ),
];

const KUBELET: Rules = &[
    ("hostname-override node-ip", IDENTITY),
    ("config config-dir", "put its fields in `kubernetes.kubelet.config`"),
    ("container-runtime-endpoint", "set `runtime.socket`"),
    ("register-with-taints", "set the node's `taints`"),
    ("cluster-domain pod-cidr", NETWORK),
    ("tls-cert-file tls-private-key-file client-ca-file rotate-* bootstrap-kubeconfig", PKI),
    ("anonymous-auth authorization-mode authentication-token-webhook", SECURITY),
    ("kubeconfig root-dir cgroup-driver healthz-* port register-node", FIXED),
];

const KUBE_PROXY: Rules = &[
    ("hostname-override bind-address", IDENTITY),
    ("cluster-cidr", NETWORK),
    ("kubeconfig config master healthz-bind-address", FIXED),
];

const KUBELET_FIELDS: Rules = &[
    ("registerWithTaints", "set the node's `taints`"),
    ("clusterDomain podCIDR", NETWORK),
    ("tlsCertFile tlsPrivateKeyFile rotateCertificates serverTLSBootstrap", PKI),
    ("authentication authorization", SECURITY),
    ("apiVersion kind cgroupDriver containerRuntimeEndpoint healthz* port registerNode", FIXED),
];

fn find(rules: Rules, name: &str) -> Option<&'static str> {
    let fits = |pattern: &str| {
        pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
    };
    rules.iter().find(|(names, _)| names.split(' ').any(fits)).map(|(_, hint)| *hint)
}

/// Why users may not set this flag, if they may not.
pub fn flag(unit: Unit, name: &str) -> Option<&'static str> {
    // Kubernetes reads `_` in a flag as `-`.
    let name = &name.replace('_', "-");
    match unit {
        Unit::Etcd => find(ETCD, name),
        Unit::KubeApiserver => find(API_SERVER, name),
        Unit::KubeControllerManager => {
            find(CONTROLLER_MANAGER, name).or(find(EVERY_CONTROLLER, name))
        }
        Unit::KubeScheduler if name == "config" => Some(
            "name one of `files`, whose `clientConnection.kubeconfig` is /etc/kubernetes/scheduler.conf",
        ),
        Unit::KubeScheduler => find(EVERY_CONTROLLER, name),
        Unit::Kubelet => find(KUBELET, name),
        Unit::KubeProxy => find(KUBE_PROXY, name),
        Unit::IronkeelBalancer | Unit::IronkeelNode | Unit::Containerd => Some(FIXED),
    }
}

pub fn kubelet_field(name: &str) -> Option<&'static str> {
    find(KUBELET_FIELDS, name)
}

/// Traefik reads its flags in any case.
pub fn traefik_flag(name: &str) -> Option<&'static str> {
    const TRAEFIK: Rules = &[(
        "configfile ping* entrypoints.web.address entrypoints.websecure.address entrypoints.traefik.address",
        FIXED,
    )];
    find(TRAEFIK, &name.to_ascii_lowercase())
}
