//! The addresses that pods hold: one file for each, named after the address.
//!
//! The files are those of the plugin `host-local`, with the pod's UID as a third line, so that
//! the pods which it gave addresses to keep them.

use std::fs::{self, File};
use std::io::Write;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ironkeel_core::services::network::addresses::{Lease, Leases};
use ironkeel_core::services::network::cni::{LEASE_FOLDER, NETWORK};

use crate::os::disk;

fn path(name: impl ToString) -> PathBuf {
    Path::new(LEASE_FOLDER).join(NETWORK).join(name.to_string())
}

fn last_path(range: usize) -> PathBuf {
    path(format!("last_reserved_ip.{range}"))
}

pub fn read() -> Result<Leases> {
    let mut leases = Leases::new();
    for file in disk::children(path(""))? {
        let address = file.file_name().and_then(|name| name.to_str()?.parse().ok());
        if let Some((address, text)) = address.zip(disk::read(&file)?) {
            let line = |number| text.lines().nth(number).map(str::to_owned);
            leases.insert(address, Lease { sandbox: line(0).unwrap_or_default(), pod: line(2) });
        }
    }
    Ok(leases)
}

/// The address that was last given out in the node's range of this number.
pub fn last(range: usize) -> Result<Option<IpAddr>> {
    Ok(disk::read(last_path(range))?.and_then(|text| text.parse().ok()))
}

/// It fails if the address is held already.
pub fn take(
    range: usize,
    address: IpAddr,
    sandbox: &str,
    interface: &str,
    pod: &str,
) -> Result<()> {
    let taken = hold(address, sandbox, interface, pod);
    let noted = taken.and_then(|()| fs::write(last_path(range), address.to_string()));
    noted.with_context(|| format!("cannot write {}", path(address).display()))
}

/// Like [`take`], out of turn.
pub fn hold(address: IpAddr, sandbox: &str, interface: &str, pod: &str) -> std::io::Result<()> {
    fs::create_dir_all(path(""))?;
    write!(File::create_new(path(address))?, "{sandbox}\r\n{interface}\r\n{pod}")
}

pub fn release(sandbox: &str) -> Result<()> {
    let held = read()?.into_iter().filter(|(_, lease)| lease.sandbox == sandbox);
    held.map(|(address, _)| path(address)).try_for_each(disk::remove)
}
