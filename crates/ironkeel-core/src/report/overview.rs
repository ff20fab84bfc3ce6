//! A cluster at a glance: its status, and what a picture of it needs besides.

use std::collections::BTreeMap;

use serde::Serialize;

use super::lifetime;
use super::status::{self, Status};
use crate::base::text::span;
use crate::model::cert::CertInfo;
use crate::plan::Survey;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Overview {
    pub status: Status,
    /// The file's, by node.
    pub labels: BTreeMap<String, BTreeMap<String, String>>,
    /// Each CA, and of each kind of leaf the one that expires first.
    pub certificates: Vec<Lifetime>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lifetime {
    pub name: &'static str,
    /// Absent for a CA.
    pub node: Option<String>,
    /// The share of its life that is left, from 0 to 1.
    pub share: f64,
    /// As a person says it. Absent once it has expired.
    pub left: Option<String>,
    pub overdue: bool,
}

pub fn assess(survey: &Survey) -> Overview {
    let now = lifetime::now(survey);
    let of = |name, node: Option<&str>, info: &CertInfo| {
        let left = info.not_after - now;
        Lifetime {
            name,
            node: node.map(str::to_owned),
            share: (left as f64 / info.lifetime().max(1) as f64).clamp(0.0, 1.0),
            left: (left > 0).then(|| span(left)),
            overdue: info.is_overdue(now),
        }
    };
    let mut soonest = BTreeMap::new();
    for (node, found) in survey.seen() {
        for (leaf, held) in &found.certs {
            let known = soonest.entry(leaf).or_insert((&node.name, &held.info));
            if held.info.not_after < known.1.not_after {
                *known = (&node.name, &held.info);
            }
        }
    }
    let keys = survey.keyring.map(|(_, keys)| keys);
    let authorities = keys.iter().flat_map(|keys| &keys.authorities);
    let certificates = authorities
        .map(|(ca, signer)| of(ca.name(), None, &signer.info))
        .chain(
            keys.and_then(|keys| keys.api_certificate.as_ref())
                .map(|it| of("api-public", None, it)),
        )
        .chain(
            soonest
                .into_iter()
                .map(|(leaf, (node, info))| of(leaf.profile().stem, Some(node), info)),
        );
    let labelled = survey.cluster.nodes.iter().filter(|node| !node.labels.is_empty());
    Overview {
        status: status::assess(survey),
        labels: labelled.map(|node| (node.name.clone(), node.labels.clone())).collect(),
        certificates: certificates.collect(),
    }
}
