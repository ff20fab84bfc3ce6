//! Who runs this command, and with which commit of the cluster's file.

use std::fmt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::LazyLock;

pub struct Operator {
    pub user: String,
    pub host: String,
}

/// A pipeline can name the person behind it in `IRONKEEL_USER`.
pub static OPERATOR: LazyLock<Operator> = LazyLock::new(|| {
    let uid = nix::unistd::getuid();
    let named = ["IRONKEEL_USER", "SUDO_USER"]
        .iter()
        .find_map(|it| std::env::var(it).ok().filter(|it| !it.is_empty()));
    let user = named
        .or_else(|| Some(nix::unistd::User::from_uid(uid).ok()??.name))
        .unwrap_or(format!("uid-{uid}"));
    let host = nix::unistd::gethostname().unwrap_or_default();
    // Each is one word in a handshake.
    let word = |text: &str| text.replace(|it: char| it.is_whitespace() || it.is_control(), "-");
    Operator { user: word(&user), host: word(&host.to_string_lossy()) }
});

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.user, self.host)
    }
}

/// If `file` is in a git repository: the commit, and whether that file or a tracked one differs from it.
pub fn commit(file: &Path) -> Option<(String, bool)> {
    let git = |args: &[&str]| {
        let mut command = Command::new("git");
        command
            .args(["--no-optional-locks", "--literal-pathspecs"])
            .args(args)
            .current_dir(file.parent()?);
        let output = command.stdin(Stdio::null()).output().ok().filter(|it| it.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    let commit = git(&["rev-parse", "--verify", "HEAD"])?;
    let is_tracked =
        git(&["ls-files", "--error-unmatch", "--", file.file_name()?.to_str()?]).is_some();
    Some((
        commit,
        !is_tracked || !git(&["status", "--porcelain", "--untracked-files=no"])?.is_empty(),
    ))
}
