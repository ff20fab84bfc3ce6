//! A node's part in a restore: new data is made ready beside the old, and only then does anything
//! stop. The old is moved aside, and never deleted.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result};
use ironkeel_core::model::artifact::Release;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::state::backup::stamp;
use ironkeel_core::state::keyring::Keyring;
use ironkeel_core::state::record::Record;
use ironkeel_wire::protocol::{Inspection, RestoredMember, Staging};
use nix::fcntl::{AT_FDCWD, RenameFlags, renameat2};

use crate::clients::etcd::key_counts::Store;
use crate::os::incoming::Upload;
use crate::os::systemd::{self, systemctl};
use crate::os::{disk, process};
use crate::state::{self, trial};

const SCRATCH_UNIT: &str = "ironkeel-scratch-etcd.service";

/// Inside the data folder, which may be a disk of its own.
fn staged() -> PathBuf {
    Path::new(layout::ETCD_DATA).join("restoring")
}

fn remove_tree(folder: &Path) -> Result<()> {
    disk::optional(fs::remove_dir_all(folder), folder).map(drop)
}

pub async fn discard() -> Result<()> {
    // It fails if there is none.
    let _ = systemctl(&["stop", SCRATCH_UNIT]).await;
    remove_tree(&staged()).and(remove_tree(Path::new(layout::SCRATCH)))
}

/// etcdutl checks the snapshot's own digest.
pub fn stage(staging: &Staging, chunks: Receiver<Vec<u8>>) -> Result<()> {
    let folder = if staging.seat.is_some() { staged() } else { layout::SCRATCH.into() };
    remove_tree(&folder)?;
    DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
    let (snapshot, data) = (folder.join("etcd.db"), folder.join("data"));
    std::io::copy(&mut Upload::new(chunks), &mut File::create(&snapshot)?)
        .with_context(|| format!("cannot write {}", snapshot.display()))?;

    let etcdutl = staging.etcd.file("etcdutl");
    let mut command = process::command(&etcdutl, &["snapshot", "restore"]);
    command.arg(&snapshot).arg("--data-dir").arg(&data).args(staging.seat.iter().flat_map(flags));
    process::checked(&etcdutl, command.output()).map_err(last_line)?;
    disk::remove(&snapshot)?;
    fs::rename(data.join("member"), folder.join("member"))?;
    fs::remove_dir(data)?;
    if staging.seat.is_some() {
        let owner = crate::os::accounts::ensure(Unit::Etcd.user())?;
        hand_over(&folder, owner.uid, owner.gid)?;
    }
    Ok(())
}

/// Pages of log come before the reason.
fn last_line(error: anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("{}", error.to_string().lines().last().unwrap_or_default())
}

fn flags(seat: &RestoredMember) -> Vec<String> {
    let members = Vec::from_iter(seat.members.iter().map(|(name, url)| format!("{name}={url}")));
    vec![
        format!("--name={}", seat.name),
        format!(
            "--initial-advertise-peer-urls={}",
            seat.members.get(&seat.name).map_or("", String::as_str)
        ),
        format!("--initial-cluster={}", members.join(",")),
        format!("--initial-cluster-token={}", seat.token),
        format!("--bump-revision={}", seat.bump),
        "--mark-compacted".to_owned(),
    ]
}

fn hand_over(path: &Path, uid: u32, gid: u32) -> Result<()> {
    if path.is_dir() {
        disk::children(path)?.iter().try_for_each(|child| hand_over(child, uid, gid))?;
    }
    std::os::unix::fs::chown(path, Some(uid), Some(gid))?;
    Ok(disk::sync(path)?)
}

/// The scratch etcd has no TLS, so it listens only on sockets in a folder of root's. systemd ends
/// it, should this agent die first.
pub async fn inspect(etcd: Release) -> Result<Inspection> {
    let (unit, folder) = (
        format!("--unit={SCRATCH_UNIT}"),
        format!("--property=WorkingDirectory={}", layout::SCRATCH),
    );
    let args = [
        &unit,
        &folder,
        "--collect",
        "--property=Type=notify",
        "--property=TimeoutStartSec=300",
        "--property=RuntimeMaxSec=1800",
        &etcd.executable(),
        "--data-dir=.",
        "--listen-peer-urls=unix://peer:0",
        "--listen-client-urls=unix://client:0",
        "--advertise-client-urls=unix://client:0",
        "--enable-grpc-gateway=false",
    ];
    let started = process::run("systemd-run", &args, 310).await;
    started.with_context(|| {
        format!("etcd does not start on it: see `journalctl -u {SCRATCH_UNIT}`")
    })?;
    let endpoint = format!("unix://{}/client:0", layout::SCRATCH);
    Store::Scratch { etcdctl: etcd.file("etcdctl"), endpoint }.inspect().await
}

/// Pods go on running. The units are left as before their first start, so that `apply` brings
/// them up in order, with whatever files the restored cluster needs.
pub async fn halt(mark: bool) -> Result<()> {
    if mark {
        state::store_text(layout::RESTORING, "")?;
    }
    super::adoption::takeover::stop_control_plane().await?;
    let units =
        Vec::from_iter(systemd::show().await?.into_keys().filter(|unit| *unit != Unit::Containerd));
    for unit in &units {
        disk::remove(systemd::boot_link(*unit))?;
        trial::end(*unit)?;
    }
    if units.is_empty() {
        return Ok(());
    }
    let names = Vec::from_iter(
        units.iter().flat_map(|unit| unit.socket().into_iter().chain([unit.service()])),
    );
    let stop = Vec::from_iter(["stop"].into_iter().chain(names.iter().map(String::as_str)));
    systemctl(&[&stop[..], &["--no-block"]].concat()).await?;
    // These would wait for peers and clients that are stopping too. The node service is spared,
    // so that it takes the floating address off.
    for unit in
        units.iter().filter(|unit| unit.is_control_plane() || **unit == Unit::IronkeelBalancer)
    {
        let _ = systemctl(&["kill", "--signal=KILL", &unit.service()]).await;
    }
    systemctl(&stop).await?;
    Ok(nix::unistd::syncfs(File::open(layout::UNITS)?)?)
}

pub fn swap(data: bool, keys: Option<&(Keyring, Record)>) -> Result<()> {
    let name = format!("replaced-{}", stamp(ironkeel_wire::system::now()));
    if data {
        // Old data is never under the name that a later run discards, not even after a crash.
        let (aside, member) =
            (Path::new(layout::ETCD_DATA).join(&name), Path::new(layout::ETCD_DATA).join("member"));
        fs::rename(staged(), &aside).context("no data is staged")?;
        if member.try_exists()? {
            renameat2(
                AT_FDCWD,
                &aside.join("member"),
                AT_FDCWD,
                &member,
                RenameFlags::RENAME_EXCHANGE,
            )?;
            disk::sync(&aside)?;
        } else {
            fs::rename(aside.join("member"), &member)?;
            fs::remove_dir(&aside)?;
        }
        disk::sync(Path::new(layout::ETCD_DATA))?;
    }
    if let Some((keyring, record)) = keys {
        // The old data's Secrets need the old keys.
        if let Some(old) = disk::read(layout::KEYRING)? {
            state::store_text(&format!("{}/{name}-keyring.json", layout::STATE), &old)?;
        }
        state::write_keyring(keyring)?;
        state::write_record(record)?;
    }
    Ok(())
}

pub fn unmark() -> Result<()> {
    disk::remove(layout::RESTORING)?;
    Ok(disk::sync(Path::new(layout::STATE))?)
}
