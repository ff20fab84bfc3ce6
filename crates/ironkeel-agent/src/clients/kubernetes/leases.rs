//! The Leases in `kube-system` by which nodes take turns, and a controller manager leads.

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::DeleteParams;
use serde_json::json;

use super::collection::unless;
use super::{Api, ApiError, KUBE_SYSTEM, Refusal};

/// The holder of a Lease, if it exists and is held.
pub fn holder(lease: Option<&Lease>) -> Option<&str> {
    lease?.spec.as_ref()?.holder_identity.as_deref().filter(|name| !name.is_empty())
}

impl Api {
    pub async fn lease(&self, name: &str) -> Result<Option<Lease>, ApiError> {
        self.within(KUBE_SYSTEM).get(name).await
    }

    /// Sets the holder and these annotations. False if the Lease is no longer as it was `found`.
    pub async fn set_holder(
        &self,
        name: &str,
        found: Option<&Lease>,
        holder: Option<&str>,
        annotations: &[(&str, String)],
    ) -> Result<bool, ApiError> {
        let leases = self.within::<Lease>(KUBE_SYSTEM);
        let mut wanted = json!({"metadata": {"name": name}, "spec": {"holderIdentity": holder}});
        for (key, value) in annotations {
            wanted["metadata"]["annotations"][key] = json!(value);
        }
        let Some(found) = found else {
            return Ok(unless(&[Refusal::Conflict], leases.create(&wanted).await)?.is_some());
        };
        wanted["metadata"]["resourceVersion"] = json!(found.metadata.resource_version);
        leases.merge_if_current(name, &wanted).await
    }

    pub async fn delete_lease(&self, name: &str) -> Result<(), ApiError> {
        self.within::<Lease>(KUBE_SYSTEM).delete(name, &DeleteParams::default()).await
    }
}
