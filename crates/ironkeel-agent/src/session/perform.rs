//! Performs the steps that need only this node.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::layout;
use ironkeel_core::model::rollout::HealthCheck;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::pods::EvictablePod;
use ironkeel_core::plan::step::Action;
use ironkeel_core::render::spec::{Content, File};

use serde_json::json;

use super::{Session, vetting};
use crate::actions::adoption::{self, takeover};
use crate::actions::leadership::Leader;
use crate::actions::{
    addons, extras, firewall, host_firewall, images, quiesce, reset, rotation, updaters,
};
use crate::clients::etcd::Etcd;
use crate::clients::kubernetes::{Api, KUBE_SYSTEM};
use crate::inspect::observe::controller_manager_leads;
use crate::os::{disk, selinux, systemd};
use crate::state::{self, trial};

pub async fn perform(session: &Session, action: Action) -> Result<()> {
    match action {
        Action::AdvanceRotation(from) => state::advance_rotation(&from),
        Action::ProveKeys(_) => rotation::prove().await,
        Action::ForgetTrust => rotation::forget_trust().await,
        Action::RenewTokens => rotation::renew_tokens().await,
        Action::RewriteSecrets => rotation::rewrite_secrets().await,
        Action::RestartPod { holder, .. } => Api::local()?.restart_pod(&holder).await,
        Action::Enrol(membership) => state::enrol(&membership),
        Action::MendState { paths, membership } => state::mend(&paths, membership.as_ref()),
        Action::WriteRecord(record) => state::write_record(&record),
        Action::Tune { modules, forwarding } => crate::os::kernel::tune(&modules, forwarding).await,
        Action::OpenFirewall(manager, openings) => host_firewall::set(manager, &openings).await,
        Action::WriteFiles(files) => {
            vetting::runtimes(&files)?;
            write(session, &files).await
        }
        Action::RemoveFiles(paths) => remove(session, &paths).await,
        Action::Adopt(step) => adoption::perform(step).await,
        Action::Start { unit, .. } if systemd::foreign_mark(unit).exists() => {
            takeover::give_back(&[unit]).await
        }
        Action::Start { unit, files } => start(session, unit, &files, "start").await,
        Action::Restart { unit, files } => {
            crate::actions::load::ensure_pods_fit(&files).await?;
            vetting::runtimes(&files)?;
            if systemd::is_foreign(unit) {
                return handing_over(unit, take_over(session, unit, &files)).await;
            }
            trial::begin(unit, &files)?;
            restart(session, unit, &files).await
        }
        Action::Confirm(unit) => takeover::confirm(unit).and_then(|()| trial::end(unit)),
        Action::RollBack(unit) => roll_back(session, unit).await.map(drop),
        Action::CheckFlags { program, flags, .. } => vetting::flags(&program, &flags).await,
        Action::CheckCorefile { program, text } => {
            tokio::task::spawn_blocking(move || vetting::corefile(&program, &text)).await?
        }
        Action::Snapshot => crate::actions::backups::before_upgrade().await,
        Action::AddLearner { peer_url } => {
            Etcd::change(
                "/v3/cluster/member/add",
                json!({"peerURLs": [peer_url], "isLearner": true}),
            )
            .await
        }
        Action::Promote { id } => {
            Etcd::change("/v3/cluster/member/promote", json!({"ID": id.to_string()})).await
        }
        Action::SetPeerUrl { id, peer_url } => {
            let member = json!({"ID": id.to_string(), "peerURLs": [peer_url]});
            Etcd::change("/v3/cluster/member/update", member).await
        }
        Action::RemoveMember { id } => {
            Etcd::change("/v3/cluster/member/remove", json!({"ID": id.to_string()})).await
        }
        Action::MoveLeader { id, .. } => {
            Etcd::change("/v3/maintenance/transfer-leadership", json!({"targetID": id.to_string()}))
                .await
        }
        Action::Cordon { name, cordon } => Api::local()?.cordon(&name, cordon).await,
        Action::Evict { pods, dry_run: true, .. } => Api::local()?.evict(&pods).await,
        Action::Evict { pods, .. } => Api::local()?.evict_anyway(&pods).await,
        Action::RestartDns(name) => {
            let pod =
                EvictablePod { namespace: KUBE_SYSTEM.to_owned(), name, ..EvictablePod::default() };
            Api::local()?.evict(&[pod]).await
        }
        Action::DeleteNode(name) => Api::local()?.delete_node(&name).await,
        Action::DeleteObjects(paths) => Api::local()?.delete_at(&paths).await,
        Action::StopApi => quiesce::stop_api_server().await,
        Action::Reset => reset::reset().await.map(drop),
        Action::Reboot => {
            updaters::unlock_staged_update().await?;
            quiesce::stop_api_server().await?;
            quiesce::go_down("reboot").await
        }
        Action::Patch(order) => updaters::patch::start(&order).await,
        Action::EndPatch => disk::remove(layout::PATCH),
        Action::PassHealthGate { gate, .. } => match gate.check {
            HealthCheck::Condition(wanted) => addons::require_condition(&wanted).await,
            HealthCheck::Command(_) => bail!("its command is for the operator's machine"),
        },
        Action::LoadImages(wanted) => {
            futures_util::future::try_join_all(wanted.iter().map(images::load)).await?;
            session.cache.memory().forget_images();
            Ok(())
        }
        Action::PruneImages(names) => {
            let pruned = images::prune(&names).await;
            session.cache.memory().forget_images();
            pruned
        }
        Action::ApplyObjects(objects) => Api::local()?.apply_all(&objects).await,
        Action::ShapeNode { name, shape, carried } => {
            Api::local()?.shape_node(&name, &shape, carried.as_ref()).await
        }
        Action::LabelNetwork { name, labels, restart_pods } => {
            let api = Api::local()?;
            if restart_pods {
                api.delete_daemon_pods(&name).await?;
            }
            api.label_network(&name, &labels).await
        }
        Action::ApplyAddon(_)
        | Action::PruneAddon(_)
        | Action::InstallOs(_)
        | Action::CreateKeys
        | Action::SupplyKeys
        | Action::CopyKeys { .. }
        | Action::Deliver(_)
        | Action::Issue { .. } => {
            bail!("`{action}` takes more than one machine")
        }
    }
}

