//! A controller's part in add-ons: previews, applies, health and pruning.

mod chart_preview;
mod data_objects;
mod helm;
mod manifests;
mod objects;
mod release;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use ironkeel_core::model::artifact::Release;
use ironkeel_core::model::rollout::ObjectCondition;

use ironkeel_core::plan::addons::removal::Removal;
use ironkeel_core::plan::addons::{
    AddonError, Content, Inventory, LoadedAddon, ObjectId, Preview, health,
};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::ListParams;

use crate::clients::kubernetes::views;

use crate::os::caller;
pub use helm::unblock;
pub use objects::ObjectClient;

const AT_ONCE: usize = 8;

pub async fn preview(order: &LoadedAddon) -> Result<Result<Preview, AddonError>> {
    let cluster = ObjectClient::new()?;
    let mut preview = match &order.content {
        Content::Objects(_) => manifests::preview(&cluster, order).await?,
        Content::Chart(package) => chart_preview::of(&cluster, order, package).await?,
    };
    // A Secret's annotations may copy its data, and a chart's objects may hold its secret values.
    let is_chart = matches!(order.content, Content::Chart(_));
    let changes =
        preview.iter_mut().flat_map(|it| &mut it.changes).filter(|_| caller::is_read_only());
    for change in
        changes.filter(|it| (is_chart || it.id.kind == "Secret") && it.diff.lines().count() > 1)
    {
        change.diff =
            format!("{}: it changes, and is not shown to the read-only account\n", change.id);
    }
    Ok(preview)
}

/// Fails unless the object has the condition, for its present spec.
pub async fn require_condition(wanted: &ObjectCondition) -> Result<()> {
    let ObjectCondition { api_version, kind, namespace, name, condition } = wanted.clone();
    let id = ObjectId { api_version, kind, namespace: Some(namespace), name };
    let object = ObjectClient::new()?.get(&id).await?;
    anyhow::ensure!(!object.is_null(), "there is no {id} in {}", id.api_version);
    health::lacks_condition(&object, &condition)
        .map_or(Ok(()), |why| Err(anyhow::anyhow!("{id}: {why}")))
}

pub async fn preview_removal(removal: &Removal) -> Result<Preview> {
    let (cluster, name) = (ObjectClient::new()?, &removal.name);
    match cluster.inventory(name).await?.release.filter(|it| removal.release && it.made) {
        Some(release) => chart_preview::of_uninstall(&cluster, name, &release.namespace).await,
        None => manifests::preview_removal(&cluster, name, &removal.objects).await,
    }
}

pub async fn apply(order: &LoadedAddon) -> Result<Option<AddonError>> {
    match &order.content {
        Content::Objects(_) => manifests::apply(&ObjectClient::new()?, order).await,
        Content::Chart(package) => helm::apply(order, package).await,
    }
}

pub async fn prune(removal: &Removal, helm: Release) -> Result<()> {
    let mut inventory = ObjectClient::new()?.inventory(&removal.name).await?;
    if let Some(release) = inventory.release.take_if(|_| removal.release).filter(|it| it.made) {
        helm::uninstall(helm, &removal.name, &release.namespace).await?;
    }
    let cluster = ObjectClient::new()?;
    for id in &removal.objects {
        cluster.delete_own(id, &removal.name).await?;
    }
    inventory.objects.retain(|id| !removal.objects.contains(id) && !removal.moved.contains(id));
    cluster.keep(&inventory).await
}

/// The first of its objects that is not well, and why.
pub async fn problem(name: &str) -> Result<Option<String>> {
    let cluster = &ObjectClient::new()?;
    let inventory = cluster.inventory(name).await?;
    // A node that only lacks a network may be waiting for this very add-on.
    let is_down = |node: Node| {
        let view = views::node(&node);
        view.error.filter(|_| !view.lacks_network)
    };
    let absent = cluster.api.all().list(ListParams::default(), is_down).await?.len() as u64;
    let judge = |id: ObjectId| async move {
        let object = cluster.get(&id).await?;
        // It may have deleted itself when it was done.
        let problem =
            health::problem(&object, absent).filter(|_| !(object.is_null() && id.kind == "Job"));
        anyhow::Ok(problem.map(|why| (id, object, why)))
    };
    let ids = inventory
        .objects
        .into_iter()
        .chain(inventory.release.into_iter().flat_map(|it| it.objects));
    let problems: Vec<_> = stream::iter(ids).map(judge).buffered(AT_ONCE).try_collect().await?;
    let Some((id, object, why)) = problems.into_iter().flatten().next() else { return Ok(None) };
    let labels = object["spec"]["selector"]["matchLabels"].as_object().into_iter().flatten();
    let selector = Vec::from_iter(
        labels.map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default())),
    );
    let mut pods = Vec::new();
    if let Some(namespace) = &id.namespace {
        let unwell = |pod: Pod| views::pod(&pod).error.map(|_| pod);
        let (all, params) = (cluster.api.within(namespace), ListParams::default());
        if !selector.is_empty() {
            pods = all.list(params.labels(&selector.join(",")), unwell).await?;
        } else if id.kind == "Pod" {
            pods.extend(all.get(&id.name).await?.and_then(unwell));
        }
    }
    let Some(pod) = pods.first() else { return Ok(Some(format!("{id}: {why}"))) };
    let pod = cluster.api.explain(pod).await;
    Ok(Some(format!("{id}: {why}; {}: {}", pod.name, pod.error.as_deref().unwrap_or_default())))
}

pub async fn inventories() -> Result<Vec<Inventory>> {
    ObjectClient::new()?.inventories().await
}
