//! Moves what is stored in Secrets on to the new keys.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use futures_util::{StreamExt, TryStreamExt, stream};
use ironkeel_core::base::text::count;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::ListParams;
use serde_json::{Value, json};

use crate::clients::etcd::Etcd;
use crate::clients::etcd::key_counts::Store;
use crate::clients::kubernetes::{Api, views};
use crate::state;

const AT_ONCE: usize = 8;

/// Sends each Secret the patch that `change` gives for it. Says whether somebody else got to one first.
async fn rewrite(params: ListParams, change: impl Fn(&Secret) -> Option<Value>) -> Result<bool> {
    let (mut next, mut clashed) = (Some(params), false);
    while let Some(params) = next {
        // Its credential is short-lived, and there may be very many.
        let api = &Api::local()?;
        let write = |(secret, patch): (Secret, Value)| async move {
            let secrets = api.within::<Secret>(&secret.namespace().unwrap_or_default());
            let written = secrets.merge_if_current(&secret.name_any(), &patch).await;
            written.with_context(|| format!("the Secret {}", views::title(&secret.metadata)))
        };
        let page;
        (page, next) = api.all::<Secret>().page(params).await?;
        let due =
            page.into_iter().filter_map(|secret| change(&secret).map(|patch| (secret, patch)));
        let written: Vec<bool> = stream::iter(Vec::from_iter(due))
            .map(write)
            .buffer_unordered(AT_ONCE)
            .try_collect()
            .await?;
        clashed |= written.contains(&false);
    }
    Ok(clashed)
}

/// Removes the tokens of an old key from their Secrets. The controller manager fills in a token that is missing.
pub async fn renew_tokens() -> Result<()> {
    let keyring = state::require_keyring()?;
    let empty = |secret: &Secret| {
        let token = str::from_utf8(&secret.data.as_ref()?.get("token")?.0).ok()?;
        let metadata = json!({"resourceVersion": secret.metadata.resource_version});
        (!super::is_current(token, &keyring))
            .then(|| json!({"metadata": metadata, "data": {"token": null}}))
    };
    let tokens = ListParams::default().fields("type=kubernetes.io/service-account-token");
    ensure!(!rewrite(tokens, empty).await?, "one of them changed meanwhile");
    Ok(())
}

/// A Secret that still needed the old key would be lost with it, so etcd itself is asked.
pub async fn rewrite_secrets() -> Result<()> {
    // On any write, even an empty one, the API server stores again what an old key encrypts.
    rewrite(ListParams::default(), |_| Some(json!({}))).await?;
    let keyring = state::require_keyring()?;
    let mut by_key =
        Store::Live(&Etcd::led(Duration::from_secs(30)).await?).secrets().await?.by_key;
    let own = &keyring.encryption_keys.first().context("the keyring has no key")?.name;
    // When an adoption is undone, Ironkeel's is the old key.
    let goes_back = keyring.adoption.as_ref().is_some_and(|it| it.stage.is_mixed());
    by_key.retain(|name, _| (name == own) == goes_back);
    let left: u64 = by_key.values().sum();
    ensure!(left == 0, "etcd still holds {} under an old key", count(left as usize, "Secret"));
    Ok(())
}
