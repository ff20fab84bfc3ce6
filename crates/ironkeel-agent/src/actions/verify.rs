//! The namespace, the Service, the pods and the NetworkPolicies with which `verify` tests a cluster.

use anyhow::Result;
use ironkeel_wire::protocol::{PROBE_IMAGE, PROBE_PORT, ProbePod, Probes};
use ironkeel_wire::system::now;
use k8s_openapi::api::core::v1::{Namespace, Pod, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};
use serde_json::{Value, json};

use crate::clients::kubernetes::{Api, load_balancers, views};

const LABEL: &str = "ironkeel/verify";
const SERVICE: &str = "probe";
/// A namespace that is older belongs to no run that is still going.
const STALE_SECONDS: i64 = 600;

/// Makes the namespace, and the Service in it.
pub async fn create_service(namespace: &str, is_load_balancer: bool) -> Result<()> {
    let api = Api::local()?;
    let labelled = json!({"metadata": {"name": namespace, "labels": {LABEL: "true"}}});
    api.all::<Namespace>().create(&labelled).await?;
    let spec = json!({"type": if is_load_balancer { "LoadBalancer" } else { "ClusterIP" }, "ipFamilyPolicy": "PreferDualStack", "selector": {LABEL: "true"}, "ports": [{"port": PROBE_PORT}]});
    let service = json!({"metadata": {"name": SERVICE}, "spec": spec});
    api.within::<Service>(namespace).create(&service).await?;
    Ok(())
}

pub async fn create_pod(namespace: &str, name: &str, node: &str) -> Result<()> {
    Api::local()?.within::<Pod>(namespace).create(&manifest(name, node)).await?;
    Ok(())
}

/// Isolates the namespace's pods for ingress, and lets them reach each other only if `allow`.
pub async fn set_policy(namespace: &str, allow: bool) -> Result<bool> {
    let rules = Vec::from_iter(allow.then(|| {
        json!({"from": [{"podSelector": {"matchLabels": {LABEL: "true"}}}], "ports": [{"port": PROBE_PORT}]})
    }));
    let spec = json!({"podSelector": {}, "ingress": rules});
    let name = if allow { "allow" } else { "deny" };
    let policy = json!({"metadata": {"name": name}, "spec": spec});
    match Api::local()?.within::<NetworkPolicy>(namespace).create(&policy).await {
        Err(error)
            if error.refusal.is_some_and(|(code, _)| code == http::StatusCode::FORBIDDEN) =>
        {
            Ok(false)
        }
        created => Ok(created.map(|_| true)?),
    }
}

pub async fn read(namespace: &str) -> Result<Probes> {
    let api = Api::local()?;
    let view = |pod: Pod| {
        let addresses = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
        let addresses = addresses.map(|it| it.ip.clone()).collect();
        Some((pod.name_any(), ProbePod { error: views::pod(&pod).error, addresses }))
    };
    let pods = api.within(namespace).list(ListParams::default(), view).await?;
    let service = api.within::<Service>(namespace).get(SERVICE).await?;
    Ok(Probes {
        pods: pods.into_iter().collect(),
        load_balancer: service.as_ref().map(load_balancers::service).unwrap_or_default(),
        service_addresses: service.and_then(|it| it.spec?.cluster_ips).unwrap_or_default(),
    })
}

/// Deletes the namespace, and those that killed runs left. Says whether this one is gone.
pub async fn delete(namespace: &str) -> Result<bool> {
    let (api, mut is_gone) = (Api::local()?, true);
    let namespaces = api.all::<Namespace>();
    for found in namespaces.list(ListParams::default().labels(LABEL), Some).await? {
        let name = found.name_any();
        let is_stale =
            found.creation_timestamp().is_some_and(|it| now() - it.0.as_second() > STALE_SECONDS);
        is_gone &= name != namespace;
        if (name == namespace || is_stale) && found.metadata.deletion_timestamp.is_none() {
            api.within::<Pod>(&name).delete_all(&DeleteParams::default().grace_period(1)).await?;
            namespaces.delete(&name, &DeleteParams::default()).await?;
        }
    }
    Ok(is_gone)
}

/// A probe pod. It goes through the scheduler, and passes the strictest Pod Security level.
fn manifest(name: &str, node: &str) -> Value {
    json!({
        "metadata": {"name": name, "labels": {LABEL: "true"}},
        "spec": {
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [
                {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]},
            ]}}},
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": 600,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65532, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "probe",
                "image": PROBE_IMAGE,
                "imagePullPolicy": "Never",
                "args": ["probe-serve", node],
                "env": [{"name": "LD_LIBRARY_PATH", "value": "/lib"}],
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
