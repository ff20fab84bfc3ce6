//! Writes an import into the text of the cluster's file. What that says already stays.

use serde_json::{Value, json};

use super::{Fate, Import};
use crate::base::json::items;
use crate::base::yaml;
use crate::config::edit::{self, flow};

const HEADING: &str =
    "# A kubeadm cluster, as `ironkeel adopt` found it. `ironkeel plan` shows the takeover.\n";

/// `written` is what `source` and its included files say, or null.
pub fn write(source: &str, written: &Value, import: &mut Import) -> Result<String, String> {
    let mut text = if source.trim().is_empty() {
        HEADING.to_owned()
    } else {
        source.trim_end().to_owned() + "\n"
    };
    let config = import.config.as_object().cloned().unwrap_or_default();
    let own = edit::values(&text).unwrap_or_default();
    let is_block = !text.lines().any(|line| line.starts_with('{') || line.trim_end() == "...");
    let (new, known): (Vec<_>, Vec<_>) = config
        .iter()
        .partition(|(key, _)| is_block && own.get(key).is_none() && written[key].is_null());
    for (key, found) in known {
        fill(&mut text, vec![json!(key)], &written[key], found, import)?;
    }
    for (key, value) in new {
        text += &match value.as_array() {
            Some(entries) => format!(
                "{key}:\n{}",
                String::from_iter(entries.iter().map(|it| format!("  - {}\n", flow(it))))
            ),
            None => yaml::to_string(&json!({key: value})),
        };
    }
    Ok(text)
}

/// One text for the ways in which a value can be written.
fn plain(value: &Value) -> String {
    match value {
        Value::Array(items) if items.len() == 1 => plain(&items[0]),
        Value::Array(items) => format!("[{}]", crate::base::text::list(items.iter().map(plain))),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn fill(
    text: &mut String,
    path: Vec<Value>,
    written: &Value,
    found: &Value,
    import: &mut Import,
) -> Result<(), String> {
    let below = |step: Value| [path.clone(), vec![step]].concat();
    let key = Vec::from_iter(path.iter().map(plain)).join(".");
    match found {
        _ if written.is_null() || key == "adopt.read" => {
            *text =
                edit::set(text, &path, found).map_err(|why| format!("cannot set `{key}`: {why}"))?
        }
        Value::Object(fields) if written.is_object() => {
            for (name, value) in fields {
                fill(text, below(json!(name)), &written[name], value, import)?;
            }
        }
        Value::Array(entries) if entries.iter().all(Value::is_object) => {
            let mut next = items(written).count();
            for entry in entries {
                let is_it = |it: &Value| {
                    ["name", "address", "path"]
                        .iter()
                        .any(|key| entry.get(key).is_some_and(|own| *own == it[key]))
                };
                let place = items(written).position(is_it).unwrap_or(next);
                next += usize::from(place == next);
                fill(text, below(json!(place)), &written[place], entry, import)?;
            }
        }
        _ if plain(written) != plain(found) && key != "name" => {
            import.note(
                Fate::Replaced,
                format!("`{key}: {}`", plain(found)),
                format!("your file has {}, which stays", plain(written)),
            );
        }
        _ => {}
    }
    Ok(())
}
