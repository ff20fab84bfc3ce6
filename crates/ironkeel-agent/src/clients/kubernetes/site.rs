//! Stops the applications before the whole site goes off.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams};

use super::{Api, KUBE_SYSTEM, views};

/// That of `system-cluster-critical`.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const AT_ONCE: usize = 16;

impl Api {
    /// Each gets its whole grace period, while DNS, storage and the like still serve: those are left to
    /// their kubelets, as are pods that nothing would make again. No budget applies, since all go.
    pub async fn stop_pods(&self, nodes: &BTreeSet<String>, seconds: u64) -> Result<Vec<String>> {
        let ordinary = |pod: Pod| {
            let it = views::evictable_pod(&pod, &[])
                .filter(|it| !it.bare && nodes.contains(&it.node))?;
            let is_critical = it.namespace == KUBE_SYSTEM
                || pod.spec.as_ref()?.priority >= Some(CRITICAL_PRIORITY);
            pod.uid().filter(|_| !is_critical).map(|uid| (uid, it))
        };
        let list = async || {
            anyhow::Ok(BTreeMap::from_iter(self.all().list(ListParams::default(), ordinary).await?))
        };
        let mut left = list().await?;
        let places =
            Vec::from_iter(left.values().map(|it| (it.namespace.clone(), it.name.clone())));
        let delete = |(namespace, name): (String, String)| async move {
            self.within::<Pod>(&namespace).delete(&name, &DeleteParams::default()).await
        };
        stream::iter(places).map(delete).buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        let started = Instant::now();
        while !left.is_empty() && started.elapsed().as_secs() < seconds {
            tokio::time::sleep((started.elapsed() / 10).max(Duration::from_millis(500))).await;
            let found = list().await?;
            left.retain(|uid, _| found.contains_key(uid));
        }
        Ok(left.values().map(|it| it.title()).collect())
    }
}
