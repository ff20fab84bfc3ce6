//! The pod network: what each node service sets up by the Nodes' labels, and who reaches whom.

use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::plan::step::Action;
use ironkeel_core::services::network::labels::{NetworkLabels, common};
use ironkeel_core::services::{NetworkSettings, NodeSettings, Transport};

use super::Sim;

impl Sim {
    fn network_settings(&self, name: &str) -> Option<NetworkSettings> {
        let text = self.hosts.get(name)?.text(layout::NODE_SETTINGS)?;
        serde_json::from_str::<NodeSettings>(text).ok()?.network
    }

    fn labels(&self, name: &str) -> NetworkLabels {
        self.api.nodes.get(name).map(|it| it.network_labels()).unwrap_or_default()
    }

    /// A node's transports and its newest key, if it runs the built-in network.
    pub fn pod_network(&self, name: &str) -> Option<(Vec<Transport>, Option<String>)> {
        let settings = self.network_settings(name)?;
        let transports = self.labels(name).transports_or(&settings.transport).to_vec();
        let key = transports.contains(&Transport::Wireguard);
        Some((transports, key.then(|| format!("{name}-{}", settings.key_epoch))))
    }

    /// The pairs of nodes whose pods talk, if `action` could part them.
    pub(super) fn connected_pods(&self, action: &Action) -> Vec<(String, String)> {
        let could_part = matches!(
            action,
            Action::LabelNetwork { restart_pods: false, .. }
                | Action::Restart { unit: Unit::IronkeelNode, .. }
        );
        let with_pods =
            |name: &&String| could_part && self.hosts[name.as_str()].is_healthy(Unit::Kubelet);
        let names = Vec::from_iter(self.api.nodes.keys().filter(with_pods));
        let pairs = names.iter().flat_map(|one| names.iter().map(move |other| (*one, *other)));
        let talking = pairs.filter(|(a, b)| a < b && self.transport_between(a, b).is_some());
        talking.map(|(one, other)| (one.clone(), other.clone())).collect()
    }

    /// Whether two nodes on the built-in network have no way to each other.
    pub(super) fn is_cut(&self, one: &str, other: &str) -> bool {
        [one, other].iter().all(|it| self.network_settings(it).is_some())
            && self.transport_between(one, other).is_none()
    }

    /// What carries pods' packets between two nodes, if both ends agree on it.
    pub fn transport_between(&self, one: &str, other: &str) -> Option<Transport> {
        let chosen = |from: &str, to: &str| {
            let default = self.network_settings(from)?.transport;
            let (ours, theirs) = (self.labels(from), self.labels(to));
            common(ours.transports_or(&default), theirs.transports_or(&default))
                .filter(|it| *it != Transport::Wireguard || theirs.wireguard_key.is_some())
        };
        chosen(one, other).filter(|it| chosen(other, one) == Some(*it))
    }
}
