//! Says why a pod is not ready, and restarts the pods that were given the CA or a token.

use std::time::Duration;

use anyhow::Result;
use ironkeel_core::observed::kube::PodView;
use ironkeel_core::observed::pods::CredentialPod;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ListParams, LogParams};

use super::{Api, ApiError, views};

const POLL: Duration = Duration::from_millis(500);
const POLLS: u32 = 240;
const LOG_LINES: i64 = 6;

impl Api {
    /// The view of a pod. One that is still being made says why only in its events.
    pub async fn explain(&self, pod: &Pod) -> PodView {
        let mut view = views::pod(pod);
        let Some(error) = view.error.as_mut().filter(|_| views::is_being_created(pod)) else {
            return view;
        };
        let own = format!("type=Warning,involvedObject.name={}", view.name);
        let dated = |event: Event| Some((event.last_timestamp, event.message?));
        let events = self.within(&view.namespace);
        let warnings = events.list(ListParams::default().fields(&own), dated).await;
        let last = warnings.unwrap_or_default().into_iter().max();
        error.extend(last.map(|(_, message)| format!(": {message}")));
        view
    }

    /// The last lines of a pod's log.
    pub async fn pod_log(&self, namespace: &str, name: &str) -> Result<Vec<String>> {
        let pods = kube::Api::<Pod>::namespaced(self.client.clone(), namespace);
        let params = LogParams { tail_lines: Some(LOG_LINES), ..LogParams::default() };
        let text = pods.logs(name, &params).await.map_err(ApiError::from)?;
        Ok(text.lines().map(str::to_owned).collect())
    }

    /// Gives an error to each CoreDNS pod that the API calls ready, and that does not say so itself.
    pub async fn ask_dns(&self, pods: &mut [PodView]) {
        for pod in pods.iter_mut().filter(|pod| pod.error.is_none()) {
            let path =
                format!("/api/v1/namespaces/{}/pods/{}:8181/proxy/ready", pod.namespace, pod.name);
            let answer = tokio::time::timeout(Duration::from_secs(2), self.text(&path)).await;
            if !answer.is_ok_and(|answer| answer.is_ok()) {
                pod.error = Some("it does not answer yet".to_owned());
            }
        }
    }

    /// The pods that were given the CA or a token, in one namespace or in all.
    pub async fn holders(&self, namespace: Option<&str>) -> Result<Vec<CredentialPod>> {
        let pods = namespace.map_or_else(|| self.all(), |namespace| self.within(namespace));
        Ok(pods.list(ListParams::default(), |pod| views::credential_pod(&pod)).await?)
    }

    /// Evicts a pod, and waits for its successor.
    ///
    /// Until its successor exists, a workload that lacks a pod looks as if all of it were ready,
    /// and the planner would take the next.
    pub async fn restart_pod(&self, holder: &CredentialPod) -> Result<()> {
        let siblings = async || -> Result<Vec<(String, i64)>> {
            let all = self.holders(Some(&holder.pod.namespace)).await?;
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
