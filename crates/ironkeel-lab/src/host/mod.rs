//! One host: where its files are, its console and its network cable.

mod container;
mod disk;
mod power;
pub mod ssh;
mod supervisor;

use std::ffi::OsString;
use std::fs::File;
use std::io::{IsTerminal, stdin, stdout};
use std::net::Ipv4Addr;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow, bail};

use crate::lab::Lab;
use crate::network::Network;
use crate::system;
pub use disk::personalize;
pub use supervisor::supervise;

/// The container's name in runc. Each host has its own runc state, so one name serves all.
const CONTAINER: &str = "host";

pub struct Host<'a> {
    pub name: String,
    pub address: Ipv4Addr,
    lab: &'a Lab,
    dir: PathBuf,
    base: PathBuf,
}

impl<'a> Host<'a> {
    pub fn all(lab: &'a Lab) -> Result<Vec<Self>> {
        let record = lab.record()?;
        let containers = record.plan.machines().filter(|machine| !record.plan.is_vm(machine));
        let hosts = containers.map(|machine| Self {
            dir: lab.host_dir(&machine.name),
            base: record
                .older_base
                .clone()
                .filter(|_| record.plan.debian_12.contains(&machine.name))
                .or(record.own_bases.get(&machine.name).cloned())
                .unwrap_or(record.base.clone()),
            name: machine.name,
            address: machine.address,
            lab,
        });
        Ok(hosts.collect())
    }

    pub fn find(lab: &'a Lab, name: &str) -> Result<Self> {
        let hosts = Self::all(lab)?;
        let names = hosts.iter().map(|host| host.name.as_str()).collect::<Vec<_>>().join(", ");
        let found = hosts.into_iter().find(|host| host.name == name);
        found.ok_or_else(|| anyhow!("the lab has no host {name:?}\n  fix: name one of {names}"))
    }

    /// Keeps other commands from switching or wiping the host until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        system::create_dir(&self.dir)?;
        system::lock(&self.dir)
    }

    pub fn is_cut(&self) -> bool {
        self.dir.join("cut").exists()
    }

    /// Cuts or mends the host's cable. Either lasts through reboots, power loss and wipes.
    pub fn set_cut(&self, cut: bool) -> Result<()> {
        self.network().require_up()?;
        let _lock = self.lock_cable()?;
        let marker = self.dir.join("cut");
        if cut { system::write(&marker, "", 0o644) } else { system::remove(&marker) }?;
        self.network().connect(&self.name, cut)
    }

    /// Replaces this process with a command on the host.
    pub fn exec(&self, words: &[OsString]) -> Result<ExitCode> {
        let mut command = self.console(stdin().is_terminal() && stdout().is_terminal())?;
        Err(command.args(words).exec()).context("cannot run runc")
    }

    pub fn read_file(&self, path: &str) -> Result<Vec<u8>> {
        system::output(self.console(false)?.args(["cat", path]))
    }

    fn console(&self, terminal: bool) -> Result<Command> {
        let name = &self.name;
        if !self.is_on() {
            bail!("{name} is off\n  fix: run `ironkeel lab power {name} on`");
        }
        let mut command = self.runc();
        command.args(["exec", "--cwd", "/root"]);
        if terminal {
            command.args(["--tty", "--env", "TERM=xterm"]);
        }
        // Through env, a missing program ends with a shell's 127 instead of an error of runc's.
        command.args([CONTAINER, "env", "--"]);
        Ok(command)
    }

    /// Keeps a boot from connecting the port by a marker that is just being changed.
    fn lock_cable(&self) -> Result<File> {
        system::lock(&self.lab.record_file())
    }

    fn runc(&self) -> Command {
        let mut command = Command::new("runc");
        command.arg("--root").arg(self.dir.join("runc"));
        command
    }

    fn network(&self) -> Network {
        Network::of(self.lab)
    }

    fn cgroup(&self) -> String {
        format!("{}-{}", self.lab.name(), self.name)
    }
}
