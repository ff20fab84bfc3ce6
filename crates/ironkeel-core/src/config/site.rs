//! The sections of `cluster.yaml` that fit a cluster to its site. See [`super::types`].

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::types::{Secret, sections};
use crate::model::Role;
use crate::model::artifact::Arch;
use crate::model::security::SecurityLevel;

sections! {
    pub struct Addon {
        /// The name of an [add-on](addons.md), and of its Helm release. Required.
        pub name: Option<String>,
        /// Files, directories of `.yaml`, `.yml` and `.json` files, or directories with a kustomization.
        pub manifests: Vec<String>,
        /// The https URL of a manifest, which comes before those.
        pub url: Option<String>,
        /// The digest of the file at `url`.
        pub sha256: Option<String>,
        /// A chart's directory or `.tgz`, an `oci://` address, or its name in `repo`.
        pub chart: Option<String>,
        /// The URL of a chart repository.
        pub repo: Option<String>,
        /// The exact version of a chart that is not local.
        pub version: Option<String>,
        /// Helm values, each as a map or as a file's path. A later one overrides an earlier one. Here YAML's types hold.
        pub values: Vec<serde_json::Value>,
        /// A map from a value's path, such as `auth.password`, to `{file: PATH}` or `{env: NAME}`.
        pub secret_values: BTreeMap<String, Secret>,
        /// For objects that name none. A chart's is made if it is missing. Default: default
        pub namespace: Option<String>,
        /// How long it may take to become healthy. Default: 5m
        pub timeout: Option<String>,
    }

    pub struct Helm {
        /// The full version of the `helm` that a control plane node runs for charts. Default: 4.2.0
        pub version: Option<String>,
    }

    pub struct Kustomize {
        /// The full version of the `kustomize` that your machine runs for add-ons. Default: 5.8.1
        pub version: Option<String>,
    }

    pub struct Oidc {
        /// The https URL of the provider that people [sign in](sign-in.md) with, exactly as its tokens have it.
        pub issuer: Option<String>,
        /// The client whose tokens are accepted.
        pub client_id: Option<String>,
        /// A PEM file with the provider's CA. Default: the control plane nodes' roots and `trustedCAs`
        pub ca: Option<String>,
        /// The claim that names the user. Default: sub
        pub username_claim: Option<String>,
        /// The claim that lists the groups. Default: groups
        pub groups_claim: Option<String>,
        /// Goes before each user's and group's name. Default: `oidc:`
        pub prefix: Option<String>,
        /// What `kubelogin` asks for besides `openid`.
        pub scopes: Vec<String>,
        pub bindings: Vec<Binding>,
    }

    pub struct Binding {
        /// A group as the provider names it, without the prefix. Required.
        pub group: Option<String>,
        /// The ClusterRole that it gets, such as `view`. Required.
        pub role: Option<String>,
        /// Where it gets that. Default: the whole cluster
        pub namespaces: Vec<String>,
    }

    pub struct ExternalEtcd {
        /// The https URLs of [an etcd that you run](site.md#use-an-external-etcd). No node then runs one.
        pub endpoints: Vec<String>,
        /// A PEM file with the CA of its servers.
        pub ca: Option<String>,
        /// A PEM file with the API servers' client certificate.
        pub cert: Option<String>,
        pub key: Secret,
    }

    pub struct Proxy {
        /// The [proxy](site.md#use-a-proxy) for plain HTTP, as a URL.
        pub http: Option<String>,
        /// The proxy for HTTPS, as a URL. Default: `proxy.http`
        pub https: Option<String>,
        /// Domains, addresses and ranges that are reached directly, besides the cluster's own.
        pub no_proxy: Vec<String>,
        /// The name to log in with.
        pub username: Option<String>,
        pub password: Secret,
    }

    pub struct Registry {
        /// A [registry](site.md#use-private-registries-and-mirrors) as images name it, with its port if they have one. Required.
        pub host: Option<String>,
        /// URLs to pull its images from, in order.
        pub mirrors: Vec<String>,
        /// A PEM file with the CA of the registry and its mirrors.
        pub ca: Option<String>,
        /// The name to log in with.
        pub username: Option<String>,
        pub password: Secret,
    }

    pub struct LoadBalancer {
        /// Free addresses, `A-B` ranges and prefixes on the nodes' network, for [Services of type LoadBalancer](load-balancers.md).
        pub addresses: Vec<String>,
    }

    pub struct Firewall {
        /// [Close the cluster's own ports](networking.md#restrict-access-to-cluster-ports) to all but its nodes and pods. Default: true
        pub enabled: Option<bool>,
        /// Addresses and ranges that may reach those ports too, and [pods and Services](networking.md#reach-pod-ips-and-clusterips-from-outside) by their own addresses.
        pub allow: Vec<String>,
        /// Addresses and ranges that may reach the API, besides the nodes, pods and `allow`. Default: all
        pub api_from: Vec<String>,
        /// [Open a host's firewalld or ufw](hosts.md#work-with-firewalld-or-ufw) to the cluster. Default: true
        pub open_host_firewall: Option<bool>,
    }

    pub struct ExtraFile {
        /// Where an [extra file](extending.md#add-files-and-systemd-units) goes on a node. Required.
        pub path: Option<String>,
        /// The text file to put there. Required.
        pub source: Option<String>,
        /// Its permissions, in octal. If others may not read it, no plan shows it. Default: 0644
        pub mode: Option<String>,
        /// Its owner. A missing account is made. Default: root
        pub owner: Option<String>,
        /// The roles, and the names, of the nodes that get it. Default: every node
        pub roles: Vec<Role>,
        /// The roles, and the names, of the nodes that get it. Default: every node
        pub nodes: Vec<String>,
    }

    pub struct ExtraUnit {
        /// A systemd unit's file, which also gives it its name. Required.
        pub source: Option<String>,
        /// The roles, and the names, of the nodes that get it. Default: every node
        pub roles: Vec<Role>,
        /// The roles, and the names, of the nodes that get it. Default: every node
        pub nodes: Vec<String>,
    }

    pub struct Dns {
        /// Where CoreDNS [sends other names](applications.md#configure-cluster-dns), each as `ADDRESS` or `ADDRESS:PORT`. Default: the
        /// node's DNS servers
        pub forwarders: Vec<String>,
        /// A map from a domain to the servers that know it.
        pub stub_zones: BTreeMap<String, Vec<String>>,
        /// How many pods CoreDNS has, at most one on a node. Default: 2, or one for each 16 nodes
        #[schemars(range(min = 1))]
        pub replicas: Option<u16>,
        /// A map from a name to its fixed addresses.
        pub hosts: BTreeMap<String, Vec<String>>,
        /// Lines for the Corefile's main server block.
        #[schemars(extend("contentMediaType" = "text/plain"))]
        pub plugins: Option<String>,
        /// More server blocks for the Corefile.
        #[schemars(extend("contentMediaType" = "text/plain"))]
        pub servers: Option<String>,
        /// A file with the whole Corefile, in place of the keys above but `replicas`.
        pub corefile: Option<String>,
        /// The address of the Service `kube-dns`. It cannot change later. Default: the tenth of `network.serviceSubnet`
        pub address: Option<String>,
    }

    pub struct DataFolders {
        /// An empty directory [on another mount](extending.md#put-data-on-other-disks) for this program's data.
        pub etcd: Option<String>,
        /// An empty directory [on another mount](extending.md#put-data-on-other-disks) for this program's data.
        pub containerd: Option<String>,
        /// An empty directory [on another mount](extending.md#put-data-on-other-disks) for this program's data.
        pub kubelet: Option<String>,
    }

    pub struct Runtime {
        /// The socket of [a runtime of your own](extending.md#use-your-own-container-runtime). Default: Ironkeel runs containerd
        pub socket: Option<String>,
    }

    pub struct PodSecurity {
        /// The [Pod Security](extending.md#configure-admission-and-audit) level where a namespace sets none: `privileged`,
        /// `baseline` or `restricted`. Default: privileged
        pub enforce: Option<SecurityLevel>,
        /// The level beyond which a pod draws a warning and an audit entry. Default: that of `enforce`
        pub warn: Option<SecurityLevel>,
        /// Namespaces with no limit, besides `kube-system`.
        pub exempt: Vec<String>,
    }

    pub struct Bundle {
        /// Container images that [`bundle create`](air-gap.md) pulls, and that nodes load from the bundle.
        pub images: Vec<String>,
        /// Any of `amd64`, `arm64`. Those of `boot.profiles` are added. Default: amd64
        pub architectures: Vec<Arch>,
    }
}
