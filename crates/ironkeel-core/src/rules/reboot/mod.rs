//! Unattended reboots: who may go down, and when.
//!
//! A node asks through the [`RebootAnnotations`] on its Node. The holder of the Lease [`LEASE`] has
//! the turn. Every controller shows a [`Situation`] to [`decide`], and writes the outcome by
//! compare-and-swap, so none of them leads and none keeps state.

mod annotations;
pub mod decide;
mod situation;
#[cfg(test)]
mod tests;

pub use annotations::{FailedTurn, LABEL, RebootAnnotations, Turn, TurnStage};
pub use decide::{Move, decide};
pub use situation::{NodeState, Part, Situation};

/// The Lease in `kube-system` whose holder is the one node that may reboot unattended.
pub const LEASE: &str = "ironkeel-reboot";

/// How long a granted or started reboot may take to happen. Zincati asks every five minutes, and
/// holds back for up to ten while somebody is logged in.
pub const PATIENCE_SECONDS: i64 = 15 * 60;

/// The pause after a turn that failed, so that a node's pods are not evicted over and over.
pub const RETRY_SECONDS: i64 = 15 * 60;
