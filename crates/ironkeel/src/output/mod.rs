//! Everything that reaches the terminal: data on standard output, all else on standard error.

mod board;
pub mod plan;
mod progress;
mod round_log;
pub mod status;
mod stopwatch;
pub mod table;

use std::io::{IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use ironkeel_core::finding::{Finding, Id};
use serde::Serialize;
use serde_json::json;

use crate::cli::{Consent, Format};
use crate::failure::{FAILED, Failure, Outcome};
use crate::files::inert;
use crate::run_log::transcript;
pub use progress::Progress;
pub use stopwatch::Stopwatch;

#[derive(Clone, Copy)]
pub struct Output {
    format: Format,
    /// The web page reads it, so all is events on standard output, questions too.
    pub is_relayed: bool,
    /// The run log goes to standard error too.
    pub is_verbose: bool,
    /// When the command began, if its timings are wanted.
    pub timed_from: Option<Instant>,
}

impl Output {
    pub fn new(format: Format) -> Self {
        Self { format, is_relayed: false, is_verbose: false, timed_from: None }
    }

    pub fn relayed() -> Self {
        Self { is_relayed: true, ..Self::new(Format::Json) }
    }

    pub fn can_ask(&self) -> bool {
        self.is_relayed || std::io::stdin().is_terminal()
    }

    pub fn verbose(self, is_verbose: bool) -> Self {
        Self { is_verbose, ..self }
    }

    pub fn timed(self, timings: bool) -> Self {
        Self { timed_from: timings.then(Instant::now), ..self }
    }

    pub fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    /// A reader that has gone away, as `head` does, is no reason to stop a change halfway.
    pub fn data(&self, text: &str) {
        let _ = writeln!(std::io::stdout(), "{}", inert(text));
    }

    /// A line of a stream, which ends with its reader, as that of `tail -f` does.
    pub fn line(&self, text: &str) {
        if writeln!(std::io::stdout(), "{}", inert(text)).is_err() {
            std::process::exit(FAILED.into());
        }
    }

    pub fn note(&self, text: &str) {
        if self.is_relayed {
            return self.json_line(&json!({"event": "note", "text": text}));
        }
        let _ = writeln!(std::io::stderr(), "{}", inert(text));
    }

    pub fn json(&self, value: &impl Serialize) {
        if self.is_relayed {
            return self.json_line(value);
        }
        self.data(&serde_json::to_string_pretty(value).unwrap_or_default());
    }

    pub fn json_line(&self, value: &impl Serialize) {
        self.data(&serde_json::to_string(value).unwrap_or_default());
    }

    /// Prints `value` as JSON, or else the text.
    pub fn result(&self, value: &impl Serialize, text: impl FnOnce() -> String) {
        if self.is_relayed {
            self.note(&text())
        } else if self.is_json() {
            self.json(value)
        } else {
            self.data(text().trim_end())
        }
    }

    /// Says why the command failed, and gives its exit status.
    pub fn failure(&self, failure: Failure, log: Option<&anyhow::Result<PathBuf>>) -> ExitCode {
        self.findings(&failure.findings);
        let log = log.filter(|_| failure.status == FAILED && !failure.findings.is_empty());
        match log {
            Some(Ok(path)) => self.note(&format!("The log of this run is {}", path.display())),
            Some(Err(error)) => self.note(&format!("This run has no log: {error}")),
            None => {}
        }
        if let Some(closing) = &failure.closing {
            tracing::info!("{closing}");
            self.note(&closing.to_string());
        }
        if self.is_json() && !failure.findings.is_empty() {
            let log = log.and_then(|log| Some(log.as_ref().ok()?.display().to_string()));
            self.json_line(&json!({"event": "failed", "findings": failure.findings, "log": log}));
        }
        ExitCode::from(failure.status)
    }

    pub fn findings(&self, findings: &[Finding]) {
        for finding in findings {
            tracing::warn!("{finding:#}");
            if self.is_relayed {
                self.json_line(&json!({"event": "finding", "finding": finding}));
            } else {
                self.note(&finding.to_string());
            }
        }
    }

    /// Succeeds if the user answers yes, or gave `--yes`.
    pub async fn confirm(&self, consent: Consent, question: &str) -> Outcome<()> {
        self.ask(consent, question, " [y/N]", &["y", "yes"]).await.map(|()| transcript::changes())
    }

    /// Succeeds if the user types `name`, or gave `--yes`.
    pub async fn confirm_by_name(
        &self,
        consent: Consent,
        question: &str,
        name: &str,
    ) -> Outcome<()> {
        self.ask(consent, question, "", &[name]).await.map(|()| transcript::changes())
    }

    async fn ask(
        &self,
        consent: Consent,
        question: &str,
        choices: &str,
        answers: &[&str],
    ) -> Outcome<()> {
        if consent.yes {
            return Ok(());
        }
        if !self.can_ask() {
            let finding = Finding::error(Id::NotConfirmed, "there is no terminal on which to ask")
                .fix("pass --yes");
            return Err(Failure::usage(finding).unchanged());
        }
        let name = if let [name] = answers { Some(name) } else { None };
        if self.is_relayed {
            self.json_line(&json!({"event": "question", "text": question, "name": name}));
        } else {
            let _ = write!(std::io::stderr(), "{question}{choices} ");
        }
        let typed = tokio::task::spawn_blocking(|| std::io::stdin().lines().next()).await;
        let typed = typed.ok().flatten().and_then(Result::ok).unwrap_or_default();
        if answers.iter().any(|answer| typed.trim().eq_ignore_ascii_case(answer)) {
            return Ok(());
        }
        if let Some(wanted) = name.filter(|_| !self.is_relayed) {
            self.note(&format!("That is not `{wanted}`."));
        }
        Err(Failure::from(Vec::new()).unchanged())
    }
}
