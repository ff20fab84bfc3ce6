//! A host's part in an adoption and in its undoing.

mod api;
mod stored_objects;
pub mod takeover;

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ironkeel_core::config::import::kubeadm::former;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::{ROOT, Unit};
use ironkeel_core::observed::Activity;
use ironkeel_core::observed::kubeadm::{Host, Keys, Objects};
use ironkeel_core::plan::step::Adopt;
use ironkeel_core::state::record::Membership;

use super::{extras, firewall, host_firewall, reset};
use crate::os::disk;
use crate::os::systemd::{self, UnitCache};
use crate::state::adoption::Saved;
use crate::state::{self, kubeadm};

pub async fn perform(step: Adopt) -> Result<()> {
    match step {
        Adopt::TakeKeys(_) => anyhow::bail!("`{step}` takes more than one machine"),
        Adopt::Enrol(membership) => enrol(&membership).await,
        Adopt::PrepareApi { proxied, objects } => api::prepare(&proxied, &objects).await,
        Adopt::Advance(stage) => state::advance_adoption(stage),
        Adopt::Forget => forget().await,
        Adopt::GiveBack(units) => takeover::give_back(&units).await,
        Adopt::RestoreApi(paths) => api::restore(&paths).await,
        Adopt::Release => release().await,
    }
}

/// As it is now, on a host that has not been adopted.
pub async fn read() -> Result<Option<Host>> {
    if let Some(member) = state::membership()? {
        anyhow::bail!(
            "it is the node {} of Ironkeel's cluster {} already",
            member.node,
            member.cluster_name
        );
    }
    let etcd = UnitCache::default().show().await?.remove(&Unit::Etcd);
    kubeadm::read(etcd.is_some_and(|it| it.state.enabled || it.state.activity != Activity::Stopped))
        .await
}

async fn require() -> Result<Host> {
    read().await?.context("kubeadm runs nothing here")
}

pub async fn keys() -> Result<Keys> {
    kubeadm::keys::read(&require().await?.components)
}

pub async fn objects(stored: bool) -> Result<Objects> {
    match stored {
        true => tokio::task::spawn_blocking(stored_objects::read).await?,
        false => api::objects().await,
    }
}

/// Every path at which Ironkeel may write or remove a file of kubeadm's.
fn paths(host: &Host) -> Vec<String> {
    let fixed = layout::PUBLIC_FILES.iter().chain(layout::SECRET_FILES).map(|it| (*it).to_owned());
    let leaves = Leaf::ALL.into_iter().flat_map(|it| [it.cert_path(), it.key_path()]);
    let units = Unit::ALL.into_iter().filter(|it| *it != Unit::Containerd);
    let manifests = host.components.values().filter_map(|it| it.manifest.clone());
    let units = units.flat_map(|it| [systemd::boot_link(it), it.path()]);
    fixed
        .chain(leaves)
        .chain(units)
        .chain(manifests)
        .chain(host.static_pods.keys().cloned())
        .collect()
}

async fn enrol(membership: &Membership) -> Result<()> {
    if state::membership()?.is_none() {
        let host = require().await?;
        let (paths, units) = (paths(&host), former(&host).units);
        let mut saved = Saved::default();
        saved.data_owner =
            Path::new(layout::ETCD_DATA).metadata().ok().map(|it| (it.uid(), it.gid()));
        saved.host = Some(host);
        saved.keep(&paths).await?;
        units
            .keys()
            .try_for_each(|unit| disk::write(systemd::foreign_mark(*unit), b"", ROOT, 0o600))?;
        open_folders()?;
    }
    state::enrol(membership)
}

/// The units' accounts must get through these. What only a folder's mode kept private stays so.
fn open_folders() -> Result<()> {
    for folder in [layout::KUBERNETES, layout::PKI, &format!("{}/etcd", layout::PKI)].map(Path::new)
    {
        let Some(meta) = folder.metadata().ok().filter(|it| it.mode() & 0o001 == 0) else {
            continue;
        };
        for child in disk::children(folder)? {
            let is_public = child.extension().is_some_and(|it| it == "crt" || it == "pub");
            if let Some(meta) = child.metadata().ok().filter(|_| !is_public) {
                std::fs::set_permissions(&child, PermissionsExt::from_mode(meta.mode() & 0o7770))?;
            }
        }
        std::fs::set_permissions(folder, PermissionsExt::from_mode(meta.mode() | 0o001))?;
    }
    Ok(())
}

async fn forget() -> Result<()> {
    if state::keyring()?.is_some() {
        api::delete_proxy().await?;
    }
    let mut saved = Saved::load()?;
    // Those of the host's containerd may be on trial.
    let is_needed =
        |path: &String| saved.handovers.get(&Unit::Containerd).is_some_and(|it| it.contains(path));
    for path in saved.files.keys().filter(|it| !is_needed(it)) {
        disk::remove(format!("{}{path}", layout::ADOPTION_FILES))?;
    }
    saved.host = None;
    saved.store()
}

/// Every unit is kubeadm's again by now. Until the membership goes, a second run does it all again.
async fn release() -> Result<()> {
    let own = [Unit::IronkeelNode, Unit::IronkeelBalancer];
    ensure!(
        systemd::show().await?.iter().all(|(unit, it)| own.contains(unit)
            || !it.state.enabled
            || state::membership().is_ok_and(|it| it.is_none())),
        "Ironkeel still runs a part of the cluster here"
    );
    let saved = Saved::load()?;
    if state::membership()?.is_some() {
        for name in own.iter().flat_map(|unit| unit.socket().into_iter().chain([unit.service()])) {
            // It fails for one that was never installed.
            let _ = systemd::systemctl(&["disable", "--now", &name]).await;
        }
        firewall::remove(layout::FIREWALL).await?;
        extras::release_all().await?;
        saved.put_back(saved.files.keys()).await?;
        reset::remove_links()?;
        systemd::systemctl(&["daemon-reload"]).await?;
        super::updaters::follow_updaters().await?;
        host_firewall::remove_all().await?;
    }
    [layout::KEYRING, layout::RECORD, layout::IDENTITY_KEY, layout::MEMBERSHIP]
        .into_iter()
        .try_for_each(state::stored::remove)?;
    for folder in [layout::STATE, "/etc/ironkeel"] {
        disk::optional(std::fs::remove_dir_all(folder), folder.as_ref())?;
    }
    reset::remove_empty_folders("/etc/systemd");
    Ok(())
}

/// Removes the agent from a host that holds nothing else of Ironkeel's, unless another run uses it.
pub fn leave() -> Result<()> {
    let own = Path::new("/proc/self").canonicalize()?;
    let is_agent = |process: &std::path::PathBuf| {
        process.join("exe").read_link().is_ok_and(|it| it.starts_with(layout::AGENTS))
    };
    let is_alone =
        !disk::children("/proc")?.iter().any(|it| !it.is_symlink() && *it != own && is_agent(it));
    if is_alone && disk::children(layout::STATE)?.is_empty() && !state::has_units() {
        disk::optional(std::fs::remove_dir(layout::STATE), layout::STATE.as_ref())?;
        for folder in [layout::OPT, layout::RUN] {
            // One may be a mount of the agent's.
            let _ = std::fs::remove_dir_all(folder);
        }
    }
    Ok(())
}
