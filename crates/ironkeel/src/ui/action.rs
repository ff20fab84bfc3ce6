//! What the page may run, as the words of the ordinary commands.

use std::collections::BTreeSet;
use std::process::Stdio;

use clap::CommandFactory;
use serde::Deserialize;
use tokio::process::Command;

use super::file::ClusterFile;
use super::refusal;
use crate::cli::Cli;
use crate::failure::Outcome;
use crate::{files, project};

const PASSPHRASE: &str = "IRONKEEL_BACKUP_PASSPHRASE";
const SKIP_CHECK: &str = "skip-check";

#[derive(Clone, Deserialize)]
#[serde(tag = "action", rename_all = "lowercase")]
pub enum Action {
    Apply,
    Reboot {
        node: String,
    },
    /// With no script, it is the distribution's own upgrade.
    Patch {
        nodes: Vec<String>,
        script: Option<String>,
    },
    Renew,
    Rotate {
        what: String,
        pause: Option<String>,
    },
    Backup,
    /// `stored` is a location from `backup list`.
    Restore {
        stored: Option<String>,
        file: Option<String>,
        identity: Option<String>,
    },
    Shutdown,
    Start,
}

/// This executable, on the page's file.
pub fn ironkeel(file: &ClusterFile) -> Outcome<Command> {
    let mut command = Command::new(ironkeel_wire::system::own_path()?);
    // The terminal's Ctrl-C is passed on to a run, and must not come twice.
    command.arg("--config").arg(&file.path).process_group(0);
    command.stdin(Stdio::piped()).stdout(Stdio::piped());
    Ok(command)
}

impl Action {
    fn words(&self) -> &'static [&'static str] {
        match self {
            Self::Apply => &["apply"],
            Self::Reboot { .. } => &["node", "reboot"],
            Self::Patch { .. } => &["node", "patch"],
            Self::Renew => &["certs", "renew"],
            Self::Rotate { .. } => &["certs", "rotate"],
            Self::Backup => &["backup", "create"],
            Self::Restore { .. } => &["restore"],
            Self::Shutdown => &["shutdown"],
            Self::Start => &["start"],
        }
    }

    /// Those of its command that the page may set, which never skip the question.
    pub fn flags(&self) -> BTreeSet<String> {
        let cli = Cli::command();
        let command = self.words().iter().try_fold(&cli, |it, word| it.find_subcommand(word));
        let all = command.into_iter().flat_map(|it| it.get_arguments());
        let is_open = |it: &&str| it.starts_with("allow-") || ["prune", "reboot"].contains(it);
        let open = all.filter_map(|it| it.get_long()).filter(is_open);
        open.chain([SKIP_CHECK]).map(str::to_owned).collect()
    }

    /// A flag with a value is written as `NAME=VALUE`.
    pub fn command(
        &self,
        file: &ClusterFile,
        flags: &BTreeSet<String>,
        passphrase: Option<String>,
    ) -> Outcome<Command> {
        let (mut command, open) = (ironkeel(file)?, self.flags());
        command.arg("--relayed").args(self.words()).envs(passphrase.map(|it| (PASSPHRASE, it)));
        for flag in flags {
            if !open.contains(flag.split_once('=').map_or(flag.as_str(), |(name, _)| name)) {
                return Err(refusal(format!("`{}` has no `--{flag}`", self.words().join(" "))));
            }
            command.arg(format!("--{flag}"));
        }
        let path = |written: &str| project::beside(&file.folder(), written);
        match self {
            Self::Apply | Self::Renew | Self::Shutdown | Self::Start => &mut command,
            Self::Reboot { node } => command.args(["--", node]),
            // The script has taken the place after `--`.
            Self::Patch { nodes, .. } if nodes.iter().any(|it| it.starts_with('-')) => {
                return Err(refusal("no node's name begins with a dash"));
            }
            Self::Patch { nodes, script } => {
                command.args(nodes).args(script.iter().flat_map(|it| ["--", "sh", "-c", it]))
            }
            Self::Rotate { what, pause } => command
                .args(pause.iter().map(|it| format!("--pause-after={it}")))
                .args(["--", what]),
            Self::Backup => command.arg(path(&format!("backup-{}.tar.age", files::stamp()))),
            Self::Restore { stored, file, identity } => {
                if let Some(identity) = identity {
                    command.arg("--identity").arg(path(identity));
                }
                command.arg("--").args(file.as_deref().map(path).or(stored.clone().map(Into::into)))
            }
        };
        Ok(command)
    }
}
