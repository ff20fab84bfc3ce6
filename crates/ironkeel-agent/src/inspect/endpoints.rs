//! Tries one of the site's servers a stage at a time, so that a failure has a name.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::select_ok;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::layout;
use ironkeel_core::model::outbound::host_of;
use ironkeel_core::report::diagnosis::endpoints::{EndpointKind, EndpointProbe, ProbeStage};
use ironkeel_wire::https;
use ironkeel_wire::registry::RegistryClient;
use reqwest::{Certificate, Client, Identity, Proxy, Response, StatusCode, Url};
use rustls::AlertDescription;
use serde_json::{Value, json};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::timeout;

use crate::clients::etcd::number;
use crate::os::disk;

const PATIENCE: Duration = Duration::from_secs(3);

type Outcome<T = ()> = Result<T, (ProbeStage, String)>;

pub async fn run(call: &EndpointProbe, secrets: &BTreeMap<String, Secret>) -> Outcome {
    if call.kind == EndpointKind::Runtime {
        let connected = tokio::net::UnixStream::connect(&call.url).await;
        return connected.map(drop).map_err(|error| (ProbeStage::Answer, error.to_string()));
    }
    let secret = |path: &str| {
        secrets.get(path).map(|it| it.expose().to_owned()).or(disk::read(path).ok().flatten())
    };
    match &call.proxy {
        Some((_, proxy)) => {
            connect(proxy).await.map_err(|(stage, why)| (stage, format!("at the proxy: {why}")))?
        }
        None => connect(&call.url).await?,
    }
    if call.kind == EndpointKind::Proxy {
        return Ok(());
    }
    let client = client(call, &secret).map_err(|error| (ProbeStage::Tls, format!("{error:#}")))?;
    let mut caller = RegistryClient { client, login: None };
    match &call.kind {
        EndpointKind::Registry(host) => {
            caller.login = secret(layout::REGISTRY_LOGINS).and_then(|text| login(&text, host));
            let root = call.url.find("/v2/").map_or(call.url.as_str(), |at| &call.url[..at + 3]);
            let url = format!("{root}/");
            let response = send(&caller, call, &url).await?;
            // Pods may bring their own login.
            let wants_login =
                [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&response.status());
            if wants_login && caller.login.is_none() {
                Ok(())
            } else {
                accept(response, &url).map(drop)
            }
        }
        EndpointKind::Issuer => {
            let url =
                format!("{}/.well-known/openid-configuration", call.url.trim_end_matches('/'));
            let named = get(&caller, call, &url).await?.json::<Value>().await.unwrap_or_default();
            let why = format!(
                "it calls itself {}, and the two must be the same to the letter",
                named["issuer"]
            );
            if named["issuer"] == call.url { Ok(()) } else { Err((ProbeStage::Answer, why)) }
        }
        _ => etcd(&caller, call).await,
    }
}

async fn connect(url: &str) -> Outcome {
    let (host, port) = (
        host_of(url),
        Url::parse(url).ok().and_then(|url| url.port_or_known_default()).unwrap_or(443),
    );
    let found = timeout(PATIENCE, lookup_host((host, port)))
        .await
        .unwrap_or_else(|_| Err(std::io::Error::other("no DNS server answers")));
    let addresses: Vec<SocketAddr> =
        found.map_err(|error| (ProbeStage::Dns, format!("{host}: {error}")))?.collect();
    let Some(first) = addresses.first() else {
        return Err((ProbeStage::Dns, format!("{host} has no address")));
    };
    match timeout(
        PATIENCE,
        select_ok(addresses.iter().map(|address| Box::pin(TcpStream::connect(*address)))),
    )
    .await
    {
        Ok(Ok(_)) => Ok(()),
        Ok(Err(error)) => Err((ProbeStage::Tcp, format!("{first}: {error}"))),
        Err(_) => Err((ProbeStage::Tcp, format!("{first} does not answer"))),
    }
}

