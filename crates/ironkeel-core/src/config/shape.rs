//! Holds a YAML tree against the schema of the config: keys, lists, numbers and choices.

use serde_json::{Map, Value as Json};

use super::MAX_NODES;
use super::report::Report;
use super::yaml::{Entry, Node, Value};
use crate::base::text::{closest, list};
use crate::model::values::{Hint, Parsed};

pub fn read(tree: &Node, report: &mut Report) -> Option<Json> {
    conform(tree, &super::schema::strict(), "", report)
}

/// `None` stands for absent, be it null or dropped after an error.
fn conform(node: &Node, schema: &Json, path: &str, report: &mut Report) -> Option<Json> {
    if matches!(node.value, Value::Null) {
        // To Helm, null takes one of the chart's defaults away.
        return is_chart_value(path).then_some(Json::Null);
    }
    report.place(path, &node.span);
    let kind = schema["type"].as_str().or(schema["type"][0].as_str());
    let result = match (&node.value, kind) {
        (Value::Null | Value::Broken, _) => Err(None),
        (Value::List(items), _) if items.len() > MAX_NODES => Err(Some((
            format!("{} has more than {MAX_NODES} entries", name(path)),
            "no list may be longer, which for nodes is Kubernetes' own limit".into(),
        ))),
        (Value::List(items), Some("array") | None) => {
            Ok(array(items, &schema["items"], path, report))
        }
        (_, Some("array")) => Ok(array(std::slice::from_ref(node), &schema["items"], path, report)),
        (Value::Map(entries), Some("object") | None) => Ok(object(entries, schema, path, report)),
        // As in `mode: 0755`.
        (Value::Scalar { text, quoted: false }, None)
            if is_chart_value(path)
                && let Some(Ok(number)) =
                    text.strip_prefix('0').map(|it| u64::from_str_radix(it, 8)) =>
        {
            Ok(number.into())
        }
        (Value::Scalar { text, quoted }, None) => Ok(untyped(text, *quoted)),
        (Value::Scalar { text, .. }, Some(kind)) if kind != "object" => {
            scalar(text, kind, schema, path).map_err(Some)
        }
        (_, Some("object")) => {
            Err(Some((format!("{} must be a map", name(path)), map_hint(schema))))
        }
        _ => {
            Err(Some((format!("{} must be a single value", name(path)), single_hint(path).into())))
        }
    };
    result
        .map_err(|problem| {
            if let Some((message, hint)) = problem {
                report.error(path, message, hint);
            }
            report.drop_path(path);
        })
        .ok()
}

fn is_chart_value(path: &str) -> bool {
    matches!(Vec::from_iter(path.split('.'))[..], ["addons", _, "values", _, _, ..])
}

fn array(items: &[Node], schema: &Json, path: &str, report: &mut Report) -> Json {
    let mut kept = Vec::new();
    for item in items {
        // Paths count the items that are kept, as validation will.
        let item_path = format!("{path}.{}", kept.len());
        match conform(item, schema, &item_path, report) {
            Some(value) => kept.push(value),
            None if matches!(item.value, Value::Null) => {}
            None => report.drop_item(path, &item_path),
        }
    }
    Json::Array(kept)
}

fn object(entries: &[Entry], schema: &Json, path: &str, report: &mut Report) -> Json {
    let child = |key: &str| if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") };
    let mut kept = Map::new();
    for Entry { key, key_span, node } in entries {
        report.place_key(&child(key), key_span);
        let inner = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
        if *inner != Json::Bool(false) {
            // Among labels and flags, `key:` is more often meant as empty than as absent.
            let free_key = schema["additionalProperties"].is_object();
            if free_key && matches!(node.value, Value::Null) && node.span.is_empty() {
                report.warning(
                    &child(key),
                    format!("`{key}` has no value, so it is left out"),
                    "give it one; \"\" is the empty value",
                );
            }
            kept.extend(
                conform(node, inner, &child(key), report).map(|value| (key.clone(), value)),
            );
            continue;
        }
        let hint = match closest(key, keys(schema)) {
            Some(meant) => {
                // The misspelt key is not missing as well.
                report.drop_path(&child(meant));
                format!("did you mean `{meant}`?")
            }
            None => format!("the keys here are {}", list(keys(schema))),
        };
        report.error_at(key_span, format!("unknown key `{key}` in {}", name(path)), hint);
    }
    Json::Object(kept)
}

fn scalar(text: &str, kind: &str, schema: &Json, path: &str) -> Parsed<Json> {
    let choices = || schema["enum"].as_array().into_iter().flatten().filter_map(Json::as_str);
    let wrong =
        |hint: String| Err((format!("`{text}` is not valid for {}", name(path)), hint.into()));

    let is_long = schema.get("contentMediaType").is_some();
    match kind {
        "boolean" => match text.to_ascii_lowercase().parse() {
            Ok(value) => Ok(Json::Bool(value)),
            Err(_) => wrong("write true or false".to_owned()),
        },
        "integer" => {
            let min = schema["minimum"].as_u64().unwrap_or(0);
            let max = schema["maximum"].as_u64().unwrap_or(u32::MAX.into());
            match text.parse::<u64>() {
                Ok(number) if (min..=max).contains(&number) => Ok(number.into()),
                _ => wrong(format!("write a whole number from {min} to {max}")),
            }
        }
        _ if text.contains(|c: char| c.is_control() && !(is_long && "\n\t".contains(c))) => Err((
            format!("{} holds a line break or another control character", name(path)),
            "write the value on one line".into(),
        )),
        _ if choices().next().is_some() && choices().all(|choice| choice != text) => {
            if text.contains(',') && path.contains(".roles") {
                return wrong(format!("write a list in brackets: [{text}]"));
            }
            let guess = closest(text, choices()).map(|meant| format!("did you mean `{meant}`? "));
            wrong(format!("{}the choices are {}", guess.unwrap_or_default(), list(choices())))
        }
        _ => Ok(text.into()),
    }
}

/// Where the schema says nothing, a value has the type that Kubernetes would give it in YAML.
fn untyped(text: &str, quoted: bool) -> Json {
    match text.to_ascii_lowercase().as_str() {
        _ if quoted => text.into(),
        "true" | "yes" | "on" => true.into(),
        "false" | "no" | "off" => false.into(),
        _ => text.parse().map_or_else(|_| text.into(), Json::Number),
    }
}

fn single_hint(path: &str) -> String {
    if path.starts_with("nodes.") && path.contains(".taints.") {
        "write a taint as key=value:Effect, with no spaces".to_owned()
    } else {
        "put it in quotes if it holds brackets or `: `".to_owned()
    }
}

fn keys(schema: &Json) -> impl Iterator<Item = &str> {
    schema["properties"].as_object().into_iter().flat_map(|keys| keys.keys().map(String::as_str))
}

fn map_hint(schema: &Json) -> Hint {
    match keys(schema).collect::<Vec<_>>()[..] {
        [] => "write it as {key: value}".into(),
        ["file", "env"] => Hint::inline_secret("write {file: PATH} or {env: NAME}"),
        ref keys => format!("write it as {{key: value}}; its keys are {}", list(keys)).into(),
    }
}

/// A path as a reader would say it: without indexes.
fn name(path: &str) -> String {
    let keys: Vec<_> = path.split('.').filter(|part| part.parse::<usize>().is_err()).collect();
    if path.is_empty() { "the file".to_owned() } else { format!("`{}`", keys.join(".")) }
}
