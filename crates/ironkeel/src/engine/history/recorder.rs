//! Writes this run into the history: at its first change, as it goes, and at its end.

use std::cell::{Cell, LazyCell};
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::future::join_all;
use ironkeel_core::base::yaml;
use ironkeel_core::finding::{Finding, Severity};
use ironkeel_core::state::history::{
    self, Details, FileVersion, Outcome as RunOutcome, Run, StoredRun,
};
use ironkeel_wire::protocol::request;
use ironkeel_wire::system::{held, now};

use super::History;
use crate::failure::{Outcome, USAGE};
use crate::output::Output;
use crate::project::{OPERATOR, Project};
use crate::remote::fleet::{LOCKED, Links};
use crate::run_log::{self, transcript};

/// A run that is killed loses at most this much of its log.
const EVERY: Duration = Duration::from_secs(5);
/// A controller that hangs must not keep the command from ending.
const PATIENCE: Duration = Duration::from_secs(20);

pub struct Recorder<'a> {
    project: &'a Project,
    output: &'a Output,
    run: Run,
    file: LazyCell<FileVersion, Box<dyn FnOnce() -> FileVersion + 'a>>,
    /// Read under the lock while the run goes on, to spare an idle one a round trip at its end.
    listed: Cell<Option<History>>,
}

fn locked() -> Links {
    LOCKED.with(|links| held(links).clone())
}

impl<'a> Recorder<'a> {
    pub fn new(project: &'a Project, output: &'a Output, command: &str) -> Self {
        let salt = std::process::id().to_string();
        let run = Run::begun(command, &OPERATOR.user, &OPERATOR.host, now(), &salt);
        let file = LazyCell::new(Box::new(|| project.version()) as _);
        Self { project, output, run, file, listed: Cell::default() }
    }

    /// Nothing is written unless `command` takes the lock.
    pub async fn follow(&self, command: impl Future<Output = Outcome>) -> Outcome {
        let follow = async {
            let outcome = tokio::select! {
                outcome = command => outcome,
                never = self.keep_current() => match never {},
            };
            self.end(&outcome).await;
            outcome
        };
        LOCKED.scope(Mutex::default(), follow).await
    }

    async fn keep_current(&self) -> std::convert::Infallible {
        let list = async {
            transcript::until_no_steps().await;
            self.listed.set(Some(History::on(locked()).await));
            std::future::pending().await
        };
        tokio::select! {
            () = transcript::first_change() => self.listed.set(None),
            never = list => return never,
        }
        let mut sent = None;
        loop {
            let (run, links) = (self.stored(None), locked());
            if sent.replace(run.run.bytes) != Some(run.run.bytes) {
                let write =
                    || request::WriteRuns(self.project.cluster.name.clone(), vec![run.clone()]);
                // The last write says what fails.
                join_all(links.values().map(|link| link.call(write()))).await;
            }
            drop(links);
            tokio::time::sleep(EVERY.max(Duration::from_micros(100 * run.run.bytes))).await;
        }
    }

    /// A command that ends by switching the controllers off calls this before it does.
    pub async fn end(&self, outcome: &Outcome) {
        let (links, stored) = (locked(), LazyCell::new(|| self.stored(Some(outcome))));
        let was_declined =
            outcome.as_ref().is_err_and(|it| it.findings.is_empty() || it.status == USAGE);
        if links.is_empty() || (was_declined && !stored.run.changed) {
            return;
        }
        let write = async {
            let history = match self.listed.take().filter(|_| !stored.run.changed) {
                Some(history) => history,
                None => History::on(links).await,
            };
            // An `apply` every few minutes that finds nothing to do must not push out those that did.
            let is_idle = outcome.is_ok()
                && !stored.run.changed
                && stored.run.applied().is_some()
                && history::last_applied(&history.runs).and_then(Run::applied)
                    == stored.run.applied();
            let new = if is_idle { &[] } else { std::slice::from_ref(&*stored) };
            history.share(&self.project.cluster.name, new).await
        };
        self.output.findings(&tokio::time::timeout(PATIENCE, write).await.unwrap_or_default());
    }

    fn stored(&self, outcome: Option<&Outcome>) -> StoredRun {
        let mut so_far = transcript::get();
        let failure = outcome.and_then(|it| it.as_ref().err());
        let findings = failure.map_or(&[][..], |it| &it.findings);
        let last_words = findings.iter().map(|it| format!("{it:#}"));
        let last_words =
            last_words.chain(failure.and_then(|it| it.closing.as_ref()).map(ToString::to_string));
        so_far.log.extend(last_words.map(|text| run_log::redacted(&text) + "\n"));
        let error = findings.iter().find(|it| it.severity == Severity::Error);
        let result = match outcome {
            None => RunOutcome::Unfinished,
            Some(Ok(status)) if *status == ExitCode::SUCCESS => RunOutcome::Succeeded,
            Some(_) => RunOutcome::Failed,
        };
        let applied =
            so_far.applies_file && (so_far.has_changed || result == RunOutcome::Succeeded);
        let run = Run {
            ended: outcome.map(|_| now()),
            outcome: result,
            summary: error.map_or(so_far.subject, |it: &Finding| run_log::redacted(&it.message)),
            changed: so_far.has_changed,
            file: Some(FileVersion { applied, ..self.file.clone() }),
            ..self.run.clone()
        };
        let config = yaml::to_string(&self.project.redacted_config().0);
        StoredRun::new(run, Details { config, plan: so_far.plan, log: so_far.log })
    }
}
