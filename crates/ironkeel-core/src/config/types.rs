//! `cluster.yaml` as written. Everything is optional here, so that a file with one mistake can
//! still be checked for others; validation knows what is required.
//!
//! The comments on the fields are the reference in the manual and in `ironkeel schema`. Each may end
//! in "Required." or in "Default: VALUE".

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::machines::{Bmc, Boot, Disk, Link};
use super::{site, workloads};
use crate::model::rollout::reboots::Day;
use crate::model::{Args, Backend, Role};

/// Declares sections that refuse unknown keys.
macro_rules! sections {
    ($($item:item)*) => {$(
        #[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
        #[serde(default, deny_unknown_fields, rename_all = "camelCase")]
        $item
    )*};
}

pub(super) use sections;

sections! {
    pub struct Config {
        /// `ironkeel/v1`. Required.
        pub api_version: Option<String>,
        /// Files with [settings that clusters share](ci.md#share-settings-between-clusters). This file's own keys win.
        pub include: Vec<String>,
        /// A lower-case DNS name of up to 63 characters. Required.
        pub name: Option<String>,
        /// Kubernetes and its components. Required.
        pub kubernetes: Kubernetes,
        pub etcd: Etcd,
        pub containerd: workloads::Containerd,
        pub runc: Pinned,
        pub cni: Pinned,
        pub coredns: Coredns,
        pub traefik: workloads::Traefik,
        pub runtime: site::Runtime,
        pub api: Api,
        pub network: Network,
        pub load_balancer: site::LoadBalancer,
        pub dns: site::Dns,
        pub metrics: workloads::Metrics,
        pub storage: workloads::Storage,
        pub ingress: workloads::Ingress,
        pub firewall: site::Firewall,
        pub proxy: site::Proxy,
        pub registries: Vec<site::Registry>,
        /// PEM files with [more CAs](site.md#trust-your-own-cas) for whatever the cluster calls outside.
        #[serde(rename = "trustedCAs")]
        pub trusted_cas: Vec<String>,
        pub oidc: site::Oidc,
        pub addons: Vec<site::Addon>,
        pub helm: site::Helm,
        pub kustomize: site::Kustomize,
        pub files: Vec<site::ExtraFile>,
        pub units: Vec<site::ExtraUnit>,
        pub data_folders: site::DataFolders,
        pub pki: Pki,
        pub adopt: Adopt,
        pub backup: Backup,
        pub artifacts: Artifacts,
        pub bundle: site::Bundle,
        pub rollout: Rollout,
        pub reboots: Reboots,
        pub checks: Checks,
        pub ssh: Ssh,
        pub read_only: ReadOnly,
        pub boot: Boot,
        /// The machines. Required.
        pub nodes: Vec<Node>,
    }

    pub struct Kubernetes {
        /// A full version, 1.32.0 to 1.37.x. Required.
        pub version: Option<String>,
        pub api_server: Component,
        pub controller_manager: Component,
        pub scheduler: Component,
        pub kubelet: Kubelet,
        pub kube_proxy: KubeProxy,
        /// A map of feature gates, for every component.
        pub feature_gates: BTreeMap<String, bool>,
        /// A file with an audit `Policy`. Default: [who did what, without bodies](extending.md#configure-admission-and-audit)
        pub audit_policy: Option<String>,
        /// A file with an `AdmissionConfiguration`.
        pub admission_config: Option<String>,
        pub pod_security: site::PodSecurity,
    }

    pub struct KubeProxy {
        /// False for a CNI plugin that [takes its place](extending.md#replace-kube-proxy). Default: true
        pub enabled: Option<bool>,
        /// [Flags](#flags), without their dashes.
        pub extra_args: Args,
    }

    pub struct Component {
        /// [Flags](#flags), without their dashes.
        pub extra_args: Args,
    }

    pub struct Kubelet {
        /// [Flags](#flags), without their dashes.
        pub extra_args: Args,
        /// Fields of the [KubeletConfiguration](extending.md#configure-the-kubelet). Here YAML's types
        /// hold: `"50"` is text, not a number.
        pub config: serde_json::Map<String, serde_json::Value>,
    }

    pub struct Etcd {
        /// A full version. Default: [by Kubernetes version](#versions)
        pub version: Option<String>,
        /// [Flags](#flags), without their dashes.
        pub extra_args: Args,
        pub external: site::ExternalEtcd,
    }

    pub struct Coredns {
        /// A full version. Default: [by Kubernetes version](#versions)
        pub version: Option<String>,
        /// An image to pull instead. Default: one built on each node; with `runtime.socket`, upstream's
        pub image: Option<String>,
    }

    pub struct Pinned {
        /// A full version. Default: [by Kubernetes version](#versions)
        pub version: Option<String>,
    }

    pub struct Api {
        /// A free address on the control plane nodes' network: the [VIP](networking.md#give-the-api-a-vip).
        pub vip: Option<String>,
        /// What admins' kubeconfigs name: `host`, `host:port` or an https URL. With no port, a host gets `api.port`
        /// and a URL 443. Default: `api.vip`, else a control plane node
        pub endpoint: Option<String>,
        /// The API servers' port. Default: 6443
        #[schemars(range(min = 1))]
        pub port: Option<u16>,
        /// More names and addresses for the API's certificate.
        #[serde(rename = "certSANs")]
        pub cert_sans: Vec<String>,
        pub certificate: Certificate,
    }

    pub struct Certificate {
        /// A PEM file with [your own certificate](certificates.md#serve-the-api-with-your-own-certificate) for the name in
        /// `api.endpoint`, and its chain.
        pub cert: Option<String>,
        pub key: Secret,
        /// A PEM file with the CA that kubeconfigs trust it by. Default: the client's own roots
        pub ca: Option<String>,
    }

    pub struct Network {
        /// The pod CIDR, or one of [each family](networking.md#use-ipv6-or-dual-stack). No CIDR may overlap
        /// another, or hold a node's address or `api.vip`. Default: 10.244.0.0/16, or fd00:10:244::/48
        pub pod_subnet: Vec<String>,
        /// The range for Services, /12 to /27 or /108 to /123, or one of each family. Its first address is the API's
        /// and its tenth is DNS. Default: 10.96.0.0/16, or fd00:10:96::/112
        pub service_subnet: Vec<String>,
        /// The prefix length of each node's share of the IPv4 pod CIDR, 8 to 28. Default: 24
        #[schemars(range(min = 8, max = 28))]
        pub node_prefix: Option<u8>,
        /// The same for IPv6, 32 to 124. Default: 64
        #[schemars(range(min = 32, max = 124))]
        pub node_prefix6: Option<u8>,
        /// The cluster's DNS domain. Default: cluster.local
        pub dns_domain: Option<String>,
        /// `vxlan`, `host-gw` or `wireguard` for the built-in [pod network](networking.md#choose-a-pod-network); `none` to install
        /// your own. Default: vxlan
        pub backend: Option<Backend>,
    }

    pub struct Pki {
        /// How long a node's certificates last: 1m to 3650d, in one of `s`, `m`, `h`, `d`. Default: 365d
        pub leaf_lifetime: Option<String>,
        /// Raise it and `apply` to cut off every admin kubeconfig made so far. Default: 1
        #[schemars(range(min = 1))]
        pub admin_generation: Option<u16>,
        #[serde(rename = "clusterCA")]
        pub cluster_ca: OwnCa,
        #[serde(rename = "etcdCA")]
        pub etcd_ca: OwnCa,
        #[serde(rename = "frontProxyCA")]
        pub front_proxy_ca: OwnCa,
    }

    pub struct Adopt {
        /// The digest of the CA of the kubeadm cluster that `apply` may [take over](adopt.md). `adopt` writes it.
        #[serde(rename = "clusterCA")]
        pub cluster_ca: Option<String>,
        /// The digest of the flags and files that `adopt` read. The takeover begins only if they are still the same.
        pub read: Option<String>,
    }

    pub struct OwnCa {
        /// A PEM file with [a CA of your own](certificates.md#use-your-own-cas). Default: Ironkeel makes one
        pub cert: Option<String>,
        pub key: Secret,
    }

    pub struct Backup {
        /// The public keys of age that [backups](backup.md) are encrypted to. Scheduled ones need at least one.
        pub recipients: Vec<String>,
        /// How often the control plane nodes back up: 1m to 30d. Default: 6h
        pub every: Option<String>,
        /// How many scheduled backups stay in each place. Default: 28
        #[schemars(range(min = 1))]
        pub keep: Option<u16>,
        /// A directory on the control plane nodes, into which each backs up.
        pub folder: Option<String>,
        pub s3: S3,
    }

    pub struct S3 {
        /// The server's http or https URL, without the bucket.
        pub endpoint: Option<String>,
        /// A bucket that exists.
        pub bucket: Option<String>,
        /// A directory in the bucket.
        pub prefix: Option<String>,
        /// The region that requests are signed for. Default: us-east-1
        pub region: Option<String>,
        pub access_key: Secret,
        pub secret_key: Secret,
    }

    pub struct Rollout {
        /// How many workers may be drained, restarted or rebooted at once: a number, or a share such as 25%. Default: 1
        pub max_unavailable: Option<String>,
        /// How long a drain may take. Default: 5m
        pub drain_timeout: Option<String>,
        /// A Node label, such as a rack or zone. Nodes with different values are never down together.
        pub failure_domain: Option<String>,
        pub health_gate: HealthGate,
        /// As if `--allow-bare-pod-loss` were always given. Default: false
        pub allow_bare_pod_loss: bool,
        /// As if `--allow-emptydir-loss` were always given. Default: false
        pub allow_empty_dir_loss: bool,
        /// As if `--allow-unreplaced-pods` were always given. Default: false
        pub allow_unreplaced_pods: bool,
        /// As if `--allow-downtime` were always given. Default: false
        pub allow_downtime: bool,
    }

    pub struct HealthGate {
        /// A program and its arguments, run on your machine, that must [exit with 0](operations.md#control-the-pace-of-a-rollout).
        pub command: Vec<String>,
        /// Instead of a command: the kind of an object, such as Deployment.
        pub kind: Option<String>,
        /// The API version of that kind. Default: apps/v1
        pub api_version: Option<String>,
        /// That object's namespace. Default: default
        pub namespace: Option<String>,
        /// That object's name.
        pub name: Option<String>,
        /// The type of its condition that must be True. Default: Available
        pub condition: Option<String>,
        /// How long the gate is tried before the run stops. Default: 10m
        pub timeout: Option<String>,
    }

    pub struct ReadOnly {
        /// Public SSH keys, each as a line of `authorized_keys`, for the [read-only account](ci.md#set-up-the-read-only-account).
        pub keys: Vec<String>,
    }

    pub struct Reboots {
        /// Reboot nodes whose OS asks for it, one at a time: see [Unattended reboots](reboots.md#turn-on-unattended-reboots). Default: false
        pub automatic: bool,
        /// Keep locksmithd, Zincati and unattended-upgrades from rebooting a host by themselves. Default: true
        pub hold: Option<bool>,
        /// When a reboot may start. Without it, at any time.
        pub window: Window,
        /// Evict pods that have an `emptyDir`, whose data is then lost. Default: false
        pub allow_empty_dir_loss: bool,
        /// Evict pods that no controller will make again. Default: false
        pub allow_bare_pods: bool,
        /// Reboot the only control plane node, or one of fewer than three etcd members, although the API is down meanwhile.
        /// Default: false
        pub allow_downtime: bool,
    }

    pub struct Window {
        /// The days on which the window opens: `mon`, `tue`, `wed`, `thu`, `fri`, `sat`, `sun`. Default: every day
        pub days: Vec<Day>,
        /// When reboots may start, as `HH:MM` in UTC. A window needs a length too, and may cross midnight. Default:
        /// any time
        pub start: Option<String>,
        /// How long the window stays open: 1m to 7d.
        pub length: Option<String>,
    }

    pub struct Checks {
        /// The ids of [checks](findings.md#checks) to skip.
        pub skip: Vec<String>,
    }

    pub struct Artifacts {
        /// An http or https URL, a directory, or a [bundle](air-gap.md): see [Downloads](#downloads).
        pub mirror: Option<String>,
        /// A file with the [checksums](#checksums) of the mirror's files, as `sha256sum` prints them.
        pub checksums: Option<String>,
        /// Whether nodes try the mirror or upstream themselves, before your machine [delivers](performance.md#deliveries). Default: true
        pub fetch_on_nodes: Option<bool>,
        /// Image archives to load into containerd on every node: plain tar files, as from `docker save`.
        pub images: Vec<String>,
    }

    pub struct Ssh {
        /// The name or SSH alias to connect to. Set it on a node, unless there is only one. Default: the node's
        /// address
        pub host: Option<String>,
        /// Root, or a user with sudo. Default: your SSH config
        pub user: Option<String>,
        /// The port of sshd. Default: your SSH config
        #[schemars(range(min = 1))]
        pub port: Option<u16>,
        /// A private key file. Default: your SSH config
        pub key: Option<String>,
        /// Jump hosts, as for `ssh -J`. On a node, `[]` drops the top-level ones. Default: your SSH config
        pub jump: Vec<String>,
        /// An SSH config file to use instead of yours.
        pub config_file: Option<String>,
        pub sudo_password: Secret,
    }

    pub struct Secret {
        /// The file or the environment variable that holds the secret. It is never inline.
        pub file: Option<String>,
        /// The file or the environment variable that holds the secret. It is never inline.
        pub env: Option<String>,
    }

    pub struct Node {
        /// The node's name in Kubernetes and etcd, whatever its host name. Same form as `name`. Required.
        pub name: Option<String>,
        /// One of the host's own addresses, at which the other nodes reach it. Required.
        pub address: Option<String>,
        /// With dual stack, its address of the other family.
        pub second_address: Option<String>,
        /// Any of `controller`, `worker`, `etcd`. Required.
        pub roles: Vec<Role>,
        /// MAC addresses that the host must have, in any usual spelling.
        pub mac: Vec<String>,
        /// A map of Node labels.
        pub labels: BTreeMap<String, String>,
        /// Each as `key=value:Effect` or `key:Effect`.
        pub taints: Vec<String>,
        /// Fields that override `kubernetes.kubelet.config` on this node.
        pub kubelet: serde_json::Map<String, serde_json::Value>,
        /// Drains the node, and makes everything leave it alone. Default: false
        pub maintenance: bool,
        /// Overrides `ssh`, key by key.
        pub ssh: Ssh,
        pub disk: Disk,
        /// The name of its profile. With this or a `disk`, Ironkeel [installs its OS](boot.md). Default: the
        /// first profile
        pub profile: Option<String>,
        /// Its address while it boots from the network. Default: `address`
        pub boot_address: Option<String>,
        /// Overrides `boot.link`, key by key.
        pub link: Link,
        pub bmc: Bmc,
    }
}
