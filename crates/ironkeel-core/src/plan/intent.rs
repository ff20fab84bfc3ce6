//! What the operator asks for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::step::{Action, ActionId, Step};
use crate::model::Cluster;
use crate::model::artifact::Artifact;
use crate::state::patch::Patch;
use crate::state::rotation::Phase;

#[derive(Clone, Copy)]
pub struct Intent<'a> {
    pub cluster: &'a Cluster,
    /// The archives of `artifacts.images`.
    pub images: &'a [Artifact],
    pub options: &'a Options,
}

/// What a run is told besides the file, and the little that it remembers.
#[derive(Clone, Debug)]
pub struct Options {
    /// Change nothing new. Only start what is stopped, finish trials, and undo cordons. A run that
    /// fails or is interrupted ends this way, and `node reboot` runs this way throughout.
    pub hold: bool,
    pub prune: bool,
    /// If it names any, only these nodes are changed.
    pub only: BTreeSet<String>,
    pub allow: Allow,
    /// Nodes to take out and admit afresh, each with the identity that is to go.
    pub replace: BTreeMap<String, String>,
    /// Nodes of the file to take out and leave out, whether or not they answer.
    pub dismiss: BTreeSet<String>,
    /// Nodes to reboot, each with the id of the boot that is to end.
    pub reboot: BTreeMap<String, String>,
    /// With this, each node of `reboot` runs a command first, and reboots only if that calls for it.
    pub patch: Option<Patch>,
    /// Nodes to drain and leave cordoned, and nodes to take that cordon off.
    pub drain: BTreeSet<String>,
    pub uncordon: BTreeSet<String>,
    /// The site is coming back from a shutdown.
    pub starts_site: bool,
    /// The digests of certificates to replace, however sound they are.
    pub renew: BTreeSet<String>,
    /// Lead a rotation that has begun to the end of this phase.
    pub rotate_through: Option<Phase>,
    /// Give an adopted cluster back to kubeadm.
    pub undoes_adoption: bool,
    /// The add-ons are this run's business too.
    pub addons: bool,
    /// The add-ons are in place, so a network plugin among them must make the Nodes Ready.
    pub expects_network: bool,
    pub(super) is_winding_down: bool,
    /// Steps of this run whose effect cannot be observed. Repeating one is harmless.
    done: BTreeSet<(Option<String>, ActionId)>,
}

/// Each is named for the risk that it accepts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Allow {
    pub bare_pods: bool,
    pub empty_dir_loss: bool,
    pub containerd_skip: bool,
    pub downtime: bool,
    pub stale_pods: bool,
    pub addon_data_loss: bool,
    pub local_volume_loss: bool,
    pub unreplaced_pods: bool,
    pub rescue: bool,
}

impl Options {
    pub const fn new() -> Self {
        Self {
            hold: false,
            prune: false,
            only: BTreeSet::new(),
            allow: Allow {
                bare_pods: false,
                empty_dir_loss: false,
                containerd_skip: false,
                downtime: false,
                stale_pods: false,
                addon_data_loss: false,
                local_volume_loss: false,
                unreplaced_pods: false,
                rescue: false,
            },
            replace: BTreeMap::new(),
            dismiss: BTreeSet::new(),
            reboot: BTreeMap::new(),
            patch: None,
            drain: BTreeSet::new(),
            uncordon: BTreeSet::new(),
            starts_site: false,
            is_winding_down: false,
            renew: BTreeSet::new(),
            rotate_through: None,
            undoes_adoption: false,
            expects_network: false,
            addons: false,
            done: BTreeSet::new(),
        }
    }

    /// Call it for every step that succeeded.
    pub fn remember_done(&mut self, step: &Step) {
        self.done.extend(once_per_run_key(&step.on, &step.action));
    }

    /// From now on, only lead the cluster to a safe point.
    pub fn wind_down(&mut self) {
        (self.hold, self.is_winding_down, self.starts_site, self.patch) = (true, true, false, None);
        self.drain.clear();
        let done = &self.done;
        self.reboot.retain(|node, _| {
            once_per_run_key(node, &Action::Reboot).is_some_and(|key| done.contains(&key))
        });
    }

    pub(super) fn has_done(&self, node: &str, action: &Action) -> bool {
        once_per_run_key(node, action).is_some_and(|key| self.done.contains(&key))
    }

    /// Whether a hold run ends only once the Nodes are Ready and the cluster's own pods run.
    pub(super) fn awaits_nodes(&self) -> bool {
        self.starts_site || self.patch.is_some()
    }

    pub fn selects(&self, node: &str) -> bool {
        self.only.is_empty() || self.only.contains(node)
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

/// The key under which a run remembers a step whose effect no observation shows. Without one, such
/// a step is planned again in every round.
fn once_per_run_key(node: &str, action: &Action) -> Option<(Option<String>, ActionId)> {
    match action {
        // Once on any node is enough.
        Action::CheckFlags { .. }
        | Action::CheckCorefile { .. }
        | Action::Snapshot
        | Action::ForgetTrust
        | Action::RenewTokens
        | Action::RewriteSecrets => Some((None, action.id())),
        Action::PassHealthGate { before, .. } => Some((before.clone(), action.id())),
        Action::Reboot
        | Action::Patch(_)
        | Action::EndPatch
        | Action::Reset
        | Action::ProveKeys(_)
        | Action::Confirm(_) => Some((Some(node.to_owned()), action.id())),
        _ => None,
    }
}

impl<'a> Intent<'a> {
    /// The risks that this run's flags accept, and those that the file always does.
    pub fn allow(&self) -> Allow {
        let (flags, standing) = (self.options.allow, &self.cluster.rollout);
        Allow {
            bare_pods: flags.bare_pods || standing.allows_bare_pod_loss,
            empty_dir_loss: flags.empty_dir_loss || standing.allows_empty_dir_loss,
            unreplaced_pods: flags.unreplaced_pods || standing.allows_unreplaced_pods,
            downtime: flags.downtime || standing.allows_downtime,
            ..flags
        }
    }

    /// For commands that only look.
    pub fn of(cluster: &'a Cluster) -> Self {
        static NONE: Options = Options::new();
        Self { cluster, images: &[], options: &NONE }
    }
}
