//! Traefik, as the cluster's ingress controller.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Found, account, apart, binding, role};
use crate::base::version::Versions;
use crate::model::artifact::Program;
use crate::model::workloads::{Ingress, Placement, WEB_PORTS};
use crate::model::{Args, Cluster, Role};
use crate::observed::kube;
use crate::render::spec::Image;
use crate::render::{self, WORKER_LABEL};
use crate::services::load_balancer::REQUEST_ANNOTATION;

pub const NAME: &str = "ironkeel-ingress";
pub const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/kube-system/deployments/ironkeel-ingress";
/// Of the IngressClass and of the GatewayClass.
pub const CLASS: &str = "traefik";
pub const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";
/// Traefik serves no Gateway until it can list each of these.
pub const GATEWAY_KINDS: [&str; 6] =
    ["gatewayclasses", "gateways", "httproutes", "grpcroutes", "tlsroutes", "backendtlspolicies"];
const ROLE: &str = "ironkeel:ingress";
const PING_PORT: u16 = 8080;

fn labels() -> Value {
    json!({"k8s-app": NAME})
}

fn named(api_version: &str, kind: &str, spec: Value) -> Value {
    let metadata = match kind {
        "IngressClass" | "GatewayClass" => json!({"name": CLASS}),
        _ => json!({"name": NAME, "namespace": "kube-system", "labels": labels()}),
    };
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    if !spec.is_null() {
        object["spec"] = spec;
    }
    object
}

/// The GatewayClass is last.
fn with_specs([service, budget, deployment]: [Value; 3]) -> Vec<Value> {
    vec![
        role(ROLE, rules()),
        binding(ROLE, ROLE, account(NAME)),
        named("v1", "ServiceAccount", Value::Null),
        named("v1", "Service", service),
        named("policy/v1", "PodDisruptionBudget", budget),
        named("apps/v1", "Deployment", deployment),
        named(
            "networking.k8s.io/v1",
            "IngressClass",
            json!({"controller": "traefik.io/ingress-controller"}),
        ),
        named(
            GATEWAY_API,
            "GatewayClass",
            json!({"controllerName": "traefik.io/gateway-controller"}),
        ),
    ]
}

pub(super) fn paths() -> Vec<String> {
    with_specs(Default::default()).iter().map(kube::path).collect()
}

pub(super) fn objects(
    cluster: &Cluster,
    ingress: &Ingress,
    versions: &Versions,
    found: Found,
) -> Vec<Value> {
    let placement = ingress.placement(cluster);
    let most = placement.nodes.len();
    let replicas =
        ingress.replicas.unwrap_or(if ingress.has_host_ports { most } else { most.min(2) });
    let ports =
        WEB_PORTS.map(|(name, port)| json!({"name": name, "port": port, "protocol": "TCP"}));
    let mut service = json!({"type": "ClusterIP", "selector": labels(), "ports": ports, "ipFamilyPolicy": "PreferDualStack"});
    if !ingress.has_host_ports {
        // So that applications see their clients' addresses.
        (service["type"], service["externalTrafficPolicy"]) =
            (json!("LoadBalancer"), json!("Local"));
    }
    // A node that is down must not keep the others from being drained while one pod serves.
    let limit = if replicas > 1 { "minAvailable" } else { "maxUnavailable" };
    let budget = json!({limit: 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": labels()}});
    let deployment = json!({
        "replicas": replicas,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}},
        "selector": {"matchLabels": labels()},
        "template": {"metadata": {"labels": labels()}, "spec": pod(cluster, ingress, &placement, versions, found)},
    });
    let mut objects = with_specs([service, budget, deployment]);
    objects.pop_if(|_| !found.has_gateway_api);
    for (object, address) in
        objects.iter_mut().filter(|it| it["kind"] == "Service").zip(ingress.address)
    {
        object["metadata"]["annotations"] = json!({REQUEST_ANNOTATION: address});
    }
    objects
}

fn rules() -> Value {
    let rule = |group: &str, resources: Value, verbs: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": verbs});
    let (read, gateway) = (["get", "list", "watch"], "gateway.networking.k8s.io");
    json!([
        rule("", json!(["services", "secrets", "configmaps", "namespaces", "nodes"]), &read),
        rule("discovery.k8s.io", json!(["endpointslices"]), &read),
        rule("networking.k8s.io", json!(["ingresses", "ingressclasses"]), &read),
        rule("networking.k8s.io", json!(["ingresses/status"]), &["update"]),
        rule(gateway, GATEWAY_KINDS.into_iter().chain(["referencegrants"]).collect(), &read),
        rule(gateway, json!(GATEWAY_KINDS.map(|it| format!("{it}/status"))), &["update"]),
    ])
}

