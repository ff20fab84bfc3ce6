//! What lives in the Kubernetes API, and the conditions that make a cluster whole.

pub(super) mod backend;
pub(super) mod dns;
mod load_balancer;
mod network_policy;
mod own_objects;

use super::membership::ledger::Ledger;
use super::node::Prepared;
use super::step::Action;
use super::{Awaited, Blocker, LogSource, Plan, RenderCache, Standing, Survey, diff, gate};
use crate::base::text::{count, list};
use crate::base::yaml;
use crate::finding::{Finding, Id};
use crate::model::unit::Unit;
use crate::model::workloads::Ingress;
use crate::model::{self, Backend, Role};
use crate::observed::Observation;
use crate::observed::kube::{ApiView, NodeView, PodView};
use crate::render::{self, objects};
use crate::services::NodeFeature;
pub use network_policy::some_node_ignores_policies;
pub use own_objects::stale_objects;

pub fn objects(
    survey: &Survey,
    nodes: &[Prepared],
    ledger: &Ledger,
    memory: &mut RenderCache,
    plan: &mut Plan,
) {
    let world = survey.world;
    let on = survey.api_host();
    let empty = ApiView::default();
    let api = match &world.api {
        Ok(api) => api,
        // Before any API server has run, what it lacks is known. After that it is not.
        Err(_) if survey.seen().all(|(_, found)| !found.is_enabled(Unit::KubeApiserver)) => &empty,
        Err(error) => {
            if world.api_host().is_some() {
                plan.wait(Some(on), Awaited::Api, error, 60).log_source =
                    Some(LogSource::Unit(Unit::KubeApiserver));
            }
            return;
        }
    };
    let answers = gate(world.api.is_ok(), Blocker::ApiReady);
    for name in ledger.record.ghosts.iter().filter(|name| api.nodes.contains_key(*name)) {
        plan.add_on(
            Some(name),
            on,
            Action::DeleteNode(name.clone()),
            "only the backup has it",
            None,
        );
    }

    network_policy::plan(survey, api, plan);
    load_balancer::plan(survey, api, plan);
    own_objects::plan(survey, api, nodes, memory, plan);
    for (node, _) in survey.active().filter(|(node, _)| node.has_kubelet()) {
        let (shape, view) = (render::shape(node), api.nodes.get(&node.name));
        if !view.is_some_and(|view| view.has_shape(&shape)) {
            let diffs = view.filter(|_| plan.explains).map(|view| {
                diff::unified(
                    &format!("Node/{}", node.name),
                    Some(&held(view, &shape)),
                    &yaml::to_string(&shape),
                )
            });
            let carried = ledger.record.carried.get(&node.name).cloned();
            let action = Action::ShapeNode { name: node.name.clone(), shape, carried };
            let reason = if view.is_some() { "changed" } else { "the Node is missing" };
            // Only the record can tell a later run that this Node is Ironkeel's to delete.
            let after = answers.clone().or(ledger.gate.clone().filter(|_| view.is_none()));
            plan.add_on(Some(&node.name), on, action, reason, after).diffs = Vec::from_iter(diffs);
        }
    }
}

/// The part of a Node's shape that is Ironkeel's business, as YAML.
fn held(view: &NodeView, wanted: &model::LabelsAndTaints) -> String {
    let mut shape = view.shape.clone();
    shape
        .labels
        .retain(|key, _| wanted.labels.contains_key(key) || view.owned.labels.contains_key(key));
    shape.taints.retain(|taint| wanted.taints.contains(taint) || view.owned.taints.contains(taint));
    yaml::to_string(&shape)
}

