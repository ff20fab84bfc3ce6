//! A blank machine: UEFI firmware, a disk for the OS, and a decoy disk that holds data.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Context, Result};

use super::{DISK_BYTES, Options, Vm, value};
use crate::{cache, system};

const DECOY_BYTES: usize = 16 << 20;
/// It is there from a BMC's order until the next power-on.
const NETBOOT: &str = "netboot";

/// Makes what is missing of its disks and its firmware's memory.
pub fn build(vm: &Vm) -> Result<()> {
    let plan = vm.lab.record()?.plan;
    let [disk, decoy, variables] =
        ["disk.raw", "decoy.raw", "variables.fd"].map(|name| vm.dir.join(name));
    if !disk.exists() {
        File::create(&disk)?.set_len(DISK_BYTES).context("cannot make a sparse disk")?;
    }
    if !decoy.exists() {
        let data = b"someone's data\n".iter().copied().cycle().take(DECOY_BYTES);
        system::write(&decoy, Vec::from_iter(data), 0o600)?;
        if plan.used_disks {
            let mut script = Command::new("sh");
            script
                .args(["-c", include_str!("../cache/guest/used.sh"), "used"])
                .arg(cache::tools()?);
            system::run(script.current_dir(&vm.dir))?;
        }
    }
    if !variables.exists() {
        let name = if plan.secure_boot { "OVMF_VARS_4M.ms.fd" } else { "OVMF_VARS_4M.fd" };
        fs::copy(cache::tools()?.join("root/usr/share/OVMF").join(name), variables)?;
    }
    Ok(())
}

pub fn order_netboot(vm: &Vm) -> Result<()> {
    system::write(&vm.dir.join(NETBOOT), "", 0o644)
}

/// Whether this power-on tries the network before the disk.
pub fn boots_network_first(vm: &Vm) -> Result<bool> {
    Ok(fs::remove_file(vm.dir.join(NETBOOT)).is_ok() || !vm.lab.record()?.plan.secure_boot)
}

pub fn options(vm: &Vm) -> Result<Options> {
    let secure_boot = vm.lab.record()?.plan.secure_boot;
    let name = if secure_boot { "OVMF_CODE_4M.secboot.fd" } else { "OVMF_CODE_4M.fd" };
    let firmware = value(&cache::tools()?.join("root/usr/share/OVMF").join(name));
    let own = |file: &str| value(&vm.dir.join(file));
    let mut options = vec![
        // To another vendor's, the kernel applies mitigations that emulation makes very slow.
        ("-cpu", "Westmere,vendor=AuthenticAMD".to_owned()),
        ("-drive", format!("if=pflash,format=raw,readonly=on,file={firmware}")),
        ("-drive", format!("if=pflash,format=raw,file={}", own("variables.fd"))),
        ("-fw_cfg", "name=opt/org.tianocore/IPv6PXESupport,string=n".to_owned()),
        // The decoy comes first, where a choice by name would fall.
        ("-drive", format!("if=none,id=decoy,format=raw,file={}", own("decoy.raw"))),
        ("-device", format!("virtio-blk-pci,drive=decoy,serial={}-data", vm.name)),
    ];
    if secure_boot {
        options.push(("-machine", "smm=on".to_owned()));
        options.push(("-global", "driver=cfi.pflash01,property=secure,value=on".to_owned()));
    }
    Ok(options)
}
