//! Calls the API as this node's kubelet, through the local balancer.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use ironkeel_core::model;
use ironkeel_core::model::cert::Leaf;
use ironkeel_core::model::layout::{self, port};
use ironkeel_wire::https;
use reqwest::{Client, RequestBuilder};
use serde_json::Value;

use crate::state;

/// With the API's URL and the node's name.
pub fn client() -> Result<(Client, String, String)> {
    let leaf = Leaf::KubeletClient;
    let identity = https::identity(leaf.cert_path(), leaf.key_path())?;
    let client = https::client(layout::CLUSTER_TRUST, Some(&identity))?;
    let name = state::membership()?.context("this node has not joined")?.node;
    Ok((client, model::https(Ipv4Addr::LOCALHOST.into(), port::BALANCER), name))
}

pub async fn send(request: RequestBuilder, timeout: Duration) -> Result<Value> {
    let answer = async { request.timeout(timeout).send().await?.error_for_status()?.json().await };
    answer.await.map_err(|error| anyhow!(https::cause(&error)))
}
