//! Tries whether the API would make and delete pods and namespaces. It stores nothing.

use std::collections::BTreeMap;

use anyhow::Result;
use ironkeel_core::base::json::items;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::render::spec::Image;
use ironkeel_core::report::diagnosis::work::{ApiWork, StuckPod};
use ironkeel_wire::system::now;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Namespace, Pod};
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{Api, ApiError, KUBE_SYSTEM, Refusal, views};

/// For how long something may take before it counts as stuck.
const POD_SECONDS: i64 = 10;
const NAMESPACE_SECONDS: i64 = 120;
const ELECTION_SECONDS: i64 = 15;
const MOST_PODS: u32 = 100;

impl Api {
    pub async fn try_work(&self) -> Result<ApiWork> {
        let mut work = ApiWork::default();
        let service = |it: Value| {
            let available = items(&it["status"]["conditions"])
                .find(|it| it["type"] == "Available" && it["status"] == "False")?;
            Some((
                it["metadata"]["name"].as_str()?.to_owned(),
                available["message"].as_str().unwrap_or_default().to_owned(),
            ))
        };
        let services = self.collection("/apis/apiregistration.k8s.io/v1/apiservices".to_owned());
        work.unavailable.extend(services.list(ListParams::default(), service).await?);
        let terminating = ListParams::default().fields("status.phase=Terminating");
        work.terminating.extend(self.all().list(terminating, held_namespace).await?);
        for unit in [Unit::KubeControllerManager, Unit::KubeScheduler] {
            let lease = self.within::<Lease>(KUBE_SYSTEM).get(unit.name()).await?;
            let over = lease.and_then(|it| {
                let spec = it.spec?;
                Some(
                    now()
                        - spec.renew_time?.0.as_second()
                        - i64::from(spec.lease_duration_seconds?),
                )
            });
            work.leaderless.extend(over.filter(|it| *it > ELECTION_SECONDS).map(|it| (unit, it)));
        }
        work.stuck = self.stuck_pods().await?;
        self.dry_runs(&mut work).await?;
        Ok(work)
    }

    async fn dry_runs(&self, work: &mut ApiWork) -> Result<()> {
        let metadata = json!({"generateName": "ironkeel-probe-"});
        // It passes the strictest Pod Security level, and so gets as far as the webhooks.
        let container = json!({"name": "probe", "image": Image::Sandbox.name(), "securityContext": {
            "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"},
            "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        }});
        let (pod, namespace) = (
            json!({"metadata": metadata, "spec": {"containers": [container]}}),
            json!({"metadata": metadata}),
        );
        let (pods, namespaces) = (self.within::<Pod>("default"), self.all::<Namespace>());
        let (pod, namespace) =
            tokio::join!(pods.try_create(&pod), namespaces.try_create(&namespace));
        let is_breakdown = |error: &ApiError| {
            error.kind() != Some(Refusal::Invalid)
                && error.refusal.is_none_or(|(code, _)| code.is_server_error())
        };
        for (kind, error) in [("pods", pod.err()), ("namespaces", namespace.err())] {
            work.breakdowns
                .extend(error.filter(is_breakdown).map(|it| (kind.to_owned(), it.to_string())));
        }
        for kind in ["validatingwebhookconfigurations", "mutatingwebhookconfigurations"]
            .into_iter()
            .filter(|_| !work.breakdowns.is_empty())
        {
            let named = |it: Value| {
                let is_named = |hook: &Value| {
                    work.breakdowns.values().any(|why| why.contains(&hook["name"].to_string()))
                };
                let name = it["metadata"]["name"].as_str()?;
                items(&it["webhooks"]).any(is_named).then(|| format!("{kind}/{name}"))
            };
            let all = self.collection(format!("/apis/admissionregistration.k8s.io/v1/{kind}"));
            let named = all.list(ListParams::default(), named).await?;
            work.webhooks.extend(named);
        }
        Ok(())
    }

    async fn stuck_pods(&self) -> Result<Vec<StuckPod>> {
        let pending =
            ListParams::default().fields("status.phase=Pending,spec.nodeName!=").limit(MOST_PODS);
        let (mut pods, _) = self.all::<Pod>().page(pending).await?;
        pods.retain(|pod| {
            let mut conditions = pod.status.iter().flat_map(|it| it.conditions.iter().flatten());
            conditions.any(|it| it.type_ == "PodReadyToStartContainers" && it.status == "False")
                && pod.creation_timestamp().is_some_and(|it| now() - it.0.as_second() > POD_SECONDS)
        });
        if pods.is_empty() {
            return Ok(Vec::new());
        }
        let dated = |it: Event| Some((it.last_timestamp, it.involved_object.uid?, it.message?));
        let mut events = self
            .all()
            .list(ListParams::default().fields("reason=FailedCreatePodSandBox"), dated)
            .await?;
        events.sort();
        let errors =
            BTreeMap::from_iter(events.into_iter().map(|(_, uid, message)| (uid, message)));
        let stuck = |pod: &Pod| {
            Some(StuckPod {
                title: views::title(&pod.metadata),
                node: pod.spec.as_ref()?.node_name.clone()?,
                owner: pod.owner_references().first().map_or(pod.uid()?, |it| it.uid.clone()),
                error: errors.get(&pod.uid()?)?.clone(),
            })
        };
        Ok(pods.iter().filter_map(stuck).collect())
    }
}

fn held_namespace(namespace: Namespace) -> Option<(String, String)> {
    let since = namespace.metadata.deletion_timestamp.as_ref()?.0.as_second();
    let conditions = namespace.status.iter().flat_map(|it| it.conditions.iter().flatten());
    let reasons = Vec::from_iter(
        conditions.filter(|it| it.status == "True").filter_map(|it| it.message.clone()),
    );
    (now() - since > NAMESPACE_SECONDS).then(|| (namespace.name_any(), reasons.join("\n")))
}
