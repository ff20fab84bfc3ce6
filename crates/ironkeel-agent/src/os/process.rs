//! Runs the node's own programs, with no shell and always with a deadline.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use ironkeel_wire::https::TimedOut;
use tokio::process::Command;

/// Where units look for programs. A login's own PATH may lack the `sbin` folders.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

pub fn find(program: &str) -> Option<PathBuf> {
    let executable =
        |path: &PathBuf| path.metadata().is_ok_and(|meta| meta.permissions().mode() & 0o111 != 0);
    PATH.split(':').map(|dir| Path::new(dir).join(program)).find(executable)
}

pub fn exists(pid: &str) -> bool {
    Path::new("/proc").join(pid).exists()
}

/// Whether `name` is `prefix` and the id of a process that has ended, such as an agent that was killed.
pub fn is_orphaned(name: &str, prefix: &str) -> bool {
    name.strip_prefix(prefix).is_some_and(|pid| !exists(pid))
}

pub fn command(program: &str, args: &[&str]) -> std::process::Command {
    let mut command = std::process::Command::new(program);
    // Standard input and output are the operator's channel, and must not be inherited.
    command
        .args(args)
        .env_clear()
        .env("PATH", PATH)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    command
}

/// A person's command, with the settings of root's login shell. Its words reach the program as they are.
pub fn as_root_login(words: &[String]) -> std::process::Command {
    let script = format!(
        "if [ -r {0} ]; then . {0}; fi; exec \"$@\"",
        ironkeel_core::model::layout::PROFILE
    );
    let mut command = command("sh", &["-c", &script, "sh"]);
    command.args(words).env("HOME", "/root").current_dir("/");
    command
}

/// Returns what it printed.
pub async fn run(program: &str, args: &[&str], seconds: u64) -> Result<String> {
    finish(command(program, args), seconds).await
}

pub async fn finish(command: std::process::Command, seconds: u64) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = Command::from(command).kill_on_drop(true).output();
    let started = Instant::now();
    let output = tokio::time::timeout(Duration::from_secs(seconds), output).await;
    tracing::debug!("ran {program}, in {} ms", started.elapsed().as_millis());
    match output {
        Ok(output) => checked(&program, output),
        Err(_) => Err(TimedOut(format!("{program} did not finish in {seconds} s")).into()),
    }
}

pub fn checked(program: &str, output: std::io::Result<Output>) -> Result<String> {
    let output = output.with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let name = program.rsplit('/').next().unwrap_or(program);
        bail!(
            "{name} failed ({}): {}",
            output.status,
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
