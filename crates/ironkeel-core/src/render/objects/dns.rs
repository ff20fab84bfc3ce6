//! CoreDNS: its Corefile, and the objects that run it.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::{Found, account, apart, binding, role, watching};
use crate::base::digest;
use crate::base::version::Versions;
use crate::model::artifact::Program;
use crate::model::{Cluster, Dns, Node, Taint};
use crate::observed::kube;
use crate::render::CONTROLLER_LABEL;
use crate::render::spec::Image;

pub const DEPLOYMENT: &str = "/apis/apps/v1/namespaces/kube-system/deployments/coredns";
pub const CONFIG_MAP: &str = "/api/v1/namespaces/kube-system/configmaps/coredns";
/// The number that Ironkeel last chose. Another in the spec is somebody else's.
const REPLICAS: &str = "ironkeel/replicas";
const USUAL_REPLICAS: usize = 2;
const NODES_PER_REPLICA: usize = 16;

pub(super) fn objects(cluster: &Cluster, versions: &Versions, found: Found) -> [Value; 7] {
    let rules = json!([
        watching("", &["endpoints", "services", "pods", "namespaces"]),
        watching("discovery.k8s.io", &["endpointslices"])
    ]);
    let corefile = corefile(cluster, versions, found.forwards);
    let mut spec = deployment(cluster, versions, found);
    if rolls(&cluster.dns) {
        spec["template"]["metadata"]["annotations"] =
            json!({"ironkeel/corefile": digest::short(&digest::of(&corefile))});
    }
    let mut deployment = object("apps/v1", "Deployment", "coredns", json!({"spec": spec}));
    if replicas(cluster) != USUAL_REPLICAS {
        deployment["metadata"]["annotations"] = json!({REPLICAS: replicas(cluster).to_string()});
    }
    let service =
        json!({"clusterIP": cluster.dns_address(), "selector": labels(), "ports": ports("port")});
    let budget = json!({"maxUnavailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow", "selector": {"matchLabels": labels()}});
    [
        role("system:coredns", rules),
        binding("system:coredns", "system:coredns", account("coredns")),
        object("v1", "ServiceAccount", "coredns", json!({})),
        object("v1", "ConfigMap", "coredns", json!({"data": {"Corefile": corefile}})),
        object("v1", "Service", "kube-dns", json!({"spec": service})),
        object("policy/v1", "PodDisruptionBudget", "coredns", json!({"spec": budget})),
        deployment,
    ]
}

/// Whether a new Corefile takes new pods, in place of a reload. Then `apply` ends with it in force,
/// and one pod meets a fault first.
fn rolls(dns: &Dns) -> bool {
    dns.has_snippets() || !dns.hosts.is_empty()
}

fn replicas(cluster: &Cluster) -> usize {
    let nodes = cluster.nodes.iter().filter(|node| node.has_kubelet()).count();
    cluster.dns.replicas.unwrap_or(nodes.div_ceil(NODES_PER_REPLICA).max(USUAL_REPLICAS).min(nodes))
}

/// The replicas of the live Deployment, if a person or an autoscaler has set them.
pub fn foreign_replicas(live: &Value) -> Option<usize> {
    let own = live["metadata"]["annotations"][REPLICAS].as_str().and_then(|it| it.parse().ok());
    let replicas = usize::try_from(live["spec"]["replicas"].as_u64()?).ok()?;
    (replicas != own.unwrap_or(USUAL_REPLICAS)).then_some(replicas)
}

/// More replicas than Ironkeel's stay, as far as each has a node, unless the file names a number.
fn scale(cluster: &Cluster, found: Found) -> usize {
    let nodes = cluster.nodes.iter().filter(|node| node.has_kubelet()).count();
    let foreign = found.dns_replicas.filter(|_| cluster.dns.replicas.is_none());
    foreign.unwrap_or(0).min(nodes).max(replicas(cluster))
}

/// It comes after the digest, so that an autoscaler's change is no difference.
pub(super) fn keep_scale(object: &mut Value, cluster: &Cluster, found: Found) {
    if kube::path(object) == DEPLOYMENT {
        object["spec"]["replicas"] = json!(scale(cluster, found));
    }
}

