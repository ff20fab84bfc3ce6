//! What is found of a host itself, whether or not it belongs to a cluster.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Probe;
use crate::model::artifact::Arch;
use crate::model::kubelet::allocatable::{Capacity, Load};
use crate::model::kubelet::{EVICTION_HARD, Fields, KUBE_RESERVED};
use crate::services::Firewall;
use crate::services::host_firewall::ManagedFirewall;

/// The host itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub arch: Arch,
    /// Unix seconds, by the node's clock.
    pub now: i64,
    /// Where the agent that answered is installed.
    pub agent: String,
    /// Each with the prefix length of its network.
    pub addresses: Vec<IpNet>,
    pub host_keys: Vec<String>,
    /// It has an `nft` that kube-proxy accepts.
    pub has_nft: bool,
    /// The version of one that is too old for that.
    pub old_nft: Option<String>,
    /// It has `iptables`, and the kernel has the modules that its rules need.
    pub has_iptables: bool,
    /// It has the program without them, as RHEL 10 does.
    pub lacks_xtables: bool,
    pub host_firewall: Option<ManagedFirewall>,
    /// AppArmor stacks the profile of a process that enters a container, as Ubuntu 26.04 has it do.
    pub stacks_apparmor: bool,
    /// SELinux is on, whether or not it enforces.
    pub has_selinux: bool,
    /// The pods of CoreDNS here that were given other name servers than the host has now.
    pub stale_dns_pods: Vec<String>,
    /// It ships a containerd of its own, which cannot be uninstalled.
    pub is_flatcar: bool,
    /// Older than kube-proxy's nftables mode allows.
    pub kernel_predates_nftables: bool,
    /// Of [`crate::rules::kernel::MODULES`], those that are installed and not loaded.
    pub unloaded_modules: Vec<String>,
    pub forwarding_off: bool,
    /// The programs with which an OS reboots itself after an update.
    pub has_unattended_upgrades: bool,
    pub has_locksmithd: bool,
    pub has_zincati: bool,
    /// The OS has installed an update that takes effect at its next reboot.
    pub wants_reboot: bool,
    /// Without logind and D-Bus, the kubelet does not hear of a shutdown.
    pub lacks_logind: bool,
    pub capacity: Capacity,
    /// Present if its kubelet's config is not known to have every safeguard.
    pub unguarded_kubelet: Option<UnguardedKubelet>,
    pub cgroup_v2: bool,
    pub can_lower_oom_scores: bool,
    /// A resolver file that names a server which pods can reach, which a loopback stub is not.
    pub resolver_file: Option<String>,
    /// The file that the kubelet gives to pods now.
    pub resolver_given: String,
    /// What has become of that file, if it no longer suits pods.
    pub resolver_lost: Option<String>,
    /// The folder of local volumes, if any is in it.
    pub volume_folder: Option<String>,
    /// Signs of another installer, looked for only on a host that has not joined.
    pub leftovers: Vec<String>,
    /// The one whose node it is, if they are more than leftovers.
    pub installer: Option<super::kubeadm::Installer>,
    /// It has Ironkeel's units, and neither a membership nor an identity key.
    pub state_lost: bool,
}

impl Facts {
    pub fn firewall(&self) -> Firewall {
        if self.has_nft && !self.kernel_predates_nftables {
            Firewall::Nftables
        } else {
            Firewall::Iptables
        }
    }

    pub fn network_of(&self, address: IpAddr) -> Option<&IpNet> {
        self.addresses.iter().find(|net| net.addr() == address)
    }
}

/// How much of a host is in use. Its CPU's share lies in the difference between two of these.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Usage {
    /// Of all cores together, since the boot.
    pub ticks: u64,
    pub idle_ticks: u64,
    pub memory_bytes: u64,
    pub available_bytes: u64,
}

/// A kubelet whose config may lack some safeguards.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnguardedKubelet {
    /// Its reservations and thresholds.
    pub config: Fields,
    pub load: Probe<Load>,
}

impl UnguardedKubelet {
    /// Keeps only the fields that matter here, since others may hold secrets.
    pub fn new(mut config: Fields, load: Probe<Load>) -> Self {
        config.retain(|field, _| [EVICTION_HARD, KUBE_RESERVED].contains(&field.as_str()));
        Self { config, load }
    }
}
