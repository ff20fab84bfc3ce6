//! All that the boot server is told. Nothing that a client sends is ever used as a path.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use bytes::Bytes;
use ipnet::Ipv4Net;
use ironkeel_core::model::artifact::Arch;
use ironkeel_core::model::boot::Dhcp;

use crate::loader::Loader;

pub struct Site {
    pub interface: String,
    /// The server's own address, with its network.
    pub net: Ipv4Net,
    pub dhcp: Dhcp,
    pub http_port: u16,
    pub loaders: BTreeMap<Loader, Bytes>,
    pub machines: Vec<Known>,
    pub discovery: Discovery,
}

/// Whether a machine that is not in the file is sent iPXE, only to say its vendor and serial.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Discovery {
    Off,
    /// With the addresses to lend, if this server gives out addresses.
    On(Option<Ipv4Net>),
}

/// A node of the file.
pub struct Known {
    pub name: String,
    pub macs: Vec<String>,
    pub lease: Lease,
    /// Absent for one that Ironkeel does not install.
    pub payload: Option<Payload>,
}

impl Known {
    pub(crate) fn is_signed(&self) -> bool {
        self.payload.as_ref().is_some_and(|payload| payload.is_signed)
    }
}

#[derive(Clone, Debug)]
pub struct Lease {
    pub net: Ipv4Net,
    pub gateway: Option<Ipv4Addr>,
    pub resolvers: Vec<Ipv4Addr>,
}

pub struct Payload {
    pub arch: Arch,
    /// UEFI firmware gets shim and GRUB for it, in place of iPXE.
    pub is_signed: bool,
    pub kernel: PathBuf,
    pub initrds: Vec<PathBuf>,
    pub rootfs: Option<PathBuf>,
    /// With every blank filled in, but that for the answers' URL.
    pub args: Vec<String>,
    pub config: Served,
}

pub enum Served {
    Ignition(String),
    /// For the user's own installer, which may need none.
    Answers(Option<String>),
}

impl Site {
    pub fn machine(&self, mac: &str) -> Option<&Known> {
        self.machines.iter().find(|machine| machine.macs.iter().any(|known| known == mac))
    }

    /// The address that this server gives the machine, if it gives addresses.
    pub(crate) fn lease_of(&self, known: &Known) -> Option<IpAddr> {
        (self.dhcp == Dhcp::Server).then(|| known.lease.net.addr().into())
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}:{}/{path}", self.net.addr(), self.http_port)
    }
}
