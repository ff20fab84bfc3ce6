//! Evicts pods, through the API that honours disruption budgets.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, stream};
use ironkeel_core::observed::pods::EvictablePod;
use ironkeel_core::rules::drain::{self, ReplacementRefused};
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::Resource;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{Api, ApiError, KUBE_SYSTEM, Refusal, views};

const EVICTIONS_AT_ONCE: usize = 8;

/// The refusal in the answer to a dry run, if it would stop a replacement too.
fn refusal<K>(answer: Result<K, ApiError>) -> Result<Option<ApiError>, ApiError> {
    let Err(error) = answer else { return Ok(None) };
    match error.kind() {
        None => Err(error),
        // Both come after every webhook and policy, and end once the old pod is gone.
        Some(Refusal::Conflict | Refusal::QuotaExceeded) => Ok(None),
        Some(_) => Ok(Some(error)),
    }
}

impl Api {
    /// The pods that a drain must move: those of one node, or of all.
    pub async fn evictable_pods(&self, node: Option<&str>) -> Result<Vec<EvictablePod>> {
        let budgets = self.all::<PodDisruptionBudget>().list(ListParams::default(), Some).await?;
        let field_selector = node.map(|node| format!("spec.nodeName={node}"));
        let params = ListParams { field_selector, ..ListParams::default() };
        Ok(self.all().list(params, |pod| views::evictable_pod(&pod, &budgets)).await?)
    }

    async fn denial_of(&self, evictable: EvictablePod) -> Result<Option<ReplacementRefused>> {
        // As JSON, since the copy must have the fields of a newer Kubernetes too.
        let pods = self.collection::<Value>(Pod::url_path(&(), Some(&evictable.namespace)));
        let Some(pod) = pods.get(&evictable.name).await? else { return Ok(None) };
        let controller = match drain::template_path(&pod) {
            Some(path) => self.object(&path).await?,
            None => Value::Null,
        };
        if drain::is_on_last_try(&controller) {
            let reason = "its Job has no retry left under `backoffLimit`, and would fail for good";
            return Ok(Some(ReplacementRefused {
                pod: Some(evictable),
                reason: reason.to_owned(),
            }));
        }
        let refused = refusal(pods.try_create(&drain::replacement(&pod, &controller)).await)?;
        // A copy of a pod has been through the webhooks once, and may be refused for only that.
        let is_fault = |it: &ApiError| it.refusal.is_some_and(|(code, _)| code.is_server_error());
        let refused = refused.filter(|it| controller.is_object() || is_fault(it));
        Ok(refused
            .map(|refused| ReplacementRefused { pod: Some(evictable), reason: refused.message }))
    }

    /// The first of `pods` that its controller could not make again, or a service account if asked.
    pub async fn denial(
        &self,
        pods: &[EvictablePod],
        service_account: bool,
    ) -> Result<Option<ReplacementRefused>> {
        let mut owners = BTreeSet::new();
        let samples = pods.iter().filter(|pod| !pod.bare && owners.insert(pod.owner.clone()));
        let mut denials = stream::iter(Vec::from_iter(samples.cloned()))
            .map(|pod| self.denial_of(pod))
            .buffered(EVICTIONS_AT_ONCE);
        while let Some(denial) = denials.next().await {
            if let Some(denial) = denial? {
                return Ok(Some(denial));
            }
        }
        if !service_account {
            return Ok(None);
        }
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "ironkeel-dry-run-controller"}});
        let refused =
            refusal(self.within::<ServiceAccount>(KUBE_SYSTEM).try_create(&account).await)?;
        Ok(refused.map(|refused| ReplacementRefused { pod: None, reason: refused.message }))
    }

    /// Like [`Self::evict_anyway`], but it evicts nothing unless all can be made again.
    pub async fn evict(&self, pods: &[EvictablePod]) -> Result<()> {
        if let Some(ReplacementRefused { pod: Some(pod), reason }) =
            self.denial(pods, false).await?
        {
            bail!("pod {} could not be made again: {reason}", pod.title());
        }
        self.evict_anyway(pods).await
    }

    /// Asks once for each. The error names the pods that were refused, and their budgets.
    pub async fn evict_anyway(&self, pods: &[EvictablePod]) -> Result<()> {
        let evict = |pod: EvictablePod| async move {
            let pods = self.within::<Pod>(&pod.namespace);
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}});
            let error = pods.create_below::<Value>(&pod.name, "eviction", &eviction).await.err()?;
            let gone = pods.get(&pod.name).await.is_ok_and(|pod| pod.is_none());
            (!gone).then(|| format!("pod {}: {error:#}", pod.title()))
        };
        let results: Vec<_> =
            stream::iter(pods.to_vec()).map(evict).buffered(EVICTIONS_AT_ONCE).collect().await;
        let refused: Vec<String> = results.into_iter().flatten().take(3).collect();
        ensure!(refused.is_empty(), "{}", refused.join("; "));
        Ok(())
    }
}
