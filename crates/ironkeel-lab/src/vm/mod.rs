//! A QEMU machine on the lab's network: a blank one, or one that stands in for a container host.

mod blank;
mod installed;
mod settings;

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::Lab;
use crate::network::{self, Network};
use crate::plan::{Kind, Machine, mac};
use crate::profile::Profile;
use crate::{cache, system};

const DISK_BYTES: u64 = 24_000_000_000 / 4096 * 4096;

/// QEMU's, each with its value.
type Options = Vec<(&'static str, String)>;

/// A path among an option's settings, where a comma would end it.
fn value(path: &Path) -> String {
    path.display().to_string().replace(',', ",,")
}

pub struct Vm<'a> {
    pub name: String,
    pub address: Ipv4Addr,
    pub is_blank: bool,
    profile: Profile,
    lab: &'a Lab,
    dir: PathBuf,
}

impl<'a> Vm<'a> {
    pub fn all(lab: &'a Lab) -> Result<Vec<Self>> {
        let plan = lab.record()?.plan;
        let vm = |Machine { name, address, kind }| {
            let (dir, profile) = (lab.host_dir(&name), plan.profile_of(&name));
            Self { name, address, is_blank: kind == Kind::Blank, profile, lab, dir }
        };
        Ok(plan.machines().filter(|machine| plan.is_vm(machine)).map(vm).collect())
    }

    pub fn find(lab: &'a Lab, name: &str) -> Result<Option<Self>> {
        Ok(Self::all(lab)?.into_iter().find(|vm| vm.name == name))
    }

    pub fn lock(&self) -> Result<File> {
        system::create_dir(&self.dir)?;
        system::lock(&self.dir)
    }

    /// Makes what is missing of its disks.
    pub fn build(&self) -> Result<()> {
        let _lock = self.lock()?;
        if self.is_blank { blank::build(self) } else { installed::build(self) }
    }

    pub fn erase_disk(&self) -> Result<()> {
        system::remove(&self.dir.join("disk.raw"))?;
        self.build()
    }

    /// Its QEMU, which is known by its folder, since a process id may have passed to another.
    fn process(&self) -> Option<Pid> {
        let pid = system::read(&self.dir.join("qemu.pid")).ok()?.trim().parse().ok()?;
        let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        String::from_utf8_lossy(&line).contains(self.dir.to_str()?).then(|| Pid::from_raw(pid))
    }

    pub fn is_on(&self) -> bool {
        self.process().is_some()
    }

    pub fn is_cut(&self) -> bool {
        self.dir.join("cut").exists()
    }

    pub fn set_cut(&self, cut: bool) -> Result<()> {
        let marker = self.dir.join("cut");
        if cut { system::write(&marker, "", 0o644) } else { system::remove(&marker) }?;
        Network::of(self.lab).connect(&self.name, cut)
    }

    /// Returns as soon as a blank one's firmware starts, and once any other accepts SSH.
    pub fn power_on(&self) -> Result<()> {
        let _lock = self.lock()?;
        if self.is_on() {
            return Ok(());
        }
        let (network, mut qemu) = (Network::of(self.lab), self.qemu()?);
        network.unplug(&self.name)?;
        network::on_own_thread(|| {
            network.enter()?;
            Network::add_tap(&self.name)?;
            network.connect(&self.name, self.is_cut())?;
            system::run(&mut qemu)
        })?;
        if self.is_blank { Ok(()) } else { installed::await_boot(self) }
    }

    pub fn power_off(&self) -> Result<()> {
        let _lock = self.lock()?;
        if let Some(pid) = self.process() {
            // It may have just ended by itself.
            let _ = kill(pid, Signal::SIGKILL);
        }
        if !system::wait_until(Duration::from_secs(10), || !self.is_on()) {
            bail!("{} has not ended 10 s after SIGKILL", self.name);
        }
        Network::of(self.lab).unplug(&self.name)
    }

