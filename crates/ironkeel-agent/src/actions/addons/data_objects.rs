//! Finds the objects that hold data, and who owns them, to tell what a step would take along.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use ironkeel_core::base::json::items;
use ironkeel_core::plan::addons::ObjectId;
use ironkeel_core::plan::addons::loss::{self, DataObject, Impact, Loss};
use kube::api::ListParams;
use serde_json::Value;

use super::{AT_ONCE, ObjectClient};

const DEFINITIONS: [&str; 3] =
    ["apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions"];
const BUILT_IN: [[&str; 3]; 3] = [
    ["v1", "PersistentVolumeClaim", "persistentvolumeclaims"],
    ["v1", "PersistentVolume", "persistentvolumes"],
    ["v1", "Namespace", "namespaces"],
];

/// A version, a kind and its plural.
type Kind = [String; 3];

pub async fn losses(cluster: &ObjectClient, impacts: &[Impact]) -> Vec<Loss> {
    let reaching = Vec::from_iter(impacts.iter().filter(|impact| impact.reaches_others()));
    // An object in a namespace owns nothing outside it.
    let namespaces = reaching.iter().map(|impact| impact.id.namespace.clone()).collect();
    let data = if reaching.is_empty() { Ok(Vec::new()) } else { all(cluster, namespaces).await };
    loss::of(impacts, &data.map_err(|error| format!("{error:#}")))
}

fn data_object([api_version, kind, _]: &Kind, object: &Value) -> Option<DataObject> {
    let metadata = &object["metadata"];
    let id = ObjectId {
        api_version: api_version.clone(),
        kind: kind.clone(),
        namespace: metadata["namespace"].as_str().map(str::to_owned),
        name: metadata["name"].as_str()?.to_owned(),
    };
    let counts = id.is_precious() || loss::finalizers(metadata).next().is_some();
    (counts && metadata["deletionTimestamp"].is_null()).then(|| DataObject {
        id,
        metadata: metadata.clone(),
        owners: BTreeSet::new(),
    })
}

/// The kind that a CustomResourceDefinition adds, in the stored version if that is served.
fn defined_kind(definition: &Value) -> Option<Kind> {
    let spec = &definition["spec"];
    let served = items(&spec["versions"]).filter(|version| version["served"] == true);
    let version = served.max_by_key(|version| version["storage"] == true)?["name"].as_str()?;
    Some([
        format!("{}/{version}", spec["group"].as_str()?),
        spec["names"]["kind"].as_str()?.to_owned(),
        spec["names"]["plural"].as_str()?.to_owned(),
    ])
}

async fn list<T>(
    cluster: &ObjectClient,
    kind: &Kind,
    read: impl Fn(&Value) -> Option<T>,
) -> Result<Vec<T>> {
    let [api_version, _, plural] = kind;
    let objects = cluster.api.collection(format!("{}/{plural}", ObjectClient::root(api_version)));
    objects
        .list(ListParams::default(), |object| read(&object))
        .await
        .with_context(|| format!("cannot list {plural}"))
}

/// In these namespaces, or else in the whole cluster.
async fn all(
    cluster: &ObjectClient,
    namespaces: Option<BTreeSet<String>>,
) -> Result<Vec<DataObject>> {
    let own = DEFINITIONS.map(str::to_owned);
    let (definitions, custom): (Vec<_>, Vec<_>) =
        list(cluster, &own, |it| Some((data_object(&own, it), defined_kind(it))))
            .await?
            .into_iter()
            .unzip();
    let kinds = BUILT_IN.map(|kind| kind.map(str::to_owned)).into_iter();
    let kinds = Vec::from_iter(kinds.chain(custom.into_iter().flatten()));
    let of_kind =
        |kind: Kind| async move { list(cluster, &kind, |it| data_object(&kind, it)).await };
    let mut data: Vec<DataObject> =
        stream::iter(kinds).map(of_kind).buffered(AT_ONCE).try_concat().await?;
    data.extend(definitions.into_iter().flatten());
    if let Some(namespaces) = namespaces {
        data.retain(|it| it.id.namespace.as_ref().is_some_and(|name| namespaces.contains(name)));
    }
    let mut known = BTreeMap::new();
    for object in &mut data {
        object.owners = owners(cluster, &object.metadata, &mut known).await?;
    }
    Ok(data)
}

/// Follows owner references upwards. `known` keeps the metadata of each owner by its uid.
async fn owners(
    cluster: &ObjectClient,
    metadata: &Value,
    known: &mut BTreeMap<String, Value>,
) -> Result<BTreeSet<String>> {
    let (mut uids, mut due) = (BTreeSet::new(), vec![metadata.clone()]);
    while let Some(dependent) = due.pop() {
        for owner in items(&dependent["ownerReferences"]) {
            let text = |key: &str| owner[key].as_str().unwrap_or_default().to_owned();
            if !uids.insert(text("uid")) {
                continue;
            }
            if let Entry::Vacant(place) = known.entry(text("uid")) {
                let id = ObjectId {
                    api_version: text("apiVersion"),
                    kind: text("kind"),
                    namespace: dependent["namespace"].as_str().map(str::to_owned),
                    name: text("name"),
                };
                let found = cluster.get(&id).await.with_context(|| format!("cannot read {id}"))?;
                place.insert(found["metadata"].clone());
            }
            due.extend(known.get(&text("uid")).cloned());
        }
    }
    Ok(uids)
}
