//! The kubelet's configuration, for the cluster and for single nodes.

use std::collections::BTreeMap;

use serde_json::{Map, Value as Json};

use crate::config::owned;
use crate::config::report::Report;
use crate::config::types::Config;
use crate::model::Args;
use crate::model::kubelet::{
    EVICTION_HARD, Fields, KUBE_RESERVED, SYSTEM_RESERVED, fields, invalid_amounts,
};

/// The flags that stand for a whole map of the config, each with what separates key and value.
const MAP_FLAGS: [(&str, &str, char); 3] = [
    ("eviction-hard", EVICTION_HARD, '<'),
    ("kube-reserved", KUBE_RESERVED, '='),
    ("system-reserved", SYSTEM_RESERVED, '='),
];

const QUANTITY_HINT: &str =
    "write it as in `500m`, `1Gi` or `1G`; an eviction threshold may be a percentage";

fn not_a_quantity(key: &str) -> String {
    format!("the value of `{key}` is not a Kubernetes quantity")
}

/// The cluster's config, and those of single nodes by name. `minor` is that of Kubernetes.
pub fn configs(
    config: &Config,
    minor: Option<u32>,
    flags: &mut Args,
    report: &mut Report,
) -> (Fields, BTreeMap<String, Fields>) {
    let flagged = take_map_flags(flags, report);
    let mut read = |path: &str, written: &Fields| {
        let mut fields = read(path, written, minor, report);
        fields.extend(flagged.clone());
        fields
    };
    let shared = read("kubernetes.kubelet.config", &config.kubernetes.kubelet.config);
    let own = config.nodes.iter().enumerate().filter(|(_, node)| !node.kubelet.is_empty());
    let own = own.map(|(index, node)| {
        let name = node.name.clone().unwrap_or_default();
        (name, read(&format!("nodes.{index}.kubelet"), &node.kubelet))
    });
    (shared, own.collect())
}

/// Turns these flags into fields, since as flags they would drop Ironkeel's other entries.
fn take_map_flags(flags: &mut Args, report: &mut Report) -> Fields {
    let mut fields = Fields::new();
    for (flag, field, separator) in MAP_FLAGS {
        let is_it = |name: &String, _: &mut Vec<String>| name.replace('_', "-") == flag;
        for (name, values) in flags.extract_if(.., is_it).filter(|(_, values)| !values.is_empty()) {
            let pairs = values.iter().flat_map(|it| it.split(',')).filter(|it| !it.is_empty());
            let pair = |pair: &str| {
                let (key, value) = pair.split_once(separator)?;
                Some((key.trim().to_owned(), Json::from(value.trim())))
            };
            let path = format!("kubernetes.kubelet.extraArgs.{name}");
            match pairs.map(pair).collect::<Option<Fields>>() {
                Some(map) => {
                    for key in invalid_amounts(field, &map) {
                        report.error(&path, not_a_quantity(key), QUANTITY_HINT);
                    }
                    fields.insert(field.to_owned(), map.into());
                }
                None => report.error(
                    &path,
                    format!("this is not a list of `KEY{separator}VALUE`"),
                    format!("write it as the map `{field}` in `kubernetes.kubelet.config`"),
                ),
            }
        }
    }
    fields
}

fn read(path: &str, written: &Fields, minor: Option<u32>, report: &mut Report) -> Fields {
    let mut fields = written.clone();
    for (field, value) in &mut fields {
        // These map names to quantities as text, and the kubelet does not start on `cpu: 1`.
        if field.ends_with("Reserved") || field.starts_with("eviction") {
            let quantities = value.as_object_mut().into_iter().flat_map(Map::values_mut);
            for quantity in quantities.filter(|quantity| quantity.is_number()) {
                *quantity = quantity.to_string().into();
            }
        }
        for key in value.as_object().into_iter().flat_map(|map| invalid_amounts(field, map)) {
            report.error(&format!("{path}.{field}.{key}"), not_a_quantity(key), QUANTITY_HINT);
        }
        if let Some(hint) = owned::kubelet_field(field) {
            let path = format!("{path}.{field}");
            report.key_error(&path, format!("Ironkeel owns the kubelet's `{field}`"), hint);
        }
    }
    let unknown = minor.into_iter().flat_map(|minor| fields::unknown(&fields, minor));
    for found in unknown.filter(|found| owned::kubelet_field(&found.path).is_none()) {
        let path = format!("{path}.{}", found.path);
        if found.is_certain {
            report.key_error(&path, found.message, found.hint);
        } else {
            report.warning(&path, found.message, found.hint);
        }
    }
    fields
}
