//! The reservations and eviction thresholds that Ironkeel adds to what the user wrote.
//!
//! A kubelet that already runs pods gets each only once that costs no pod, and then keeps it.

use crate::model::kubelet::allocatable::{Capacity, Load, THRESHOLDS, hard_threshold};
use crate::model::kubelet::{EVICTION_HARD, Fields, KUBE_RESERVED, SYSTEM_RESERVED, entry};
use crate::model::{Cluster, Node, Role};
use crate::observed::Facts;

/// The first line of a config that lacks none of them. Only on other nodes is the load measured.
pub const COMPLETE: &str = "# It has all of Ironkeel's reservations and eviction thresholds.\n";

const MIB: u64 = 1 << 20;
const RESERVED_PIDS: u64 = 2000;

/// One entry of `kubeReserved` or `evictionHard`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Safeguard {
    pub field: &'static str,
    pub key: String,
    pub value: String,
}

#[derive(Debug, Default)]
pub struct Safeguards {
    pub taken: Vec<Safeguard>,
    /// Each with the reason.
    pub postponed: Vec<(Safeguard, String)>,
}

impl Safeguard {
    pub fn add_to(&self, config: &mut Fields) {
        let map = config.entry(self.field).or_insert_with(|| Fields::new().into());
        if let Some(map) = map.as_object_mut() {
            map.insert(self.key.clone(), self.value.as_str().into());
        }
    }

    fn is_in(&self, config: &Fields) -> bool {
        match self.field {
            EVICTION_HARD => hard_threshold(config, &self.key).is_some(),
            field => entry(config, field, &self.key).is_some(),
        }
    }

    /// Why adding it to `config` would cost a pod, if it would.
    fn objection(&self, config: &Fields, load: &Load, capacity: Capacity) -> Option<String> {
        let mut with = config.clone();
        self.add_to(&mut with);
        let pressure = load.pressure(&self.key, &self.value, capacity);
        load.overflow(config, &with, capacity).or(pressure.filter(|_| self.field == EVICTION_HARD))
    }
}

pub fn of(cluster: &Cluster, node: &Node, facts: &Facts) -> Safeguards {
    let mut config = crate::model::kubelet::all_written(cluster, Some(&node.name));
    let mut wanted = thresholds(cluster, &config);
    wanted.extend(reservations(node, facts.capacity, &config));
    let Some(found) = &facts.unguarded_kubelet else {
        wanted.sort();
        return Safeguards { taken: wanted, postponed: Vec::new() };
    };
    let (taken, new): (Vec<_>, Vec<_>) = wanted.into_iter().partition(|it| it.is_in(&found.config));
    taken.iter().for_each(|it| it.add_to(&mut config));
    let mut all = Safeguards { taken, postponed: Vec::new() };
    for safeguard in new {
        let objection = match &found.load {
            Ok(load) => safeguard.objection(&config, load, facts.capacity),
            Err(error) => Some(format!("its load is unknown: {error}")),
        };
        if let Some(why) = objection {
            all.postponed.push((safeguard, why));
        } else {
            safeguard.add_to(&mut config);
            all.taken.push(safeguard);
        }
    }
    // So that the order in which they were taken changes no file.
    all.taken.sort();
    all
}

/// With `reservedMemory`, the kubelet starts only if reservations and threshold add up to it.
fn memory_is_pinned(written: &Fields) -> bool {
    written.contains_key("reservedMemory")
}

/// Those that a partial `evictionHard` leaves out: the cluster's, or else the kubelet's own.
fn thresholds(cluster: &Cluster, written: &Fields) -> Vec<Safeguard> {
    let Some(own) = written.get(EVICTION_HARD).and_then(|it| it.as_object()) else {
        return Vec::new();
    };
    let shared = cluster.kubelet_config.get(EVICTION_HARD).and_then(|it| it.as_object());
    let shared = shared.into_iter().flatten();
    let shared = shared.filter_map(|(signal, value)| Some((signal.as_str(), value.as_str()?)));
    let mut all = std::collections::BTreeMap::from_iter(THRESHOLDS.into_iter().chain(shared));
    all.retain(|signal, _| !own.contains_key(*signal));
    if memory_is_pinned(written) {
        all.remove("memory.available");
    }
    let safeguard = |(signal, value): (&str, &str)| Safeguard {
        field: EVICTION_HARD,
        key: signal.to_owned(),
        value: value.to_owned(),
    };
    all.into_iter().map(safeguard).collect()
}

/// What the programs outside pods need: a fixed part, and one that grows with the host.
struct Need {
    cpu_millis: u64,
    millis_per_cpu: u64,
    memory_mib: u64,
    memory_percent: u64,
}

/// The OS, the kubelet, the runtime and kube-proxy.
const NODE: Need = Need { cpu_millis: 70, millis_per_cpu: 10, memory_mib: 384, memory_percent: 4 };
const ETCD: Need = Need { cpu_millis: 150, millis_per_cpu: 10, memory_mib: 512, memory_percent: 4 };
const CONTROL_PLANE: Need =
    Need { cpu_millis: 200, millis_per_cpu: 20, memory_mib: 768, memory_percent: 8 };
/// Memory beyond this adds nothing to a reservation.
const COUNTED_MIB: u64 = 128 * 1024;

/// For each resource of which the user reserves none.
fn reservations(node: &Node, capacity: Capacity, written: &Fields) -> Vec<Safeguard> {
    if capacity.cpus == 0 {
        return Vec::new();
    }
    // In steps, since each new kernel leaves a little more or less.
    let mib = (capacity.memory_bytes / MIB / 128 * 128).min(COUNTED_MIB);
    let needs =
        [(true, NODE), (node.is(Role::Etcd), ETCD), (node.is(Role::Controller), CONTROL_PLANE)];
    let needs = || needs.iter().filter(|(runs, _)| *runs).map(|(_, need)| need);
    let cpu: u64 = needs().map(|it| it.cpu_millis + it.millis_per_cpu * capacity.cpus).sum();
    let memory: u64 = needs().map(|it| it.memory_mib + it.memory_percent * mib / 100).sum();
    let amounts = [
        (
            "cpu",
            format!("{}m", cpu.min(capacity.cpus * 500)),
            written.contains_key("reservedSystemCPUs"),
        ),
        ("memory", format!("{}Mi", memory.min(mib / 2)), memory_is_pinned(written)),
        ("pid", RESERVED_PIDS.to_string(), false),
    ];
    let is_reserved =
        |key| [KUBE_RESERVED, SYSTEM_RESERVED].iter().any(|it| entry(written, it, key).is_some());
    let ours = amounts.into_iter().filter(|(key, _, pinned)| !pinned && !is_reserved(key));
    ours.map(|(key, value, _)| Safeguard { field: KUBE_RESERVED, key: key.to_owned(), value })
        .collect()
}

/// The weight of `system.slice` against the pods, whose own grows with the number of CPUs. A
/// reservation alone would leave all programs outside pods about one busy CPU's share.
pub fn system_cpu_weight(node: &Node, capacity: Capacity) -> u64 {
    let per_cpu = if node.is(Role::Controller) || node.is(Role::Etcd) { 100 } else { 25 };
    (per_cpu * capacity.cpus).clamp(100, 10_000)
}
