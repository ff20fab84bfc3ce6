//! Steps: changes as data. `plan` prints them and `apply` hands them to the agents.

mod adoption;
mod summary;

pub use adoption::Adopt;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::Blocker;
use crate::model::LabelsAndTaints;
use crate::model::artifact::Artifact;
use crate::model::cert::{CertSpec, Leaf};
use crate::model::rollout::HealthGate;
use crate::model::unit::Unit;
use crate::observed::pods::{Cordon, CredentialPod, EvictablePod};
use crate::render::spec::{File, Image};
use crate::services::host_firewall::{Manager, Opening};
use crate::services::network::labels::{self, NetworkLabels};
use crate::state::patch::Patch;
use crate::state::record::{ManualNodeSettings, Membership, Record};
use crate::state::rotation::{Phase, RotationProgress};

/// One change on one node, with its reason and what must happen before it.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Step {
    /// The node that it changes, or none for the cluster as a whole.
    pub node: Option<String>,
    /// The node whose agent performs it.
    pub on: String,
    pub summary: String,
    pub reason: Reason,
    /// What must happen first. A step with none is performed in this round.
    pub after: Option<Blocker>,
    /// Unified diffs of what it changes.
    pub diffs: Vec<String>,
    /// Its shape belongs to one build of Ironkeel, so it is kept out of the JSON that users read.
    #[serde(skip)]
    pub action: Action,
    /// The stable name of the action.
    pub kind: &'static str,
}

impl Step {
    pub fn new(node: Option<&str>, on: &str, action: Action, reason: Reason) -> Self {
        Self {
            node: node.map(str::to_owned),
            on: on.to_owned(),
            summary: action.to_string(),
            kind: action.kind(),
            reason,
            after: None,
            diffs: Vec::new(),
            action,
        }
    }

    pub fn id(&self) -> StepId {
        StepId { node: self.node.clone(), action: self.action.id() }
    }
}

/// What makes a step of one round the same as a step of the next.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId {
    pub node: Option<String>,
    pub action: ActionId,
}

/// An action's kind and what it acts on, without the content that it carries.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ActionId(&'static str, Operand);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Operand {
    None,
    Unit(Unit),
    Number(u64),
    Phase(Phase, Option<i64>),
    Names(Vec<String>),
}

/// Why a step is owed.
#[derive(Clone, Debug, PartialEq)]
pub enum Reason {
    /// What it makes is not there, which a plan does not point out.
    Missing,
    /// The unit has never been started, which a plan does not point out either.
    NotEnabled,
    Other(String),
}

impl<T: AsRef<str>> From<T> for Reason {
    fn from(text: T) -> Self {
        Self::Other(text.as_ref().to_owned())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Missing => "missing",
            Self::NotEnabled => "not enabled",
            Self::Other(text) => text,
        })
    }
}