pub fn conditions(survey: &Survey, plan: &mut Plan) {
    let Ok(api) = &survey.world.api else { return };
    let own_network = survey.cluster.network.backend == Backend::None;
    let mut unready = Vec::new();
    let views = survey.cluster.nodes.iter().filter_map(|node| api.nodes.get(&node.name));
    let routable = views.filter(|view| is_routable(view)).count();
    for (node, found) in survey.active().filter(|(node, found)| {
        node.has_kubelet()
            && node.units().all(|unit| found.health(unit).is_ok())
            && found.feature_error(NodeFeature::PodNetwork).is_none()
    }) {
        let Some(view) = api.nodes.get(&node.name) else { continue };
        let name = Some(node.name.as_str());
        let is_built_in = !own_network && !backend::is_crossing(survey, node, found);
        let peers = routable.saturating_sub(usize::from(is_routable(view)));
        if let Some(error) = route_problem(peers, view, found).filter(|_| is_built_in) {
            plan.wait(name, Awaited::Feature(NodeFeature::PodNetwork), error, 90).log_source =
                Some(LogSource::Unit(Unit::IronkeelNode));
        } else if is_hearsay(view, found) {
            plan.wait(
                name,
                Awaited::NodeStatus,
                "its kubelet has not reported since it started",
                90,
            );
        } else if !view.has_pod_range {
            plan.wait(
                name,
                Awaited::PodRange,
                "the controller manager has not given it one yet",
                90,
            );
        } else if own_network && !survey.intent.options.expects_network && view.lacks_network {
            unready.push(&node.name);
        } else if let Some(error) = &view.error {
            plan.wait(name, Awaited::NodeReady, error, 120).log_source =
                Some(LogSource::Unit(Unit::Kubelet));
        }
    }
    if !unready.is_empty() && survey.cluster.addons.is_empty() {
        plan.findings.push(
            Finding::warning(
                Id::NoPodNetwork,
                format!(
                    "{} will be Ready, and CoreDNS will start, once there is a pod network",
                    list(&unready)
                ),
            )
            .fix("list your CNI plugin in `addons`, or install it with the kubeconfig from `ironkeel kubeconfig`"),
        );
    }
    if !plan.steps.is_empty() || !plan.waits.is_empty() {
        return;
    }
    for (node, found) in survey.active() {
        if let Some(error) = found.feature_error(NodeFeature::ServiceRules) {
            plan.wait(Some(&node.name), Awaited::Feature(NodeFeature::ServiceRules), error, 60)
                .log_source = Some(LogSource::Unit(Unit::KubeProxy));
        }
    }
    load_balancer::await_announcers(survey, api, plan);
    if let Some(vip) = survey.applied_vip() {
        let services = || survey.seen().filter_map(|(_, found)| found.service.as_ref());
        // A controller that did not answer may be the holder.
        let all_seen = survey
            .with_departing
            .with_role(Role::Controller)
            .all(|node| survey.standing(node) == Standing::Active);
        if all_seen && !services().any(|service| service.holds_vip) {
            plan.wait(None, Awaited::VipHolder(vip), "the election is not over", 30);
        }
    }
    await_own_pods(survey, plan);
}

/// Once all else is done, waits for CoreDNS and the ingress controller.
pub fn await_own_pods(survey: &Survey, plan: &mut Plan) {
    let (Ok(api), options) = (&survey.world.api, survey.intent.options) else { return };
    let lacks_plugin = survey.cluster.network.backend == Backend::None
        && !options.expects_network
        && survey
            .active()
            .any(|(node, _)| survey.view(&node.name).is_some_and(|it| it.lacks_network));
    let can_run = !lacks_plugin && api.nodes.values().any(NodeView::takes_pods);
    if !can_run || !plan.steps.is_empty() || !plan.waits.is_empty() {
        return;
    }
    let all_ready = survey.cluster.nodes.iter().filter(|node| node.has_kubelet()).all(|node| {
        survey.standing(node) == Standing::Active
            && api.nodes.get(&node.name).is_some_and(NodeView::takes_pods)
    });
    // Under `--only` no objects were applied, and its only nodes may be in maintenance.
    let has_room =
        |it: &Ingress| it.placement(survey.cluster).nodes.iter().any(|node| !node.maintenance);
    let is_due = options.only.is_empty()
        && survey.has_applied_ingress()
        && survey.cluster.workloads.ingress.as_ref().is_some_and(has_room);
    let ingress = ingress_problem(api, all_ready).filter(|_| is_due);
    for (subject, problem) in
        [(Awaited::CoreDns, dns_problem(api, all_ready)), (Awaited::Ingress, ingress)]
    {
        let Some((error, pod)) = problem else { continue };
        let wait = plan.wait(None, subject, error, 120);
        wait.crashes = pod.map_or(0, |pod| pod.crashes);
        wait.log_source = pod
            .map(|pod| LogSource::Pod { namespace: pod.namespace.clone(), name: pod.name.clone() });
    }
}

