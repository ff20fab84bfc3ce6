//! The Kubernetes objects that are part of the cluster itself: access rules, admission and CoreDNS.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::CONTROLLER_LABEL;
use super::spec::Image;
use crate::base::digest;
use crate::base::text::list;
use crate::base::version::Versions;
use crate::model::artifact::Program;
use crate::model::{Backend, Cluster, Node, Taint, cert};
use crate::observed::kube;
use crate::services::load_balancer;

const RBAC: &str = "rbac.authorization.k8s.io";
pub const DNS_DEPLOYMENT: &str = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";
pub const NETWORK_ROLE: &str = "/apis/rbac.authorization.k8s.io/v1/clusterroles/ironkeel:network";
pub const POOL_CONFIG_MAP: &str =
    "/api/v1/namespaces/kube-system/configmaps/ironkeel-load-balancer";

/// `forward` says whether the nodes have resolvers to which CoreDNS can pass other names.
pub fn all(cluster: &Cluster, versions: &Versions, forward: bool) -> Vec<Value> {
    let person = |kind: &str, name: &str| json!({"apiGroup": RBAC, "kind": kind, "name": name});
    let read = |group: &str, resources: &[&str]| json!({"apiGroups": [group], "resources": resources, "verbs": ["list", "watch"]});
    let dns_rules = json!([
        read("", &["endpoints", "services", "pods", "namespaces"]),
        read("discovery.k8s.io", &["endpointslices"])
    ]);
    let mut network_rules = vec![read("", &["nodes"])];
    if cluster.network.backend != Backend::None {
        network_rules.push(read("", &["pods", "namespaces"]));
        network_rules.push(read("networking.k8s.io", &["networkpolicies"]));
    }

    let mut admins = binding(cert::ADMIN_GROUP, "cluster-admin", Value::Null);
    admins["subjects"] =
        json!([person("Group", cert::ADMIN_GROUP), person("Group", &cluster.admin_group())]);
    let mut objects = vec![
        admins,
        binding(
            "ironkeel:kubelet-access",
            "system:kubelet-api-admin",
            person("User", cert::KUBELET_CALLER),
        ),
        role(cert::NETWORK_GROUP, json!(network_rules)),
        binding(cert::NETWORK_GROUP, cert::NETWORK_GROUP, person("Group", cert::NETWORK_GROUP)),
        role("system:coredns", dns_rules),
        binding(
            "system:coredns",
            "system:coredns",
            json!({"kind": "ServiceAccount", "name": "coredns", "namespace": "kube-system"}),
        ),
        dns_object("v1", "ServiceAccount", "coredns", json!({})),
        dns_object(
            "v1",
            "ConfigMap",
            "coredns",
            json!({"data": {"Corefile": corefile(cluster, versions, forward)}}),
        ),
        dns_object(
            "v1",
            "Service",
            "kube-dns",
            json!({"spec": {
                "clusterIP": cluster.network.dns_address(),
                "selector": dns_labels(),
                "ports": dns_ports("port"),
            }}),
        ),
        dns_object(
            "policy/v1",
            "PodDisruptionBudget",
            "coredns",
            json!({"spec": {
                "maxUnavailable": 1,
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
                "selector": {"matchLabels": dns_labels()},
            }}),
        ),
        dns_object(
            "apps/v1",
            "Deployment",
            "coredns",
            json!({"spec": dns_deployment(cluster, versions)}),
        ),
    ];
    objects.extend((!cluster.pool.is_empty()).then(|| {
        let metadata = json!({"name": load_balancer::CONFIG_MAP, "namespace": "kube-system"});
        let data = json!({load_balancer::POOL_KEY: cluster.pool.to_string()});
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data})
    }));
    // The digest shows a field that Ironkeel no longer sets, which comparing fields would miss.
    for object in &mut objects {
        let digest = digest::of(object.to_string());
        object["metadata"]["annotations"][kube::DIGEST_ANNOTATION] = json!(digest::short(&digest));
    }
    objects
}

/// The paths of all that the cluster has, or could have with other settings.
pub fn paths(cluster: &Cluster) -> Vec<String> {
    let all = all(cluster, &cluster.pins.resolve(None), true);
    let pool = cluster.pool.is_empty().then(|| POOL_CONFIG_MAP.to_owned());
    all.iter().map(kube::path).chain(pool).chain(policy_refusal_paths()).collect()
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

fn dns_labels() -> Value {
    json!({"k8s-app": "kube-dns"})
}

fn dns_object(api_version: &str, kind: &str, name: &str, mut body: Value) -> Value {
    body["apiVersion"] = json!(api_version);
    body["kind"] = json!(kind);
    body["metadata"] = json!({"name": name, "namespace": "kube-system", "labels": dns_labels()});
    body
}

fn dns_ports(key: &str) -> Value {
    let ports = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];
    ports
        .into_iter()
        .map(|(name, port, protocol)| json!({"name": name, key: port, "protocol": protocol}))
        .collect()
}

