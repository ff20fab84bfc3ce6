//! This node's WireGuard keys. A new one is used only once the Node's label names it, since that is
//! when the other nodes take it.

use std::path::Path;

use anyhow::{Context, Result};
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::ROOT;

use crate::os::disk;
use crate::os::net::wireguard::PrivateKey;

pub struct Keys {
    /// The public half of that of the current epoch.
    pub newest: String,
    /// The one that the label names.
    pub published: Option<PrivateKey>,
}

/// Makes the key of `epoch` if there is none, and deletes the older ones once it is `published`.
pub fn ensure(epoch: &str, published: Option<&str>) -> Result<Keys> {
    let read = |path: &Path| PrivateKey::parse(&disk::read(path).ok()??);
    let path = Path::new(layout::WIREGUARD_KEYS).join(epoch);
    if disk::read(&path)?.is_none_or(|text| PrivateKey::parse(&text).is_none()) {
        disk::write(&path, PrivateKey::generate()?.expose().as_bytes(), ROOT, 0o600)?;
        tracing::info!("pod network: made a WireGuard key");
    }
    let newest = read(&path).context("cannot read the WireGuard key")?.public;
    let all = disk::children(layout::WIREGUARD_KEYS)?;
    if published == Some(&newest) {
        all.iter().filter(|it| **it != path).try_for_each(disk::remove)?;
    }
    let mut keys = all.iter().filter_map(|it| read(it));
    Ok(Keys { newest, published: keys.find(|key| Some(key.public.as_str()) == published) })
}

pub fn remove_all() -> Result<()> {
    disk::children(layout::WIREGUARD_KEYS)?.into_iter().try_for_each(disk::remove)
}
