//! The settings for unattended reboots, and the holds on the updaters that a host has.

use super::spec::File;
use super::{RenderContext, json, reboot_hold};
use crate::model::layout;

pub fn files(context: &RenderContext) -> Vec<File> {
    let (cluster, facts) = (context.cluster, context.facts);
    let settings = cluster.reboots.as_ref().filter(|_| context.node.has_kubelet());
    let mut files =
        Vec::from_iter(settings.map(|it| File::text(layout::REBOOT_SETTINGS, json(it))));
    if cluster.holds_reboots {
        files.extend(facts.has_unattended_upgrades.then(reboot_hold::unattended_upgrades));
        files.extend(facts.has_locksmithd.then(reboot_hold::locksmithd));
        files.extend(facts.has_zincati.then(reboot_hold::zincati));
    }
    files
}
