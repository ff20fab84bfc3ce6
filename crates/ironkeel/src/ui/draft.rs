//! The wizard's text: edited, judged, and kept beside the file until it is saved. All tabs share it.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use ironkeel_core::config::{Diagnostic, MAX_BYTES, edit, import};
use ironkeel_core::finding::{Finding, Id};
use ironkeel_core::state::stored::read_versioned;
use serde::Deserialize;
use serde_json::{Value, json};

use super::file::{ClusterFile, Version};
use super::refusal;
use crate::commands::{init, validate};
use crate::failure::Outcome;
use crate::{files, project};

const FORMAT: u32 = 1;

#[derive(Deserialize)]
pub struct Wish {
    text: String,
    /// Each a path and its new value.
    #[serde(default)]
    edits: Vec<(Vec<Value>, Value)>,
    /// Machines to add.
    pasted: Option<String>,
    /// The draft that the result replaces, as the tab last saw it. With none, nothing is kept.
    pub replaces: Option<String>,
}

fn place(file: &ClusterFile) -> PathBuf {
    let name = file.path.file_name().unwrap_or_default().display();
    file.folder().join(format!(".{name}.draft"))
}

/// The draft, or with none the file itself.
pub fn current(file: &ClusterFile) -> Outcome<Version> {
    let (path, saved) = (place(file), file.open()?.version);
    if !path.exists() {
        return Ok(saved);
    }
    let kept =
        files::read_long_text(&path, 8 * MAX_BYTES).and_then(|it| read_versioned(&it, FORMAT));
    let kept: Version = kept.map_err(|why| {
        let finding =
            Finding::error(Id::BadRequest, format!("cannot read the draft {}", path.display()));
        finding.cause(why).fix("remove it, to go on from the saved file")
    })?;
    Ok(if kept.text == saved.text { saved } else { kept })
}

/// Refuses if another tab has changed the draft since this one saw it as `seen`.
pub fn keep(file: &ClusterFile, seen: &str, text: &str) -> Outcome<()> {
    let Version { text: now, base } = current(file)?;
    if now != seen {
        let message = "the draft has just changed in another tab, or the file on disk";
        return Err(Finding::error(Id::FileChanged, message).fix("make your change again").into());
    } else if text == file.open()?.version.text {
        return discard(file);
    }
    let path = place(file);
    let mut new = files::beside(&path)?;
    let written = write!(new, "{}", json!({"format": FORMAT, "text": text, "base": base}));
    let written = written.and_then(|()| Ok(new.persist(&path).map(drop)?));
    Ok(written.with_context(|| format!("cannot write {}", path.display()))?)
}

pub fn discard(file: &ClusterFile) -> Outcome<()> {
    let path = place(file);
    if path.exists() {
        std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
    }
    Ok(())
}

/// Saves `version`, and ends the draft if it is that.
pub fn save(file: &ClusterFile, version: &Version) -> Outcome<String> {
    let is_draft = current(file)?.text == version.text;
    let base = file.save(version)?;
    if is_draft {
        discard(file)?;
    }
    Ok(base)
}

pub fn revise(Wish { mut text, edits, pasted, .. }: Wish, folder: &Path) -> Outcome<Value> {
    let mut notes = Vec::new();
    for (path, value) in edits {
        text = edit::set(&text, &path, &value).map_err(refusal)?;
    }
    if let Some(pasted) = pasted {
        let values = edit::values(&text).unwrap_or_default();
        let ssh_config =
            values["ssh"]["configFile"].as_str().map(|path| project::beside(folder, path));
        (text, notes) =
            import::join(&text, &pasted, |host| init::resolve(host, ssh_config.as_deref()))
                .map_err(|(message, hint)| Finding::error(Id::BadImport, message).fix(hint))?;
    }
    let parsed = project::parse(folder, &text);
    let placed = |found: &Diagnostic| {
        let mut value = json!(found);
        value["path"] = json!(found.path);
        value
    };
    Ok(json!({
        "values": edit::values(&text),
        "text": text,
        "diagnostics": Vec::from_iter(parsed.diagnostics.iter().map(placed)),
        "summary": parsed.cluster.as_ref().map(validate::describe),
        "notes": notes,
    }))
}
