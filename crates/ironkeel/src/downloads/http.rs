//! Requests, with the site's CAs and logins, and the reading of their answers.

use std::error::Error;
use std::fmt;
use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::boot::Login;
use ironkeel_core::model::outbound::Registry;
use ironkeel_wire::https;
use ironkeel_wire::protocol::VERSION;
use ironkeel_wire::registry::RegistryClient;
use reqwest::header::RETRY_AFTER;
use reqwest::{Response, StatusCode};

use super::Downloads;

const ATTEMPTS: u32 = 3;
const LONGEST_PAUSE_SECONDS: u64 = 30;

/// A failure that may be gone at the next try, with the pause that the server asks for.
#[derive(Debug)]
struct Passing(String, Option<u64>);

impl fmt::Display for Passing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Passing {}

/// Does a whole download again after a reset, a timeout, a 429 or a server's own error.
pub async fn persist<T, F: Future<Output = Result<T>>>(download: impl Fn() -> F) -> Result<T> {
    let mut attempt = 1;
    loop {
        let error = match download().await {
            Err(error) => error,
            done => return done,
        };
        let Some(Passing(why, asked)) = error.downcast_ref() else { return Err(error) };
        // Plain, so that a download which this one is part of does not try it again too.
        anyhow::ensure!(attempt < ATTEMPTS, "{why}");
        tracing::info!("{why}; trying again");
        let seconds = asked.unwrap_or(attempt.into()).min(LONGEST_PAUSE_SECONDS);
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        attempt += 1;
    }
}

/// An address that cannot be reached or trusted stays so. A connection that breaks may not.
fn failure(url: &str, error: &reqwest::Error) -> anyhow::Error {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source());
    let mut kinds = causes.filter_map(|cause| Some(cause.downcast_ref::<io::Error>()?.kind()));
    let was_cut =
        kinds.any(|it| matches!(it, ErrorKind::ConnectionReset | ErrorKind::UnexpectedEof));
    let why = format!("cannot fetch {url}: {}", https::cause(error));
    let is_lasting = (error.is_connect() && !was_cut) || error.is_builder() || error.is_redirect();
    if is_lasting { anyhow!(why) } else { Passing(why, None).into() }
}

impl Downloads {
    /// The entry in `registries` that is for its host, if there is one.
    pub(super) fn entry_for(&self, url: &str) -> Option<&Registry> {
        let host = url.split('/').nth(2).unwrap_or_default();
        let mut entries = self.project.cluster.outbound.registries.iter();
        entries.find(|it| it.host == host && it.mirrors.is_empty())
    }

    pub(super) fn login(&self, login: Option<&Login>) -> Result<Option<(String, Secret)>> {
        let read = |it: &Login| Ok((it.user.clone(), self.project.secret(&it.password)?));
        login.map(read).transpose().map_err(anyhow::Error::msg::<String>)
    }

    /// With the CA and the login of its [entry](Self::entry_for).
    pub(super) async fn get(&self, url: &str, accept: &str) -> Result<Response> {
        self.get_from(self.entry_for(url), url, accept).await
    }

    /// One try. See [`persist`].
    pub(super) async fn get_from(
        &self,
        registry: Option<&Registry>,
        url: &str,
        accept: &str,
    ) -> Result<Response> {
        let roots = self.project.cluster.trust(registry.and_then(|it| it.ca.as_ref()));
        let client = reqwest::Client::builder()
            .tls_certs_merge(reqwest::Certificate::from_pem_bundle(roots.as_bytes())?)
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(Duration::from_secs(30))
            .user_agent(format!("ironkeel/{VERSION}"))
            .build()
            .context("cannot set up HTTPS; are CA certificates installed?")?;
        let login = self.login(registry.and_then(|it| it.login.as_ref()))?;
        let caller = RegistryClient { client, login };
        let response =
            caller.get(url, accept).await.map_err(|error| match error.downcast_ref() {
                Some(error) => failure(url, error),
                None => anyhow!("cannot fetch {url}: {error}"),
            })?;
        let (status, asked) = (response.status(), response.headers().get(RETRY_AFTER));
        let why = format!("cannot fetch {url}: {status}");
        if status.is_server_error()
            || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
        {
            return Err(Passing(why, asked.and_then(|it| it.to_str().ok()?.parse().ok())).into());
        }
        anyhow::ensure!(status.is_success(), why);
        Ok(response)
    }
}

/// Without its query, which after a redirect may hold a signature.
pub fn shown(response: &Response) -> String {
    response.url().as_str().split('?').next().unwrap_or_default().to_owned()
}

pub async fn drain(
    mut response: Response,
    mut sink: impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    let url = shown(&response);
    while let Some(chunk) = response.chunk().await.map_err(|error| failure(&url, &error))? {
        sink(&chunk).with_context(|| url.clone())?;
    }
    Ok(())
}

pub async fn read(response: Response, most: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    drain(response, |chunk| {
        bytes.extend_from_slice(chunk);
        anyhow::ensure!(bytes.len() <= most, "it is too large for what it should be");
        Ok(())
    })
    .await?;
    Ok(bytes)
}
