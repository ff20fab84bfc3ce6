//! Carries `kube`'s requests over the agent's own HTTPS client. It never sends one twice.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use http::{Method, Request, Response};
use http_body_util::BodyExt;
use ironkeel_core::rules::read_only;
use ironkeel_wire::https;
use kube::client::Body;
use tokio::time::{Instant, sleep_until};

use crate::os::{caller, shutdown};

/// A server that ends every watch at once is asked for one kind no more often than this.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

/// Builds a client of `server`. `timeout` bounds each request but a watch, which has its own.
pub fn connect(
    server: String,
    timeout: Duration,
    https: impl Fn() -> Result<reqwest::Client> + Send + 'static,
) -> kube::Client {
    let mut next_watches = HashMap::<String, Instant>::new();
    let service = tower::service_fn(move |request: Request<Body>| {
        let query = request.uri().query().unwrap_or_default();
        let watch_at = query.split('&').any(|pair| pair == "watch=true").then(|| {
            let next =
                next_watches.entry(request.uri().path().to_owned()).or_insert(Instant::now());
            let at = Instant::now().max(*next);
            *next = at + SHORTEST_WATCH;
            at
        });
        let (https, url) = (https(), format!("{server}{}", request.uri()));
        async move {
            let (head, body) = request.into_parts();
            let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
            let is_allowed =
                !caller::is_read_only() || read_only::may_send(head.method.as_str(), path, query);
            anyhow::ensure!(is_allowed, "the read-only account may not {} {path}", head.method);
            let request = https?.request(head.method.clone(), url).headers(head.headers);
            let request = request.body(body.collect_bytes().await?);
            let started = Instant::now();
            let response = match watch_at {
                Some(at) => watch(request, at).await,
                None => exchange(request.timeout(timeout), &head.method).await,
            };
            let response = response.map_err(|error| anyhow!(https::cause(&error)));
            let outcome =
                response.as_ref().map_or_else(ToString::to_string, |it| it.status().to_string());
            let millis = started.elapsed().as_millis();
            tracing::debug!("API: {} {path}: {outcome}, in {millis} ms", head.method);
            response
        }
    });
    kube::Client::new(service, "default")
}

async fn watch(
    request: reqwest::RequestBuilder,
    at: Instant,
) -> reqwest::Result<Response<reqwest::Body>> {
    sleep_until(at).await;
    Ok(request.send().await?.into())
}

/// Reads the whole answer. The agent does not end in the middle of a write.
async fn exchange(
    request: reqwest::RequestBuilder,
    method: &Method,
) -> reqwest::Result<Response<reqwest::Body>> {
    let _whole = if method == Method::GET { None } else { Some(shutdown::hold().await) };
    let (head, body) = Response::from(request.send().await?).into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes().into()))
}
