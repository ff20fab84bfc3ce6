//! On a controller: signs for members what the record says that they are. A request gives only keys.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::future::join_all;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{Request, StatusCode};
use ironkeel_core::model::cert::{Leaf, San};
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::render::certs;
use ironkeel_core::rules::renewal::{self, Generations};
use rustls::client::danger::HandshakeSignatureValid;
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, ServerConfig, SignatureScheme};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::{GENERATIONS, RENEW, ask};
use crate::daemon::http;
use crate::state::{self, lock};

const MAX_BODY: usize = 32_768;

pub async fn serve(address: IpAddr) {
    while !Path::new(layout::KEYRING).exists() {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    http::listen("signing", (address, port::SIGNER).into(), |stream| converse(address, stream))
        .await;
}

async fn converse(address: IpAddr, stream: TcpStream) -> Result<()> {
    let stream = TlsAcceptor::from(Arc::new(tls(address)?)).accept(stream).await?;
    let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let identity = &ironkeel_pki::public_key_pem(shown.context("no certificate")?)?;
    let handle = |request| async move {
        match respond(address, identity, request).await {
            Ok(body) => (StatusCode::OK, body),
            Err(error) => (StatusCode::FORBIDDEN, format!("{error:#}")),
        }
    };
    http::answer(stream, http::TEXT, handle).await
}

async fn respond(address: IpAddr, identity: &str, request: Request<Incoming>) -> Result<String> {
    let path = request.uri().path().to_owned();
    let body = Limited::new(request.into_body(), MAX_BODY)
        .collect()
        .await
        .map_err(|error| anyhow!("{error}"))?;
    let (record, keyring) = (state::require_record()?, state::require_keyring()?);
    let (name, entitled) = certs::entitlement(&record, identity).map_err(anyhow::Error::msg)?;
    let own = Generations { record: record.generation, keyring: keyring.generation };
    match path.as_str() {
        GENERATIONS => return Ok(serde_json::to_string(&own)?),
        RENEW => {}
        _ => bail!("there is no such request"),
    }
    ensure!(!lock::is_held(), lock::HELD);
    let others =
        record.members.values().filter(|it| it.has_say() && !it.departing && it.address != address);
    let asked = Vec::from_iter(others.map(|other| ask(other.address, GENERATIONS, &(), 3)));
    let answers = Vec::from_iter(join_all(asked).await.into_iter().map(Result::ok));
    renewal::may_sign(own, &answers).map_err(anyhow::Error::msg)?;

    let keys: BTreeMap<Leaf, String> = serde_json::from_slice(&body.to_bytes())?;
    let mut signed = BTreeMap::new();
    for (leaf, key, spec) in
        keys.iter().filter_map(|(leaf, key)| Some((leaf, key, entitled.get(leaf)?)))
    {
        signed.insert(leaf, ironkeel_pki::sign(&keyring, spec, key, ironkeel_wire::system::now())?);
    }
    let summary =
        format!("{} for {name}", ironkeel_core::base::text::count(signed.len(), "certificate"));
    tracing::info!("signing: {summary}");
    state::history::note("renewal", Ok(summary));
    Ok(serde_json::to_string(&signed)?)
}

fn tls(address: IpAddr) -> Result<ServerConfig> {
    let verifier = HoldsItsKey(Arc::new(aws_lc_rs::default_provider()));
    state::certs::passing_server("ironkeel:signer", San::Ip(address), Arc::new(verifier))
}

/// Proves only that a client has the key that it shows. The record then says whose key that is,
/// and a node that was removed gets to hear why it is refused.
#[derive(Debug)]
struct HoldsItsKey(Arc<CryptoProvider>);

impl ClientCertVerifier for HoldsItsKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, cert, signature, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
