//! The lab's network: a bridge in a namespace of its own, with no link to the machine's network.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, bail};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::signal::{Signal, kill};
use nix::sys::statfs::{NSFS_MAGIC, statfs};
use nix::unistd::Pid;

use crate::lab::Lab;
use crate::plan::{GATEWAY, ipv6, mac};
use crate::system;

/// The lab's `boot.interface`, so it must be a name that the machine itself does not have.
pub const BRIDGE: &str = "ironkeel-lab";
/// A bridge that stays down. Its ports keep their carrier and lose every frame.
const DEAD_END: &str = "dead-end";

pub struct Network {
    /// The file that the namespace is mounted on.
    file: PathBuf,
}

impl Network {
    pub fn of(lab: &Lab) -> Self {
        Self { file: lab.state().join("ironkeel-lab.netns") }
    }

    pub fn is_up(&self) -> bool {
        statfs(&self.file).is_ok_and(|found| found.filesystem_type() == NSFS_MAGIC)
    }

    pub fn require_up(&self) -> Result<()> {
        if !self.is_up() {
            bail!("the lab is not running\n  fix: run `ironkeel lab up` to start or resume it");
        }
        Ok(())
    }

    /// Makes the network, unless it is there.
    pub fn create(&self) -> Result<()> {
        if self.is_up() {
            return Ok(());
        }
        system::write(&self.file, "", 0o600)?;
        on_own_thread(|| {
            enter_new_namespace()?;
            // The bridge would otherwise take the address of whichever port came or went last.
            let mac = mac(GATEWAY);
            ip(&format!("link add {BRIDGE} address {mac} up type bridge mcast_snooping 0"))?;
            ip(&format!("address add {GATEWAY}/24 dev {BRIDGE}"))?;
            ip(&format!("address add {}/64 dev {BRIDGE} nodad", ipv6(GATEWAY)))?;
            ip(&format!("link add {DEAD_END} type bridge"))?;
            // A name server that is not there is then known at once, however many hosts ask.
            fs::write("/proc/sys/net/ipv4/icmp_ratelimit", "0")
                .context("cannot lift ICMP's limit")?;
            // Mounted last, so that a network that exists is complete.
            let namespace = Some("/proc/thread-self/ns/net");
            mount(namespace, &self.file, None::<&str>, MsFlags::MS_BIND, None::<&str>)
                .context("cannot mount the lab's network namespace")
        })
    }

    /// Moves the calling thread, and all that it starts, onto the lab's network.
    pub fn enter(&self) -> Result<()> {
        self.require_up()?;
        let namespace = File::open(&self.file).context("cannot open the lab's network")?;
        setns(namespace, CloneFlags::CLONE_NEWNET).context("cannot enter the lab's network")
    }

    /// Moves the calling thread into a new namespace whose `eth0` leads to the port `name`.
    /// The port carries nothing until it is connected.
    pub fn plug(&self, name: &str, address: Ipv4Addr) -> Result<()> {
        enter_new_namespace()?;
        let pair = format!("link add eth0 address {} up type veth peer name {name}", mac(address));
        system::run(Command::new("ip").args(pair.split(' ')).arg("netns").arg(&self.file))?;
        ip(&format!("address add {address}/24 broadcast + dev eth0"))?;
        ip(&format!("address add {}/64 dev eth0 nodad", ipv6(address)))?;
        ip(&format!("route add default via {}", ipv6(GATEWAY)))?;
        ip(&format!("route add default via {GATEWAY}"))
    }

    /// Makes the port of a virtual machine. Call it on the lab's network.
    pub fn add_tap(name: &str) -> Result<()> {
        ip(&format!("tuntap add dev {name} mode tap"))
    }

    /// Connects a port to the other hosts or, when it is cut, to nothing.
    pub fn connect(&self, name: &str, cut: bool) -> Result<()> {
        let bridge = if cut { DEAD_END } else { BRIDGE };
        self.change_port(name, &format!("link set dev {name} master {bridge} up"))
    }

    /// Deletes a port, and with it the host's `eth0`.
    pub fn unplug(&self, name: &str) -> Result<()> {
        self.change_port(name, &format!("link delete dev {name}"))
    }

    fn change_port(&self, name: &str, change: &str) -> Result<()> {
        if !self.is_up() {
            return Ok(());
        }
        on_own_thread(|| {
            self.enter()?;
            // A host that is off has no port.
            ip(change).or_else(|error| match nix::net::if_::if_nametoindex(name) {
                Ok(_) => Err(error),
                Err(_) => Ok(()),
            })
        })
    }

    /// Removes the network, and ends what `lab run` left on it.
    pub fn destroy(&self) -> Result<()> {
        if !self.is_up() {
            return Ok(());
        }
        let identity = |path: &Path| fs::metadata(path).ok().map(|m| (m.dev(), m.ino()));
        let namespace = identity(&self.file).context("cannot inspect the lab's network")?;
        // `lab down` may itself have been typed into a shell of `lab run`.
        let spared: Vec<i32> = std::iter::successors(Some(Pid::this().as_raw()), parent).collect();
        for process in system::list(Path::new("/proc"))? {
            let pid = process.file_name().and_then(|name| name.to_str()?.parse().ok());
            if let Some(pid) = pid.filter(|pid| !spared.contains(pid))
                && identity(&process.join("ns/net")) == Some(namespace)
            {
                // It may have ended by itself since.
                let _ = kill(Pid::from_raw(pid), Signal::SIGKILL);
            }
        }
        umount2(&self.file, MntFlags::MNT_DETACH).context("cannot unmount the lab's network")
    }
}

fn parent(pid: &i32) -> Option<i32> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
}

fn enter_new_namespace() -> Result<()> {
    unshare(CloneFlags::CLONE_NEWNET).context("cannot create a network namespace")?;
    // A new namespace inherits the machine's setting, while a new Linux host does not forward.
    fs::write("/proc/sys/net/ipv4/ip_forward", "0").context("cannot turn off forwarding")?;
    ip("link set lo up")
}

/// A namespace belongs to a thread, so the caller stays where it is.
pub fn on_own_thread(work: impl FnOnce() -> Result<()> + Send) -> Result<()> {
    thread::scope(|scope| system::join(scope.spawn(work)))
}

pub fn ip(arguments: &str) -> Result<()> {
    system::run(Command::new("ip").args(arguments.split(' ')))
}
