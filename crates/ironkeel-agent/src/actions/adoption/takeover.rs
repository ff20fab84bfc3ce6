//! One program's way from a static pod, a DaemonSet or somebody else's unit to Ironkeel's unit, and back.
//!
//! A mark on the disk says whose it is, and changes in one step. A handover that is noted while the
//! mark still says "foreign" was cut short, and shows as a stopped unit, which any run then mends.

use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use ironkeel_core::base::yaml;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::{ROOT, Unit};
use ironkeel_core::observed::Activity;
use ironkeel_core::observed::kubeadm::PACKAGED_DROP_IN;
use ironkeel_core::render::spec::File;
use ironkeel_core::rules::adoption::with_certificates;
use nix::sys::signal::{Signal, kill};

use super::api;
use crate::actions::quiesce;
use crate::os::systemd::{self, UnitCache};
use crate::os::{accounts, disk, pod_processes, process};
use crate::state::adoption::Saved;
use crate::state::{kubeadm, trial};

/// A pod's own grace period, and some.
const STOP: Duration = Duration::from_secs(40);
/// For an API server that has stopped listening to finish its requests. Watches would hold it for 30 s.
const LAST_REQUESTS: Duration = Duration::from_secs(3);

fn trial_mark(unit: Unit) -> PathBuf {
    Path::new(layout::TRIED_UNITS).join(unit.name())
}

/// Whether the unit's trial is that of its takeover.
pub fn is_on_trial(unit: Unit) -> bool {
    trial_mark(unit).exists()
}

pub fn confirm(unit: Unit) -> Result<()> {
    disk::remove(trial_mark(unit))
}

/// Where an empty file shadows each drop-in that would replace the unit's command.
async fn masks(unit: Unit) -> Result<Vec<String>> {
    let listed = systemd::properties(unit, "DropInPaths").await?.pop().unwrap_or_default().1;
    let drop_ins = systemd::drop_ins(unit, &listed)
        .into_iter()
        .filter(|it| systemd::sets_command(it.as_ref()));
    let mut names =
        Vec::from_iter(drop_ins.filter_map(|it| Some(it.rsplit('/').next()?.to_owned())));
    names.extend((unit == Unit::Kubelet).then(|| PACKAGED_DROP_IN.to_owned()));
    Ok(names.iter().map(|name| format!("{}.d/{name}", unit.path())).collect())
}

/// Stops what runs in the unit's place, and clears the way for `files`.
pub async fn begin(unit: Unit, files: &[File]) -> Result<()> {
    let (mut saved, masks) = (Saved::load()?, masks(unit).await?);
    let mut paths = saved.handovers.remove(&unit).unwrap_or_default();
    paths.extend(
        files
            .iter()
            .map(|it| it.path.clone())
            .chain(masks.clone())
            .chain([unit.path(), systemd::boot_link(unit)]),
    );
    if unit == Unit::KubeApiserver {
        paths.extend(
            saved
                .host
                .iter()
                .flat_map(|it| &it.static_pods)
                .filter(|(_, uses)| **uses)
                .map(|(path, _)| path.clone()),
        );
    }
    disk::write(systemd::foreign_mark(unit), b"", ROOT, 0o600)?;
    saved.handovers.insert(unit, paths.clone());
    saved.keep(&paths).await?;
    if unit == Unit::Etcd {
        quiesce::stop_api_server().await?;
        stop(&saved, Unit::KubeApiserver).await?;
    }
    stop(&saved, unit).await?;
    systemd::owe_reload()?;
    masks.iter().try_for_each(|path| disk::write(path, systemd::MASK.as_bytes(), ROOT, 0o644))?;
    let account = accounts::ensure(unit.user())?;
    hand_over_data(unit, (account.uid, account.gid)).await
}

/// Call it once the unit's files are written. From here on the unit is Ironkeel's, and on trial.
pub fn end(unit: Unit) -> Result<()> {
    if unit == Unit::KubeApiserver {
        for (path, pod) in kubeadm::static_pods()? {
            if let Some(changed) = with_certificates(&pod).filter(|it| *it != pod) {
                disk::write(path, yaml::to_string(&changed).as_bytes(), ROOT, 0o600)?;
            }
        }
    }
    trial::begin(unit, &[])?;
    disk::link(systemd::boot_link(unit), &unit.path())?;
    disk::make_folder(layout::TRIED_UNITS.as_ref())?;
    std::fs::rename(systemd::foreign_mark(unit), trial_mark(unit))?;
    Ok(disk::sync(layout::FOREIGN_UNITS.as_ref())?)
}

