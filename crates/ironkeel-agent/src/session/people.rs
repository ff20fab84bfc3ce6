//! Runs a person's own command, for `exec` and `logs`, and hands on what it prints.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::ExitStatus;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ironkeel_core::base::text::list;
use ironkeel_core::model::unit::Unit;
use ironkeel_wire::protocol::Printed;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::sync::{Mutex, mpsc};

use crate::os::{process, shutdown, systemd};

/// A longer line goes in pieces.
const LINE_BYTES: u64 = 65_536;
const LINES_AT_ONCE: usize = 1024;
const SILENCE: Duration = Duration::from_secs(1);
/// Without `--since`.
const LAST_LINES: &str = "--lines=200";

/// The command of one connection.
#[derive(Default)]
pub struct Running(Mutex<Option<mpsc::Receiver<Printed>>>);

impl Running {
    pub async fn start(&self, words: &[String]) -> Result<()> {
        let mut command = process::as_root_login(words);
        command.process_group(0);
        let mut child = tokio::process::Command::from(command).spawn().context("cannot run sh")?;
        let (stdout, stderr) =
            child.stdout.take().zip(child.stderr.take()).context("it has no pipes")?;
        let (sender, lines) = mpsc::channel(LINES_AT_ONCE);
        shutdown::take_along(child.id());
        tokio::spawn(async move {
            let status = OnceLock::new();
            tokio::join!(
                async { status.set(child.wait().await.ok()).ok() },
                pass(stdout, Printed::Stdout, &sender, &status),
                pass(stderr, Printed::Stderr, &sender, &status)
            );
            let status = status.into_inner().flatten();
            shutdown::take_along(None);
            let code = status.and_then(|it| it.code().or(it.signal().map(|signal| 128 + signal)));
            let _ = sender.send(Printed::Exited(code.unwrap_or(255))).await;
        });
        *self.0.lock().await = Some(lines);
        Ok(())
    }

    pub async fn start_log(&self, unit: &str, follow: bool, since: Option<String>) -> Result<()> {
        let filter = format!("--unit={unit}");
        // A unit that is gone may have left a log, and a misspelt one has neither.
        let state =
            systemd::systemctl(&["show", "--property=LoadState", "--value", "--", unit]).await?;
        if state.trim() == "not-found" {
            let has_log = !process::run("journalctl", &[&filter, "--quiet", "--lines=1"], 30)
                .await?
                .is_empty();
            let own = systemd::show().await?;
            ensure!(
                has_log,
                "it has no unit {unit}; Ironkeel's there are {}",
                list(own.keys().copied().map(Unit::name))
            );
        }
        let mut words =
            ["journalctl", &filter, "--quiet", "--all", "--output=short-iso", "--no-hostname"]
                .map(str::to_owned)
                .to_vec();
        words.extend(since.map_or(vec![LAST_LINES.to_owned()], |it| {
            vec![format!("--since={it}"), "--no-tail".to_owned()]
        }));
        words.extend(follow.then(|| "--follow".to_owned()));
        self.start(&words).await
    }

    pub async fn read(&self) -> Result<Vec<Printed>> {
        let (mut command, mut printed) = (self.0.lock().await, Vec::new());
        let next = command
            .as_mut()
            .context("no command was started")?
            .recv_many(&mut printed, LINES_AT_ONCE);
        let _ = tokio::time::timeout(Duration::from_secs(30), next).await;
        Ok(printed)
    }
}

/// What the command has left in the background may hold the pipe open, so silence after its exit is the end too.
async fn pass(
    pipe: impl AsyncRead + Unpin,
    wrap: fn(String) -> Printed,
    sender: &mpsc::Sender<Printed>,
    exit: &OnceLock<Option<ExitStatus>>,
) {
    let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
    loop {
        let (had_exited, mut piece) = (exit.get().is_some(), (&mut pipe).take(LINE_BYTES));
        let read = tokio::time::timeout(SILENCE, piece.read_until(b'\n', &mut line)).await;
        if read.is_err() && !had_exited {
            continue;
        }
        let text = String::from_utf8_lossy(&line).trim_end_matches(['\n', '\r']).to_owned();
        if line.is_empty() || sender.send(wrap(text)).await.is_err() {
            return;
        }
        line.clear();
    }
}
