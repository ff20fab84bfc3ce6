//! Rented servers, whose provider restarts them and starts their rescue systems.

mod hetzner;
mod ovh;

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::{Result, anyhow, bail, ensure};
use ironkeel_core::base::text::list;
use tokio::sync::Mutex;

use super::api::Answer;
pub(super) use {hetzner::Hetzner, ovh::Ovh};

/// The accounts whose login was refused. It is held during each request, since a provider locks
/// out an address after a few wrong logins, and every node of a file has the same one.
static REFUSED: Mutex<BTreeSet<String>> = Mutex::const_new(BTreeSet::new());

/// Fails with `refusal` if this login is refused, now or earlier in this run.
async fn logged_in(
    account: String,
    refusal: &str,
    is_refused: fn(&Answer) -> bool,
    send: impl Future<Output = Result<Answer>>,
) -> Result<Answer> {
    let mut refused = REFUSED.lock().await;
    if !refused.contains(&account) {
        let answer = send.await?;
        if !is_refused(&answer) {
            return Ok(answer);
        }
        refused.insert(account);
    }
    bail!("{refusal}")
}

pub(super) enum Driver {
    Hetzner(Hetzner),
    Ovh(Ovh),
}

pub struct Provider(pub(super) Driver);

pub struct Server {
    /// Its main IPv4 address.
    address: Option<IpAddr>,
    /// Not every model tells.
    pub is_on: Option<bool>,
}

impl Provider {
    pub async fn server(&self) -> Result<Server> {
        match &self.0 {
            Driver::Hetzner(hetzner) => hetzner.server().await,
            Driver::Ovh(ovh) => ovh.server().await,
        }
    }

    /// Fails unless the server is at one of the node's `addresses`, so that a typo restarts no other.
    pub async fn identify(&self, addresses: &[IpAddr]) -> Result<Server> {
        let server = self.server().await?;
        let main = server.address.map_or("none".to_owned(), |it| it.to_string());
        ensure!(
            server.address.is_some_and(|it| addresses.contains(&it)),
            "that server's main address is {main}, and the node has {}",
            list(BTreeSet::from_iter(addresses))
        );
        Ok(server)
    }

    /// Cuts its power if it has any, and starts it.
    pub(super) async fn restart(&self) -> Result<()> {
        match &self.0 {
            Driver::Hetzner(hetzner) => hetzner.restart().await,
            Driver::Ovh(ovh) => ovh.restart().await,
        }
    }

    pub(super) async fn switch_off(&self) -> Result<()> {
        match &self.0 {
            Driver::Hetzner(hetzner) => hetzner.switch_off().await,
            Driver::Ovh(_) => bail!("OVHcloud's API cannot switch a server off"),
        }
    }

    /// Restarts it into a rescue system that takes these keys. After a failure it boots from its disk.
    pub async fn start_rescue(&self, address: IpAddr, keys: &[String]) -> Result<()> {
        self.identify(&[address]).await?;
        let start = async {
            match &self.0 {
                Driver::Hetzner(hetzner) => hetzner.choose_rescue(keys).await,
                Driver::Ovh(ovh) => ovh.choose_rescue(keys).await,
            }?;
            self.restart().await
        };
        let Err(error) = start.await else { return Ok(()) };
        Err(match self.boot_from_disk(false).await {
            Ok(()) => error,
            Err(also) => anyhow!("{error:#}\nits next boot may be the rescue system: {also:#}"),
        })
    }

    /// `is_new` says that Ironkeel has written that disk.
    pub async fn boot_from_disk(&self, is_new: bool) -> Result<()> {
        match &self.0 {
            Driver::Hetzner(hetzner) => hetzner.end_rescue().await,
            Driver::Ovh(ovh) => ovh.choose_disk(is_new).await,
        }
    }

    /// The SHA-256 fingerprints of the last rescue system's host keys, if the provider tells those.
    pub async fn host_keys(&self) -> Result<Option<Vec<String>>> {
        match &self.0 {
            Driver::Hetzner(hetzner) => hetzner.host_keys().await.map(Some),
            Driver::Ovh(_) => Ok(None),
        }
    }
}
