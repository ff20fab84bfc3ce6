//! Moves what is stored in Secrets on to the new keys.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, TryStreamExt, stream};
use ironkeel_core::base::text::count;
use reqwest::Method;
use serde_json::Value;

use crate::clients::etcd::Etcd;
use crate::clients::etcd::key_counts::Store;
use crate::clients::kube::Api;
use crate::state;

const AT_ONCE: usize = 8;

/// Writes back each Secret that `change` returns. Says whether somebody else got to one first.
async fn rewrite(query: &str, change: impl Fn(Value) -> Option<Value>) -> Result<bool> {
    let (mut token, mut clashed) = (Some(String::new()), false);
    while token.is_some() {
        // Its credential is short-lived, and there may be very many.
        let api = &Api::local()?;
        let write = |secret: Value| async move {
            let field = |name: &str| secret["metadata"][name].as_str().unwrap_or_default();
            let path =
                format!("/api/v1/namespaces/{}/secrets/{}", field("namespace"), field("name"));
            api.swap(Method::PUT, &path, &secret).await.context(path)
        };
        let page =
            Vec::from_iter(api.page(query, &mut token).await?.into_iter().filter_map(&change));
        let written: Vec<bool> =
            stream::iter(page).map(write).buffer_unordered(AT_ONCE).try_collect().await?;
        clashed |= written.contains(&false);
    }
    Ok(clashed)
}

/// The controller manager fills in a token that is missing.
pub async fn renew_tokens() -> Result<()> {
    let keyring = state::require_keyring()?;
    let empty = |mut secret: Value| {
        let token = secret["data"].as_object_mut()?.remove("token")?;
        let token = String::from_utf8(BASE64_STANDARD.decode(token.as_str()?).ok()?).ok()?;
        (!super::is_current(&token, &keyring)).then_some(secret)
    };
    let query = "/api/v1/secrets?fieldSelector=type%3Dkubernetes.io%2Fservice-account-token&";
    ensure!(!rewrite(query, empty).await?, "one of them changed meanwhile");
    Ok(())
}

/// A Secret that still needed the old key would be lost with it, so etcd itself is asked.
pub async fn rewrite_secrets() -> Result<()> {
    rewrite("/api/v1/secrets?", Some).await?;
    let keyring = state::require_keyring()?;
    let mut by_key =
        Store::Live(&Etcd::led(Duration::from_secs(30)).await?).secrets().await?.by_key;
    by_key.remove(&keyring.encryption_keys.first().context("the keyring has no key")?.name);
    let left: u64 = by_key.values().sum();
    ensure!(left == 0, "etcd still holds {} under an old key", count(left as usize, "Secret"));
    Ok(())
}
