//! The balancer's backends: their health, their connections and the status file.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ironkeel_core::services::balancer::{self, Check, Health};
use ironkeel_core::services::{BackendStatus, BalancerSettings, BalancerStatus};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::clients::api_probe::Probe;
use crate::os::service_files::StatusFile;

pub struct Pool(Mutex<State>);

struct State {
    settings: BalancerSettings,
    /// Those in the settings, and removed ones for as long as they have connections.
    backends: BTreeMap<SocketAddr, Backend>,
    status: StatusFile<BalancerStatus>,
    turn: usize,
}

#[derive(Default)]
struct Backend {
    health: Health,
    /// Each connection holds a receiver: that counts it, and can tell it to close.
    cut: watch::Sender<()>,
    held_until: watch::Sender<Option<Instant>>,
}

/// A connection's claim on a backend.
pub struct Lease {
    pub address: SocketAddr,
    /// Changes when the backend has stopped answering.
    pub cut: watch::Receiver<()>,
    /// The end of the backend's latest [`balancer::HOLD`].
    pub held_until: watch::Receiver<Option<Instant>>,
}

impl Pool {
    pub fn start(settings: BalancerSettings) -> Arc<Self> {
        let (backends, status) = (BTreeMap::new(), StatusFile::new());
        let state = State { settings: settings.clone(), backends, status, turn: first_turn() };
        let pool = Arc::new(Self(Mutex::new(state)));
        pool.configure(settings);
        pool
    }

    /// Takes on `settings`, without touching any connection.
    pub fn configure(self: &Arc<Self>, settings: BalancerSettings) {
        let mut state = self.lock();
        if state.settings.backends != settings.backends {
            tracing::info!("the backends are now {:?}", settings.backends);
        }
        for &address in &settings.backends {
            state.backends.entry(address).or_insert_with(|| {
                tokio::spawn(Arc::clone(self).monitor(address));
                Backend::default()
            });
        }
        state.settings = settings;
        state.publish();
    }

    /// The best backend that has not been `tried`.
    pub fn lease(&self, tried: &[SocketAddr]) -> Option<Lease> {
        let mut state = self.lock();
        state.turn = state.turn.wrapping_add(1);
        let open: Vec<_> = state.listed().filter(|(address, _)| !tried.contains(address)).collect();
        let loads = open.iter().map(|(_, b)| (b.health.clone(), b.cut.receiver_count()));
        let (address, backend) =
            open[*balancer::order(&Vec::from_iter(loads), state.turn).first()?];
        Some(Lease {
            address,
            cut: backend.cut.subscribe(),
            held_until: backend.held_until.subscribe(),
        })
    }

    async fn monitor(self: Arc<Self>, address: SocketAddr) {
        let mut probe = Probe::new(address);
        loop {
            let ca_file = PathBuf::from(&self.lock().settings.ca_file);
            let check = probe.check(&ca_file).await;
            let Some(pause) = self.lock().record(address, check) else { return };
            tokio::time::sleep(pause).await;
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        ironkeel_wire::system::held(&self.0)
    }
}

impl State {
    fn listed(&self) -> impl Iterator<Item = (SocketAddr, &Backend)> {
        self.settings.backends.iter().filter_map(|at| Some((*at, self.backends.get(at)?)))
    }

    /// Returns the pause before the next check, or nothing once a removed backend has drained.
    fn record(&mut self, address: SocketAddr, check: Check) -> Option<Duration> {
        let backend = self.backends.get_mut(&address)?;
        let (health, connections) = (backend.health.after(check), backend.cut.receiver_count());
        let before = std::mem::replace(&mut backend.health, health.clone());
        if connections == 0 && !self.settings.backends.contains(&address) {
            self.backends.remove(&address);
            return None;
        }
        if health.error() != before.error() {
            tracing::info!("{address}: {}", health.error().unwrap_or("ready"));
        }
        let any_healthy = self.listed().any(|(_, backend)| backend.health.error().is_none());
        if health.holds(&before, any_healthy) {
            self.backends
                .get(&address)?
                .held_until
                .send_replace(Some(Instant::now() + balancer::HOLD));
        }
        if connections > 0 && health.cuts(&before, any_healthy) {
            tracing::info!("{address}: closing {connections} connections");
            self.backends.get(&address)?.cut.send_replace(());
        }
        self.publish();
        Some(health.pause(any_healthy))
    }

    fn publish(&mut self) {
        let backends = self.listed().map(|(address, backend)| BackendStatus {
            address,
            error: backend.health.error().map(str::to_owned),
        });
        let status = BalancerStatus { backends: backends.collect() };
        self.status.publish(Path::new(&self.settings.status_file), &status);
    }
}

/// Differs between nodes, so that their first connections do not all go to one backend.
fn first_turn() -> usize {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) as usize
}
