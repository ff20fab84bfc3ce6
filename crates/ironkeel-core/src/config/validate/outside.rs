//! The site's own servers: the identity provider, etcd, the proxy and registries.

use std::collections::{BTreeMap, BTreeSet};

use super::nodes::{required_secret, secret};
use crate::config::report::Report;
use crate::config::site;
use crate::config::types::{Config, Secret};
use crate::model::Role;
use crate::model::boot::Login;
use crate::model::hosts::ExternalEtcd;
use crate::model::outbound::{Proxy, Registry};
use crate::model::security::Oidc;
use crate::model::values::{self, Parsed, wrong};

fn https(text: &str) -> Parsed<String> {
    match values::server(text)? {
        url if url.starts_with("https://") => Ok(url),
        _ => wrong(format!("`{text}` is not https"), "begin it with https://"),
    }
}

pub fn oidc(written: &site::Oidc, report: &mut Report) -> Option<Oidc> {
    if !report.has("oidc") {
        return None;
    }
    // A final slash is part of an issuer's name.
    let issuer =
        report.required("oidc.issuer", &written.issuer, "https://id.example.test", |text| {
            https(text).map(|_| text.to_owned())
        });
    let client_id =
        report.required("oidc.clientId", &written.client_id, "kubernetes", values::filled);
    let mut claim = |key: &str, text, default: &str| {
        report.optional(key, text, values::filled).unwrap_or(default.to_owned())
    };
    let username_claim = claim("oidc.usernameClaim", &written.username_claim, "sub");
    let groups_claim = claim("oidc.groupsClaim", &written.groups_claim, "groups");
    let mut bindings = BTreeMap::<_, BTreeSet<String>>::new();
    for (index, binding) in written.bindings.iter().enumerate() {
        let path = |key: &str| format!("oidc.bindings.{index}.{key}");
        let group = report.required(&path("group"), &binding.group, "developers", values::filled);
        let role = report.required(&path("role"), &binding.role, "view", role);
        let namespaces = report.each(&path("namespaces"), &binding.namespaces, values::label);
        if binding.namespaces.is_empty() && report.is_written(&path("namespaces")) {
            report.error(
                &path("namespaces"),
                "this list is empty",
                "name a namespace; or remove the key, for the whole cluster",
            );
        }
        let everywhere = binding.namespaces.is_empty().then_some(None);
        for namespace in namespaces.into_iter().map(Some).chain(everywhere) {
            bindings
                .entry((namespace, role.clone().unwrap_or_default()))
                .or_default()
                .extend(group.clone());
        }
    }
    Some(Oidc {
        ca: report.optional("oidc.ca", &written.ca, values::local_path),
        scopes: report.each("oidc.scopes", &written.scopes, values::filled),
        prefix: written.prefix.clone().unwrap_or("oidc:".to_owned()),
        issuer: issuer?,
        client_id: client_id?,
        username_claim,
        groups_claim,
        bindings,
    })
}

fn role(text: &str) -> Parsed<String> {
    if !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
        return Ok(text.to_owned());
    }
    wrong(format!("`{text}` is not a ClusterRole's name"), "`kubectl get clusterroles` lists them")
}

pub fn etcd(config: &Config, report: &mut Report) -> Option<ExternalEtcd> {
    const PATH: &str = "etcd.external";
    let written = &config.etcd.external;
    if !report.has(PATH) {
        return None;
    }
    if written.endpoints.is_empty() {
        report.missing("etcd.external.endpoints", "[https://etcd1.example.test:2379]");
    }
    if let Some(index) = config.nodes.iter().position(|node| node.roles.contains(&Role::Etcd)) {
        report.error(
            &format!("nodes.{index}.roles"),
            "with `etcd.external`, no node runs etcd",
            "remove the role `etcd`",
        );
    }
    let endpoints = report.each("etcd.external.endpoints", &written.endpoints, |text| {
        let url = https(text)?;
        let (host, port) = values::endpoint(&url, 0)?;
        if url.ends_with(&format!(":{port}")) {
            Ok(url)
        } else {
            Ok(format!("https://{}:2379", host.url_host()))
        }
    });
    let ca = report.required("etcd.external.ca", &written.ca, "etcd/ca.crt", values::local_path);
    let client = super::keys::files(PATH, &written.cert, &written.key, report);
    Some(ExternalEtcd { endpoints, ca: ca?, client: client? })
}

