//! What happens by itself as time passes: boots, restarts after a crash, and health.

use ironkeel_core::model::unit::Unit;

use super::Sim;
use super::host::{Power, State};

impl Sim {
    pub fn advance(&mut self, seconds: u64) {
        self.now += seconds;
        let names: Vec<&str> = self.hosts.keys().copied().collect();
        for name in &names {
            let host = &self.hosts[name];
            if matches!(host.power, Power::BootingUntil(then) if then <= self.now) {
                let host = self.host(name);
                (host.power, host.boots) = (Power::On, host.boots + 1);
                host.disk.enabled.clone().into_iter().for_each(|unit| self.launch(name, unit, 0));
                continue;
            }
            let crashing = host.processes.iter().filter(|(_, it)| it.state == State::Crashing);
            for (unit, crashes) in Vec::from_iter(crashing.map(|(unit, it)| (*unit, it.crashes))) {
                self.launch(name, unit, crashes + 1);
            }
        }
        self.tick_etcd();
        for unit in Unit::ALL {
            for name in &names {
                let healthy = self.hosts[name].works(unit, self.now) && self.has_needs(name, unit);
                self.host(name).processes.entry(unit).and_modify(|it| it.healthy = healthy);
            }
        }
        self.tick_api(seconds);
    }

    /// Long enough for everything that can come up by itself to do so.
    pub fn rest(&mut self) {
        [60, 5, 5, 60].into_iter().for_each(|seconds| self.advance(seconds));
    }

    pub(super) fn launch(&mut self, name: &str, unit: Unit, crashes: u32) {
        let delay = if self.rng.one_in(4) { 3 + self.rng.below(4) } else { 1 };
        let Some(mut process) = self.hosts[name].spawn(unit, self.now, delay) else {
            return self.host(name).stop(unit);
        };
        if unit == Unit::Etcd && process.state == State::Running && self.take_seat(name).is_none() {
            process.state = State::Crashing;
        }
        process.crashes = crashes;
        self.host(name).processes.insert(unit, process);
    }

    fn has_needs(&self, name: &str, unit: Unit) -> bool {
        let host = &self.hosts[name];
        match unit {
            Unit::Etcd => self.votes(host) && self.has_quorum(),
            Unit::KubeApiserver => self.serves(host),
            Unit::KubeScheduler => host.is_healthy(Unit::KubeApiserver),
            Unit::IronkeelBalancer => host.disk.backends.iter().any(|it| self.is_ready(it.ip())),
            Unit::IronkeelNode => {
                host.is_healthy(Unit::IronkeelBalancer)
                    || host.text(&Unit::IronkeelBalancer.path()).is_none()
            }
            Unit::Kubelet => host.has_runtime(),
            Unit::KubeControllerManager | Unit::Containerd | Unit::KubeProxy => true,
        }
    }

    /// What a balancer's check of this address says.
    pub(super) fn is_ready(&self, address: std::net::IpAddr) -> bool {
        let mut hosts = self.hosts.values();
        hosts.any(|host| host.addresses.contains(&address) && host.is_healthy(Unit::KubeApiserver))
    }
}
