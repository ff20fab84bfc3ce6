//! `backup keygen`, and what an archive is encrypted to.

use std::io::Write;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Context;
use ironkeel_core::finding::{Finding, Id};
use ironkeel_wire::archive::{self, Encryption};
use serde_json::json;

use crate::engine::snapshots;
use crate::failure::{Failure, Outcome};
use crate::files;
use crate::output::Output;
use crate::project::Project;

pub fn keygen(output: &Output, path: &Path) -> Outcome {
    files::require_absent(path, "choose another name: backups may need the key that is there")?;
    let ((key, recipient), mut file) = (archive::new_key(), files::beside(path)?);
    let written = file.write_all(key.expose().as_bytes());
    written.with_context(|| format!("cannot write {}", path.display()))?;
    files::keep_new(file, path)?;
    output.note(&format!(
        "Wrote {}. Keep it away from the cluster and from the backups: nothing else opens them.\nIts public key, for `--recipient` and `backup.recipients`:",
        path.display()
    ));
    output.result(&json!({"file": path, "recipient": recipient}), || recipient.clone());
    Ok(ExitCode::SUCCESS)
}

pub fn lock(project: &Project, named: &[String]) -> Outcome<Encryption> {
    match (named, snapshots::passphrase(), &project.cluster.backup.recipients[..]) {
        ([], Some(passphrase), _) => Ok(Encryption::passphrase(&passphrase)),
        ([], None, []) => {
            let finding = Finding::error(
                Id::NoBackupKey,
                "a backup holds the cluster's keys, and must be encrypted",
            );
            let fix = "make a key with `ironkeel backup keygen`, and give its public key with `--recipient` or in `backup.recipients`; or set IRONKEEL_BACKUP_PASSPHRASE";
            Err(Failure::usage(finding.cause("there is no passphrase and no recipient").fix(fix)))
        }
        ([], None, keys) | (keys, ..) => Encryption::recipients(keys).map_err(|error| {
            let finding = Finding::error(Id::NoBackupKey, "a recipient is not a public key of age")
                .cause(error.to_string());
            let fix = "give the public key, which is in the key's file and begins with age1";
            Failure::usage(finding.fix(fix))
        }),
    }
}
