//! What the node service's small HTTP servers share: one short request a connection, and few at once.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::os::service_files::log_change;

const DEADLINE: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 64;

/// Never returns: an address that is not up yet, or a port that is taken, is tried again.
pub async fn listen<F>(subject: &str, address: SocketAddr, converse: impl Fn(TcpStream) -> F)
where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut last = None;
    listen_with(address, DEADLINE, |error| log_change(subject, &mut last, error), converse).await;
}

/// Like [`listen`]. `report` hears whether it listens, or why not.
pub async fn listen_with<F>(
    address: SocketAddr,
    deadline: Duration,
    mut report: impl FnMut(Option<String>),
    converse: impl Fn(TcpStream) -> F,
) where
    F: Future<Output = Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        let listener = TcpListener::bind(address).await;
        report(listener.as_ref().err().map(|error| format!("{address}: {error}")));
        while let Ok(listener) = &listener
            && let Ok((stream, _)) = listener.accept().await
        {
            while connections.try_join_next().is_some() {}
            if connections.len() == AT_ONCE {
                connections.join_next().await;
            }
            connections.spawn(timeout(deadline, converse(stream)));
        }
        drop(listener);
        sleep(Duration::from_secs(1)).await;
    }
}

pub const TEXT: &str = "text/plain; version=0.0.4";

pub async fn answer<F>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    content_type: &'static str,
    handle: impl Fn(Request<Incoming>) -> F,
) -> Result<()>
where
    F: Future<Output = (StatusCode, String)>,
{
    let service = service_fn(|request| {
        let handled = handle(request);
        async move {
            let (status, body) = handled.await;
            let mut response = Response::new(body);
            *response.status_mut() = status;
            let text = hyper::header::HeaderValue::from_static(content_type);
            response.headers_mut().insert(hyper::header::CONTENT_TYPE, text);
            Ok::<_, Infallible>(response)
        }
    });
    Ok(http1::Builder::new()
        .max_buf_size(16_384)
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service)
        .await?)
}
