//! Reads and writes YAML as Kubernetes does.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Each document of a YAML or JSON text. The error quotes none of it, since it may hold a Secret.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    let most = 50_000_000;
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! { max_events: most, max_nodes: most, max_total_scalar_bytes: 4 * most, max_depth: 200, max_documents: 100_000, enforce_alias_anchor_ratio: false },
        // As in `defaultMode: 0644`.
        legacy_octal_numbers: true,
        strict_indentation: false,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        match error.location() {
            Some(at) => {
                format!("it is not valid YAML at line {}, column {}", at.line(), at.column())
            }
            None => "it is not valid YAML".to_owned(),
        }
    })
}

/// Without the empty ones.
pub fn documents(text: &str) -> Result<Vec<Value>, String> {
    Ok(parse::<Value>(text)?.into_iter().filter(|document| !document.is_null()).collect())
}

pub fn to_string(value: &impl Serialize) -> String {
    // Long lines stay whole, so that diffs and `grep` show whole values.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX };
    serde_saphyr::to_string_with_options(value, options).expect("plain data always serializes")
}
