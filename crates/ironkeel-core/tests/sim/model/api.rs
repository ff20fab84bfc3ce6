//! The Kubernetes API: Nodes, cordons, pods and their budgets.

use std::collections::{BTreeMap, BTreeSet};

use ironkeel_core::model::LabelsAndTaints;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::kube::{self, DeprecatedApi, NodeView};
use ironkeel_core::observed::pods::{Cordon, EvictablePod};
use ironkeel_core::observed::volumes::LocalVolume;
use serde_json::Value;

use super::host::Host;
use super::{Done, Sim, require};

#[derive(Clone, Default)]
pub struct Api {
    pub nodes: BTreeMap<String, NodeView>,
    pub objects: BTreeMap<String, Value>,
    /// Changes whenever the objects do.
    pub revision: u64,
    /// A pod with no node is pending. Each namespace has a budget of one terminating pod.
    pub pods: Vec<EvictablePod>,
    /// When each pod was made, in Unix seconds. One that is not listed has always been there.
    pub born: BTreeMap<String, i64>,
    /// The encryption keys under which etcd holds Secrets.
    pub secret_keys: BTreeSet<String>,
    pub volumes: Vec<LocalVolume>,
    pub deprecated: BTreeSet<DeprecatedApi>,
}

impl Api {
    pub fn dns_replicas(&self) -> usize {
        let deployment = self.objects.get(ironkeel_core::render::objects::dns::DEPLOYMENT);
        deployment.and_then(|it| it["spec"]["replicas"].as_u64()).unwrap_or(2) as usize
    }
}

pub fn pod(namespace: &str, name: &str, node: &str) -> EvictablePod {
    let [namespace, name, node] = [namespace, name, node].map(str::to_owned);
    EvictablePod { namespace, name, node, ..EvictablePod::default() }
}

impl Sim {
    /// Whether the API server on `host` answers at this instant.
    pub fn serves(&self, host: &Host) -> bool {
        let reaches = |address: &std::net::IpAddr| {
            let owner = || self.hosts.values().find(|other| other.addresses.contains(address));
            (if address.is_loopback() { Some(host) } else { owner() })
                .is_some_and(|it| self.votes(it))
        };
        host.works(Unit::KubeApiserver, self.now)
            && host.processes[&Unit::KubeApiserver].etcd_servers.iter().any(reaches)
            && self.has_quorum()
    }

    pub(super) fn call_api(&self, on: &str) -> Done {
        require(self.serves(&self.hosts[on]), "the API does not answer")
    }

    /// Kubelets report, terminating pods end, and pending ones are placed.
    pub(super) fn tick_api(&mut self, seconds: u64) {
        if !self.hosts.values().any(|host| host.is_healthy(Unit::KubeApiserver)) {
            return;
        }
        for (name, view) in &mut self.api.nodes {
            let host = &self.hosts[name.as_str()];
            let reports = host.is_healthy(Unit::Kubelet)
                && (host.is_healthy(Unit::IronkeelBalancer)
                    || host.disk.kubeadm.foreign.contains(&Unit::Kubelet));
            view.error = (!reports).then(|| "its kubelet does not report".to_owned());
            if let Some(version) = reports.then(|| host.processes[&Unit::Kubelet].version).flatten()
            {
                view.kubelet_version = version.to_string();
            }
        }
        self.write_secrets();
        let (nodes, now) = (&self.api.nodes, self.unix_time());
        self.api.pods.retain_mut(|pod| {
            let ends = |view: &NodeView| {
                pod.terminating && view.error.is_none() && (seconds > 4 || !self.rng.one_in(3))
            };
            if nodes.get(&pod.node).is_some_and(ends) || !nodes.contains_key(&pod.node) {
                let open =
                    nodes.iter().filter(|(_, it)| it.takes_pods() && it.shape.taints.is_empty());
                pod.node = self.rng.pick(open).map(|(name, _)| name.clone()).unwrap_or_default();
                pod.terminating = false;
                self.api.born.insert(pod.name.clone(), now);
                return !pod.bare;
            }
            true
        });
    }

    pub(super) fn cordon(&mut self, name: &str, cordon: Option<Cordon>) {
        if let Some(view) =
            self.api.nodes.get_mut(name).filter(|it| it.cordon != Some(Cordon::Foreign))
        {
            view.cordon = cordon;
        }
    }

    pub(super) fn evict(&mut self, wanted: &[EvictablePod]) -> Done {
        let mut outcome = Ok(());
        for asked in wanted {
            let (pods, nodes) = (&mut self.api.pods, &self.api.nodes);
            // A pod on a dead node would hold the budget for ever, which is the application's problem.
            let spent = pods.iter().any(|pod| {
                pod.namespace == asked.namespace
                    && pod.terminating
                    && nodes.get(&pod.node).is_some_and(|view| view.error.is_none())
            });
            match pods.iter_mut().find(|pod| pod.name == asked.name && pod.node == asked.node) {
                Some(pod) if spent || pod.immovable_by.is_some() => {
                    outcome = Err("a budget forbids it")
                }
                Some(pod) => pod.terminating = true,
                None => {}
            }
        }
        outcome
    }

    pub(super) fn shape_node(&mut self, name: &str, shape: &LabelsAndTaints) {
        let unreported = Some("its kubelet has not reported yet".to_owned());
        let new = NodeView { error: unreported, has_pod_range: true, ..NodeView::default() };
        let view = self.api.nodes.entry(name.to_owned()).or_insert(new);
        let network = view.network_labels();
        (view.shape, view.owned) = (shape.clone(), shape.clone());
        network.write(&mut view.shape.labels);
    }

    pub(super) fn apply_object(&mut self, object: &Value) {
        let mut live = object.clone();
        for key in ["replicas", "updatedReplicas", "readyReplicas"] {
            live["status"][key] = object["spec"]["replicas"].clone();
        }
        self.api.objects.insert(kube::path(object), live);
        self.api.revision = self.serial();
    }
}
