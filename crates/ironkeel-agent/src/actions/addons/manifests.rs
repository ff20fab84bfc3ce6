//! Server-side apply of an add-on's objects. A dry run of the same request is its preview.

use std::collections::BTreeSet;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use ironkeel_core::base::json::overlaid;
use ironkeel_core::plan::addons::loss::Impact;
use ironkeel_core::plan::addons::{
    AddonError, Change, LoadedAddon, MARK, Object, ObjectId, Preview, Retry, difference,
};

use serde_json::{Value, json};

use super::{AT_ONCE, ObjectClient, data_objects};
use crate::clients::kubernetes::{ApiError, Refusal};

/// An object as it is sent.
struct Ready {
    id: ObjectId,
    path: String,
    body: Value,
    live: Value,
    is_own: bool,
}

fn failure(object: &Object, id: &ObjectId, why: String, retry: Retry) -> AddonError {
    AddonError { place: format!("{}, {id}", object.origin), why, retry }
}

fn refused(object: &Object, id: &ObjectId, error: &ApiError) -> AddonError {
    let retry = match error.kind() {
        Some(Refusal::Invalid | Refusal::QuotaExceeded | Refusal::AddressTaken(_)) => Retry::Never,
        Some(Refusal::InternalError | Refusal::NamespaceTerminating) => Retry::UntilTimeout,
        Some(Refusal::NotFound | Refusal::Conflict | Refusal::Other) | None => Retry::Briefly,
    };
    failure(object, id, error.to_string(), retry)
}

async fn prepare(
    cluster: &ObjectClient,
    order: &LoadedAddon,
    object: &Object,
) -> Result<Ready, AddonError> {
    let written = ObjectId::of(&object.body, &order.namespace);
    let refused = |error: ApiError| refused(object, &written, &error);
    let Some((id, path)) = cluster.resolve(&written).await.map_err(refused)? else {
        let why = format!("the cluster has no kind {} in {}", written.kind, written.api_version);
        return Err(failure(object, &written, why, Retry::Briefly));
    };
    let (live, mut body) = (cluster.api.object(&path).await.map_err(refused)?, object.body.clone());
    let is_own = live.is_null() || live["metadata"]["annotations"][MARK].is_string();
    let meta = &mut body["metadata"];
    if !(meta["annotations"].is_object() || meta["annotations"].is_null()) {
        let why = "its annotations are not a map".to_owned();
        return Err(failure(object, &written, why, Retry::Never));
    }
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
}

/// What applying one object would change. One that must wait may be waiting for another of them.
async fn compare(
    cluster: &ObjectClient,
    order: &LoadedAddon,
    listed: &BTreeSet<ObjectId>,
    object: &Object,
) -> Result<(Option<Change>, Option<Impact>), AddonError> {
    let Ready { id, path, body, live, is_own } = match prepare(cluster, order, object).await {
        Ok(ready) => ready,
        Err(failure) if failure.retry != Retry::Never => {
            return Ok((Some(Change::making(ObjectId::of(&object.body, &order.namespace))), None));
        }
        Err(failure) => return Err(failure),
    };
    let tried = cluster.api.try_apply(&path, &body).await;
    let (diff, next) = match tried.map_err(|error| refused(object, &id, &error)) {
        Ok(next) => (difference::of(&id, &live, &next), next),
        Err(failure) if failure.retry == Retry::Never => return Err(failure),
        Err(_) if live.is_null() => return Ok((Some(Change::making(id)), None)),
        Err(_) => (Some(format!("{id}: the API cannot try it yet\n")), overlaid(&live, &body)),
    };
    let unlisted =
        (is_own && !listed.contains(&id)).then(|| format!("{id} is not in the inventory\n"));
    let change = diff.or(unlisted).map(|diff| Change { id: id.clone(), diff, deletes: false });
    let is_hit = change.is_some() && !live.is_null();
    Ok((change, is_hit.then_some(Impact { id, live, next })))
}

pub async fn preview(
    cluster: &ObjectClient,
    order: &LoadedAddon,
) -> Result<Result<Preview, AddonError>> {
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
            Err(failure) => return Ok(Err(failure)),
        }
    }
    let reason = if listed.is_empty() { "new" } else { "changed" };
    Ok(Ok(Preview {
        reason: (!changes.is_empty()).then(|| reason.to_owned()),
        changes,
        losses: data_objects::losses(cluster, &impacts).await,
        partial: None,
    }))
}

/// What deleting those of `ids` that Ironkeel made for the add-on `name` would do.
pub async fn preview_removal(
    cluster: &ObjectClient,
    name: &str,
    ids: &[ObjectId],
) -> Result<Preview> {
    let mut impacts = Vec::new();
    for id in ids {
        let doomed = cluster.deletion(id).await?;
        impacts.extend(doomed.filter(|it| it.live["metadata"]["annotations"][MARK] == name));
    }
    Ok(Preview {
        changes: impacts.iter().map(|it| Change::deleting(it.id.clone())).collect(),
        losses: data_objects::losses(cluster, &impacts).await,
        ..Preview::default()
    })
}

/// An object that must wait does not keep the rest back, since it may be waiting for one of them.
pub async fn apply(cluster: &ObjectClient, order: &LoadedAddon) -> Result<Option<AddonError>> {
    let (mut inventory, mut failures) = (cluster.inventory(&order.name).await?, Vec::new());
    for wave in BTreeSet::from_iter(order.ids().map(|id| id.wave())) {
        let mut due = Vec::new();
        for object in order.objects().iter().filter(|it| ObjectId::of(&it.body, "").wave() == wave)
        {
            match prepare(cluster, order, object).await {
                Ok(ready) => due.push((object, ready)),
                Err(failure) => failures.push(failure),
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
            failures.extend(applied.err().map(|error| refused(object, &id, &error)));
        }
        if failures.iter().any(|failure| failure.retry == Retry::Never) {
            break;
        }
        cluster.forget_kinds().await;
    }
    Ok(failures.into_iter().min_by_key(|failure| failure.retry))
}
