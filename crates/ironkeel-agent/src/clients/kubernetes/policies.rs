//! Reads NetworkPolicies, and the pods and namespaces that they select, into the core's views.
//!
//! What is not understood never widens a policy: such a peer or port is left out of its rule.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ironkeel_core::services::network::policy::{
    Direction, Labels, Listed, Operator, Peer, Pod, Policy, Port, Protocol, Requirement, Rule,
    Selector,
};
use k8s_openapi::api::core::v1::{self, Namespace, Node};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicyPeer, NetworkPolicyPort};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use kube::api::ListParams;

use super::{Api, ApiError, load_balancers, views};

/// A pod that has finished keeps its address in the API, and no longer has it.
pub const UNFINISHED: &str = "status.phase!=Failed,status.phase!=Succeeded";
/// On the mirror of a static pod: the UID by which its kubelet knows it.
const MIRROR: &str = "kubernetes.io/config.mirror";

impl Api {
    /// All that policies' verdicts depend on.
    pub async fn policy_objects(&self) -> Result<Listed, ApiError> {
        let all = ListParams::default;
        let named = |it: Namespace| Some((it.name_any(), labels(&it)));
        let target = |it: Node| Some((it.name_any(), views::route_target(&it)));
        let view = |it: v1::Pod| {
            let other = (views::title(&it.metadata), it.spec.as_ref()?.node_name.clone());
            Some(pod(&it).ok_or(other))
        };
        let (mut pods, mut other_pods) = (Vec::new(), BTreeMap::new());
        for found in self.all().list(all().fields(UNFINISHED), view).await? {
            match found {
                Ok(pod) => pods.push(pod),
                Err((title, node)) => drop(other_pods.insert(title, node)),
            }
        }
        let services = self.all().list(all(), |it| Some(service_addresses(&it))).await?;
        Ok(Listed {
            other_pods,
            services: services.into_iter().flatten().collect(),
            policies: self.all().list(all(), |it| Some(policy(&it))).await?,
            pods,
            namespaces: self.all().list(all(), named).await?.into_iter().collect(),
            nodes: self.all().list(all(), target).await?.into_iter().collect(),
        })
    }

    pub async fn policies_in(&self, namespace: &str) -> Result<Vec<Policy>, ApiError> {
        self.within(namespace).list(ListParams::default(), |it| Some(policy(&it))).await
    }

    pub async fn pods_on(&self, node: &str) -> Result<Vec<Pod>, ApiError> {
        let there = ListParams::default().fields(&format!("spec.nodeName={node},{UNFINISHED}"));
        self.all().list(there, |it| pod(&it)).await
    }
}

/// Each with the Service's title.
fn service_addresses(service: &v1::Service) -> Vec<(IpAddr, String)> {
    let view = load_balancers::service(service);
    let written = service.spec.iter().flat_map(|it| it.cluster_ips.iter().chain(&it.external_ips));
    let addresses = written.flatten().filter_map(|it| it.parse().ok()).chain(view.addresses);
    addresses.map(|address| (address, view.title.clone())).collect()
}

pub fn labels(namespace: &Namespace) -> Labels {
    namespace.labels().clone()
}

fn protocol(name: Option<&str>) -> Option<Protocol> {
    name.map_or(Some(Protocol::Tcp), Protocol::named)
}

/// `None` for a pod that has no node yet, or uses its host's network.
pub fn pod(pod: &v1::Pod) -> Option<Pod> {
    let spec = pod.spec.as_ref().filter(|spec| spec.host_network != Some(true))?;
    let sidecars = spec.init_containers.iter().flatten().filter(|it| it.restart_policy.is_some());
    let ports = spec.containers.iter().chain(sidecars).flat_map(|it| it.ports.iter().flatten());
    let named = |it: &v1::ContainerPort| {
        Some((
            it.name.clone()?,
            protocol(it.protocol.as_deref())?,
            it.container_port.try_into().ok()?,
        ))
    };
    let addresses = pod.status.iter().flat_map(|status| status.pod_ips.iter().flatten());
    let uid = pod.annotations().get(MIRROR).or(pod.metadata.uid.as_ref())?;
    Some(Pod {
        namespace: pod.namespace()?,
        name: pod.name_any(),
        uid: format!("{}/{uid}", pod.namespace()?),
        node: spec.node_name.clone()?,
        labels: pod.labels().clone(),
        addresses: addresses.filter_map(|it| it.ip.parse().ok()).collect(),
        ports: ports.filter_map(named).collect(),
    })
}

