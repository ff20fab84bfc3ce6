//! Reads values out of untyped JSON.

use serde_json::Value;

/// One of the API's times, in Unix seconds.
pub fn seconds(value: &Value) -> Option<i64> {
    let format = &time::format_description::well_known::Rfc3339;
    Some(time::OffsetDateTime::parse(value.as_str()?, format).ok()?.unix_timestamp())
}

pub fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}
