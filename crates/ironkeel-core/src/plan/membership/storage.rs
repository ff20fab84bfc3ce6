//! What a node's drain or leaving does to the PersistentVolumes that only it can reach.

use std::path::Path;

use crate::base::text::{count, first};
use crate::finding::{Finding, Id};
use crate::model::{Node, layout};
use crate::observed::kube::ApiView;
use crate::observed::pods::EvictablePod;
use crate::observed::volumes::LocalVolume;
use crate::plan::rollout::cordons;
use crate::plan::{Blocker, Gate, Plan, Survey};

const FLAG: &str = "--allow-local-volume-loss";
const SHOWN: usize = 10;

/// Whether the volume's data is on this node alone. One whose place is unknown counts too.
fn is_only_on(survey: &Survey, api: &ApiView, volume: &LocalVolume, name: &str) -> bool {
    if volume.terms.is_empty() {
        let users = Vec::from_iter(
            api.evictable_pods.iter().flatten().filter(|pod| volume.is_used_by(pod)),
        );
        return users.is_empty() || users.iter().any(|pod| pod.node == name);
    }
    let mut reached = api.nodes.iter().filter(|(it, view)| volume.selects(it, &view.shape.labels));
    let Some(view) = api.nodes.get(name) else {
        // Its labels went with its Node.
        return reached.next().is_none();
    };
    let stays = |other: &str| {
        survey.with_departing.node(other).is_none_or(|other| !survey.standing(other).is_departing())
    };
    volume.selects(name, &view.shape.labels) && !reached.any(|(it, _)| it != name && stays(it))
}

/// Refuses a drain that would start a pod elsewhere, on an empty folder in place of its volume.
pub(in crate::plan) fn judge_drain(
    survey: &Survey,
    name: &str,
    pods: &[&EvictablePod],
    plan: &mut Plan,
) {
    let Ok(api) = &survey.world.api else { return };
    let tied = api
        .volumes
        .iter()
        .flatten()
        .filter(|it| !it.terms.is_empty() && is_only_on(survey, api, it, name));
    let tied = Vec::from_iter(tied);
    let waiting =
        Vec::from_iter(pods.iter().copied().filter(|pod| tied.iter().any(|it| it.is_used_by(pod))));
    if !waiting.is_empty() && survey.cluster.node(name).is_some() {
        let message = format!(
            "these pods have volumes on {name}, so they are down for as long as it is drained: {}",
            cordons::titles(&waiting)
        );
        plan.notices.push(Finding::warning(Id::LocalVolumesKept, message).on(name));
    }
    if survey.intent.options.allow.local_volume_loss || api.nodes.len() < 2 {
        return;
    }
    let loose = api.volumes.iter().flatten().filter(|volume| volume.terms.is_empty());
    let moves =
        |volume: &&LocalVolume| pods.iter().any(|pod| !pod.pinned && volume.is_used_by(pod));
    let left = Vec::from_iter(loose.filter(moves).take(SHOWN).map(ToString::to_string));
    if !left.is_empty() {
        let message = format!("draining {name} would move pods away from their hostPath volumes");
        let fix = format!(
            "tie those pods to {name} with a nodeSelector on its host name, or accept the loss with `{FLAG}`"
        );
        let refusal = Finding::error(Id::LocalVolumes, message).cause(left.join("\n"));
        plan.refusals.push(refusal.on(name).fix(fix));
    }
}

/// What would become of `volume`, unless the node comes back with it.
fn fate(survey: &Survey, node: &Node, volume: &LocalVolume) -> Option<&'static str> {
    let is_cleaned =
        |path: &String| layout::WRITTEN.iter().any(|it| Path::new(path).starts_with(it));
    if survey.intent.options.dismiss.contains(&node.name) {
        Some("its OS is installed again, which erases those on that disk")
    } else if !survey.cluster.node(&node.name).is_some_and(Node::has_kubelet) {
        Some("no other node can reach them, so their pods would never start again")
    } else if survey.intact(node).is_none() {
        Some("the machine is not the one that held them, so their pods would find no data")
    } else if volume.path.as_ref().is_some_and(is_cleaned) {
        Some("they are in a directory that is emptied when a node leaves")
    } else {
        volume
            .terms
            .is_empty()
            .then_some("with no node affinity, their pods would move without them")
    }
}

/// Refuses a removal that erases or strands local volumes. The gate is closed until they are known.
pub(in crate::plan) fn judge(survey: &Survey, node: &Node, plan: &mut Plan) -> Gate {
    let (name, allowed) = (&node.name, survey.intent.options.allow.local_volume_loss);
    if !node.has_kubelet() {
        return None;
    }
    let api = survey.world.api.as_ref().ok();
    let Some((api, volumes)) = api.and_then(|api| Some((api, api.volumes.as_ref()?))) else {
        plan.wants_detail = true;
        return (!allowed).then_some(Blocker::VolumesListed);
    };
    let local = volumes.iter().filter(|volume| is_only_on(survey, api, volume, name));
    let (lost, kept): (Vec<_>, Vec<_>) = local.partition(|it| fate(survey, node, it).is_some());
    let names = |volumes: &[&LocalVolume]| first(SHOWN, volumes).join("\n");
    let holds =
        |volumes: &[_]| format!("{name} holds {}", count(volumes.len(), "local PersistentVolume"));
    if let Some(why) = lost.first().and_then(|volume| fate(survey, node, volume)) {
        let message = format!("{}: {why}", holds(&lost));
        if allowed {
            plan.notices
                .push(Finding::warning(Id::LocalVolumes, message).on(name).cause(names(&lost)));
        } else {
            let fix =
                format!("move the data and delete those volumes, or accept the loss with `{FLAG}`");
            let refusal = Finding::error(Id::LocalVolumes, message).cause(names(&lost));
            plan.refusals.push(refusal.on(name).fix(fix));
        }
    }
    if !kept.is_empty() {
        let message = format!(
            "{}: the data stays, and their pods wait until it has joined again",
            holds(&kept)
        );
        plan.notices
            .push(Finding::warning(Id::LocalVolumesKept, message).on(name).cause(names(&kept)));
    }
    None
}
