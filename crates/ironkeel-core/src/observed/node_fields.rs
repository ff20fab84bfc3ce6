//! The fields of a Node that Ironkeel edits, and the rules for sharing them with other writers.

use std::collections::BTreeMap;

use serde_json::json;

use super::kube::NodeView;
use super::pods::Cordon;
use crate::model::{LabelsAndTaints, Taint};
use crate::services::network::labels::NetworkLabels;
use crate::state::record::ManualNodeSettings;

/// Lists the labels and taints that Ironkeel set, and so may take away.
const SHAPE_ANNOTATION: &str = "ironkeel/shape";
/// Marks a cordon as Ironkeel's, so that a later run can undo it and never undoes a person's.
const CORDON_ANNOTATION: &str = "ironkeel/cordon";

/// The fields of a Node that Ironkeel edits. The agent writes back only what has changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFields {
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

/// A Node has at most one taint for each key and effect.
fn collide(one: &Taint, other: &Taint) -> bool {
    (&one.key, &one.effect) == (&other.key, &other.effect)
}

impl NodeFields {
    pub fn cordon(&self) -> Option<Cordon> {
        let reason = self.annotations.get(CORDON_ANNOTATION);
        let ours = reason.and_then(|reason| serde_json::from_value(json!(reason)).ok());
        self.unschedulable.then(|| ours.unwrap_or(Cordon::Foreign))
    }

    /// Cordons or uncordons the Node. A foreign cordon stays as it is.
    pub fn set_cordon(&mut self, wanted: Option<Cordon>) {
        if self.cordon() == Some(Cordon::Foreign) {
            return;
        }
        self.unschedulable = wanted.is_some();
        self.annotate(CORDON_ANNOTATION, json!(wanted).as_str().map(str::to_owned));
    }

    /// Sets an annotation, or removes it.
    pub fn annotate(&mut self, key: &str, value: Option<String>) {
        self.annotations.remove(key);
        self.annotations.extend(value.map(|value| (key.to_owned(), value)));
    }

    /// All labels and taints, whoever set them.
    pub fn shape(&self) -> LabelsAndTaints {
        let taints = self.taints.iter().cloned().collect();
        LabelsAndTaints { labels: self.labels.clone(), taints }
    }

    /// The labels and taints that Ironkeel set.
    pub fn owned(&self) -> LabelsAndTaints {
        let listed = self.annotations.get(SHAPE_ANNOTATION);
        listed.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// Replaces Ironkeel's labels and taints, and leaves those of others alone.
    pub fn set_shape(&mut self, wanted: &LabelsAndTaints) {
        let owned = self.owned();
        self.labels.retain(|key, _| !owned.labels.contains_key(key));
        self.labels.extend(wanted.labels.clone());
        let ours = || owned.taints.iter().chain(&wanted.taints);
        self.taints.retain(|found| !ours().any(|taint| collide(taint, found)));
        self.taints.extend(wanted.taints.iter().cloned());
        self.annotate(SHAPE_ANNOTATION, Some(json!(wanted).to_string()));
    }

    /// Adds what the Node lacks of the settings that people had made on its predecessor.
    pub fn add_manual(&mut self, manual: &ManualNodeSettings) {
        for (key, value) in &manual.shape.labels {
            self.labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
        for taint in &manual.shape.taints {
            if !self.taints.iter().any(|found| collide(found, taint)) {
                self.taints.push(taint.clone());
            }
        }
        self.unschedulable |= manual.cordoned;
    }
}

impl ManualNodeSettings {
    /// What people have set on a Node: all but what Ironkeel, the kubelet and the node controller set.
    pub fn of(view: &NodeView) -> Self {
        let is_automatic = |key: &str| {
            ["kubernetes.io/hostname", "kubernetes.io/arch", "kubernetes.io/os"]
                .contains(&key.trim_start_matches("beta."))
        };
        let mut shape = view.shape.clone();
        NetworkLabels::default().write(&mut shape.labels);
        shape.labels.retain(|key, _| !is_automatic(key) && !view.owned.labels.contains_key(key));
        shape.taints.retain(|taint| {
            !taint.key.starts_with("node.kubernetes.io/") && !view.owned.taints.contains(taint)
        });
        Self { shape, cordoned: matches!(view.cordon, Some(Cordon::Foreign | Cordon::Drain)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shape_replaces_only_what_ironkeel_put_there() {
        let taint = |key: &str| Taint {
            key: key.to_owned(),
            value: String::new(),
            effect: "NoSchedule".to_owned(),
        };
        let shape = |key: &str| LabelsAndTaints {
            labels: [(key.to_owned(), "1".to_owned())].into(),
            taints: [taint(key)].into(),
        };
        let mut node = NodeFields::default();
        node.add_manual(&ManualNodeSettings { shape: shape("theirs"), cordoned: false });
        node.set_shape(&shape("old"));
        assert_eq!(node.owned(), shape("old"));

        node.set_shape(&shape("new"));
        assert_eq!(Vec::from_iter(node.labels.keys()), ["new", "theirs"]);
        assert_eq!(node.taints, [taint("theirs"), taint("new")]);
    }

    #[test]
    fn a_persons_cordon_is_never_taken_over_or_undone() {
        let mut node = NodeFields::default();
        node.set_cordon(Some(Cordon::Change));
        assert_eq!(node.annotations[CORDON_ANNOTATION], "change");
        assert_eq!(node.cordon(), Some(Cordon::Change));
        node.set_cordon(None);
        assert_eq!(node, NodeFields::default());
        node.unschedulable = true;
        for wanted in [Some(Cordon::Change), None] {
            node.set_cordon(wanted);
            assert_eq!(node.cordon(), Some(Cordon::Foreign));
        }
    }
}
