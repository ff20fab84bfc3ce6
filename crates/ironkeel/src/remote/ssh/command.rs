//! The `ssh` command line for a node. What the file leaves open, the user's own config decides.

use std::ffi::OsString;
use std::process::Stdio;

use ironkeel_core::model::Ssh;
use tokio::process::Command;

use crate::project::Project;

/// Several times faster than the default on any processor with AES instructions.
const FAST_CIPHER: &str = "aes128-gcm@openssh.com";

/// The arguments with which a person would reach the node, ending in the host.
pub fn arguments(project: &Project, ssh: &Ssh) -> Vec<OsString> {
    let path = |written: &Option<String>| {
        written.as_ref().map(|written| project.path(written).into_os_string())
    };
    let options = [
        ("-F", path(&ssh.config_file)),
        ("-i", project.login.ssh_key.clone().map(Into::into).or(path(&ssh.key))),
        ("-l", project.login.ssh_user.clone().or(ssh.user.clone()).map(Into::into)),
        ("-p", ssh.port.map(|port| port.to_string().into())),
        ("-J", Some(ssh.jump.join(",")).filter(|jump| !jump.is_empty()).map(Into::into)),
    ];
    let given = options.into_iter().filter_map(|(flag, value)| Some([flag.into(), value?]));
    given.flatten().chain([ssh.host.clone().into()]).collect()
}

/// What the user's config amounts to. If this fails, so will a session, with the reason.
pub async fn effective(arguments: &[OsString]) -> String {
    let output = Command::new("ssh").arg("-G").args(arguments).stdin(Stdio::null()).output().await;
    output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default()
}

pub fn setting<'a>(effective: &'a str, name: &str) -> Option<&'a str> {
    effective.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))
}

/// Runs `sh` on the node, which every login shell can do.
pub async fn session(arguments: &[OsString]) -> Command {
    let effective = effective(arguments).await;
    let mut command = Command::new("ssh");
    for option in options(&effective) {
        command.arg("-o").arg(option);
    }
    // A jump host's ssh gets none of these options. This way its questions fail instead of hanging.
    command.env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force");
    // Ctrl-C must reach Ironkeel alone, which still needs its connections to stop safely.
    command.process_group(0);
    command.arg("-T").args(arguments).arg("sh");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

/// Given what `ssh -G` says that the user's config amounts to.
fn options(effective: &str) -> Vec<String> {
    let setting = |name: &str| setting(effective, name);
    // Many connections open at once, so none may prompt, forward ports or run another command.
    let mut options =
        ["BatchMode=yes", "ClearAllForwardings=yes", "RemoteCommand=none", "ForwardAgent=no"]
            .map(str::to_owned)
            .to_vec();
    if setting("connecttimeout").is_none_or(|value| value == "none") {
        options.push("ConnectTimeout=8".to_owned());
    }
    // Nobody can be asked, so a new host is trusted on first use. A changed key is still refused.
    if setting("stricthostkeychecking") == Some("ask") {
        options.push("StrictHostKeyChecking=accept-new".to_owned());
    }
    if let Some(ciphers) =
        setting("ciphers").filter(|ciphers| ciphers.split(',').any(|cipher| cipher == FAST_CIPHER))
    {
        let others = ciphers.split(',').filter(|cipher| *cipher != FAST_CIPHER);
        options.push(format!(
            "Ciphers={}",
            std::iter::once(FAST_CIPHER).chain(others).collect::<Vec<_>>().join(",")
        ));
    }
    options
}

#[test]
fn the_users_own_choices_stand() {
    let strict = options("connecttimeout 30\nstricthostkeychecking true\nciphers aes256-ctr\n");
    assert_eq!(strict.len(), 4);
    let stock = options(
        "connecttimeout none\nstricthostkeychecking ask\nciphers aes256-ctr,aes128-gcm@openssh.com\n",
    );
    assert_eq!(
        stock[4..],
        [
            "ConnectTimeout=8",
            "StrictHostKeyChecking=accept-new",
            "Ciphers=aes128-gcm@openssh.com,aes256-ctr"
        ]
    );
}
