//! The files that keep an OS from rebooting itself after an update.

use std::net::Ipv4Addr;

use super::HEADER;
use super::spec::File;
use crate::model::layout::{self, port};

pub fn unattended_upgrades() -> File {
    let header = HEADER.replacen('#', "//", 1);
    let text = format!("{header}\nUnattended-Upgrade::Automatic-Reboot \"false\";\n");
    File::text(layout::APT_REBOOTS, text)
}

/// Not REBOOT_STRATEGY: that is in update.conf, among settings that are the user's.
pub fn locksmithd() -> File {
    let path = layout::LOCKSMITHD_DROP_IN;
    File::text(path, format!("{HEADER}\n[Unit]\nConditionPathExists=!{path}\n"))
}

/// Zincati then asks the node service, and takes no answer for a refusal.
pub fn zincati() -> File {
    let url = format!("http://{}:{}/", Ipv4Addr::LOCALHOST, port::FLEET_LOCK);
    let config = toml::toml! {
        [updates]
        strategy = "fleet_lock"
        [updates.fleet_lock]
        base_url = url
    };
    File::text(layout::ZINCATI_CONFIG, format!("{HEADER}\n{config}"))
}
