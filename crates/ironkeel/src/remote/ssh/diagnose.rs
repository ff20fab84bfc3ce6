//! Turns what `ssh` or `sudo` printed into a cause and a fix.

use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::model::Ssh;

/// Signs in standard error, each with its id and fix. The first that is found counts.
const KNOWN: &[(&[&str], Id, &str)] = &[
    (
        &["Host key for", "host key is known", "Host key verification failed"],
        Id::SshHostKey,
        "log in once with `ssh HOST`, to check and accept its key and those of its jump hosts",
    ),
    (
        &["Can't open user config file", "Bad configuration option", "Bad owner or permissions"],
        Id::SshConfig,
        "correct `ssh.configFile`, or that file",
    ),
    (
        &["Identity file", "bad permissions", "invalid format", "error in libcrypto"],
        Id::SshKey,
        "correct `ssh.key`: it must be a private key that only you can read",
    ),
    (
        &["Permission denied (", "Too many authentication failures"],
        Id::SshDenied,
        "check `ssh.user`, and load the key with `ssh-add` or name it in `ssh.key`; a key with a passphrase must be in the agent",
    ),
    (
        &["Could not resolve hostname"],
        Id::SshUnresolved,
        "correct `ssh.host`, or the alias in your SSH config",
    ),
    (&[REFUSED], Id::Unreachable, "start sshd on the host, or correct `ssh.port`"),
    (
        &["timed out", "open failed", "No route to host", "is unreachable", "connect to host"],
        Id::Unreachable,
        "check that the host is on, its `address`, and the network and firewalls between you and it",
    ),
    (
        &["incorrect authentication attempt", "incorrect password attempt"],
        Id::SudoPassword,
        "correct `ssh.sudoPassword`",
    ),
    (
        &["must have a tty"],
        Id::SudoDenied,
        "put `Defaults:USER !requiretty` in /etc/sudoers.d/ironkeel",
    ),
    (
        &["not in the sudoers", "not allowed to", "may not run sudo", "I'm afraid I can't do that"],
        Id::SudoDenied,
        SUDOERS,
    ),
];

const REFUSED: &str = "Connection refused";
const DROPPED: &str = "_exchange_identification";

pub const SUDOERS: &str =
    "use root, or put `USER ALL=(ALL) NOPASSWD: ALL` in /etc/sudoers.d/ironkeel";

/// Whether the host itself turned the connection down, which shows that a system runs there.
pub fn is_refusal(stderr: &str) -> bool {
    stderr.contains(REFUSED)
}

pub fn explain(node: &str, ssh: &Ssh, stderr: &str) -> Finding {
    let line_with = |sign: &str| stderr.lines().find(|line| line.contains(sign));
    let known = KNOWN.iter().find_map(|(signs, id, fix)| {
        Some((signs.iter().find_map(|sign| line_with(sign))?, *id, *fix))
    });
    let last = stderr
        .lines()
        .rfind(|line| !line.trim().is_empty())
        .unwrap_or("the connection closed with no message");
    let overload = || {
        Some((
            line_with(DROPPED)?,
            Id::SshOverloaded,
            "raise `MaxStartups` on the host or its jump host, and see whether either bans your address",
        ))
    };
    let (cause, id, fix) =
        known.or_else(overload).unwrap_or((last, Id::Unreachable, "see what `ssh -v HOST` says"));
    let problem = match id {
        Id::SudoDenied | Id::SudoPassword => "become root on",
        Id::Unreachable | Id::SshUnresolved => "reach",
        _ => "log in to",
    };
    Finding::error(id, format!("cannot {problem} {node} at {}", ssh.host))
        .on(node)
        .cause(cause.trim().trim_start_matches("error: "))
        .fix(fill(fix, ssh))
}

/// For a host whose key has changed: the fingerprint on record beside the one that it showed.
pub async fn with_fingerprints(finding: Finding, stderr: &str) -> Finding {
    let after =
        |sign: &str| stderr.split_once(sign).and_then(|(_, rest)| rest.trim_start().lines().next());
    let place =
        after("Offending ").and_then(|rest| rest.split_once(" key in ")?.1.rsplit_once(':'));
    let name = after("Host key for ").and_then(|rest| rest.split(' ').next());
    let Some((((file, _), name), shown)) = place.zip(name).zip(after("sent by the remote host is"))
    else {
        return finding;
    };
    let listed = tokio::process::Command::new("ssh-keygen")
        .args(["-l", "-F", name, "-f", file])
        .output()
        .await;
    let listed = listed
        .map(|output| String::from_utf8_lossy(&output.stdout).into_owned())
        .unwrap_or_default();
    let known = ironkeel_core::base::text::list(
        listed.split_whitespace().filter(|word| word.starts_with("SHA256:")),
    );
    let shown = shown.trim_end_matches('.');
    let condition = "if it was reinstalled, and `ssh-keygen -lf` on its console agrees";
    finding
        .cause(format!("the key of {name} has changed\nit showed {shown}\non record {known}"))
        .fix(format!("{condition}, run:\n  ssh-keygen -f '{file}' -R '{name}'"))
}

pub fn fill(fix: &str, ssh: &Ssh) -> String {
    fix.replace("HOST", &ssh.host).replace("USER", ssh.user.as_deref().unwrap_or("USER"))
}

/// A busy sshd or jump host drops connections before they authenticate, and takes them later.
pub fn is_overload(stderr: &str) -> bool {
    stderr.contains(DROPPED)
        && !KNOWN.iter().flat_map(|(signs, ..)| *signs).any(|sign| stderr.contains(sign))
}

#[test]
fn the_cause_is_found_wherever_it_stands() {
    let ssh = Ssh { host: "203.0.113.11".into(), ..Ssh::default() };
    let behind_jump = "channel 0: open failed: connect failed: No route to host\nkex_exchange_identification: Connection closed\n";
    assert_eq!(
        explain("cp1", &ssh, behind_jump).cause.unwrap(),
        "channel 0: open failed: connect failed: No route to host"
    );
    assert!(!is_overload(behind_jump));
    assert!(is_overload("kex_exchange_identification: read: Connection reset by peer\n"));
    let changed = explain(
        "cp1",
        &ssh,
        "Host key for 203.0.113.11 has changed\nHost key verification failed.\n",
    );
    assert_eq!(changed.id, Id::SshHostKey);
}
