//! Runs `nft` and `iptables`.

use std::io::ErrorKind;
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(15);

/// What a program prints, or nothing if it is not installed or does not find what was asked for.
pub async fn query(program: &str, arguments: &[&str]) -> Result<Option<String>> {
    let output = run(Command::new(program).args(arguments), "").await?;
    let output = output.filter(|output| output.status.success());
    Ok(output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()))
}

pub async fn change(program: &str, arguments: &[&str], input: &str) -> Result<()> {
    let output = run(Command::new(program).args(arguments), input).await?;
    let output = output.with_context(|| format!("{program} is not installed"))?;
    if !output.status.success() {
        let words = String::from_utf8_lossy(&output.stderr);
        // The second line is the rule, which can hold a large set.
        let lines = words.lines().take(2).map(|line| String::from_iter(line.chars().take(200)));
        bail!("{program} failed: {}", Vec::from_iter(lines).join(" "));
    }
    Ok(())
}

pub async fn nft(script: &str) -> Result<()> {
    change("nft", &["-f", "-"], script).await
}

/// `None` if the program is not installed.
pub async fn run(command: &mut Command, input: &str) -> Result<Option<Output>> {
    let program = command.as_std().get_program().display().to_string();
    command.kill_on_drop(true).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        child => child.with_context(|| format!("cannot start {program}"))?,
    };
    let finish = async {
        if let Some(mut stdin) = child.stdin.take() {
            // A program that exits without reading says why in its status and its output.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(TIMEOUT, finish).await;
    Ok(Some(output.with_context(|| format!("{program} did not finish in time"))??))
}