fn corefile(cluster: &Cluster, versions: &Versions, forward: bool) -> String {
    let domain = &cluster.network.dns_domain;
    let block = |head: &str, lines: &[String]| {
        format!("{head} {{\n    {}\n}}", lines.join("\n").replace('\n', "\n    "))
    };
    let zone = ["pods insecure", "fallthrough in-addr.arpa ip6.arpa", "ttl 30"].map(str::to_owned);
    let mut plugins = vec![
        "errors".to_owned(),
        block("health", &["lameduck 5s".to_owned()]),
        "ready".to_owned(),
        block(&format!("kubernetes {domain} in-addr.arpa ip6.arpa"), &zone),
        "prometheus :9153".to_owned(),
    ];
    let servers = |servers: &[SocketAddr]| {
        Vec::from_iter(servers.iter().map(SocketAddr::to_string)).join(" ")
    };
    let upstream = match &cluster.dns.forwarders[..] {
        [] => forward.then(|| "/etc/resolv.conf".to_owned()),
        named => Some(servers(named)),
    };
    plugins.extend(
        upstream.map(|to| block(&format!("forward . {to}"), &["max_concurrent 1000".to_owned()])),
    );
    // The cluster's own names are already in memory: caching them only delays new Services.
    plugins.push(if versions.coredns_can_exempt_zones_from_cache() {
        block(
            "cache 30",
            &[format!("disable success {domain}"), format!("disable denial {domain}")],
        )
    } else {
        "cache 5".to_owned()
    });
    plugins.extend(["loop", "reload", "loadbalance"].map(str::to_owned));
    let stubs = cluster.dns.stub_zones.iter().map(|(zone, named)| {
        block(
            &format!("{zone}:53"),
            &["errors".to_owned(), "cache 30".to_owned(), format!("forward . {}", servers(named))],
        )
    });
    [block(".:53", &plugins)].into_iter().chain(stubs).map(|text| text + "\n").collect()
}

/// The image, and when it is pulled.
fn dns_image(cluster: &Cluster, versions: &Versions) -> (String, &'static str) {
    match (&cluster.dns.image, &cluster.hosts.runtime_socket) {
        (Some(image), _) => (image.clone(), "IfNotPresent"),
        (None, Some(_)) => {
            (format!("registry.k8s.io/coredns/coredns:v{}", versions.coredns), "IfNotPresent")
        }
        (None, None) => (Image::Coredns(Program::Coredns.of(versions)).name(), "Never"),
    }
}

fn dns_deployment(cluster: &Cluster, versions: &Versions) -> Value {
    let nodes: Vec<&Node> = cluster.nodes.iter().filter(|node| node.has_kubelet()).collect();
    let (replicas, (image, pull)) = (nodes.len().min(2), dns_image(cluster, versions));
    let repels = |taint: &&Taint| taint.effect != "PreferNoSchedule";
    let mut tolerated = BTreeSet::from([CONTROLLER_LABEL, "CriticalAddonsOnly"]);
    // Users' taints are respected for as long as that leaves room for every replica.
    if nodes.iter().filter(|node| !node.taints.iter().any(|taint| repels(&taint))).count()
        < replicas
    {
        tolerated.extend(
            nodes
                .iter()
                .flat_map(|node| &node.taints)
                .filter(repels)
                .map(|taint| taint.key.as_str()),
        );
    }
    json!({
        "replicas": replicas,
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}},
        "selector": {"matchLabels": dns_labels()},
        "template": {
            "metadata": {"labels": dns_labels()},
            "spec": {
                "serviceAccountName": "coredns",
                "priorityClassName": "system-cluster-critical",
                "dnsPolicy": "Default",
                "tolerations": tolerated.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect::<Value>(),
                "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [
                    {"labelSelector": {"matchLabels": dns_labels()}, "topologyKey": "kubernetes.io/hostname"},
                ]}},
                "securityContext": {
                    "runAsNonRoot": true,
                    "runAsUser": 65532,
                    "seccompProfile": {"type": "RuntimeDefault"},
                    "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "53"}],
                },
                "volumes": [{"name": "config", "configMap": {"name": "coredns"}}],
                "containers": [{
                    "name": "coredns",
                    "image": image,
                    "imagePullPolicy": pull,
                    "args": ["-conf", "/etc/coredns/Corefile"],
                    "ports": dns_ports("containerPort"),
                    "volumeMounts": [{"name": "config", "mountPath": "/etc/coredns", "readOnly": true}],
                    "resources": {"requests": {"cpu": "100m", "memory": "70Mi"}, "limits": {"memory": "512Mi"}},
                    "securityContext": {
                        "allowPrivilegeEscalation": false,
                        "readOnlyRootFilesystem": true,
                        // Upstream's image marks the program with this one, and does not start without it.
                        "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]},
                    },
                    "readinessProbe": {"httpGet": {"path": "/ready", "port": 8181}, "periodSeconds": 1, "timeoutSeconds": 3},
                    "livenessProbe": {"httpGet": {"path": "/health", "port": 8080}, "initialDelaySeconds": 60, "timeoutSeconds": 5, "failureThreshold": 5},
                }],
            },
        },
    })
}
