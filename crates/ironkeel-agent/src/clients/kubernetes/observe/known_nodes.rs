//! Keeps the views of a large cluster's Nodes between rounds, and reads again only those that changed.

use std::collections::BTreeMap;

use ironkeel_core::observed::kube::NodeView;
use k8s_openapi::api::core::v1::Node;
use kube::api::ListParams;
use kube::{Resource, ResourceExt};
use serde::Deserialize;

use crate::clients::kubernetes::{Api, ApiError, views};

/// So few are listed sooner than they are compared.
const FEW: usize = 50;
/// Reading one by itself costs about as much as listing this many.
const ONE_BY_ITSELF: usize = 10;

/// The `uid` and the `resourceVersion` of an object.
type Revision = (String, String);

#[derive(Default)]
pub struct KnownNodes(BTreeMap<String, (Revision, NodeView)>);

#[derive(Clone, Deserialize)]
struct Listed {
    metadata: Metadata,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
}

fn entry(node: Node) -> (String, (Revision, NodeView)) {
    let revision = (node.uid().unwrap_or_default(), node.resource_version().unwrap_or_default());
    (node.name_any(), (revision, views::node(&node)))
}

impl KnownNodes {
    /// As current as a whole list, since each round asks the API for every Node's revision.
    pub async fn views(&mut self, api: &Api) -> Result<BTreeMap<String, NodeView>, ApiError> {
        if self.0.len() <= FEW || !self.catch_up(api).await? {
            let all = api.all().list(ListParams::default(), |node| Some(entry(node))).await?;
            self.0 = all.into_iter().collect();
        }
        Ok(self.0.iter().map(|(name, (_, view))| (name.clone(), view.clone())).collect())
    }

    /// False if too many have changed.
    async fn catch_up(&mut self, api: &Api) -> Result<bool, ApiError> {
        let revision = |Listed { metadata: it }| Some((it.name, (it.uid, it.resource_version)));
        let listed =
            api.metadata(Node::url_path(&(), None)).list(ListParams::default(), revision).await?;
        let changed = self.forget_all_but(listed.into_iter().collect());
        if changed.len() * ONE_BY_ITSELF > self.0.len() {
            return Ok(false);
        }
        for name in changed {
            self.0.extend(api.all().get(&name).await?.map(entry));
        }
        Ok(true)
    }

    /// Gives the names that are then missing.
    fn forget_all_but(&mut self, current: BTreeMap<String, Revision>) -> Vec<String> {
        self.0.retain(|name, (revision, _)| current.get(name) == Some(revision));
        current.into_keys().filter(|name| !self.0.contains_key(name)).collect()
    }
}

#[test]
fn a_node_that_is_new_changed_or_made_again_is_read_and_one_that_is_gone_is_forgotten() {
    let of = |(name, uid, version): (&str, &str, &str)| (name.into(), (uid.into(), version.into()));
    let before =
        [("same", "a", "1"), ("changed", "b", "2"), ("again", "c", "3"), ("gone", "d", "4")];
    let mut known =
        KnownNodes(before.map(of).map(|(name, it)| (name, (it, NodeView::default()))).into());
    let now = [("same", "a", "1"), ("changed", "b", "5"), ("again", "e", "3"), ("new", "f", "6")];
    assert_eq!(known.forget_all_but(now.map(of).into()), ["again", "changed", "new"]);
    assert!(known.0.keys().eq(["same"]));
}
