//! Power through Redfish. It uses basic authentication, since BMCs have few sessions to give.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ironkeel_core::base::secret::Secret;
use ironkeel_core::base::text::list;
use reqwest::header::{ETAG, HeaderValue, IF_MATCH};
use reqwest::{Client, ClientBuilder, Method, StatusCode, Url};
use serde_json::{Value, json};

use super::PowerAction;
use super::pin::Pin;

const LARGEST_ANSWER: usize = 1 << 20;

pub struct Redfish {
    client: Client,
    pin: Option<Arc<Pin>>,
    system: Url,
    user: String,
    password: Secret,
}

fn builder() -> ClientBuilder {
    Client::builder()
        .no_proxy()
        .https_only(true)
        .connect_timeout(Duration::from_secs(10))
        .timeout(Duration::from_secs(40))
}

impl Redfish {
    pub async fn open(
        url: &str,
        fingerprint: Option<String>,
        user: &str,
        password: Secret,
    ) -> Result<Self> {
        let pin = fingerprint.map(|wanted| Pin::new(Some(wanted)));
        let client = match &pin {
            Some(pin) => builder().tls_backend_preconfigured(pin.config()?),
            None => builder(),
        };
        let system = Url::parse(url).with_context(|| format!("{url} is not a URL"))?;
        let mut redfish =
            Self { client: client.build()?, pin, system, user: user.to_owned(), password };
        if !redfish.system.path().contains("/Systems/") {
            let (systems, _) = redfish.call(Method::GET, "/redfish/v1/Systems", None, None).await?;
            let members = systems["Members"].as_array().into_iter().flatten();
            redfish.system =
                match Vec::from_iter(members.filter_map(|it| it["@odata.id"].as_str()))[..] {
                    [path] => redfish.url(path)?,
                    ref paths => bail!(
                        "it has {} systems; end the URL with one of: {}",
                        paths.len(),
                        list(paths)
                    ),
                };
        }
        Ok(redfish)
    }

    /// The password goes to this BMC alone, whatever it links to.
    fn url(&self, path: &str) -> Result<Url> {
        let url = self.system.join(path)?;
        ensure!(
            url.origin() == self.system.origin(),
            "it refers to another host, {}",
            url.origin().ascii_serialization()
        );
        Ok(url)
    }

    pub(super) async fn order(&self, order: PowerAction) -> Result<Option<bool>> {
        let path = self.system.path();
        let (system, tag) = self.call(Method::GET, path, None, None).await?;
        let usual = format!("{}/Actions/ComputerSystem.Reset", path.trim_end_matches('/'));
        let reset = system["Actions"]["#ComputerSystem.Reset"]["target"].as_str().unwrap_or(&usual);
        match order {
            PowerAction::Status => {
                let state =
                    system["PowerState"].as_str().context("the system has no PowerState")?;
                return Ok(["On", "Off"].contains(&state).then_some(state == "On"));
            }
            PowerAction::On => {
                self.call(Method::POST, reset, Some(json!({"ResetType": "On"})), None).await?
            }
            PowerAction::Off => {
                self.call(Method::POST, reset, Some(json!({"ResetType": "ForceOff"})), None).await?
            }
            PowerAction::Netboot => {
                let boot =
                    json!({"BootSourceOverrideEnabled": "Once", "BootSourceOverrideTarget": "Pxe"});
                self.call(Method::PATCH, path, Some(json!({"Boot": boot})), tag).await?
            }
        };
        Ok(None)
    }

    /// Gives the answer and its ETag, without which some BMCs refuse a change.
    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
        tag: Option<HeaderValue>,
    ) -> Result<(Value, Option<HeaderValue>)> {
        let mut request = self
            .client
            .request(method, self.url(path)?)
            .basic_auth(&self.user, Some(self.password.expose()));
        if let Some(body) = body {
            request = request.json(&body);
        }
        if let Some(tag) = tag {
            request = request.header(IF_MATCH, tag);
        }
        let mut response = match request.send().await {
            Ok(response) => response,
            Err(error) => return Err(self.explain(error).await),
        };
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            bytes.extend(chunk);
            ensure!(bytes.len() <= LARGEST_ANSWER, "its answer for {path} is too large");
        }
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let error = &answer["error"];
        let said =
            error["@Message.ExtendedInfo"][0]["Message"].as_str().or(error["message"].as_str());
        match response.status() {
            status if status.is_success() => Ok((answer, response.headers().get(ETAG).cloned())),
            StatusCode::UNAUTHORIZED => bail!("it refuses the user {} or the password", self.user),
            status => bail!("it answered {status} for {path}. {:.300}", said.unwrap_or_default()),
        }
    }

    async fn explain(&self, error: reqwest::Error) -> anyhow::Error {
        let tls = ironkeel_wire::https::tls_error(&error);
        let is_untrusted = matches!(tls, Some(rustls::Error::InvalidCertificate(_)));
        let error = anyhow::Error::from(error);
        let cause = error.root_cause().to_string();
        let pin = self.pin.clone().unwrap_or_else(|| Pin::new(None));
        if self.pin.is_none()
            && is_untrusted
            && let Ok(Ok(client)) =
                pin.config().map(|it| builder().tls_backend_preconfigured(it).build())
        {
            // It fails in the handshake, which is all that is wanted.
            let _ = client.get(self.system.clone()).send().await;
        }
        match (pin.refused.get(), &self.pin) {
            (Some(shown), Some(_)) => {
                anyhow!("its certificate is not the pinned one: it has the fingerprint {shown}")
            }
            (Some(shown), None) => anyhow!(
                "its certificate is not trusted; if its console shows the same, add `fingerprint: {shown}`"
            ),
            _ => anyhow!("cannot reach {}: {cause}", self.system.authority()),
        }
    }
}
