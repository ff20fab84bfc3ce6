//! Unattended reboots: who may go down, and when.
//!
//! A node asks through the [`Marks`] on its Node. The holder of [`crate::observed::kube::REBOOT_LEASE`] has
//! the turn. Every controller shows a [`Situation`] to [`decide`], and writes the outcome by
//! compare-and-swap, so none of them leads and none keeps state.

pub mod decide;
mod marks;
mod situation;
#[cfg(test)]
mod tests;

pub use decide::{Move, decide};
pub use marks::{LABEL, Marks, Setback, Stage, Turn};
pub use situation::{NodeState, Part, Situation};

/// How long a granted or started reboot may take to happen. Zincati asks every five minutes, and
/// holds back for up to ten while somebody is logged in.
pub const PATIENCE_SECONDS: i64 = 15 * 60;

/// The pause after a turn that failed, so that a node's pods are not evicted over and over.
pub const RETRY_SECONDS: i64 = 15 * 60;