/// systemd would do it only if the folder itself were another's.
async fn hand_over_data(unit: Unit, (uid, gid): (u32, u32)) -> Result<()> {
    let folder = match unit {
        Unit::Etcd => layout::ETCD_DATA,
        Unit::KubeApiserver => layout::AUDIT_LOGS,
        _ => return Ok(()),
    };
    if Path::new(folder).exists() {
        process::run("chown", &["-RH", &format!("{uid}:{gid}"), folder], 600).await?;
    }
    Ok(())
}

/// Stops kubeadm's etcd and control plane, for a restore.
pub async fn stop_control_plane() -> Result<()> {
    let saved = Saved::load()?;
    for unit in Unit::ALL.into_iter().rev().filter(|it| it.is_control_plane()) {
        stop(&saved, unit).await?;
    }
    Ok(())
}

/// Does nothing unless the unit is foreign.
async fn stop(saved: &Saved, unit: Unit) -> Result<()> {
    match saved.manifest(unit) {
        _ if !systemd::foreign_mark(unit).exists() => return Ok(()),
        Some(manifest) => disk::remove(manifest)?,
        None if unit == Unit::KubeProxy => api::want_proxy_pod(false).await?,
        None => return systemd::job("stop", &unit.service()).await,
    }
    let kubelet = UnitCache::default().show().await?.remove(&Unit::Kubelet);
    // A second SIGTERM would end an API server at once, so there is none beside the kubelet's.
    let mut signal =
        kubelet.is_none_or(|it| it.state.activity != Activity::Running).then_some(Signal::SIGTERM);
    let port = saved.host.as_ref().and_then(|it| it.components.get(&unit)).map(|it| it.api_port());
    let (started, mut listened) = (Instant::now(), Instant::now());
    while let Some(found) = pod_processes::all()?.into_iter().find(|it| it.unit == unit) {
        if unit != Unit::KubeApiserver
            || port.is_some_and(|it| TcpStream::connect((Ipv4Addr::LOCALHOST, it)).is_ok())
        {
            listened = Instant::now();
        }
        if started.elapsed() > 2 * STOP {
            bail!("the pod of {unit} does not stop");
        } else if started.elapsed() > STOP || listened.elapsed() > LAST_REQUESTS {
            signal = Some(Signal::SIGKILL);
        }
        if let Some(signal) = signal.take() {
            // It may have ended since.
            let _ = kill(found.id, signal);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}

/// Has each of `units` run as it did before its takeover, however far that has come.
pub async fn give_back(units: &[Unit]) -> Result<()> {
    let mut saved = Saved::load()?;
    if units.iter().any(|it| *it <= Unit::KubeApiserver && systemd::has_own_file(*it)) {
        quiesce::stop_api_server().await?;
    }
    for unit in units.iter().copied() {
        disk::write(systemd::foreign_mark(unit), b"", ROOT, 0o600)?;
        if systemd::has_own_file(unit) {
            systemd::job("stop", &unit.service()).await?;
        }
        trial::end(unit).and(confirm(unit)).and(disk::remove(unit.stamp_path()))?;
        systemd::owe_reload()?;
        saved.put_back(saved.handovers.get(&unit).into_iter().flatten()).await?;
        systemd::reload_if_owed().await?;
        if let Some(owner) = saved.data_owner.filter(|_| unit == Unit::Etcd) {
            hand_over_data(unit, owner).await?;
        }
        match saved.manifest(unit) {
            Some(manifest) => saved.put_back([manifest]).await?,
            None if unit == Unit::KubeProxy => api::want_proxy_pod(true).await?,
            None => {
                systemd::systemctl(&["start", "--no-block", &unit.service()]).await.map(drop)?
            }
        }
        saved.handovers.remove(&unit);
        saved.store()?;
    }
    Ok(())
}
