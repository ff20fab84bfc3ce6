//! What the machine has, and whether it runs from any of its disks.

use std::fs::{self, File};
use std::io::{Seek, SeekFrom};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use ironkeel_core::model::artifact::Arch;
use ironkeel_core::plan::install::disk::{Disk, DiskContent, Hardware, Uplink};
use ironkeel_core::state::boot::MARKER;
use nix::libc::{EBUSY, O_EXCL};
use serde_json::Value;

use super::write::{EDGE, UNFINISHED};
use super::{firmware, marker, run, volumes};
use crate::os::mount_table::{self, Mount};
use crate::os::{disk, kernel, resolver};

const IN_MEMORY: [&str; 9] =
    ["rootfs", "tmpfs", "ramfs", "overlay", "aufs", "squashfs", "erofs", "nfs", "nfs4"];
const CLAIM_TRIES: u32 = 50;
const CLAIM_PAUSE: Duration = Duration::from_millis(20);
/// Where the partition with the first-boot config is mounted in each OS.
const MARKER_PLACES: [&str; 4] = ["/", "/boot", "/oem", "/usr/share/oem"];

pub fn hardware() -> Result<Hardware> {
    // A disk that turns up late must not leave another as the only match.
    let _ = run("udevadm", &["settle", "--timeout=20"]);
    let columns = "NAME,TYPE,SIZE,LOG-SEC,RO,SERIAL,WWN,MODEL";
    let listed: Value = serde_json::from_str(&run(
        "lsblk",
        &["--json", "--bytes", "--nodeps", "--paths", "--output", columns],
    )?)
    .context("cannot read what lsblk printed")?;
    let addresses = disk::children("/sys/class/net")?.into_iter().flat_map(|port| {
        ["address", "bonding_slave/perm_hwaddr"].map(|name| fs::read_to_string(port.join(name)))
    });
    let marker = MARKER_PLACES
        .iter()
        .find_map(|place| fs::read_to_string(Path::new(place).join(MARKER)).ok());
    Ok(Hardware {
        live: is_live(&mount_table::read()?),
        arch: Arch::from_machine(std::env::consts::ARCH).unwrap_or_default(),
        macs: addresses.flatten().map(|text| text.trim().to_owned()).collect(),
        disks: listed["blockdevices"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(describe)
            .collect(),
        marker: marker.map(marker::parse).transpose()?,
        secure_boot: firmware::has_secure_boot(),
        volumes: volumes::list()?,
        uplink: uplink()?,
    })
}

fn uplink() -> Result<Option<Uplink>> {
    let routes = kernel::read("/proc/net/route");
    let defaults =
        routes.lines().filter_map(|line| match Vec::from_iter(line.split_whitespace())[..] {
            [port, "00000000", gateway, _, _, _, metric, "00000000", ..] => {
                Some((metric.parse::<u32>().ok()?, port, u32::from_str_radix(gateway, 16).ok()?))
            }
            _ => None,
        });
    let Some((_, port, gateway)) = defaults.filter(|(.., gateway)| *gateway != 0).min() else {
        return Ok(None);
    };
    let resolvers = resolver::for_pods()?.servers.into_iter().filter(|it| it.is_ipv4());
    Ok(Some(Uplink {
        mac: kernel::read(format!("/sys/class/net/{port}/address")),
        gateway: gateway.to_ne_bytes().into(),
        resolvers: resolvers.collect(),
    }))
}

/// An installed Fedora CoreOS has an overlay for its root too, so what lies under it is looked at.
fn is_live(mounts: &[Mount]) -> bool {
    let at = |point: &str| mounts.iter().rfind(|mount| mount.point == Path::new(point));
    let is_volatile = |mount: &Mount| {
        IN_MEMORY.contains(&mount.kind.as_str())
            || ["/dev/loop", "/dev/zram"].iter().any(|it| mount.source.starts_with(it))
    };
    at("/").is_some_and(is_volatile)
        && ["/sysroot", "/var", "/etc"].into_iter().filter_map(at).all(is_volatile)
}

fn describe(listed: &Value) -> Option<Disk> {
    let text = |key: &str| listed[key].as_str().unwrap_or_default().trim().to_owned();
    // Older versions print every value as text.
    let number = |key: &str| {
        listed[key].as_u64().or(listed[key].as_bool().map(u64::from)).or(text(key).parse().ok())
    };
    let (path, bytes) = (text("name"), number("size")?);
    if text("type") != "disk"
        || bytes == 0
        || number("ro") == Some(1)
        || path.starts_with("/dev/zram")
    {
        return None;
    }
    let links =
        ["/dev/disk/by-id", "/dev/disk/by-path"].into_iter().flat_map(disk::children).flatten();
    let ids =
        links.filter(|link| link.canonicalize().is_ok_and(|target| target == Path::new(&path)));
    Some(Disk {
        bytes,
        sector: number("log-sec")?,
        serial: text("serial"),
        wwn: text("wwn"),
        model: text("model"),
        ids: ids.filter_map(|link| Some(link.file_name()?.to_str()?.to_owned())).collect(),
        content: content(&path),
        path,
    })
}

/// The kernel refuses an exclusive open of a disk that it uses in any way. A claim that passes is
/// no use: udev's probes make those, and so does any child between its fork and its exec.
pub(super) fn claim(path: &str, write: bool) -> std::io::Result<File> {
    let open = || File::options().read(true).write(write).custom_flags(O_EXCL).open(path);
    for _ in 0..CLAIM_TRIES {
        match open() {
            Err(error) if error.raw_os_error() == Some(EBUSY) => std::thread::sleep(CLAIM_PAUSE),
            opened => return opened,
        }
    }
    open()
}

pub fn content(path: &str) -> DiskContent {
    match claim(path, false).and_then(|file| edges(&file)) {
        Ok(content) => content,
        Err(error) if error.raw_os_error() == Some(EBUSY) => DiskContent::InUse,
        Err(_) => DiskContent::Unreadable,
    }
}

pub(super) fn edges(mut file: &File) -> std::io::Result<DiskContent> {
    let (mut head, mut tail) = (vec![0; EDGE], vec![0; EDGE]);
    file.read_exact_at(&mut head, 0)?;
    let length = file.seek(SeekFrom::End(0))?;
    file.read_exact_at(&mut tail, length - EDGE as u64)?;
    let is_zero = |bytes: &[u8]| bytes.iter().all(|byte| *byte == 0);
    // Some programs make a filesystem or a partition table and leave the first bytes as they are.
    Ok(match head.strip_prefix(UNFINISHED) {
        Some(rest) if is_zero(rest) => DiskContent::Unfinished,
        None if is_zero(&head) && is_zero(&tail) => DiskContent::Empty,
        _ => DiskContent::Data,
    })
}

#[test]
fn a_system_is_live_only_if_nothing_of_it_is_on_a_disk() {
    let mounts = |all: &[&str]| {
        let mount = |line: &&str| {
            let words = Vec::from_iter(line.split(' '));
            Mount { point: words[0].into(), kind: words[1].into(), source: words[2].into() }
        };
        Vec::from_iter(all.iter().map(mount))
    };
    assert!(is_live(&mounts(&[
        "/ tmpfs tmpfs",
        "/usr squashfs /dev/loop0",
        "/mnt ext4 /dev/sda1"
    ])));
    assert!(is_live(&mounts(&["/ erofs /dev/loop1", "/var xfs /dev/loop0"])));
    assert!(!is_live(&mounts(&["/ overlay composefs", "/sysroot xfs /dev/sda4"])));
    assert!(!is_live(&mounts(&["/ rootfs rootfs", "/ zfs rpool/root"])));
}
