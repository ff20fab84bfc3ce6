//! Unattended reboots: who may go down, and when.
//!
//! A node asks through the [`Marks`] on its Node. The holder of [`crate::kube::REBOOT_LEASE`] has
//! the turn. Every controller shows a [`Situation`] to [`decide`], and writes the outcome by
//! compare-and-swap, so none of them leads and none keeps state.

mod decide;
pub mod hold;
mod marks;
mod situation;
#[cfg(test)]
mod tests;
mod window;

use serde::{Deserialize, Serialize};

pub use decide::{Move, decide};
pub use marks::{LABEL, Marks, Setback, Stage, Turn};
pub use situation::{NodeState, Part, Situation};
pub use window::{Day, Window};

/// The version of [`Settings`].
pub const FORMAT: u32 = 1;

/// How long a granted or started reboot may take to happen. Zincati asks every five minutes, and
/// holds back for up to ten while somebody is logged in.
pub const PATIENCE_SECONDS: i64 = 15 * 60;

/// The pause after a turn that failed, so that a node's pods are not evicted over and over.
pub const RETRY_SECONDS: i64 = 15 * 60;

/// The same on every node, and there only while reboots are automatic.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub format: u32,
    pub window: Option<Window>,
    pub allow_empty_dir_loss: bool,
    pub allow_bare_pods: bool,
    pub allow_downtime: bool,
    pub drain_seconds: i64,
}

impl Settings {
    pub fn is_open(&self, now: i64) -> bool {
        self.window.as_ref().is_none_or(|window| window.contains(now))
    }
}
