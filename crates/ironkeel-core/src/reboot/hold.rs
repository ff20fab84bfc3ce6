//! The hold on the reboots with which an OS follows an update: its files, and what it leaves owed.

use std::net::Ipv4Addr;

use crate::finding::Finding;
use crate::layout::{self, port};
use crate::model::{Cluster, Node};
use crate::render::HEADER;
use crate::spec::File;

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

/// The warning for a node whose OS wants a reboot.
pub fn waiting(cluster: &Cluster, node: &Node) -> Finding {
    let name = &node.name;
    let now = format!("run:\n  ironkeel node reboot {name}");
    let fix = match cluster.reboots {
        Some(_) if node.has_kubelet() => format!("wait for its turn, or {now}"),
        _ => now,
    };
    Finding::warning("reboot-waiting", format!("{name} waits for a reboot"))
        .on(name)
        .cause("its OS has installed an update that takes effect only then")
        .fix(fix)
}
