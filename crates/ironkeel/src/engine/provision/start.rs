//! Gets a machine into its live system, or into the user's installer.

use std::net::IpAddr;
use std::sync::Arc;

use ironkeel_core::base::text::list;
use ironkeel_core::finding::Finding;
use ironkeel_core::model::Ssh;
use ironkeel_core::model::boot::Os;
use ironkeel_core::plan::install::stage::{BootProgress, BootStage};
use ironkeel_core::plan::step::Action;
use ironkeel_wire::protocol::request;

use super::job::{Job, POLL, may_heal};
use super::{arm, hardware, require_off, serving, with_switch};
use crate::remote::ssh::Link;

impl Job<'_> {
    /// Gives the live system, or nothing once the user's installer has begun. `running` leads to
    /// the system that is to be replaced.
    pub async fn boot(&self, running: Option<Arc<Link>>) -> Result<Option<Arc<Link>>, Finding> {
        let (name, boot) = (&self.node.name, &self.project.cluster.boot);
        let is_ordered = arm(self.project, name, false)?.reinstall;
        let before = self.eyes.seen().await?.nodes.remove(name);
        // An earlier run may have got it this far.
        if running.is_none()
            && let Ok(link) = self.try_live(before.as_ref().and_then(|it| it.address)).await?
        {
            self.reach(BootStage::Live, "");
            return Ok(Some(link));
        }
        if !is_ordered && boot.serves(name) {
            require_off(self.project, name).await?;
        }
        let request = self.switch_on(running).await?;
        let (mut clock, mut last) = (self.reach(BootStage::Powered, &request), String::new());
        loop {
            tokio::time::sleep(POLL).await;
            let mut seen = self.eyes.seen().await?;
            let is_news = |it: &BootProgress| {
                it.stage <= BootStage::Installing
                    && before.as_ref().is_none_or(|old| it.serial > old.serial)
            };
            let sighting = seen.nodes.remove(name).filter(is_news);
            let stage = sighting.as_ref().map_or(BootStage::Powered, |it| it.stage);
            let mut likely = stage.max(clock.stage).stall(
                boot.dhcp,
                self.profile.is_signed(),
                sighting.as_ref(),
            );
            if sighting.as_ref().is_some_and(|it| it.trouble.is_some()) {
                return Err(self.stalled(stage, likely.0, likely.1));
            } else if stage == BootStage::Installing {
                return Ok(None);
            } else if stage > clock.stage {
                clock = self.reach(stage, "");
            }
            if stage >= BootStage::Kernel || !boot.serves(name) {
                match self.try_live(sighting.and_then(|it| it.address)).await? {
                    Ok(link) => return Ok(Some(link)),
                    Err(error) => last = error,
                }
            } else if stage == BootStage::Powered && !seen.discovered.is_empty() {
                let entries = String::from_iter(
                    seen.discovered.iter().take(20).map(|it| format!("\n{}", serving::entry(it))),
                );
                last = format!("these asked, and are not in the file:{entries}");
            }
            if let Some(caller) = seen.turned_away.get(name).filter(|_| stage < BootStage::Kernel) {
                likely = (
                    format!(
                        "{caller} asked in its name, and is not the address that it is held to"
                    ),
                    "if that is this machine, start the boot server again, and look for another DHCP server",
                );
            }
            if !boot.serves(name) {
                likely = (
                    "no rescue system answers".to_owned(),
                    "start one, and check the profile's `liveUser`",
                );
            }
            self.check(&mut clock, likely, &last)?;
        }
    }

    /// Returns what is left for a person to do.
    async fn switch_on(&self, running: Option<Arc<Link>>) -> Result<String, Finding> {
        let (name, boot) = (&self.node.name, &self.project.cluster.boot);
        let request = if !boot.serves(name) {
            format!("Start the rescue system of {name} now.")
        } else if boot.bmcs.contains_key(name) {
            return with_switch(self.project, name, async |switch| switch.cycle(true).await)
                .await
                .map(|()| String::new());
        } else if let Some(link) = running
            && let is_set = link.call(request::BootFromNetwork(self.node.macs.clone())).await
            && link.call(request::Perform(Box::new(Action::Reboot))).await.is_ok()
        {
            match is_set {
                Ok(true) => format!("{name} is restarting from the network."),
                _ => format!(
                    "{name} is restarting. Unless it tries the network first, choose that at its console."
                ),
            }
        } else {
            format!(
                "Switch on {name} ({}) now, or restart it, so that it boots from the network.",
                list(&self.node.macs)
            )
        };
        Ok(request)
    }

    /// The inner error is why it does not answer yet.
    pub async fn try_live(
        &self,
        seen_at: Option<IpAddr>,
    ) -> Result<Result<Arc<Link>, String>, Finding> {
        let name = &self.node.name;
        if self.profile.os == Os::Custom {
            return Ok(Err(String::new()));
        }
        let user = self.project.cluster.boot.live_user(name).map(str::to_owned);
        let mut ssh = Ssh { user, ..self.node.ssh.clone() };
        if self.is_hosted() {
            ssh.port = Some(22);
        }
        if self.project.cluster.boot.serves(name) {
            (ssh.host, ssh.port) =
                (seen_at.unwrap_or(self.machine.boot_address).to_string(), Some(22));
            // The user's config may choose the key and the user by an alias, so that stays if it can.
            if ssh.host == self.node.address.to_string() && self.node.ssh.jump.is_empty() {
                ssh.host.clone_from(&self.node.ssh.host);
            }
            ssh.jump.clear();
        }
        let found = async {
            let (link, key) = self.fleet.dialer.dial_unpinned(name, &ssh).await?;
            Ok::<_, Finding>((hardware(name, &link).await?.live, link, key))
        };
        match found.await {
            Ok((true, link, key)) => Ok(self.distrust(&key).await?.map_or(Ok(link), Err)),
            Ok(_) => Ok(Err("a system that runs from a disk answers".to_owned())),
            Err(finding) if may_heal(&finding) => Ok(Err(finding.cause.unwrap_or(finding.message))),
            Err(finding) => Err(finding),
        }
    }
}
