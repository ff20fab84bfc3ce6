//! An HTTPS server on loopback that plays a BMC or a provider.

use std::sync::{Arc, Mutex, MutexGuard};

use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;
use ironkeel_core::base::digest;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::harness::Run;

pub struct Call {
    /// The method, a space, and the path with its query.
    pub line: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().expect("text"))
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).expect("JSON")
    }
}

/// With none, the connection is cut.
pub type Reply = Option<Response<Full<bytes::Bytes>>>;

pub fn reply(status: u16, body: Value) -> Reply {
    reply_with(status, &[], body)
}

pub fn reply_with(status: u16, headers: &[(&str, &str)], body: Value) -> Reply {
    let response =
        headers.iter().fold(Response::builder(), |it, (name, value)| it.header(*name, *value));
    response.status(status).body(body.to_string().into()).ok()
}

pub struct StandIn<S> {
    pub url: String,
    pub fingerprint: String,
    state: Arc<Mutex<S>>,
    _runtime: Runtime,
}

impl<S: Send + 'static> StandIn<S> {
    pub fn start(state: S, answer: fn(&mut S, &Call) -> Reply) -> Self {
        let words = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=bmc.test -keyout -";
        let pem = Run::new("openssl").words(words).out();
        let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).expect("a certificate");
        let (fingerprint, key) =
            (digest::of(&certificate), PrivateKeyDer::from_pem_slice(pem.as_bytes()));
        let tls = rustls::ServerConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let tls = tls.with_safe_default_protocol_versions().expect("TLS").with_no_client_auth();
        let tls = tls.with_single_cert(vec![certificate], key.expect("a key")).expect("a pair");
        let tls = tokio_rustls::TlsAcceptor::from(Arc::new(tls));
        let (runtime, state) = (Runtime::new().expect("a runtime"), Arc::new(Mutex::new(state)));
        let listener =
            runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).expect("a port");
        let (url, shared) =
            (format!("https://{}", listener.local_addr().expect("an address")), state.clone());
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(stream) = tls.accept(stream).await else { continue };
                let serve = |request: Request<Incoming>| {
                    let state = shared.clone();
                    async move {
                        let (head, body) = request.into_parts();
                        let body = body.collect().await.map_err(|_| "no body")?.to_bytes();
                        let (line, body) = (
                            format!("{} {}", head.method, head.uri),
                            String::from_utf8_lossy(&body),
                        );
                        let call = Call { line, headers: head.headers, body: body.into_owned() };
                        answer(&mut state.lock().expect("no panic"), &call).ok_or("cut")
                    }
                };
                let mut server = hyper::server::conn::http1::Builder::new();
                let service = hyper::service::service_fn(serve);
                let _ =
                    server.keep_alive(false).serve_connection(TokioIo::new(stream), service).await;
            }
        });
        Self { url, fingerprint, state, _runtime: runtime }
    }

    pub fn state(&self) -> MutexGuard<'_, S> {
        self.state.lock().expect("no panic")
    }
}
