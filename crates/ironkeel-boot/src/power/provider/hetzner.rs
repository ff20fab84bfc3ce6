//! Hetzner's Robot web service.

use anyhow::{Context, Result, bail, ensure};
use ironkeel_core::base::digest;
use ironkeel_core::base::json::items;
use ironkeel_core::base::secret::Secret;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode};
use serde_json::Value;

use super::{Server, logged_in};
use crate::power::api::{Answer, Api, Repeat, while_busy};

const RATE_LIMIT: &str = "RATE_LIMIT_EXCEEDED";
const OFF: &str = "shut off";

pub struct Hetzner {
    pub api: Api,
    pub server: u32,
    pub user: String,
    pub password: Secret,
}

impl Hetzner {
    async fn resets(&self) -> Result<Value> {
        Ok(self.call(Method::GET, &format!("/reset/{}", self.server), &[]).await?["reset"].take())
    }

    pub async fn server(&self) -> Result<Server> {
        let resets = self.resets().await?;
        let state = resets["operating_status"].as_str().filter(|it| ["running", OFF].contains(it));
        let address = resets["server_ip"].as_str().and_then(|it| it.parse().ok());
        Ok(Server { address, is_on: state.map(|it| it != OFF) })
    }

    pub async fn restart(&self) -> Result<()> {
        let resets = self.resets().await?;
        self.reset(&resets, if resets["operating_status"] == OFF { "power" } else { "hw" }).await
    }

    pub async fn switch_off(&self) -> Result<()> {
        self.reset(&self.resets().await?, "power_long").await
    }

    async fn reset(&self, resets: &Value, kind: &str) -> Result<()> {
        let offered = &resets["type"];
        ensure!(
            items(offered).any(|it| it == kind),
            "this model has no reset of the type `{kind}`, only {offered}"
        );
        self.call(Method::POST, &format!("/reset/{}", self.server), &[("type", kind)])
            .await
            .map(drop)
    }

    fn rescue(&self) -> String {
        format!("/boot/{}/rescue", self.server)
    }

    pub async fn choose_rescue(&self, keys: &[String]) -> Result<()> {
        let mut fingerprints = Vec::new();
        for key in keys {
            fingerprints.push(self.register(key).await?);
        }
        // One that is active may have other keys.
        self.end_rescue().await?;
        let keys = fingerprints.iter().map(|it| ("authorized_key[]", it.as_str()));
        let form = Vec::from_iter([("os", "linux")].into_iter().chain(keys));
        self.call(Method::POST, &self.rescue(), &form).await.map(drop)
    }

    /// A rescue system takes only keys that the account has, by their fingerprints.
    async fn register(&self, key: &str) -> Result<String> {
        let known = async || {
            let all = self.find("/key").await?;
            let is_it = |entry: &&Value| {
                entry["key"]["data"]
                    .as_str()
                    .is_some_and(|it| it.split(' ').take(2).eq(key.split(' ')))
            };
            anyhow::Ok(items(&all).find(is_it).cloned())
        };
        let entry = match known().await? {
            Some(entry) => entry,
            None => {
                let name = format!("ironkeel-{}", digest::short(&digest::of(key)));
                match self.call(Method::POST, "/key", &[("name", &name), ("data", key)]).await {
                    Ok(entry) => entry,
                    // Another node's install may have been quicker.
                    Err(error) => known().await?.ok_or(error)?,
                }
            }
        };
        Ok(entry["key"]["fingerprint"]
            .as_str()
            .context("Hetzner gave the key no fingerprint")?
            .to_owned())
    }

    /// It holds for one boot, so it is active only if that has not come.
    pub async fn end_rescue(&self) -> Result<()> {
        if self.call(Method::GET, &self.rescue(), &[]).await?["rescue"]["active"] == true {
            self.call(Method::DELETE, &self.rescue(), &[]).await?;
        }
        Ok(())
    }

    /// They are new at each boot, and are published once the rescue system runs.
    pub async fn host_keys(&self) -> Result<Vec<String>> {
        let last = self.find(&format!("{}/last", self.rescue())).await?;
        let keys =
            items(&last["rescue"]["host_key"]).filter_map(|it| it["key"]["fingerprint"].as_str());
        Ok(keys
            .map(|it| format!("SHA256:{}", it.trim_start_matches("SHA256:").trim_end_matches('=')))
            .collect())
    }

    /// An empty list is "not found" too.
    async fn find(&self, path: &str) -> Result<Value> {
        let answer = self.send(Method::GET, path, &[]).await?;
        if answer.status == StatusCode::NOT_FOUND { Ok(Value::Null) } else { accept(path, answer) }
    }

    async fn call(&self, method: Method, path: &str, form: &[(&str, &str)]) -> Result<Value> {
        accept(path, self.send(method, path, form).await?)
    }

    async fn send(&self, method: Method, path: &str, form: &[(&str, &str)]) -> Result<Answer> {
        let refusal = format!(
            "Hetzner refuses the web service user {} or the password. After three such tries it locks your address out for ten minutes",
            self.user
        );
        let repeat = if method == Method::POST { Repeat::Harmful } else { Repeat::Harmless };
        let send = async || {
            let request = (self.api.client.request(method.clone(), self.api.below(path)))
                .basic_auth(&self.user, Some(self.password.expose()))
                .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                .body(form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish());
            let account =
                digest::of(format!("{} {} {}", self.api.base, self.user, self.password.expose()));
            let is_refused = |answer: &Answer| answer.status == StatusCode::UNAUTHORIZED;
            logged_in(account, &refusal, is_refused, self.api.send(request, repeat)).await
        };
        let is_busy = |answer: &Answer| {
            answer.body["error"]["code"] == RATE_LIMIT
                || answer.status == StatusCode::SERVICE_UNAVAILABLE
        };
        while_busy(send, is_busy).await
    }
}

fn accept(path: &str, Answer { status, body, .. }: Answer) -> Result<Value> {
    let error = &body["error"];
    let text = |name: &str| error[name].as_str().unwrap_or_default();
    match text("code") {
        _ if status.is_success() && body.is_null() => {
            bail!("Hetzner's answer for {path} is not JSON")
        }
        _ if status.is_success() => Ok(body),
        RATE_LIMIT => bail!(
            "Hetzner allows {} such requests in {} s, and those are used up; try again later",
            error["max_request"],
            error["interval"]
        ),
        code => bail!("Hetzner answered {status} for {path}. {code:.50}: {:.300}", text("message")),
    }
}
