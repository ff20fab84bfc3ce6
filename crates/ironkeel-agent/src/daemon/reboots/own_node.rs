//! This node's own Node object, reached as its kubelet through the local balancer.

use std::time::Duration;

use anyhow::{Context, Result};
use ironkeel_core::rules::reboot::RebootAnnotations;
use reqwest::Client;
use serde_json::Value;

use crate::clients::kube::as_kubelet::{self, send};

const TIMEOUT: Duration = Duration::from_secs(10);

pub struct OwnNode {
    client: Client,
    url: String,
    object: Value,
}

impl OwnNode {
    pub async fn fetch() -> Result<Self> {
        let (client, base, name) = as_kubelet::client()?;
        let url = format!("{base}/api/v1/nodes/{name}");
        let object = send(client.get(&url), TIMEOUT).await.context("cannot read its Node")?;
        Ok(Self { client, url, object })
    }

    pub fn marks(&self) -> RebootAnnotations {
        RebootAnnotations::read(&self.object)
    }

    /// Fails if the Node has changed since it was fetched.
    pub async fn mark(mut self, marks: &RebootAnnotations) -> Result<()> {
        marks.impose(&mut self.object);
        let request = self.client.put(&self.url).json(&self.object);
        send(request, TIMEOUT).await.map(drop).context("cannot write its Node")
    }
}
