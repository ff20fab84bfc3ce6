//! Finds and restarts the pods that were given the CA or a token.

use std::time::Duration;

use anyhow::Result;
use ironkeel_core::observed::pods::CredentialPod;

use super::Api;

const POLL: Duration = Duration::from_millis(500);
const POLLS: u32 = 240;

impl Api {
    /// In one namespace, or with none in all.
    pub async fn holders(&self, namespace: &str) -> Result<Vec<CredentialPod>> {
        let scope =
            if namespace.is_empty() { String::new() } else { format!("/namespaces/{namespace}") };
        self.list(&format!("/api/v1{scope}/pods?"), CredentialPod::read).await
    }

    /// Until its successor exists, a workload that lacks a pod looks as if all of it were ready,
    /// and the planner would take the next.
    pub async fn restart_pod(&self, holder: &CredentialPod) -> Result<()> {
        let siblings = async || -> Result<Vec<(String, i64)>> {
            let all = self.holders(&holder.pod.namespace).await?;
            Ok(all
                .into_iter()
                .filter(|it| it.owner == holder.owner)
                .map(|it| (it.pod.name, it.created))
                .collect())
        };
        let before = siblings().await?;
        self.evict(std::slice::from_ref(&holder.pod)).await?;
        for _ in (0..POLLS).take_while(|_| holder.owner.is_some()) {
            if siblings().await.is_ok_and(|now| now.iter().any(|pod| !before.contains(pod))) {
                break;
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }
}
