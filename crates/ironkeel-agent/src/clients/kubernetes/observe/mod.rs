//! Reads what the planner and `doctor` need from the API.

mod known_nodes;

use std::collections::BTreeSet;

use anyhow::Result;
use ironkeel_core::observed::kube::{ApiView, DeprecatedApi, path as object_path};
use ironkeel_core::render::objects::ingress;
use ironkeel_core::report::diagnosis::endpoints::Policies;
use ironkeel_core::rules::{ceph, reboot};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::node::v1::RuntimeClass;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::Value;

use super::policies::UNFINISHED;
use super::{Api, KUBE_SYSTEM, few_at_once, holder, load_balancers, views};
pub use known_nodes::KnownNodes;

impl Api {
    /// Reads the Nodes, Ironkeel's own pods and the objects at `paths`. With `detail` it also lists the
    /// pods that drains would move, and the local volumes.
    pub async fn observe(
        &self,
        paths: &[String],
        detail: bool,
        known: &mut KnownNodes,
    ) -> Result<ApiView> {
        // One after the other, so that they share a connection.
        let mut view = ApiView { nodes: known.views(self).await?, ..ApiView::default() };
        // The pods that a node's shutdown ended stay listed beside their replacements.
        let own = ListParams::default()
            .labels(&format!("k8s-app in (kube-dns,{})", ingress::NAME))
            .fields(UNFINISHED);
        for pod in self.within::<Pod>(KUBE_SYSTEM).list(own, Some).await? {
            let is_dns = pod.labels().values().any(|it| it == "kube-dns");
            let mut pod = self.explain(&pod).await;
            if let Some(node) = pod.node.as_ref().filter(|it| !view.nodes.contains_key(*it)) {
                pod.error = Some(format!("its Node {node} is deleted"));
            }
            let pods = if is_dns { &mut view.dns_pods } else { &mut view.ingress_pods };
            pods.push(pod);
        }
        view.gateway_kinds =
            self.resources(ingress::GATEWAY_API).await?.into_iter().map(|it| it.name).collect();
        view.ceph_fault = self.ceph_fault().await;
        let class =
            |it: RuntimeClass| serde_json::to_value(it).ok().map(|it| (object_path(&it), it));
        view.objects.extend(self.all().list(ListParams::default(), class).await?);
        view.rebooting = holder(self.lease(reboot::LEASE).await?.as_ref()).map(str::to_owned);
        view.load_balancers =
            self.load_balancers().await?.iter().map(load_balancers::service).collect();
        view.network_policy = self.any_policy().await?;
        if detail {
            view.evictable_pods = Some(self.evictable_pods(None).await?);
            view.volumes = Some(self.all().list(ListParams::default(), views::local_volume).await?);
        }
        let objects = few_at_once(paths.iter().map(|path| self.object(path)).collect()).await?;
        for (path, mut object) in paths.iter().zip(objects) {
            if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
                metadata.remove("managedFields");
                view.objects.insert(path.clone(), object);
            }
        }
        Ok(view)
    }

    pub async fn ceph_fault(&self) -> Option<String> {
        let fault = |it: Value| ceph::fault(&it, ironkeel_wire::system::now());
        match self.collection(ceph::CLUSTERS.to_owned()).list(ListParams::default(), fault).await {
            Ok(faults) => faults.into_iter().next(),
            Err(error) => Some(format!("Rook's CephClusters cannot be listed: {error}")),
        }
    }

    /// One NetworkPolicy, and the DaemonSets that might enforce it. `None` if there is no policy.
    pub async fn policies(&self) -> Result<Option<Policies>> {
        let Some(example) = self.any_policy().await? else { return Ok(None) };
        let name = |set: DaemonSet| set.metadata.name;
        Ok(Some(Policies {
            example,
            daemon_sets: self.all().list(ListParams::default(), name).await?,
        }))
    }

    async fn any_policy(&self) -> Result<Option<String>> {
        let (first, _) = self.all::<NetworkPolicy>().page(ListParams::default().limit(1)).await?;
        Ok(first.first().map(|policy| views::title(&policy.metadata)))
    }

    pub async fn deprecated(&self) -> Result<BTreeSet<DeprecatedApi>> {
        Ok(DeprecatedApi::read(&self.text("/metrics").await?))
    }
}
