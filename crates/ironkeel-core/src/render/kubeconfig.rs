//! Kubeconfigs: on nodes they only name files; an admin's carries everything.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::spec::File;
use crate::base::yaml;
use crate::model::cert::Leaf;
use crate::model::security::Oidc;
use crate::model::{https, layout};

/// For a program that reaches the API at `port` on loopback.
pub(super) fn file(path: &str, port: u16, leaf: Leaf) -> File {
    let cluster = json!({"server": https(Ipv4Addr::LOCALHOST.into(), port), "certificate-authority": layout::CLUSTER_TRUST});
    let user = json!({"client-certificate": leaf.cert_path(), "client-key": leaf.key_path()});
    File::text(path, yaml::to_string(&document("local", leaf.profile().stem, cluster, user)))
        .only_for(leaf.owner())
}

/// A kubeconfig with one context, named `name`.
pub fn document(name: &str, user_name: &str, cluster: Value, user: Value) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": user_name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": user_name}}],
        "current-context": name,
    })
}

/// A user who signs in through kubelogin. `ca_data` is PEM in base64, or empty.
pub fn signing_in(oidc: &Oidc, ca_data: &str) -> Value {
    let mut args = vec![
        "oidc-login".to_owned(),
        "get-token".to_owned(),
        format!("--oidc-issuer-url={}", oidc.issuer),
        format!("--oidc-client-id={}", oidc.client_id),
    ];
    args.extend(oidc.scopes.iter().map(|scope| format!("--oidc-extra-scope={scope}")));
    args.extend((!ca_data.is_empty()).then(|| format!("--certificate-authority-data={ca_data}")));
    json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "kubectl", "args": args, "interactiveMode": "IfAvailable"}})
}

/// Adds the entries of `ours` to `theirs`, replacing only those of the same name.
pub fn merge(theirs: &mut Value, ours: &Value) -> Result<(), String> {
    if theirs.is_null() {
        *theirs = json!({"apiVersion": "v1", "kind": "Config"});
    }
    if !theirs.is_object() || theirs.get("kind").is_some_and(|kind| kind != "Config") {
        return Err("it is not a kubeconfig".to_owned());
    }
    for section in ["clusters", "users", "contexts"] {
        let entry = &ours[section][0];
        let mut entries = match theirs[section].take() {
            Value::Array(entries) => entries,
            Value::Null => Vec::new(),
            _ => return Err(format!("its `{section}` is not a list")),
        };
        match entries.iter_mut().find(|old| old["name"] == entry["name"]) {
            // A context may carry the user's choice of namespace.
            Some(old) if section == "contexts" && old["context"].is_object() => {
                for key in ["cluster", "user"] {
                    old["context"][key] = entry["context"][key].clone();
                }
            }
            Some(old) => *old = entry.clone(),
            None => entries.push(entry.clone()),
        }
        theirs[section] = entries.into();
    }
    theirs["current-context"] = ours["current-context"].clone();
    Ok(())
}
