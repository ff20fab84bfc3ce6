//! Looks at the node, and changes nothing.

mod facts;
mod foreign;
mod health;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::join_all;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::{Activity, Observation};

use crate::actions::managed_files::files;
use crate::actions::{artifacts, quiesce, updaters};
use crate::clients::etcd::Etcd;
use crate::os::disk;
use crate::os::systemd::UnitProperties;
use crate::state::adoption::Saved;
use crate::state::{self, certs};
pub use facts::{addresses, ip};
pub use health::controller_manager_leads;

/// What one connection remembers between observations, to keep them cheap.
#[derive(Default)]
pub struct Cache {
    memory: Mutex<HealthCache>,
    pub systemd: tokio::sync::Mutex<crate::os::systemd::UnitCache>,
}

impl Cache {
    /// Asks systemd while the operator's first request is on its way. An observation reports what fails.
    pub async fn warm(&self) {
        let show = async { self.systemd.lock().await.show().await };
        let _ = tokio::time::timeout(Duration::from_secs(1), show).await;
    }

    pub fn memory(&self) -> MutexGuard<'_, HealthCache> {
        ironkeel_wire::system::held(&self.memory)
    }
}

/// The part of the [`Cache`] that health checks use.
#[derive(Default)]
pub struct HealthCache {
    /// Units that this connection started, and has not yet seen healthy.
    starting: BTreeMap<Unit, Instant>,
    /// The images of one run of containerd.
    images: Option<(String, BTreeSet<String>)>,
    /// Counts loads, so that a listing which began before one is not remembered after it.
    loads: u64,
    /// For one run of each unit. A handshake costs both ends more than the check itself.
    clients: BTreeMap<Unit, (String, reqwest::Client)>,
}

impl HealthCache {
    pub fn expect_start(&mut self, unit: Unit) {
        self.starting.insert(unit, Instant::now());
    }

    fn client(
        &mut self,
        unit: Unit,
        invocation: &str,
        make: fn() -> Result<reqwest::Client>,
    ) -> Result<reqwest::Client> {
        let kept = self.clients.remove(&unit).filter(|(run, _)| run == invocation);
        let client = kept.map_or_else(make, |(_, client)| Ok(client))?;
        self.clients.insert(unit, (invocation.to_owned(), client.clone()));
        Ok(client)
    }

    pub fn forget_images(&mut self) {
        self.images = None;
        self.loads += 1;
    }
}

pub async fn node(cache: &Cache) -> Result<Observation> {
    let mut shown = cache.systemd.lock().await.show().await?;
    let mut found = Observation {
        facts: facts::gather().await?,
        boot_id: disk::read("/proc/sys/kernel/random/boot_id")?
            .unwrap_or_default()
            .trim()
            .to_owned(),
        artifacts: artifacts::installed()?,
        has_etcd_data: Path::new(layout::ETCD_DATA).join("member/wal").try_exists()?,
        ..state::observe()?
    };
    let mut saved = Saved::load()?;
    if found.membership.is_none() && found.identity.is_none() {
        found.facts.leftovers = facts::leftovers(&shown)?;
        found.facts.state_lost = state::has_units();
        found.facts.installer = state::kubeadm::installer().filter(|_| !found.facts.state_lost);
        let Some(host) = foreign::unadopted(&mut found).await else { return Ok(found) };
        saved = Saved::default();
        saved.host = Some(host);
    }
    found.files = files()?;
    let foreign = foreign::take(&saved, &mut shown, &mut found).await?;
    found.failed_units = crate::actions::extras::failed_units().await?;
    found.has_cni_config = !crate::actions::reset::cni_files()?.is_empty();
    found.restoring = Path::new(layout::RESTORING).try_exists()?;
    found.renewal_error = disk::read(layout::RENEWAL_ERROR)?;
    found.patch =
        updaters::patch::observe(|lines| super::support_files::redactor().lines(lines)).await?;
    found.going_down = quiesce::is_going_down();
    found.backups = crate::actions::backups::report();
    for leaf in Leaf::ALL {
        found.certs.extend(certs::held(leaf)?.map(|held| (leaf, held)));
    }
    let port = found.record.as_ref().map(|record| record.api_port).or_else(|| {
        let unit = found.files.get(&Unit::KubeApiserver.path())?.text.as_ref()?;
        unit.split_once("--secure-port=")?.1.split_whitespace().next()?.parse().ok()
    });
    check_units(cache, &shown, port, &mut found).await;
    foreign::check(&saved, foreign, &mut found).await;
    found.firewall_missing = found.service.as_ref().is_some_and(|it| it.firewall_error.is_some());
    let knows_leader = match found.has_etcd_data {
        true => found.etcd_has_leader(),
        false => found.health(Unit::KubeApiserver).is_ok(),
    };
    if let Some(record) = found.record.as_ref().filter(|it| it.founders.is_empty() && !knows_leader)
    {
        found.etcd_peer_has_leader = Etcd::any_has_leader(record).await;
    }
    Ok(found)
}

/// Fills in only the units, with their health, and what is learnt on the way.
pub async fn units(cache: &Cache) -> Result<Observation> {
    let (mut shown, mut found) = (cache.systemd.lock().await.show().await?, Observation::default());
    shown.retain(|_, it| !it.state.foreign);
    check_units(cache, &shown, state::record()?.map(|it| it.api_port), &mut found).await;
    Ok(found)
}

async fn check_units(
    cache: &Cache,
    shown: &BTreeMap<Unit, UnitProperties>,
    api_port: Option<u16>,
    found: &mut Observation,
) {
    let running =
        Vec::from_iter(shown.iter().filter(|(_, shown)| shown.state.activity == Activity::Running));
    let checks = running
        .iter()
        .map(|(unit, shown)| health::check(cache, **unit, &shown.invocation, api_port));
    let checks = join_all(checks).await;
    found.units = shown.iter().map(|(unit, shown)| (*unit, shown.state.clone())).collect();
    for ((unit, _), check) in running.into_iter().zip(checks) {
        check.record(*unit, found);
    }
}
