//! Looks at the node, and changes nothing.

mod facts;
mod health;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use futures_util::future::join_all;
use ironkeel_core::cert::Leaf;
use ironkeel_core::layout;
use ironkeel_core::observation::{Activity, FileState, Observation};
use ironkeel_core::unit::Unit;

pub use facts::{ip, name_servers};

use super::session::Session;
use super::{artifacts, certs, disk, state};

/// What one connection remembers between observations, to keep them cheap.
#[derive(Default)]
pub struct Memory {
    /// Units that this connection started, and has not yet seen healthy.
    starting: BTreeMap<Unit, Instant>,
    /// The images of one run of containerd.
    images: Option<(String, BTreeSet<String>)>,
    /// Counts loads, so that a listing which began before one is not remembered after it.
    loads: u64,
    /// For one run of each unit. A handshake costs both ends more than the check itself.
    clients: BTreeMap<Unit, (String, reqwest::Client)>,
}

impl Memory {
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

pub async fn node(session: &Session) -> Result<Observation> {
    let shown = session.systemd.lock().await.show().await?;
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
    if found.membership.is_none() && found.identity.is_none() {
        found.facts.leftovers = facts::leftovers(&shown)?;
        return Ok(found);
    }
    found.files = files()?;
    found.failed_units = super::extras::failed_units().await?;
    found.firewall_missing = super::firewall::is_missing().await;
    found.restoring = Path::new(layout::RESTORING).try_exists()?;
    found.renewal_error = disk::read(layout::RENEWAL_ERROR)?;
    found.backups = super::backups::report();
    for leaf in Leaf::ALL {
        found.certs.extend(certs::held(leaf)?.map(|held| (leaf, held)));
    }
    let running: Vec<_> =
        shown.iter().filter(|(_, shown)| shown.state.activity == Activity::Running).collect();
    let port = found.record.as_ref().map(|record| record.api_port).or_else(|| {
        let unit = found.files.get(&Unit::KubeApiserver.path())?.text.as_ref()?;
        unit.split_once("--secure-port=")?.1.split_whitespace().next()?.parse().ok()
    });
    let checks = join_all(
        running.iter().map(|(unit, shown)| health::check(session, **unit, &shown.invocation, port)),
    )
    .await;
    found.units = shown.iter().map(|(unit, shown)| (*unit, shown.state.clone())).collect();
    for ((unit, _), check) in running.into_iter().zip(checks) {
        check.record(*unit, &mut found);
    }
    Ok(found)
}

pub fn files() -> Result<BTreeMap<String, FileState>> {
    let links = |folder: &'static str, names: &'static [&str]| {
        names.iter().map(move |name| format!("{folder}/{name}"))
    };
    let public =
        layout::PUBLIC_FILES.iter().map(|path| (*path).to_owned()).chain(Unit::ALL.map(Unit::path));
    // A run that was killed may have left it, and the planner removes what it does not want.
    let public = public.chain([layout::VIP_YIELD.to_owned()]);
    let public = public
        .chain(links(layout::BIN, layout::TOOLS))
        .chain(links(layout::CNI_BIN, layout::CNI_PLUGINS));
    let secret = layout::SECRET_FILES.iter().map(|path| ((*path).to_owned(), true));
    let mut files = super::extras::observe()?;
    for (path, secret) in public.map(|path| (path, false)).chain(secret) {
        files.extend(disk::state(&path, secret)?.map(|state| (path, state)));
    }
    Ok(files)
}
