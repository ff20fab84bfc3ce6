//! What is found of a host itself, whether or not it belongs to a cluster.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Probe;
use crate::model::artifact::Arch;
use crate::model::kubelet::allocatable::{Capacity, Load};
use crate::model::kubelet::{EVICTION_HARD, Fields, KUBE_RESERVED};
use crate::services::Firewall;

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
    pub has_nft: bool,
    pub has_iptables: bool,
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
    /// Signs of another installer, looked for only on a host that has not joined.
    pub leftovers: Vec<String>,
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
