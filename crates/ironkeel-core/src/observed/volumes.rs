//! PersistentVolumes whose data is on one node.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::pods::EvictablePod;
use crate::base::json::items;

/// A PersistentVolume that has been used, and that not every node can reach.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LocalVolume {
    pub name: String,
    /// As `NAMESPACE/NAME`.
    pub claim: Option<String>,
    /// On the node, if it is a `local` or `hostPath` volume.
    pub path: Option<String>,
    /// Of its node affinity. A `hostPath` volume may have none, and is then where its pod is.
    pub terms: Vec<Value>,
}

impl LocalVolume {
    pub fn is_used_by(&self, pod: &EvictablePod) -> bool {
        self.claim.as_ref().is_some_and(|claim| pod.claims.contains(claim))
    }

    /// Whether its node affinity selects the Node of this name and these labels.
    pub fn selects(&self, node: &str, labels: &BTreeMap<String, String>) -> bool {
        let label = |expression: &Value| {
            let value = expression["key"].as_str().and_then(|key| labels.get(key));
            holds(expression, value.map(String::as_str))
        };
        self.terms.iter().any(|term| {
            items(&term["matchExpressions"]).all(label)
                && items(&term["matchFields"]).all(|field| holds(field, Some(node)))
        })
    }
}

/// Whether one requirement of a selector holds for a label with this value.
fn holds(requirement: &Value, value: Option<&str>) -> bool {
    let listed = value.is_some_and(|value| items(&requirement["values"]).any(|it| it == value));
    let number = |text: Option<&str>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(requirement["values"][0].as_str()));
    match requirement["operator"].as_str() {
        Some("In") => listed,
        Some("NotIn") => !listed,
        Some("Exists") => value.is_some(),
        Some("Gt") => numbers.is_some_and(|(value, bound)| value > bound),
        Some("Lt") => numbers.is_some_and(|(value, bound)| value < bound),
        _ => value.is_none(),
    }
}

impl fmt::Display for LocalVolume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.claim.iter().try_for_each(|claim| write!(f, ", claimed by {claim}"))?;
        self.path.iter().try_for_each(|path| write!(f, ", at {path}"))
    }
}
