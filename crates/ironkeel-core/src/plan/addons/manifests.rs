//! Reads manifests as kubectl does, and holds them against each other.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{LoadedAddon, Object, ObjectId, broken};
use crate::base::json::items;
use crate::base::yaml::documents;
use crate::finding::Finding;
use crate::model::Cluster;
use crate::model::outbound::ImageReference;
use crate::render::objects;

pub fn read(origin: &str, text: &str) -> Result<Vec<Object>, String> {
    let mut objects = Vec::new();
    for (index, document) in documents(text)?.into_iter().enumerate() {
        let is_list = document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
            && document["items"].is_array();
        for body in
            if is_list { items(&document["items"]).cloned().collect() } else { vec![document] }
        {
            let id = ObjectId::of(&body, "default");
            let parts =
                [("apiVersion", &id.api_version), ("kind", &id.kind), ("metadata.name", &id.name)];
            if let Some((key, _)) = parts.iter().find(|(_, text)| text.is_empty()) {
                return Err(format!(
                    "its document {} has no `{key}`, so it is no Kubernetes object",
                    index + 1
                ));
            }
            // They become parts of a URL.
            let is_odd = |part: &str| {
                ["", ".", ".."].contains(&part) || part.contains(['/', '%', '?', '#', '\\'])
            };
            if id
                .api_version
                .splitn(2, '/')
                .chain([id.name.as_str()])
                .chain(id.namespace.as_deref())
                .any(is_odd)
            {
                return Err(format!(
                    "{id} has a name, namespace or version that no object can have"
                ));
            }
            objects.push(Object { origin: origin.to_owned(), body });
        }
    }
    Ok(objects)
}

/// If one of its objects is also Ironkeel's own, an `earlier` add-on's, or there twice: each
/// `apply` would undo the other.
pub fn rivalry<'a>(
    order: &LoadedAddon,
    earlier: impl Iterator<Item = &'a LoadedAddon>,
    cluster: &Cluster,
) -> Option<Finding> {
    let own = objects::all(cluster, &cluster.pins.resolve(None), objects::Found::default());
    let mut taken = Vec::from_iter(own.iter().map(|object| {
        let id = ObjectId::of(object, "");
        (
            ObjectId { namespace: id.namespace.filter(|name| !name.is_empty()), ..id },
            "Ironkeel itself".to_owned(),
        )
    }));
    taken.extend(
        earlier.flat_map(|other| other.ids().map(|id| (id, format!("the add-on {}", other.name)))),
    );
    for (object, mut id) in order.objects().iter().zip(order.ids()) {
        id.namespace.take_if(|_| id.kind == "Namespace" || id.kind == "CustomResourceDefinition");
        if let Some((_, owner)) = taken.iter().find(|(other, _)| other.is(&id)) {
            return Some(broken(
                &order.name,
                &format!("{}, {id}", object.origin),
                &format!("{owner} has this object too"),
            ));
        }
        taken.push((id, object.origin.clone()));
    }
    None
}

/// The images of every container in `tree`.
pub fn images(tree: &Value, found: &mut BTreeSet<ImageReference>) {
    match tree {
        Value::Array(all) => all.iter().for_each(|inner| images(inner, found)),
        Value::Object(fields) => {
            let containers =
                ["containers", "initContainers"].into_iter().flat_map(|key| items(&tree[key]));
            found.extend(
                containers
                    .filter_map(|container| ImageReference::parse(container["image"].as_str()?)),
            );
            fields.values().for_each(|inner| images(inner, found));
        }
        _ => {}
    }
}

#[test]
fn yaml_means_what_it_does_to_kubectl() {
    let text = "# a\n---\n---\nkind: List\nitems:\n- {apiVersion: v1, kind: A, metadata: {name: a}, mode: 0644, flag: yes, text: '0644'}\n";
    let body = &read("f", text).unwrap()[0].body;
    assert_eq!(
        serde_json::json!([body["mode"], body["flag"], body["text"]]),
        serde_json::json!([420, true, "0644"])
    );
    for (text, reason) in [
        ("kind: A\npassword: [hunter22\n", "not valid YAML at line"),
        ("replicas: 2\n", "has no `apiVersion`"),
        ("{apiVersion: v1, kind: A, metadata: {name: ../b}}", "no object can have"),
    ] {
        let refusal = read("f", text).unwrap_err();
        assert!(refusal.contains(reason) && !refusal.contains("hunter22"), "{refusal}");
    }
}
