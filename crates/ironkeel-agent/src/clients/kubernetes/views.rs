//! Turns the API's objects into the core's small views of them.

use std::net::IpAddr;

use ironkeel_core::model::Taint;
use ironkeel_core::observed::kube::{NodeView, PodView};
use ironkeel_core::observed::node_fields::NodeFields;
use ironkeel_core::observed::pods::{CredentialPod, EvictablePod};
use ironkeel_core::observed::volumes::LocalVolume;
use ironkeel_core::rules::reboot::{NodeState, RebootAnnotations};
use ironkeel_core::services::network::labels::NetworkLabels;
use ironkeel_core::services::network::routes;
use k8s_openapi::api::core::v1::{
    self, ContainerStatus, Node, NodeCondition, PersistentVolume, Pod, PodCondition, Volume,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::ResourceExt;
use kube::core::{Selector, SelectorExt};

const PRESSURES: [&str; 3] = ["DiskPressure", "MemoryPressure", "PIDPressure"];
/// The runtime's reason. The kubelet has no field for it, and quotes it in the Ready condition.
const NO_NETWORK: &str = "NetworkPluginNotReady";
const ROOT_CA: &str = "kube-root-ca.crt";

/// As in `NAMESPACE/NAME`.
pub fn title(metadata: &ObjectMeta) -> String {
    [&metadata.namespace, &metadata.name].map(|it| it.as_deref().unwrap_or_default()).join("/")
}

pub fn taint(taint: &v1::Taint) -> Taint {
    let v1::Taint { key, value, effect, .. } = taint.clone();
    Taint { key, value: value.unwrap_or_default(), effect }
}

pub fn node_fields(node: &Node) -> NodeFields {
    let spec = node.spec.as_ref();
    NodeFields {
        labels: node.labels().clone(),
        annotations: node.annotations().clone(),
        taints: spec.iter().flat_map(|spec| spec.taints.iter().flatten()).map(taint).collect(),
        unschedulable: spec.is_some_and(|spec| spec.unschedulable == Some(true)),
    }
}

fn node_conditions(node: &Node) -> impl Iterator<Item = &NodeCondition> {
    node.status.iter().flat_map(|status| status.conditions.iter().flatten())
}

pub fn node(node: &Node) -> NodeView {
    let ready = node_conditions(node).find(|condition| condition.type_ == "Ready");
    let error = match ready {
        Some(ready) if ready.status == "True" => None,
        Some(ready) => Some(ready.message.clone().unwrap_or_default()),
        None => Some("its kubelet has not reported yet".to_owned()),
    };
    let is_pressure =
        |it: &&NodeCondition| it.status == "True" && PRESSURES.contains(&it.type_.as_str());
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    let fields = node_fields(node);
    NodeView {
        lacks_network: error.as_ref().is_some_and(|error| error.contains(NO_NETWORK)),
        error,
        kubelet_version: info
            .map_or("", |it| it.kubelet_version.trim_start_matches('v'))
            .to_owned(),
        has_pod_range: node.spec.as_ref().is_some_and(|spec| spec.pod_cidr.is_some()),
        reported: ready.and_then(|it| Some(it.last_heartbeat_time.as_ref()?.0.as_second())),
        pressures: node_conditions(node).filter(is_pressure).map(|it| it.type_.clone()).collect(),
        cordon: fields.cordon(),
        shape: fields.shape(),
        owned: fields.owned(),
    }
}

/// What the rules for unattended reboots need of a Node.
pub fn reboot_state(node: &Node) -> NodeState {
    let info = node.status.as_ref().and_then(|status| status.node_info.as_ref());
    let fields = node_fields(node);
    NodeState {
        boot_id: info.map(|info| info.boot_id.clone()).unwrap_or_default(),
        ready: node_conditions(node).any(|it| it.type_ == "Ready" && it.status == "True"),
        cordon: fields.cordon(),
        annotations: RebootAnnotations::read(&fields),
    }
}

pub fn internal_addresses(node: &Node) -> impl Iterator<Item = IpAddr> {
    let all = node.status.iter().flat_map(|status| status.addresses.iter().flatten());
    all.filter(|it| it.type_ == "InternalIP").filter_map(|it| it.address.parse().ok())
}

/// What routing needs of a Node. Values that do not parse are dropped, so that one odd Node cannot
/// hide the others.
pub fn route_target(node: &Node) -> routes::Node {
    let ranges =
        node.spec.iter().flat_map(|it| it.pod_cidr.iter().chain(it.pod_cidrs.iter().flatten()));
    let mut ranges = Vec::from_iter(ranges.filter_map(|range| range.parse().ok()));
    ranges.dedup();
    let labels = NetworkLabels::read(node.labels());
    routes::Node { ranges, addresses: internal_addresses(node).collect(), labels }
}

fn pod_condition<'p>(pod: &'p Pod, kind: &str) -> Option<&'p PodCondition> {
    pod.status.as_ref()?.conditions.iter().flatten().find(|condition| condition.type_ == kind)
}