fn client(
    call: &EndpointProbe,
    secret: &impl Fn(&str) -> Option<String>,
) -> anyhow::Result<Client> {
    let (builder, roots) = (
        Client::builder().no_proxy().timeout(2 * PATIENCE),
        Certificate::from_pem_bundle(call.roots.as_bytes())?,
    );
    let mut builder = if call.system_roots && call.url.starts_with("https:") {
        builder.tls_certs_merge(roots)
    } else {
        builder.tls_certs_only(roots)
    };
    if let Some((variable, url)) = &call.proxy {
        let logins = secret(layout::PROXY_LOGIN).unwrap_or_default();
        let with_login = logins.lines().find_map(|line| line.strip_prefix(&format!("{variable}=")));
        builder = builder.proxy(Proxy::all(with_login.unwrap_or(url))?);
    }
    if let Some(pem) =
        secret(layout::EXTERNAL_ETCD_LOGIN).filter(|_| call.kind == EndpointKind::Etcd)
    {
        builder = builder.identity(Identity::from_pem(pem.as_bytes())?);
    }
    Ok(builder.build()?)
}

fn login(logins: &str, host: &str) -> Option<(String, Secret)> {
    let logins: Value = serde_json::from_str(logins).ok()?;
    let pair =
        String::from_utf8(BASE64_STANDARD.decode(logins["auths"][host]["auth"].as_str()?).ok()?)
            .ok()?;
    pair.split_once(':').map(|(user, password)| (user.to_owned(), Secret::new(password)))
}

async fn get(caller: &RegistryClient, call: &EndpointProbe, url: &str) -> Outcome<Response> {
    accept(send(caller, call, url).await?, url)
}

async fn send(caller: &RegistryClient, call: &EndpointProbe, url: &str) -> Outcome<Response> {
    caller.get(url, "*/*").await.map_err(|error| match error.downcast_ref() {
        Some(error) => classify(error, call),
        None => (ProbeStage::Answer, error.to_string()),
    })
}

fn accept(response: Response, url: &str) -> Outcome<Response> {
    match response.status() {
        status if status.is_success() => Ok(response),
        StatusCode::PROXY_AUTHENTICATION_REQUIRED => {
            Err((ProbeStage::Authentication, "the proxy refuses the login".to_owned()))
        }
        status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            Err((ProbeStage::Authentication, format!("the server says {status}")))
        }
        status => Err((ProbeStage::Answer, format!("{url} says {status}"))),
    }
}

/// The alerts with which a server refuses its client's certificate.
const REFUSALS: [AlertDescription; 7] = [
    AlertDescription::BadCertificate,
    AlertDescription::CertificateExpired,
    AlertDescription::CertificateRequired,
    AlertDescription::CertificateRevoked,
    AlertDescription::CertificateUnknown,
    AlertDescription::DecryptError,
    AlertDescription::UnknownCA,
];

fn classify(error: &reqwest::Error, call: &EndpointProbe) -> (ProbeStage, String) {
    let why = https::cause(error);
    let alert = match https::tls_error(error) {
        Some(rustls::Error::AlertReceived(alert)) => Some(alert),
        _ => None,
    };
    // hyper keeps the type of a proxy's refusal private.
    if why.contains("proxy auth") {
        (ProbeStage::Authentication, "the proxy refuses the login".to_owned())
    } else if why.contains("tunnel") {
        (ProbeStage::Tcp, format!("the proxy does not connect to it, or refuses the login: {why}"))
    } else if error.is_timeout() {
        (ProbeStage::Answer, why)
    // With TLS 1.3 a server judges its client after the handshake, and may only hang up.
    } else if alert.is_some_and(|alert| REFUSALS.contains(alert))
        || (call.kind == EndpointKind::Etcd && !error.is_connect())
    {
        (ProbeStage::Authentication, format!("the server refuses the client's certificate: {why}"))
    } else {
        (if error.is_connect() { ProbeStage::Tls } else { ProbeStage::Answer }, why)
    }
}

async fn etcd(caller: &RegistryClient, call: &EndpointProbe) -> Outcome {
    get(caller, call, &format!("{}/health", call.url)).await?;
    if !call.must_be_empty {
        return Ok(());
    }
    let [key, end] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
    let request = caller
        .client
        .post(format!("{}/v3/kv/range", call.url))
        .json(&json!({"key": key, "range_end": end, "count_only": true}));
    // Without its gateway, etcd does not say.
    let counted = async { request.send().await?.json::<Value>().await }.await.unwrap_or_default();
    match number(&counted["count"]) {
        0 => Ok(()),
        keys => Err((ProbeStage::Taken, format!("it has {keys} keys under /registry"))),
    }
}
