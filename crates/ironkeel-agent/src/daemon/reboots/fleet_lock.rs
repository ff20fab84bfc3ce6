//! The FleetLock endpoint, through which this node's Zincati asks whether it may reboot.
//!
//! The protocol has no authentication, so it listens on loopback, and only where Zincati is set
//! to use it.

use std::convert::Infallible;
use std::net::Ipv4Addr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use ironkeel_core::model::layout::{self, port};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::Log;

const EVERY: Duration = Duration::from_secs(3);
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BODY: usize = 4096;
const MAX_HEAD: usize = 8192;
const MAX_CONNECTIONS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Lock,
    Unlock,
}

pub struct Call {
    pub operation: Operation,
    pub id: String,
    /// Takes the reason for a refusal, or `None` for success.
    pub reply: oneshot::Sender<Result<Option<String>>>,
}

/// A status, and the `kind` and `value` of the protocol's error body.
type Refusal = (StatusCode, &'static str, String);

pub async fn serve(calls: mpsc::Sender<Call>) {
    let mut log = Log::default();
    loop {
        if is_wanted() {
            log.outcome(&listen(&calls).await);
        }
        sleep(EVERY).await;
    }
}

fn is_wanted() -> bool {
    Path::new(layout::ZINCATI_CONFIG).exists()
}

async fn listen(calls: &mpsc::Sender<Call>) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port::FLEET_LOCK))
        .await
        .with_context(|| format!("cannot listen on port {} for Zincati", port::FLEET_LOCK))?;
    let mut connections = JoinSet::new();
    while is_wanted() {
        let Ok(accepted) = timeout(EVERY, listener.accept()).await else { continue };
        let (stream, _) = accepted.context("cannot accept Zincati's connection")?;
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            let calls = calls.clone();
            let service = service_fn(move |request| respond(request, calls.clone()));
            connections.spawn(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(READ_TIMEOUT)
                    .max_buf_size(MAX_HEAD)
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), service),
            );
        }
    }
    Ok(())
}

async fn respond(
    request: Request<Incoming>,
    calls: mpsc::Sender<Call>,
) -> Result<Response<String>, Infallible> {
    let mut response = Response::default();
    if let Err((status, kind, value)) = perform(request, calls).await {
        *response.status_mut() = status;
        *response.body_mut() = json!({"kind": kind, "value": value}).to_string();
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    Ok(response)
}

async fn perform(request: Request<Incoming>, calls: mpsc::Sender<Call>) -> Result<(), Refusal> {
    let (operation, id) = read(request).await?;
    // Another task does the work, so that a client that hangs up cannot leave it half done.
    let (reply, answer) = oneshot::channel();
    let _ = calls.send(Call { operation, id, reply }).await;
    match answer.await.context("the node service is stopping").flatten() {
        Ok(None) => Ok(()),
        Ok(Some(why)) => Err((StatusCode::LOCKED, "waiting", why)),
        Err(error) => Err((StatusCode::SERVICE_UNAVAILABLE, "unavailable", format!("{error:#}"))),
    }
}

async fn read<B>(request: Request<B>) -> Result<(Operation, String), Refusal>
where
    B: Body<Error: std::error::Error + Send + Sync + 'static>,
{
    let refuse = |status, kind, value: &str| Err((status, kind, value.to_owned()));
    let operation = match request.uri().path() {
        "/v1/pre-reboot" => Operation::Lock,
        "/v1/steady-state" => Operation::Unlock,
        _ => return refuse(StatusCode::NOT_FOUND, "bad_path", "there is no such endpoint"),
    };
    if request.method() != Method::POST {
        return refuse(StatusCode::METHOD_NOT_ALLOWED, "bad_method", "use POST");
    }
    if request.headers().get("fleet-lock-protocol").is_none_or(|value| value != "true") {
        return refuse(StatusCode::BAD_REQUEST, "bad_header", "send `fleet-lock-protocol: true`");
    }
    let body = Limited::new(request.into_body(), MAX_BODY).collect();
    let Ok(Ok(body)) = timeout(READ_TIMEOUT, body).await else {
        return refuse(StatusCode::BAD_REQUEST, "bad_body", "the body is too long or too slow");
    };
    let body: Value = serde_json::from_slice(&body.to_bytes()).unwrap_or_default();
    let param = |key: &str| body["client_params"][key].as_str().filter(|text| !text.is_empty());
    let in_group = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '-';
    match (param("id"), param("group")) {
        (Some(id), Some(group)) if group.chars().all(in_group) => Ok((operation, id.to_owned())),
        _ => refuse(StatusCode::BAD_REQUEST, "bad_body", "`client_params` needs an id and a group"),
    }
}

#[tokio::test]
async fn only_what_the_protocol_allows_is_read() {
    let body = |id: &str, group| json!({"client_params": {"id": id, "group": group}}).to_string();
    let (lock, good) = ("/v1/pre-reboot", body("a1", "default"));
    for (method, path, header, body, wanted) in [
        ("POST", lock, "true", good.clone(), Ok(Operation::Lock)),
        ("POST", "/v1/steady-state", "true", good.clone(), Ok(Operation::Unlock)),
        ("POST", "/v2/pre-reboot", "true", good.clone(), Err("bad_path")),
        ("GET", lock, "true", good.clone(), Err("bad_method")),
        ("POST", lock, "false", good.clone(), Err("bad_header")),
        ("POST", lock, "true", "[".to_owned(), Err("bad_body")),
        ("POST", lock, "true", body("", "default"), Err("bad_body")),
        ("POST", lock, "true", body("a1", "a b"), Err("bad_body")),
        ("POST", lock, "true", body(&"a".repeat(MAX_BODY), "default"), Err("bad_body")),
    ] {
        let head =
            Request::builder().method(method).uri(path).header("fleet-lock-protocol", header);
        let found = read(head.body(body).unwrap()).await;
        assert_eq!(found.map(|(operation, _)| operation).map_err(|(_, kind, _)| kind), wanted);
    }
}