fn is_ready(pod: &Pod) -> bool {
    pod_condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

fn first_container(pod: &Pod) -> Option<&ContainerStatus> {
    pod.status.as_ref()?.container_statuses.as_ref()?.first()
}

fn waiting(pod: &Pod) -> Option<&v1::ContainerStateWaiting> {
    first_container(pod)?.state.as_ref()?.waiting.as_ref()
}

pub fn is_being_created(pod: &Pod) -> bool {
    waiting(pod).is_some_and(|it| it.reason.as_deref() == Some("ContainerCreating"))
}

fn node_name(pod: &Pod) -> Option<String> {
    pod.spec.as_ref()?.node_name.clone()
}

pub fn pod(pod: &Pod) -> PodView {
    let error = if pod.metadata.deletion_timestamp.is_some() {
        Some("it is terminating".to_owned())
    } else if is_ready(pod) {
        None
    } else if node_name(pod).is_none() {
        let why = pod_condition(pod, "PodScheduled").and_then(|it| it.message.clone());
        Some(why.unwrap_or("it is not scheduled yet".to_owned()))
    } else if let Some(waiting) = waiting(pod) {
        let words = waiting.reason.iter().chain(&waiting.message).map(String::as_str);
        Some(Vec::from_iter(words).join(" "))
    } else {
        Some("it is not ready yet".to_owned())
    };
    PodView {
        namespace: pod.namespace().unwrap_or_default(),
        name: pod.name_any(),
        node: node_name(pod),
        address: pod.status.as_ref().and_then(|status| status.pod_ip.clone()),
        error,
        crashes: first_container(pod).map_or(0, |it| it.restart_count.unsigned_abs()),
    }
}

fn controller(pod: &Pod) -> Option<&OwnerReference> {
    pod.owner_references().iter().find(|owner| owner.controller == Some(true))
}

fn volumes(pod: &Pod) -> impl Iterator<Item = &Volume> {
    pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten())
}

/// A pod that an eviction would end. `None` for one that has finished, and for a static pod.
fn running_pod(pod: &Pod) -> Option<EvictablePod> {
    let (owner, namespace) = (controller(pod), pod.namespace()?);
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    if matches!(phase, Some("Succeeded" | "Failed")) || owner.is_some_and(|it| it.kind == "Node") {
        return None;
    }
    let selector = pod.spec.as_ref().and_then(|spec| spec.node_selector.as_ref());
    let claims = volumes(pod).filter_map(|volume| volume.persistent_volume_claim.as_ref());
    Some(EvictablePod {
        name: pod.name_any(),
        node: node_name(pod).unwrap_or_default(),
        terminating: pod.metadata.deletion_timestamp.is_some(),
        bare: owner.is_none(),
        owner: owner.map(|owner| owner.uid.clone()),
        has_empty_dir: volumes(pod).any(|volume| volume.empty_dir.is_some()),
        pinned: selector.is_some_and(|labels| labels.contains_key("kubernetes.io/hostname")),
        claims: claims.map(|claim| format!("{namespace}/{}", claim.claim_name)).collect(),
        immovable_by: None,
        namespace,
    })
}

/// A pod that a drain must move. `None` for one that stays, such as a DaemonSet's.
pub fn evictable_pod(pod: &Pod, budgets: &[PodDisruptionBudget]) -> Option<EvictablePod> {
    if node_name(pod).is_none() || controller(pod).is_some_and(|it| it.kind == "DaemonSet") {
        return None;
    }
    let blocks = |budget: &&PodDisruptionBudget| {
        let selects = || {
            let selector = Selector::try_from(budget.spec.as_ref()?.selector.clone()?).ok()?;
            Some(selector.matches(pod.labels()))
        };
        let is_spent = budget.status.as_ref().is_some_and(|status| {
            status.disruptions_allowed.unwrap_or(0) == 0
                && status.current_healthy == status.expected_pods
        });
        is_spent && budget.metadata.namespace == pod.metadata.namespace && selects() == Some(true)
    };
    let immovable_by = budgets.iter().find(blocks).map(ResourceExt::name_any);
    Some(EvictablePod { immovable_by, ..running_pod(pod)? })
}

