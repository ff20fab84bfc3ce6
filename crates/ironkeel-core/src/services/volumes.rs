//! Local volumes. Controllers make and delete the PersistentVolumes, and each node their folders.
//!
//! A node may only read volumes. It says what it has done in an annotation of its own Node.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::base::json::items;

pub const CLASS: &str = "ironkeel-local";
pub const PROVISIONER: &str = "ironkeel/local";
/// The label of a volume that names its node.
pub const NODE_LABEL: &str = "ironkeel/node";
/// The annotation of a volume whose folder is yet to be made. After that, a folder that is gone is
/// not made again, so no application starts on an empty one as if nothing had happened.
pub const NEW: &str = "ironkeel/new";
/// The annotation of a Node that holds its [`Done`].
pub const DONE: &str = "ironkeel/volumes";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

/// What a volume asks of its node.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Duty {
    Make,
    Keep,
    Erase,
}

/// The duties that a node has done, by volume, until a controller has acted on them.
pub type Done = BTreeMap<String, Duty>;

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: String,
    pub uid: String,
    /// As `NAMESPACE/NAME`.
    pub claim: String,
    pub node: String,
    pub path: String,
    pub duty: Duty,
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

impl Volume {
    /// `None` unless this provisioner made the PersistentVolume.
    pub fn read(volume: &Value) -> Option<Self> {
        let (meta, spec) = (&volume["metadata"], &volume["spec"]);
        let duty = match volume["status"]["phase"].as_str() {
            Some("Released") if spec["persistentVolumeReclaimPolicy"] == "Delete" => Duty::Erase,
            _ if meta["annotations"][NEW].is_string() => Duty::Make,
            _ => Duty::Keep,
        };
        (meta["annotations"][PROVISIONED_BY] == PROVISIONER).then(|| Self {
            name: text(&meta["name"]),
            uid: text(&meta["uid"]),
            claim: format!(
                "{}/{}",
                text(&spec["claimRef"]["namespace"]),
                text(&spec["claimRef"]["name"])
            ),
            node: text(&meta["labels"][NODE_LABEL]),
            path: text(&spec["local"]["path"]),
            duty,
        })
    }

    /// Whether its path is one that a node may touch: its own name, right inside `folder`.
    pub fn is_in(&self, folder: &str) -> bool {
        let is_uid =
            |it: &str| it.len() == 36 && it.bytes().all(|it| it.is_ascii_hexdigit() || it == b'-');
        self.name.strip_prefix("pvc-").is_some_and(is_uid)
            && self.path == format!("{folder}/{}", self.name)
    }
}

/// Whether Kubernetes has handed this PersistentVolumeClaim to this provisioner.
pub fn is_awaited(claim: &Value) -> bool {
    let meta = &claim["metadata"];
    meta["annotations"]["volume.kubernetes.io/storage-provisioner"] == PROVISIONER
        && meta["deletionTimestamp"].is_null()
        && text(&claim["spec"]["volumeName"]).is_empty()
}

/// Why no folder can be what this claim of this StorageClass asks for.
pub fn refusal(claim: &Value, class: &Value) -> Option<String> {
    let spec = &claim["spec"];
    let shared =
        items(&spec["accessModes"]).filter_map(Value::as_str).find(|it| it.ends_with("Many"));
    Some(match shared {
        Some(mode) => format!("it asks for {mode}, and a local volume is on one node"),
        None if spec["volumeMode"] == "Block" => {
            "it asks for a block device, and a local volume is a directory".to_owned()
        }
        None if !spec["dataSourceRef"].is_null() => {
            "it has a data source, and a local volume starts empty".to_owned()
        }
        None if !spec["selector"].is_null() => {
            "it has a selector, which only a volume that exists can match".to_owned()
        }
        None if class["volumeBindingMode"] != "WaitForFirstConsumer" => {
            "its class lacks `volumeBindingMode: WaitForFirstConsumer`, so no node is chosen for it"
                .to_owned()
        }
        None => return None,
    })
}

/// The PersistentVolume for a claim, once the scheduler has chosen a node. Its name and its path
/// come from the uid that the API gave the claim, and from nothing that a user wrote.
pub fn provide(claim: &Value, class: &Value, folder: &str) -> Option<Value> {
    let (meta, spec) = (&claim["metadata"], &claim["spec"]);
    let node = meta["annotations"]["volume.kubernetes.io/selected-node"].as_str()?;
    let name = format!("pvc-{}", meta["uid"].as_str()?);
    let on_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
    (class["provisioner"] == PROVISIONER).then(|| json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name, "labels": {NODE_LABEL: node}, "annotations": {PROVISIONED_BY: PROVISIONER, NEW: "true"}},
        "spec": {
            "storageClassName": spec["storageClassName"],
            "capacity": {"storage": spec["resources"]["requests"]["storage"]},
            "accessModes": spec["accessModes"],
            "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
            "claimRef": {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]},
            "local": {"path": format!("{folder}/{name}")},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}},
        },
    }))
}

#[test]
fn data_goes_only_with_its_claim_and_only_inside_the_folder() {
    let uid = "0a1b2c3d-0000-4000-8000-000000000000";
    let claim = json!({"metadata": {"name": "../x", "uid": uid, "annotations": {"volume.kubernetes.io/selected-node": "w1"}}});
    let made = |policy: &str, phase: &str| {
        let mut volume =
            provide(&claim, &json!({"provisioner": PROVISIONER, "reclaimPolicy": policy}), "/v")
                .unwrap();
        volume["status"] = json!({"phase": phase});
        Volume::read(&volume).unwrap()
    };
    let duties = [("Delete", "Bound"), ("Retain", "Released"), ("Delete", "Released")]
        .map(|(policy, phase)| made(policy, phase).duty);
    assert_eq!(duties, [Duty::Make, Duty::Make, Duty::Erase]);
    let volume = made("Delete", "Bound");
    assert!(volume.path == format!("/v/pvc-{uid}") && volume.is_in("/v") && !volume.is_in("/w"));
    assert!(!Volume { name: "..".to_owned(), path: "/v/..".to_owned(), ..volume }.is_in("/v"));
    assert_eq!(provide(&claim, &json!({"provisioner": "another"}), "/v"), None);
}
