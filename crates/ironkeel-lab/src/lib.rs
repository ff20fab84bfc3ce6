//! Local test hosts on a sealed network.
//!
//! A host is a container that runs systemd and sshd, and nothing of Kubernetes. The lab knows the
//! product only as a user does: it writes a `cluster.yaml` and runs the executable's commands.

mod cache;
mod cgroups;
mod cli;
mod cluster_file;
mod down;
mod host;
pub mod kubeadm;
mod lab;
mod listing;
mod network;
mod plan;
mod preflight;
mod profile;
mod proxy;
mod session;
mod system;
mod up;
mod vm;

use std::process::ExitCode;

use anyhow::Result;

pub use cli::Args;
use cli::{Command, Power};
use host::Host;
use lab::Lab;
use listing::print_hosts;

/// Runs a `lab` command. `json` selects JSON for the commands that print data.
///
/// Call it before any thread starts: some commands move the process into other namespaces.
pub fn run(args: Args, json: bool) -> Result<ExitCode> {
    preflight::require_root()?;
    let lab = Lab::at(&args.dir)?;
    if vm::obey(&lab, &args.command)? {
        return Ok(ExitCode::SUCCESS);
    }
    match args.command {
        Command::Up(options) => return up::up(&lab, &options, json),
        Command::Run { command } => return session::run(&lab, &command),
        Command::Exec { host, command } => return Host::find(&lab, &host)?.exec(&command),
        Command::Hosts => print_hosts(&lab, json)?,
        Command::Power { host, action } => {
            let host = Host::find(&lab, &host)?;
            let _lock = host.lock()?;
            if action != Power::On {
                host.power_off()?;
            }
            if action != Power::Off {
                host.power_on()?;
            }
            eprintln!("{} is {}", host.name, if action == Power::Off { "off" } else { "on" });
        }
        Command::Wipe { host } => {
            let host = Host::find(&lab, &host)?;
            let _lock = host.lock()?;
            host.power_off()?;
            host.erase_disk()?;
            host.power_on()?;
            eprintln!("{} is on, with a blank disk", host.name);
        }
        Command::Cut { host } => {
            Host::find(&lab, &host)?.set_cut(true)?;
            eprintln!("{host} is cut off");
        }
        Command::Mend { host } => {
            Host::find(&lab, &host)?.set_cut(false)?;
            eprintln!("{host} is connected");
        }
        Command::Down => down::down(&lab)?,
        Command::Bmc { host, .. } => anyhow::bail!("the lab has no virtual machine {host:?}"),
        Command::Tools => println!("{}", cache::tools()?.display()),
        Command::Proxy { host, port } => proxy::connect(&lab, &host, port)?,
        Command::Supervise { host } => host::supervise(&Host::find(&lab, &host)?)?,
    }
    Ok(ExitCode::SUCCESS)
}
