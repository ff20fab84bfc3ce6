//! The steps that only an adoption and its undoing have. A static pod becomes a unit by a restart.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::text::{count, list};
use crate::model::unit::Unit;
use crate::state::adoption::Stage;
use crate::state::record::Membership;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Adopt {
    /// Makes the keyring of what these hosts hold.
    TakeKeys(Vec<String>),
    /// First copies every file that Ironkeel may replace.
    Enrol(Membership),
    /// Ties kube-proxy's DaemonSet to these Nodes, and then applies the objects in order.
    PrepareApi { proxied: Vec<String>, objects: Vec<Value> },
    /// With no stage, the adoption can no longer be undone.
    Advance(Option<Stage>),
    /// Deletes what was kept for an undo.
    Forget,
    /// Has kubeadm run these again.
    GiveBack(Vec<Unit>),
    /// Frees kube-proxy's DaemonSet, and deletes the objects at these paths.
    RestoreApi(Vec<String>),
    /// Puts kubeadm's files back, and takes Ironkeel off the host.
    Release,
}

impl Adopt {
    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::TakeKeys(_) => "take-keys",
            Self::Enrol(_) => "adopt-host",
            Self::PrepareApi { .. } => "prepare-api",
            Self::Advance(_) => "advance-adoption",
            Self::Forget => "forget-kubeadm",
            Self::GiveBack(_) => "give-back",
            Self::RestoreApi(_) => "restore-api",
            Self::Release => "release-host",
        }
    }
}

impl fmt::Display for Adopt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TakeKeys(_) => write!(f, "take over kubeadm's CAs and keys"),
            Self::Enrol(it) => write!(f, "save kubeadm's files, and enrol in {}", it.cluster_name),
            Self::PrepareApi { .. } => {
                write!(
                    f,
                    "bind Ironkeel's roles, and let kube-proxy's DaemonSet give up its nodes one by one"
                )
            }
            Self::Advance(stage) => f.write_str(match stage {
                Some(Stage::TakingOver) => "go on with the adoption",
                Some(Stage::Encrypting) => "switch Secrets to Ironkeel's key",
                Some(Stage::Adopted) => "end the adoption",
                Some(Stage::Decrypting) => "switch Secrets back to kubeadm's provider",
                Some(Stage::Returning) => "begin to give the units back",
                Some(Stage::Returned) => "note that kubeadm runs the cluster",
                None => "close the way back to kubeadm",
            }),
            Self::Forget => write!(f, "delete the saved files of kubeadm"),
            Self::GiveBack(units) => write!(f, "give {} back to kubeadm", list(units)),
            Self::RestoreApi(paths) => {
                write!(
                    f,
                    "restore kube-proxy's DaemonSet, and delete {} of Ironkeel's",
                    count(paths.len(), "object")
                )
            }
            Self::Release => write!(f, "put kubeadm's files back, and remove Ironkeel"),
        }
    }
}
