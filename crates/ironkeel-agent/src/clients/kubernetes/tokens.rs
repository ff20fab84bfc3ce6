//! Tries whether each API server accepts the ServiceAccount tokens that each makes.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use futures_util::future::join_all;
use ironkeel_core::report::diagnosis::work::RefusedToken;
use k8s_openapi::api::authentication::v1::TokenReview;
use k8s_openapi::api::core::v1::ServiceAccount;
use serde_json::{Value, json};

use super::Api;

const TIMEOUT: Duration = Duration::from_secs(3);
/// Nothing takes a token that is made for it.
const AUDIENCE: &str = "ironkeel-probe";

/// A server that cannot be asked has findings of its own, and is passed over.
pub async fn refused(servers: &BTreeMap<String, IpAddr>) -> Result<Vec<RefusedToken>> {
    let connect = |(name, address)| Ok((name, Api::at(address, TIMEOUT)?));
    let servers: Vec<(&String, Api)> = servers
        .iter()
        .map(|(name, address)| (name, *address))
        .map(connect)
        .collect::<Result<_>>()?;
    let of_issuer = async |(issuer, api): &(&String, Api)| {
        let request = json!({"spec": {"audiences": [AUDIENCE], "expirationSeconds": 600}});
        let accounts = api.within::<ServiceAccount>("default");
        let made: Value = accounts.create_below("default", "token", &request).await.ok()?;
        let review = json!({"spec": {"token": made["status"]["token"], "audiences": [AUDIENCE]}});
        let judge = async |(reviewer, api): &(&String, Api)| {
            let status = api.all::<TokenReview>().create(&review).await.ok()?.status?;
            (status.authenticated != Some(true)).then(|| RefusedToken {
                issuer: (*issuer).clone(),
                reviewer: (*reviewer).clone(),
                error: status.error.unwrap_or_default(),
            })
        };
        Some(join_all(servers.iter().map(judge)).await)
    };
    let verdicts = join_all(servers.iter().map(of_issuer)).await;
    Ok(verdicts.into_iter().flatten().flatten().flatten().collect())
}
