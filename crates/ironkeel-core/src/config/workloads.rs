//! The sections of `cluster.yaml` for what applications need. See [`super::types`].

use schemars::JsonSchema;
use serde::Deserialize;

use super::types::sections;
use crate::model::{Args, Role};

sections! {
    pub struct Metrics {
        /// Serve [the metrics API](applications.md#use-kubectl-top-and-autoscalers), for `kubectl top` and autoscalers. Default: true, unless
        /// an add-on is metrics-server
        pub enabled: Option<bool>,
    }

    pub struct Storage {
        pub local: LocalStorage,
    }

    pub struct LocalStorage {
        /// A StorageClass whose [volumes](applications.md#provide-local-volumes) are directories on one node. Default: false
        pub enabled: bool,
        /// Where each node keeps them. Default: /var/lib/ironkeel-volumes
        pub folder: Option<String>,
    }

    pub struct Ingress {
        /// Run Traefik as the [ingress controller](applications.md#run-an-ingress-controller). Default: false
        pub enabled: bool,
        /// Take ports 80 and 443 of its nodes, in place of a LoadBalancer. Default: true without `loadBalancer.addresses`
        pub host_ports: Option<bool>,
        /// The address that its LoadBalancer asks for. Default: the first that is free
        pub address: Option<String>,
        /// The names of the nodes that may run it. Default: the workers
        pub nodes: Vec<String>,
        /// How many pods it has, at most one on a node. Default: 2; with host ports, one on each of its nodes
        #[schemars(range(min = 1))]
        pub replicas: Option<u16>,
        /// Traefik's flags, without their dashes.
        pub extra_args: Args,
    }

    pub struct Traefik {
        /// The full version of the ingress controller, from 3.7.0. Default: 3.7.19
        pub version: Option<String>,
    }

    pub struct Containerd {
        /// A full version. Default: [by Kubernetes version](#versions)
        pub version: Option<String>,
        pub runtimes: Vec<Handler>,
        pub drop_ins: Vec<DropIn>,
    }

    pub struct Handler {
        /// The name of [a runtime handler](applications.md#add-container-runtimes), and of its RuntimeClass. Required.
        pub name: Option<String>,
        /// The path on the nodes of a program that takes runc's place.
        pub binary: Option<String>,
        /// Its shim, as containerd names it. Default: io.containerd.runc.v2
        pub r#type: Option<String>,
        /// The roles, and the names, of the nodes that get it. Default: every node
        pub roles: Vec<Role>,
        /// The roles, and the names, of the nodes that get it. Default: every node
        pub nodes: Vec<String>,
    }

    pub struct DropIn {
        /// A TOML file that is laid over containerd's config. Required.
        pub source: Option<String>,
        /// The roles, and the names, of the nodes that get it. Default: every node
        pub roles: Vec<Role>,
        /// The roles, and the names, of the nodes that get it. Default: every node
        pub nodes: Vec<String>,
    }
}
