//! Keeps a unit's files from before a restart, so that any later run can put them back.

use std::collections::BTreeMap;

use anyhow::Result;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::StartedWith;
use ironkeel_core::render::spec::{Content, File};
use serde::{Deserialize, Serialize};

use super::stored;
use crate::os::disk;
use crate::state;

const FORMAT: u32 = 2;

/// The cluster's own keys and their public halves. They follow the keyring, which is not rolled
/// back: data may have been written with the new ones.
const CLUSTER_KEYS: [&str; 8] = [
    layout::SIGNER_KEY,
    layout::SIGNER_CERT,
    layout::SERVICE_ACCOUNT_KEY,
    layout::CONTROLLER_MANAGER_SA_KEY,
    layout::SERVICE_ACCOUNT_PUBLIC,
    layout::ENCRYPTION_CONFIG,
    layout::VIP_KEY,
    layout::LOAD_BALANCER_KEY,
];

#[derive(Serialize, Deserialize)]
struct Before {
    format: u32,
    files: Vec<File>,
    /// The digests of what the unit ran with, by path. Format 1 has none.
    #[serde(default)]
    inputs: BTreeMap<String, String>,
}

fn load(unit: Unit) -> Result<Option<Before>> {
    stored::load(&unit.trial_path(), FORMAT)
}

/// Saves what `replacing` will overwrite. What an unfinished trial saved is the last that worked, and stays.
pub fn begin(unit: Unit, replacing: &[File]) -> Result<()> {
    let stamp =
        disk::read(unit.stamp_path())?.map(|text| StartedWith::parse(&text)).unwrap_or_default();
    let first = Before { format: FORMAT, files: Vec::new(), inputs: stamp.inputs };
    let Before { mut files, inputs, .. } = load(unit)?.unwrap_or(first);
    for File { path, .. } in replacing {
        let skip = CLUSTER_KEYS.contains(&path.as_str())
            || files.iter().any(|saved| saved.path == *path)
            // As of a masked unit, which is nothing to go back to.
            || std::path::Path::new(path).is_symlink();
        if let Some((found, text)) =
            disk::state(path, true)?.zip(disk::read(path)?).filter(|_| !skip)
        {
            files.push(File {
                path: path.clone(),
                owner: found.owner,
                mode: found.mode,
                content: Content::Text(text),
            });
        }
    }
    state::store(&unit.trial_path(), &Before { format: FORMAT, files, inputs })
}

pub fn saved(unit: Unit) -> Result<Option<Vec<File>>> {
    Ok(load(unit)?.map(|before| before.files))
}

/// The files of `unit` that are not as it ran with them before its trial.
pub fn changed(unit: Unit) -> Result<Vec<String>> {
    let mut changed = Vec::new();
    for (path, digest) in load(unit)?.map(|before| before.inputs).unwrap_or_default() {
        changed
            .extend(disk::state(&path, true)?.is_none_or(|it| it.digest != digest).then_some(path));
    }
    Ok(changed)
}

pub fn end(unit: Unit) -> Result<()> {
    stored::remove(&unit.trial_path())
}
