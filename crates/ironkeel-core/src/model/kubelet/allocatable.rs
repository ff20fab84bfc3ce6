//! What a config leaves for pods, and whether a node's pods fit in that.
//!
//! A kubelet that starts admits its running pods again, and ends those that no longer fit.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::quantity::{quantity, threshold};
use super::{EVICTION_HARD, Fields, KUBE_RESERVED, SYSTEM_RESERVED, entry};
use crate::base::json::items;
use crate::base::text::{count, size};

/// The kubelet's own hard eviction thresholds. It drops them all if its config names any.
pub const THRESHOLDS: [(&str, &str); 5] = [
    ("memory.available", "100Mi"),
    ("nodefs.available", "10%"),
    ("nodefs.inodesFree", "5%"),
    ("imagefs.available", "15%"),
    ("imagefs.inodesFree", "5%"),
];

/// The size of a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Capacity {
    pub cpus: u64,
    /// Without its huge pages.
    pub memory_bytes: u64,
}

/// The size of a filesystem, and what is free of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Space {
    pub bytes: u64,
    pub free_bytes: u64,
    pub inodes: u64,
    pub free_inodes: u64,
}

/// Amounts of the resources by which the kubelet admits pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Resources {
    pub cpu_millis: u64,
    pub memory_bytes: u64,
    pub storage_bytes: u64,
    pub pods: u64,
}

/// What a node's pods request and use, and what is left on the host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Load {
    pub requests: Resources,
    /// The working set of all pods.
    pub used_memory_bytes: u64,
    pub free_memory_bytes: u64,
    pub nodefs: Space,
    pub imagefs: Space,
}

impl Resources {
    /// What `config` leaves for pods on a host whose kubelet has a filesystem of `storage_bytes`.
    pub fn allocatable(config: &Fields, capacity: Capacity, storage_bytes: u64) -> Self {
        let reserved = |resource: &str, scale: f64| {
            let each = [KUBE_RESERVED, SYSTEM_RESERVED].into_iter();
            let amounts = each.filter_map(|field| quantity(entry(config, field, resource)?));
            (amounts.sum::<f64>() * scale).round() as u64
        };
        let left = |whole: u64, resource: &str, signal: &str| {
            let evicted_at = hard_threshold(config, signal).map_or(0, |it| threshold(it, whole));
            whole.saturating_sub(reserved(resource, 1.0)).saturating_sub(evicted_at)
        };
        let number = |field: &str| config.get(field)?.as_u64().filter(|it| *it > 0);
        let by_cores =
            number("podsPerCore").map_or(u64::MAX, |it| it.saturating_mul(capacity.cpus));
        Self {
            cpu_millis: (capacity.cpus * 1000).saturating_sub(reserved("cpu", 1000.0)),
            memory_bytes: left(capacity.memory_bytes, "memory", "memory.available"),
            storage_bytes: left(storage_bytes, "ephemeral-storage", "nodefs.available"),
            pods: number("maxPods").unwrap_or(110).min(by_cores),
        }
    }

    /// The sum of the requests of those `pods` that have not ended.
    pub fn requested<'a>(pods: impl Iterator<Item = &'a Value>) -> Self {
        let has_ended =
            |pod: &Value| ["Succeeded", "Failed"].iter().any(|it| pod["status"]["phase"] == *it);
        let specs = Vec::from_iter(pods.filter(|pod| !has_ended(pod)).map(|pod| &pod["spec"]));
        let sum = |resource: &str, scale: f64| {
            specs.iter().map(|spec| (request(spec, resource) * scale).round() as u64).sum()
        };
        Self {
            cpu_millis: sum("cpu", 1000.0),
            memory_bytes: sum("memory", 1.0),
            storage_bytes: sum("ephemeral-storage", 1.0),
            pods: specs.len() as u64,
        }
    }

    fn amounts(self) -> [u64; 4] {
        [self.cpu_millis, self.memory_bytes, self.storage_bytes, self.pods]
    }

    pub fn has_less_than(self, other: Self) -> bool {
        self.amounts().into_iter().zip(other.amounts()).any(|(own, other)| own < other)
    }
}

