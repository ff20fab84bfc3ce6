//! OVHcloud's API for dedicated servers.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use ironkeel_core::base::json::items;
use ironkeel_core::base::secret::Secret;
use ironkeel_wire::system::now;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep};

use super::{Server, logged_in};
use crate::power::api::{Answer, Api, Repeat, while_busy};

const TASK_LIMIT: Duration = Duration::from_secs(30 * 60);
const LONGEST_POLL: Duration = Duration::from_secs(10);
const REFUSALS: [&str; 4] =
    ["INVALID_KEY", "INVALID_CREDENTIAL", "NOT_CREDENTIAL", "INVALID_SIGNATURE"];
/// Its own loader runs first at each boot, and goes on to this file.
const LOADER: &str = r"\efi\boot\bootx64.efi";

pub struct Ovh {
    pub api: Api,
    pub server: String,
    pub application_key: String,
    pub application_secret: Secret,
    pub consumer_key: Secret,
    /// By how many seconds its clock is ahead. A signature holds only for a moment.
    pub lead: OnceCell<i64>,
}

impl Ovh {
    pub async fn server(&self) -> Result<Server> {
        let server = self.get("").await?;
        let address = server["ip"].as_str().and_then(|it| it.parse().ok());
        Ok(Server { address, is_on: server["powerState"].as_str().map(|it| it != "poweroff") })
    }

    pub async fn restart(&self) -> Result<()> {
        let mut task = self.call(Method::POST, "/reboot", None).await?;
        let id = task["taskId"].as_u64().context("OVHcloud gave the reboot no task")?;
        let (deadline, mut pause) = (Instant::now() + TASK_LIMIT, Duration::from_millis(500));
        while Instant::now() < deadline {
            match task["status"].as_str().unwrap_or_default() {
                "done" => return Ok(()),
                "init" | "todo" | "doing" => sleep(pause).await,
                status => bail!(
                    "OVHcloud's task {id}, the reboot, ended as `{status:.50}`. {:.300}",
                    task["comment"].as_str().unwrap_or_default()
                ),
            }
            pause = LONGEST_POLL.min(pause * 2);
            let path = format!("/task/{id}");
            let answer = self.send(Method::GET, &path, None).await?;
            // A new task takes a while to be known in all regions.
            if answer.status != StatusCode::NOT_FOUND {
                task = self.accept(&path, answer)?;
            }
        }
        bail!(
            "OVHcloud's task {id}, the reboot, has not ended after {} minutes",
            TASK_LIMIT.as_secs() / 60
        )
    }

    async fn boot_ids(&self, kind: &str) -> Result<Vec<u64>> {
        Ok(items(&self.get(&format!("/boot?bootType={kind}")).await?)
            .filter_map(Value::as_u64)
            .collect())
    }

    /// It takes one key.
    pub async fn choose_rescue(&self, keys: &[String]) -> Result<()> {
        let mut ids = self.boot_ids("rescue").await?;
        ids.sort_unstable();
        for id in ids.into_iter().rev() {
            let option = self.get(&format!("/boot/{id}")).await?;
            let name = option["kernel"].as_str().unwrap_or_default();
            if name.starts_with("rescue") && name.ends_with("-customer") {
                let change = json!({"bootId": id, "rescueSshKey": keys.first()});
                return self.call(Method::PUT, "", Some(change)).await.map(drop);
            }
        }
        bail!("OVHcloud offers no Linux rescue system for this server")
    }

    pub async fn choose_disk(&self, is_new: bool) -> Result<()> {
        let ids = self.boot_ids("harddisk").await?;
        let mut change =
            json!({"bootId": ids.first().context("OVHcloud offers no boot from its disk")?});
        if is_new {
            change["efiBootloaderPath"] = json!(LOADER);
        }
        self.call(Method::PUT, "", Some(change)).await.map(drop)
    }

    async fn get(&self, path: &str) -> Result<Value> {
        Some(self.call(Method::GET, path, None).await?)
            .filter(|it| !it.is_null())
            .context("OVHcloud's answer is not JSON")
    }

    /// `path` is below the server's own.
    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value> {
        self.accept(path, self.send(method, path, body).await?)
    }

    fn accept(&self, path: &str, Answer { status, body, .. }: Answer) -> Result<Value> {
        let whole = format!("/dedicated/server/{}", self.server);
        if body["errorCode"] == "NOT_GRANTED_CALL" {
            bail!("the consumer key needs the rights GET, PUT and POST on {whole} and {whole}/*");
        } else if !status.is_success() {
            bail!(
                "OVHcloud answered {status} for {whole}{path}. {:.300}",
                body["message"].as_str().unwrap_or_default()
            );
        }
        Ok(body)
    }

    async fn lead(&self) -> Result<i64> {
        let ask = || async {
            let send = async || {
                self.api
                    .send(self.api.client.get(self.api.below("/auth/time")), Repeat::Harmless)
                    .await
            };
            let answer = while_busy(send, is_limited).await?;
            let time = answer.body.as_i64();
            anyhow::Ok(
                time.with_context(|| format!("OVHcloud did not tell its time: {}", answer.status))?
                    - now(),
            )
        };
        self.lead.get_or_try_init(ask).await.copied()
    }

    async fn send(&self, method: Method, path: &str, body: Option<Value>) -> Result<Answer> {
        let url = self.api.below(&format!("/dedicated/server/{}{path}", self.server));
        let (body, lead) = (body.map(|it| it.to_string()).unwrap_or_default(), self.lead().await?);
        let (secret, consumer) = (self.application_secret.expose(), self.consumer_key.expose());
        let hash = |text: String| hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes()));
        let repeat = if method == Method::POST { Repeat::Harmful } else { Repeat::Harmless };
        let signed = async || {
            let time = now() + lead;
            let signature = hash(format!("{secret}+{consumer}+{method}+{url}+{body}+{time}"));
            let request = (self.api.client.request(method.clone(), &url))
                .header("X-Ovh-Application", &self.application_key)
                .header("X-Ovh-Consumer", consumer)
                .header("X-Ovh-Timestamp", time)
                .header("X-Ovh-Signature", format!("$1${signature}"))
                .header(CONTENT_TYPE, "application/json");
            self.api.send(request.body(body.clone()), repeat).await
        };
        let send = async || {
            let account =
                hash(format!("{} {} {secret} {consumer}", self.api.base, self.application_key));
            let refusal = "OVHcloud refuses the application key, its secret or the consumer key; keys hold for one `endpoint`, and may expire";
            let is_refused = |answer: &Answer| {
                answer.status == StatusCode::UNAUTHORIZED
                    || REFUSALS.iter().any(|it| answer.body["errorCode"] == *it)
            };
            logged_in(account, refusal, is_refused, signed()).await
        };
        while_busy(send, |it| {
            is_limited(it) || (it.status.is_server_error() && repeat == Repeat::Harmless)
        })
        .await
    }
}

fn is_limited(answer: &Answer) -> bool {
    answer.status == StatusCode::TOO_MANY_REQUESTS
}
