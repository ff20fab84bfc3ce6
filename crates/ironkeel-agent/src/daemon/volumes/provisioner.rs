//! On controllers: gives claims their PersistentVolumes, and deletes those whose folders are erased.
//!
//! A volume's name follows from its claim, so all controllers may act at once.

use anyhow::Result;
use ironkeel_core::services::volumes::{
    self, DONE, Done, Duty, NEW, NODE_LABEL, PROVISIONER, Volume,
};
use k8s_openapi::api::core::v1::{Event, Node, PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use serde_json::{Value, json};
use tokio::sync::watch::Sender;

use super::{SUBJECT, volume};
use crate::clients::kubernetes::{Api, Watched, event};
use crate::daemon::{Service, admin};

pub async fn run(service: &Service) {
    if let Some(settings) =
        service.settings.volumes.as_ref().filter(|_| service.settings.is_controller)
    {
        admin::in_sessions(admin::log(SUBJECT), async |api| follow(api, &settings.folder).await)
            .await;
    }
}

fn awaited(claim: &PersistentVolumeClaim) -> Option<Value> {
    serde_json::to_value(claim).ok().filter(volumes::is_awaited)
}

fn done(node: &Node) -> Done {
    node.annotations().get(DONE).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default()
}

async fn follow(api: &Api, folder: &str) {
    let claims = Sender::<Watched<Option<Value>>>::default();
    let (held, nodes) =
        (Sender::<Watched<Option<Volume>>>::default(), Sender::<Watched<Done>>::default());
    let mut readers = (claims.subscribe(), held.subscribe(), nodes.subscribe());
    let changed = async || {
        tokio::select! {
            _ = readers.0.changed() => {}
            _ = readers.1.changed() => {}
            _ = readers.2.changed() => {}
        }
    };
    let step = async || {
        let is_done = |it: &&Volume| {
            nodes.borrow().objects.as_ref().and_then(|all| all.get(&it.node)?.get(&it.name))
                == Some(&it.duty)
        };
        let finished = Vec::from_iter(held.borrow().values().flatten().filter(is_done).cloned());
        let waiting = Vec::from_iter(claims.borrow().values().flatten().cloned());
        // One that fails holds up no other.
        let mut outcome = Ok(());
        for claim in &waiting {
            outcome = provide(api, claim, folder).await.and(outcome);
        }
        for volume in &finished {
            outcome = finish(api, volume).await.and(outcome);
        }
        outcome
    };
    tokio::join!(
        api.watch("", awaited, &claims),
        api.watch_labelled("", NODE_LABEL, volume, &held),
        api.watch("", done, &nodes),
        admin::reconcile(admin::log(SUBJECT), changed, step),
    );
}

async fn provide(api: &Api, claim: &Value, folder: &str) -> Result<()> {
    let class = claim["spec"]["storageClassName"].as_str().unwrap_or_default();
    let class = api.object(&format!("/apis/storage.k8s.io/v1/storageclasses/{class}")).await?;
    if class["provisioner"] != PROVISIONER {
        return Ok(());
    } else if let Some(why) = volumes::refusal(claim, &class) {
        let meta = &claim["metadata"];
        let mut event = event("PersistentVolumeClaim", meta, "Warning", "ProvisioningFailed", &why);
        event["metadata"] = json!({"name": meta["uid"]});
        api.within::<Event>(meta["namespace"].as_str().unwrap_or_default())
            .create_once(&event)
            .await?;
    } else if let Some(volume) = volumes::provide(claim, &class, folder) {
        api.all::<PersistentVolume>().create_once(&volume).await?;
    }
    Ok(())
}

async fn finish(api: &Api, volume: &Volume) -> Result<()> {
    let all = api.all::<PersistentVolume>();
    match volume.duty {
        Duty::Make => {
            _ = all
                .merge_if_current(&volume.name, &json!({"metadata": {"annotations": {NEW: null}}}))
                .await?
        }
        Duty::Erase => {
            let only_that = Preconditions { uid: Some(volume.uid.clone()), resource_version: None };
            all.delete(&volume.name, &DeleteParams::default().preconditions(only_that)).await?;
        }
        Duty::Keep => {}
    }
    Ok(())
}
