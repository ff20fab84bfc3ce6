//! The kernel's settings that pods need, and the files that set them otherwise.

use serde::{Deserialize, Serialize};

use super::Case;
use super::files::APPLY;
use super::fold::{Faults, Part};
use crate::finding::Id;
use crate::model::unit::Unit;
use crate::rules::kernel::FORWARDING;

/// A line of a file such as those in `sysctl.d`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub key: String,
    pub value: String,
    /// As `PATH:LINE`.
    pub place: String,
}

impl Setting {
    /// Those of one file that a diagnosis may name.
    pub fn read(path: &str, text: &str) -> Vec<Self> {
        let setting = |(index, line): (usize, &str)| {
            let (key, value) = line.trim().trim_start_matches('-').split_once('=')?;
            let key = key.trim().replace('/', ".");
            let matters = [FORWARDING, "forwarding", "rp_filter", "nf_conntrack_max"]
                .iter()
                .any(|end| key.ends_with(end));
            (matters && key.starts_with("net.")).then(|| Self {
                key,
                value: value.trim().to_owned(),
                place: format!("{path}:{}", index + 1),
            })
        };
        text.lines().enumerate().filter_map(setting).collect()
    }
}

/// The file that gives a setting this value, to end a sentence with.
pub(super) fn set_by(case: &Case, node: &str, ending: &str, value: &str) -> String {
    let all = case.subjects.get(node).map_or(&[][..], |host| &host.exam.sysctls);
    let wins = |it: &&Setting| all.iter().rfind(|other| other.key == it.key) == Some(*it);
    let found = all.iter().filter(wins).rfind(|it| it.key.ends_with(ending) && it.value == value);
    found.map(|it| format!("; {} sets {} to {value}", it.place, it.key)).unwrap_or_default()
}

pub(super) fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for host in case.members().filter(|host| host.node.has_kubelet()) {
        let name = host.name;
        let keys = [FORWARDING, "net.ipv4.conf.all.forwarding"];
        let last = host
            .exam
            .sysctls
            .iter()
            .rfind(|it| keys.contains(&it.key.as_str()))
            .filter(|it| it.value == "0");
        let is_off = host.found.facts.forwarding_off && host.found.is_enabled(Unit::KubeProxy);
        let finding = match is_off {
            true => host.error(
                Id::ForwardingOff,
                format!("{name} does not forward packets, so its pods are cut off"),
            ),
            false if last.is_some() => host.warning(
                Id::SysctlOverridden,
                format!("{name} stops forwarding packets when its sysctls are next loaded"),
            ),
            false => continue,
        };
        let finding = match last {
            Some(Setting { key, place, .. }) => finding
                .cause(format!("{place} sets {key} to 0, and is read after Ironkeel's own file"))
                .fix(format!(
                    "take that line out{}",
                    if is_off { format!(", and {APPLY}") } else { String::new() }
                )),
            None => finding
                .cause(format!("something set {FORWARDING} to 0, and no file does"))
                .fix(APPLY),
        };
        faults.add(finding).breaks(is_off.then_some(Part::PodNetwork(name)));
    }
}
