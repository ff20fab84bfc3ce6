//! What the agents would report of the model.

use std::collections::BTreeMap;

use ipnet::IpNet;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::kube::{ApiView, PodView};
use ironkeel_core::observed::{Activity, EtcdView, Facts, Observation, UnitState, World};
use ironkeel_core::plan;
use ironkeel_core::render::objects::may_be_recalled;
use ironkeel_core::services::{BackendStatus, BalancerStatus, NodeStatus};

use super::Sim;
use super::host::{Host, State};

/// One run's connections, and what it last saw through them.
pub struct Fleet {
    /// A connection that has failed stays closed until it is dialled again.
    pub links: BTreeMap<&'static str, bool>,
    pub world: World,
    pub detail: bool,
    /// While it is set, the objects that may be recalled stay as they were last seen.
    pub recalls: bool,
    /// Of each disk and of the API's objects as they are in `world`. Copying them is the main cost.
    revisions: BTreeMap<&'static str, u64>,
}

const API: &str = "";

impl Fleet {
    /// To the nodes of the file, and then to the recorded members that have left it.
    pub fn connect(sim: &mut Sim) -> Self {
        let world = World { hosts: BTreeMap::new(), api: Err(String::new()), deprecated: None };
        let mut fleet = Self {
            links: BTreeMap::new(),
            world,
            detail: false,
            recalls: false,
            revisions: BTreeMap::new(),
        };
        sim.cluster.clone().nodes.iter().for_each(|node| fleet.dial(sim, &node.name));
        fleet.observe(sim);
        let record = plan::newest_record(&sim.cluster, &fleet.world);
        for name in Vec::from_iter(record.into_iter().flat_map(|it| it.members.keys().cloned())) {
            fleet.dial(sim, &name);
        }
        fleet
    }

    pub fn dial(&mut self, sim: &Sim, name: &str) {
        self.links
            .extend(sim.hosts.get_key_value(name).map(|(name, host)| (*name, host.answers())));
    }

    pub fn is_open(&self, name: &str) -> bool {
        self.links.get(name) == Some(&true)
    }

    pub fn observe(&mut self, sim: &Sim) {
        let mut before = std::mem::take(&mut self.world.hosts);
        for (name, open) in &mut self.links {
            let host = &sim.hosts[name];
            *open &= host.answers();
            let unchanged = self.revisions.insert(name, host.revision) == Some(host.revision);
            let kept = before.remove(*name).and_then(Result::ok).filter(|_| unchanged);
            let found = open.then(|| sim.live(host, kept.unwrap_or_else(|| stored(host))));
            let silent =
                || Finding::error(Id::Unreachable, format!("cannot reach {name}")).on(name);
            self.world.hosts.insert((*name).to_owned(), found.ok_or_else(silent));
        }
        plan::forget_strangers(&sim.cluster, &mut self.world);

        let unchanged = self.revisions.insert(API, sim.api.revision) == Some(sim.api.revision);
        let kept = std::mem::replace(&mut self.world.api, Err("no API server is ready".to_owned()));
        if self.world.api_host().is_some() {
            let objects = match kept {
                Ok(api) if unchanged => api.objects,
                Ok(ApiView { mut objects, .. }) if self.recalls => {
                    objects.retain(|path, _| may_be_recalled(path));
                    let fresh = sim.api.objects.iter().filter(|(path, _)| !may_be_recalled(path));
                    objects.extend(fresh.map(|(path, it)| (path.clone(), it.clone())));
                    self.revisions.remove(API);
                    objects
                }
                _ => sim.api.objects.clone(),
            };
            self.world.api = Ok(ApiView {
                holders: sim.rotation().is_some().then(|| sim.holders()),
                nodes: sim.api.nodes.clone(),
                objects,
                dns_pods: vec![PodView::default(); sim.api.dns_replicas()],
                evictable_pods: self.detail.then(|| sim.api.pods.clone()),
                volumes: self.detail.then(|| sim.api.volumes.clone()),
                ..ApiView::default()
            });
            self.world.deprecated = self.detail.then(|| sim.api.deprecated.clone());
        }
    }
}

fn stored(host: &Host) -> Observation {
    let facts = Facts {
        agent: format!("{}/0123/ironkeel", layout::AGENTS),
        addresses: host.addresses.iter().map(|address| IpNet::new_assert(*address, 24)).collect(),
        has_nft: true,
        has_iptables: true,
        cgroup_v2: true,
        resolver_file: Some("/etc/resolv.conf".to_owned()),
        ..Facts::default()
    };
    Observation { facts, ..host.disk.held.clone() }
}

impl Sim {
    /// Brings up to date all that is not a file.
    fn live(&self, host: &Host, mut found: Observation) -> Observation {
        (found.facts.now, found.boot_id) = (self.unix_time(), host.boots.to_string());
        found.has_etcd_data = host.disk.etcd_data.is_some();
        for unit in Unit::ALL {
            if found.units.contains_key(&unit)
                || found.files.contains_key(&unit.path())
                || host.disk.enabled.contains(&unit)
            {
                self.describe(host, unit, found.units.entry(unit).or_default());
            }
        }
        found.images = host.has_runtime().then(|| host.disk.images.clone());
        let member = host.disk.etcd_data.and_then(|id| self.etcd.member(id));
        found.etcd = member.filter(|_| host.works(Unit::Etcd, self.now)).map(|member| EtcdView {
            id: member.id,
            leader: self.etcd.leader,
            members: if member.learner { Vec::new() } else { self.etcd.members.clone() },
        });
        let backends = host.disk.backends.iter().map(|address| BackendStatus {
            address: *address,
            error: (!self.is_ready(address.ip())).then(|| "not ready".to_owned()),
        });
        found.balancer = host
            .works(Unit::IronkeelBalancer, self.now)
            .then(|| BalancerStatus { backends: backends.collect() });
        let name = found.membership.as_ref().map_or("", |it| &it.node);
        let (transports, wireguard_key) = self.pod_network(name).unzip();
        // The user's own plugin is taken to be installed.
        found.has_cni_config = true;
        found.service = host.is_healthy(Unit::IronkeelNode).then(|| NodeStatus {
            pod_range: Some(IpNet::default()),
            routes: self.api.nodes.len().saturating_sub(1),
            transports,
            wireguard_key: wireguard_key.flatten(),
            holds_vip: host.is_healthy(Unit::KubeApiserver),
            ..NodeStatus::default()
        });
        found
    }

    fn describe(&self, host: &Host, unit: Unit, state: &mut UnitState) {
        let process = host.processes.get(&unit);
        state.enabled = host.disk.enabled.contains(&unit);
        state.foreign = host.disk.kubeadm.foreign.contains(&unit);
        state.on_trial = host.disk.trials.contains_key(&unit);
        state.activity = match process.map(|process| process.state) {
            None | Some(State::Stopped) => Activity::Stopped,
            // One that keeps exiting is sometimes caught in the moment for which it runs.
            Some(State::Crashing) if !self.now.is_multiple_of(3) => {
                Activity::Restarting("status 1".to_owned())
            }
            Some(_) => Activity::Running,
        };
        state.crashes = process.map_or(0, |process| process.crashes);
        state.uptime_seconds = process.map_or(0, |process| self.now - process.since);
        state.error = (!host.is_healthy(unit)).then(|| "not ready".to_owned());
        state.runs_controllers = unit == Unit::KubeControllerManager && host.is_healthy(unit);
        if state.stamp.as_ref() != process.map(|process| &process.stamp) {
            state.stamp = process.map(|process| process.stamp.clone());
        }
    }
}
