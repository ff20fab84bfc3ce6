//! Whom the API server lets in, what it admits, and what it logs.

use serde_json::{Value, json};

use super::RenderContext;
use crate::base::yaml;
use crate::model::security::Oidc;
use crate::model::user_files::{self, FileKind};
use crate::model::{Cluster, cert};

pub fn authentication(context: &RenderContext) -> Value {
    let version = if context.versions.authentication_config_is_stable() { "v1" } else { "v1beta1" };
    let cluster = context.cluster;
    json!({
        "apiVersion": format!("apiserver.config.k8s.io/{version}"),
        "kind": "AuthenticationConfiguration",
        "jwt": Vec::from_iter(cluster.security.oidc.iter().map(|oidc| provider(oidc, cluster))),
        "anonymous": {"enabled": true, "conditions": [{"path": "/healthz"}, {"path": "/livez"}, {"path": "/readyz"}]},
    })
}

/// Who did what, with no bodies, since those can hold secrets, and without the heartbeats.
fn default_audit_policy() -> Value {
    let system = [
        "system:apiserver",
        "system:kube-controller-manager",
        "system:kube-scheduler",
        "system:kube-proxy",
    ];
    let reads = ["get", "list", "watch"];
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [
            {"level": "Metadata", "resources": [{"group": "", "resources": ["secrets"]}]},
            {"level": "None", "nonResourceURLs": ["/healthz*", "/livez*", "/readyz*", "/version"]},
            {"level": "None", "verbs": ["get", "update"], "resources": [{"group": "coordination.k8s.io", "resources": ["leases"]}]},
            {"level": "None", "verbs": reads, "users": system},
            {"level": "None", "verbs": reads, "userGroups": ["system:nodes", cert::NETWORK_GROUP]},
            {"level": "Metadata"},
        ],
    })
}

/// Kubernetes takes whatever begins with a brace for JSON, so a comment goes first.
fn users_yaml(text: &str) -> String {
    format!("{}\n{text}", super::systemd::HEADER)
}

pub fn audit_policy(cluster: &Cluster) -> String {
    match &cluster.security.audit_policy {
        Some(path) => users_yaml(cluster.user_files.text(user_files::AUDIT_POLICY, path)),
        None => yaml::to_string(&default_audit_policy()),
    }
}

fn provider(oidc: &Oidc, cluster: &Cluster) -> Value {
    let mut issuer = json!({"url": oidc.issuer, "audiences": [oidc.client_id]});
    if let Some(path) = &oidc.ca {
        issuer["certificateAuthority"] =
            json!(cluster.user_files.text(FileKind::Certificates, path));
    }
    // Whatever the prefix, no provider can make somebody a part of the cluster, or its admin.
    let rule = "(user.groups + [user.username]).all(name, !name.startsWith('system:') && !name.startsWith('ironkeel:'))";
    json!({
        "issuer": issuer,
        "claimMappings": {
            "username": {"claim": oidc.username_claim, "prefix": oidc.prefix},
            "groups": {"claim": oidc.groups_claim, "prefix": oidc.prefix},
        },
        "userValidationRules": [{"expression": rule, "message": "the names system:* and ironkeel:* are reserved"}],
    })
}

/// The user's file, in which `podSecurity` takes the place of that plugin's entry.
pub fn admission(cluster: &Cluster) -> Option<String> {
    let own = cluster
        .security
        .admission_config
        .as_ref()
        .map(|path| cluster.user_files.text(user_files::ADMISSION, path));
    let Some(security) = &cluster.security.pod_security else { return own.map(users_yaml) };
    let own = yaml::documents(own.unwrap_or_default()).unwrap_or_default();
    let others = own.iter().flat_map(|config| crate::base::json::items(&config["plugins"]));
    let ours = json!({"name": "PodSecurity", "configuration": {
        "apiVersion": "pod-security.admission.config.k8s.io/v1",
        "kind": "PodSecurityConfiguration",
        "defaults": {"enforce": security.enforce, "warn": security.warn, "audit": security.warn},
        "exemptions": {"namespaces": security.exempt},
    }});
    let plugins =
        Vec::from_iter(others.filter(|plugin| plugin["name"] != ours["name"]).chain([&ours]));
    Some(yaml::to_string(
        &json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins}),
    ))
}
