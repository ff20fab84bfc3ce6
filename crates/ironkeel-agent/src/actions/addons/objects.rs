//! Objects of any kind in the API, and the add-ons' inventories.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};

use ironkeel_core::plan::addons::loss::Impact;
use ironkeel_core::plan::addons::{FORMAT, Inventory, MARK, ObjectId};
use ironkeel_core::state::stored::read_versioned;
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Preconditions};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::clients::kubernetes::{Api, ApiError, KUBE_SYSTEM};

const KEY: &str = "inventory.json";

pub struct ObjectClient {
    pub api: Api,
    /// What the API serves, by API version.
    served: Mutex<BTreeMap<String, Vec<APIResource>>>,
}

impl ObjectClient {
    pub fn new() -> Result<Self> {
        Ok(Self { api: Api::local()?, served: Mutex::default() })
    }

    /// The path of a version of the API.
    pub fn root(api_version: &str) -> String {
        format!("/{}/{api_version}", if api_version.contains('/') { "apis" } else { "api" })
    }

    /// The id without a namespace if its kind has none, and its path. `None` for an unknown kind.
    pub async fn resolve(&self, id: &ObjectId) -> Result<Option<(ObjectId, String)>, ApiError> {
        let (version, mut served) = (&id.api_version, self.served.lock().await);
        if !served.contains_key(version) {
            served.insert(version.clone(), self.api.resources(version).await?);
        }
        // A subresource has a slash in its name, and often its parent's kind.
        let resource =
            served[version].iter().find(|it| it.kind == id.kind && !it.name.contains('/'));
        Ok(resource.map(|resource| {
            let namespace = id.namespace.clone().filter(|_| resource.namespaced);
            let scope =
                namespace.as_ref().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
            let path = format!("{}{scope}/{}/{}", Self::root(version), resource.name, id.name);
            (ObjectId { namespace, ..id.clone() }, path)
        }))
    }

    /// After definitions have been applied.
    pub async fn forget_kinds(&self) {
        self.served.lock().await.clear();
    }

    /// Null if there is none.
    pub async fn get(&self, id: &ObjectId) -> Result<Value> {
        match self.resolve(id).await? {
            Some((_, path)) => Ok(self.api.object(&path).await?),
            None => Ok(Value::Null),
        }
    }

    /// Its deletion, unless it is gone or going already.
    pub async fn deletion(&self, id: &ObjectId) -> Result<Option<Impact>> {
        let Some((id, path)) = self.resolve(id).await? else { return Ok(None) };
        let live = self.api.object(&path).await?;
        let is_there = !live.is_null() && live["metadata"]["deletionTimestamp"].is_null();
        Ok(is_there.then_some(Impact { id, live, next: Value::Null }))
    }

    /// Only if Ironkeel made it for the add-on `name`.
    pub async fn delete_own(&self, id: &ObjectId, name: &str) -> Result<()> {
        let Some((_, path)) = self.resolve(id).await? else { return Ok(()) };
        let meta = &self.api.object(&path).await?["metadata"];
        if meta["annotations"][MARK] == name {
            let uid = meta["uid"].as_str().map(str::to_owned);
            let only_that = Preconditions { uid, resource_version: None };
            let (collection, name) = self.api.locate(&path);
            collection
                .delete(name, &DeleteParams::background().preconditions(only_that))
                .await
                .with_context(|| format!("cannot delete {id}"))?;
        }
        Ok(())
    }

    pub async fn inventories(&self) -> Result<Vec<Inventory>> {
        let read = |map: ConfigMap| {
            let text = map.data.as_ref().and_then(|data| data.get(KEY)).map_or("", String::as_str);
            let parsed = read_versioned(text, FORMAT);
            Some(
                parsed.map_err(|why| anyhow!("cannot use the ConfigMap {}: {why}", map.name_any())),
            )
        };
        let marked = ListParams::default().labels(MARK);
        self.api.within(KUBE_SYSTEM).list(marked, read).await?.into_iter().collect()
    }

    /// An empty one, if there is none.
    pub async fn inventory(&self, name: &str) -> Result<Inventory> {
        let held = self.inventories().await?.into_iter().find(|held| held.name == name);
        Ok(held.unwrap_or(Inventory {
            format: FORMAT,
            name: name.to_owned(),
            ..Inventory::default()
        }))
    }

    /// An empty one is deleted.
    pub async fn keep(&self, inventory: &Inventory) -> Result<()> {
        let name = format!("ironkeel-addon-{}", inventory.name);
        if inventory.objects.is_empty() && inventory.release.is_none() {
            let maps = self.api.within::<ConfigMap>(KUBE_SYSTEM);
            return Ok(maps.delete(&name, &DeleteParams::default()).await?);
        }
        let metadata =
            json!({"name": name, "namespace": KUBE_SYSTEM, "labels": {MARK: inventory.name}});
        let data = json!({KEY: serde_json::to_string(inventory)?});
        self.api.apply_all(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})]).await
    }
}
