//! The labels by which a Node tells the others how its pods are reached.
//!
//! No kubelet may set a label with their prefix, so a removed node that registers again is not heard.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::services::Transport;

pub const BACKEND: &str = "node-restriction.kubernetes.io/ironkeel-backend";
pub const WIREGUARD_KEY: &str = "node-restriction.kubernetes.io/ironkeel-wireguard-key";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NetworkLabels {
    /// The one in use, and then those that stand by. None is listed on a node with another network
    /// plugin. Without the label, a node is taken to be like the one that reads this.
    pub transports: Option<Vec<Transport>>,
    pub wireguard_key: Option<String>,
}

impl NetworkLabels {
    pub fn read(labels: &BTreeMap<String, String>) -> Self {
        let named = |name: &str| Transport::ALL.into_iter().find(|it| it.to_string() == name);
        Self {
            transports: labels.get(BACKEND).map(|it| it.split('.').filter_map(named).collect()),
            wireguard_key: labels.get(WIREGUARD_KEY).cloned(),
        }
    }

    pub fn write(&self, labels: &mut BTreeMap<String, String>) {
        let backend = self.transports.as_deref().map(text);
        for (key, value) in [(BACKEND, backend), (WIREGUARD_KEY, self.wireguard_key.clone())] {
            labels.remove(key);
            labels.extend(value.map(|value| (key.to_owned(), value)));
        }
    }

    pub fn transports_or<'a>(&'a self, default: &'a Transport) -> &'a [Transport] {
        self.transports.as_deref().unwrap_or(std::slice::from_ref(default))
    }
}

/// The value of the label [`BACKEND`].
pub fn text(transports: &[Transport]) -> String {
    let names = Vec::from_iter(transports.iter().map(ToString::to_string));
    if names.is_empty() { "none".to_owned() } else { names.join(".") }
}

/// What carries the packets between two nodes. Both come to the same answer.
pub fn common(one: &[Transport], other: &[Transport]) -> Option<Transport> {
    let in_use = one.first().filter(|it| other.first() == Some(it)).copied();
    in_use.or_else(|| Transport::ALL.into_iter().find(|it| one.contains(it) && other.contains(it)))
}

#[cfg(test)]
mod tests {
    use super::Transport::{HostGw, Vxlan, Wireguard};
    use super::*;

    #[test]
    fn a_pair_keeps_its_transport_until_one_of_them_gives_it_up() {
        let both = [Vxlan, Wireguard];
        assert_eq!(common(&both, &both), Some(Vxlan));
        assert_eq!(common(&both, &[Wireguard]), Some(Wireguard));
        assert_eq!(common(&[Wireguard], &[Vxlan]), None);
        let lists: [&[Transport]; 5] =
            [&[], &both, &[Wireguard, Vxlan], &[HostGw, Vxlan], &[HostGw]];
        for (one, other) in lists.iter().flat_map(|one| lists.map(|other| (*one, other))) {
            assert_eq!(common(one, other), common(other, one));
        }
    }

    /// Nodes of different versions must agree on them.
    #[test]
    fn labels_read_back() {
        for (transports, value) in
            [(vec![], "none"), (vec![HostGw, Wireguard], "host-gw.wireguard")]
        {
            let written = NetworkLabels { transports: Some(transports), wireguard_key: None };
            let mut labels = BTreeMap::from([(WIREGUARD_KEY.to_owned(), "old".to_owned())]);
            written.write(&mut labels);
            assert_eq!((labels[BACKEND].as_str(), NetworkLabels::read(&labels)), (value, written));
        }
    }
}
