//! Finds the marker of an earlier install on a disk. What cannot be searched is an error, since
//! a disk with no marker may be erased.

use std::fs::File;
use std::io::Read;

use anyhow::{Context, Result, anyhow};
use ironkeel_core::plan::install::disk::{Disk, DiskContent};
use ironkeel_core::state::boot::{FORMAT, InstallMarker, MARKER};
use ironkeel_core::state::stored::read_versioned;

use super::table::{self, Partition};
use super::{mounted, write};
use crate::os::{disk, process};

/// The filesystems in which images keep their first-boot config.
const HOSTS: [&str; 6] = ["ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs"];
/// Partitions with no filesystem, such as those for boot code, are smaller than this, and a root
/// is larger.
const SMALLEST_ROOT: u64 = 256 << 20;
/// blkid's status when it recognizes nothing.
const NOTHING_FOUND: i32 = 2;

/// Looks into each partition, and writes nothing.
pub fn marker_on(disk: &Disk) -> Result<Option<InstallMarker>> {
    if matches!(disk.content, DiskContent::Empty | DiskContent::Unfinished) {
        return Ok(None);
    }
    let mut head = Vec::new();
    File::open(&disk.path)?.take(write::EDGE as u64).read_to_end(&mut head)?;
    let partitions = table::read(&head, disk.sector).unwrap_or_default();
    if partitions.is_empty() {
        // A filesystem, an array or a volume group on the whole disk is no install of Ironkeel's.
        let is_blank_table = table::read(&head, disk.sector).is_ok();
        let is_known = is_blank_table || signature(disk, 0, disk.bytes)?.is_some();
        return is_known
            .then_some(None)
            .context("it holds data, and has no partition table or filesystem that can be read");
    }
    let mut trouble = None;
    for partition in &partitions {
        match search(disk, partition) {
            Ok(Some(text)) => return parse(text).map(Some),
            Ok(None) => {}
            Err(error) => {
                trouble.get_or_insert(error.context(format!("partition {}", partition.number)));
            }
        }
    }
    trouble.map_or(Ok(None), Err)
}

/// The marker's text, if this partition has one.
fn search(disk: &Disk, partition: &Partition) -> Result<Option<String>> {
    mounted::look(disk, partition, |root| disk::read(root.join(MARKER))).or_else(|error| {
        let may_hold_it = match signature(disk, partition.offset, partition.bytes)? {
            Some(kind) => HOSTS.contains(&kind.as_str()),
            None => partition.bytes >= SMALLEST_ROOT || ["OEM", "boot"].contains(&&*partition.name),
        };
        if may_hold_it { Err(error) } else { Ok(None) }
    })
}

/// The kind of filesystem or volume in this part of the disk, if blkid knows it.
fn signature(disk: &Disk, offset: u64, bytes: u64) -> Result<Option<String>> {
    let place = [format!("--offset={offset}"), format!("--size={bytes}")];
    let args = ["--probe", "--match-tag=TYPE", "--output=value", &place[0], &place[1], &disk.path];
    let output = process::command("blkid", &args).output();
    if output.as_ref().is_ok_and(|it| it.status.code() == Some(NOTHING_FOUND)) {
        return Ok(None);
    }
    Ok(Some(process::checked("blkid", output)?.trim().to_owned()).filter(|it| !it.is_empty()))
}

pub fn parse(text: String) -> Result<InstallMarker> {
    read_versioned(&text, FORMAT).map_err(|why| anyhow!("cannot use the disk's {MARKER}: {why}"))
}