/// Returns the unit's files that are still not as they were, such as certificates and the cluster's keys.
/// It returns nothing if no restart had begun.
pub async fn roll_back(session: &Session, unit: Unit) -> Result<Option<Vec<String>>> {
    if takeover::is_on_trial(unit) || systemd::foreign_mark(unit).exists() {
        // The takeover of etcd has stopped the static pod of the API server too.
        let server = Some(Unit::KubeApiserver)
            .filter(|it| unit == Unit::Etcd && systemd::foreign_mark(*it).exists());
        let units = Vec::from_iter([unit].into_iter().chain(server));
        return takeover::give_back(&units).await.map(|()| Some(Vec::new()));
    }
    let Some(saved) = trial::saved(unit)? else { return Ok(None) };
    restart(session, unit, &saved).await?;
    let changed = trial::changed(unit)?;
    trial::end(unit).map(|()| Some(changed))
}

async fn write(session: &Session, files: &[File]) -> Result<()> {
    let _writing = session.writing.lock().await;
    // A mount would hide what was written below it, and `reset` would not find that.
    let (mounts, rest): (Vec<_>, Vec<_>) =
        files.iter().cloned().partition(|file| extras::bound_folder(file).is_some());
    if !mounts.is_empty() {
        write_batch(session, &mounts).await?;
    }
    write_batch(session, &rest).await
}

async fn write_batch(session: &Session, files: &[File]) -> Result<()> {
    if files.iter().any(|file| file.path.starts_with(layout::UNITS)) {
        systemd::owe_reload()?;
    }
    extras::claim(files).await?;
    let (copies, secrets) = (files.to_vec(), session.secrets());
    tokio::task::spawn_blocking(move || {
        selinux::in_one_go(|| copies.iter().try_for_each(|file| write_one(file, &secrets)))
    })
    .await??;
    systemd::reload_if_owed().await?;
    if files.iter().any(|file| file.path == layout::FIREWALL) {
        firewall::load().await?;
    }
    extras::activate(files).await
}

async fn remove(session: &Session, paths: &[String]) -> Result<()> {
    let _writing = session.writing.lock().await;
    for path in paths {
        if *path == Unit::KubeProxy.path() {
            reset::retire_kube_proxy().await?;
        }
        match path.as_str() {
            layout::FIREWALL | layout::FIREWALL_SCRIPT => firewall::remove(path).await?,
            _ if extras::release(path).await? => {}
            _ => disk::remove(path)?,
        }
    }
    systemd::reload_if_owed().await
}

fn write_one(file: &File, held: &BTreeMap<String, Secret>) -> Result<()> {
    match &file.content {
        Content::Text(text) | Content::Private(text) => {
            disk::write(&file.path, text.as_bytes(), &file.owner, file.mode)
        }
        Content::Link(target) | Content::DefaultLink(target) => disk::link(&file.path, target),
        Content::Secret { .. } => {
            let secret = held
                .get(&file.path)
                .cloned()
                .or(state::keyring()?.and_then(|keys| keys.file(&file.path)))
                .with_context(|| format!("the keyring has nothing for {}", file.path))?;
            disk::write(&file.path, secret.expose().as_bytes(), &file.owner, file.mode)
        }
    }
}

async fn start(session: &Session, unit: Unit, files: &[File], verb: &str) -> Result<()> {
    crate::os::accounts::ensure(unit.user())?;
    write(session, files).await?;
    disk::link(systemd::boot_link(unit), &unit.path())?;
    if let Some(socket) = unit.socket() {
        systemd::job("start", &socket).await?;
    }
    session.cache.memory().expect_start(unit);
    let started = systemd::job(verb, &unit.service()).await;
    session.cache.systemd.lock().await.forget(unit);
    started
}

async fn restart(session: &Session, unit: Unit, files: &[File]) -> Result<()> {
    if matches!(unit, Unit::Etcd | Unit::KubeApiserver) {
        quiesce::stop_api_server().await?;
    }
    // It may be owed because a unit file was mended by hand, and never loaded.
    systemd::owe_reload()?;
    handing_over(unit, start(session, unit, files, "restart")).await
}

async fn take_over(session: &Session, unit: Unit, files: &[File]) -> Result<()> {
    takeover::begin(unit, files).await?;
    write(session, files).await?;
    takeover::end(unit)?;
    start(session, unit, &[], "start").await
}

/// If the process that `replace` ends is the leading controller manager, another leads at once.
async fn handing_over(unit: Unit, replace: impl Future<Output = Result<()>>) -> Result<()> {
    let leads =
        unit == Unit::KubeControllerManager && controller_manager_leads().await.unwrap_or(false);
    let leader = if leads { Leader::on_this_host().await } else { None };
    replace.await?;
    if let Some(leader) = leader {
        leader.resign().await;
    }
    Ok(())
}
