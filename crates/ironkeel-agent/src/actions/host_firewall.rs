//! Reads and changes Ironkeel's rules in the host's own firewalld or ufw.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::services::host_firewall::{
    self, Hook, ManagedFirewall, Manager, Opening, UFW_COMMENT,
};

use crate::os::{disk, kernel, process};

const POLICIES: [(Hook, &str); 2] =
    [(Hook::Input, layout::FIREWALLD_INPUT), (Hook::Forward, layout::FIREWALLD_FORWARD)];
/// Exists from before a policy changes until firewalld has reloaded.
const RELOAD_OWED: &str = "/run/ironkeel/firewalld-reload-owed";
const UFW_RULES: [&str; 2] = ["/etc/ufw/user.rules", "/etc/ufw/user6.rules"];
const SECONDS: u64 = 120;

fn firewalld_runs() -> bool {
    Path::new("/run/systemd/units/invocation:firewalld.service").is_symlink()
}

/// The one that is on, or will be after a reboot. It reads only files, since both programs start slowly.
pub fn observe() -> Result<Option<ManagedFirewall>> {
    let at_boot = Path::new(layout::UNITS).join("multi-user.target.wants/firewalld.service");
    let says = |path: &str, line: &str| kernel::read(path).lines().any(|it| it.trim() == line);
    if (firewalld_runs() || at_boot.exists()) && process::find("firewall-cmd").is_some() {
        let mut own = BTreeSet::new();
        for (hook, path) in POLICIES.into_iter().filter(|_| !Path::new(RELOAD_OWED).exists()) {
            own.extend(host_firewall::from_firewalld(hook, &disk::read(path)?.unwrap_or_default()));
        }
        own.retain(|it| it.hook() != Hook::Forward || Path::new(layout::FIREWALLD_ZONE).exists());
        let (manager, others) = (Manager::Firewalld, BTreeSet::new());
        Ok(Some(ManagedFirewall { manager, own, others, denies_outgoing: false }))
    } else if says("/etc/ufw/ufw.conf", "ENABLED=yes") && process::find("ufw").is_some() {
        let denies_outgoing = !says("/etc/default/ufw", r#"DEFAULT_OUTPUT_POLICY="ACCEPT""#);
        let (own, others) = ufw_rules()?;
        Ok(Some(ManagedFirewall { manager: Manager::Ufw, own, others, denies_outgoing }))
    } else {
        Ok(None)
    }
}

/// Ironkeel's, and the others.
fn ufw_rules() -> Result<(BTreeSet<Opening>, BTreeSet<Opening>)> {
    let (mut own, mut others) = (BTreeSet::new(), BTreeSet::new());
    for path in UFW_RULES {
        let text = disk::read(path)?.unwrap_or_default();
        for (rule, is_own) in text.lines().filter_map(Opening::from_ufw) {
            if is_own { &mut own } else { &mut others }.insert(rule);
        }
    }
    Ok((own, others))
}

pub async fn set(manager: Manager, openings: &BTreeSet<Opening>) -> Result<()> {
    match manager {
        Manager::Firewalld => set_policies(openings).await,
        Manager::Ufw => {
            let (held, _) = ufw_rules()?;
            // New ones first, since a wider range may take the place of a narrower one.
            let added = openings
                .difference(&held)
                .map(|it| format!("{} comment {UFW_COMMENT}", it.ufw(false)));
            for words in
                Vec::from_iter(added.chain(held.difference(openings).map(|it| it.ufw(true))))
            {
                process::run("ufw", &Vec::from_iter(words.split(' ')), SECONDS).await?;
            }
            Ok(())
        }
    }
}

async fn set_policies(openings: &BTreeSet<Opening>) -> Result<()> {
    std::fs::create_dir_all(layout::RUN)?;
    std::fs::write(RELOAD_OWED, "")?;
    let policies =
        POLICIES.map(|(hook, path)| (path, host_firewall::firewalld_policy(hook, openings)));
    for (path, text) in policies
        .into_iter()
        .chain([(layout::FIREWALLD_ZONE, host_firewall::firewalld_zone(openings))])
    {
        match text {
            Some(text) => disk::write(path, text.as_bytes(), "root", 0o644)?,
            // firewalld keeps a copy of a file that it writes again.
            None => disk::remove(path).and(disk::remove(format!("{path}.old")))?,
        }
    }
    if firewalld_runs() {
        reload().await?;
    }
    disk::remove(RELOAD_OWED)
}

/// Only a reload loads a new policy. It drops what was never made permanent, so that is put back.
async fn reload() -> Result<()> {
    let command = async |args: &[&str]| process::run("firewall-cmd", args, SECONDS).await;
    let before = command(&["--list-all-zones"]).await?;
    command(&["--reload"]).await?;
    let after = command(&["--list-all-zones"]).await?;
    for (zone, option) in host_firewall::lost_in_reload(&before, &after) {
        command(&[&format!("--zone={zone}"), &option]).await?;
    }
    Ok(())
}

/// From both, whether or not they are on.
pub async fn remove_all() -> Result<()> {
    let files =
        POLICIES.map(|(_, path)| path).into_iter().chain([layout::FIREWALLD_ZONE, RELOAD_OWED]);
    if files.map(Path::new).any(Path::exists) {
        set(Manager::Firewalld, &BTreeSet::new()).await?;
    }
    match process::find("ufw") {
        Some(_) => set(Manager::Ufw, &BTreeSet::new()).await,
        None => Ok(()),
    }
}
