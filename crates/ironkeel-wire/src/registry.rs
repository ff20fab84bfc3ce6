//! Requests to a server that may ask for a login, as registries and chart repositories do.

use anyhow::{Context, Result};
use ironkeel_core::base::secret::Secret;
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use serde_json::Value;

pub struct RegistryClient {
    pub client: Client,
    /// A name and its password.
    pub login: Option<(String, Secret)>,
}

/// The value of `name` in a challenge such as `Bearer realm="…",service="…"`.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    challenge.split_once(&format!("{name}=\""))?.1.split('"').next()
}

impl RegistryClient {
    fn logged_in(&self, request: RequestBuilder) -> RequestBuilder {
        match &self.login {
            Some((user, password)) => request.basic_auth(user, Some(password.expose())),
            None => request,
        }
    }

    /// Answers one challenge, with the login itself or with a token that it gets. A refusal comes
    /// back as the response that it is.
    pub async fn get(&self, url: &str, accept: &str) -> Result<Response> {
        let request = || self.client.get(url).header(ACCEPT, accept);
        let response = request().send().await?;
        let challenge = response
            .headers()
            .get(WWW_AUTHENTICATE)
            .and_then(|it| it.to_str().ok())
            .unwrap_or_default();
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let is_bearer = challenge.to_ascii_lowercase().starts_with("bearer");
        let Some(realm) = parameter(challenge, "realm").filter(|_| is_bearer) else {
            return Ok(self.logged_in(request()).send().await?);
        };
        anyhow::ensure!(
            realm.starts_with("https:") || url.starts_with("http:"),
            "it asks for the login over plain HTTP, at {realm}"
        );
        let query = Vec::from_iter(
            ["service", "scope"]
                .into_iter()
                .filter_map(|name| Some((name, parameter(challenge, name)?))),
        );
        let granted = self.logged_in(self.client.get(realm).query(&query)).send().await?;
        if !granted.status().is_success() {
            return Ok(granted);
        }
        let grant: Value = granted.json().await?;
        let token = grant["token"]
            .as_str()
            .or(grant["access_token"].as_str())
            .context("it grants no token")?;
        Ok(request().bearer_auth(token).send().await?)
    }
}

#[test]
fn a_scope_may_hold_a_comma() {
    let challenge = r#"Bearer realm="https://auth.test/token",scope="repository:a/b:pull,push""#;
    let found = ["realm", "scope", "service"].map(|name| parameter(challenge, name));
    assert_eq!(found, [Some("https://auth.test/token"), Some("repository:a/b:pull,push"), None]);
}
