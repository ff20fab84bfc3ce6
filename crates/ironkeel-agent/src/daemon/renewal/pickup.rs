//! Brings renewed certificates into use. An API server restarts only while another serves.

use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::join_all;
use ironkeel_core::base::digest;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::model::{self, layout};

use ironkeel_core::observed::{Activity, UnitState};
use ironkeel_core::rules::{reboot, renewal};
use ironkeel_core::state::record::Record;
use ironkeel_wire::https;
use kube::ResourceExt;
use tokio::time::sleep;

use crate::actions::quiesce;
use crate::clients::kubernetes::{Api, holder};
use crate::os::service_files::{Flush, replace};
use crate::os::{disk, systemd};
use crate::state::{self, lock};

const TURN: &str = "ironkeel-restart";
const UNTIL: &str = "ironkeel/until";
const START_SECONDS: i64 = 90;

fn mark(unit: Unit) -> String {
    format!("{}/{unit}", layout::RENEWED)
}

/// Call it before the certificate is written, so that a crash in between forgets nothing.
pub fn owe(unit: Unit) -> Result<()> {
    replace(Path::new(&mark(unit)), b"", Flush::No)
}

/// With `thorough`, it also looks for an API server that has run too long.
pub async fn run(thorough: bool) -> Result<()> {
    let mut owed =
        Vec::from_iter(Unit::ALL.into_iter().filter(|unit| Path::new(&mark(*unit)).exists()));
    if owed.is_empty() && !thorough {
        return Ok(());
    }
    // Last, since it may have to wait for its turn.
    owed.retain(|unit| *unit != Unit::KubeApiserver);
    owed.push(Unit::KubeApiserver);
    let (shown, record) = (systemd::show().await?, state::record()?);
    let controllers =
        record.iter().flat_map(|record| record.members.values()).filter(|it| it.has_say()).count();
    for unit in owed {
        if let Some(state) =
            shown.get(&unit).map(|it| &it.state).filter(|it| it.activity == Activity::Running)
        {
            let renewed = renewed_inputs(unit, state)?.filter(|_| Path::new(&mark(unit)).exists());
            let is_old = unit == Unit::KubeApiserver
                && state.uptime_seconds > renewal::API_SERVER_MOST_UPTIME;
            match (renewed, &record) {
                (None, _) if !is_old => {}
                (Some(inputs), _) if !is_old && !renewal::restarts(unit, controllers) => {
                    restamp(unit, &inputs)?
                }
                (_, Some(record)) if unit == Unit::KubeApiserver => {
                    restart_api_server(record).await?
                }
                _ => systemd::job("restart", &unit.service()).await?,
            }
        }
        disk::remove(mark(unit))?;
    }
    Ok(())
}

/// The old and the new digest of each, if its own certificates are all that has changed since it
/// started. Any other change is for `apply` to bring in, with its gates and its rollback.
fn renewed_inputs(unit: Unit, state: &UnitState) -> Result<Option<Vec<(String, String)>>> {
    let mut renewed = Vec::new();
    for (path, old) in state.stamp.iter().flat_map(|stamp| &stamp.inputs) {
        let new = digest::of(disk::read(path)?.unwrap_or_default());
        let is_own = Leaf::ALL
            .iter()
            .any(|leaf| leaf.profile().unit == Some(unit) && leaf.cert_path() == *path);
        if new != *old && !is_own {
            return Ok(None);
        }
        renewed.extend((new != *old).then(|| (old.clone(), new)));
    }
    Ok((!renewed.is_empty() && !state.on_trial).then_some(renewed))
}

/// Tells the planner that no restart is owed for these.
fn restamp(unit: Unit, inputs: &[(String, String)]) -> Result<()> {
    let stamp = disk::read(unit.stamp_path())?.unwrap_or_default();
    let stamp = inputs.iter().fold(stamp, |stamp, (old, new)| stamp.replace(old, new));
    replace(Path::new(&unit.stamp_path()), stamp.as_bytes(), Flush::No)
}

async fn is_ready(address: IpAddr, port: u16) -> bool {
    let Ok(client) = https::client(layout::CLUSTER_TRUST, None) else { return false };
    let request =
        client.get(model::https(address, port) + "/readyz").timeout(Duration::from_secs(3));
    request.send().await.is_ok_and(|answer| answer.status().is_success())
}

/// The controllers take turns by a Lease, which lapses should its holder die.
async fn restart_api_server(record: &Record) -> Result<()> {
    let (api, name) = (Api::local()?, state::node_name()?);
    ensure!(holder(api.lease(reboot::LEASE).await?.as_ref()).is_none(), "a node is rebooting");

    let lease = api.lease(TURN).await?;
    let until =
        lease.as_ref().and_then(|it| it.annotations().get(UNTIL)?.parse().ok()).unwrap_or(0);
    let busy = "it is another control plane node's turn";
    ensure!(until < ironkeel_wire::system::now() || holder(lease.as_ref()) == Some(&name), busy);
    let others =
        record.members.iter().filter(|(other, member)| **other != name && member.has_say());
    let ready = join_all(others.map(|(_, member)| is_ready(member.address, record.api_port))).await;
    ensure!(ready.is_empty() || ready.contains(&true), "no other API server is ready");

    let _lock = lock::try_take("the node service, which is restarting the API server")?
        .context(lock::HELD)?;
    let until = (UNTIL, (ironkeel_wire::system::now() + 2 * START_SECONDS).to_string());
    ensure!(api.set_holder(TURN, lease.as_ref(), Some(&name), &[until]).await?, busy);

    tracing::info!("renewal: restarting the API server");
    quiesce::restart_api_server().await?;
    let deadline = ironkeel_wire::system::now() + START_SECONDS;
    while !is_ready(Ipv4Addr::LOCALHOST.into(), record.api_port).await {
        ensure!(ironkeel_wire::system::now() < deadline, "the API server is not ready again");
        sleep(Duration::from_millis(500)).await;
    }
    // Until every balancer has seen it ready.
    sleep(Duration::from_secs(3)).await;
    Ok(api.delete_lease(TURN).await?)
}
