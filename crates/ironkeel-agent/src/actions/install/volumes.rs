//! What is on the disks, and the stopping of all that holds one.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use ironkeel_core::base::json::items;
use ironkeel_core::plan::install::disk::Volume;
use serde_json::Value;

use super::run;
use crate::os::kernel;

/// Each disk, with its partitions and all that is built on them as `children`.
fn tree(disk: Option<&str>) -> Result<Value> {
    let mut args =
        vec!["--json", "--paths", "--output", "NAME,KNAME,TYPE,FSTYPE,UUID,LABEL,MOUNTPOINT"];
    args.extend(disk);
    let mut listed: Value =
        serde_json::from_str(&run("lsblk", &args)?).context("cannot read what lsblk printed")?;
    Ok(listed["blockdevices"].take())
}

fn text<'a>(device: &'a Value, key: &str) -> &'a str {
    device[key].as_str().unwrap_or_default()
}

/// A device after all that is built on it.
fn top_down(device: &Value) -> Vec<&Value> {
    items(&device["children"]).flat_map(top_down).chain([device]).collect()
}

pub fn list() -> Result<Vec<Volume>> {
    // Unlike the members of an array, those of a volume group have no id in common.
    let columns = "--options=pv_name,vg_name,vg_uuid";
    let members = run("pvs", &["--readonly", "--noheadings", columns]).unwrap_or_default();
    Ok(describe(&tree(None)?, &members))
}

fn describe(disks: &Value, members: &str) -> Vec<Volume> {
    let groups = BTreeMap::from_iter(members.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        Some((
            words.next()?,
            (format!("the volume group {}", words.next()?), words.next()?.to_owned()),
        ))
    }));
    let volume = |disk: &Value, device: &Value| {
        let (label, id) = (text(device, "label"), text(device, "uuid"));
        let name = if label.is_empty() { id } else { label };
        let whole = match text(device, "fstype") {
            "" => return None,
            "LVM2_member" => groups.get(text(device, "name")).cloned(),
            _ if id.is_empty() => None,
            "linux_raid_member" => Some((format!("the array {name}"), id.to_owned())),
            "zfs_member" => Some((format!("the pool {name}"), id.to_owned())),
            _ => Some((format!("the filesystem {name}"), id.to_owned())),
        };
        Some(Volume { disk: text(disk, "name").to_owned(), label: label.to_owned(), whole })
    };
    let mut found = Vec::new();
    for disk in items(disks) {
        let parts = items(&disk["children"]).filter(|it| it["type"] == "part");
        found.extend([disk].into_iter().chain(parts).filter_map(|part| volume(disk, part)));
    }
    found
}

/// Unmounts what is on the disk, and stops its swap, volumes and arrays. That erases nothing.
pub fn release(disk: &str) -> Result<()> {
    for device in items(&tree(Some(disk))?).flat_map(top_down) {
        let (path, kernel_path) = (text(device, "name"), text(device, "kname"));
        let sys = Path::new("/sys/class/block").join(kernel_path.trim_start_matches("/dev/"));
        // One that lies on two partitions is listed twice.
        if !sys.exists() || kernel::read(sys.join("md/array_state")) == "clear" {
            continue;
        }
        let stop = || {
            match text(device, "mountpoint") {
                "" => {}
                "[SWAP]" => drop(run("swapoff", &[path])?),
                _ => drop(run("umount", &["--all-targets", "--recursive", path])?),
            }
            if sys.join("dm").exists() {
                run("dmsetup", &["remove", "--retry", path])?;
            } else if sys.join("md").exists() {
                run("mdadm", &["--stop", path])?;
            } else if kernel_path.starts_with("/dev/bcache") {
                std::fs::write(sys.join("bcache/stop"), "1")?;
            }
            anyhow::Ok(())
        };
        stop().with_context(|| format!("cannot stop {path}, which holds {disk}"))?;
    }
    Ok(())
}

#[test]
fn the_parts_of_one_whole_share_an_id() {
    let part = |name, kind, id| serde_json::json!({"name": name, "type": "part", "fstype": kind, "uuid": id});
    let disks = serde_json::json!([
        {"name": "/dev/sda", "children": [part("/dev/sda1", "linux_raid_member", "r"), part("/dev/sda2", "LVM2_member", "p")]},
        {"name": "/dev/sdb", "children": [part("/dev/sdb1", "linux_raid_member", "r"), part("/dev/sdb2", "", "")]},
        {"name": "/dev/sdc", "fstype": "LVM2_member", "uuid": "q"},
    ]);
    let found = describe(&disks, "  /dev/sda2 data g\n  /dev/sdc  data g\n");
    let found = Vec::from_iter(
        found.iter().map(|it| format!("{} {}", it.disk, it.whole.clone().unwrap().0)),
    );
    let wanted = [
        "/dev/sda the array r",
        "/dev/sda the volume group data",
        "/dev/sdb the array r",
        "/dev/sdc the volume group data",
    ];
    assert_eq!(found, wanted);
}
