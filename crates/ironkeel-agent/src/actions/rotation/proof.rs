//! Shows by real connections that the servers are in the keyring's phase, whatever their files say.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use ironkeel_core::base::json::items;
use ironkeel_core::model::cert::{Authority, CertSpec, FRONT_PROXY_CALLER, Subject, Usage};
use ironkeel_core::model::layout::port;
use ironkeel_core::state::keyring::{Keyring, Signer};
use ironkeel_core::state::record::Record;
use ironkeel_core::state::rotation::{Phase, Target};
use ironkeel_wire::https;
use k8s_openapi::api::authentication::v1::TokenRequest;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, ServiceAccount};
use kube::api::ListParams;
use reqwest::{Client, StatusCode};
use serde_json::{Value, json};

use crate::clients::etcd;
use crate::clients::kubernetes::{Api, KUBE_SYSTEM};
use crate::state::{self, certs};

const PROBE: &str = "ironkeel:probe";
const AT_ONCE: usize = 16;
const AGGREGATION: &str = "extension-apiserver-authentication";
/// The CAs in that ConfigMap.
const PUBLISHED: [(Authority, &str); 2] = [
    (Authority::ClusterCa, "client-ca-file"),
    (Authority::FrontProxyCa, "requestheader-client-ca-file"),
];

fn signer(keyring: &Keyring, authority: Authority) -> Result<&Signer> {
    keyring.authorities.get(&authority).context("the keyring lacks a CA")
}

pub async fn prove() -> Result<()> {
    let (keyring, record, api) =
        (state::require_keyring()?, state::require_record()?, Api::local()?);
    let rotation = keyring.rotation.as_ref().context("no rotation is under way")?;
    for ((authority, new), old) in
        rotation.new.authorities.iter().zip(rotation.old.authorities.values())
    {
        let keeps_its_key = ironkeel_pki::Key::from_pem(old.key.expose())?.matches(&new.cert);
        let takes_old = rotation.progress.phase != Phase::Drop || keeps_its_key;
        let (new, old) = (&client(&keyring, *authority, new)?, &client(&keyring, *authority, old)?);
        let name = authority.name();
        let probe = |(server, url): (String, String)| async move {
            let takes =
                ask(new, &url).await.with_context(|| format!("{server}, with the new {name}"))?;
            ensure!(takes, "{server} refuses the new {name}");
            // A refusal can be a broken handshake, which only the success above tells from a fault.
            match ask(old, &url).await.unwrap_or(false) {
                true if !takes_old => bail!("{server} still accepts the old {name}"),
                false if takes_old => bail!("{server} refuses the old {name}"),
                _ => Ok(()),
            }
        };
        stream::iter(servers(*authority, &record)?)
            .map(probe)
            .buffer_unordered(AT_ONCE)
            .try_collect::<()>()
            .await?;
    }
    published(&api, &keyring).await?;
    if rotation.progress.targets.contains(&Target::ServiceAccount) {
        tokens(&api, &keyring).await?;
    }
    Ok(())
}

/// It shows a certificate of `issuer`, and trusts only the CA that should be signing for servers now.
fn client(keyring: &Keyring, authority: Authority, issuer: &Signer) -> Result<Client> {
    let (name, serving) = match authority {
        Authority::FrontProxyCa => (FRONT_PROXY_CALLER, Authority::ClusterCa),
        _ => (PROBE, authority),
    };
    let subject = Subject { common_name: name.to_owned(), ..Subject::default() };
    let identity = certs::passing(
        issuer,
        &CertSpec { authority, usage: Usage::Client, subject, lifetime_seconds: 600 },
    )?;
    https::client_trusting(
        signer(keyring, serving)?.cert.as_bytes(),
        Some(identity.expose().as_bytes()),
    )
}

