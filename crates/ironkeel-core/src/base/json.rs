//! Reads and merges untyped JSON.

use serde_json::Value;

/// The items of an array. Anything else has none.
pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

/// `base` with the fields of `top`, at any depth. Lists and single values are replaced.
pub fn overlaid(base: &Value, top: &Value) -> Value {
    let (Some(old), Some(new)) = (base.as_object(), top.as_object()) else { return top.clone() };
    let mut fields = old.clone();
    fields.extend(new.iter().map(|(key, value)| (key.clone(), overlaid(&base[key], value))));
    fields.into()
}
