//! Requests, with the site's CAs and logins, and the reading of their answers.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ironkeel_core::model::outbound::Registry;
use ironkeel_wire::https;
use ironkeel_wire::protocol::VERSION;
use ironkeel_wire::registry::RegistryClient;
use reqwest::Response;

use super::Downloads;

const ATTEMPTS: u32 = 3;

impl Downloads {
    /// With the CA and the login of the entry in `registries` that is for its host, if there is one.
    pub(super) async fn get(&self, url: &str, accept: &str) -> Result<Response> {
        let host = url.split('/').nth(2).unwrap_or_default();
        self.get_from(
            self.project
                .cluster
                .outbound
                .registries
                .iter()
                .find(|it| it.host == host && it.mirrors.is_empty()),
            url,
            accept,
        )
        .await
    }

    /// A server's own error is tried again; a "not found" is not.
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
        let login = registry
            .and_then(|it| it.login.as_ref())
            .map(|it| Ok((it.user.clone(), self.project.secret(&it.password)?)));
        let caller = RegistryClient {
            client,
            login: login.transpose().map_err(anyhow::Error::msg::<String>)?,
        };
        let failed = |error: anyhow::Error| {
            anyhow!(
                "cannot fetch {url}: {}",
                error.downcast_ref().map_or(error.to_string(), https::cause)
            )
        };
        let mut response = caller.get(url, accept).await.map_err(failed)?;
        for attempt in 1..ATTEMPTS {
            if response.status().is_server_error() {
                tokio::time::sleep(Duration::from_secs(attempt.into())).await;
                response = caller.get(url, accept).await.map_err(failed)?;
            }
        }
        anyhow::ensure!(
            response.status().is_success(),
            "cannot fetch {url}: {}",
            response.status()
        );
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
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(|error| anyhow!("cannot fetch {url}: {}", https::cause(&error)))?
    {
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
