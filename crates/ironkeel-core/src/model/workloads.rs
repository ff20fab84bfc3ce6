//! What the cluster provides for applications: metrics, local volumes and the ingress.

use std::net::IpAddr;

use super::{Args, Cluster, Node, Role, Taint};

#[derive(Clone, Debug, PartialEq)]
pub struct Workloads {
    pub serves_metrics: bool,
    /// Present if local volumes are on.
    pub volume_folder: Option<String>,
    pub ingress: Option<Ingress>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ingress {
    pub has_host_ports: bool,
    pub address: Option<IpAddr>,
    pub nodes: Vec<String>,
    pub replicas: Option<usize>,
    pub extra_args: Args,
}

pub const WEB_PORTS: [(&str, u16); 2] = [("web", 80), ("websecure", 443)];

/// Where the ingress controller's pods may go.
pub struct Placement<'c> {
    /// Those that may get a pod, and so need the image.
    pub nodes: Vec<&'c Node>,
    /// They are just the workers, so a label selects them and a new one changes no pod.
    pub is_by_role: bool,
}

impl Ingress {
    /// With fewer than two workers, controllers stand in.
    pub fn placement<'c>(&self, cluster: &'c Cluster) -> Placement<'c> {
        let those = |test: &dyn Fn(&Node) -> bool| {
            Vec::from_iter(cluster.nodes.iter().filter(|it| it.has_kubelet() && test(it)))
        };
        if !self.nodes.is_empty() {
            return Placement {
                nodes: those(&|it| self.nodes.contains(&it.name)),
                is_by_role: false,
            };
        }
        let is_open =
            |it: &Node| !it.taints.iter().any(Taint::repels) && !self.hides_api(cluster, it);
        let workers = those(&|it| it.is(Role::Worker) && is_open(it));
        if workers.len() < 2 {
            return Placement { nodes: those(&is_open), is_by_role: false };
        }
        let is_by_role = cluster.with_role(Role::Worker).all(|it| !self.hides_api(cluster, it));
        Placement { nodes: workers, is_by_role }
    }

    /// Whether a host port there would take the API server's.
    pub fn hides_api(&self, cluster: &Cluster, node: &Node) -> bool {
        self.has_host_ports
            && node.is(Role::Controller)
            && WEB_PORTS.iter().any(|(_, port)| *port == cluster.api.port)
    }
}
