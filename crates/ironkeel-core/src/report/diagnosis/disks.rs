//! The filesystems under the cluster's folders.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::Filesystem;
use super::fold::{Faults, Part};
use super::{Case, Subject, size};
use crate::base::text::list;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::{Role, layout};
use crate::rules::exits::{Barrier, Obstacle};

const MB: u64 = 1_000_000;
const FEWEST_INODES: u64 = 200;
/// etcd's makers ask for 10 ms. Elections start at about ten times that.
const SLOW_SYNC_MICROS: u64 = 20_000;
/// Below this share the kubelet evicts pods, unless told otherwise.
const EVICTION_PERCENT: u64 = 15;

/// How much room `folder` needs on this node, if the node uses it, and what fails without it.
fn needs<'a>(host: Subject<'a>, folder: &str) -> Option<(u64, Vec<Part<'a>>)> {
    let unit = |unit: Unit, megabytes: u64| {
        host.node
            .runs(unit)
            .then(|| (megabytes * MB, vec![host.unit(unit), Part::Ready(host.name)]))
    };
    match folder {
        // Programs that are in place need no more room.
        layout::OPT if host.is_member() => Some((0, vec![Part::Opt(host.name)])),
        layout::OPT => Some((
            if host.node.is(Role::Controller) { 900 } else { 500 } * MB,
            vec![Part::Opt(host.name)],
        )),
        // It sets two log files of 64 MB aside at a time.
        layout::ETCD_DATA => unit(Unit::Etcd, 150),
        layout::KUBELET_DATA => unit(Unit::Kubelet, 20),
        layout::POD_LOGS => unit(Unit::Kubelet, 1),
        layout::CONTAINERD_DATA => unit(Unit::Containerd, if host.is_member() { 20 } else { 300 }),
        layout::AUDIT_LOGS => unit(Unit::KubeApiserver, 5),
        _ => Some((MB, vec![Part::Host(host.name)])),
    }
}

/// One filesystem, with the folders on it.
struct Disk<'a> {
    filesystem: &'a Filesystem,
    folders: Vec<&'a str>,
    room: u64,
    parts: Vec<Part<'a>>,
}

pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for host in case.subjects() {
        let mut disks = BTreeMap::new();
        for (folder, filesystem) in &host.exam.filesystems {
            let Some((room, parts)) = needs(host, folder) else { continue };
            let disk = disks.entry(&filesystem.mount).or_insert(Disk {
                filesystem,
                folders: Vec::new(),
                room: 0,
                parts: Vec::new(),
            });
            disk.folders.push(folder);
            disk.room += room;
            disk.parts.extend(parts);
        }
        for disk in disks.values() {
            space(case, host, disk, faults);
            suitability(case, host, disk, faults);
        }
        // The mounts have their own findings.
        let is_due = |it: &&Barrier| it.is_needed && !matches!(it.obstacle, Obstacle::Mount { .. });
        let barriers = Vec::from_iter(host.exam.barriers.iter().filter(is_due));
        for at in BTreeSet::from_iter(barriers.iter().map(|it| &it.at)) {
            let same = Vec::from_iter(barriers.iter().filter(|it| it.at == *at));
            let (first, units) = (same[0], BTreeSet::from_iter(same.iter().map(|it| it.unit)));
            let message = format!("{} on {} cannot use {}", list(&units), host.name, first.path);
            let finding = Finding {
                fix: first.fix(host.name),
                ..host.error(Id::PathUnusable, message).cause(first.to_string())
            };
            faults
                .add(finding)
                .breaks(units.into_iter().map(|unit| host.unit(unit)))
                .breaks([Part::Opt(host.name), Part::Ready(host.name)]);
        }
        if let Some(micros) = host.exam.sync_micros.filter(|micros| *micros > SLOW_SYNC_MICROS) {
            faults.add(
                host.warning(
                    Id::DiskSlow,
                    format!("a sync on etcd's disk on {} takes {} ms", host.name, micros / 1000),
                )
                .cause("etcd wants 10 ms, and with much more it loses its leader under load")
                .fix(format!("mount an SSD of its own on {}", layout::ETCD_DATA)),
            );
        }
    }
}