/// After a restore or a power loss, the API still holds what the node's kubelet said before.
pub(super) fn is_hearsay(view: &NodeView, found: &Observation) -> bool {
    let uptime = found.units.get(&Unit::Kubelet).map_or(u64::MAX, |state| state.uptime_seconds);
    // Both figures are rounded. Later on, a step of the clock is the likelier cause.
    uptime < super::node::units::YOUTH_SECONDS
        && view.reported.is_some_and(|at| at + 2 < found.facts.now - uptime.cast_signed())
}

fn is_routable(view: &NodeView) -> bool {
    let has_transport = view.network_labels().transports.is_none_or(|it| !it.is_empty());
    view.has_pod_range && !view.kubelet_version.is_empty() && has_transport
}

/// A route that cannot be made is the node service's own error. This is about those that it has
/// yet to hear of.
fn route_problem(peers: usize, view: &NodeView, found: &Observation) -> Option<String> {
    let service = found.service.as_ref()?;
    if service.pod_range.is_none() {
        return Some(if view.has_pod_range {
            "the node service has not set up its pod CIDR yet".to_owned()
        } else {
            "the controller manager has not given it a pod CIDR yet".to_owned()
        });
    }
    (service.routes < peers)
        .then(|| format!("it has routes to {} of {}", service.routes, count(peers, "other node")))
}

/// Why a Deployment is not as it should be, and the pod that shows it.
type Problem<'a> = Option<(String, Option<&'a PodView>)>;

pub fn dns_problem(api: &ApiView, all_nodes_ready: bool) -> Problem<'_> {
    problem(api, objects::dns::DEPLOYMENT, &api.dns_pods, all_nodes_ready)
}

pub fn ingress_problem(api: &ApiView, all_nodes_ready: bool) -> Problem<'_> {
    problem(api, objects::ingress::DEPLOYMENT, &api.ingress_pods, all_nodes_ready)
}

/// With a node down, its replica may stay away for minutes, so one ready replica is enough unless
/// `all_nodes_ready`.
fn problem<'a>(
    api: &ApiView,
    path: &str,
    pods: &'a [PodView],
    all_nodes_ready: bool,
) -> Problem<'a> {
    let Some(deployment) = api.objects.get(path) else {
        return Some(("its Deployment is missing".to_owned(), None));
    };
    let (wanted, status) =
        (deployment["spec"]["replicas"].as_u64().unwrap_or(1), &deployment["status"]);
    let ready = pods.iter().filter(|pod| pod.error.is_none()).count() as u64;
    // Until all three agree, the ready pods may be old ones that are about to go.
    let rolled_out = status["observedGeneration"] == deployment["metadata"]["generation"]
        && ["replicas", "updatedReplicas", "readyReplicas"].iter().all(|key| status[key] == wanted);
    if ready > 0 && (!all_nodes_ready || (rolled_out && ready >= wanted)) {
        return None;
    }
    let worst = pods.iter().filter(|pod| pod.error.is_some()).max_by_key(|pod| pod.crashes);
    let detail = worst.and_then(|pod| Some(format!("; {}: {}", pod.name, pod.error.as_ref()?)));
    let detail = detail.or((!rolled_out).then(|| "; not all are up to date".to_owned()));
    Some((format!("{ready} of {wanted} replicas are ready{}", detail.unwrap_or_default()), worst))
}
