//! The Kubernetes objects that are part of the cluster itself.

pub mod dns;
pub mod ingress;

use serde_json::{Value, json};

use crate::base::digest;
use crate::base::text::list;
use crate::base::version::Versions;
use crate::model::hosts::Handler;
use crate::model::{Backend, Cluster, cert};
use crate::observed::kube;
use crate::services::{load_balancer, metrics, volumes};

const RBAC: &str = "rbac.authorization.k8s.io";
const METRICS_ROLE: &str = "ironkeel:metrics-reader";
const VOLUMES_ROLE: &str = "ironkeel:volumes";
const KUBELET_ACCESS: &str = "ironkeel:kubelet-access";
pub const KUBELET_BINDING: &str =
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/ironkeel:kubelet-access";
pub const NETWORK_ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/ironkeel:network";
pub const POOL_CONFIG_MAP: &str =
    "/api/v1/namespaces/kube-system/configmaps/ironkeel-load-balancer";

/// What the objects take from the cluster as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Found {
    /// The nodes have resolvers to which CoreDNS can pass other names.
    pub forwards: bool,
    /// How many replicas somebody else has given CoreDNS.
    pub dns_replicas: Option<usize>,
    pub has_gateway_api: bool,
}

pub fn all(cluster: &Cluster, versions: &Versions, found: Found) -> Vec<Value> {
    let mut objects =
        [vital(cluster, versions, found), optional(cluster, versions, found)].concat();
    // The digest shows a field that Ironkeel no longer sets, which comparing fields would miss.
    for object in &mut objects {
        let digest = digest::of(object.to_string());
        object["metadata"]["annotations"][kube::DIGEST_ANNOTATION] = json!(digest::short(&digest));
    }
    objects.iter_mut().for_each(|object| dns::keep_scale(object, cluster, found));
    objects
}

/// Those that every cluster has.
pub fn vital(cluster: &Cluster, versions: &Versions, found: Found) -> Vec<Value> {
    let mut network_rules = vec![watching("", &["nodes"])];
    if cluster.network.backend != Backend::None {
        network_rules.push(watching("", &["pods", "namespaces"]));
        network_rules.push(watching("networking.k8s.io", &["networkpolicies"]));
    }
    let mut admins = binding(cert::ADMIN_GROUP, "cluster-admin", Value::Null);
    admins["subjects"] =
        json!([person("Group", cert::ADMIN_GROUP), person("Group", &cluster.admin_group())]);
    let mut objects = vec![
        admins,
        binding(KUBELET_ACCESS, "system:kubelet-api-admin", person("User", cert::KUBELET_CALLER)),
        role(cert::NETWORK_GROUP, json!(network_rules)),
        binding(cert::NETWORK_GROUP, cert::NETWORK_GROUP, person("Group", cert::NETWORK_GROUP)),
    ];
    objects.extend(dns::objects(cluster, versions, found));
    objects
}

/// Those that come and go with the file's settings.
fn optional(cluster: &Cluster, versions: &Versions, found: Found) -> Vec<Value> {
    let (mut objects, workloads) = (Vec::new(), &cluster.workloads);
    objects.extend((!cluster.pool.is_empty()).then(|| pool(cluster)));
    if workloads.serves_metrics {
        objects.extend(metrics_api());
    }
    if workloads.volume_folder.is_some() {
        objects.extend(local_volumes());
    }
    if let Some(ingress) = &workloads.ingress {
        objects.extend(ingress::objects(cluster, ingress, versions, found));
    }
    objects.extend(cluster.hosts.handlers.iter().map(runtime_class));
    objects
}

/// The paths of all that the cluster has, or could have with other settings. RuntimeClasses have
/// the user's names, so an observation lists them.
pub fn paths(cluster: &Cluster) -> Vec<String> {
    let mut all = vital(cluster, &cluster.pins.resolve(None), Found::default());
    all.extend(metrics_api().into_iter().chain(local_volumes()).chain([pool(cluster)]));
    all.iter().map(kube::path).chain(ingress::paths()).chain(policy_refusal_paths()).collect()
}

/// Whether a round may take the object at `path` from the one before. Runs wait for the others' status.
pub fn may_be_recalled(path: &str) -> bool {
    !path.contains("/deployments/") && !path.contains("/services/")
}

fn pool(cluster: &Cluster) -> Value {
    let metadata = json!({"name": load_balancer::CONFIG_MAP, "namespace": "kube-system"});
    let data = json!({load_balancer::POOL_KEY: cluster.pool.to_string()});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
}

/// The node services add the APIService, for as long as they can serve it.
fn metrics_api() -> [Value; 2] {
    let rule = json!({"apiGroups": [metrics::GROUP], "resources": ["pods", "nodes"], "verbs": ["get", "list"]});
    let mut reader = role(METRICS_ROLE, json!([rule]));
    reader["metadata"]["labels"] = json!({format!("{RBAC}/aggregate-to-view"): "true"});
    // So each API server asks its own controller, and no other's loss matters to it.
    let spec = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
    let metadata = json!({"name": metrics::SERVICE, "namespace": "kube-system"});
    [reader, json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec})]
}

fn local_volumes() -> [Value; 3] {
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": volumes::CLASS},
        "provisioner": volumes::PROVISIONER,
        "reclaimPolicy": "Delete",
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    [
        class,
        role(VOLUMES_ROLE, json!([watching("", &["persistentvolumes"])])),
        binding(VOLUMES_ROLE, VOLUMES_ROLE, person("Group", cert::NETWORK_GROUP)),
    ]
}

fn runtime_class(handler: &Handler) -> Value {
    let name = &handler.name;
    let mut class = json!({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": name});
    if let Some(label) = handler.label() {
        class["scheduling"] = json!({"nodeSelector": {label: "true"}});
    }
    class
}

/// An admission policy and its binding, by which the API refuses new NetworkPolicies and says that
/// these nodes are why.
pub fn policy_refusal(nodes: &[&str]) -> [Value; 2] {
    const NAME: &str = "ironkeel-network-policies";
    let object = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": NAME}, "spec": spec});
    let message = format!(
        "it would not be enforced on {}, for lack of `nft`: install the package nftables there, and run `ironkeel apply`",
        list(nodes)
    );
    let created = json!({"apiGroups": ["networking.k8s.io"], "apiVersions": ["*"], "operations": ["CREATE"], "resources": ["networkpolicies"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [created]},
        "validations": [{"expression": "false", "reason": "Forbidden", "message": message}],
    });
    let binding = json!({"policyName": NAME, "validationActions": ["Deny"]});
    [
        object("ValidatingAdmissionPolicy", policy),
        object("ValidatingAdmissionPolicyBinding", binding),
    ]
}

pub fn policy_refusal_paths() -> Vec<String> {
    policy_refusal(&[]).iter().map(kube::path).collect()
}

fn role(name: &str, rules: Value) -> Value {
    json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
}

fn binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": {"name": name},
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
        "subjects": [subject],
    })
}

fn person(kind: &str, name: &str) -> Value {
    json!({"apiGroup": RBAC, "kind": kind, "name": name})
}

fn account(name: &str) -> Value {
    json!({"kind": "ServiceAccount", "name": name, "namespace": "kube-system"})
}

fn watching(group: &str, resources: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]})
}

/// A term of anti-affinity that gives each pod with these labels a node of its own.
fn apart(labels: &Value) -> Value {
    json!({"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"})
}