fn space<'a>(case: &Case, host: Subject<'a>, disk: &Disk<'a>, faults: &mut Faults<'a>) {
    let (Filesystem { mount, free_bytes, bytes, .. }, name) = (disk.filesystem, host.name);
    let holds = format!("it holds {}", list(&disk.folders));
    let look = |flag: &str| {
        format!(
            "make room, or grow it. To see what fills it, {}",
            host.run(&format!("du -xh{flag} -d2 {mount} | sort -h | tail"))
        )
    };
    let evicts = [layout::KUBELET_DATA, layout::CONTAINERD_DATA]
        .iter()
        .any(|folder| disk.folders.contains(folder))
        && crate::model::kubelet::written(case.cluster, host.node, "evictionHard")
            .is_none_or(|own| own.get("imagefs.available").is_none());
    let finding = if disk.filesystem.read_only {
        host.error(Id::MountReadOnly, format!("{mount} on {name} is read-only"))
            .cause(format!("{holds}; a disk error can do this, and `dmesg` then says so"))
            .fix(format!(
                "after a disk error, run `fsck` on it first; then, {}",
                host.run(&format!("mount -o remount,rw {mount}"))
            ))
    } else if *free_bytes < disk.room {
        host.error(
            Id::DiskFull,
            format!(
                "{mount} on {name} has {} free, and needs {}",
                size(*free_bytes),
                size(disk.room)
            ),
        )
        .cause(holds)
        .fix(look(""))
    } else if disk.filesystem.free_inodes.is_some_and(|free| free < FEWEST_INODES) {
        host.error(Id::DiskFull, format!("{mount} on {name} has run out of inodes"))
            .cause(holds)
            .fix(look(" --inodes"))
    } else if evicts && *free_bytes < bytes / 100 * EVICTION_PERCENT {
        let finding = host.warning(
            Id::DiskLow,
            format!("{mount} on {name} has {} of {} free", size(*free_bytes), size(*bytes)),
        );
        faults
            .add(
                finding
                    .cause(format!(
                        "below {EVICTION_PERCENT} % the kubelet removes images and evicts pods"
                    ))
                    .fix(look("")),
            )
            .breaks([Part::Ready(name)]);
        return;
    } else {
        return;
    };
    faults.add(finding).breaks(disk.parts.iter().copied());
}

fn suitability<'a>(case: &Case, host: Subject<'a>, disk: &Disk<'a>, faults: &mut Faults<'a>) {
    let (Filesystem { mount, kind, .. }, name) = (disk.filesystem, host.name);
    if disk.filesystem.noexec && disk.folders.contains(&layout::OPT) {
        faults
            .add(
                host.error(Id::MountNoexec, format!("{mount} on {name} is mounted noexec"))
                    .cause(format!("the cluster's programs run from {}", layout::OPT))
                    .fix(format!(
                        "take noexec out of /etc/fstab, and {}",
                        host.run(&format!("mount -o remount,bind,exec {mount}"))
                    )),
            )
            .breaks([Part::Opt(name), Part::Host(name)]);
    }
    let remote =
        ["nfs", "nfs4", "cifs", "smb3"].contains(&kind.as_str()) || kind.starts_with("fuse");
    let volatile = ["tmpfs", "ramfs"].contains(&kind.as_str());
    for folder in &disk.folders {
        let (why, breaks) = match *folder {
            layout::CONTAINERD_DATA if remote || kind == "overlay" => {
                ("overlayfs cannot keep its layers there", Some(host.unit(Unit::Containerd)))
            }
            layout::ETCD_DATA if remote => ("etcd needs a local disk's locks and syncs", None),
            layout::ETCD_DATA | layout::STATE if volatile => ("a reboot would empty it", None),
            _ => continue,
        };
        let folder = case.cluster.hosts.data_folders.get(*folder).map_or(*folder, String::as_str);
        faults
            .add(
                host.error(Id::FilesystemUnsuitable, format!("{folder} on {name} is on {kind}"))
                    .cause(why)
                    .fix(format!("mount a local ext4 or XFS filesystem on {folder}")),
            )
            .breaks(breaks);
    }
}
