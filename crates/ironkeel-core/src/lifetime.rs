//! Early warnings about what would end a cluster in time: CAs, renewal, rotation and backups.

use serde::Serialize;

use crate::backup::Outcome;
use crate::finding::{Finding, date, span};
use crate::keyring::KeyringInfo;
use crate::plan::Survey;

const DAY: i64 = 86_400;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupStatus {
    /// Unix seconds.
    pub last_good: Option<i64>,
    pub age_seconds: Option<i64>,
}

impl BackupStatus {
    /// One sentence for the end of `status` and `apply`.
    pub fn line(&self) -> String {
        match self.age_seconds {
            Some(age) => format!("The last good backup is {} old.", span(age)),
            None => "There is no scheduled backup yet.".to_owned(),
        }
    }
}

/// By the clock of most nodes.
pub fn now(survey: &Survey) -> i64 {
    let mut clocks = Vec::from_iter(survey.world.all_seen().map(|(_, found)| found.facts.now));
    clocks.sort();
    clocks.get(clocks.len() / 2).copied().unwrap_or(0)
}

pub fn findings(survey: &Survey, now: i64) -> Vec<Finding> {
    let mut findings = Vec::from_iter(crate::restore::unfinished(survey.world));
    findings.extend(survey.keyring.into_iter().flat_map(|(_, keys)| of_keys(keys, now)));
    for (name, found) in survey.world.all_seen() {
        findings.extend(found.renewal_error.iter().map(|error| {
            Finding::warning("renewal-failing", format!("{name} cannot renew its certificates"))
                .on(name)
                .cause(error)
                .fix("mend that; meanwhile `ironkeel certs renew` renews them over SSH")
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
            Finding::error("ca-expired", format!("{name} expired at {}", date(end)))
        } else if end - now < (signer.info.lifetime() / 3).min(365 * DAY) {
            Finding::warning("ca-expiring", format!("{name} expires at {}", date(end)))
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
        let (id, end) = ("api-certificate-expiring", date(info.not_after));
        let finding = if info.not_after < now {
            Finding::error(id, format!("`api.certificate` expired at {end}"))
        } else {
            Finding::warning(id, format!("`api.certificate` expires at {end}"))
        };
        findings.push(finding.fix("replace its files, then run `ironkeel apply`"));
    }
    findings.extend(keys.rotation.iter().map(|progress| {
        let message = format!("a rotation stands in the phase `{}`", progress.phase);
        Finding::warning("rotation-unfinished", message)
            .fix(format!("run:\n  {}", progress.command()))
    }));
    findings
}

/// Each with its controller and its place.
fn outcomes<'s>(survey: &'s Survey) -> impl Iterator<Item = (&'s str, &'s String, &'s Outcome)> {
    let reports =
        survey.world.all_seen().filter_map(|(name, found)| Some((name, found.backups.as_ref()?)));
    reports
        .flat_map(|(name, report)| report.places.iter().map(move |(place, it)| (name, place, it)))
}

/// `None` unless backups are scheduled.
pub fn backup_status(survey: &Survey, now: i64) -> Option<BackupStatus> {
    survey.cluster.backup.schedule.as_ref()?;
    let last_good = outcomes(survey).filter_map(|(.., outcome)| outcome.last_good).max();
    Some(BackupStatus { last_good, age_seconds: last_good.map(|taken| (now - taken).max(0)) })
}

fn of_backups(survey: &Survey, now: i64) -> Vec<Finding> {
    let Some(schedule) = &survey.cluster.backup.schedule else { return Vec::new() };
    let failure = |(name, place, outcome): (&str, &String, &Outcome)| {
        let finding =
            Finding::warning("backup-failing", format!("{name} cannot back up to {place}"));
        Some(
            finding
                .on(name)
                .cause(outcome.error.as_ref()?)
                .fix("mend that; it tries again by itself"),
        )
    };
    let mut findings = Vec::from_iter(outcomes(survey).filter_map(failure));
    let age = backup_status(survey, now).and_then(|status| status.age_seconds);
    findings.extend(age.filter(|age| *age > 2 * schedule.every_seconds).map(|age| {
        Finding::warning("backup-overdue", format!("the last good backup is {} old", span(age)))
            .fix("see `journalctl -u ironkeel-node` on the controllers, and run `ironkeel backup create FILE`")
    }));
    findings
}
