//! Calls an etcd member through its JSON gateway.

pub mod key_counts;
pub mod snapshot;

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::stream::{FuturesUnordered, StreamExt};
use ironkeel_core::base::json::items;
use ironkeel_core::base::version::Version;
use ironkeel_core::model;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout::{self, port};
use ironkeel_core::observed::{EtcdMember, EtcdView};
use ironkeel_core::report::diagnosis::evidence::EtcdStore;
use ironkeel_wire::https;
use ironkeel_wire::protocol::EtcdMaintenance;
use reqwest::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::state;

/// gRPC's code for a revision that is compacted already, or still to come.
const OUT_OF_RANGE: u64 = 11;

/// A call that etcd refused, or a health check that it failed.
#[derive(Debug)]
pub enum EtcdError {
    Refused { code: u64, message: String },
    OutOfSpace,
}

impl std::fmt::Display for EtcdError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Refused { message, .. } => message,
            Self::OutOfSpace => "unhealthy: ALARM NOSPACE",
        })
    }
}

impl std::error::Error for EtcdError {}

/// A client of one etcd member.
pub struct Etcd {
    client: Client,
    base: String,
    timeout: Duration,
}

/// The gateway sends 64-bit numbers as strings, and leaves zeros out.
pub fn number(value: &Value) -> u64 {
    value.as_str().and_then(|text| text.parse().ok()).or(value.as_u64()).unwrap_or(0)
}

impl Etcd {
    pub fn local(timeout: Duration) -> Result<Self> {
        Self::at(Ipv4Addr::LOCALHOST.into(), Leaf::EtcdClient, timeout)
    }

    pub fn at(address: IpAddr, leaf: Leaf, timeout: Duration) -> Result<Self> {
        Ok(Self::through(Self::client(leaf)?, address, timeout))
    }

    pub fn client(leaf: Leaf) -> Result<Client> {
        https::client(
            layout::ETCD_TRUST,
            Some(&https::identity(leaf.cert_path(), leaf.key_path())?),
        )
    }

    pub fn through(client: Client, address: IpAddr, timeout: Duration) -> Self {
        Self { client, base: model::https(address, port::ETCD_CLIENT), timeout }
    }

    /// On a controller: a member that its API server uses, and that has a leader.
    pub async fn led(timeout: Duration) -> Result<Self> {
        let mut last = anyhow!("the record lists no member");
        let external =
            state::require_record()?.fixed_settings.etcd_endpoints.into_iter().map(|base| {
                let login = std::fs::read(layout::EXTERNAL_ETCD_LOGIN)?;
                Ok(Self {
                    client: https::client(layout::EXTERNAL_ETCD_TRUST, Some(&login))?,
                    base,
                    timeout,
                })
            });
        let own = used_members()?
            .into_iter()
            .map(|address| Self::at(address, Leaf::ApiserverEtcdClient, timeout));
        for etcd in Vec::from_iter(own.chain(external)) {
            let etcd = etcd?;
            match etcd.view().await {
                Ok(view) if view.leader != 0 => return Ok(etcd),
                Ok(_) => last = anyhow!("it has no leader"),
                Err(error) => last = error,
            }
        }
        Err(last.context("etcd"))
    }

