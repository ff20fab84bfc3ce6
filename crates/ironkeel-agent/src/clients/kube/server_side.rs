//! Server-side apply, and the Service addresses that it can leak.
//!
//! The API server takes a Service's address before it stores the Service. After a power cut in
//! between, the address stays taken, and the same Service is refused.

use std::net::IpAddr;

use anyhow::{Context, Result, bail};
use futures_util::future::join_all;
use ironkeel_core::base::json::items;
use ironkeel_core::observed::kube;
use reqwest::Method;
use serde_json::{Value, json};

use super::Api;

/// Before 1.34 the address is also a bit in a map, which no request can clear.
const OUT_OF_REACH: &str = "no Service has it. Kubernetes 1.32 frees it within ten minutes, and \
    1.33 once `kubernetes.featureGates` has `DisableAllocatorDualWrite: true`";

impl Api {
    /// One refusal must not cut the other requests short.
    pub async fn apply_all(&self, objects: &[Value]) -> Result<()> {
        let apply = async |object: &Value| {
            self.apply(&kube::path(object), object).await.with_context(|| kube::title(object))
        };
        join_all(objects.iter().map(apply)).await.into_iter().collect()
    }

    pub async fn apply(&self, path: &str, object: &Value) -> Result<()> {
        let send = async || self.call(Method::PATCH, path, Some(object)).await.map(drop);
        let Err(refusal) = send().await else { return Ok(()) };
        let Some(address) = taken_address(&refusal) else { return Err(refusal) };
        if let Some(holder) = self.service_at(address).await? {
            bail!("{refusal}; the Service {holder} has {address}");
        }
        self.release(address, object).await?;
        match send().await {
            Err(again) if taken_address(&again) == Some(address) => {
                bail!("{again}; {OUT_OF_REACH}")
            }
            outcome => outcome,
        }
    }

    async fn service_at(&self, address: IpAddr) -> Result<Option<String>> {
        let holder = |service: &Value| {
            let meta = &service["metadata"];
            items(&service["spec"]["clusterIPs"])
                .find(|held| held.as_str().and_then(|it| it.parse().ok()) == Some(address))?;
            Some(format!("{}/{}", meta["namespace"].as_str()?, meta["name"].as_str()?))
        };
        Ok(self.list("/api/v1/services?", holder).await?.pop())
    }

    /// Only if it was taken for this very Service: another may be on its way to being stored.
    async fn release(&self, address: IpAddr, service: &Value) -> Result<()> {
        let path = format!("/apis/networking.k8s.io/v1/ipaddresses/{address}");
        let claim = self.get(&path).await?;
        let (parent, meta) = (&claim["spec"]["parentRef"], &service["metadata"]);
        if parent["resource"] == "services"
            && ["namespace", "name"].iter().all(|key| parent[key] == meta[key])
        {
            let only_that = json!({"preconditions": {"uid": claim["metadata"]["uid"]}});
            self.call(Method::DELETE, &path, Some(&only_that)).await?;
        }
        Ok(())
    }
}

fn taken_address(refusal: &anyhow::Error) -> Option<IpAddr> {
    let text = refusal.to_string();
    let (before, _) = text.split_once(": provided IP is already allocated")?;
    before.rsplit(' ').next()?.parse().ok()
}

#[test]
fn only_a_taken_address_is_read_from_a_refusal() {
    let read = |tail: &str| {
        let refusal = anyhow::anyhow!("422 Unprocessable Entity: failed to allocate IP {tail}");
        taken_address(&refusal).map(|address| address.to_string())
    };
    assert_eq!(read("10.96.0.10: provided IP is already allocated").unwrap(), "10.96.0.10");
    assert_eq!(read("fd00:96::a: provided IP is already allocated").unwrap(), "fd00:96::a");
    assert_eq!(read("10.0.0.1: the provided network does not match the current range"), None);
}
