//! Objects of any kind in the API, and the add-ons' inventories.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use ironkeel_core::base::json::items;
use ironkeel_core::plan::addons::loss::Impact;
use ironkeel_core::plan::addons::{FORMAT, Inventory, MARK, ObjectId};
use ironkeel_core::state::stored::read_versioned;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::clients::kube::Api;

const CONFIG_MAPS: &str = "/api/v1/namespaces/kube-system/configmaps";
const KEY: &str = "inventory.json";

pub struct ObjectClient {
    pub api: Api,
    /// What the API serves, by the path of each version.
    served: Mutex<BTreeMap<String, Value>>,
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
    pub async fn resolve(&self, id: &ObjectId) -> Result<Option<(ObjectId, String)>> {
        let root = Self::root(&id.api_version);
        let mut served = self.served.lock().await;
        if !served.contains_key(&root) {
            served.insert(root.clone(), self.api.get(&root).await?);
        }
        let plural = |resource: &Value| {
            resource["name"].as_str().filter(|name| !name.contains('/')).map(str::to_owned)
        };
        let mut resources =
            items(&served[&root]["resources"]).filter(|resource| resource["kind"] == *id.kind);
        Ok(resources.find_map(|resource| {
            let namespace = id.namespace.clone().filter(|_| resource["namespaced"] == true);
            let scope =
                namespace.as_ref().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
            Some((
                ObjectId { namespace, ..id.clone() },
                format!("{root}{scope}/{}/{}", plural(resource)?, id.name),
            ))
        }))
    }

    /// After definitions have been applied.
    pub async fn forget_kinds(&self) {
        self.served.lock().await.clear();
    }

    /// Null if there is none.
    pub async fn get(&self, id: &ObjectId) -> Result<Value> {
        match self.resolve(id).await? {
            Some((_, path)) => self.api.get(&path).await,
            None => Ok(Value::Null),
        }
    }

    /// Its deletion, unless it is gone or going already.
    pub async fn deletion(&self, id: &ObjectId) -> Result<Option<Impact>> {
        let Some((id, path)) = self.resolve(id).await? else { return Ok(None) };
        let live = self.api.get(&path).await?;
        let is_there = !live.is_null() && live["metadata"]["deletionTimestamp"].is_null();
        Ok(is_there.then_some(Impact { id, live, next: Value::Null }))
    }

    /// Only if Ironkeel made it for the add-on `name`.
    pub async fn delete_own(&self, id: &ObjectId, name: &str) -> Result<()> {
        let Some((_, path)) = self.resolve(id).await? else { return Ok(()) };
        let meta = &self.api.get(&path).await?["metadata"];
        if meta["annotations"][MARK] == name {
            let options =
                json!({"propagationPolicy": "Background", "preconditions": {"uid": meta["uid"]}});
            self.api
                .call(Method::DELETE, &path, Some(&options))
                .await
                .with_context(|| format!("cannot delete {id}"))?;
        }
        Ok(())
    }

    pub async fn inventories(&self) -> Result<Vec<Inventory>> {
        let read = |map: &Value| {
            let parsed = read_versioned(map["data"][KEY].as_str().unwrap_or_default(), FORMAT);
            Some(parsed.map_err(|why| {
                anyhow!("cannot use the ConfigMap {}: {why}", map["metadata"]["name"])
            }))
        };
        self.api
            .list(&format!("{CONFIG_MAPS}?labelSelector={MARK}&"), read)
            .await?
            .into_iter()
            .collect()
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
            return self
                .api
                .call(Method::DELETE, &format!("{CONFIG_MAPS}/{name}"), None)
                .await
                .map(drop);
        }
        let metadata =
            json!({"name": name, "namespace": "kube-system", "labels": {MARK: inventory.name}});
        let data = json!({KEY: serde_json::to_string(inventory)?});
        self.api.apply_all(&[json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})]).await
    }
}
