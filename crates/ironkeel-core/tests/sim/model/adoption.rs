//! A cluster of kubeadm's in the model, and the steps that take it over and give it back.

use std::collections::{BTreeMap, BTreeSet};

use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::cert::Authority;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::model::{Role, layout};
use ironkeel_core::observed::kubeadm::Former;
use ironkeel_core::observed::{Observation, StartedWith};
use ironkeel_core::plan::step::{Action, Adopt};
use ironkeel_core::render::spec;
use ironkeel_core::state::adoption::{Adoption, Stage};

use super::file::File;
use super::host::{Host, Process, State};
use super::perform::{Fuse, states};
use super::{Done, Sim, api};

/// The "key" of Secrets that are not encrypted.
pub const PLAIN: &str = "plain";

#[derive(Clone, Default)]
pub struct Kubeadm {
    pub foreign: BTreeSet<Unit>,
    /// The foreign units whose manifest is away.
    stopped: BTreeSet<Unit>,
    /// Those whose trial is their takeover.
    pub tried: BTreeSet<Unit>,
    pub has_runtime: bool,
    etcd_servers: Vec<std::net::IpAddr>,
}

impl Host {
    pub fn has_runtime(&self) -> bool {
        self.disk.kubeadm.has_runtime || self.is_healthy(Unit::Containerd)
    }

    pub(super) fn spawn_foreign(&self, unit: Unit, now: u64, delay: u64) -> Option<Process> {
        let (version, kubeadm) = (self.installed(unit), &self.disk.kubeadm);
        let definition = format!("foreign {}", version.map(String::from).unwrap_or_default());
        let keys = (unit == Unit::KubeApiserver)
            .then(|| (layout::ENCRYPTION_CONFIG.to_owned(), PLAIN.to_owned()));
        (!kubeadm.stopped.contains(&unit)).then(|| Process {
            state: State::Running,
            version,
            stamp: StartedWith { definition, inputs: keys.into_iter().collect() },
            since: now,
            ready_at: now + delay,
            crashes: 0,
            healthy: false,
            etcd_servers: kubeadm.etcd_servers.clone(),
            trusts: Vec::new(),
            shows: Vec::new(),
        })
    }
}

impl Sim {
    /// With the file that `adopt` would write.
    pub fn of_kubeadm(names: &[&str]) -> Self {
        let mut file = File::of(names);
        file.0["api"] = serde_json::json!({"endpoint": "203.0.113.10:6443"});
        file.set("adopt.clusterCA", "0".repeat(64));
        file.set("network.backend", "none");
        file.set("runtime.socket", layout::CONTAINERD_SOCKET);
        let mut sim = Self::new(file);
        let cluster = sim.cluster.clone();
        for node in &cluster.nodes {
            let version = |unit| {
                if unit == Unit::Etcd { cluster.pins.etcd } else { Some(cluster.pins.kubernetes) }
            };
            let units =
                node.units().filter(|it| it.program().is_some()).map(|it| (it, version(it)));
            let former = Former {
                units: units.collect(),
                signing: Authority::ALL.map(|it| (it, Ok(()))).into(),
                ..Former::default()
            };
            if node.is(Role::Etcd) {
                let seat = sim.seat(&node.name, &node.peer_url(), false);
                sim.host(&node.name).disk.etcd_data = Some(seat.id);
                sim.etcd.members.push(seat);
            }
            if node.has_kubelet() {
                sim.shape_node(&node.name, &Default::default());
            }
            let stores = cluster
                .with_role(Role::Etcd)
                .filter(|it| !node.is(Role::Etcd) || it.name == node.name);
            let disk = &mut sim.host(&node.name).disk;
            disk.enabled = former.units.keys().copied().collect();
            let etcd_servers = stores.map(|it| it.address).collect();
            disk.kubeadm = Kubeadm {
                foreign: disk.enabled.clone(),
                has_runtime: true,
                etcd_servers,
                ..Kubeadm::default()
            };
            disk.held.former = Some(former);
            disk.enabled.clone().into_iter().for_each(|unit| sim.launch(&node.name, unit, 0));
        }
        sim.api.pods = vec![api::pod("shop", "web-1", ""), api::pod("shop", "web-2", "")];
        sim.api.secret_keys.insert(PLAIN.to_owned());
        sim.checker.keys_have_changed = true;
        sim.rest();
        sim
    }

    /// As Kubespray has it: each API server calls every member of etcd.
    pub fn share_etcd(&mut self) {
        let all = Vec::from_iter(self.cluster.with_role(Role::Etcd).map(|it| it.address));
        for host in self.hosts.values_mut() {
            let Some(server) = host.processes.get_mut(&Unit::KubeApiserver) else { continue };
            server.etcd_servers.clone_from(&all);
            host.disk.kubeadm.etcd_servers.clone_from(&all);
            host.disk.held.former.as_mut().expect("kubeadm's").calls_other_members = true;
        }
    }

