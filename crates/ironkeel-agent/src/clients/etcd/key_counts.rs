//! Counts what an etcd holds, a page at a time.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use ironkeel_core::base::json::items;
use ironkeel_core::state::backup::{self, SecretSample, SnapshotContents};
use ironkeel_wire::protocol::Inspection;
use serde_json::{Value, json};

use super::{Etcd, number};
use crate::os::process;

pub enum Store<'a> {
    Live(&'a Etcd),
    /// As one member has it, which needs no quorum.
    Member(&'a Etcd),
    /// It has no gateway, and is read with this `etcdctl`.
    Scratch {
        etcdctl: String,
        endpoint: String,
    },
}

fn decode(value: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).unwrap_or_default()
}

#[derive(Default)]
pub struct Secrets {
    /// How many each key has encrypted, by its name.
    pub by_key: BTreeMap<String, u64>,
    /// The first and the last that each key wrote. They differ if the key changed under its name.
    pub samples: Vec<SecretSample>,
}

impl Store<'_> {
    async fn range(&self, from: &str, to: &str, values: bool) -> Result<Value> {
        let limit = if values { 50 } else { 5000 };
        match self {
            Self::Live(etcd) | Self::Member(etcd) => {
                let alone = matches!(self, Self::Member(_));
                let (key, end) = (BASE64_STANDARD.encode(from), BASE64_STANDARD.encode(to));
                etcd.call(
                    "/v3/kv/range",
                    json!({"key": key, "range_end": end, "limit": limit, "keys_only": !values, "serializable": alone}),
                )
                .await
            }
            Self::Scratch { etcdctl, endpoint } => {
                let (limit, keys_only) =
                    (format!("--limit={limit}"), format!("--keys-only={}", !values));
                let args = [
                    "--endpoints",
                    endpoint,
                    "--command-timeout=60s",
                    "--write-out=json",
                    "get",
                    &limit,
                    &keys_only,
                    "--",
                    from,
                    to,
                ];
                Ok(serde_json::from_str(&process::run(etcdctl, &args, 90).await?)?)
            }
        }
    }

    /// Shows `visit` each entry in `folder` with its key, and gives the revision.
    async fn walk(
        &self,
        folder: &str,
        values: bool,
        mut visit: impl FnMut(&str, &Value),
    ) -> Result<u64> {
        // The character after the slash.
        let (mut from, to) = (format!("{folder}/"), format!("{folder}0"));
        loop {
            let (page, visited) = (self.range(&from, &to, values).await?, from.clone());
            for entry in items(&page["kvs"]) {
                from = String::from_utf8_lossy(&decode(&entry["key"])).into_owned();
                if from != visited {
                    visit(&from, entry);
                }
            }
            if page["more"] != true {
                return Ok(number(&page["header"]["revision"]));
            }
        }
    }

    pub async fn secrets(&self) -> Result<Secrets> {
        let mut secrets = Secrets::default();
        let mut ends: BTreeMap<String, [(u64, SecretSample); 2]> = BTreeMap::new();
        self.walk("/registry/secrets", true, |path, entry| {
            let value = decode(&entry["value"]);
            let key = backup::encrypted_by(&value).map_or("none", |(name, _)| name);
            *secrets.by_key.entry(key.to_owned()).or_default() += 1;
            let sample = SecretSample {
                secret: path.trim_start_matches("/registry/secrets/").to_owned(),
                value: entry["value"].as_str().unwrap_or_default().to_owned(),
            };
            let this = (number(&entry["mod_revision"]), sample);
            let [first, last] =
                ends.entry(key.to_owned()).or_insert_with(|| [this.clone(), this.clone()]);
            if this.0 < first.0 {
                *first = this;
            } else if this.0 > last.0 {
                *last = this;
            }
        })
        .await?;
        secrets.samples = ends.into_values().flatten().map(|(_, sample)| sample).collect();
        secrets.samples.dedup_by(|a, b| a.secret == b.secret);
        Ok(secrets)
    }

    pub async fn inspect(&self) -> Result<Inspection> {
        let mut objects = BTreeMap::new();
        let count = |path: &str, _: &Value| {
            if let Some(resource) = backup::resource(path) {
                *objects.entry(resource).or_default() += 1;
            }
        };
        let revision = self.walk("/registry", false, count).await?;
        let Secrets { by_key, samples } = self.secrets().await?;
        Ok((SnapshotContents { revision, objects, secrets_by_key: by_key }, samples))
    }
}
