//! What a node's programs are told of the site's proxy, CAs and registries.

use super::RenderContext;
use super::spec::File;
use super::systemd::{HEADER, Service};
use crate::model::layout;
use crate::model::outbound::Registry;
use crate::model::unit::Unit;
use crate::model::user_files::FileKind;

/// containerd pulls images, and an API server fetches the keys of the identity provider.
fn is_proxied(context: &RenderContext, unit: Unit) -> bool {
    context.node.runs(unit) && (unit == Unit::Containerd || context.cluster.security.oidc.is_some())
}

pub fn files(context: &RenderContext) -> Vec<File> {
    let cluster = context.cluster;
    let mut files = Vec::new();
    if !cluster.outbound.trusted_cas.is_empty() {
        files.push(File::text(layout::SITE_TRUST, cluster.trust(None)));
    }
    let has_login = cluster.outbound.proxy.as_ref().is_some_and(|proxy| proxy.login.is_some());
    if has_login
        && [Unit::Containerd, Unit::KubeApiserver].iter().any(|unit| is_proxied(context, *unit))
    {
        // systemd reads it, as root.
        files.push(context.secret(layout::PROXY_LOGIN, Unit::Containerd));
    }
    // containerd reads these for each pull, so a change restarts nothing.
    for registry in
        cluster.outbound.registries.iter().filter(|_| context.node.runs(Unit::Containerd))
    {
        let folder = format!("{}/{}", layout::REGISTRIES, registry.host);
        let ca = registry.ca.as_ref().map(|path| {
            File::text(
                format!("{folder}/ca.crt"),
                cluster.user_files.text(FileKind::Certificates, path),
            )
        });
        files.push(File::text(format!("{folder}/hosts.toml"), hosts(registry, ca.as_ref())));
        files.extend(ca);
    }
    files
}

/// The order of the tables is the order of the tries. The top level comes last.
fn hosts(registry: &Registry, ca: Option<&File>) -> String {
    let quoted = |text: &str| toml::Value::from(text).to_string();
    let ca = ca.map(|file| format!("ca = {}\n", quoted(&file.path))).unwrap_or_default();
    let settings = format!("capabilities = [\"pull\", \"resolve\"]\noverride_path = true\n{ca}");
    let mut sources = registry.sources();
    let last =
        format!("{HEADER}\nserver = {}\n{settings}", quoted(&sources.pop().unwrap_or_default()));
    // containerd 1.7 ignores a file that has no such table.
    sources.iter().fold(last + "\n[host]\n", |text, url| {
        text + &format!("\n[host.{}]\n{settings}", quoted(url))
    })
}

/// For a program that calls servers outside the cluster.
pub fn fit(mut service: Service, unit: Unit, context: &RenderContext) -> Service {
    let cluster = context.cluster;
    if !cluster.outbound.trusted_cas.is_empty() {
        let (folder, _) = layout::SITE_TRUST.rsplit_once('/').unwrap_or_default();
        let folders = format!("{folder}:/etc/ssl/certs:/etc/pki/tls/certs");
        service = service.variable("SSL_CERT_DIR", &folders).reads(layout::SITE_TRUST);
    }
    let Some(proxy) = cluster.outbound.proxy.as_ref().filter(|_| is_proxied(context, unit)) else {
        return service;
    };
    let exceptions = proxy.exceptions(
        context.cluster,
        context.node,
        &context.facts.addresses,
        unit == Unit::KubeApiserver,
    );
    service = proxy.variables().fold(service, |service, (name, url)| service.variable(name, url));
    service = service.variable("NO_PROXY", &exceptions.join(","));
    if proxy.login.is_none() {
        return service;
    }
    service.with(&[&format!("EnvironmentFile={}", layout::PROXY_LOGIN)]).reads(layout::PROXY_LOGIN)
}
