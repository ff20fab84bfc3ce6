//! Which OS installs are armed and which are done.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The version of [`BootState`] and [`InstallMarker`].
pub const FORMAT: u32 = 1;

/// Which OS installs are armed or done. It is stored beside the cluster's file. Without it, every
/// network boot falls through to the disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct BootState {
    pub format: u32,
    pub machines: BTreeMap<String, Install>,
}

/// One machine's OS install.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Install {
    pub phase: InstallPhase,
    /// Random. It names this one install, in its URLs and on its disk.
    pub ticket: String,
    /// The operator has ordered that an earlier install of this node be replaced.
    pub reinstall: bool,
    /// The public key that the installed system will show, once that is known.
    pub host_key: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum InstallPhase {
    /// A network boot leads to the live system or the installer.
    Armed,
    /// The disk is written, or the installer has begun. The new system has not answered yet.
    Written,
    Done,
}

/// A file on the installed disk, so that a lost [`BootState`] never leads to a second install.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstallMarker {
    pub format: u32,
    pub cluster: String,
    pub node: String,
    pub ticket: String,
    pub host_key: String,
}

/// In the root of the partition that has the first-boot config.
pub const MARKER: &str = "ironkeel-installed.json";

impl InstallMarker {
    pub fn is_of(&self, cluster: &str, node: &str) -> bool {
        self.cluster == cluster && self.node == node
    }

    /// Whether the install that it marks is the one that is wanted, and so must not be repeated.
    pub fn fulfils(&self, entry: &Install) -> bool {
        !entry.reinstall || self.ticket == entry.ticket
    }
}

impl BootState {
    /// An install that is armed already keeps its ticket, since its machine may be halfway there.
    pub fn arm(&mut self, name: &str, ticket: String, reinstall: bool) -> Install {
        let fresh = || Install { phase: InstallPhase::Armed, ticket, reinstall, host_key: None };
        let kept = self
            .machines
            .remove(name)
            .filter(|it| it.phase == InstallPhase::Armed && it.reinstall >= reinstall);
        self.machines.entry(name.to_owned()).or_insert(kept.unwrap_or_else(fresh)).clone()
    }

    pub fn advance(&mut self, name: &str, phase: InstallPhase, host_key: Option<String>) {
        if let Some(entry) = self.machines.get_mut(name) {
            entry.phase = phase;
            entry.host_key = host_key.or(entry.host_key.take());
            entry.reinstall &= phase != InstallPhase::Done;
        }
    }
}
