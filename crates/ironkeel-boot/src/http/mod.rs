//! HTTP, with a bound on every connection's memory and time, and on their number.

mod routes;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE};
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::shared::Shared;
use routes::Content;

const CONNECTIONS: usize = 512;
/// So that one client cannot take every place.
const EACH_CLIENT: usize = 8;
const BUFFER: usize = 32 * 1024;
const HEADER_TIME: Duration = Duration::from_secs(15);
const WHOLE_TIME: Duration = Duration::from_secs(3600);

type Body = UnsyncBoxBody<Bytes, io::Error>;

pub async fn serve(shared: Arc<Shared>, listener: TcpListener) -> anyhow::Result<()> {
    let (mut tasks, mut clients) = (JoinSet::new(), BTreeMap::new());
    loop {
        let accepted = tokio::select! {
            biased;
            Some(ended) = tasks.join_next_with_id() => {
                clients.remove(&ended.map_or_else(|error| error.id(), |(id, _)| id));
                continue;
            }
            accepted = listener.accept(), if tasks.len() < CONNECTIONS => accepted,
        };
        let Ok((stream, peer)) = accepted else {
            // It is out of descriptors, or the client has gone again.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        if clients.values().filter(|client| **client == peer.ip()).count() >= EACH_CLIENT {
            continue;
        }
        let shared = shared.clone();
        let task = tasks.spawn(async move {
            let answer = hyper::service::service_fn(|request| respond(&shared, peer.ip(), request));
            let connection = hyper::server::conn::http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIME)
                .max_buf_size(BUFFER)
                // Some firmware knows headers only in their usual spelling.
                .title_case_headers(true)
                .serve_connection(TokioIo::new(stream), answer);
            tokio::time::timeout(WHOLE_TIME, connection).await
        });
        clients.insert(task.id(), peer.ip());
    }
}

async fn respond(
    shared: &Shared,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let uri = request.uri();
    let routed = match *request.method() {
        Method::GET | Method::HEAD => {
            routes::route(shared, peer, uri.path(), uri.query().unwrap_or_default())
        }
        _ => return Ok(refusal(StatusCode::METHOD_NOT_ALLOWED)),
    };
    Ok(match routed {
        Ok(Some(content)) => {
            deliver(content).await.unwrap_or_else(|_| refusal(StatusCode::SERVICE_UNAVAILABLE))
        }
        Ok(None) => refusal(StatusCode::NOT_FOUND),
        Err(_) => refusal(StatusCode::SERVICE_UNAVAILABLE),
    })
}

fn whole(bytes: Bytes) -> Body {
    Full::new(bytes).map_err(|never| match never {}).boxed_unsync()
}

/// With no body, shim would wait until the connection ends, for each file that it may do without.
fn refusal(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(whole(format!("{status}\n").into()));
    *response.status_mut() = status;
    response
}

async fn deliver(content: Content<'_>) -> anyhow::Result<Response<Body>> {
    let (kind, length, body) = match content {
        Content::Text(text) => ("text/plain", text.len() as u64, whole(text.into())),
        Content::Loader(bytes) => ("application/efi", bytes.len() as u64, whole(bytes)),
        Content::File(path) => {
            let file = tokio::fs::File::open(path).await?;
            let length = file.metadata().await?.len();
            let frames = futures_util::stream::try_unfold(file, |mut file| async move {
                let mut buffer = BytesMut::with_capacity(BUFFER);
                let read = file.read_buf(&mut buffer).await?;
                io::Result::Ok((read > 0).then(|| (Frame::data(buffer.freeze()), file)))
            });
            ("application/octet-stream", length, StreamBody::new(frames).boxed_unsync())
        }
    };
    Ok(Response::builder().header(CONTENT_TYPE, kind).header(CONTENT_LENGTH, length).body(body)?)
}
