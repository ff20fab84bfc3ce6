//! Who can open backups, and where and when the controllers make them.

use serde_json::Value;

use super::nodes::required_secret;
use crate::config::report::Report;
use crate::config::types;
use crate::model::backup::{BackupLocation, BackupPolicy, Schedule};
use crate::model::layout;
use crate::model::values::{self, Parsed, wrong};
use crate::state::backup::FORMAT;

pub fn policy(written: &types::Backup, file: &Value, report: &mut Report) -> BackupPolicy {
    let recipients = report.each("backup.recipients", &written.recipients, recipient);
    let every =
        report.optional("backup.every", &written.every, |text| match values::duration(text)? {
            seconds @ 60..=2_592_000 => Ok(seconds),
            _ => wrong(format!("a backup every {text} is out of range"), "use 1m to 30d"),
        });
    let mut places = Vec::from_iter(report.optional("backup.folder", &written.folder, folder));
    let mut s3_login = None;
    if report.has("backup.s3") {
        places.extend(s3(&written.s3, report));
        let access = required_secret(
            "backup.s3.accessKey",
            &written.s3.access_key,
            "{env: S3_ACCESS_KEY}",
            report,
        );
        let secret = required_secret(
            "backup.s3.secretKey",
            &written.s3.secret_key,
            "{env: S3_SECRET_KEY}",
            report,
        );
        s3_login = access.zip(secret).map(Into::into);
    }
    let has_place = report.is_written("backup.folder") || report.is_written("backup.s3");
    if let Some(key) =
        ["backup.every", "backup.keep"].into_iter().find(|key| report.is_written(key) && !has_place)
    {
        report.key_error(key, "scheduled backups have nowhere to go", "add `folder` or `s3`");
    }
    if has_place && written.recipients.is_empty() {
        report.missing("backup.recipients", "[age1…]");
    }
    let schedule = (!places.is_empty()).then(|| Schedule {
        format: FORMAT,
        every_seconds: every.unwrap_or(6 * 3600),
        keep: written.keep.map_or(28, usize::from),
        recipients: recipients.clone(),
        places,
        config: without_ssh(file.clone()),
    });
    BackupPolicy { recipients, schedule, s3_login }
}

pub fn without_ssh(mut file: Value) -> Value {
    let strip =
        |section: &mut Value| drop(section.as_object_mut().map(|map| map.shift_remove("ssh")));
    file.get_mut("nodes").and_then(Value::as_array_mut).into_iter().flatten().for_each(strip);
    strip(&mut file);
    file
}

fn s3(written: &types::S3, report: &mut Report) -> Option<BackupLocation> {
    let endpoint = report.required(
        "backup.s3.endpoint",
        &written.endpoint,
        "https://s3.example.test",
        values::url,
    );
    let bucket =
        report.required("backup.s3.bucket", &written.bucket, "backups", |text| plain(text, ""));
    let prefix = report
        .optional("backup.s3.prefix", &written.prefix, |text| plain(text.trim_matches('/'), "/"));
    let region = report.optional("backup.s3.region", &written.region, |text| plain(text, ""));
    Some(BackupLocation::S3 {
        endpoint: endpoint?,
        region: region.unwrap_or("us-east-1".to_owned()),
        bucket: bucket?,
        prefix: prefix.map(|prefix| prefix + "/").unwrap_or_default(),
    })
}

/// Text that needs no escaping in a URL, and that no URL parser would shorten.
fn plain(text: &str, more: &str) -> Parsed<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c) || more.contains(c);
    if text.chars().all(allowed) && text.split('/').all(|part| !["", ".", ".."].contains(&part)) {
        return Ok(text.to_owned());
    }
    wrong(
        format!("`{text}` cannot be used in an S3 address"),
        "use letters, digits, `-`, `_` and `.`",
    )
}

fn folder(text: &str) -> Parsed<BackupLocation> {
    let path = text.trim_end_matches('/');
    let within = |folder: &&str| std::path::Path::new(path).starts_with(folder);
    if !path.starts_with('/')
        || path.contains(char::is_control)
        || path.split('/').any(|part| part == "..")
    {
        wrong(
            format!("`{text}` is not a directory on the control plane nodes"),
            "write a full path, as in /var/backups/ironkeel",
        )
    } else if let Some(owned) =
        layout::WRITTEN.iter().copied().chain([layout::KUBERNETES, "/etc/ironkeel"]).find(within)
    {
        wrong(
            format!("{owned} goes with a `reset`, and the backups would too"),
            "use another directory, as in /var/backups/ironkeel",
        )
    } else {
        Ok(BackupLocation::Folder(path.to_owned()))
    }
}

/// Only its form: age checks the rest.
fn recipient(text: &str) -> Parsed<String> {
    match text.strip_prefix("age1") {
        Some(rest) if rest.len() >= 58 && rest.bytes().all(|byte| byte.is_ascii_alphanumeric()) => {
            Ok(text.to_owned())
        }
        _ if text.to_ascii_uppercase().contains("SECRET-KEY") => wrong(
            "this is a private key".to_owned(),
            crate::model::values::Hint::inline_secret(
                "write its public key, which is in its file and begins with age1",
            ),
        ),
        _ => wrong(
            format!("`{text}` is not a public key of age"),
            "make one with `ironkeel backup keygen`; it begins with age1",
        ),
    }
}
