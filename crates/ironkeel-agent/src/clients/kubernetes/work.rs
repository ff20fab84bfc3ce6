//! Tries whether the API would make and delete pods and namespaces. It stores nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;
use futures_util::future::join_all;
use ironkeel_core::base::json::items;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::render::spec::Image;
use ironkeel_core::report::diagnosis::work::{ApiWork, DUTIES, Duty};
use ironkeel_core::services::metrics;
use ironkeel_core::services::network::policy::{Direction, shut_off_by};
use ironkeel_wire::system::now;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use super::{Api, ApiError, KUBE_SYSTEM, Refusal, few_at_once, policies};

/// For how long something may take before it counts as stuck.
const NAMESPACE_SECONDS: i64 = 120;
const ELECTION_SECONDS: i64 = 15;
const METRICS_SECONDS: i64 = 60;
const KUBELET_TIME: std::time::Duration = std::time::Duration::from_secs(5);

impl Api {
    pub async fn try_work(
        &self,
        servers: &BTreeMap<String, IpAddr>,
        kubelets: &[String],
    ) -> Result<ApiWork> {
        let mut work = ApiWork::default();
        let service = |it: Value| {
            let available = items(&it["status"]["conditions"])
                .find(|it| it["type"] == "Available" && it["status"] == "False")?;
            // Ironkeel's own is withdrawn or back within moments of a controller's restart.
            let since = available["lastTransitionTime"]
                .as_str()
                .and_then(|it| it.parse::<Timestamp>().ok());
            if it["spec"]["service"]["name"] == metrics::SERVICE
                && since.is_some_and(|it| now() - it.as_second() < METRICS_SECONDS)
            {
                return None;
            }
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
        (work.wants, work.stalls, work.refused_duties, work.dns_policies, work.refused_tokens) = tokio::try_join!(
            self.wants(),
            self.stalls(),
            self.refused_duties(),
            self.dns_policies(),
            super::tokens::refused(servers)
        )?;
        let (tried, silent) =
            tokio::join!(self.dry_runs(&mut work), self.silent_kubelets(kubelets));
        tried?;
        work.silent_kubelets = silent;
        Ok(work)
    }

    async fn dry_runs(&self, work: &mut ApiWork) -> Result<()> {
        let metadata = json!({"generateName": "ironkeel-probe-"});
        // It passes the strictest Pod Security level, and so gets as far as the webhooks.
        let container = json!({"name": "probe", "image": Image::Sandbox.name(), "securityContext": {
            "runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"},
            "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
        }});
        let labels = json!({"ironkeel": "probe"});
        let pod = json!({"containers": [container]});
        let deployment = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
        let objects = [
            ("/api/v1/namespaces/default/pods", pod),
            ("/api/v1/namespaces", Value::Null),
            ("/api/v1/namespaces/default/configmaps", Value::Null),
            ("/api/v1/namespaces/default/secrets", Value::Null),
            ("/api/v1/namespaces/default/services", json!({"ports": [{"port": 80}]})),
            ("/apis/apps/v1/namespaces/default/deployments", deployment),
        ];
        let attempt = async |(path, spec): &(&'static str, Value)| {
            let mut object = json!({"metadata": metadata});
            if !spec.is_null() {
                object["spec"] = spec.clone();
            }
            let tried = self.collection::<Value>((*path).to_owned()).try_create(&object).await;
            (path.rsplit('/').next().unwrap_or(path), tried.err())
        };
        let is_breakdown = |error: &ApiError| {
            error.kind() != Some(Refusal::Invalid)
                && error.refusal.is_none_or(|(code, _)| code.is_server_error())
        };
        for (kind, error) in join_all(objects.iter().map(attempt)).await {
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

    async fn silent_kubelets(&self, nodes: &[String]) -> BTreeMap<String, String> {
        let call = async |name: &String| {
            let path = format!("/api/v1/nodes/{name}/proxy/healthz/ping");
            let why = match tokio::time::timeout(KUBELET_TIME, self.text(&path)).await {
                Ok(answer) => answer.err()?.to_string(),
                Err(_) => "no answer in time".to_owned(),
            };
            Some((name.clone(), why))
        };
        join_all(nodes.iter().map(call)).await.into_iter().flatten().collect()
    }

    async fn refused_duties(&self) -> Result<BTreeSet<String>> {
        let refused = async |duty: &Duty| {
            let mut parts = duty.target.split('/');
            let (group, resource, below) = (parts.next(), parts.next(), parts.next());
            let asked = json!({"verb": duty.verb, "group": group, "resource": resource, "subresource": below});
            let review = json!({"spec": {"user": duty.user(), "resourceAttributes": asked}});
            let status = self.all::<SubjectAccessReview>().create(&review).await?.status;
            anyhow::Ok(status.filter(|it| !it.allowed).map(|_| duty.role.to_owned()))
        };
        Ok(few_at_once(DUTIES.iter().map(refused).collect()).await?.into_iter().flatten().collect())
    }

    async fn dns_policies(&self) -> Result<BTreeMap<Direction, Vec<String>>> {
        let all = self.policies_in(KUBE_SYSTEM).await?;
        if all.is_empty() {
            return Ok(BTreeMap::new());
        }
        let own = ListParams::default().labels("k8s-app=kube-dns");
        let pods = self.within(KUBE_SYSTEM).list(own, |it| policies::pod(&it)).await?;
        let shutting = |direction| {
            let found = shut_off_by(&all, pods.first()?, direction, 53);
            let names = Vec::from_iter(found.iter().map(|it| it.name.clone()));
            (!names.is_empty()).then_some((direction, names))
        };
        Ok([Direction::Ingress, Direction::Egress].into_iter().filter_map(shutting).collect())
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
