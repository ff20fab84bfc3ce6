//! Reads values out of untyped JSON.

use serde_json::Value;

/// The items of an array. Anything else has none.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
