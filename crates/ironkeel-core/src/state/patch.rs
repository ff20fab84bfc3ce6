//! How far `node patch` has come on a node. The node keeps it, so any operator can go on from there.

use serde::{Deserialize, Serialize};

use crate::base::digest;
use crate::base::text::date;
use crate::finding::{Finding, Id};

pub const FORMAT: u32 = 1;
/// After this long the same command is a new round of patching, with new packages to install.
const RESUMED_SECONDS: i64 = 24 * 3600;

/// What is to be done on each node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Patch {
    /// Empty for the distribution's own upgrade.
    pub command: Vec<String>,
    pub always_reboots: bool,
    /// How long the command may take.
    pub seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PatchProgress {
    pub format: u32,
    /// Of the [`Patch`].
    pub id: String,
    /// The boot in which the command ran.
    pub boot_id: String,
    pub started: i64,
    pub stage: PatchStage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PatchStage {
    /// With the last line that it printed.
    Running(String),
    Failed {
        why: String,
        log: Vec<String>,
    },
    Succeeded {
        reboots: bool,
    },
}

impl Patch {
    pub fn id(&self) -> String {
        digest::of(serde_json::json!([self.command, self.always_reboots]).to_string())
    }

    /// How far this patch has come on a node that has `progress`.
    pub fn stage<'p>(
        &self,
        progress: Option<&'p PatchProgress>,
        now: i64,
    ) -> Option<&'p PatchStage> {
        let is_own = |it: &&PatchProgress| it.id == self.id() && now - it.started < RESUMED_SECONDS;
        progress.filter(is_own).map(|it| &it.stage)
    }
}

impl PatchProgress {
    /// What a run that was killed could not say of the node `name`, which is now in the boot `boot_id`.
    pub fn unfinished(&self, name: &str, boot_id: &str) -> Option<Finding> {
        let cause = match &self.stage {
            PatchStage::Failed { why, .. } => why,
            PatchStage::Succeeded { reboots: true } if self.boot_id == boot_id => {
                "it still has to reboot"
            }
            _ => return None,
        };
        let message = format!("the patch of {name} from {} is not through", date(self.started));
        let fix = "run that `ironkeel node patch` again, or another in its place";
        Some(Finding::warning(Id::PatchFailed, message).on(name).cause(cause).fix(fix))
    }
}

/// The command with which a system that has the program `has` installs its updates, asking nothing.
pub fn distribution_upgrade(has: impl Fn(&str) -> bool) -> Option<&'static [&'static str]> {
    const APT: &str = "apt-get -o APT::Update::Error-Mode=any update && DEBIAN_FRONTEND=noninteractive apt-get -y \
        -o DPkg::Lock::Timeout=600 -o Dpkg::Options::=--force-confdef -o Dpkg::Options::=--force-confold \
        --with-new-pkgs upgrade";
    // Images come first, since such a system may have a package manager that cannot change it.
    let known: [(&str, &'static [&str]); 6] = [
        ("rpm-ostree", &["rpm-ostree", "upgrade", "--bypass-driver"]),
        (
            "update_engine_client",
            &[
                "sh",
                "-c",
                "update_engine_client -update || update_engine_client -status | grep -E 'IDLE|NEED_REBOOT'",
            ],
        ),
        ("transactional-update", &["transactional-update", "--non-interactive"]),
        ("apt-get", &["sh", "-c", APT]),
        ("dnf", &["dnf", "-y", "upgrade", "--refresh"]),
        // 102 and 103 ask for a reboot and for a second run.
        (
            "zypper",
            &[
                "sh",
                "-c",
                "zypper -n update; s=$?; [ $s = 103 ] && { zypper -n update; s=$?; }; [ $s = 102 ] || exit $s",
            ],
        ),
    ];
    known.into_iter().find(|(program, _)| has(program)).map(|(_, command)| command)
}