fn flags(ingress: &Ingress, placement: &Placement, found: Found) -> Vec<String> {
    let mut flags = Args::new();
    let mut set =
        |name: &str, value: &str| drop(flags.insert(name.to_owned(), vec![value.to_owned()]));
    for (name, port) in WEB_PORTS {
        set(&format!("entrypoints.{name}.address"), &format!(":{port}"));
        // A pod that ends goes on serving until every node has heard of that.
        set(&format!("entrypoints.{name}.transport.lifecycle.requestacceptgracetimeout"), "5s");
    }
    set("entrypoints.websecure.http.tls", "true");
    set("entrypoints.traefik.address", &format!(":{PING_PORT}"));
    set("ping", "true");
    set("global.checknewversion", "false");
    set("log.level", "WARN");
    set("providers.kubernetesingress", "true");
    set("providers.kubernetesingress.allowemptyservices", "true");
    // As Kubernetes defines `Prefix`: /a does not match /ab.
    set("providers.kubernetesingress.strictprefixmatching", "true");
    let (own, gateway) = (
        "providers.kubernetesingress.ingressendpoint",
        "providers.kubernetesgateway.statusaddress",
    );
    let host =
        placement.nodes.first().filter(|_| ingress.has_host_ports).map(|it| it.address.to_string());
    match &host {
        Some(address) => set(&format!("{own}.ip"), address),
        None => set(&format!("{own}.publishedservice"), &format!("kube-system/{NAME}")),
    }
    match &host {
        _ if !found.has_gateway_api => {}
        Some(address) => set(&format!("{gateway}.ip"), address),
        None => {
            set(&format!("{gateway}.service.namespace"), "kube-system");
            set(&format!("{gateway}.service.name"), NAME);
        }
    }
    if found.has_gateway_api {
        set("providers.kubernetesgateway", "true");
    }
    for (name, values) in &ingress.extra_args {
        flags.retain(|own, _| !own.eq_ignore_ascii_case(name));
        flags.insert(name.clone(), values.clone());
    }
    // The kubelet would expand `$(NAME)`.
    let each = flags.iter().flat_map(|(name, all)| {
        all.iter().map(move |it| format!("--{name}={}", it.replace('$', "$$")))
    });
    each.collect()
}

fn pod(
    cluster: &Cluster,
    ingress: &Ingress,
    placement: &Placement,
    versions: &Versions,
    found: Found,
) -> Value {
    let release = Program::Traefik.of(versions);
    let (image, pull) = match cluster.hosts.runtime_socket {
        Some(_) => (format!("docker.io/library/traefik:v{}", release.version), "IfNotPresent"),
        None => (Image::Traefik(release).name(), "Never"),
    };
    let ports = WEB_PORTS.map(|(name, port)| match ingress.has_host_ports {
        true => json!({"name": name, "containerPort": port, "hostPort": port}),
        false => json!({"name": name, "containerPort": port}),
    });
    let chosen = match placement.is_by_role {
        true => json!({"key": WORKER_LABEL, "operator": "Exists"}),
        false => {
            json!({"key": "kubernetes.io/hostname", "operator": "In", "values": Vec::from_iter(placement.nodes.iter().map(|it| &it.name))})
        }
    };
    let mut nodes = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [chosen]}]}});
    if placement.nodes.iter().any(|it| !it.is(Role::Worker)) {
        let worker = json!({"matchExpressions": [{"key": WORKER_LABEL, "operator": "Exists"}]});
        nodes["preferredDuringSchedulingIgnoredDuringExecution"] =
            json!([{"weight": 100, "preference": worker}]);
    }
    let tolerated = BTreeSet::from_iter(
        placement.nodes.iter().flat_map(|it| render::shape(it).taints).map(|it| it.key),
    );
    let ping = json!({"path": "/ping", "port": PING_PORT});
    let mut pod = json!({
        "serviceAccountName": NAME,
        "priorityClassName": "system-cluster-critical",
        "affinity": {
            "nodeAffinity": nodes,
            "podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart(&labels())]},
        },
        "securityContext": {
            "runAsNonRoot": true,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
            "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "80"}],
        },
        "containers": [{
            "name": "traefik",
            "image": image,
            "imagePullPolicy": pull,
            "args": flags(ingress, placement, found),
            "ports": ports,
            "resources": {"requests": {"cpu": "100m", "memory": "100Mi"}},
            "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
            // It answers a ping before it has read its routes, and until then every request with 404.
            "readinessProbe": {"httpGet": ping, "periodSeconds": 1, "timeoutSeconds": 5, "successThreshold": 4, "failureThreshold": 5},
            "livenessProbe": {"httpGet": ping, "initialDelaySeconds": 60, "timeoutSeconds": 5, "failureThreshold": 5},
        }],
    });
    if !tolerated.is_empty() {
        pod["tolerations"] =
            tolerated.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect();
    }
    pod
}
