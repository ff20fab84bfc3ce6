//! The wizard's text: edited, and judged. The page keeps it, so nothing is stored here.

use std::path::Path;

use ironkeel_core::config::{Diagnostic, edit, import};
use ironkeel_core::finding::{Finding, Id};
use serde::Deserialize;
use serde_json::{Value, json};

use super::refusal;
use crate::commands::{init, validate};
use crate::failure::Outcome;

#[derive(Deserialize)]
pub struct Wish {
    text: String,
    /// Each a path and its new value.
    #[serde(default)]
    edits: Vec<(Vec<Value>, Value)>,
    /// Machines to add.
    pasted: Option<String>,
}

pub fn revise(Wish { mut text, edits, pasted }: Wish, folder: &Path) -> Outcome<Value> {
    let mut notes = Vec::new();
    for (path, value) in edits {
        text = edit::set(&text, &path, &value).map_err(refusal)?;
    }
    if let Some(pasted) = pasted {
        let values = edit::values(&text).unwrap_or_default();
        let ssh_config =
            values["ssh"]["configFile"].as_str().map(|path| crate::project::beside(folder, path));
        (text, notes) =
            import::join(&text, &pasted, |host| init::resolve(host, ssh_config.as_deref()))
                .map_err(|(message, hint)| Finding::error(Id::BadImport, message).fix(hint))?;
    }
    let parsed = crate::project::parse(folder, &text);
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