    fn qemu(&self) -> Result<Command> {
        let (tools, name) = (cache::tools()?, &self.name);
        let share = tools.join("root/usr/share");
        let own = |file: &str| value(&self.dir.join(file));
        let mut qemu = Command::new(tools.join("bin/qemu-system-x86_64"));
        // Westmere is the oldest with instructions for AES, without which emulated TLS crawls.
        qemu.args("-machine q35 -accel tcg -cpu Westmere -smp 2 -m 2560 -nodefaults -display none -daemonize".split(' '));
        qemu.arg("-L").arg(share.join("qemu")).arg("-pidfile").arg(self.dir.join("qemu.pid"));
        let network_index = if !self.is_blank || blank::boots_network_first(self)? { 1 } else { 9 };
        let first = [
            ("-chardev", format!("file,id=console,append=on,path={}", own("console.log"))),
            ("-serial", "chardev:console".to_owned()),
            ("-smbios", format!("type=1,manufacturer=Ironkeel lab,serial={name}")),
            // The firmware's network stack does not start without a source of randomness.
            ("-device", "virtio-rng-pci".to_owned()),
            ("-netdev", format!("tap,id=net,ifname={name},script=no,downscript=no")),
            // With no ROM of QEMU's own, the firmware fetches its loader as a real one does.
            (
                "-device",
                format!(
                    "virtio-net-pci,netdev=net,mac={},romfile=,bootindex={network_index}",
                    mac(self.address)
                ),
            ),
        ];
        let kind = if self.is_blank { blank::options(self)? } else { installed::options(self)? };
        let last = [
            ("-drive", format!("if=none,id=disk,format=raw,cache=unsafe,file={}", own("disk.raw"))),
            ("-device", format!("virtio-blk-pci,drive=disk,serial={name}-os,bootindex=2")),
        ];
        for (option, value) in first.into_iter().chain(kind).chain(last) {
            qemu.args([option, &value]);
        }
        // For the BIOS, which is kept apart from QEMU's own files.
        qemu.arg("-L").arg(share.join("seabios"));
        // Other hardware, at the user's wish.
        qemu.args(fs::read_to_string(self.dir.join("qemu-arguments")).unwrap_or_default().lines());
        Ok(qemu)
    }
}

/// Does a `lab` command to a virtual machine, if that is what it names.
pub fn obey(lab: &Lab, command: &crate::cli::Command) -> Result<bool> {
    use crate::cli::Command::{Bmc, Cut, Exec, Mend, Power, Wipe};
    use crate::cli::{Order, Power as Action};
    let (Bmc { host, .. }
    | Cut { host }
    | Exec { host, .. }
    | Mend { host }
    | Power { host, .. }
    | Wipe { host }) = command
    else {
        return Ok(false);
    };
    let Some(vm) = Vm::find(lab, host)? else { return Ok(false) };
    match command {
        Bmc { order: Order::Status, .. } => println!("{}", if vm.is_on() { "on" } else { "off" }),
        Bmc { order: Order::Netboot, .. } => blank::order_netboot(&vm)?,
        Bmc { order: Order::On, .. } | Power { action: Action::On, .. } => vm.power_on()?,
        Bmc { .. } | Power { action: Action::Off, .. } => vm.power_off()?,
        Power { .. } => vm.power_off().and_then(|()| vm.power_on())?,
        Wipe { .. } => {
            vm.power_off().and_then(|()| vm.erase_disk())?;
            if !vm.is_blank {
                vm.power_on()?;
            }
        }
        Exec { command, .. } if !vm.is_blank => installed::exec(&vm, command)?,
        Cut { .. } | Mend { .. } => vm.set_cut(matches!(command, Cut { .. }))?,
        _ => bail!(
            "{host} is a virtual machine, with no console to type on\n  fix: use `ssh -F {} {}`",
            lab.ssh_config().display(),
            vm.address
        ),
    }
    Ok(true)
}