impl Serialize for Reason {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// What a step does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Of this profile. It is done before the rounds begin.
    InstallOs(String),
    /// These two are done after the rounds.
    ApplyAddon(String),
    PruneAddon(String),
    Adopt(Adopt),
    CreateKeys,
    CopyKeys {
        from: String,
    },
    /// Puts the secrets that the file names into the keyring, and takes out those that it does not.
    SupplyKeys,
    /// From this point, and no other.
    AdvanceRotation(RotationProgress),
    /// Tries old and new credentials on the servers that this controller uses.
    ProveKeys(Phase),
    /// Takes old CAs out of what is published for aggregated API servers, which only ever grows.
    ForgetTrust,
    /// Has the tokens that are kept in Secrets made again.
    RenewTokens,
    /// Writes every Secret again, and makes sure in etcd that none needs an old key.
    RewriteSecrets,
    /// Evicts it, and waits for its controller to make the next.
    RestartPod {
        holder: CredentialPod,
        seconds: u64,
    },
    Enrol(Membership),
    /// Writes both copies of each state file again: from its sound copy, or else from `membership`.
    MendState {
        paths: Vec<String>,
        membership: Option<Membership>,
    },
    WriteRecord(Box<Record>),
    Deliver(Artifact),
    /// The node makes the keys, and `signer` signs their public halves.
    Issue {
        signer: String,
        certs: BTreeMap<Leaf, CertSpec>,
    },
    /// Loads modules, and turns on forwarding if it says so.
    Tune {
        modules: Vec<String>,
        forwarding: bool,
    },
    /// Makes these the only rules of Ironkeel's in the host's own firewall.
    OpenFirewall(Manager, BTreeSet<Opening>),
    WriteFiles(Vec<File>),
    RemoveFiles(Vec<String>),
    /// Writes the files, and makes the unit run now and at every boot.
    Start {
        unit: Unit,
        files: Vec<File>,
    },
    /// Keeps the files that it replaces, until a [`Self::Confirm`] or a [`Self::RollBack`]. For etcd
    /// and the API server it first moves traffic away, and stops the API server gracefully.
    Restart {
        unit: Unit,
        files: Vec<File>,
    },
    Confirm(Unit),
    RollBack(Unit),
    /// Has `program` parse the user's flags, without running.
    CheckFlags {
        unit: Unit,
        program: String,
        flags: Vec<String>,
    },
    /// Has the CoreDNS at `program` start with this Corefile, cut off from all else.
    CheckCorefile {
        program: String,
        text: String,
    },
    Snapshot,
    AddLearner {
        peer_url: String,
    },
    Promote {
        id: u64,
    },
    /// For etcd's only member, whose address has changed.
    SetPeerUrl {
        id: u64,
        peer_url: String,
    },
    RemoveMember {
        id: u64,
    },
    /// Performed on the leader.
    MoveLeader {
        to: String,
        id: u64,
    },
    Cordon {
        name: String,
        cordon: Option<Cordon>,
    },
    Evict {
        pods: Vec<EvictablePod>,
        seconds: u64,
        /// Whether a dry run must first show that they can be made again.
        dry_run: bool,
    },
    /// Evicts this pod of CoreDNS.
    RestartDns(String),
    DeleteNode(String),
    /// Moves traffic away and stops the API server, on a controller that leaves.
    StopApi,
    Reset,
    Reboot,
    /// Starts the command, which goes on whatever becomes of the operator.
    Patch(Patch),
    /// Forgets a patch that every node is through with, so that it can be run again.
    EndPatch,
    /// Before the turn of a node, or after the last.
    PassHealthGate {
        gate: HealthGate,
        before: Option<String>,
    },
    LoadImages(Vec<Image>),
    /// By [`Image::name`].
    PruneImages(Vec<String>),
    ApplyObjects(Vec<Value>),
    /// Objects of Ironkeel's own, by their URL paths.
    DeleteObjects(Vec<String>),
    /// Creates the Node if it is absent, so that no pod lands on it before its taints do.
    ShapeNode {
        name: String,
        shape: LabelsAndTaints,
        carried: Option<ManualNodeSettings>,
    },
    LabelNetwork {
        name: String,
        labels: NetworkLabels,
        /// First deletes its DaemonSets' pods that have addresses of their own, which a drain leaves.
        restart_pods: bool,
    },
}

