//! On controllers: serves `metrics.k8s.io` to this controller's own API server.

pub mod registration;
mod routes;
mod scrape;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironkeel_core::model::cert::{FRONT_PROXY_CALLER, San};
use ironkeel_core::model::layout;
use ironkeel_core::services::metrics::SERVICE;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::server::WebPkiClientVerifier;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::{Service, http};
use crate::os::service_files::log_change;
use crate::state::certs;
use routes::Server;

const SUBJECT: &str = "metrics API";
/// The page beside the node's own metrics at which other controllers ask [`is_serving`].
pub const SERVING: &str = "/v1/metrics-api";
const HANDSHAKE: Duration = Duration::from_secs(5);
/// As long as the API server gives a request.
const DEADLINE: Duration = Duration::from_secs(60);

static LISTENS: AtomicBool = AtomicBool::new(false);

pub fn is_serving() -> bool {
    LISTENS.load(Ordering::Relaxed)
}

pub async fn serve(service: &Service) {
    let Some(port) = service.settings.metrics_port else { return };
    let server = Arc::new(Server::default());
    let report = |error: Option<String>| {
        LISTENS.store(error.is_none(), Ordering::Relaxed);
        service.report(|status| log_change(SUBJECT, &mut status.metrics_error, error));
    };
    let converse = |stream| converse(server.clone(), stream);
    tokio::join!(
        http::listen_with((Ipv4Addr::LOCALHOST, port).into(), DEADLINE, report, converse),
        scrape::run(&server.usage)
    );
}

/// Only the API server gets in, and it has authorized the request already.
async fn converse(server: Arc<Server>, stream: TcpStream) -> Result<()> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(
        CertificateDer::pem_file_iter(layout::FRONT_PROXY_TRUST)?.flatten(),
    );
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider).build()?;
    let name = San::Dns(format!("{SERVICE}.kube-system.svc"));
    let tls = TlsAcceptor::from(Arc::new(certs::passing_server(SERVICE, name, verifier)?));
    let stream = timeout(HANDSHAKE, tls.accept(stream)).await??;
    let shown = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let caller = ironkeel_pki::inspect_der(shown.context("no certificate")?)?.subject.common_name;
    ensure!(caller == FRONT_PROXY_CALLER, "{caller} is not the API server");
    http::answer(stream, "application/json", |request| server.respond(request.into_parts().0)).await
}