    pub(super) fn is_foreign(&self, on: &str, unit: Unit) -> bool {
        self.hosts[on].disk.kubeadm.foreign.contains(&unit)
    }

    pub(super) fn adopt(&mut self, on: &str, step: &Adopt, fuse: &mut Fuse) -> Done {
        match step {
            Adopt::TakeKeys(_) => {
                self.create_keys(on)?;
                self.adopt(on, &Adopt::Advance(Some(Stage::TakingOver)), &mut { Fuse::ENDLESS })
            }
            Adopt::Enrol(membership) => self.enrol(on, membership, fuse),
            Adopt::PrepareApi { objects, .. } => {
                self.effect(on, &Action::ApplyObjects(objects.clone()), fuse)
            }
            Adopt::RestoreApi(paths) => {
                self.effect(on, &Action::DeleteObjects(paths.clone()), fuse)
            }
            Adopt::Advance(stage) => {
                let held = self.hosts[on].disk.keys.as_deref().ok_or("it has no keys")?;
                let mut keys = held.clone();
                keys.adoption = stage.map(|stage| Adoption {
                    stage,
                    providers: Secret::new(r#"[{"identity": {}}]"#),
                });
                keys.generation += 1;
                self.store_keys(on, keys);
                Ok(())
            }
            Adopt::Forget => {
                self.held(on).former = None;
                Ok(())
            }
            Adopt::GiveBack(units) => {
                units.iter().try_for_each(|unit| self.give_back(on, *unit, fuse))
            }
            Adopt::Release => {
                for unit in [Unit::IronkeelNode, Unit::IronkeelBalancer] {
                    self.host(on).disk.enabled.remove(&unit);
                    self.host(on).processes.remove(&unit);
                }
                self.held(on).files.clear();
                self.held(on).certs.clear();
                fuse.burn()?;
                (self.held(on).keyring, self.host(on).disk.keys) = (None, None);
                fuse.burn()?;
                *self.held(on) =
                    Observation { former: self.held(on).former.take(), ..Observation::default() };
                Ok(())
            }
        }
    }

    fn stop_foreign(&mut self, on: &str, unit: Unit) {
        if self.is_foreign(on, unit) {
            self.host(on).disk.kubeadm.stopped.insert(unit);
        }
        self.host(on).stop(unit);
    }

    pub(super) fn take_over(
        &mut self,
        on: &str,
        unit: Unit,
        files: &[spec::File],
        fuse: &mut Fuse,
    ) -> Done {
        if unit == Unit::Etcd {
            let address = self.cluster.node(on).expect("a node").address;
            let calls = |(name, host): (&&str, &Host)| {
                let server = host.processes.get(&Unit::KubeApiserver);
                *name != on && server.is_some_and(|it| it.etcd_servers.contains(&address))
            };
            if self.hosts.iter().any(calls) {
                self.counts.insert("dropped calls", 1);
            }
            self.stop_foreign(on, Unit::KubeApiserver);
            fuse.burn()?;
        }
        self.stop_foreign(on, unit);
        self.write(on, states(files), fuse)?;
        let disk = &mut self.host(on).disk;
        disk.trials.insert(unit, BTreeMap::new());
        disk.kubeadm.foreign.remove(&unit);
        disk.kubeadm.tried.insert(unit);
        fuse.burn()?;
        self.launch(on, unit, 0);
        Ok(())
    }

    pub(super) fn give_back(&mut self, on: &str, unit: Unit, fuse: &mut Fuse) -> Done {
        if !self.is_foreign(on, unit) {
            if unit == Unit::Etcd && !self.is_foreign(on, Unit::KubeApiserver) {
                self.host(on).stop(Unit::KubeApiserver);
            }
            self.host(on).disk.kubeadm.foreign.insert(unit);
            self.stop_foreign(on, unit);
            fuse.burn()?;
        }
        self.held(on).files.remove(&unit.path());
        let disk = &mut self.host(on).disk;
        disk.trials.remove(&unit);
        disk.kubeadm.tried.remove(&unit);
        disk.kubeadm.stopped.remove(&unit);
        self.launch(on, unit, 0);
        Ok(())
    }

    /// Whether kubeadm runs everything, can read every Secret, and nothing of Ironkeel's is left.
    pub fn is_kubeadms(&self) -> bool {
        let is_returned = |host: &Host| {
            host.disk.held.cluster_id().is_none()
                && host.disk.enabled == host.disk.kubeadm.foreign
                && host.disk.enabled.iter().all(|unit| host.is_healthy(*unit))
        };
        self.hosts.values().all(is_returned) && self.api.secret_keys.iter().eq([PLAIN])
    }
}