/// `None` unless the pod runs, and was given the cluster's CA or a token.
pub fn credential_pod(pod: &Pod) -> Option<CredentialPod> {
    let holds = |volume: &Volume| {
        let mut sources = volume.projected.iter().flat_map(|it| it.sources.iter().flatten());
        volume.config_map.as_ref().is_some_and(|map| map.name == ROOT_CA)
            || sources.any(|source| {
                source.service_account_token.is_some()
                    || source.config_map.as_ref().is_some_and(|map| map.name == ROOT_CA)
            })
    };
    let running = running_pod(pod).filter(|_| volumes(pod).any(holds))?;
    Some(CredentialPod {
        owner: running.owner.clone(),
        pod: running,
        created: pod.creation_timestamp()?.0.as_second(),
        ready: is_ready(pod),
    })
}

/// `None` unless the volume has been used, and not every node can reach it.
pub fn local_volume(volume: PersistentVolume) -> Option<LocalVolume> {
    let spec = volume.spec?;
    let affinity = spec.node_affinity.and_then(|affinity| affinity.required);
    let terms = affinity.iter().flat_map(|required| &required.node_selector_terms);
    let view = LocalVolume {
        name: volume.metadata.name?,
        claim: spec.claim_ref.and_then(|it| Some(format!("{}/{}", it.namespace?, it.name?))),
        path: spec.local.map(|it| it.path).or(spec.host_path.map(|it| it.path)),
        terms: terms.map(|term| serde_json::json!(term)).collect(),
    };
    let is_unused = volume.status.is_some_and(|it| it.phase.as_deref() == Some("Available"));
    (!is_unused && (view.path.is_some() || !view.terms.is_empty())).then_some(view)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_a_budget_that_waiting_cannot_satisfy_is_named() {
        let pod = json!({"metadata": {"namespace": "shop", "name": "db-0", "labels": {"app": "db"}}, "spec": {"nodeName": "w1"}});
        let holder = |app: &str, healthy: u32| {
            let selector =
                json!({"matchExpressions": [{"key": "app", "operator": "In", "values": [app]}]});
            let status =
                json!({"disruptionsAllowed": 0, "currentHealthy": healthy, "expectedPods": 2});
            let budget = json!({"metadata": {"namespace": "shop", "name": "keep"}, "spec": {"selector": selector}, "status": status});
            let (pod, budget) = (from_value(pod.clone()).unwrap(), from_value(budget).unwrap());
            evictable_pod(&pod, &[budget]).unwrap().immovable_by
        };
        assert_eq!(holder("db", 2).as_deref(), Some("keep"));
        assert_eq!(holder("db", 1), None);
        assert_eq!(holder("web", 2), None);
    }

    #[test]
    fn a_volume_is_local_once_it_is_used_and_tied_to_a_node() {
        let term =
            json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["w1"]}]});
        let tied = json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}});
        let read = |spec: &serde_json::Value, phase: &str| {
            let volume =
                json!({"metadata": {"name": "pv"}, "spec": spec, "status": {"phase": phase}});
            local_volume(from_value(volume).unwrap())
        };
        let view = read(&tied, "Bound").unwrap();
        assert!(view.selects("w1", &[].into()) && !view.selects("w2", &[].into()));
        assert_eq!(read(&tied, "Available"), None);
        assert_eq!(read(&json!({"nfs": {"server": "files", "path": "/"}}), "Bound"), None);
    }

    #[test]
    fn a_route_goes_to_the_internal_address() {
        let node = json!({
            "spec": {"podCIDR": "10.244.1.0/24", "podCIDRs": ["10.244.1.0/24", "odd"]},
            "status": {"addresses": [
                {"type": "ExternalIP", "address": "198.51.100.1"},
                {"type": "InternalIP", "address": "203.0.113.21"},
            ]},
        });
        let target = route_target(&from_value(node).unwrap());
        assert_eq!(target.ranges, ["10.244.1.0/24".parse().unwrap()]);
        assert_eq!(target.addresses, [IpAddr::from([203, 0, 113, 21])]);
    }
}
