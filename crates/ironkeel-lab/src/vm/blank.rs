//! A blank machine: UEFI firmware, an empty disk, and a decoy disk that holds data. It tries the
//! network first at every boot.

use std::fs::{self, File};

use anyhow::{Context, Result};

use super::{DISK_BYTES, Options, Vm, value};
use crate::{cache, system};

const DECOY_BYTES: usize = 16 << 20;

/// Makes what is missing of its disks and its firmware's memory.
pub fn build(vm: &Vm) -> Result<()> {
    let [disk, decoy, variables] =
        ["disk.raw", "decoy.raw", "variables.fd"].map(|name| vm.dir.join(name));
    if !disk.exists() {
        File::create(&disk)?.set_len(DISK_BYTES).context("cannot make a sparse disk")?;
    }
    if !decoy.exists() {
        let data = b"someone's data\n".iter().copied().cycle().take(DECOY_BYTES);
        system::write(&decoy, Vec::from_iter(data), 0o600)?;
    }
    if !variables.exists() {
        fs::copy(cache::tools()?.join("root/usr/share/OVMF/OVMF_VARS_4M.fd"), variables)?;
    }
    Ok(())
}

pub fn options(vm: &Vm) -> Result<Options> {
    let firmware = value(&cache::tools()?.join("root/usr/share/OVMF/OVMF_CODE_4M.fd"));
    let own = |file: &str| value(&vm.dir.join(file));
    Ok(vec![
        ("-drive", format!("if=pflash,format=raw,readonly=on,file={firmware}")),
        ("-drive", format!("if=pflash,format=raw,file={}", own("variables.fd"))),
        ("-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=n".to_owned()),
        // The decoy comes first, where a choice by name would fall.
        ("-drive", format!("if=none,id=decoy,format=raw,file={}", own("decoy.raw"))),
        ("-device", format!("virtio-blk-pci,drive=decoy,serial={}-data", vm.name)),
    ])
}
