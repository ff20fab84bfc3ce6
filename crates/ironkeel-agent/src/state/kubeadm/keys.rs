//! The CAs, keys and certificates that a host's components name.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::base::digest;
use ironkeel_core::base::json::items;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::cert::{Authority, San};
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::Probe;
use ironkeel_core::observed::kubeadm::{Component, Host, Keys};
use ironkeel_core::state::adoption::Encryption;
use ironkeel_core::state::keyring::Signer;
use ironkeel_pki::{Key, certificates_in};

use super::document;
use crate::os::disk;

type Components = BTreeMap<Unit, Component>;

fn file(components: &Components, unit: Unit, flag: &str) -> Option<String> {
    components.get(&unit)?.file(flag)
}

fn text(path: &str) -> Result<String> {
    disk::read(path)?.with_context(|| format!("{path} is missing"))
}

/// The bundle by which a controller or an etcd member trusts that CA.
fn bundle(components: &Components, ca: Authority) -> Option<String> {
    let of_api = |flag| file(components, Unit::KubeApiserver, flag);
    match ca {
        Authority::ClusterCa => of_api("client-ca-file"),
        Authority::FrontProxyCa => of_api("requestheader-client-ca-file"),
        Authority::EtcdCa => {
            file(components, Unit::Etcd, "trusted-ca-file").or(of_api("etcd-cafile"))
        }
    }
}

/// Its key lies beside it, under kubeadm's name or Kubespray's. All that the bundle trusts stays trusted.
pub fn signer(components: &Components, ca: Authority) -> Option<Probe<Signer>> {
    let path = bundle(components, ca)?;
    let key = match path.rsplit_once('.') {
        Some((stem, "pem")) => format!("{stem}-key.pem"),
        other => format!("{}.key", other.map_or(path.as_str(), |(stem, _)| stem)),
    };
    let read = || {
        let [certs, key] = [&path, &key].map(|it| text(it).map_err(|error| format!("{error:#}")));
        let (certs, now) = (certs?, ironkeel_wire::system::now());
        let signer = ironkeel_pki::adopt_authority(&certs, &Secret::new(key?), now)
            .map_err(|why| format!("{path}: {why}"))?;
        Ok(Signer { trust: certificates_in(&certs), ..signer })
    };
    Some(read())
}

pub fn read(components: &Components) -> Result<Keys> {
    let signers =
        Authority::ALL.into_iter().filter_map(|ca| Some((ca, signer(components, ca)?.ok()?)));
    let mut keys = Keys { authorities: signers.collect(), ..Keys::default() };
    let Some(server) = components.get(&Unit::KubeApiserver) else { return Ok(keys) };
    let private = text(
        &server
            .file("service-account-signing-key-file")
            .context("the API server signs no tokens")?,
    )?;
    let mut public = vec![Key::from_pem(&private)?.public_pem()];
    for path in server.flags.get("service-account-key-file").into_iter().flatten() {
        let pem = text(&server.on_host(path))?;
        let pem = if pem.contains("PRIVATE KEY") { Key::from_pem(&pem)?.public_pem() } else { pem };
        public.extend((!public.contains(&pem)).then_some(pem));
    }
    keys.service_account = Some((Secret::new(private), public.concat()));
    keys.encryption_config = server
        .file("encryption-provider-config")
        .map(|it| text(&it).map(Secret::new))
        .transpose()?;
    Ok(keys)
}

/// Adds to `host` all that may be told of its keys.
pub fn describe(host: &mut Host) -> Result<()> {
    for ca in Authority::ALL {
        let is_node = ca == Authority::ClusterCa && host.components.contains_key(&Unit::Kubelet);
        let of_kubelet = host
            .kubelet_config
            .get("authentication")
            .and_then(|it| it["x509"]["clientCAFile"].as_str());
        let of_kubelet = is_node.then(|| of_kubelet.unwrap_or(layout::CLUSTER_TRUST).to_owned());
        if let Some(path) = bundle(&host.components, ca).or(of_kubelet) {
            let certs = certificates_in(&text(&path)?);
            host.authorities.insert(
                ca,
                digest::of(certs.split_inclusive("END CERTIFICATE").next().unwrap_or_default()),
            );
        }
        host.signing.extend(signer(&host.components, ca).map(|it| (ca, it.map(drop))));
    }
    host.expiry = host.components.values().flat_map(certificates).min();
    host.etcd_names = names(file(&host.components, Unit::Etcd, "cert-file"))?;
    let Some(server) = host.components.get(&Unit::KubeApiserver) else { return Ok(()) };
    let config = server
        .file("encryption-provider-config")
        .map(|it| document(&it))
        .transpose()?
        .unwrap_or_default();
    let Encryption { providers, others } = Encryption::of(&config);
    let all = providers.iter().chain(others.iter().flat_map(|it| items(&it["providers"])));
    let kinds = BTreeSet::from_iter(all.filter_map(|it| it.as_object()?.keys().next().cloned()));
    host.providers = kinds.into_iter().collect();
    let resources = others.iter().flat_map(|it| items(&it["resources"]));
    host.other_encrypted = resources.filter_map(|it| it.as_str()).map(str::to_owned).collect();
    let signing_key =
        read(&host.components)?.service_account.map(|(key, _)| key.expose().to_owned());
    host.shared_secrets = Some(digest::of(format!("{signing_key:?}{config}")));
    host.api_names = names(server.file("tls-cert-file"))?;
    Ok(())
}

fn names(certificate: Option<String>) -> Result<BTreeSet<San>> {
    let pem = certificate.map(|it| text(&it)).transpose()?;
    Ok(pem.and_then(|it| ironkeel_pki::inspect(&it).ok()).unwrap_or_default().subject.sans)
}

/// When each of a component's own certificates expires, and its file.
fn certificates(component: &Component) -> Vec<(i64, String)> {
    let flags = [
        "cert-file",
        "peer-cert-file",
        "tls-cert-file",
        "etcd-certfile",
        "kubelet-client-certificate",
    ];
    let in_file = |path: String| Some((text(&path).ok()?, path));
    let mut all =
        Vec::from_iter(flags.into_iter().filter_map(|flag| in_file(component.file(flag)?)));
    if let Some((path, config)) =
        component.file("kubeconfig").and_then(|it| Some((it.clone(), document(&it).ok()?)))
    {
        let user = &config["users"][0]["user"];
        let inline =
            user["client-certificate-data"].as_str().and_then(|it| BASE64_STANDARD.decode(it).ok());
        all.extend(inline.map(|pem| (String::from_utf8_lossy(&pem).into_owned(), path)));
        all.extend(user["client-certificate"].as_str().and_then(|it| in_file(it.to_owned())));
    }
    let expiry = |(pem, path): (String, String)| {
        Some((ironkeel_pki::inspect(&certificates_in(&pem)).ok()?.not_after, path))
    };
    all.into_iter().filter_map(expiry).collect()
}

/// When the kubelet's client certificate expires, as it is now.
pub fn kubelet_expiry(host: &Host) -> Option<i64> {
    certificates(host.components.get(&Unit::Kubelet)?).into_iter().map(|(time, _)| time).min()
}