/// As the scheduler counts it: sidecars run beside all that starts after them.
fn request(spec: &Value, resource: &str) -> f64 {
    let amount = |list: &Value| list[resource].as_str().and_then(quantity).unwrap_or_default();
    let of = |holder: &Value| amount(&holder["resources"]["requests"]);
    let (mut sidecars, mut peak) = (0.0, 0.0_f64);
    for container in items(&spec["initContainers"]) {
        peak = peak.max(sidecars + of(container));
        if container["restartPolicy"] == "Always" {
            sidecars += of(container);
        }
    }
    let steady = sidecars + items(&spec["containers"]).map(of).sum::<f64>();
    peak.max(steady).max(of(spec)) + amount(&spec["overhead"])
}

/// The threshold that a kubelet with `config` has for `signal`.
pub fn hard_threshold<'a>(config: &'a Fields, signal: &str) -> Option<&'a str> {
    let merges = config.get("mergeDefaultEvictionSettings").is_some_and(|it| it == true);
    let has_defaults = merges || !config.contains_key(EVICTION_HARD);
    let default = THRESHOLDS.into_iter().find(|(name, _)| has_defaults && *name == signal);
    entry(config, EVICTION_HARD, signal).or(default.map(|(_, value)| value))
}

impl Load {
    /// Why a kubelet that goes from the config `old` to `new` would reject or evict pods for lack
    /// of allocatable resources, if it would.
    pub fn overflow(&self, old: &Fields, new: &Fields, capacity: Capacity) -> Option<String> {
        let [before, after] =
            [old, new].map(|config| Resources::allocatable(config, capacity, self.nodefs.bytes));
        let shown: [fn(u64) -> String; 4] = [
            |millis| format!("{millis}m of CPU"),
            |bytes| format!("{} of memory", size(bytes)),
            |bytes| format!("{} of ephemeral storage", size(bytes)),
            |pods| count(pods as usize, "pod slot"),
        ];
        let [had, left, asked] = [before, after, self.requests].map(Resources::amounts);
        let short = (0..4).find(|at| left[*at] < had[*at] && left[*at] < asked[*at]).map(|at| {
            let [asked, left] = [asked[at], left[at]].map(shown[at]);
            format!("its pods request {asked}, and {left} would be allocatable")
        });
        let is_tight = after.memory_bytes < before.memory_bytes
            && after.memory_bytes < with_margin(self.used_memory_bytes);
        short.or(is_tight.then(|| {
            let [used, left] = [self.used_memory_bytes, after.memory_bytes].map(size);
            format!("its pods use {used} of memory, and {left} would be allocatable")
        }))
    }

    /// Why a threshold of `value` for `signal` would evict pods at once, if it would.
    pub fn pressure(&self, signal: &str, value: &str, capacity: Capacity) -> Option<String> {
        let (source, kind) = signal.split_once('.')?;
        let space = if source == "nodefs" { self.nodefs } else { self.imagefs };
        let (free, whole) = match (source, kind) {
            ("pid", _) => return None,
            ("memory" | "allocatableMemory", _) => (self.free_memory_bytes, capacity.memory_bytes),
            (_, "inodesFree") => (space.free_inodes, space.inodes),
            _ => (space.free_bytes, space.bytes),
        };
        let shown = if kind == "inodesFree" { free.to_string() } else { size(free) };
        (whole > 0 && free < with_margin(threshold(value, whole)))
            .then(|| format!("{signal} is {shown}, too little for a threshold of {value}"))
    }
}

/// Use changes between a measurement and the restart.
fn with_margin(amount: u64) -> u64 {
    amount.saturating_add(amount / 10)
}
