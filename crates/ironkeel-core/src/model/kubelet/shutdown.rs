//! Graceful node shutdown: how long the kubelet delays a shutdown to stop its pods.

use serde_json::{Value, json};

use super::Fields;
use super::quantity::duration;
use crate::base::json::items;
use crate::model::Cluster;
use crate::model::unit::Unit;

const TOTAL: &str = "shutdownGracePeriod";
const CRITICAL: &str = "shutdownGracePeriodCriticalPods";
const BY_PRIORITY: &str = "shutdownGracePeriodByPodPriority";
const GATE: &str = "GracefulNodeShutdown";

/// A pod's default `terminationGracePeriodSeconds`.
const ORDINARY_SECONDS: u64 = 30;
const CRITICAL_SECONDS: u64 = 15;

fn seconds(config: &Fields, field: &str) -> Option<u64> {
    Some(duration(config.get(field)?.as_str()?)?.ceil() as u64)
}

/// Adds Ironkeel's periods, unless `config` has its own or the feature is turned off.
pub fn add_periods(config: &mut Fields, cluster: &Cluster) {
    let flags = cluster.extra_args.get(&Unit::Kubelet).and_then(|it| it.get("feature-gates"));
    let flagged = flags.into_iter().flatten().flat_map(|gates| gates.split(','));
    let is_off = config.get("featureGates").is_some_and(|gates| gates[GATE] == false)
        || flagged.into_iter().any(|gate| gate.trim() == format!("{GATE}=false"));
    if is_off || config.contains_key(TOTAL) || config.contains_key(BY_PRIORITY) {
        return;
    }
    let critical = seconds(config, CRITICAL).unwrap_or(CRITICAL_SECONDS);
    config.insert(TOTAL.to_owned(), json!(format!("{}s", ORDINARY_SECONDS + critical)));
    config.entry(CRITICAL).or_insert(json!(format!("{critical}s")));
}

/// The longest that a kubelet with `config` delays a shutdown. logind must allow that.
pub fn delay_seconds(config: &Fields) -> u64 {
    let groups = items(config.get(BY_PRIORITY).unwrap_or(&Value::Null));
    let by_priority = groups.filter_map(|group| group["shutdownGracePeriodSeconds"].as_u64());
    by_priority.fold(0, u64::saturating_add).max(seconds(config, TOTAL).unwrap_or_default())
}
