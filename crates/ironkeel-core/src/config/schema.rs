//! The types of `cluster.yaml` as a JSON Schema, and as the table of the manual.

use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::types::Config;
use crate::base::text::list;

const REQUIRED: &str = " Required.";
const DEFAULT: &str = " Default: ";

/// Exactly the types.
pub(super) fn strict() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    settings.into_generator().into_root_schema_for::<Config>().to_value()
}

fn description(schema: &Value) -> String {
    schema["description"].as_str().unwrap_or_default().replace('\n', " ")
}

/// What a file may look like: null for absent, one value for a list, a number where text is meant.
pub fn for_editors() -> Value {
    let mut schema = loosen(strict());
    schema["title"] = json!("Ironkeel's cluster.yaml");
    schema["properties"]["apiVersion"]["enum"] = json!([super::validate::API_VERSION]);
    schema
}

fn loosen(mut schema: Value) -> Value {
    let text = description(&schema);
    let Some(fields) = schema.as_object_mut() else { return schema };
    fields.retain(|key, _| key != "default" && key != "format" && key != "description");
    let mut required = Vec::new();
    for (key, inner) in
        fields.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
    {
        required.extend(description(inner).ends_with(REQUIRED).then(|| key.clone()));
        *inner = loosen(inner.take());
    }
    for inner in fields
        .iter_mut()
        .filter(|(key, _)| ["items", "additionalProperties"].contains(&key.as_str()))
        .map(|(_, inner)| inner)
    {
        *inner = loosen(inner.take());
    }
    if !required.is_empty() {
        schema["required"] = json!(required);
    }
    match schema["type"].as_str().or(schema["type"][0].as_str()).map(str::to_owned).as_deref() {
        Some("array") => schema = json!({"anyOf": [schema["items"], schema]}),
        Some("string") if schema.get("enum").is_none() => {
            schema["type"] = json!(["string", "number", "boolean", "null"])
        }
        Some(kind) => schema["type"] = json!([kind, "null"]),
        None => {}
    }
    if let Some(choices) = schema
        .get_mut("enum")
        .and_then(Value::as_array_mut)
        .filter(|choices| !choices.contains(&Value::Null))
    {
        choices.push(Value::Null);
    }
    if !text.is_empty() {
        schema["description"] = json!(text);
    }
    schema
}

/// A Markdown table of every key. Keys that mean the same share a row.
pub fn reference() -> String {
    fn collect(schema: &Value, path: &str, rows: &mut Vec<(Vec<String>, String)>) {
        let text = description(schema);
        match schema.get("items").unwrap_or(schema)["properties"]
            .as_object()
            .filter(|_| ![".nodes.ssh", ".nodes.link"].contains(&path))
        {
            Some(inner) => inner
                .iter()
                .for_each(|(key, schema)| collect(schema, &format!("{path}.{key}"), rows)),
            None => match rows.iter_mut().find(|(_, known)| *known == text) {
                Some((keys, _)) => keys.push(format!("`{}`", &path[1..])),
                None => rows.push((vec![format!("`{}`", &path[1..])], text)),
            },
        }
    }
    let mut rows = Vec::new();
    collect(&strict(), "", &mut rows);
    let row = |(keys, text): (Vec<String>, String)| {
        let required = text.strip_suffix(REQUIRED).map(|meaning| (meaning, "required"));
        let (meaning, default) = required.or(text.split_once(DEFAULT)).unwrap_or((&text, ""));
        format!("| {} | {default} | {} |\n", list(keys), meaning.trim_end_matches('.'))
    };
    rows.into_iter()
        .map(row)
        .fold("| Key | Default | Meaning |\n|---|---|---|\n".to_owned(), |table, row| table + &row)
}
