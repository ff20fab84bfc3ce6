//! A cluster at a glance: its status, and what a picture of it needs besides.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;

use super::lifetime;
use super::status::{self, Status};
use crate::base::text::span;
use crate::finding::{Finding, Id, Severity};
use crate::model::cert::CertInfo;
use crate::plan::Survey;
use crate::services::load_balancer::Service;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub status: Status,
    /// The file's, by node.
    pub labels: BTreeMap<String, BTreeMap<String, String>>,
    /// Each CA, and of each kind of leaf the one that expires first.
    pub certificates: Vec<Lifetime>,
    /// The members that are no longer in the file.
    pub leaving: Vec<Leaving>,
    /// Unknown while the API does not answer.
    pub load_balancers: Option<Vec<LoadBalancer>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LoadBalancer {
    /// As in `NAMESPACE/NAME`.
    pub service: String,
    /// Each with the nodes that announce it, if that is known and Ironkeel's to do.
    pub addresses: Vec<(IpAddr, Option<Vec<String>>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Leaving {
    pub name: String,
    pub address: IpAddr,
}

impl Overview {
    /// Leaves one list of findings, which every verdict follows. `doctor` folds what `status` finds
    /// under its causes, and may have looked at another moment.
    pub fn with_diagnosis(mut self, diagnosis: &[Finding]) -> Self {
        let is_error = |it: &Finding| it.severity == Severity::Error;
        let (errors, warnings): (Vec<_>, Vec<_>) = diagnosis.iter().cloned().partition(is_error);
        self.status.findings.retain(|it| is_error(it) && errors.is_empty());
        self.status.add_errors(errors);
        // The page shows the plan too, which has each file that an unapplied setting changes.
        let is_drift = |it: &Finding| {
            matches!(it.id, Id::FileDiffers | Id::FileMissing) && it.consequences.is_empty()
        };
        self.status.findings.extend(warnings.into_iter().filter(|it| !is_drift(it)));
        self
    }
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
    let members = survey.with_departing.nodes.iter();
    let leaving = members.filter(|it| survey.cluster.node(&it.name).is_none());
    let load_balancer = |it: &Service| {
        let is_ours = !it.is_foreign && !survey.cluster.pool.is_empty();
        let announced = |address: &IpAddr| {
            let nodes = survey.announcers(*address).filter(|_| is_ours);
            (*address, nodes.map(|all| all.into_iter().map(str::to_owned).collect()))
        };
        LoadBalancer {
            service: it.title.clone(),
            addresses: it.addresses.iter().map(announced).collect(),
        }
    };
    let api = survey.world.api.as_ref().ok();
    Overview {
        load_balancers: api.map(|api| api.load_balancers.iter().map(load_balancer).collect()),
        leaving: leaving.map(|it| Leaving { name: it.name.clone(), address: it.address }).collect(),
        status: status::assess(survey),
        labels: labelled.map(|node| (node.name.clone(), node.labels.clone())).collect(),
        certificates: certificates.collect(),
    }
}
