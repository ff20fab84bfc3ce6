//! From a live system: chooses the disk, has it written unless that is done, and reboots.

use ironkeel_core::base::text::list;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::boot;
use ironkeel_core::plan::install::disk::{Disk, DiskContent, Hardware};
use ironkeel_core::plan::install::stage::BootStage;
use ironkeel_core::plan::step::Action;
use ironkeel_core::render::first_boot::{self, Settings};
use ironkeel_core::state::boot::{FORMAT, Install, InstallMarker, InstallPhase};
use ironkeel_wire::protocol::{ImageWrite, request};

use super::job::Job;
use super::{arm, hardware, update};
use crate::remote::ssh::Link;

const BAR: u64 = 20;

impl Job<'_> {
    pub async fn install(&self, link: &Link) -> Result<(), Finding> {
        let (name, cluster) = (&self.node.name, &self.project.cluster.name);
        let found = hardware(name, link).await?;
        self.recognize(&found)?;
        self.secure_boot.set(found.secure_boot);
        let disk = found.choose(name, &self.machine.disk)?;
        let entry = arm(self.project, name, false)?;
        let marker: Option<InstallMarker> = match disk.content {
            DiskContent::Data | DiskContent::InUse => {
                match link.call(request::ReadMarker(disk.clone())).await {
                    Ok(marker) => marker,
                    // With an order, `erase: true` decides, as for any disk with data.
                    Err(_) if entry.reinstall => None,
                    Err(error) => return Err(self.unknown(disk, &error)),
                }
            }
            _ => None,
        };
        let host_key = match marker.filter(|marker| marker.is_of(cluster, name)) {
            Some(marker) if marker.fulfils(&entry) => {
                self.reach(
                    BootStage::Live,
                    &format!("{} is installed already, and stays as it is", disk.path),
                );
                marker.host_key
            }
            earlier => {
                found.permit(name, self.machine, disk, earlier.is_some())?;
                found.suit(name, self.profile, disk)?;
                let network = found.complete(name, &self.machine.link)?;
                self.output.findings(&found.neighbours(name, disk));
                self.write(link, disk, &entry, &network).await?
            }
        };
        // In this order, so that no later boot or login depends on this run going on.
        update(self.project, |state| {
            state.advance(name, InstallPhase::Written, Some(host_key.clone()))
        })?;
        self.repin(Some(&host_key)).await?;
        if self.is_hosted() {
            self.ask_provider(async |provider| provider.boot_from_disk(true).await).await?;
        }
        link.call(request::Perform(Box::new(Action::Reboot)))
            .await
            .map_err(|error| self.failed(disk, &error.context("cannot reboot")))
    }

    fn recognize(&self, found: &Hardware) -> Result<(), Finding> {
        let name = &self.node.name;
        let macs = &self.node.macs;
        let (cause, fix) = if !macs.is_empty() && !macs.iter().any(|mac| found.macs.contains(mac)) {
            (
                format!("its MAC addresses are {}", list(&found.macs)),
                "check the node's `mac` and `address`",
            )
        } else if found.arch != self.profile.arch {
            (
                format!("it is {}, and the profile is for {}", found.arch, self.profile.arch),
                "give it another `profile`",
            )
        } else {
            return Ok(());
        };
        Err(Finding::error(
            Id::WrongMachine,
            format!("what answers as {name} is not as the file says"),
        )
        .on(name)
        .cause(cause)
        .fix(fix))
    }

    fn unknown(&self, disk: &Disk, error: &anyhow::Error) -> Finding {
        let name = &self.node.name;
        let message = format!("cannot tell whether {} of {name} is installed already", disk.path);
        Finding::error(Id::DiskUnknown, message).on(name).cause(format!("{error:#}")).fix(format!(
            "choose another `disk`, or fix this one. If all that is on it may go, give its `disk` `erase: true`, and run:\n  ironkeel node reinstall {name}"
        ))
    }

    fn failed(&self, disk: &Disk, error: &anyhow::Error) -> Finding {
        let name = &self.node.name;
        Finding::error(Id::InstallFailed, format!("cannot install on {} of {name}", disk.path))
            .on(name)
            .cause(format!("{error:#}"))
            .fix("fix the cause, then run `apply` again")
    }

    /// Returns the public host key of the new system.
    async fn write(
        &self,
        link: &Link,
        disk: &Disk,
        entry: &Install,
        network: &boot::Link,
    ) -> Result<String, Finding> {
        let (name, cluster, assets) = (&self.node.name, &self.project.cluster, self.assets);
        let image = assets.image(self.project, &self.fleet.downloads, name, disk.sector).await?;
        let image =
            image.ok_or_else(|| self.failed(disk, &anyhow::anyhow!("its profile has no image")))?;
        let (private, host_key) =
            ironkeel_pki::new_host_key().map_err(|error| self.failed(disk, &error.into()))?;
        let marker = InstallMarker {
            format: FORMAT,
            cluster: cluster.name.clone(),
            node: name.clone(),
            ticket: entry.ticket.clone(),
            host_key,
        };
        let settings = Settings {
            node: self.node,
            link: network,
            user: &self.machine.user,
            keys: &assets.keys,
            ntp: &cluster.boot.ntp,
            ca_certs: &assets.ca_certs,
            holds_reboots: cluster.holds_reboots,
            host_key: &private,
            marker: &marker,
            own: assets.own.get(&self.machine.profile),
        };
        let order = ImageWrite {
            disk: disk.clone(),
            digest: image.digest,
            seed: first_boot::seed(self.profile.os, &settings),
        };
        self.reach(BootStage::Writing, &disk.to_string());
        let mut told = 0;
        let show = |sent: u64| {
            let percent = (100 * sent / image.size.max(1)).min(100);
            let bar = format!(
                "[{:-<width$}] {percent} %",
                "#".repeat((percent * BAR / 100) as usize),
                width = BAR as usize
            );
            let is_news = percent / 25 > std::mem::replace(&mut told, percent / 25);
            self.progress.stage(name, BootStage::Writing, &bar, is_news);
        };
        link.upload(request::WriteImage(Box::new(order)), &image.path, show)
            .await
            .map_err(|error| self.failed(disk, &error))?;
        Ok(marker.host_key)
    }
}
