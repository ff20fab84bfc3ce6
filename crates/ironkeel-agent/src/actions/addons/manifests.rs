//! Server-side apply of an add-on's objects. A dry run of the same request is its preview.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use ironkeel_core::plan::addons::loss::Impact;
use ironkeel_core::plan::addons::{Change, Id, MARK, Object, Order, Preview, Snag, difference};
use reqwest::Method;
use serde_json::{Value, json};

use super::{AT_ONCE, Cluster, stakes};

/// An object as it is sent.
struct Ready {
    id: Id,
    path: String,
    body: Value,
    live: Value,
    is_own: bool,
}

fn snag(object: &Object, id: &Id, error: &anyhow::Error) -> Snag {
    Snag::of(format!("{}, {id}", object.origin), format!("{error:#}"))
}

async fn prepare(cluster: &Cluster, order: &Order, object: &Object) -> Result<Ready, Snag> {
    let written = Id::of(&object.body, &order.namespace);
    let work = async {
        let unknown = || {
            anyhow::anyhow!("the cluster has no kind {} in {}", written.kind, written.api_version)
        };
        let (id, path) = cluster.resolve(&written).await?.ok_or_else(unknown)?;
        let (live, mut body) = (cluster.api.get(&path).await?, object.body.clone());
        let is_own = live.is_null() || live["metadata"]["annotations"][MARK].is_string();
        let meta = &mut body["metadata"];
        anyhow::ensure!(
            meta["annotations"].is_object() || meta["annotations"].is_null(),
            "400: its annotations are not a map"
        );
        if is_own {
            meta["annotations"][MARK] = json!(order.name);
        }
        if let Some(fields) = meta.as_object_mut() {
            // An export from another cluster has the last three.
            fields.retain(|key, _| {
                !["namespace", "resourceVersion", "uid", "managedFields"].contains(&key.as_str())
            });
            fields.extend(
                id.namespace.iter().map(|namespace| ("namespace".to_owned(), json!(namespace))),
            );
        }
        Ok(Ready { id, path, body, live, is_own })
    };
    work.await.map_err(|error| snag(object, &written, &error))
}

/// What applying one object would change. One that must wait may be waiting for another of them.
async fn compare(
    cluster: &Cluster,
    order: &Order,
    listed: &BTreeSet<Id>,
    object: &Object,
) -> Result<(Option<Change>, Option<Impact>), Snag> {
    let Ready { id, path, body, live, is_own } = match prepare(cluster, order, object).await {
        Ok(ready) => ready,
        Err(snag) if snag.patience > 0 => {
            return Ok((Some(Change::making(Id::of(&object.body, &order.namespace))), None));
        }
        Err(snag) => return Err(snag),
    };
    let tried = cluster.api.call(Method::PATCH, &format!("{path}?dryRun=All"), Some(&body)).await;
    let (diff, next) = match tried.map_err(|error| snag(object, &id, &error)) {
        Ok(next) => (difference::of(&id, &live, &next), next),
        Err(snag) if snag.patience == 0 => return Err(snag),
        Err(_) if live.is_null() => return Ok((Some(Change::making(id)), None)),
        Err(_) => {
            (Some(format!("{id}: the API cannot try it yet\n")), difference::overlaid(&live, &body))
        }
    };
    let unlisted =
        (is_own && !listed.contains(&id)).then(|| format!("{id} is not in the inventory\n"));
    let change = diff.or(unlisted).map(|diff| Change { id: id.clone(), diff, deletes: false });
    let is_hit = change.is_some() && !live.is_null();
    Ok((change, is_hit.then_some(Impact { id, live, next })))
}

pub async fn preview(cluster: &Cluster, order: &Order) -> Result<Result<Preview, Snag>> {
    let listed = &cluster.inventory(&order.name).await?.objects;
    let each = |object: Object| async move { compare(cluster, order, listed, &object).await };
    let compared: Vec<_> =
        stream::iter(order.objects().to_vec()).map(each).buffered(AT_ONCE).collect().await;
    let (mut changes, mut impacts) = (Vec::new(), Vec::new());
    for outcome in compared {
        match outcome {
            Ok((change, impact)) => {
                changes.extend(change);
                impacts.extend(impact);
            }
            Err(snag) => return Ok(Err(snag)),
        }
    }
    let reason = if listed.is_empty() { "new" } else { "changed" };
    Ok(Ok(Preview {
        reason: (!changes.is_empty()).then(|| reason.to_owned()),
        changes,
        losses: stakes::losses(cluster, &impacts).await,
        partial: None,
    }))
}

/// What deleting those of `ids` that Ironkeel made for the add-on `name` would do.
pub async fn preview_removal(cluster: &Cluster, name: &str, ids: &[Id]) -> Result<Preview> {
    let mut impacts = Vec::new();
    for id in ids {
        let doomed = cluster.deletion(id).await?;
        impacts.extend(doomed.filter(|it| it.live["metadata"]["annotations"][MARK] == name));
    }
    Ok(Preview {
        changes: impacts.iter().map(|it| Change::deleting(it.id.clone())).collect(),
        losses: stakes::losses(cluster, &impacts).await,
        ..Preview::default()
    })
}

/// An object that must wait does not keep the rest back, since it may be waiting for one of them.
pub async fn apply(cluster: &Cluster, order: &Order) -> Result<Option<Snag>> {
    let (mut inventory, mut snags) = (cluster.inventory(&order.name).await?, Vec::new());
    for wave in BTreeSet::from_iter(order.ids().map(|id| id.wave())) {
        let mut due = Vec::new();
        for object in order.objects().iter().filter(|it| Id::of(&it.body, "").wave() == wave) {
            match prepare(cluster, order, object).await {
                Ok(ready) => due.push((object, ready)),
                Err(snag) => snags.push(snag),
            }
        }
        for (_, Ready { id, .. }) in due.iter().filter(|(_, ready)| ready.is_own) {
            // It may be there under an older version.
            inventory.objects.retain(|other| !other.is(id));
            inventory.objects.insert(id.clone());
        }
        cluster.keep(&inventory).await?;
        for (object, Ready { id, path, body, .. }) in due {
            let applied = cluster.api.apply(&path, &body).await;
            snags.extend(applied.err().map(|error| snag(object, &id, &error)));
        }
        if snags.iter().any(|snag| snag.patience == 0) {
            break;
        }
        cluster.forget_kinds().await;
    }
    Ok(snags.into_iter().min_by_key(|snag| snag.patience))
}
