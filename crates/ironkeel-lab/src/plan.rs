//! What a lab consists of: its hosts, their addresses and the Kubernetes version.

use std::fmt;
use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::cli::Up;
use crate::profile::{Choice, Profile};

/// The versions in the mirror.
pub const KUBERNETES_VERSIONS: [&str; 3] = ["1.32.3", "1.33.4", DEFAULT_KUBERNETES];
const DEFAULT_KUBERNETES: &str = "1.34.3";

pub const GATEWAY: Ipv4Addr = address(1);
pub const FLOATING_ADDRESS: Ipv4Addr = address(10);

const fn address(last: u8) -> Ipv4Addr {
    Ipv4Addr::new(198, 51, 100, last)
}

/// The IPv6 address that goes with an IPv4 one, and reads like it.
pub fn ipv6(address: Ipv4Addr) -> String {
    format!("2001:db8:100::{}", address.octets()[3])
}

pub fn is_lab_address(address: Ipv4Addr) -> bool {
    address.octets()[..3] == GATEWAY.octets()[..3]
}

/// A locally administered MAC address that follows from the IP address, and so never changes.
pub fn mac(address: Ipv4Addr) -> String {
    let [a, b, c, d] = address.octets();
    format!("02:00:{a:02x}:{b:02x}:{c:02x}:{d:02x}")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Controller,
    Worker,
    Spare,
    /// A virtual machine with an empty disk.
    Blank,
}

#[derive(Debug)]
pub struct Machine {
    pub name: String,
    pub address: Ipv4Addr,
    pub kind: Kind,
}

#[derive(Debug, Deserialize, PartialEq, Serialize)]
pub struct Plan {
    pub controllers: u8,
    pub workers: u8,
    pub spare: u8,
    #[serde(default)]
    pub pxe: u8,
    #[serde(default)]
    pub secure_boot: bool,
    #[serde(default)]
    pub used_disks: bool,
    #[serde(default)]
    pub kubeadm: bool,
    pub kubernetes: String,
    #[serde(default)]
    pub debian_12: Vec<String>,
    #[serde(default)]
    pub vm: Vec<Choice>,
    #[serde(default)]
    pub profile: Vec<Choice>,
}

impl Default for Plan {
    fn default() -> Self {
        Self {
            controllers: 3,
            workers: 2,
            spare: 0,
            pxe: 0,
            secure_boot: false,
            used_disks: false,
            kubeadm: false,
            kubernetes: DEFAULT_KUBERNETES.to_owned(),
            debian_12: Vec::new(),
            vm: Vec::new(),
            profile: Vec::new(),
        }
    }
}

impl Plan {
    /// This plan, with whatever the command line states instead.
    pub fn with(&self, options: &Up) -> Self {
        Self {
            controllers: options.controllers.unwrap_or(self.controllers),
            workers: options.workers.unwrap_or(self.workers),
            spare: options.spare.unwrap_or(self.spare),
            pxe: options.pxe.unwrap_or(self.pxe),
            secure_boot: options.secure_boot || self.secure_boot,
            used_disks: options.used_disks || self.used_disks,
            kubeadm: options.kubeadm || self.kubeadm,
            kubernetes: options.kubernetes.as_ref().unwrap_or(&self.kubernetes).clone(),
            debian_12: options.debian_12.as_ref().unwrap_or(&self.debian_12).clone(),
            vm: options.vm.as_ref().unwrap_or(&self.vm).clone(),
            profile: options.profile.as_ref().unwrap_or(&self.profile).clone(),
        }
    }

    pub fn is_vm(&self, machine: &Machine) -> bool {
        machine.kind == Kind::Blank || self.vm.iter().any(|it| it.host == machine.name)
    }

    pub fn profile_of(&self, host: &str) -> Profile {
        let chosen = self.vm.iter().chain(&self.profile).find(|it| it.host == host);
        chosen.map(|it| it.profile).unwrap_or_default()
    }

    pub fn machines(&self) -> impl Iterator<Item = Machine> + use<> {
        let groups = [
            (Kind::Controller, "cp", 10_u8, self.controllers),
            (Kind::Worker, "w", 20, self.workers),
            (Kind::Spare, "spare", 100, self.spare),
            (Kind::Blank, "pxe", 200, self.pxe),
        ];
        groups.into_iter().flat_map(|(kind, prefix, offset, count)| {
            (1..=count).map(move |number| Machine {
                name: format!("{prefix}{number}"),
                address: address(offset.saturating_add(number)),
                kind,
            })
        })
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { controllers, workers, spare, pxe, kubernetes, debian_12, vm, profile, .. } =
            self;
        write!(f, "--controllers {controllers} --workers {workers} ")?;
        write!(f, "--spare {spare} --pxe {pxe} --kubernetes {kubernetes}")?;
        let flags = [
            (self.secure_boot, " --secure-boot"),
            (self.used_disks, " --used-disks"),
            (self.kubeadm, " --kubeadm"),
        ];
        flags.iter().filter(|(is_set, _)| *is_set).try_for_each(|(_, flag)| f.write_str(flag))?;
        debian_12.iter().try_for_each(|host| write!(f, " --debian-12 {host}"))?;
        vm.iter().try_for_each(|it| write!(f, " --vm {}={}", it.host, it.profile))?;
        profile.iter().try_for_each(|it| write!(f, " --profile {}={}", it.host, it.profile))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_largest_lab_gives_no_address_twice() {
        let plan = Plan { controllers: 9, workers: 50, spare: 50, pxe: 9, ..Plan::default() };
        let mut seen = BTreeSet::from([GATEWAY, FLOATING_ADDRESS]);
        assert!(plan.machines().all(|m| is_lab_address(m.address) && seen.insert(m.address)));
    }

    #[test]
    fn options_left_out_keep_the_plan() {
        let plan = Plan { controllers: 1, ..Plan::default() };
        assert_eq!(plan.with(&Up::default()), plan);
        assert_ne!(plan.with(&Up { spare: Some(1), ..Up::default() }), plan);
    }
}