    /// On a controller: whether any of the record's voters says within a second that it has a leader.
    pub async fn any_has_leader(record: &ironkeel_core::state::record::Record) -> bool {
        let Ok(client) = Self::client(Leaf::ApiserverEtcdClient) else { return false };
        let voters = record.members.values().filter(|member| member.voter);
        let answers = voters.map(async |member| {
            let etcd = Self::through(client.clone(), member.address, Duration::from_secs(1));
            etcd.view().await.is_ok_and(|view| view.leader != 0)
        });
        FuturesUnordered::from_iter(answers).any(std::future::ready).await
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    /// For an answer that comes as lines of JSON. It has no deadline.
    pub async fn stream(&self, path: &str) -> Result<reqwest::Response> {
        let sent =
            tokio::time::timeout(self.timeout, self.client.post(self.url(path)).body("{}").send())
                .await;
        sent.context("etcd does not answer")?
            .map_err(|error| anyhow!("etcd: {}", https::cause(&error)))
    }

    async fn send(&self, request: RequestBuilder) -> Result<Value> {
        let answer = async { request.timeout(self.timeout).send().await?.json::<Value>().await };
        answer.await.map_err(|error| https::failure(&error))
    }

    pub async fn call(&self, path: &str, body: Value) -> Result<Value> {
        let answer = self.send(self.client.post(self.url(path)).json(&body)).await?;
        match answer["code"].as_u64().zip(answer["message"].as_str()) {
            Some((code, message)) => {
                bail!(EtcdError::Refused { code, message: message.to_owned() })
            }
            None => Ok(answer),
        }
    }

    /// A change of members or of the leader.
    pub async fn change(path: &str, body: Value) -> Result<()> {
        Self::local(Duration::from_secs(15))?.call(path, body).await.map(drop)
    }

    /// Healthy means a leader, no alarm, and a read that went through a quorum.
    pub async fn health(&self) -> Result<()> {
        let answer = self.send(self.client.get(self.url("/health"))).await?;
        match answer["reason"].as_str().unwrap_or_default() {
            _ if answer["health"] == "true" => Ok(()),
            "ALARM NOSPACE" => bail!(EtcdError::OutOfSpace),
            "RAFT NO LEADER" => {
                bail!("it has no leader: a majority of the members is down or cut off")
            }
            reason => bail!("unhealthy: {reason}"),
        }
    }

    /// The status holds the alarms too, and unlike their own list needs no quorum.
    pub async fn store(&self) -> Result<EtcdStore> {
        let status = self.call("/v3/maintenance/status", json!({})).await?;
        let alarm = |error: &Value| {
            let field = |name: &str| error.as_str()?.split_once(name)?.1.split_whitespace().next();
            Some((field("alarm:")?.to_owned(), field("memberID:")?.parse().ok()?))
        };
        Ok(EtcdStore {
            bytes: number(&status["dbSize"]),
            bytes_in_use: number(&status["dbSizeInUse"]),
            revision: number(&status["header"]["revision"]),
            alarms: items(&status["errors"]).filter_map(alarm).collect(),
        })
    }

    pub async fn version(&self) -> Result<Version> {
        let status = self.call("/v3/maintenance/status", json!({})).await?;
        let version = status["version"].as_str().and_then(|text| text.parse().ok());
        version.with_context(|| format!("etcd gives its version as {}", status["version"]))
    }

    pub async fn view(&self) -> Result<EtcdView> {
        let (status, list) = tokio::join!(
            self.call("/v3/maintenance/status", json!({})),
            self.call("/v3/cluster/member/list", json!({}))
        );
        let (status, list) = (status?, list.unwrap_or_default());
        let member = |member: &Value| EtcdMember {
            id: number(&member["ID"]),
            name: member["name"].as_str().unwrap_or_default().to_owned(),
            peer_url: member["peerURLs"][0].as_str().unwrap_or_default().to_owned(),
            learner: member["isLearner"] == true,
            started: member["clientURLs"][0].is_string(),
        };
        Ok(EtcdView {
            id: number(&status["header"]["member_id"]),
            leader: number(&status["leader"]),
            members: items(&list["members"]).map(member).collect(),
        })
    }
}

/// The members that this controller's API server calls: its own, or else all.
pub fn used_members() -> Result<Vec<IpAddr>> {
    let (record, name) = (state::require_record()?, state::membership()?.map(|member| member.node));
    if name.and_then(|name| record.members.get(&name)).is_some_and(|own| own.voter) {
        return Ok(vec![Ipv4Addr::LOCALHOST.into()]);
    }
    Ok(record
        .members
        .values()
        .filter(|it| it.voter && !it.departing)
        .map(|it| it.address)
        .collect())
}

pub async fn perform(chore: EtcdMaintenance) -> Result<()> {
    let etcd = Etcd::local(Duration::from_secs(900))?;
    let store = etcd.store().await?;
    match chore {
        EtcdMaintenance::Compact => {
            let to = json!({"revision": store.revision.to_string(), "physical": true});
            let Err(error) = etcd.call("/v3/kv/compaction", to).await else { return Ok(()) };
            match error.downcast_ref() {
                Some(EtcdError::Refused { code: OUT_OF_RANGE, .. }) => Ok(()),
                _ => Err(error),
            }
        }
        EtcdMaintenance::Defragment => {
            etcd.call("/v3/maintenance/defragment", json!({})).await.map(drop)
        }
        EtcdMaintenance::Disarm => {
            for (alarm, id) in store.alarms.iter().filter(|(alarm, _)| alarm == "NOSPACE") {
                let order =
                    json!({"action": "DEACTIVATE", "alarm": alarm, "memberID": id.to_string()});
                etcd.call("/v3/maintenance/alarm", order).await?;
            }
            let key = json!({"key": BASE64_STANDARD.encode("/ironkeel/probe")});
            etcd.call("/v3/kv/put", key.clone()).await?;
            etcd.call("/v3/kv/deleterange", key).await.map(drop)
        }
    }
}
