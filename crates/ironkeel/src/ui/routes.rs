//! From a request to what answers it.

use std::net::SocketAddr;
use std::rc::Rc;

use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::{Request, Response, StatusCode};
use ironkeel_core::config::MAX_BYTES;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::guard::{self, parameter};
use super::{App, assets, discovery, draft, queries, refusal, run};
use crate::failure::Outcome;

/// Trusted types make the browser refuse text as markup, whatever a script tries.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";
const PLAIN: &str = "text/plain; charset=utf-8";

pub async fn answer(
    app: &Rc<App>,
    local: SocketAddr,
    request: Request<Incoming>,
) -> hyper::http::Result<Response<Full<Bytes>>> {
    let (status, (kind, body)) = match guard::admit(&request, local, &app.token) {
        Err(why) => (StatusCode::FORBIDDEN, (PLAIN, format!("{why}\n"))),
        Ok(path) => match (path.strip_prefix("api/"), assets::get(&path, &app.token)) {
            (Some(call), _) => match api(app, call, request).await {
                Ok(value) => (StatusCode::OK, ("application/json", value.to_string())),
                Err(failure) => {
                    let body = json!({"findings": failure.findings}).to_string();
                    (StatusCode::UNPROCESSABLE_ENTITY, ("application/json", body))
                }
            },
            (None, Some(asset)) => (StatusCode::OK, asset),
            (None, None) => (StatusCode::NOT_FOUND, (PLAIN, "There is no such page.\n".to_owned())),
        },
    };
    Response::builder()
        .status(status)
        .header("content-type", kind)
        .header("content-security-policy", POLICY)
        .header("x-content-type-options", "nosniff")
        // With `no-referrer`, some browsers would not say the page's own origin either.
        .header("referrer-policy", "same-origin")
        .header("cross-origin-resource-policy", "same-origin")
        .header("cache-control", "no-store")
        .body(body.into())
}

async fn api(app: &Rc<App>, call: &str, request: Request<Incoming>) -> Outcome<Value> {
    let number = |name| parameter(&request, name).and_then(|it| it.parse().ok()).unwrap_or(0);
    match (request.method().clone().as_str(), call) {
        ("GET", "file") => Ok(json!(app.file.open()?)),
        ("GET", "overview") => Ok(app.watch.since(number("after"))),
        ("GET", "run") => Ok(app.runs.since(number("id"), number("after"))),
        ("GET", "draft") => {
            Ok(json!({"file": app.file.open()?, "draft": draft::current(&app.file)?}))
        }
        ("POST", "file") => Ok(json!({"base": draft::save(&app.file, &body(request).await?)?})),
        ("POST", "draft") => {
            let (mut wish, folder): (draft::Wish, _) = (body(request).await?, app.file.folder());
            let replaces = wish.replaces.take();
            let answer = tokio::task::spawn_blocking(move || draft::revise(wish, &folder));
            let answer = answer.await.map_err(anyhow::Error::from)??;
            if let Some((seen, text)) = replaces.zip(answer["text"].as_str()) {
                draft::keep(&app.file, &seen, text)?;
            }
            Ok(answer)
        }
        ("POST", "discard") => draft::discard(&app.file).map(|()| json!({})),
        ("POST", "log") => app.watch.log(body(request).await?).await,
        ("POST", "discovered") => discovery::list(app, body(request).await?).await,
        ("POST", "kubeconfig") => Ok(json!({"text": queries::kubeconfig(&app.file).await?})),
        ("POST", "report") => queries::report(&app.file, body(request).await?).await,
        ("POST", "adopt") => queries::adopt(&app.file, body(request).await?).await,
        ("POST", "run") => run::start(app, body(request).await?).await,
        ("POST", "again") => run::again(app, body(request).await?).await,
        ("POST", "answer") => app.runs.answer(&app.file, body(request).await?).map(|()| json!({})),
        ("POST", "stop") => {
            app.runs.stop();
            Ok(json!({}))
        }
        (method, _) => Err(refusal(format!("there is no call {method} {call}"))),
    }
}

async fn body<T: DeserializeOwned>(request: Request<Incoming>) -> Outcome<T> {
    let bytes = Limited::new(request.into_body(), 4 * MAX_BYTES).collect().await;
    let bytes = bytes.map_err(|error| refusal(format!("cannot read the request: {error}")))?;
    serde_json::from_slice(&bytes.to_bytes())
        .map_err(|error| refusal(format!("cannot read the request: {error}")))
}
