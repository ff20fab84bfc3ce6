//! How an object in the cluster differs from what the API says that it would become.

use serde_json::Value;

use super::ObjectId;
use crate::base::{redact, yaml};
use crate::plan::diff;

/// Less what changes by itself, and what Helm sets after its templates.
fn essence(object: &Value) -> Value {
    let mut object = object.clone();
    for (parent, keys) in [
        ("", &["status"][..]),
        (
            "/metadata",
            &["managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"],
        ),
        ("/metadata/labels", &["app.kubernetes.io/managed-by"]),
        // It holds a copy of all the rest.
        ("/metadata/annotations", &["kubectl.kubernetes.io/last-applied-configuration"]),
    ] {
        if let Some(fields) = object.pointer_mut(parent).and_then(Value::as_object_mut) {
            fields.retain(|key, _| !keys.contains(&key.as_str()));
        }
    }
    object
}

/// `None` if they are the same. No secret of either is in it.
pub fn of(id: &ObjectId, live: &Value, next: &Value) -> Option<String> {
    if live.is_null() {
        return Some(format!("+ {id}\n"));
    }
    let mut sides = [live, next].map(essence);
    if sides[0] == sides[1] {
        return None;
    }
    sides.iter_mut().for_each(|side| drop(redact::object(side)));
    Some(match sides.map(|side| yaml::to_string(&side)) {
        [old, new] if old == new => format!("{id}: a secret changes, and is not shown\n"),
        [old, new] => diff::unified(&id.to_string(), Some(&old), &new),
    })
}

/// Removes from `next` the fields that the template `old` sets and `new` does not. Helm removes
/// them, and a dry run under another field manager does not.
pub fn drop_left_fields(next: &mut Value, old: &Value, new: &Value) {
    let (Some(fields), Some(had)) = (next.as_object_mut(), old.as_object()) else { return };
    for (key, before) in had {
        match fields.get_mut(key) {
            Some(inner) if before.is_object() => drop_left_fields(inner, before, &new[key]),
            _ if new[key].is_null() && !before.is_null() => drop(fields.shift_remove(key)),
            _ => {}
        }
    }
}

#[test]
fn a_field_that_leaves_a_template_leaves_the_object() {
    use crate::base::json::overlaid;
    use serde_json::json;
    let (old, new) = (json!({"spec": {"replicas": 3, "a": 1}}), json!({"spec": {"a": 2}}));
    let mut next = overlaid(&json!({"spec": {"replicas": 3, "a": 1, "default": 0}}), &new);
    drop_left_fields(&mut next, &old, &new);
    assert_eq!(next, json!({"spec": {"a": 2, "default": 0}}));
}

#[test]
fn no_secret_is_shown_and_no_change_is_hidden() {
    use serde_json::json;
    let secret = |word: &str| json!({"kind": "Secret", "data": {"a": word}, "metadata": {"resourceVersion": word}});
    let pod = |word: &str, image: &str| json!({"env": [{"name": "DB_PASSWORD", "value": word}], "apiKey": word, "image": image});
    let id = ObjectId::of(&secret(""), "default");
    assert_eq!(of(&id, &secret("one"), &secret("one")), None);
    assert!(
        of(&id, &secret("one"), &secret("two"))
            .is_some_and(|text| text.ends_with("is not shown\n"))
    );
    let text = of(&id, &pod("hunter1", "a"), &pod("hunter2", "b")).unwrap();
    assert!(text.contains("+image: b") && !text.contains("hunter"), "{text}");
}
