//! What a node's leaving does to the PersistentVolumes that only it can reach.

use std::collections::BTreeMap;
use std::path::Path;

use super::{Gate, Plan, Survey};
use crate::finding::{Finding, count};
use crate::kube::ApiView;
use crate::layout;
use crate::model::Node;
use crate::volumes::LocalVolume;

const FLAG: &str = "--allow-local-volume-loss";
const SHOWN: usize = 10;

fn is_only_on(survey: &Survey, api: &ApiView, volume: &LocalVolume, name: &str) -> bool {
    if volume.terms.is_empty() {
        let pods = survey.tenants(name).unwrap_or_default();
        return pods.iter().flat_map(|pod| &pod.claims).any(|it| volume.claim.as_ref() == Some(it));
    }
    let hostname = BTreeMap::from([("kubernetes.io/hostname".to_owned(), name.to_owned())]);
    let labels = api.nodes.get(name).map_or(&hostname, |view| &view.shape.labels);
    let stays = |other: &str| {
        survey.actual.node(other).is_none_or(|other| !survey.standing(other).is_departing())
    };
    volume.selects(name, labels)
        && !api.nodes.iter().any(|(it, view)| volume.selects(it, &view.shape.labels) && stays(it))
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
        Some("the machine is not the one that held them, so their pods may start with no data")
    } else if volume.path.as_ref().is_some_and(is_cleaned) {
        Some("they are in a folder that is emptied when a node leaves")
    } else {
        volume
            .terms
            .is_empty()
            .then_some("with no node affinity, their pods would move without them")
    }
}

/// Refuses a removal that erases or strands local volumes. The gate is closed until they are known.
pub(super) fn judge(survey: &Survey, node: &Node, plan: &mut Plan) -> Gate {
    let (name, allowed) = (&node.name, survey.intent.options.allow.local_volume_loss);
    if !node.has_kubelet() {
        return None;
    }
    let api = survey.world.api.as_ref().ok();
    let Some((api, volumes)) = api.and_then(|api| Some((api, api.volumes.as_ref()?))) else {
        plan.wants_detail = true;
        return (!allowed)
            .then(|| format!("the API lists its local volumes, or you pass `{FLAG}`"));
    };
    let local = volumes.iter().filter(|volume| is_only_on(survey, api, volume, name));
    let (lost, kept): (Vec<_>, Vec<_>) = local.partition(|it| fate(survey, node, it).is_some());
    let names = |volumes: &[&LocalVolume]| {
        let more = (volumes.len() > SHOWN).then(|| format!("and {} more", volumes.len() - SHOWN));
        Vec::from_iter(volumes.iter().take(SHOWN).map(ToString::to_string).chain(more)).join("\n")
    };
    let holds =
        |volumes: &[_]| format!("{name} holds {}", count(volumes.len(), "local PersistentVolume"));
    if let Some(why) = lost.first().and_then(|volume| fate(survey, node, volume)) {
        let message = format!("{}: {why}", holds(&lost));
        if allowed {
            plan.notices
                .push(Finding::warning("local-volumes", message).on(name).cause(names(&lost)));
        } else {
            let fix =
                format!("move the data and delete those volumes, or accept the loss with `{FLAG}`");
            let refusal = Finding::error("local-volumes", message).cause(names(&lost));
            plan.refusals.push(refusal.on(name).fix(fix));
        }
    }
    if !kept.is_empty() {
        let message = format!(
            "{}: the data stays, and their pods wait until it has joined again",
            holds(&kept)
        );
        plan.notices
            .push(Finding::warning("local-volumes-kept", message).on(name).cause(names(&kept)));
    }
    None
}
