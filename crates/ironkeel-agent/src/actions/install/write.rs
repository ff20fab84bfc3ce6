//! Streams an image onto a disk. Its first MiB, with the partition table, is written last, so the
//! disk is either whole and configured, or plainly unfinished and unable to boot.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::Receiver;

use anyhow::{Context, Result, ensure};
use ironkeel_core::plan::install::disk::{Disk, DiskContent};
use ironkeel_wire::protocol::ImageWrite;

use super::table::{self, Partition};
use super::{hardware, mounted, unpack, volumes};
use crate::os::incoming::Incoming;

pub const EDGE: usize = 1 << 20;
pub const UNFINISHED: &[u8] =
    b"Ironkeel has begun to install on this disk, and has not finished.\n";

/// Returns the partitions that the disk has now.
pub fn write(order: &ImageWrite, chunks: Receiver<Vec<u8>>) -> Result<Vec<Partition>> {
    let disk = &order.disk;
    let was_in_use = disk.content == DiskContent::InUse;
    let claim = || {
        if was_in_use {
            volumes::release(&disk.path)?;
        }
        anyhow::Ok(hardware::claim(&disk.path, true)?)
    };
    // udev may start an array again, once it sees its members come free.
    let file = claim().or_else(|error| if was_in_use { claim() } else { Err(error) });
    let file = file.with_context(|| format!("cannot have {} to itself", disk.path))?;
    ensure!(
        was_in_use || hardware::edges(&file)? == disk.content,
        "{} has changed since it was chosen",
        disk.path
    );

    let mut incoming = Incoming::new(chunks);
    let streamed = stream(&mut incoming, disk, &file);
    // A wrong checksum explains a broken stream, so it is reported first.
    let digest = incoming.digest();
    ensure!(
        digest == order.digest,
        "wrong checksum: the image arrived with {digest}, and should have {}",
        order.digest
    );
    let (head, partitions) = streamed?;
    mounted::plant(disk, &partitions, &order.seed)?;
    file.sync_all()?;
    file.write_all_at(&head, 0)
        .and_then(|()| file.sync_all())
        .context("cannot write the partition table")?;
    Ok(partitions)
}

fn stream(incoming: &mut Incoming, disk: &Disk, file: &File) -> Result<(Vec<u8>, Vec<Partition>)> {
    let mut image = unpack::unpack(incoming)?;
    let mut next = || {
        let mut block = Vec::with_capacity(EDGE);
        image
            .by_ref()
            .take(EDGE as u64)
            .read_to_end(&mut block)
            .context("cannot unpack the image")
            .map(|_| block)
    };
    let head = next()?;
    let partitions = table::read(&head, disk.sector)?;
    let needed = partitions.iter().map(|it| it.offset.saturating_add(it.bytes)).max().unwrap_or(0);
    let fits = |end: u64| {
        ensure!(
            end <= disk.bytes,
            "the image needs {end} bytes or more, and the disk has {}",
            disk.bytes
        );
        Ok(())
    };
    fits(needed)?;

    let put = |bytes: &[u8], at| {
        file.write_all_at(bytes, at).with_context(|| format!("cannot write at byte {at}"))
    };
    let (zeros, mut old) = (vec![0; EDGE], vec![0; EDGE]);
    file.read_exact_at(&mut old, 0)?;
    put(&[UNFINISHED, &zeros[UNFINISHED.len()..]].concat(), 0)?;
    file.sync_all()?;
    // Firmware would restore an old partition table from its copy at the end.
    put(&zeros, disk.bytes - EDGE as u64)?;
    // The marks of an old array or volume would show again, once a new partition ends where it did.
    for partition in table::read(&old, disk.sector).unwrap_or_default() {
        let end = partition.offset.saturating_add(partition.bytes).min(disk.bytes);
        for at in [partition.offset, end.saturating_sub(EDGE as u64)] {
            if (EDGE as u64..=disk.bytes - EDGE as u64).contains(&at) {
                put(&zeros, at)?;
            }
        }
    }
    let mut end = head.len() as u64;
    while let block @ [_, ..] = &next()?[..] {
        fits(end + block.len() as u64)?;
        put(block, end)?;
        end += block.len() as u64;
    }
    ensure!(end >= needed, "the image ends at byte {end}, before its last partition does");
    file.sync_all()?;
    Ok((head, partitions))
}
