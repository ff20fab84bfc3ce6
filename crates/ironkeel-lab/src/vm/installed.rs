//! A virtual machine that stands in for a container host. It has Debian on its disk, and a kernel
//! of its own.

use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::{DISK_BYTES, Options, Vm, settings, value};
use crate::host::personalize;
use crate::profile::Profile;
use crate::{cache, system};

/// Emulation is slow, and all the lab's machines boot at once.
const BOOT_LIMIT: Duration = Duration::from_secs(600);
const SWAP_BYTES: u64 = 256 << 20;
/// The initrd finds the root file system by it.
const ROOT_UUID: &str = "8d0c7b14-3a52-4f6e-b1c9-6e2f5a7d9c30";

/// Makes its disk, unless it has one.
pub fn build(vm: &Vm) -> Result<()> {
    let (disk, root) = (vm.dir.join("disk.raw"), vm.dir.join("root"));
    if disk.exists() {
        return Ok(());
    }
    system::remove(&root)?;
    system::run(
        Command::new("cp").arg("-a").arg(cache::vm_host(vm.profile)?.join(cache::ROOT)).arg(&root),
    )?;
    personalize(vm.lab, &vm.name, vm.address, &root.join("etc"))?;
    settings::write(vm, &root)?;
    File::create(vm.dir.join("swap.raw"))?.set_len(SWAP_BYTES)?;
    let partial = disk.with_extension("partial");
    File::create(&partial)?.set_len(DISK_BYTES).context("cannot make a sparse disk")?;
    let mut mke2fs = Command::new(cache::tools()?.join("bin/mke2fs"));
    mke2fs.args([
        "-q",
        "-F",
        "-t",
        "ext4",
        "-U",
        ROOT_UUID,
        "-E",
        "assume_storage_prezeroed=1",
        "-d",
    ]);
    system::run(mke2fs.arg(&root).arg(&partial))?;
    system::remove(&root)?;
    system::rename(&partial, &disk)
}

pub fn options(vm: &Vm) -> Result<Options> {
    let file =
        |name: &str| anyhow::Ok(cache::vm_host(vm.profile)?.join(name).display().to_string());
    let arguments = "rw console=ttyS0 loglevel=4 mitigations=off net.ifnames=0";
    let module = if vm.profile == Profile::FirewalldSelinux { "selinux" } else { "apparmor" };
    let swap = value(&vm.dir.join("swap.raw"));
    Ok(vec![
        ("-kernel", file("kernel")?),
        ("-initrd", file("initrd")?),
        ("-append", format!("root=UUID={ROOT_UUID} {arguments} security={module}")),
        ("-drive", format!("if=none,id=swap,format=raw,cache=unsafe,file={swap}")),
        ("-device", "virtio-blk-pci,drive=swap,serial=swap".to_owned()),
    ])
}

fn ssh(vm: &Vm) -> Command {
    let mut ssh = Command::new("ssh");
    ssh.arg("-F").arg(vm.lab.ssh_config()).args(["-o", "ConnectTimeout=30"]);
    ssh.arg(vm.address.to_string());
    ssh
}

/// Waits until it accepts SSH, unless it is cut off.
pub fn await_boot(vm: &Vm) -> Result<()> {
    let answers = || system::run(ssh(vm).arg("true")).is_ok();
    let has_ended = || {
        std::thread::sleep(Duration::from_secs(1));
        !vm.is_on() || answers()
    };
    if vm.is_cut() || (system::wait_until(BOOT_LIMIT, has_ended) && vm.is_on()) {
        return Ok(());
    }
    let log = vm.dir.join("console.log");
    let console = system::last_lines(&String::from_utf8_lossy(&std::fs::read(&log)?));
    bail!("{} did not boot; {} ends with:\n{console}", vm.name, log.display())
}

/// Replaces this process with a command on the machine. It goes by SSH, for lack of a console.
pub fn exec(vm: &Vm, words: &[OsString]) -> Result<()> {
    let quote = |word: &OsString| format!("'{}'", word.to_string_lossy().replace('\'', r"'\''"));
    Err(ssh(vm).arg("--").args(words.iter().map(quote)).exec()).context("cannot run ssh")
}
