//! Whether a Ceph cluster of Rook's can spare a node.

use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::base::text::list;

pub const CLUSTERS: &str = "/apis/ceph.rook.io/v1/cephclusters";
/// Rook looks once a minute.
const STALE_SECONDS: i64 = 600;

/// Why this CephCluster cannot. The words do not change with the time.
pub fn fault(cluster: &Value, now: i64) -> Option<String> {
    let (meta, status) = (&cluster["metadata"], &cluster["status"]["ceph"]);
    let title =
        format!("the CephCluster {}/{}", meta["namespace"].as_str()?, meta["name"].as_str()?);
    let checked =
        status["lastChecked"].as_str().and_then(|it| OffsetDateTime::parse(it, &Rfc3339).ok());
    let is_stale = checked.is_some_and(|it| now - it.unix_timestamp() > STALE_SECONDS);
    match status["health"].as_str() {
        _ if cluster["spec"]["external"]["enable"] == true => None,
        Some("HEALTH_OK") if is_stale => {
            Some(format!("Rook no longer checks {title}, so its health is unknown"))
        }
        Some("HEALTH_OK") => None,
        Some(health) => {
            let checks = list(status["details"].as_object().into_iter().flat_map(|it| it.keys()));
            Some(format!(
                "{title} has {health}{}{checks}",
                if checks.is_empty() { "" } else { ": " }
            ))
        }
        None => Some(format!("{title} has not reported its health")),
    }
}

#[test]
fn only_a_recent_word_of_health_counts() {
    use serde_json::json;
    let of = |ceph: Value, now| {
        fault(
            &json!({"metadata": {"namespace": "rook", "name": "a"}, "status": {"ceph": ceph}}),
            now,
        )
    };
    let well = json!({"health": "HEALTH_OK", "lastChecked": "1970-01-01T00:01:00Z"});
    assert_eq!(of(well.clone(), 100), None);
    assert!(of(well, 1000).unwrap().contains("unknown") && of(Value::Null, 0).is_some());
    let degraded = json!({"health": "HEALTH_WARN", "details": {"OSD_DOWN": {}}});
    assert_eq!(of(degraded, 0).unwrap(), "the CephCluster rook/a has HEALTH_WARN: OSD_DOWN");
}