fn login(
    path: &str,
    username: &Option<String>,
    password: &Secret,
    report: &mut Report,
) -> Option<Login> {
    let (name_path, password_path) = (format!("{path}.username"), format!("{path}.password"));
    if username.is_none() && secret(&password_path, password, report).is_none() {
        return None;
    }
    let user = report.required(&name_path, username, "puller", |text| match text.contains(':') {
        true => wrong(
            "this name holds a colon".to_owned(),
            values::Hint::inline_secret("the password has a key of its own"),
        ),
        false => values::filled(text),
    });
    let password = required_secret(&password_path, password, "{env: PASSWORD}", report);
    Some(Login { user: user?, password: password? })
}

pub fn proxy(written: &site::Proxy, report: &mut Report) -> Option<Proxy> {
    if !report.has("proxy") {
        return None;
    }
    if written.http.is_none() && written.https.is_none() {
        report.missing("proxy.http", "http://proxy.example.test:3128");
    }
    let http = report.optional("proxy.http", &written.http, values::server);
    let https = report.optional("proxy.https", &written.https, values::server).or(http.clone());
    let no_proxy = report.each("proxy.noProxy", &written.no_proxy, exception);
    let login = login("proxy", &written.username, &written.password, report);
    Some(Proxy { http, https: https?, no_proxy, login })
}

fn exception(text: &str) -> Parsed<String> {
    let (name, dot) = match text.strip_prefix("*.").or(text.strip_prefix('.')) {
        Some(name) => (name, "."),
        None => (text, ""),
    };
    match (text.parse::<ipnet::IpNet>(), values::san(name)) {
        (Ok(range), _) => Ok(range.trunc().to_string()),
        (_, Ok(host)) => Ok(format!("{dot}{host}")),
        _ => wrong(
            format!("`{text}` is not a domain, an address or a CIDR"),
            "give each an entry of its own in a list, with no port",
        ),
    }
}

pub fn registries(config: &Config, report: &mut Report) -> Vec<Registry> {
    let mut all: Vec<Registry> = Vec::new();
    for (index, written) in config.registries.iter().enumerate() {
        let (entry, path) =
            (format!("registries.{index}"), |key: &str| format!("registries.{index}.{key}"));
        let host = report.required(
            &path("host"),
            &written.host,
            "registry.example.test",
            values::registry,
        );
        let mirrors = report.each(&path("mirrors"), &written.mirrors, values::server);
        let ca = report.optional(&path("ca"), &written.ca, values::local_path);
        let login = login(&entry, &written.username, &written.password, report);
        let Some(host) = host else { continue };
        if all.iter().any(|other| other.host == host) {
            report.error(&path("host"), format!("{host} has two entries"), "make them one");
        }
        all.push(Registry { host, mirrors, ca, login });
    }
    let configures = all.iter().any(|it| it.ca.is_some() || !it.mirrors.is_empty());
    let key = if configures { "registries" } else { "proxy" };
    if config.runtime.socket.is_some() && report.has(key) {
        report.warning(
            key,
            "a runtime of your own is not told of a proxy, mirrors or CAs",
            "set them in its own files too, as with `files`",
        );
    }
    for key in ["artifacts.images", "bundle.images"] {
        if config.runtime.socket.is_some() && report.has(key) {
            report.warning(
                key,
                "no image is loaded into a runtime of your own",
                "load them yourself, or let it pull them",
            );
        }
    }
    all
}
