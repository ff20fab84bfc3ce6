//! Unattended renewal. Every node asks for its own certificates, and every controller signs.
//!
//! A node proves itself by its identity key, which does not expire, so this needs neither the API
//! nor a valid certificate. Nodes of different versions speak it, hence the `v1` in its paths.

mod pickup;
mod requester;
mod signer;

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use ironkeel_core::model;
use ironkeel_core::model::layout::{self, port};
use ironkeel_wire::https;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::state;
pub use requester::run;
pub use signer::serve;

/// Takes public keys by leaf, and gives certificates by leaf.
const RENEW: &str = "/v1/renew";
/// Gives `Generations`.
const GENERATIONS: &str = "/v1/generations";

async fn ask<T: DeserializeOwned>(
    signer: IpAddr,
    path: &str,
    body: &impl Serialize,
    seconds: u64,
) -> Result<T> {
    let key = state::identity_key()?.context("this node has no identity key")?;
    let identity = key.self_signed(ironkeel_wire::system::now())? + key.pem().expose();
    let request = https::client(layout::CLUSTER_TRUST, Some(identity.as_bytes()))?
        .post(model::https(signer, port::SIGNER) + path)
        .timeout(Duration::from_secs(seconds))
        .json(body);
    let exchange = async {
        let response = request.send().await?;
        Ok((response.status(), response.text().await?))
    };
    let (status, text) = exchange.await.map_err(|error| anyhow!(https::cause(&error)))?;
    ensure!(status.is_success(), "{text}");
    Ok(serde_json::from_str(&text)?)
}
