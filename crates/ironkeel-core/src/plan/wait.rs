//! Conditions that a run waits for.

use std::fmt;
use std::net::IpAddr;

use serde::{Serialize, Serializer};

use super::step::ActionId;
use crate::model::unit::Unit;
use crate::services::{NodeFeature, Transport};
use crate::state::rotation::Phase;

/// A condition that should come true with no further step.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Wait {
    pub node: Option<String>,
    pub subject: Awaited,
    pub last_error: String,
    pub deadline_seconds: u64,
    /// Whose log tells more.
    #[serde(skip)]
    pub log_source: Option<LogSource>,
    /// How often the source of that log has crashed so far.
    #[serde(skip)]
    pub crashes: u32,
    /// The unit whose restart is undone on the node if it never comes true.
    #[serde(skip)]
    pub roll_back: Option<Unit>,
    /// What to tell the user then, if not the usual.
    #[serde(skip)]
    pub fix: Option<String>,
}

/// The unit or pod whose log explains a wait that failed.
#[derive(Clone, Debug, PartialEq)]
pub enum LogSource {
    Unit(Unit),
    Pod { namespace: String, name: String },
}

impl Wait {
    pub fn new(
        node: Option<&str>,
        subject: Awaited,
        error: impl Into<String>,
        seconds: u64,
    ) -> Self {
        Self {
            node: node.map(str::to_owned),
            subject,
            last_error: error.into(),
            deadline_seconds: seconds,
            log_source: None,
            crashes: 0,
            roll_back: None,
            fix: None,
        }
    }
}

/// What a wait is for. With its node, it is the wait's identity from round to round. Its text
/// completes "waiting for".
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Unit(Unit),
    /// Any instance of a unit, since a fault can follow the lead from node to node.
    AnyInstance(Unit),
    Feature(NodeFeature),
    Api,
    NodeStatus,
    NodeReady,
    PodRange,
    Backend(Transport),
    VipHolder(IpAddr),
    CoreDns,
    Ingress,
    Ceph,
    PodsToEnd,
    UnattendedReboot,
    Patch,
    /// The node is rebooting.
    Return,
    RotationPhase {
        node: String,
        phase: Phase,
    },
    PodList,
    PodRestart {
        pod: String,
    },
    Addon {
        name: String,
    },
    /// A step that failed and is tried again, with the words for what it waits for.
    Retry(ActionId, String),
}

impl fmt::Display for Awaited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unit(unit) => write!(f, "{unit}"),
            Self::AnyInstance(unit) => write!(f, "a working {unit}"),
            Self::Feature(feature) => write!(f, "{feature}"),
            Self::Api => write!(f, "the API to answer"),
            Self::NodeStatus => write!(f, "the Node's status"),
            Self::NodeReady => write!(f, "the Node to be Ready"),
            Self::PodRange => write!(f, "a pod CIDR"),
            Self::Backend(transport) => write!(f, "{transport} to reach the other nodes"),
            Self::VipHolder(address) => write!(f, "a control plane node to hold {address}"),
            Self::CoreDns => write!(f, "CoreDNS"),
            Self::Ingress => write!(f, "the ingress controller"),
            Self::Ceph => write!(f, "Ceph to be healthy"),
            Self::PodsToEnd => write!(f, "its pods to end"),
            Self::UnattendedReboot => write!(f, "an unattended reboot"),
            Self::Patch => write!(f, "its patch"),
            Self::Return => write!(f, "it to come back"),
            Self::RotationPhase { node, phase } => {
                write!(f, "{node} to finish the phase `{phase}`")
            }
            Self::PodList => write!(f, "the list of pods"),
            Self::PodRestart { pod } => write!(f, "the restart of pod {pod}"),
            Self::Addon { name } => write!(f, "the add-on {name}"),
            Self::Retry(_, text) => f.write_str(text),
        }
    }
}

/// In JSON it is its text.
impl Serialize for Awaited {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