/// The Corefile for a trial outside a pod, where there is no API and no token for it.
pub fn without_api(corefile: &str) -> String {
    let line = |line: &str| match line.split_whitespace().next() {
        Some("kubernetes") if line.contains('{') => {
            format!("{line}\nendpoint http://127.0.0.1:1\n")
        }
        Some("kubernetes") => format!("{line} {{\nendpoint http://127.0.0.1:1\n}}\n"),
        // So that an error has the number of its line.
        Some("pods") => String::new(),
        _ => format!("{line}\n"),
    };
    corefile.lines().map(line).collect()
}

fn block(head: &str, lines: &[String]) -> String {
    format!("{head} {{\n    {}\n}}", lines.join("\n").replace('\n', "\n    "))
}

fn host_entries(dns: &Dns) -> Option<String> {
    let entries =
        dns.hosts.iter().flat_map(|(name, all)| all.iter().map(move |it| format!("{it} {name}")));
    let lines = Vec::from_iter(entries.chain(["ttl 30", "fallthrough"].map(str::to_owned)));
    (!dns.hosts.is_empty()).then(|| block("hosts", &lines))
}

fn labels() -> Value {
    json!({"k8s-app": "kube-dns"})
}

fn object(api_version: &str, kind: &str, name: &str, mut body: Value) -> Value {
    body["apiVersion"] = json!(api_version);
    body["kind"] = json!(kind);
    body["metadata"] = json!({"name": name, "namespace": "kube-system", "labels": labels()});
    body
}

fn ports(key: &str) -> Value {
    let ports = [("dns", 53, "UDP"), ("dns-tcp", 53, "TCP"), ("metrics", 9153, "TCP")];
    ports
        .into_iter()
        .map(|(name, port, protocol)| json!({"name": name, key: port, "protocol": protocol}))
        .collect()
}

fn corefile(cluster: &Cluster, versions: &Versions, forward: bool) -> String {
    if let Some(path) = &cluster.dns.corefile {
        return cluster.user_files.text(crate::model::user_files::FileKind::Text, path).to_owned();
    }
    let domain = &cluster.network.dns_domain;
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
    plugins.retain(|it| it != "reload" || !rolls(&cluster.dns));
    let own = |text: &String| (!text.is_empty()).then(|| text.clone());
    plugins.extend(host_entries(&cluster.dns).into_iter().chain(own(&cluster.dns.plugins)));
    let stubs = cluster.dns.stub_zones.iter().map(|(zone, named)| {
        let lines =
            ["errors".to_owned(), "cache 30".to_owned(), format!("forward . {}", servers(named))];
        block(
            &format!("{zone}:53"),
            &Vec::from_iter(lines.into_iter().chain(host_entries(&cluster.dns))),
        )
    });
    let blocks =
        [block(".:53", &plugins)].into_iter().chain(stubs).chain(own(&cluster.dns.servers));
    blocks.map(|text| text + "\n").collect()
}

/// The image, and when it is pulled.
fn image(cluster: &Cluster, versions: &Versions) -> (String, &'static str) {
    match (&cluster.dns.image, &cluster.hosts.runtime_socket) {
        (Some(image), _) => (image.clone(), "IfNotPresent"),
        (None, Some(_)) => {
            (format!("registry.k8s.io/coredns/coredns:v{}", versions.coredns), "IfNotPresent")
        }
        (None, None) => (Image::Coredns(Program::Coredns.of(versions)).name(), "Never"),
    }
}

fn deployment(cluster: &Cluster, versions: &Versions, found: Found) -> Value {
    let nodes: Vec<&Node> = cluster.nodes.iter().filter(|node| node.has_kubelet()).collect();
    let (replicas, (image, pull)) = (scale(cluster, found), image(cluster, versions));
    let mut tolerated = BTreeSet::from([CONTROLLER_LABEL, "CriticalAddonsOnly"]);
    // Users' taints are respected for as long as that leaves room for every replica.
    if nodes.iter().filter(|node| !node.taints.iter().any(Taint::repels)).count() < replicas {
        tolerated.extend(
            nodes
                .iter()
                .flat_map(|node| &node.taints)
                .filter(|it| it.repels())
                .map(|taint| taint.key.as_str()),
        );
    }
    json!({
        "replicas": self::replicas(cluster),
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}},
        "selector": {"matchLabels": labels()},
        "template": {
            "metadata": {"labels": labels()},
            "spec": {
                "serviceAccountName": "coredns",
                "priorityClassName": "system-cluster-critical",
                "dnsPolicy": "Default",
                "tolerations": tolerated.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect::<Value>(),
                "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart(&labels())]}},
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
                    "ports": ports("containerPort"),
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
