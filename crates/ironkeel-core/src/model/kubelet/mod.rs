//! The KubeletConfiguration: its fields, and the defaults with which Ironkeel protects a host.

pub mod allocatable;
pub mod fields;
mod quantity;
pub mod shutdown;

use serde_json::{Map, Value};

use super::{Cluster, Node};

/// Fields of a KubeletConfiguration, by name.
pub type Fields = Map<String, Value>;

pub const EVICTION_HARD: &str = "evictionHard";
pub const KUBE_RESERVED: &str = "kubeReserved";
pub const SYSTEM_RESERVED: &str = "systemReserved";

/// The soft and the hard limit that containers inherit from containerd. With no limit, programs
/// that walk every descriptor would hang.
pub const OPEN_FILES: (u64, u64) = (65_536, 1_048_576);

/// What the user wrote for a field on this node.
pub fn written<'a>(cluster: &'a Cluster, node: &Node, field: &str) -> Option<&'a Value> {
    let own = cluster.kubelet_configs.get(&node.name).and_then(|own| own.get(field));
    own.or(cluster.kubelet_config.get(field))
}

/// All that the user wrote for this node. Its own fields replace the cluster's.
pub fn all_written(cluster: &Cluster, name: Option<&str>) -> Fields {
    let own = name.and_then(|name| cluster.kubelet_configs.get(name)).into_iter().flatten();
    cluster.kubelet_config.iter().chain(own).map(|(key, it)| (key.clone(), it.clone())).collect()
}

/// The entries of the map `field` whose values the kubelet would not start on.
pub fn invalid_amounts<'a>(field: &str, map: &'a Fields) -> impl Iterator<Item = &'a String> {
    let is_threshold = [EVICTION_HARD, "evictionSoft", "evictionMinimumReclaim"].contains(&field);
    let holds_amounts = is_threshold || [KUBE_RESERVED, SYSTEM_RESERVED].contains(&field);
    let is_valid = move |text: &str| match text.strip_suffix('%').filter(|_| is_threshold) {
        Some(percent) => percent.parse().is_ok_and(|percent| (0.0..=100.0).contains(&percent)),
        None => quantity::quantity(text).is_some_and(|amount| amount.is_finite() && amount >= 0.0),
    };
    let invalid = map.iter().filter(move |(_, value)| {
        holds_amounts && value.as_str().is_some_and(|text| !is_valid(text))
    });
    invalid.map(|(key, _)| key)
}

/// Reads a node's config file. One that is not YAML sets nothing.
pub fn parse(text: &str) -> Fields {
    serde_saphyr::from_str(text).unwrap_or_default()
}

/// One value of a field that is a map, such as a threshold of `evictionHard`.
pub(crate) fn entry<'a>(config: &'a Fields, field: &str, key: &str) -> Option<&'a str> {
    config.get(field)?.get(key)?.as_str()
}
