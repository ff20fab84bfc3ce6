//! Takes everything of the cluster off a node. It can be run again if it is cut short.

mod mounts;
mod rules;

use std::path::{Path, PathBuf};

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::services::network::cni::LEASE_FOLDER;

use crate::os::disk;
use crate::os::systemd::{self, systemctl};
use crate::state;
use mounts::Mounts;

/// Pods' volumes and root filesystems are mounted below these.
const POD_FOLDERS: &[&str] = &[layout::KUBELET_DATA, layout::CONTAINERD_DATA, "/run/containerd"];
const FOLDERS: &[&str] = &[
    layout::ETCD_DATA,
    layout::AUDIT_LOGS,
    LEASE_FOLDER,
    layout::KUBERNETES,
    "/etc/ironkeel",
    "/var/log/pods",
    "/var/log/containers",
    layout::CNI_RESULTS,
];

/// Made on the cluster's behalf, but other programs use them too, so they go only if empty.
const SHARED_FOLDERS: &[&str] = &[
    "/opt/containerd/bin",
    "/opt/containerd/lib",
    "/opt/containerd",
    layout::CNI_BIN,
    "/opt/cni",
    layout::CNI_CONF,
    "/etc/cni",
    "/var/lib/cni",
    "/run/nri",
    "/etc/apparmor.d/abstractions/base.d",
    "/etc/systemd/logind.conf.d",
    "/etc/systemd/system/containerd.service.d",
    "/etc/systemd/system/kubelet.service.d",
    "/etc/systemd/system/system.slice.d",
    "/etc/systemd/system/locksmithd.service.d",
];

/// Returns the mounts that it found in its way and left alone.
pub async fn reset() -> Result<Vec<String>> {
    // On a host that never joined, what lies in the well-known folders is somebody else's.
    let joined = state::membership().map_or(true, |membership| membership.is_some())
        || state::identity()?.is_some()
        || state::has_units();
    let mut kept = Vec::new();
    if joined {
        stop().await?;
        // With a runtime of the user's own, containerd's folders are not Ironkeel's.
        let has_containerd = Path::new(layout::OPT)
            .join(ironkeel_core::model::artifact::Program::Containerd.name())
            .exists()
            && !systemd::foreign_mark(Unit::Containerd).exists();
        let pod_folders = if has_containerd { POD_FOLDERS } else { &[layout::KUBELET_DATA] };
        mounts::release(pod_folders, "/run/netns/cni-")?;
        crate::os::net::clean_up().await?;
        rules::remove(&rules::ALL).await?;
        super::firewall::remove(layout::FIREWALL).await?;
        remove_files().await?;
        let mounts = Mounts::read()?;
        for folder in pod_folders.iter().chain(FOLDERS) {
            mounts.remove_tree(Path::new(folder), &mut kept)?;
        }
        // Last, since the data folders may be mounted by these.
        super::extras::release_all().await?;
        remove_empty_folders("/");
        // Until the membership goes, a second run knows that the rest is Ironkeel's.
        [layout::KEYRING, layout::RECORD, layout::IDENTITY_KEY]
            .into_iter()
            .try_for_each(crate::state::stored::remove)?;
        if let Ok(folder) = std::fs::File::open(layout::STATE) {
            nix::unistd::syncfs(folder)?;
        }
    } else if Path::new(layout::KEYRING_GENERATION).exists() {
        // The first controller makes the keys before it joins.
        disk::remove(layout::KEYRING_GENERATION)?;
        let _ = Path::new(layout::KEYRING_GENERATION).parent().map(std::fs::remove_dir);
    }
    super::host_firewall::remove_all().await?;
    let mounts = Mounts::read()?;
    for folder in [layout::STATE, layout::RUN, layout::OPT] {
        mounts.remove_tree(Path::new(folder), &mut kept)?;
    }
    Ok(kept)
}

/// Its rules would go on sending Services' traffic to pods that are long gone.
pub async fn retire_kube_proxy() -> Result<()> {
    disk::remove(systemd::boot_link(Unit::KubeProxy))?;
    systemd::job("stop", &Unit::KubeProxy.service()).await?;
    crate::state::trial::end(Unit::KubeProxy)?;
    systemd::owe_reload()?;
    rules::remove(&rules::KUBE_PROXY).await
}

async fn stop() -> Result<()> {
    own_units().map(systemd::boot_link).try_for_each(disk::remove)?;
    let mut names: Vec<String> = systemd::show()
        .await?
        .into_keys()
        .flat_map(|unit| unit.socket().into_iter().chain([unit.service()]))
        .collect();
    names.push("kubepods.slice".to_owned());
    // Nothing here is worth a graceful stop, and containerd's shims would outlive one. Units that
    // are not loaded make these fail, so it is the outcome that is checked.
    for verb in
        [&["stop", "--no-block"][..], &["kill", "--signal=KILL"], &["stop"], &["reset-failed"]]
    {
        let _ = systemctl(
            &verb.iter().copied().chain(names.iter().map(String::as_str)).collect::<Vec<_>>(),
        )
        .await;
    }
    match systemd::show()
        .await?
        .into_iter()
        .find(|(_, shown)| shown.state.activity != ironkeel_core::observed::Activity::Stopped)
    {
        Some((unit, _)) => anyhow::bail!("{unit} does not stop"),
        None => Ok(()),
    }
}

fn own_units() -> impl Iterator<Item = Unit> {
    Unit::ALL.into_iter().filter(|unit| !systemd::is_foreign(*unit))
}

pub(super) fn remove_empty_folders(below: &str) {
    SHARED_FOLDERS
        .iter()
        .filter(|it| it.starts_with(below))
        .for_each(|folder| drop(std::fs::remove_dir(folder)));
}

/// Those to Ironkeel's own CNI plugins.
pub(super) fn remove_links() -> Result<()> {
    let ours =
        |link: &PathBuf| link.read_link().is_ok_and(|target| target.starts_with(layout::OPT));
    disk::children(layout::CNI_BIN)?.into_iter().filter(ours).try_for_each(disk::remove)
}

async fn remove_files() -> Result<()> {
    own_units().map(Unit::path).try_for_each(disk::remove)?;
    layout::PUBLIC_FILES.iter().try_for_each(disk::remove)?;
    rival_cni_files()?.into_iter().chain([layout::CNI_FILE.into()]).try_for_each(disk::remove)?;
    remove_links()?;
    systemctl(&["daemon-reload"]).await?;
    // It reads its settings again, if it runs.
    let _ = systemctl(&["kill", "--signal=HUP", "systemd-logind.service"]).await;
    super::updaters::follow_updaters().await
}

/// CNI configs that containerd would choose over Ironkeel's. A host that has one is refused, so one
/// found at a reset came with the cluster.
pub fn rival_cni_files() -> Result<Vec<PathBuf>> {
    let mut files = cni_files()?;
    files.retain(|path| path.as_path() < Path::new(layout::CNI_FILE));
    Ok(files)
}

/// Every config that a runtime would read.
pub fn cni_files() -> Result<Vec<PathBuf>> {
    let mut files = disk::children(layout::CNI_CONF)?;
    files.retain(|path| {
        let is_config = |end| ["conf", "conflist", "json"].iter().any(|it| end == *it);
        path.extension().is_some_and(is_config) && path.is_file()
    });
    Ok(files)
}