impl Action {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::InstallOs(_) => "install-os",
            Self::ApplyAddon(_) => "apply-addon",
            Self::PruneAddon(_) => "prune-addon",
            Self::Adopt(step) => step.kind(),
            Self::CreateKeys => "create-keys",
            Self::CopyKeys { .. } => "copy-keys",
            Self::Enrol(_) => "enrol",
            Self::MendState { .. } => "mend-state",
            Self::SupplyKeys => "supply-keys",
            Self::AdvanceRotation(_) => "advance-rotation",
            Self::ProveKeys(_) => "prove-keys",
            Self::ForgetTrust => "forget-trust",
            Self::RenewTokens => "renew-tokens",
            Self::RewriteSecrets => "rewrite-secrets",
            Self::RestartPod { .. } => "restart-pod",
            Self::WriteRecord(_) => "write-record",
            Self::Deliver(_) => "deliver",
            Self::Issue { .. } => "issue",
            Self::Tune { .. } => "tune",
            Self::OpenFirewall(..) => "open-firewall",
            Self::SetPeerUrl { .. } => "set-peer-url",
            Self::RestartDns(_) => "restart-dns",
            Self::WriteFiles(_) => "write-files",
            Self::RemoveFiles(_) => "remove-files",
            Self::Start { .. } => "start",
            Self::Restart { .. } => "restart",
            Self::LoadImages(_) => "load-images",
            Self::PruneImages(_) => "prune-images",
            Self::Confirm(_) => "confirm",
            Self::RollBack(_) => "roll-back",
            Self::CheckFlags { .. } => "check-flags",
            Self::CheckCorefile { .. } => "check-corefile",
            Self::Snapshot => "snapshot",
            Self::AddLearner { .. } => "add-learner",
            Self::Promote { .. } => "promote",
            Self::RemoveMember { .. } => "remove-member",
            Self::MoveLeader { .. } => "move-leader",
            Self::Cordon { cordon: Some(_), .. } => "cordon",
            Self::Cordon { cordon: None, .. } => "uncordon",
            Self::Evict { .. } => "drain",
            Self::DeleteNode(_) => "delete-node",
            Self::StopApi => "stop-api",
            Self::Reset => "reset",
            Self::Reboot => "reboot",
            Self::Patch(_) => "patch",
            Self::EndPatch => "end-patch",
            Self::PassHealthGate { .. } => "health-gate",
            Self::ApplyObjects(_) => "apply-objects",
            Self::DeleteObjects(_) => "delete-objects",
            Self::ShapeNode { .. } => "shape-node",
            Self::LabelNetwork { .. } => "label-network",
        }
    }

    pub fn id(&self) -> ActionId {
        let name = |name: String| Operand::Names(vec![name]);
        let operand = match self {
            Self::Start { unit, .. }
            | Self::Restart { unit, .. }
            | Self::Confirm(unit)
            | Self::RollBack(unit)
            | Self::CheckFlags { unit, .. } => Operand::Unit(*unit),
            Self::InstallOs(it)
            | Self::ApplyAddon(it)
            | Self::PruneAddon(it)
            | Self::RestartDns(it)
            | Self::CopyKeys { from: it }
            | Self::MoveLeader { to: it, .. } => name(it.clone()),
            Self::LabelNetwork { labels, .. } => {
                name(labels::text(labels.transports.as_deref().unwrap_or_default()))
            }
            Self::Adopt(step) => name(step.to_string()),
            Self::Deliver(artifact) => name(artifact.dir()),
            Self::RestartPod { holder, .. } => name(holder.pod.title()),
            Self::WriteRecord(record) => Operand::Number(record.generation),
            Self::AdvanceRotation(from) => Operand::Phase(from.phase, from.proved_at),
            Self::ProveKeys(phase) => Operand::Phase(*phase, None),
            Self::MendState { paths, .. }
            | Self::RemoveFiles(paths)
            | Self::PruneImages(paths)
            | Self::DeleteObjects(paths) => Operand::Names(paths.clone()),
            Self::WriteFiles(files) => {
                Operand::Names(files.iter().map(|it| it.path.clone()).collect())
            }
            Self::Issue { certs, .. } => {
                Operand::Names(certs.keys().map(|it| it.cert_path()).collect())
            }
            Self::OpenFirewall(_, openings) => {
                Operand::Names(openings.iter().map(Opening::to_string).collect())
            }
            Self::LoadImages(images) => Operand::Names(images.iter().map(Image::name).collect()),
            // A node has at most one of each of these at a time.
            Self::CreateKeys
            | Self::SupplyKeys
            | Self::ForgetTrust
            | Self::RenewTokens
            | Self::RewriteSecrets
            | Self::Enrol(_)
            | Self::Tune { .. }
            | Self::SetPeerUrl { .. }
            | Self::CheckCorefile { .. }
            | Self::Snapshot
            | Self::AddLearner { .. }
            | Self::Promote { .. }
            | Self::RemoveMember { .. }
            | Self::Cordon { .. }
            | Self::Evict { .. }
            | Self::DeleteNode(_)
            | Self::StopApi
            | Self::Reset
            | Self::Reboot
            | Self::Patch(_)
            | Self::EndPatch
            | Self::PassHealthGate { .. }
            | Self::ApplyObjects(_)
            | Self::ShapeNode { .. } => Operand::None,
        };
        ActionId(self.kind(), operand)
    }

    /// Slow and harmless, so later rounds need not wait for it.
    pub fn runs_in_background(&self) -> bool {
        matches!(self, Self::Deliver(_) | Self::LoadImages(_))
    }

    /// For how long it is tried again. A call to etcd or the API can fail in ways that heal: a
    /// conflict, an election, a budget. Any other step fails at once.
    pub fn retry_seconds(&self) -> Option<u64> {
        match self {
            Self::Evict { seconds, .. } | Self::RestartPod { seconds, .. } => Some(*seconds),
            Self::ProveKeys(_) | Self::ForgetTrust | Self::RenewTokens | Self::RewriteSecrets => {
                Some(120)
            }
            Self::PassHealthGate { gate, .. } => Some(gate.seconds),
            // A learner first copies the whole database.
            Self::Promote { .. } => Some(300),
            Self::ApplyObjects(_)
            | Self::Adopt(Adopt::PrepareApi { .. } | Adopt::RestoreApi(_) | Adopt::Forget)
            | Self::DeleteObjects(_)
            | Self::ShapeNode { .. }
            | Self::LabelNetwork { .. }
            | Self::Cordon { .. }
            | Self::DeleteNode(_)
            | Self::AddLearner { .. }
            | Self::RemoveMember { .. }
            | Self::SetPeerUrl { .. }
            | Self::RestartDns(_)
            | Self::MoveLeader { .. } => Some(60),
            _ => None,
        }
    }
}
