//! On each node: makes and erases the folders of its volumes, and touches nothing outside their parent.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use ironkeel_core::services::volumes::{DONE, Done, Duty, NODE_LABEL, Volume};
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::sync::Mutex;
use tokio::sync::watch::Sender;
use tokio::time::timeout;

use super::{SUBJECT, volume};
use crate::clients::kubernetes::{Api, Watched};
use crate::daemon::{Service, admin};
use crate::os::{disk, mount_table};

/// How often it sees that the folders are still there.
const LOOK_EVERY: Duration = Duration::from_secs(10);
/// They keep the annotation and the status file small. The rest come next.
const MOST_DONE: usize = 100;
const MOST_FAULTS: usize = 10;

pub async fn run(service: &Service) {
    let (settings, name) = (&service.settings, &service.settings.name);
    let Some(own) = &settings.volumes else { return };
    let (api, watched) = (
        Api::with_access(&settings.ca_file, &own.access),
        Sender::<Watched<Option<Volume>>>::default(),
    );
    let (mut reader, told) = (watched.subscribe(), Mutex::new(None));
    let step = async || {
        let Some(volumes) = watched.borrow().objects.clone() else { return Ok(()) };
        let (mut done, mut faults) = (Done::new(), Vec::new());
        for volume in volumes.into_values().flatten() {
            match perform(&volume, &own.folder) {
                Ok(()) if volume.duty == Duty::Keep || done.len() == MOST_DONE => {}
                Ok(()) => drop(done.insert(volume.name, volume.duty)),
                Err(error) => {
                    faults.push(format!("{}, claimed by {}: {error:#}", volume.name, volume.claim))
                }
            }
        }
        faults.truncate(MOST_FAULTS);
        service.report(|status| status.volume_faults = faults);
        let mut told = told.lock().await;
        // Work that is still open is told again, since a restore takes the Node back in time.
        if told.as_ref() != Some(&done) || !done.is_empty() {
            let text = (!done.is_empty()).then(|| json!(done).to_string());
            let patch = json!({"metadata": {"annotations": {DONE: text}}});
            Api::as_kubelet(LOOK_EVERY)?.all::<Node>().merge(name, &patch).await?;
            *told = Some(done);
        }
        Ok(())
    };
    let (labels, changed) = (format!("{NODE_LABEL}={name}"), async || {
        drop(timeout(LOOK_EVERY, reader.changed()).await)
    });
    tokio::join!(
        api.watch_labelled("", &labels, volume, &watched),
        admin::reconcile(admin::log(SUBJECT), changed, step)
    );
}

fn perform(volume: &Volume, folder: &str) -> Result<()> {
    let path = Path::new(&volume.path);
    if volume.duty == Duty::Keep {
        ensure!(path.is_dir(), "its directory {} is gone", volume.path);
        return Ok(());
    }
    ensure!(
        volume.is_in(folder),
        "{} is not in {folder}, so it is left alone; delete it and its PersistentVolume by hand",
        volume.path
    );
    if volume.duty == Duty::Erase {
        return erase(path);
    }
    if path.symlink_metadata().is_err() {
        close(folder)?;
        let beside = path.with_added_extension("new");
        fs::create_dir_all(&beside)?;
        fs::set_permissions(&beside, Permissions::from_mode(0o777))?;
        fs::rename(beside, path)?;
    }
    Ok(File::open(folder)?.sync_all()?)
}

/// Any user of a pod may write in a volume, so none of the host's may reach it.
fn close(folder: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    if fs::metadata(folder)?.permissions().mode() & 0o077 != 0 {
        let is_own = |it: &PathBuf| {
            it.ends_with("lost+found")
                || it.file_name().is_some_and(|it| it.to_string_lossy().starts_with("pvc-"))
        };
        ensure!(
            disk::children(folder)?.iter().all(is_own),
            "{folder} holds other files, and only root may enter a directory of volumes: name an empty one in `storage.local.folder`"
        );
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
    }
    Ok(())
}

fn erase(path: &Path) -> Result<()> {
    let Some(real) = disk::optional(path.canonicalize(), path)? else { return Ok(()) };
    let mount = mount_table::read()?.into_iter().find(|it| it.point.starts_with(&real));
    ensure!(mount.is_none(), "something is mounted in {}, so it is not erased", path.display());
    // This follows no link.
    Ok(fs::remove_dir_all(path)?)
}

#[test]
fn a_link_in_a_volume_leads_no_deletion_outside() {
    let root = tempfile::tempdir().unwrap();
    let (folder, name) =
        (root.path().join("volumes").display().to_string(), format!("pvc-{}", "a".repeat(36)));
    let [uid, claim, node] = Default::default();
    let made =
        Volume { path: format!("{folder}/{name}"), name, uid, claim, node, duty: Duty::Make };
    let with = |duty| Volume { duty, ..made.clone() };
    assert!(perform(&with(Duty::Keep), &folder).is_err() && !Path::new(&made.path).exists());
    perform(&made, &folder).unwrap();
    fs::write(root.path().join("precious"), "").unwrap();
    std::os::unix::fs::symlink(root.path(), format!("{}/link", made.path)).unwrap();
    let outside = Volume { path: root.path().display().to_string(), ..with(Duty::Erase) };
    assert!(perform(&outside, &folder).is_err());
    fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
    assert!(close(&outside.path).is_err());
    perform(&with(Duty::Erase), &folder).unwrap();
    assert!(root.path().join("precious").exists() && !Path::new(&made.path).exists());
}
