//! Rented servers: their provider starts the rescue system, and may tell its host key.

use std::sync::Arc;
use std::time::Duration;

use ironkeel_boot::power::Provider;
use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Severity};
use ironkeel_core::model::Node;
use ironkeel_core::plan::install::stage::BootStage;

use super::job::{Job, POLL};
use super::{arm, with_switch};
use crate::project::Project;
use crate::remote::ssh::Link;

/// Between two questions for the host keys, since providers count requests.
const KEYS_PAUSE: Duration = Duration::from_secs(10);

/// Fails unless the provider has this server at the node's address. Gives whether it is on.
pub async fn identify(project: &Project, node: &Node) -> Result<Option<bool>, Finding> {
    with_switch(project, &node.name, async |switch| {
        Ok(switch.provider()?.identify(&[node.address]).await?.is_on)
    })
    .await
}

/// For a run that has stopped, so that no later restart leads into the rescue system.
pub async fn leave_on_disk(project: &Project, name: &str) -> Option<Finding> {
    project.cluster.boot.is_hosted(name).then_some(())?;
    let undone =
        with_switch(project, name, async |switch| switch.provider()?.boot_from_disk(false).await);
    let message = format!("the next boot of {name} may be its provider's rescue system");
    Some(Finding { message, severity: Severity::Warning, ..undone.await.err()? })
}

impl Job<'_> {
    pub fn is_hosted(&self) -> bool {
        self.project.cluster.boot.is_hosted(&self.node.name)
    }

    pub async fn ask_provider<T>(
        &self,
        work: impl AsyncFnOnce(&Provider) -> anyhow::Result<T>,
    ) -> Result<T, Finding> {
        with_switch(self.project, &self.node.name, async |switch| work(switch.provider()?).await)
            .await
    }

    /// Gives the rescue system. The boot after it is from the disk.
    pub async fn start_rescue(&self) -> Result<Arc<Link>, Finding> {
        arm(self.project, &self.node.name, false)?;
        // An earlier run may have got it this far.
        let link = match self.try_live(None).await? {
            Ok(link) => link,
            Err(_) => {
                self.reach(BootStage::Powered, "its provider restarts it into the rescue system");
                let (address, keys) = (self.node.address, &self.assets.keys);
                self.ask_provider(async |provider| provider.start_rescue(address, keys).await)
                    .await?;
                self.await_rescue().await?
            }
        };
        self.ask_provider(async |provider| provider.boot_from_disk(false).await).await?;
        self.reach(BootStage::Live, "");
        Ok(link)
    }

    async fn await_rescue(&self) -> Result<Arc<Link>, Finding> {
        let mut clock = self.reach(BootStage::Kernel, "");
        loop {
            tokio::time::sleep(2 * POLL).await;
            match self.try_live(None).await? {
                Ok(link) => return Ok(link),
                Err(last) => {
                    let fix = "see the server at its provider; your ssh must offer the first of `boot.keys`, and the provider's firewall admit you";
                    self.check(
                        &mut clock,
                        ("its rescue system does not let you in".to_owned(), fix),
                        &last,
                    )?;
                }
            }
        }
    }

    /// Why the rescue system that showed this host key is not to be trusted, if it is not.
    pub async fn distrust(&self, shown: &str) -> Result<Option<String>, Finding> {
        if !self.is_hosted() {
            return Ok(None);
        }
        let known = self.ask_provider(async |provider| provider.host_keys().await).await?;
        let Some(known) = known.filter(|known| known.iter().all(|it| it != shown)) else {
            return Ok(None);
        };
        tokio::time::sleep(KEYS_PAUSE).await;
        let known = if known.is_empty() { "none".to_owned() } else { list(known) };
        Ok(Some(format!("what answers has the host key {shown}, and the provider names {known}")))
    }
}
