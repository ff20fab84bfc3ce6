//! Writes Nodes by patches, so that fields which this build does not know are never dropped.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use ironkeel_core::model::{LabelsAndTaints, Taint};
use ironkeel_core::observed::node_fields::NodeFields;
use ironkeel_core::observed::pods::Cordon;
use ironkeel_core::services::network::labels::NetworkLabels;
use ironkeel_core::state::record::ManualNodeSettings;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Preconditions};
use serde_json::{Value, json};

use super::collection::unless;
use super::{Api, ApiError, Refusal, few_at_once, views};

const CHANGED: &str = "somebody else changed the Node at the same moment";

impl Api {
    pub async fn node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        self.all().get(name).await
    }

    /// Writes what `edit` changes. False if the Node is no longer as it was `found`.
    pub async fn edit_node(
        &self,
        found: &Node,
        edit: impl FnOnce(&mut NodeFields),
    ) -> Result<bool, ApiError> {
        self.all::<Node>().merge_if_current(&found.name_any(), &patch(found, edit)).await
    }

    pub async fn cordon(&self, name: &str, wanted: Option<Cordon>) -> Result<()> {
        let Some(node) = self.node(name).await? else { return Ok(()) };
        ensure!(self.edit_node(&node, |fields| fields.set_cordon(wanted)).await?, CHANGED);
        Ok(())
    }

    /// Sets Ironkeel's labels and taints, and makes the Node if it is absent.
    pub async fn shape_node(
        &self,
        name: &str,
        shape: &LabelsAndTaints,
        carried: Option<&ManualNodeSettings>,
    ) -> Result<()> {
        let edit = |fields: &mut NodeFields| {
            carried.inspect(|carried| fields.add_manual(carried));
            fields.set_shape(shape);
        };
        match self.node(name).await? {
            Some(node) => ensure!(self.edit_node(&node, edit).await?, CHANGED),
            None => {
                let mut node = patch(&Node::default(), edit);
                node["metadata"]["name"] = json!(name);
                self.all::<Node>().create(&node).await?;
            }
        }
        Ok(())
    }

    pub async fn label_network(&self, name: &str, labels: &NetworkLabels) -> Result<()> {
        let Some(node) = self.node(name).await? else { return Ok(()) };
        ensure!(self.edit_node(&node, |fields| labels.write(&mut fields.labels)).await?, CHANGED);
        Ok(())
    }

    /// Deletes those of a node's DaemonSet pods that are on the pod network.
    pub async fn delete_daemon_pods(&self, node: &str) -> Result<()> {
        let chosen = |pod: Pod| {
            let is_daemon = pod.owner_references().iter().any(|it| it.kind == "DaemonSet");
            let is_on_host = pod.spec.as_ref()?.host_network == Some(true);
            pod.namespace().zip(pod.metadata.name).filter(|_| is_daemon && !is_on_host)
        };
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        for (namespace, name) in self.all().list(on_node, chosen).await? {
            self.within::<Pod>(&namespace).delete(&name, &DeleteParams::default()).await?;
        }
        Ok(())
    }

    pub async fn delete_node(&self, name: &str) -> Result<()> {
        self.all::<Node>().delete(name, &DeleteParams::default()).await?;
        // If this fails, Kubernetes' garbage collector does the same.
        let _ = self.delete_orphans(name).await;
        Ok(())
    }

    /// The pods of a deleted Node would count as ready for up to a minute, and get no replacements.
    async fn delete_orphans(&self, node: &str) -> Result<Vec<Option<()>>, ApiError> {
        let owned = |pod: Pod| (!pod.owner_references().is_empty()).then_some(pod.metadata);
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let delete = async |pod: ObjectMeta| {
            // A StatefulSet gives the same name to the replacement.
            let same = Preconditions { uid: pod.uid, resource_version: None };
            let now = DeleteParams::default().grace_period(0).preconditions(same);
            let pods = self.within::<Pod>(&pod.namespace.unwrap_or_default());
            unless(&[Refusal::Conflict], pods.delete(&pod.name.unwrap_or_default(), &now).await)
        };
        few_at_once(self.all().list(on_node, owned).await?.into_iter().map(delete).collect()).await
    }
}

/// The merge patch for an edit of `found`. It names the version that was read.
fn patch(found: &Node, edit: impl FnOnce(&mut NodeFields)) -> Value {
    let old = views::node_fields(found);
    let mut new = old.clone();
    edit(&mut new);
    let mut patch = json!({"metadata": {
        "resourceVersion": found.metadata.resource_version,
        "labels": changes(&old.labels, &new.labels),
        "annotations": changes(&old.annotations, &new.annotations),
    }});
    if new.unschedulable != old.unschedulable {
        patch["spec"]["unschedulable"] = json!(new.unschedulable);
    }
    if new.taints != old.taints {
        // A taint that stays keeps the time at which it was added.
        let whole = |taint: &Taint| {
            let mut stored = found.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
            stored.find(|it| views::taint(it) == *taint).map_or(json!(taint), |it| json!(it))
        };
        patch["spec"]["taints"] = new.taints.iter().map(whole).collect();
    }
    patch
}

/// The entries that differ, with `None` for those to remove.
fn changes<'m>(
    old: &'m BTreeMap<String, String>,
    new: &'m BTreeMap<String, String>,
) -> BTreeMap<&'m String, Option<&'m String>> {
    let keys = old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key));
    keys.map(|key| (key, new.get(key))).collect()
}

#[test]
fn a_patch_holds_only_what_changed_and_keeps_the_times_of_taints() {
    let theirs =
        json!({"effect": "NoExecute", "key": "theirs", "timeAdded": "2024-01-01T00:00:00Z"});
    let node = json!({
        "metadata": {"resourceVersion": "7", "labels": {"gone": "1", "kept": "1"}},
        "spec": {"taints": [theirs]},
    });
    let ours = json!({"key": "ours", "effect": "NoSchedule"});
    let edit = |fields: &mut NodeFields| {
        fields.labels.remove("gone");
        fields.taints.push(serde_json::from_value(ours.clone()).unwrap());
    };
    assert_eq!(
        patch(&serde_json::from_value(node).unwrap(), edit),
        json!({
            "metadata": {"resourceVersion": "7", "labels": {"gone": null}, "annotations": {}},
            "spec": {"taints": [theirs, ours]},
        })
    );
}
