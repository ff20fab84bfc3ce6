//! Power through a program. No shell reads its arguments, and a password goes in its environment.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::boot::{Ipmi, Privilege};
use tokio::process::Command;

use super::PowerAction;

const LIMIT: Duration = Duration::from_secs(60);

pub struct Program {
    words: Vec<String>,
    /// The further arguments for on, off, status and netboot.
    orders: [&'static str; 4],
    variable: (&'static str, Secret),
    folder: PathBuf,
}

impl Program {
    pub fn ipmi(ipmi: &Ipmi, password: Secret) -> Self {
        let level = |it| if it == Privilege::Operator { "OPERATOR" } else { "ADMINISTRATOR" };
        let options = [
            ("-I", Some("lanplus".to_owned())),
            ("-H", Some(ipmi.host.clone())),
            ("-p", Some(ipmi.port.to_string())),
            ("-U", Some(ipmi.login.user.clone())),
            ("-C", ipmi.cipher_suite.map(|it| it.to_string())),
            ("-L", ipmi.privilege.map(|it| level(it).to_owned())),
        ];
        let mut words = vec!["ipmitool".to_owned(), "-E".to_owned()];
        words.extend(
            options
                .into_iter()
                .filter_map(|(flag, value)| Some([flag.to_owned(), value?]))
                .flatten(),
        );
        words.push("chassis".to_owned());
        let netboot = if ipmi.legacy_boot { "bootdev pxe" } else { "bootdev pxe options=efiboot" };
        Self {
            words,
            orders: ["power on", "power off", "power status", netboot],
            variable: ("IPMITOOL_PASSWORD", password),
            folder: ".".into(),
        }
    }

    pub fn own(node: &str, words: &[String], folder: &Path) -> Self {
        Self {
            words: words.to_vec(),
            orders: ["on", "off", "status", "netboot"],
            variable: ("IRONKEEL_NODE", Secret::new(node)),
            folder: folder.to_owned(),
        }
    }

    pub(super) async fn order(&self, order: PowerAction) -> Result<Option<bool>> {
        let (name, args) = self.words.split_first().context("the command is empty")?;
        let mut command =
            Command::new(if name.contains('/') { self.folder.join(name) } else { name.into() });
        command.args(args).args(self.orders[order as usize].split(' ')).current_dir(&self.folder);
        command
            .env(self.variable.0, self.variable.1.expose())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        let Ok(output) = tokio::time::timeout(LIMIT, command.output()).await else {
            bail!("{name} did not finish in {} s", LIMIT.as_secs());
        };
        let output = output.with_context(|| format!("cannot run {name}"))?;
        if !output.status.success() {
            bail!(
                "{name} failed ({}): {:.500}",
                output.status,
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        let printed = String::from_utf8_lossy(&output.stdout).to_lowercase();
        match printed.split_whitespace().last() {
            _ if order != PowerAction::Status => Ok(None),
            Some(word @ ("on" | "off")) => Ok(Some(word == "on")),
            _ => bail!("asked for the status, {name} did not end with the word `on` or `off`"),
        }
    }
}
