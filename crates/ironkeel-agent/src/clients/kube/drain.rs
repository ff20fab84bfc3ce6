//! Cordons Nodes and evicts their pods, through the API that honours disruption budgets.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use futures_util::{StreamExt, stream};
use ironkeel_core::observed::pods::{Cordon, EvictablePod};
use ironkeel_core::rules::drain::{self, ReplacementRefused};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::{Api, Refused};

const EVICTIONS_AT_ONCE: usize = 8;

impl Api {
    pub async fn cordon(&self, name: &str, wanted: Option<Cordon>) -> Result<()> {
        let path = format!("/api/v1/nodes/{name}");
        let mut node = self.get(&path).await?;
        if node.is_null() {
            return Ok(());
        }
        Cordon::impose(wanted, &mut node);
        self.call(Method::PUT, &path, Some(&node)).await.map(drop)
    }

    /// The pods that a drain must move: those of one node, or of all.
    pub async fn tenants(&self, node: Option<&str>) -> Result<Vec<EvictablePod>> {
        let budgets = self.get("/apis/policy/v1/poddisruptionbudgets").await?;
        let selector =
            node.map(|node| format!("fieldSelector=spec.nodeName%3D{node}&")).unwrap_or_default();
        self.list(&format!("/api/v1/pods?{selector}"), |pod| EvictablePod::read(pod, &budgets))
            .await
    }

    /// Why the API would not make `object` in `collection`, by a server-side dry run.
    async fn refusal(&self, collection: &str, object: &Value) -> Result<Option<Refused>> {
        let made = self.call(Method::POST, &format!("{collection}?dryRun=All"), Some(object)).await;
        let refused = made.err().map(anyhow::Error::downcast::<Refused>).transpose()?;
        // Both come after every webhook and policy, and end once the old pod is gone.
        Ok(refused.filter(|it| {
            it.status != StatusCode::CONFLICT && !it.message.contains("exceeded quota")
        }))
    }

    async fn denial_of(&self, tenant: EvictablePod) -> Result<Option<ReplacementRefused>> {
        let pods = format!("/api/v1/namespaces/{}/pods", tenant.namespace);
        let pod = self.get(&format!("{pods}/{}", tenant.name)).await?;
        if pod.is_null() {
            return Ok(None);
        }
        let controller = match drain::template_path(&pod) {
            Some(path) => self.get(&path).await?,
            None => Value::Null,
        };
        if drain::is_on_last_try(&controller) {
            let reason = "its Job has no retry left under `backoffLimit`, and would fail for good";
            return Ok(Some(ReplacementRefused { pod: Some(tenant), reason: reason.to_owned() }));
        }
        let refused = self.refusal(&pods, &drain::replacement(&pod, &controller)).await?;
        // A copy of a pod has been through the webhooks once, and may be refused for only that.
        let refused = refused.filter(|it| controller.is_object() || it.status.is_server_error());
        Ok(refused.map(|refused| ReplacementRefused { pod: Some(tenant), reason: refused.message }))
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
            self.refusal("/api/v1/namespaces/kube-system/serviceaccounts", &account).await?;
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
            let path = format!("/api/v1/namespaces/{}/pods/{}", pod.namespace, pod.name);
            let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}});
            let error = self
                .call(Method::POST, &format!("{path}/eviction"), Some(&eviction))
                .await
                .err()?;
            let gone = self.get(&path).await.is_ok_and(|pod| pod.is_null());
            (!gone).then(|| format!("pod {}: {error:#}", pod.title()))
        };
        let results: Vec<_> =
            stream::iter(pods.to_vec()).map(evict).buffered(EVICTIONS_AT_ONCE).collect().await;
        let refused: Vec<String> = results.into_iter().flatten().take(3).collect();
        ensure!(refused.is_empty(), "{}", refused.join("; "));
        Ok(())
    }
}
