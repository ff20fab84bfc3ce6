//! The history of runs, which every controller keeps, and which of them it keeps.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::base::digest;
use crate::base::text::date;
use crate::finding::{Finding, Id};

pub const FORMAT: u32 = 1;
/// The user of what the node services do unattended.
pub const UNATTENDED: &str = "ironkeel-node";

/// Counted for each command, so that hourly backups do not push out the last `apply`.
const RUNS_PER_COMMAND: usize = 100;
const MOST_BYTES: u64 = 8_000_000;
/// Of each of a run's texts.
const TEXT_BYTES: usize = 500_000;

/// What the list shows of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Run {
    pub id: String,
    pub command: String,
    pub user: String,
    pub host: String,
    /// Unix seconds, by the clock of `host`.
    pub started: i64,
    pub ended: Option<i64>,
    pub outcome: Outcome,
    /// In a line: what it was about, or why it failed.
    pub summary: String,
    /// It got past its checks and its question.
    pub changed: bool,
    pub file: Option<FileVersion>,
    /// When the kubeconfig that it issued expires.
    pub expires: Option<i64>,
    /// The size of its [`Details`].
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    /// It is under way, or was killed.
    #[default]
    Unfinished,
    Succeeded,
    Failed,
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Unfinished => "unfinished",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
        })
    }
}

/// Which `cluster.yaml` a run had.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileVersion {
    /// As `sha256sum` prints it.
    pub digest: String,
    /// The digest of its values with those that it includes, less how each operator logs in.
    pub settings: String,
    pub commit: Option<String>,
    /// It differed from that commit.
    pub modified: bool,
    /// The run made the cluster follow it, at least in part.
    pub applied: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Details {
    /// The file's values, as YAML without secrets.
    pub config: String,
    /// The steps, with their diffs.
    pub plan: String,
    pub log: String,
}

/// A run as it is stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredRun {
    pub format: u32,
    pub run: Run,
    pub details: Details,
}

impl Run {
    /// `salt` sets it apart from others of the same second.
    pub fn begun(command: &str, user: &str, host: &str, now: i64, salt: &str) -> Self {
        Self {
            id: digest::of(format!("{command} {user} {host} {now} {salt}"))[..10].to_owned(),
            command: command.to_owned(),
            user: user.to_owned(),
            host: host.to_owned(),
            started: now,
            ..Self::default()
        }
    }

    /// Of two copies of a run, the one with more of this is the later.
    pub fn progress(&self) -> (Option<i64>, u64) {
        (self.ended, self.bytes)
    }

    /// As in "`apply` by ana on laptop at TIME (run ID)".
    pub fn title(&self) -> String {
        let Self { command, user, host, id, .. } = self;
        format!("`{command}` by {user} on {host} at {} (run {id})", date(self.started))
    }

    pub fn applied(&self) -> Option<&str> {
        self.file.as_ref().filter(|it| it.applied).map(|it| it.settings.as_str())
    }
}

impl StoredRun {
    pub fn new(run: Run, details: Details) -> Self {
        let [config, plan, log] = [details.config, details.plan, details.log].map(abridged);
        let bytes = (config.len() + plan.len() + log.len()) as u64;
        Self { format: FORMAT, run: Run { bytes, ..run }, details: Details { config, plan, log } }
    }
}

/// Its start and its end, if it is too long.
fn abridged(text: String) -> String {
    if text.len() <= TEXT_BYTES {
        return text;
    }
    let (start, end) = (
        text.floor_char_boundary(TEXT_BYTES / 2),
        text.ceil_char_boundary(text.len() - TEXT_BYTES / 2),
    );
    format!("{}\n[{} bytes are left out]\n{}", &text[..start], end - start, &text[end..])
}

/// The latest copy of each run, the oldest run first.
pub fn merged(copies: impl IntoIterator<Item = Run>) -> Vec<Run> {
    let mut copies = Vec::from_iter(copies);
    copies.sort_by_key(Run::progress);
    let by_id = BTreeMap::from_iter(copies.into_iter().map(|run| (run.id.clone(), run)));
    let mut runs = Vec::from_iter(by_id.into_values());
    runs.sort_by_key(|run| (run.started, run.ended.unwrap_or(i64::MAX)));
    runs
}

