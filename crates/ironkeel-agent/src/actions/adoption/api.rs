//! What an adoption reads and changes in the API: above all, where kube-proxy's DaemonSet runs.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::observed::kubeadm::{self, Objects, PROXY, PROXY_LABEL};
use ironkeel_core::render::objects::dns;
use ironkeel_core::services::metrics;
use k8s_openapi::api::batch::v1::{CronJob, Job};
use k8s_openapi::api::core::v1::{Node, Pod, PodSpec, Service};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::clients::kubernetes::{Api, views};
use crate::state;

const PROXY_CONFIG: &str = "/api/v1/namespaces/kube-system/configmaps/kube-proxy";
/// Holds the DaemonSet's own update strategy for as long as it is tied to labelled Nodes.
const STRATEGY: &str = "ironkeel/update-strategy";

pub async fn objects() -> Result<Objects> {
    let api = Api::local()?;
    let node = |node: Node| {
        let all = node.status.iter().flat_map(|it| it.addresses.iter().flatten());
        let addresses = all
            .filter(|it| it.type_ == "InternalIP")
            .filter_map(|it| it.address.parse().ok())
            .collect();
        Some(kubeadm::Node {
            name: node.name_any(),
            addresses,
            taints: views::node_fields(&node).taints,
        })
    };
    let service =
        |it: Service| Some((views::title(&it.metadata), it.spec?.cluster_ip?.parse().ok()?));
    let text = async |path: &str, pointer: &str| -> Result<_> {
        Ok(api.object(path).await?.pointer(pointer).and_then(Value::as_str).map(str::to_owned))
    };
    let has_proxy = !api.object(PROXY).await?.is_null();
    Ok(Objects {
        nodes: api.all().list(ListParams::default(), node).await?,
        kube_proxy: text(PROXY_CONFIG, "/data/config.conf").await?.filter(|_| has_proxy),
        corefile: text(dns::CONFIG_MAP, "/data/Corefile").await?,
        dns_image: text(dns::DEPLOYMENT, "/spec/template/spec/containers/0/image").await?,
        services: api.all().list(ListParams::default(), service).await?.into_iter().collect(),
        mounts: mounts(&api).await?,
    })
}

fn is_owned(object: &impl ResourceExt, by: &str) -> bool {
    object.owner_references().iter().any(|it| it.kind == by)
}

async fn mounts(api: &Api) -> Result<BTreeMap<String, BTreeSet<String>>> {
    let of = |kind: &str, metadata: &ObjectMeta, spec: PodSpec| {
        let paths = spec.volumes.into_iter().flatten().filter_map(|it| Some(it.host_path?.path));
        let user = format!("the {kind} {}", views::title(metadata));
        let paths = paths.map(|it| it.trim_end_matches('/').to_owned());
        Vec::from_iter(
            paths
                .filter(|it| Path::new(it).starts_with(layout::KUBERNETES))
                .map(|it| (it, user.clone())),
        )
    };
    let pod = |pod: Pod| {
        // The hosts' manifests tell of static pods.
        let is_covered = is_owned(&pod, "Node") || is_owned(&pod, "Job");
        Some(of("pod", &pod.metadata, pod.spec.filter(|_| !is_covered)?))
    };
    let job = |job: Job| {
        let conditions = job.status.iter().flat_map(|it| it.conditions.iter().flatten());
        let has_ended = conditions
            .into_iter()
            .any(|it| it.status == "True" && ["Complete", "Failed"].contains(&&*it.type_));
        let counts = !has_ended && !is_owned(&job, "CronJob");
        Some(of("Job", &job.metadata, job.spec.filter(|_| counts)?.template.spec?))
    };
    let cron_job = |job: CronJob| {
        Some(of("CronJob", &job.metadata, job.spec.job_template.spec?.template.spec?))
    };
    let mut users = api.all().list(ListParams::default(), pod).await?;
    users.extend(api.all().list(ListParams::default(), job).await?);
    users.extend(api.all().list(ListParams::default(), cron_job).await?);
    let mut all = BTreeMap::<_, BTreeSet<_>>::new();
    for (path, user) in users.into_iter().flatten() {
        all.entry(path).or_default().insert(user);
    }
    Ok(all)
}

async fn label(api: &Api, node: &str, wanted: bool) -> Result<()> {
    let patch = json!({"metadata": {"labels": {PROXY_LABEL: wanted.then_some("true")}}});
    Ok(api.all::<Node>().merge_if_current(node, &patch).await.map(drop)?)
}

/// Has the DaemonSet put its pod on this node, or take it away.
pub async fn want_proxy_pod(wanted: bool) -> Result<()> {
    let api = Api::as_kubelet(Duration::from_secs(15))?;
    let name = state::node_name()?;
    // The balancer may not yet have seen that an API server is back.
    for _ in 0..10 {
        if label(&api, &name, wanted).await.is_ok() {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    label(&api, &name, wanted).await
}

async fn patch_proxy(api: &Api, kept: Option<String>, strategy: Value) -> Result<()> {
    let selector = json!({PROXY_LABEL: kept.as_ref().map(|_| "true")});
    let spec =
        json!({"updateStrategy": strategy, "template": {"spec": {"nodeSelector": selector}}});
    let (sets, name) = api.locate(PROXY);
    Ok(sets
        .merge(name, &json!({"metadata": {"annotations": {STRATEGY: kept}}, "spec": spec}))
        .await
        .map(drop)?)
}

/// The last of `objects` is the sign that all this is done.
pub async fn prepare(proxied: &[String], objects: &[Value]) -> Result<()> {
    let api = Api::local()?;
    let (first, last) = objects.split_at(objects.len().saturating_sub(1));
    api.apply_all(first).await?;
    let proxy = api.object(PROXY).await?;
    if !proxy.is_null() && proxy["metadata"]["annotations"][STRATEGY].is_null() {
        for node in proxied {
            label(&api, node, true).await?;
        }
        // So that the new selector replaces no pod.
        let strategy = json!({"type": "OnDelete", "rollingUpdate": null});
        patch_proxy(&api, Some(proxy["spec"]["updateStrategy"].to_string()), strategy).await?;
    }
    api.apply_all(last).await
}

pub async fn restore(paths: &[String]) -> Result<()> {
    let api = Api::local()?;
    if let Some(strategy) = api.object(PROXY).await?["metadata"]["annotations"][STRATEGY].as_str() {
        patch_proxy(&api, None, serde_json::from_str(strategy)?).await?;
    }
    for node in api.all().list(ListParams::default(), |it: Node| Some(it.name_any())).await? {
        let patch = json!({"metadata": {"labels": {PROXY_LABEL: null}, "annotations": {"ironkeel/shape": null}}});
        api.all::<Node>().merge_if_current(&node, &patch).await?;
    }
    api.delete_at(paths).await?;
    let metrics = format!("/apis/apiregistration.k8s.io/v1/apiservices/{}", metrics::API_SERVICE);
    if api.object(&metrics).await?["spec"]["service"]["name"] == metrics::SERVICE {
        api.delete_at(&[metrics]).await?;
    }
    Ok(())
}

/// Only the one that an adoption has left with no nodes.
pub async fn delete_proxy() -> Result<()> {
    let api = Api::local()?;
    if api.object(PROXY).await?["metadata"]["annotations"][STRATEGY].is_string() {
        api.delete_at(&[PROXY_CONFIG, PROXY].map(str::to_owned)).await?;
    }
    Ok(())
}
