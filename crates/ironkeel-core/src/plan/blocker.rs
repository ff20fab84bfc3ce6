//! Why a step cannot be performed yet.

use std::fmt;

use serde::{Serialize, Serializer};

use super::step::Action;
use crate::base::text::list;
use crate::model::artifact::Artifact;
use crate::model::unit::Unit;
use crate::services::Transport;

/// What must become true before a step. Its text completes "once" or "until". A `String` is the
/// name of a node, unless a field says otherwise.
#[derive(Clone, Debug, PartialEq)]
pub enum Blocker {
    /// The step before it on the same node.
    StepDone {
        summary: String,
        node: String,
    },
    OtherStepsDone,
    /// Add-ons come last.
    ClusterWhole,

    // Keys and the record
    KeysMade,
    AllEnrolled,
    KeysOnControllers,
    KeysOnControllersOnly,
    HasRecord,
    ListedByOthers,
    RecordOnControllers,
    StateOnControllers,
    RecordAmended {
        reason: String,
    },

    // What a node is given
    ArtifactOn(Artifact, String),
    OwnProgramsDelivered,
    AllProgramsDelivered,
    FilesOn(String),
    ImagesDelivered,
    ContainerdAnswers,
    OwnImagesLoaded,
    AllImagesLoaded,
    NodeExists,

    // Units
    LocalUnitHealthy(Unit),
    UnitHealthy(Unit, Vec<String>),
    UnitRestarted(Unit, String),
    TrialPassed(Unit, String),
    UnitWorks(Unit),
    UnitSteady(Unit),
    NodeHealthy(String),

    // etcd
    EtcdHasLeader,
    EtcdAnswers(String),
    OwnEtcdAnswers,
    OtherMembersHealthy,
    MemberListed,
    NoOtherLearner,
    HasVote(String),
    SnapshotTaken,

    // The API
    ApiReady,
    ApiAnswers,
    AnotherApiReady,
    BalancerHasAnother(String),
    AnotherMemberInUse,
    DnsReady,
    CorefileChecked,

    // The pod network
    BackendsLabelled,
    BackendReady(Transport, String),

    // An adoption
    ApiPrepared,
    StageNoted,
    AdoptionEnded,
    // Rollouts, drains and removals
    FlagsChecked,
    ApiServersAt {
        minor: u32,
        lagging: Vec<String>,
    },
    NodeDone(String),
    NodeUpgraded(String),
    NodeLeft(String),
    StayingNodesSettled,
    UnattendedRebootOver(String),
    PodsListed,
    PodsEnded(String),
    VolumesListed,
    CephHealthy,
    PatchEnded(String),
    SiteUp,
}

