//! What a controller sees of the cluster, and whether that lets a node go down.

use std::collections::{BTreeMap, BTreeSet};

use super::{RETRY_SECONDS, RebootAnnotations};
use crate::model::Role;
use crate::model::rollout::reboots::RebootSettings;

use crate::observed::pods::{Cordon, EvictablePod};
use crate::rules::quorum;

/// What a controller sees when it decides who may reboot.
#[derive(Clone, Debug, Default)]
pub struct Situation {
    pub now: i64,
    /// Of the Lease.
    pub holder: Option<String>,
    /// Every Node. While the window is closed and the Lease free, those with reboot annotations are enough.
    pub nodes: BTreeMap<String, NodeState>,
    /// The roles of the record's members.
    pub members: BTreeMap<String, BTreeSet<Role>>,
    /// What answered as healthy just now. What was not asked counts as down.
    pub well: BTreeSet<(String, Part)>,
    /// The holder's.
    pub evictable_pods: Vec<EvictablePod>,
    /// It keeps a turn from beginning, since the drain itself degrades Ceph.
    pub ceph_fault: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct NodeState {
    /// As its kubelet last reported it.
    pub boot_id: String,
    pub ready: bool,
    pub cordon: Option<Cordon>,
    pub annotations: RebootAnnotations,
}

/// Something that is asked directly, since Ready lags most of a minute behind a power loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    Kubelet,
    ApiServer,
    Etcd,
}

impl NodeState {
    pub fn wants_reboot(&self) -> bool {
        self.annotations.wanted.as_ref() == Some(&self.boot_id)
    }

    pub fn in_maintenance(&self) -> bool {
        matches!(self.cordon, Some(Cordon::Maintenance | Cordon::Drain | Cordon::Shutdown))
    }
}

impl Situation {
    /// Everything whose health counts.
    pub fn parts(&self) -> impl Iterator<Item = (&str, Part)> {
        let having = |role, part| self.having(role).map(move |name| (name, part));
        (self.nodes.keys().map(|name| (name.as_str(), Part::Kubelet)))
            .chain(having(Role::Controller, Part::ApiServer))
            .chain(having(Role::Etcd, Part::Etcd))
    }

    fn having(&self, role: Role) -> impl Iterator<Item = &str> {
        let members = self.members.iter().filter(move |(_, roles)| roles.contains(&role));
        members.map(|(name, _)| name.as_str())
    }

    fn is(&self, name: &str, role: Role) -> bool {
        self.members.get(name).is_some_and(|roles| roles.contains(&role))
    }

    /// The first fault among the parts that count. Its words are the same on every controller, so
    /// that they do not overwrite each other.
    pub(super) fn fault(&self, counts: impl Fn(&str, Part) -> bool) -> Option<String> {
        self.parts().filter(|(name, part)| counts(name, *part)).find_map(|(name, part)| {
            let well = self.well.contains(&(name.to_owned(), part));
            let ready = self.nodes.get(name).is_some_and(|node| node.ready);
            match part {
                Part::Kubelet if !well => Some(format!("the kubelet on {name} does not answer")),
                Part::Kubelet if !ready => Some(format!("{name} is not Ready")),
                Part::ApiServer if !well => Some(format!("the API server on {name} is not ready")),
                Part::Etcd if !well => Some(format!("etcd on {name} is not healthy")),
                _ => None,
            }
        })
    }

    /// What is too unwell for `name` to go down as well.
    pub(super) fn fault_against(&self, name: &str) -> Option<String> {
        let controller = self.is(name, Role::Controller);
        self.fault(|other, part| {
            // Maintenance excuses a node, but does not give the control plane its member back.
            let excused = self.nodes.get(other).is_some_and(NodeState::in_maintenance);
            !excused || (controller && part != Part::Kubelet)
        })
    }

    /// Why `name` may not go down now, however healthy the cluster is.
    pub(super) fn objection(
        &self,
        settings: &RebootSettings,
        name: &str,
        node: &NodeState,
    ) -> Option<String> {
        let last_controller =
            self.is(name, Role::Controller) && self.having(Role::Controller).count() == 1;
        let holds_quorum =
            self.is(name, Role::Etcd) && quorum::tolerated(self.having(Role::Etcd).count()) == 0;
        let resting =
            node.annotations.setback.as_ref().filter(|last| self.now < last.at + RETRY_SECONDS);
        if node.in_maintenance() {
            Some("it is in maintenance".to_owned())
        } else if (last_controller || holds_quorum) && !settings.allow_downtime {
            Some("the API would be down meanwhile, and `reboots.allowDowntime` is off".to_owned())
        } else if node.cordon == Some(Cordon::Change) {
            Some("an ironkeel command has not finished its work on it".to_owned())
        } else if let Some(last) = resting {
            Some(format!("its last turn failed: {}", last.why))
        } else {
            (!settings.is_open(self.now)).then(|| "the window is closed".to_owned())
        }
    }
}
