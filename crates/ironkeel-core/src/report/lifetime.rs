//! Early warnings about what would end a cluster in time: CAs, renewal, rotation and backups.

use serde::{Serialize, Serializer};
use serde_json::json;

use crate::base::text::{date, span};
use crate::finding::{Finding, Id};
use crate::model::Role;
use crate::plan::Survey;
use crate::rules::local_backups;
use crate::state::backup::{BackupOutcome, BackupReport};
use crate::state::keyring::KeyringInfo;

const DAY: i64 = 86_400;

/// When the newest backups were taken, in Unix seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BackupStatus {
    now: i64,
    is_scheduled: bool,
    scheduled: Option<i64>,
    local: Option<i64>,
    /// Of those that have left the controllers.
    copy: Option<i64>,
    /// How many controllers gave no report, of how many.
    unheard: usize,
    controllers: usize,
}

impl BackupStatus {
    fn age(&self, taken: i64) -> i64 {
        (self.now - taken).max(0)
    }

    /// One line for the end of `status` and `apply`.
    pub fn line(&self) -> String {
        let old = |taken| format!("{} old", span(self.age(taken)));
        let newest = self.scheduled.max(self.local);
        let Some(copy) = self.copy else {
            if self.unheard == self.controllers {
                return "The backups are unknown, since no control plane node has reported."
                    .to_owned();
            }
            let left = if self.unheard == 0 { "has left" } else { "is known to have left" };
            return match newest {
                Some(taken) => format!(
                    "No backup {left} the control plane nodes, whose newest is {}: run `ironkeel backup fetch`, or set `backup.s3`.",
                    old(taken)
                ),
                None => format!(
                    "No backup {left} the control plane nodes: run `ironkeel backup create FILE`, or set `backup.s3`."
                ),
            };
        };
        match newest.filter(|taken| old(*taken) != old(copy) && *taken > copy) {
            Some(taken) => format!(
                "The last good backup is {}, and the last that left the control plane nodes is {}.",
                old(taken),
                old(copy)
            ),
            None => format!("The last good backup is {}.", old(copy)),
        }
    }

    /// The fields of `status`'s JSON. `backup` is about the schedule alone, so that a local backup
    /// never hides from an alert that the scheduled ones have stopped.
    pub fn fields<S: Serializer>(status: &Option<Self>, to: S) -> Result<S::Ok, S::Error> {
        let scheduled = status.as_ref().filter(|it| it.is_scheduled).map(
            |it| json!({"lastGood": it.scheduled, "ageSeconds": it.scheduled.map(|at| it.age(at))}),
        );
        let local = status.as_ref().filter(|it| it.unheard < it.controllers);
        let local = local.map(|it| json!({"lastGood": it.local, "lastCopy": it.copy}));
        json!({"backup": scheduled, "localBackup": local}).serialize(to)
    }
}

/// By the clock of most nodes.
pub fn now(survey: &Survey) -> i64 {
    let mut clocks = Vec::from_iter(survey.world.all_seen().map(|(_, found)| found.facts.now));
    clocks.sort();
    clocks.get(clocks.len() / 2).copied().unwrap_or(0)
}

pub fn findings(survey: &Survey, now: i64) -> Vec<Finding> {
    let mut findings = Vec::from_iter(crate::plan::restore::unfinished(survey.world));
    findings.extend(survey.keyring.into_iter().flat_map(|(_, keys)| of_keys(keys, now)));
    for (name, found) in survey.world.all_seen() {
        findings.extend(found.renewal_error.iter().map(|error| {
            Finding::warning(Id::RenewalFailing, format!("{name} cannot renew its certificates"))
                .on(name)
                .cause(error)
                .fix("fix that; meanwhile `ironkeel certs renew` renews them over SSH")
        }));
    }
    findings.extend(of_backups(survey, now));
    findings
}

