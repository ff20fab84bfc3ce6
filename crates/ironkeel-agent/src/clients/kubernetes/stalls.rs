//! Finds the pods that are held up, by the warning Events that still hold for them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures_util::future::try_join_all;
use ironkeel_core::report::diagnosis::work::{Stage, Stall};
use ironkeel_wire::system::now;
use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{Event, ObjectReference, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::api::ListParams;

use super::{Api, views};

/// For how long a pod may take over a stage before it counts as stuck.
const SECONDS: i64 = 10;
/// Of each stage, so many of the newest are looked up.
const MOST: usize = 20;

impl Api {
    pub(super) async fn stalls(&self) -> Result<Vec<Stall>> {
        let read = |it: Event| {
            let renewed = it.series.and_then(|it| it.last_observed_time).or(it.event_time);
            let time = it.last_timestamp.map(|it| it.0).or(renewed.map(|it| it.0));
            // The kubelet repeats a failed pull's reason alone, after the Event that has its cause.
            let error =
                it.message.filter(|it| !it.starts_with("Error: ") || it[7..].contains(' '))?;
            Some((time, Stage::of(&it.reason?)?, it.involved_object, error))
        };
        let mut events =
            self.all().list(ListParams::default().fields("type=Warning"), read).await?;
        events.sort_by_key(|(time, ..)| Reverse(*time));
        let (mut seen, mut counts) = (BTreeSet::new(), BTreeMap::<_, usize>::new());
        events.retain(|(_, stage, object, _)| {
            let count = counts.entry(*stage).or_default();
            let is_new = *count < MOST && seen.insert(object.uid.clone());
            *count += usize::from(is_new);
            is_new
        });
        let found =
            events.into_iter().map(|(_, stage, object, error)| self.stall(stage, object, error));
        Ok(try_join_all(found).await?.into_iter().flatten().collect())
    }

    async fn stall(
        &self,
        stage: Stage,
        object: ObjectReference,
        error: String,
    ) -> Result<Option<Stall>> {
        let (namespace, name) =
            (object.namespace.unwrap_or_default(), object.name.unwrap_or_default());
        let found = match object.kind.as_deref() {
            Some("ReplicaSet") => {
                let set = self.within::<ReplicaSet>(&namespace).get(&name).await?;
                set.filter(lacks_pods).map(|it| (it.metadata, None))
            }
            Some("Pod") => {
                let pod = self.within::<Pod>(&namespace).get(&name).await?;
                let pod = pod.filter(|it| it.uid() == object.uid && is_held(it, stage));
                pod.map(|it| (it.metadata, it.spec.and_then(|it| it.node_name)))
            }
            _ => None,
        };
        Ok(found.map(|(metadata, node)| {
            let owner = metadata.owner_references.iter().flatten().next().map(|it| it.uid.clone());
            let owner = owner.or(object.uid).unwrap_or_default();
            Stall { stage, title: views::title(&metadata), node, owner, error }
        }))
    }
}

fn lacks_pods(set: &ReplicaSet) -> bool {
    let mut conditions = set.status.iter().flat_map(|it| it.conditions.iter().flatten());
    conditions.any(|it| {
        it.type_.as_deref() == Some("ReplicaFailure") && it.status.as_deref() == Some("True")
    })
}

fn is_held(pod: &Pod, stage: Stage) -> bool {
    let is_old =
        |time: &Option<Time>| time.as_ref().is_some_and(|it| now() - it.0.as_second() > SECONDS);
    let Some(status) = &pod.status else { return false };
    let lacks = |name: &str| {
        status.conditions.iter().flatten().any(|it| it.type_ == name && it.status == "False")
    };
    let containers = [&status.init_container_statuses, &status.container_statuses];
    let waits = containers
        .into_iter()
        .flatten()
        .flatten()
        .any(|it| it.state.as_ref().is_some_and(|it| it.waiting.is_some()));
    match stage {
        Stage::Stop => is_old(&pod.metadata.deletion_timestamp),
        _ if pod.metadata.deletion_timestamp.is_some()
            || !is_old(&pod.metadata.creation_timestamp) =>
        {
            false
        }
        Stage::Create => false,
        Stage::Schedule => lacks("PodScheduled"),
        Stage::Volume | Stage::Sandbox => {
            status.phase.as_deref() == Some("Pending") && lacks("PodReadyToStartContainers")
        }
        Stage::Container => waits,
    }
}
