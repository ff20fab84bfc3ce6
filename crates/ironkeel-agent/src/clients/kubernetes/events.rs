//! The Events with which Ironkeel explains itself on a user's object.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

/// An Event on the object of `kind` that has `metadata`. The caller adds the Event's own name.
pub fn event(kind: &str, metadata: &Value, severity: &str, reason: &str, message: &str) -> Value {
    let now = Time(Timestamp::now());
    json!({
        "involvedObject": {"apiVersion": "v1", "kind": kind, "namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]},
        "type": severity, "reason": reason, "message": message,
        "source": {"component": "ironkeel"}, "count": 1, "firstTimestamp": now, "lastTimestamp": now,
    })
}
