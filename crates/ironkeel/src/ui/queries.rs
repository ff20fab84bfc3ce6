//! Commands that change no machine, run for what they print.

use anyhow::Context;
use ironkeel_core::finding::{Finding, Id};
use serde::Deserialize;
use serde_json::{Value, json};

use super::action::ironkeel;
use super::file::{ClusterFile, Version};
use crate::failure::Outcome;
use crate::files;

#[derive(Deserialize)]
#[serde(tag = "report", rename_all = "lowercase")]
pub enum Report {
    History { id: Option<String> },
    Versions,
    Backups,
}

/// What the command prints with `-o json`, unless that is only why it failed.
async fn printed(file: &ClusterFile, words: &[&str]) -> Outcome<Value> {
    let ran = ironkeel(file)?.arg("--output=json").args(words).output().await;
    let ran = ran.with_context(|| format!("cannot run `{}`", words[0]))?;
    let values = serde_json::Deserializer::from_slice(&ran.stdout).into_iter::<Value>();
    match values.last() {
        Some(Ok(mut value)) if value["event"] == "failed" => {
            let findings = serde_json::from_value::<Vec<Finding>>(value["findings"].take());
            Err(findings.map_err(anyhow::Error::from)?.into())
        }
        Some(Ok(value)) => Ok(value),
        _ => {
            let finding = Finding::error(Id::Failed, format!("`{}` failed", words[0]));
            Err(finding.cause(String::from_utf8_lossy(&ran.stderr)).into())
        }
    }
}

pub async fn report(file: &ClusterFile, report: Report) -> Outcome<Value> {
    match report {
        Report::History { id: None } => printed(file, &["history"]).await,
        Report::History { id: Some(id) } => printed(file, &["history", "--", &id]).await,
        Report::Versions => printed(file, &["versions"]).await,
        Report::Backups => {
            let mut listed = printed(file, &["backup", "list"]).await?;
            let beside = file.folder().read_dir().context("cannot list the file's directory")?;
            let names = beside.filter_map(|it| it.ok()?.file_name().into_string().ok());
            listed["files"] = json!(Vec::from_iter(names.filter(|it| it.ends_with(".tar.age"))));
            Ok(listed)
        }
    }
}

pub async fn kubeconfig(file: &ClusterFile) -> Outcome<String> {
    let ran =
        ironkeel(file)?.arg("kubeconfig").output().await.context("cannot run `kubeconfig`")?;
    if ran.status.success() {
        return Ok(String::from_utf8_lossy(&ran.stdout).into_owned());
    }
    let finding = Finding::error(Id::Failed, "cannot make a kubeconfig");
    Err(finding.cause(String::from_utf8_lossy(&ran.stderr)).into())
}

#[derive(Deserialize)]
pub struct Adoption {
    host: String,
    /// It need hold no more than how to log in.
    version: Version,
}

/// What `adopt` reports, once it has written the file.
pub async fn adopt(file: &ClusterFile, wish: Adoption) -> Outcome<Value> {
    let (mut command, old) = (ironkeel(file)?, file.base_of(&wish.version)?);
    if file.open()?.version.text != wish.version.text {
        files::replace(&file.path, &wish.version.text)?;
    }
    let ran = command
        .args(["--output=json", "adopt", "--", &wish.host])
        .output()
        .await
        .context("cannot run `adopt`")?;
    let printed: Value = serde_json::from_slice(&ran.stdout).unwrap_or_default();
    if ran.status.success() {
        return Ok(printed);
    }
    match old {
        Some(text) => files::replace(&file.path, &text)?,
        None => std::fs::remove_file(&file.path).context("cannot remove the unfinished file")?,
    }
    let unexplained = Finding::error(Id::Failed, "cannot read the cluster")
        .cause(String::from_utf8_lossy(&ran.stderr));
    Err(serde_json::from_value(printed["findings"].clone()).unwrap_or(vec![unexplained]).into())
}
