//! How changes go through the nodes: how many at once, under which checks, and at which risks.

pub mod reboots;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::text::command_line;

#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    /// How many workers may be down at once.
    pub max_unavailable: usize,
    pub drain_seconds: u64,
    /// A label. Nodes that differ in it are never down together.
    pub failure_domain: Option<String>,
    pub health_gate: Option<HealthGate>,
    pub allows_bare_pod_loss: bool,
    pub allows_empty_dir_loss: bool,
    pub allows_unreplaced_pods: bool,
    pub allows_downtime: bool,
}

/// The user's own check, which must pass before each node's turn and after the last.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HealthGate {
    pub check: HealthCheck,
    pub seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum HealthCheck {
    /// A program and its arguments, for the operator's machine.
    Command(Vec<String>),
    Condition(ObjectCondition),
}

/// An entry of an object's `status.conditions` that must be true.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ObjectCondition {
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub condition: String,
}

impl fmt::Display for HealthCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // Its arguments may hold a token.
            Self::Command(words) => f.write_str(&command_line(&words[..words.len().min(1)])),
            Self::Condition(it) => write!(f, "{}/{} is {}", it.kind, it.name, it.condition),
        }
    }
}