/// Those that check clients against `authority`, each with a page that needs a known client.
fn servers(authority: Authority, record: &Record) -> Result<Vec<(String, String)>> {
    let server =
        |name: String, address: SocketAddr, page: &str| (name, format!("https://{address}/{page}"));
    let api = server(
        "the API server".to_owned(),
        (Ipv4Addr::LOCALHOST, record.api_port).into(),
        "version",
    );
    Ok(match authority {
        Authority::FrontProxyCa => vec![api],
        Authority::ClusterCa => {
            let nodes = record
                .members
                .iter()
                .map(|(name, member)| member.node(name))
                .filter(|node| node.has_kubelet());
            let kubelets = nodes.map(|node| {
                server(
                    format!("the kubelet of {}", node.name),
                    (node.address, port::KUBELET).into(),
                    "healthz",
                )
            });
            kubelets.chain([api]).collect()
        }
        Authority::EtcdCa => {
            let member = |address| {
                server(format!("etcd at {address}"), (address, port::ETCD_CLIENT).into(), "version")
            };
            etcd::used_members()?.into_iter().map(member).collect()
        }
    })
}

/// Whether the server knew the client. It need not have allowed the request.
async fn ask(client: &Client, url: &str) -> Result<bool> {
    let sent = client
        .get(url)
        .header("X-Remote-User", PROBE)
        .timeout(Duration::from_secs(10))
        .send()
        .await;
    Ok(sent.map_err(|error| anyhow::anyhow!(https::cause(&error)))?.status()
        != StatusCode::UNAUTHORIZED)
}

/// Pods and aggregated API servers learn their CAs from ConfigMaps.
async fn published(api: &Api, keyring: &Keyring) -> Result<()> {
    let ids = |pem: &str| {
        BTreeSet::from_iter(ironkeel_pki::inspect_all(pem).into_iter().map(|ca| ca.key_id))
    };
    let aggregation = api.within::<ConfigMap>(KUBE_SYSTEM).get(AGGREGATION).await?;
    let aggregation = aggregation.and_then(|map| map.data).unwrap_or_default();
    for (authority, key) in PUBLISHED {
        let (found, wanted) =
            (aggregation.get(key).map_or("", String::as_str), &signer(keyring, authority)?.trust);
        ensure!(
            ids(found).is_superset(&ids(wanted)),
            "aggregated API servers are not yet told of the new {}",
            authority.name()
        );
    }
    let trust = &signer(keyring, Authority::ClusterCa)?.trust;
    let current = |map: ConfigMap| {
        map.metadata
            .namespace
            .filter(|_| map.data.is_some_and(|it| it.get("ca.crt") == Some(trust)))
    };
    // Nothing is published in a namespace that is being deleted.
    let active = ListParams::default().fields("status.phase=Active");
    let namespaces = api.all().list(active, |namespace: Namespace| namespace.metadata.name).await?;
    let root_cas = ListParams::default().fields("metadata.name=kube-root-ca.crt");
    let told = BTreeSet::from_iter(api.all().list(root_cas, current).await?);
    match namespaces.iter().find(|namespace| !told.contains(*namespace)) {
        Some(namespace) => {
            bail!("the controller manager has not yet updated kube-root-ca.crt in {namespace}")
        }
        None => Ok(()),
    }
}

async fn tokens(api: &Api, keyring: &Keyring) -> Result<()> {
    let served: Value = serde_json::from_str(&api.text("/openid/v1/jwks").await?)?;
    let accepted = BTreeSet::from_iter(
        items(&served["keys"]).filter_map(|key| Some(key["kid"].as_str()?.to_owned())),
    );
    let wanted = BTreeSet::from_iter(ironkeel_pki::token_key_ids(&keyring.service_account_public));
    ensure!(accepted == wanted, "the API server accepts tokens of other keys than it should");
    let request = json!({"spec": {"expirationSeconds": 600, "audiences": [PROBE]}});
    let accounts = api.within::<ServiceAccount>(KUBE_SYSTEM);
    let issued: TokenRequest = accounts.create_below("coredns", "token", &request).await?;
    let token = issued.status.and_then(|status| status.token).unwrap_or_default();
    ensure!(
        super::is_current(&token, keyring),
        "the API server signs tokens with another key than it should"
    );
    Ok(())
}

/// The API servers add CAs to this ConfigMap, and take none out before it expires.
pub async fn forget_trust() -> Result<()> {
    let (keyring, api) = (state::require_keyring()?, Api::local()?);
    let mut patch = json!({});
    for (authority, key) in PUBLISHED {
        patch["data"][key] = json!(signer(&keyring, authority)?.trust);
    }
    api.within::<ConfigMap>(KUBE_SYSTEM).merge(AGGREGATION, &patch).await?;
    Ok(())
}
