//! The command line of `ironkeel lab`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Subcommand, ValueEnum, value_parser};

use crate::profile::Choice;

/// Local test hosts on a sealed network
#[derive(Debug, clap::Args)]
pub struct Args {
    /// The lab's directory
    #[arg(long, global = true, env = "IRONKEEL_LAB", default_value = "./lab")]
    pub(crate) dir: PathBuf,
    #[command(subcommand)]
    pub(crate) command: Command,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Boot hosts that have only an OS, write DIR/cluster.yaml, and apply it
    Up(Up),
    /// List the hosts
    Hosts,
    /// Run a command on the lab's network, with kubectl and a kubeconfig at hand
    Run {
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Run a command as root on a host, without SSH
    Exec {
        /// The host's name
        host: String,
        /// The command and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Take a host's power away without warning, or give it back
    Power {
        /// The host's name
        host: String,
        /// What to do
        action: Power,
    },
    /// Boot a host from a blank disk, with the same address and SSH host key
    Wipe {
        /// The host's name
        host: String,
    },
    /// Drop every packet to and from a host
    Cut {
        /// The host's name
        host: String,
    },
    /// Let a host's packets through again
    Mend {
        /// The host's name
        host: String,
    },
    /// Stop the hosts and remove the lab
    Down,
    /// Connect to a host and hand the socket to ssh
    #[command(hide = true)]
    Proxy { host: String, port: u16 },
    /// Be a virtual machine's BMC
    #[command(hide = true)]
    Bmc { host: String, order: Order },
    /// Print the directory of QEMU and the other tools, having unpacked them
    #[command(hide = true)]
    Tools,
    /// Run a host until it is powered off
    #[command(hide = true)]
    Supervise { host: String },
}

// The defaults are applied later, so that resuming a lab can tell what was asked for.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct Up {
    /// How many control plane nodes, named cp1, cp2, ... [default: 3]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(1..=9))]
    pub controllers: Option<u8>,
    /// How many workers, named w1, w2, ...; with none, the control plane nodes run pods [default: 2]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(0..=50))]
    pub workers: Option<u8>,
    /// How many hosts to leave out of cluster.yaml, named spare1, spare2, ... [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(0..=50))]
    pub spare: Option<u8>,
    /// How many workers that are virtual machines with empty disks, named pxe1, pxe2, ... [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(0..=9))]
    pub pxe: Option<u8>,
    /// Those machines enforce Secure Boot, and try their disk before the network
    #[arg(long, requires = "pxe")]
    pub secure_boot: bool,
    /// Their disks hold an LVM volume group, which the live system activates
    #[arg(long, requires = "pxe")]
    pub used_disks: bool,
    /// The Kubernetes version [default: the newest in the lab's mirror]
    #[arg(long, value_name = "VERSION", value_parser = parse_version)]
    pub kubernetes: Option<String>,
    /// Hosts that run Debian 12 instead of 13
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    pub debian_12: Option<Vec<String>>,
    /// Virtual machines, with the profile plain [default], ufw-apparmor or firewalld-selinux
    #[arg(long, value_name = "HOST[=PROFILE]", value_delimiter = ',')]
    pub vm: Option<Vec<Choice>>,
    /// Containers with the part of a profile that needs no kernel of its own
    #[arg(long, value_name = "HOST=PROFILE", value_delimiter = ',')]
    pub profile: Option<Vec<Choice>>,
    /// Make the cluster with kubeadm, for `ironkeel adopt`
    #[arg(long, conflicts_with_all = ["pxe", "vm", "debian_12"])]
    pub kubeadm: bool,
    /// Stop before `apply`, or before kubeadm
    #[arg(long)]
    pub hosts_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Power {
    Off,
    On,
    Cycle,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(crate) enum Order {
    On,
    Off,
    Status,
    Netboot,
}

fn parse_version(text: &str) -> Result<String, &'static str> {
    let version = text.strip_prefix('v').unwrap_or(text);
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|b| b.is_ascii_digit());
    if version.split('.').count() == 3 && version.split('.').all(is_number) {
        Ok(version.to_owned())
    } else {
        Err("expected three numbers, such as 1.34.3")
    }
}

#[cfg(test)]
mod tests {
    use super::parse_version;

    #[test]
    fn a_version_is_three_numbers() {
        assert_eq!(parse_version("v1.34.3").unwrap(), "1.34.3");
        for bad in ["", "1.34", "1.34.", "1.34.x", "1.34.3.1"] {
            assert!(parse_version(bad).is_err(), "{bad}");
        }
    }
}
