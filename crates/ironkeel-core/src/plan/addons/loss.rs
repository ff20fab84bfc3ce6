//! The data that deleting or changing an add-on's objects would take along.
//!
//! What an operator's code does cannot be read from the API, so a sign that it may delete data
//! counts as a loss, and so does whatever could not be looked at.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ObjectId;
use crate::base::json::items;

/// Kubernetes' own, none of which deletes data.
const HARMLESS_FINALIZERS: [&str; 6] = [
    "foregroundDeletion",
    "orphan",
    "kubernetes.io/pv-protection",
    "kubernetes.io/pvc-protection",
    "service.kubernetes.io/load-balancer-cleanup",
    "batch.kubernetes.io/job-tracking",
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Loss {
    /// The object whose deletion or change causes it.
    pub by: ObjectId,
    /// Completes "would delete".
    pub what: String,
}

/// What a step does to an object that exists.
pub struct Impact {
    pub id: ObjectId,
    pub live: Value,
    /// Null if it is deleted.
    pub next: Value,
}

/// An object of the cluster that holds data, or whose finalizer may delete some.
pub struct DataObject {
    pub id: ObjectId,
    pub metadata: Value,
    /// The uids of its owners, of their owners, and so on.
    pub owners: BTreeSet<String>,
}

/// The finalizers that somebody's controller acts on.
pub fn finalizers(metadata: &Value) -> impl Iterator<Item = &str> {
    let all = items(&metadata["finalizers"]).filter_map(Value::as_str);
    all.filter(|name| !HARMLESS_FINALIZERS.contains(name))
}

/// The ordinals of a StatefulSet's pods.
fn ordinals(set: &Value) -> Range<u64> {
    let start = set["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
    start..start + set["spec"]["replicas"].as_u64().unwrap_or(1)
}

/// Whether `new` has less than `old`: a lower number, a part gone or switched off, other storage.
fn shrinks(old: &Value, new: &Value) -> bool {
    match (old, new) {
        (Value::Null, _) => false,
        (_, Value::Null) | (Value::Bool(true), Value::Bool(false)) => true,
        (Value::Number(old), Value::Number(new)) => new.as_f64() < old.as_f64(),
        (Value::Object(fields), _) => fields.iter().any(|(key, old)| {
            shrinks(old, &new[key]) || (key.starts_with("storageClass") && *old != new[key])
        }),
        (Value::Array(all), _) => all.iter().enumerate().any(|(index, old)| {
            let same = match old["name"].is_string() {
                true => items(new).find(|it| it["name"] == old["name"]),
                false => new.get(index),
            };
            same.is_none_or(|new| shrinks(old, new))
        }),
        _ => false,
    }
}

impl Impact {
    fn is_deletion(&self) -> bool {
        self.next.is_null()
    }

    fn is_stateful_set(&self) -> bool {
        self.id.kind == "StatefulSet" && self.live["spec"]["volumeClaimTemplates"].is_array()
    }

    /// Whether a StatefulSet's retention policy deletes the claims of the pod with this ordinal.
    fn drops_ordinal(&self, ordinal: u64) -> bool {
        let deletes = |set: &Value, when| {
            set["spec"]["persistentVolumeClaimRetentionPolicy"][when] == "Delete"
        };
        if self.is_deletion() {
            return deletes(&self.live, "whenDeleted");
        }
        deletes(&self.next, "whenScaled")
            && ordinals(&self.live).contains(&ordinal)
            && !ordinals(&self.next).contains(&ordinal)
    }

    /// A custom resource that asks its operator for less than before.
    fn asks_for_less(&self) -> bool {
        !self.is_deletion()
            && self.id.is_custom()
            && shrinks(&self.live["spec"], &self.next["spec"])
    }

    /// Whether other objects may go, so that the cluster's [`DataObject`]s are needed to judge it.
    pub fn reaches_others(&self) -> bool {
        self.is_deletion()
            || self.asks_for_less()
            || (self.is_stateful_set() && ordinals(&self.live) != ordinals(&self.next))
    }

    /// What is lost of the object itself.
    fn own_losses(&self) -> Vec<String> {
        let id = &self.id;
        let deletes = |volume: &Value| volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
        if !self.is_deletion() {
            let is_reclaimed = self.live["status"]["phase"] == "Released"
                && deletes(&self.next)
                && !deletes(&self.live);
            Vec::from_iter(is_reclaimed.then(|| format!("{id}, by its new reclaim policy")))
        } else if id.is_precious() {
            vec![id.to_string()]
        } else {
            let each = finalizers(&self.live["metadata"]);
            each.map(|name| format!("whatever the finalizer {name} of {id} deletes")).collect()
        }
    }

    /// How `data` is lost with it, if it is.
    fn takes(&self, data: &DataObject) -> Option<String> {
        let (id, other) = (&self.id, &data.id);
        let is_owner =
            self.live["metadata"]["uid"].as_str().is_some_and(|it| data.owners.contains(it));
        let is_claim = other.kind == "PersistentVolumeClaim";
        let is_near = is_claim && other.namespace == id.namespace;
        let ordinal = || {
            items(&self.live["spec"]["volumeClaimTemplates"]).find_map(|template| {
                let start = format!("{}-{}-", template["metadata"]["name"].as_str()?, id.name);
                other.name.strip_prefix(&start)?.parse().ok()
            })
        };
        // Some operators find their claims by a label, and own none.
        let mut labels = data.metadata["labels"].as_object().into_iter().flatten();
        let is_labelled = id.is_custom() && is_near && labels.any(|(_, value)| *value == *id.name);

        if is_near && self.is_stateful_set() && ordinal().is_some_and(|it| self.drops_ordinal(it)) {
            Some(format!("{other}, by the retention policy of {id}"))
        } else if self.asks_for_less() && other.is_precious() && (is_owner || is_labelled) {
            Some(format!("{other}, if its operator drops it now that {id} asks for less"))
        } else if !self.is_deletion() {
            None
        } else if is_owner && other.is_precious() {
            Some(format!("{other}, which {id} owns"))
        } else if is_owner {
            let name = finalizers(&data.metadata).next()?;
            Some(format!("whatever the finalizer {name} deletes of {other}, which {id} owns"))
        } else if is_labelled {
            Some(format!("{other}, if the operator of {id} takes it for its own by its label"))
        } else {
            (is_claim && id.kind == "Namespace" && other.namespace.as_ref() == Some(&id.name))
                .then(|| other.to_string())
        }
    }
}

/// `data_objects` are those of the cluster, or why they could not all be listed.
pub fn of(impacts: &[Impact], data_objects: &Result<Vec<DataObject>, String>) -> Vec<Loss> {
    let mut losses = Vec::new();
    for impact in impacts {
        let mut all = impact.own_losses();
        match data_objects {
            _ if !impact.reaches_others() => {}
            Ok(data_objects) => {
                all.extend(data_objects.iter().filter_map(|data| impact.takes(data)))
            }
            Err(why) => {
                all.push(format!("whatever depends on {}, which is unknown: {why}", impact.id))
            }
        }
        losses.extend(all.into_iter().map(|what| Loss { by: impact.id.clone(), what }));
    }
    losses
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(api_version: &str, kind: &str, spec: Value) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "db", "uid": "db"}, "spec": spec})
    }

    fn claim(name: &str, owner: &str) -> DataObject {
        let body = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}});
        DataObject {
            id: ObjectId::of(&body, "ns"),
            metadata: json!({}),
            owners: [owner.to_owned()].into(),
        }
    }

    fn lost(live: &Value, next: &Value, data_objects: Result<Vec<DataObject>, String>) -> String {
        let impact =
            Impact { id: ObjectId::of(live, "ns"), live: live.clone(), next: next.clone() };
        let losses = of(&[impact], &data_objects).into_iter().map(|loss| loss.what);
        Vec::from_iter(losses)
            .join("; ")
            .replace(" in ns", "")
            .replace("PersistentVolumeClaim/", "")
    }

    #[test]
    fn a_deletion_takes_what_it_owns_and_what_is_unknown() {
        let mut database = object("db.test/v1", "Database", json!({}));
        let gone = |object: &Value, data_objects| lost(object, &Value::Null, data_objects);
        assert_eq!(
            gone(&database, Ok(vec![claim("a", "db"), claim("b", "other")])),
            "a, which Database/db owns"
        );
        assert_eq!(gone(&database, Ok(vec![claim("b", "other")])), "");
        assert!(gone(&database, Err("503".into())).ends_with("which is unknown: 503"));
        let labelled =
            || DataObject { metadata: json!({"labels": {"cluster": "db"}}), ..claim("c", "") };
        assert!(gone(&database, Ok(vec![labelled()])).starts_with("c, if the operator"));
        assert_eq!(gone(&object("v1", "Service", json!({})), Ok(vec![labelled()])), "");

        database["metadata"]["finalizers"] = json!(["foregroundDeletion", "db.test/drop"]);
        assert_eq!(
            gone(&database, Ok(vec![])),
            "whatever the finalizer db.test/drop of Database/db deletes"
        );
    }

    #[test]
    fn a_stateful_set_takes_claims_only_as_its_policy_says() {
        let set = |replicas: u64, start: u64, when: &str| {
            let spec = json!({
                "replicas": replicas, "ordinals": {"start": start},
                "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
                "persistentVolumeClaimRetentionPolicy": {when: "Delete"},
            });
            object("apps/v1", "StatefulSet", spec)
        };
        let taken = |live: Value, next: Value| {
            let claims = ["data-db-0", "data-db-1", "data-db-x-1"].map(|name| claim(name, ""));
            lost(&live, &next, Ok(claims.into()))
                .replace(", by the retention policy of StatefulSet/db", "")
        };
        assert_eq!(taken(set(2, 0, "whenDeleted"), Value::Null), "data-db-0; data-db-1");
        assert_eq!(taken(set(2, 0, "whenScaled"), Value::Null), "");
        assert_eq!(taken(set(2, 0, "whenDeleted"), set(1, 0, "whenScaled")), "data-db-1");
        assert_eq!(taken(set(2, 0, "whenScaled"), set(2, 1, "whenScaled")), "data-db-0");
        assert_eq!(taken(set(2, 0, "whenScaled"), set(1, 0, "whenDeleted")), "");
        assert_eq!(taken(set(2, 0, "whenScaled"), set(3, 0, "whenScaled")), "");
    }

    #[test]
    fn only_a_custom_resource_that_asks_for_less_puts_its_claims_at_stake() {
        let spec = json!({"instances": 3, "image": "a", "pools": [{"name": "hot"}, {"name": "cold"}], "storageClass": "a"});
        let is_asked = |key: &str, value: Value| {
            let mut next = spec.clone();
            next[key] = value;
            let [live, next] = [spec.clone(), next].map(|it| object("db.test/v1", "Database", it));
            !lost(&live, &next, Ok(vec![claim("a", "db")])).is_empty()
        };
        assert!(is_asked("instances", json!(2)) && is_asked("storageClass", json!("b")));
        assert!(is_asked("pools", json!([{"name": "hot"}, {"name": "warm"}])));
        assert!(!is_asked("instances", json!(4)) && !is_asked("image", json!("b")));
        assert!(!is_asked("pools", json!([{"name": "cold"}, {"name": "hot"}])));
    }

    #[test]
    fn a_released_volume_goes_with_a_new_reclaim_policy() {
        let volume = |policy| {
            object("v1", "PersistentVolume", json!({"persistentVolumeReclaimPolicy": policy}))
        };
        let mut live = volume("Retain");
        assert_eq!(lost(&live, &volume("Delete"), Ok(vec![])), "");
        live["status"]["phase"] = json!("Released");
        assert!(lost(&live, &volume("Delete"), Ok(vec![])).contains("reclaim policy"));
    }
}
