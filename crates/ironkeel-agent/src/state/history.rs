//! This controller's copy of the history: a file for each run.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::ROOT;
use ironkeel_core::state::history::{self, Details, FORMAT, Outcome, Run, StoredRun, UNATTENDED};
use ironkeel_core::state::stored::read_versioned;
use ironkeel_wire::system::{now, now_millis};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::os::{caller, disk};

fn path(id: &str) -> Result<PathBuf> {
    ensure!(
        !id.is_empty() && id.bytes().all(|it| it.is_ascii_hexdigit()),
        "`{id}` is not the id of a run"
    );
    Ok(Path::new(layout::HISTORY).join(format!("{id}.json")))
}

/// One that is damaged counts as missing, and so is copied here again.
fn load<T: DeserializeOwned>(path: &Path) -> Option<T> {
    read_versioned(&disk::read(path).ok()??, FORMAT).ok()
}

pub fn list() -> Result<Vec<Run>> {
    #[derive(Deserialize)]
    struct Head {
        run: Run,
    }
    Ok(disk::children(layout::HISTORY)?
        .iter()
        .filter_map(|it| Some(load::<Head>(it)?.run))
        .collect())
}

pub fn read(ids: &[String]) -> Vec<StoredRun> {
    ids.iter().filter_map(|id| load(&path(id).ok()?)).collect()
}

pub fn all() -> Result<Vec<StoredRun>> {
    Ok(read(&Vec::from_iter(list()?.into_iter().map(|it| it.id))))
}

pub fn write(runs: &[StoredRun]) -> Result<()> {
    super::stored::make_folder(layout::HISTORY)?;
    let mut held = list()?;
    for new in runs {
        if !held.iter().any(|it| it.id == new.run.id && it.progress() > new.run.progress()) {
            disk::write(path(&new.run.id)?, &serde_json::to_vec(new)?, ROOT, 0o600)?;
            held.push(new.run.clone());
        }
    }
    let held = history::merged(held);
    let kept = history::kept(&held, now());
    held.iter().filter(|it| !kept.contains(&*it.id)).try_for_each(|it| disk::remove(path(&it.id)?))
}

/// Something that has just happened on this controller, for an operator or unattended.
pub fn event(command: &str, summary: String, outcome: Outcome) -> Run {
    let node = super::node_name().unwrap_or_default();
    let (user, host) = caller::get().map_or((UNATTENDED, &node), |it| (&it.user, &it.host));
    let run = Run::begun(command, user, host, now(), &format!("{summary} {}", now_millis()));
    Run { ended: Some(run.started), summary, outcome, ..run }
}

pub fn add(run: Run) -> Result<()> {
    write(&[StoredRun::new(run, Details::default())])
}

/// Notes unattended work, which goes on whether or not it can be noted.
pub fn note(command: &str, result: Result<String, String>) {
    let outcome = if result.is_ok() { Outcome::Succeeded } else { Outcome::Failed };
    if let Err(error) = add(event(command, result.unwrap_or_else(|why| why), outcome)) {
        tracing::info!("history: {error:#}");
    }
}