fn of_keys(keys: &KeyringInfo, now: i64) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (authority, signer) in &keys.authorities {
        let (name, end) = (authority.name(), signer.info.not_after);
        let finding = if end < now {
            Finding::error(Id::CaExpired, format!("{name} expired at {}", date(end)))
        } else if end - now < (signer.info.lifetime() / 3).min(365 * DAY) {
            Finding::warning(Id::CaExpiring, format!("{name} expires at {}", date(end)))
        } else {
            continue;
        };
        findings.push(finding.fix(format!("run:\n  ironkeel certs rotate {name}")));
    }
    if let Some(info) = keys
        .api_certificate
        .as_ref()
        .filter(|info| info.not_after - now < (info.lifetime() / 4).min(30 * DAY))
    {
        let (id, end) = (Id::ApiCertificateExpiring, date(info.not_after));
        let finding = if info.not_after < now {
            Finding::error(id, format!("`api.certificate` expired at {end}"))
        } else {
            Finding::warning(id, format!("`api.certificate` expires at {end}"))
        };
        findings.push(finding.fix("replace its files, then run `ironkeel apply`"));
    }
    findings.extend(keys.rotation.iter().map(|progress| {
        let message = format!("a rotation stands in the phase `{}`", progress.phase);
        Finding::warning(Id::RotationUnfinished, message)
            .fix(format!("run:\n  {}", progress.command()))
    }));
    findings
}

/// Each with its controller.
fn reports<'s>(survey: &'s Survey) -> impl Iterator<Item = (&'s str, &'s BackupReport)> {
    let ours = survey.world.all_seen().filter(|(_, found)| found.cluster_id() == survey.cluster_id);
    ours.filter_map(|(name, found)| Some((name, found.backups.as_ref()?)))
}

/// `None` for a cluster that is not installed and schedules no backups.
pub fn backup_status(survey: &Survey, now: i64) -> Option<BackupStatus> {
    let is_scheduled = survey.cluster.backup.schedule.is_some();
    let controllers = || survey.cluster.with_role(Role::Controller);
    let all = || reports(survey).map(|(_, report)| report);
    (is_scheduled || survey.cluster_id.is_some()).then(|| BackupStatus {
        now,
        is_scheduled,
        scheduled: all().flat_map(|it| it.places.values()).filter_map(|it| it.last_good).max(),
        local: all().filter_map(|it| it.local.last_good).max(),
        copy: all().filter_map(|it| it.last_copy).max(),
        unheard: controllers()
            .filter(|node| reports(survey).all(|(name, _)| name != node.name))
            .count(),
        controllers: controllers().count(),
    })
}

fn of_backups(survey: &Survey, now: i64) -> Vec<Finding> {
    let Some(status) = backup_status(survey, now) else { return Vec::new() };
    let failure = |name: &str, place: &str, outcome: &BackupOutcome| {
        let finding =
            Finding::warning(Id::BackupFailing, format!("{name} cannot back up to {place}"));
        Some(
            finding
                .on(name)
                .cause(outcome.error.as_ref()?)
                .fix("fix that; it tries again by itself"),
        )
    };
    let mut findings = Vec::new();
    for (name, report) in reports(survey) {
        let places = report.places.iter().filter(|_| status.is_scheduled);
        findings.extend(places.filter_map(|(place, outcome)| failure(name, place, outcome)));
        findings.extend(failure(name, local_backups::FOLDER, &report.local));
    }
    let (kind, newest, every) = match &survey.cluster.backup.schedule {
        Some(schedule) => ("scheduled", status.scheduled, schedule.every_seconds),
        None => ("local", status.local, local_backups::EVERY_SECONDS),
    };
    findings.extend(newest.map(|taken| status.age(taken)).filter(|age| *age > 2 * every).map(|age| {
        Finding::warning(Id::BackupOverdue, format!("the last good {kind} backup is {} old", span(age)))
            .fix("see `journalctl -u ironkeel-node` on the control plane nodes, and run `ironkeel backup create FILE`")
    }));
    findings
}

#[test]
fn the_line_on_backups_claims_only_what_the_controllers_have_reported() {
    let line = |local, copy, unheard| {
        BackupStatus { now: 100, local, copy, unheard, controllers: 3, ..Default::default() }.line()
    };
    assert!(
        line(Some(90), None, 0)
            .starts_with("No backup has left the control plane nodes, whose newest is 10s old")
    );
    assert!(
        line(None, None, 1)
            .starts_with("No backup is known to have left the control plane nodes: ")
    );
    assert!(line(None, None, 3).starts_with("The backups are unknown"));
    assert_eq!(line(Some(90), Some(95), 0), "The last good backup is 5s old.");
    assert!(line(Some(90), Some(1), 0).ends_with("that left the control plane nodes is 99s old."));
}