/// The ids of those among `runs` that stay: the newest of each command in turn, while they fit.
/// A kubeconfig that still works counts among the newest.
pub fn kept(runs: &[Run], now: i64) -> BTreeSet<&str> {
    let mut newest_first = Vec::from_iter(runs);
    newest_first.sort_by_key(|run| Reverse((run.started, &run.id)));
    let mut counts = BTreeMap::new();
    let mut ranked = Vec::from_iter(newest_first.into_iter().map(|run| {
        let rank = counts.entry(&run.command).and_modify(|it| *it += 1).or_insert(0);
        (if run.expires > Some(now) { 0 } else { *rank }, run)
    }));
    ranked.sort_by_key(|(rank, _)| *rank);
    let mut bytes = 0;
    let stays = |(rank, run): &(usize, &Run)| {
        // A file takes a block, however small it is.
        bytes += run.bytes.max(4096);
        *rank < RUNS_PER_COMMAND && bytes <= MOST_BYTES
    };
    ranked.into_iter().take_while(stays).map(|(_, run)| run.id.as_str()).collect()
}

/// The last of `runs` that applied a file.
pub fn last_applied(runs: &[Run]) -> Option<&Run> {
    runs.iter().rfind(|run| run.applied().is_some())
}

/// Warns of a file with these `settings` that was applied once, and then gave way to another.
pub fn superseded(runs: &[Run], settings: &str) -> Option<Finding> {
    let newest = last_applied(runs).filter(|run| run.applied() != Some(settings))?;
    let earlier = runs.iter().rfind(|run| run.applied() == Some(settings))?;
    let finding = Finding::warning(
        Id::FileSuperseded,
        "this file was applied before, and another has replaced it since",
    );
    let cause = format!(
        "this one came with {}\nthe newer with {}, which {}",
        earlier.title(),
        newest.title(),
        match newest.outcome {
            Outcome::Unfinished => "is unfinished".to_owned(),
            outcome => outcome.to_string(),
        }
    );
    let fix = format!(
        "unless you mean to go back, update your checkout; `ironkeel history {}` shows what changed",
        newest.id
    );
    Some(finding.cause(cause).fix(fix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(command: &str, started: i64) -> Run {
        Run::begun(command, "ana", "laptop", started, "")
    }

    #[test]
    fn frequent_runs_push_out_neither_a_rare_one_nor_a_kubeconfig_that_works() {
        let lasting = Run { expires: Some(9000), ..run("kubeconfig", 1) };
        let mut runs = vec![run("apply", 0), lasting];
        runs.extend((2..500).flat_map(|at| [run("backup", at), run("kubeconfig", at)]));
        let ids = kept(&runs, 1000);
        assert_eq!(ids.len(), 2 + 2 * RUNS_PER_COMMAND);
        assert!([0, 1, runs.len() - 1].iter().all(|at| ids.contains(&*runs[*at].id)));
        runs.iter_mut().for_each(|run| run.bytes = MOST_BYTES / 8);
        assert!(kept(&runs, 1000).len() == 8 && kept(&runs, 1000).contains(&*runs[0].id));
    }

    #[test]
    fn the_copy_that_saw_the_end_wins() {
        let ended = Run { ended: Some(9), outcome: Outcome::Failed, ..run("apply", 5) };
        let copies = [ended.clone(), Run { bytes: 7, ..run("apply", 5) }, run("apply", 1)];
        assert_eq!(merged(copies), [run("apply", 1), ended]);
    }

    #[test]
    fn only_a_file_that_gave_way_to_an_applied_one_is_superseded() {
        let with = |started, settings: &str, applied| Run {
            file: Some(FileVersion {
                settings: settings.to_owned(),
                applied,
                ..FileVersion::default()
            }),
            ..run("apply", started)
        };
        let runs = [with(1, "old", true), with(2, "new", true), with(3, "refused", false)];
        let verdicts =
            ["old", "new", "refused", "unseen"].map(|it| superseded(&runs, it).is_some());
        assert_eq!(verdicts, [true, false, false, false]);
    }

    #[test]
    fn a_long_log_keeps_its_start_and_its_end() {
        let log = format!("first{}last", "é".repeat(TEXT_BYTES));
        let log =
            StoredRun::new(run("apply", 1), Details { log, ..Details::default() }).details.log;
        assert!(log.starts_with("first") && log.ends_with("last") && log.len() < TEXT_BYTES + 50);
    }
}
