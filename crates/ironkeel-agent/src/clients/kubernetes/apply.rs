//! Server-side apply, and the Service addresses that it can leak.
//!
//! The API server takes a Service's address before it stores the Service. After a power cut in
//! between, the address stays taken, and the same Service is refused.

use std::net::IpAddr;

use anyhow::{Context, Result};
use futures_util::future::join_all;
use ironkeel_core::observed::kube::{path, title};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::IPAddress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::api::{DeleteParams, ListParams, Preconditions};
use serde_json::Value;

use super::collection::unless;
use super::{Api, ApiError, Refusal, views};

/// Before 1.34 the address is also a bit in a map, which no request can clear.
const OUT_OF_REACH: &str = "no Service has it. Kubernetes 1.32 frees it within ten minutes, and \
    1.33 once `kubernetes.featureGates` has `DisableAllocatorDualWrite: true`";

impl Api {
    /// The resources that the API serves in a version such as `apps/v1`.
    pub async fn resources(&self, api_version: &str) -> Result<Vec<APIResource>, ApiError> {
        let listed = if api_version.contains('/') {
            self.client.list_api_group_resources(api_version).await
        } else {
            self.client.list_core_api_resources(api_version).await
        };
        let listed = unless(&[Refusal::NotFound], listed.map_err(ApiError::from))?;
        Ok(listed.map(|list| list.resources).unwrap_or_default())
    }

    /// Applies Ironkeel's own objects. One refusal does not cut the other requests short.
    pub async fn apply_all(&self, objects: &[Value]) -> Result<()> {
        let apply = async |object: &Value| {
            self.apply(&path(object), object).await.with_context(|| title(object))
        };
        join_all(objects.iter().map(apply)).await.into_iter().collect()
    }

    pub async fn delete_at(&self, paths: &[String]) -> Result<()> {
        for (collection, name) in paths.iter().map(|path| self.locate(path)) {
            collection.delete(name, &DeleteParams::default()).await?;
        }
        Ok(())
    }

    /// The object as it would be after [`Self::apply`].
    pub async fn try_apply(&self, path: &str, object: &Value) -> Result<Value, ApiError> {
        let (collection, name) = self.locate(path);
        collection.apply(name, object, true).await
    }

    pub async fn apply(&self, path: &str, object: &Value) -> Result<(), ApiError> {
        let (collection, name) = self.locate(path);
        let Err(error) = collection.apply(name, object, false).await else { return Ok(()) };
        let Some(Refusal::AddressTaken(address)) = error.kind() else { return Err(error) };
        if let Some(holder) = self.service_at(address).await? {
            return Err(error.with(&format!("the Service {holder} has {address}")));
        }
        self.release(address, object).await?;
        match collection.apply(name, object, false).await {
            Err(again) if again.kind() == error.kind() => Err(again.with(OUT_OF_REACH)),
            outcome => outcome.map(drop),
        }
    }

    async fn service_at(&self, address: IpAddr) -> Result<Option<String>, ApiError> {
        let holder = |service: Service| {
            let held = service.spec?.cluster_ips?;
            let has_it = held.iter().any(|held| held.parse() == Ok(address));
            has_it.then(|| views::title(&service.metadata))
        };
        Ok(self.all().list(ListParams::default(), holder).await?.pop())
    }

    /// Frees an address if it was taken for this very Service. Another may be about to be stored.
    async fn release(&self, address: IpAddr, service: &Value) -> Result<(), ApiError> {
        let (addresses, name) = (self.all::<IPAddress>(), address.to_string());
        let Some(claim) = addresses.get(&name).await? else { return Ok(()) };
        let (parent, meta) = (claim.spec.parent_ref, &service["metadata"]);
        if parent.resource == "services"
            && parent.namespace.as_deref() == meta["namespace"].as_str()
            && meta["name"] == parent.name
        {
            let only_that = Preconditions { uid: claim.metadata.uid, resource_version: None };
            addresses.delete(&name, &DeleteParams::default().preconditions(only_that)).await?;
        }
        Ok(())
    }
}
