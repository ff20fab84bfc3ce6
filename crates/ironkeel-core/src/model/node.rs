//! A node of the cluster, and how to reach it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::layout::port;
use super::unit::Unit;
use super::{SecretSource, https};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Controller,
    Etcd,
    Worker,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Controller => "controller",
            Self::Etcd => "etcd",
            Self::Worker => "worker",
        })
    }
}

/// One machine of the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub address: IpAddr,
    /// Of the other family, with dual stack.
    pub second_address: Option<IpAddr>,
    /// The units in whose place the user has something else.
    pub skips: BTreeSet<Unit>,
    /// Includes [`Role::Etcd`] where it is implied.
    pub roles: BTreeSet<Role>,
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeSet<Taint>,
    /// In lower case, with colons.
    pub macs: Vec<String>,
    pub maintenance: bool,
    pub ssh: Ssh,
}

/// A taint of a Node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
}

impl Taint {
    /// Whether it keeps away the pods that do not tolerate it.
    pub fn repels(&self) -> bool {
        self.effect != "PreferNoSchedule"
    }
}

impl fmt::Display for Taint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let equals = if self.value.is_empty() { "" } else { "=" };
        write!(f, "{}{equals}{}:{}", self.key, self.value, self.effect)
    }
}

/// How to reach a node. What is absent is left to the user's SSH config. Paths are as written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ssh {
    pub host: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub key: Option<String>,
    pub jump: Vec<String>,
    pub config_file: Option<String>,
    pub sudo_password: Option<SecretSource>,
}

impl Node {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + use<> {
        [self.address].into_iter().chain(self.second_address)
    }

    pub fn is(&self, role: Role) -> bool {
        self.roles.contains(&role)
    }

    /// Whether it is a Kubernetes Node. One that has only the role `etcd` is not.
    pub fn has_kubelet(&self) -> bool {
        self.is(Role::Controller) || self.is(Role::Worker)
    }

    pub fn runs(&self, unit: Unit) -> bool {
        match unit {
            unit if self.skips.contains(&unit) => false,
            Unit::Etcd => self.is(Role::Etcd),
            Unit::IronkeelNode => true,
            unit if unit.is_control_plane() => self.is(Role::Controller),
            _ => self.has_kubelet(),
        }
    }

    pub fn units(&self) -> impl Iterator<Item = Unit> {
        Unit::ALL.into_iter().filter(|unit| self.runs(*unit))
    }

    pub fn peer_url(&self) -> String {
        https(self.address, port::ETCD_PEER)
    }
}

/// A Node's labels and taints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LabelsAndTaints {
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeSet<Taint>,
}