pub fn policy(policy: &NetworkPolicy) -> Policy {
    let spec = policy.spec.clone().unwrap_or_default();
    let ingress = spec.ingress.into_iter().flatten().map(|it| rule(it.from, it.ports));
    let egress = spec.egress.into_iter().flatten().map(|it| rule(it.to, it.ports));
    // The API server fills in `policyTypes`.
    let has = |name: &str| spec.policy_types.iter().flatten().any(|it| it == name);
    let mut rules = BTreeMap::new();
    rules.extend(has("Ingress").then(|| (Direction::Ingress, ingress.collect())));
    rules.extend(has("Egress").then(|| (Direction::Egress, egress.collect())));
    let pods = selector(spec.pod_selector.unwrap_or_default());
    if pods.is_none() {
        rules.values_mut().for_each(Vec::clear);
    }
    let namespace = policy.namespace().unwrap_or_default();
    Policy { namespace, name: policy.name_any(), pods: pods.unwrap_or_default(), rules }
}

fn rule(peers: Option<Vec<NetworkPolicyPeer>>, ports: Option<Vec<NetworkPolicyPort>>) -> Rule {
    fn read<T, V>(entries: Option<Vec<T>>, view: fn(T) -> Option<V>) -> Option<Vec<V>> {
        Some(entries.filter(|it| !it.is_empty())?.into_iter().filter_map(view).collect())
    }
    Rule { peers: read(peers, peer), ports: read(ports, port) }
}

fn peer(peer: NetworkPolicyPeer) -> Option<Peer> {
    match (peer.ip_block, peer.namespace_selector, peer.pod_selector) {
        (Some(block), ..) => {
            let except = block.except.iter().flatten().map(|it| it.parse().ok());
            Some(Peer::Block {
                range: block.cidr.parse().ok()?,
                except: except.collect::<Option<_>>()?,
            })
        }
        (None, None, None) => None,
        (None, namespaces, pods) => Some(Peer::Pods {
            namespaces: match namespaces {
                Some(namespaces) => Some(selector(namespaces)?),
                None => None,
            },
            pods: selector(pods.unwrap_or_default())?,
        }),
    }
}

fn port(entry: NetworkPolicyPort) -> Option<(Protocol, Port)> {
    let port = match entry.port {
        None => Port::Numbers(1..=u16::MAX),
        Some(IntOrString::String(name)) => Port::Named(name),
        Some(IntOrString::Int(first)) => {
            Port::Numbers(first.try_into().ok()?..=entry.end_port.unwrap_or(first).try_into().ok()?)
        }
    };
    Some((protocol(entry.protocol.as_deref())?, port))
}

fn selector(selector: LabelSelector) -> Option<Selector> {
    let equal = |(key, value)| Some(Requirement { key, operator: Operator::In([value].into()) });
    let expression = |LabelSelectorRequirement { key, operator, values }| {
        let values = values.into_iter().flatten().collect();
        let operator = match operator.as_str() {
            "In" => Operator::In(values),
            "NotIn" => Operator::NotIn(values),
            "Exists" => Operator::Exists,
            "DoesNotExist" => Operator::DoesNotExist,
            _ => return None,
        };
        Some(Requirement { key, operator })
    };
    let labels = selector.match_labels.into_iter().flatten().map(equal);
    let expressions = selector.match_expressions.into_iter().flatten().map(expression);
    labels.chain(expressions).collect::<Option<_>>().map(Selector)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn ingress(rule: Value) -> Rule {
        let spec = json!({"policyTypes": ["Ingress"], "ingress": [rule], "egress": [{}]});
        let mut rules = policy(&from_value(json!({"spec": spec})).unwrap()).rules;
        assert_eq!(rules.len(), 1);
        rules.remove(&Direction::Ingress).unwrap().remove(0)
    }

    #[test]
    fn an_empty_list_is_any_and_an_unknown_entry_is_none() {
        assert_eq!(ingress(json!({"from": [], "ports": []})), Rule { peers: None, ports: None });
        let odd = json!({"matchExpressions": [{"key": "a", "operator": "Like"}]});
        let hole = json!({"cidr": "10.0.0.0/8", "except": ["odd"]});
        let from = json!([{}, {"namespaceSelector": odd}, {"ipBlock": hole}]);
        let rule = ingress(json!({"from": from, "ports": [{"protocol": "QUIC"}]}));
        assert_eq!(rule, Rule { peers: Some(Vec::new()), ports: Some(Vec::new()) });
    }

    #[test]
    fn a_port_is_tcp_by_default_and_may_be_a_range_or_a_name() {
        let ports = json!([{"port": 80, "endPort": 90}, {"protocol": "UDP"}, {"port": "web"}]);
        let wanted = vec![
            (Protocol::Tcp, Port::Numbers(80..=90)),
            (Protocol::Udp, Port::Numbers(1..=65535)),
            (Protocol::Tcp, Port::Named("web".to_owned())),
        ];
        assert_eq!(ingress(json!({"ports": ports})).ports, Some(wanted));
    }
}