impl Blocker {
    pub(super) fn step_done(action: &Action, node: &str) -> Self {
        Self::StepDone { summary: action.to_string(), node: node.to_owned() }
    }
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StepDone { summary, node } => write!(f, "`{summary}` is done for {node}"),
            Self::OtherStepsDone => write!(f, "its other steps are done"),
            Self::ClusterWhole => write!(f, "the cluster itself is whole"),
            Self::ApiPrepared => write!(f, "Ironkeel's roles are bound"),
            Self::StageNoted => write!(f, "the keyring has the adoption's next stage"),
            Self::AdoptionEnded => write!(f, "the adoption has ended"),
            Self::KeysMade => write!(f, "the keys are made"),
            Self::AllEnrolled => write!(f, "every node is enrolled"),
            Self::KeysOnControllers => write!(f, "every control plane node has the keys"),
            Self::KeysOnControllersOnly => {
                write!(f, "the control plane nodes, and they alone, have the keys")
            }
            Self::HasRecord => write!(f, "it has the record"),
            Self::ListedByOthers => write!(f, "the other control plane nodes list it"),
            Self::RecordOnControllers => write!(f, "every control plane node has the record"),
            Self::StateOnControllers => {
                write!(f, "every control plane node has the keys and the record")
            }
            Self::RecordAmended { reason } => write!(f, "the record says that {reason}"),
            Self::ArtifactOn(artifact, node) => write!(f, "{artifact} is on {node}"),
            Self::OwnProgramsDelivered => write!(f, "its programs are delivered"),
            Self::AllProgramsDelivered => write!(f, "every node has its programs"),
            Self::FilesOn(node) => write!(f, "{node} has its certificates and files"),
            Self::ImagesDelivered => write!(f, "they are delivered"),
            Self::ContainerdAnswers => write!(f, "containerd answers"),
            Self::OwnImagesLoaded => write!(f, "its images are loaded"),
            Self::AllImagesLoaded => write!(f, "every node has its images"),
            Self::NodeExists => write!(f, "its Node exists"),
            Self::LocalUnitHealthy(unit) => write!(f, "{unit} is healthy"),
            Self::UnitHealthy(unit, nodes) => write!(f, "{unit} is healthy on {}", list(nodes)),
            Self::UnitRestarted(unit, node) => write!(f, "{unit} has restarted on {node}"),
            Self::TrialPassed(unit, node) => write!(f, "{unit} has proved itself on {node}"),
            Self::UnitWorks(unit) => write!(f, "a {unit} works"),
            Self::UnitSteady(unit) => write!(f, "{unit} has stopped exiting"),
            Self::NodeHealthy(node) => write!(f, "{node} is healthy"),
            Self::EtcdHasLeader => write!(f, "etcd has a leader"),
            Self::EtcdAnswers(node) => write!(f, "etcd answers on {node}"),
            Self::OwnEtcdAnswers => write!(f, "its etcd answers"),
            Self::OtherMembersHealthy => write!(f, "the other etcd members are healthy"),
            Self::MemberListed => write!(f, "etcd lists it"),
            Self::NoOtherLearner => write!(f, "etcd has no other learner"),
            Self::HasVote(node) => write!(f, "{node} has its vote in etcd"),
            Self::SnapshotTaken => write!(f, "etcd has a snapshot"),
            Self::ApiReady => write!(f, "an API server is ready"),
            Self::ApiAnswers => write!(f, "the API answers"),
            Self::AnotherApiReady => write!(f, "another API server is ready"),
            Self::BalancerHasAnother(node) => {
                write!(f, "the balancer on {node} reaches another API server")
            }
            Self::AnotherMemberInUse => write!(f, "the API servers use another etcd member too"),
            Self::DnsReady => write!(f, "CoreDNS has all its replicas"),
            Self::CorefileChecked => write!(f, "CoreDNS has accepted its Corefile"),
            Self::PatchEnded(node) => write!(f, "the patch has ended on {node}"),
            Self::SiteUp => write!(f, "every node that is on is healthy"),
            Self::CephHealthy => write!(f, "Ceph is healthy"),
            Self::BackendsLabelled => write!(f, "every Node is labelled with its backend"),
            Self::BackendReady(transport, node) => write!(f, "{node} is ready for {transport}"),
            Self::FlagsChecked => write!(f, "the flags are checked"),
            Self::ApiServersAt { minor, lagging } => {
                write!(f, "the API server runs 1.{minor} on {}", list(lagging))
            }
            Self::NodeDone(node) => write!(f, "{node} is done"),
            Self::NodeUpgraded(node) => write!(f, "{node} is upgraded and healthy"),
            Self::NodeLeft(node) => write!(f, "{node} has left"),
            Self::StayingNodesSettled => write!(f, "the nodes that stay are in order"),
            Self::UnattendedRebootOver(node) => {
                write!(f, "the unattended reboot of {node} is over")
            }
            Self::PodsListed => write!(f, "its pods are listed"),
            Self::PodsEnded(node) => write!(f, "the pods of {node} have ended"),
            Self::VolumesListed => write!(
                f,
                "the API lists its local volumes, or you pass `--allow-local-volume-loss`"
            ),
        }
    }
}

/// In JSON it is its text.
impl Serialize for Blocker {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
