//! HTTPS to a BMC or a provider: a pinned certificate, answers of a bounded size, and another try
//! after a failure that may pass.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ironkeel_core::model::boot::Endpoint;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, ClientBuilder, RequestBuilder, StatusCode, Url};
use rustls::{AlertDescription as Alert, CertificateError, Error as Tls};
use serde_json::Value;

use super::pin::Pin;

const LARGEST_ANSWER: usize = 1 << 20;
const TRANSPORT_TRIES: u32 = 3;
const BUSY_TRIES: u32 = 9;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub struct Api {
    pub client: Client,
    pub base: Url,
    pin: Option<Arc<Pin>>,
    /// A provider's certificate is a public one, and no console shows it.
    is_bmc: bool,
}

pub struct Answer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Value,
}

/// Whether a request may be sent again when it is unknown what became of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Repeat {
    Harmless,
    Harmful,
}

fn builder() -> ClientBuilder {
    Client::builder()
        .no_proxy()
        .https_only(true)
        // Some BMCs choke on a connection that stays open.
        .pool_max_idle_per_host(0)
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(40))
}

/// Sends a request until `is_busy` no longer holds of its answer, or for about a minute unless the
/// server asks for longer pauses.
pub async fn while_busy(
    send: impl AsyncFn() -> Result<Answer>,
    is_busy: impl Fn(&Answer) -> bool,
) -> Result<Answer> {
    for attempt in 1..BUSY_TRIES {
        let answer = send().await?;
        if !is_busy(&answer) {
            return Ok(answer);
        }
        let asked = answer.headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()?.parse().ok());
        let pause = asked.map_or(Duration::from_millis(125 << attempt), Duration::from_secs);
        tracing::info!(
            "the BMC or provider is busy ({}); trying again in {pause:?}",
            answer.status
        );
        tokio::time::sleep(pause.min(LONGEST_PAUSE)).await;
    }
    send().await
}

impl Api {
    pub fn new(Endpoint { url, fingerprint }: &Endpoint) -> Result<Self> {
        let pin = fingerprint.clone().map(|wanted| Pin::new(Some(wanted)));
        let client = match &pin {
            Some(pin) => builder().tls_backend_preconfigured(pin.config()?),
            None => builder(),
        };
        let base = Url::parse(url).with_context(|| format!("{url} is not a URL"))?;
        Ok(Self { client: client.build()?, base, pin, is_bmc: true })
    }

    pub fn of_provider(endpoint: &Endpoint) -> Result<Self> {
        Ok(Self { is_bmc: false, ..Self::new(endpoint)? })
    }

    /// The URL of a path below the base.
    pub fn below(&self, path: &str) -> String {
        format!("{}{path}", self.base.as_str().trim_end_matches('/'))
    }

    pub async fn send(&self, request: RequestBuilder, repeat: Repeat) -> Result<Answer> {
        let mut attempt = 1;
        loop {
            let error = match exchange(request.try_clone().context("a request of one use")?).await {
                Ok(answer) => return answer,
                Err(error) => error,
            };
            let may_pass = ironkeel_wire::https::tls_error(&error).is_none()
                && (error.is_connect() || repeat == Repeat::Harmless);
            if !may_pass || attempt == TRANSPORT_TRIES {
                return Err(self.explain(error).await);
            }
            tokio::time::sleep(Duration::from_millis(500) * attempt).await;
            attempt += 1;
        }
    }

    async fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        let tls = ironkeel_wire::https::tls_error(&error).cloned();
        let cause = anyhow::Error::from(error).root_cause().to_string();
        let pin = self.pin.clone().unwrap_or_else(|| Pin::new(None));
        if self.pin.is_none()
            && self.is_bmc
            && matches!(tls, Some(Tls::InvalidCertificate(_)))
            && let Ok(Ok(client)) =
                pin.config().map(|it| builder().tls_backend_preconfigured(it).build())
        {
            // It fails in the handshake, which is all that is wanted.
            let _ = client.get(self.base.clone()).send().await;
        }
        match (pin.refused.get(), &self.pin) {
            (Some(shown), Some(_)) => {
                anyhow!("its certificate is not the pinned one: it has the fingerprint {shown}")
            }
            (Some(shown), None) => anyhow!(
                "its certificate is not trusted; if its console shows the same, add `fingerprint: {shown}`"
            ),
            _ if self.is_bmc && tls.as_ref().is_some_and(is_outdated) => anyhow!(
                "its TLS is too old ({cause}); update the BMC's firmware, or use `ipmi` in place of `redfish`"
            ),
            _ => anyhow!("cannot reach {}: {cause}", self.base.authority()),
        }
    }
}

/// A protocol, a cipher or a key that is no longer safe.
fn is_outdated(error: &Tls) -> bool {
    match error {
        Tls::InvalidCertificate(why) => *why != CertificateError::ApplicationVerificationFailure,
        Tls::AlertReceived(alert) => {
            [Alert::ProtocolVersion, Alert::HandshakeFailure, Alert::InsufficientSecurity]
                .contains(alert)
        }
        other => matches!(other, Tls::PeerIncompatible(_)),
    }
}

/// The outer error is the transport's.
async fn exchange(request: RequestBuilder) -> reqwest::Result<Result<Answer>> {
    let (mut response, mut bytes) = (request.send().await?, Vec::new());
    while bytes.len() <= LARGEST_ANSWER
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend(chunk);
    }
    let answer = || {
        ensure!(
            bytes.len() <= LARGEST_ANSWER,
            "its answer for {} is too large",
            response.url().path()
        );
        let body = serde_json::from_slice(&bytes).unwrap_or_default();
        Ok(Answer { status: response.status(), headers: response.headers().clone(), body })
    };
    Ok(answer())
}
