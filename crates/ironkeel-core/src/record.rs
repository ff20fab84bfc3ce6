//! What a cluster remembers about itself, so that no operator has to.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::kube::Carried;
use crate::model::{Network, Node, Role, Ssh};
use crate::observation::Observation;
use crate::renewal::Issuance;
use crate::site::Footing;
use crate::unit::Unit;
use crate::version::Versions;

/// The version of [`Record`] and [`Membership`]. Format 1 lacks `carried`, and on a node the checksum.
pub const FORMAT: u32 = 2;

/// Kept on every controller.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    pub cluster_id: String,
    pub name: String,
    /// The highest wins.
    pub generation: u64,
    pub network: Network,
    pub api_port: u16,
    pub versions: Versions,
    pub members: BTreeMap<String, Member>,
    /// The peer URL of each founding etcd member, until etcd has formed. Once it is empty, no
    /// member is ever again told to start a new etcd cluster.
    pub founders: BTreeMap<String, String>,
    #[serde(default)]
    pub issuance: Issuance,
    /// Nodes that a restore brought back into the API, and that are no members.
    #[serde(default)]
    pub ghosts: BTreeSet<String>,
    #[serde(default)]
    pub footing: Footing,
    /// For each node that leaves and joins again, what its new Node gets from the old one.
    #[serde(default)]
    pub carried: BTreeMap<String, Carried>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub address: IpAddr,
    #[serde(default)]
    pub second_address: Option<IpAddr>,
    pub roles: BTreeSet<Role>,
    #[serde(default)]
    pub skips: BTreeSet<Unit>,
    pub ssh: Ssh,
    /// The public half of the key that the node made when it joined.
    pub identity: String,
    pub host_keys: Vec<String>,
    /// It has had a vote in etcd, so it cannot come back without its data.
    pub voter: bool,
    /// It was a controller before it took on etcd, so it need not wait for its vote to count as one.
    #[serde(default)]
    pub keeps_say: bool,
    /// It is drained and its removal has begun, which any later run finishes.
    pub departing: bool,
    /// It runs nothing older. This is all that is known of a node that does not answer.
    pub floor: Versions,
    /// Until when certificates from before a cut in `pki.leafLifetime` last, in Unix seconds.
    pub certs_expire: i64,
}

impl Member {
    pub fn node(&self, name: &str) -> Node {
        Node {
            name: name.to_owned(),
            address: self.address,
            second_address: self.second_address,
            skips: self.skips.clone(),
            roles: self.roles.clone(),
            labels: BTreeMap::new(),
            taints: BTreeSet::new(),
            macs: Vec::new(),
            maintenance: false,
            ssh: self.ssh.clone(),
        }
    }

    /// Whether it counts in a majority of the controllers. One that is joining does not yet.
    pub fn has_say(&self) -> bool {
        self.roles.contains(&Role::Controller)
            && (self.voter || self.keeps_say || !self.roles.contains(&Role::Etcd))
    }

    /// Whether `found` is the machine that joined.
    pub fn is_on(&self, found: &Observation) -> bool {
        found.membership.is_some() && found.identity.as_ref() == Some(&self.identity)
    }
}

/// Kept on every node: the first thing written when it joins, and the last that `reset` removes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    pub format: u32,
    pub cluster_id: String,
    pub cluster_name: String,
    pub node: String,
}

/// Reads a stored file, unless a newer Ironkeel wrote it: rewriting that would drop what this one
/// does not know. The error never quotes the file, which may hold secrets.
pub fn read_versioned<T: serde::de::DeserializeOwned>(text: &str, known: u32) -> Result<T, String> {
    #[derive(Deserialize)]
    struct Header {
        format: u32,
    }
    let damaged = |error: serde_json::Error| format!("it is damaged at line {}", error.line());
    match serde_json::from_str::<Header>(text).map_err(damaged)?.format {
        format if format > known => Err(format!(
            "it has format {format}, and this Ironkeel knows only {known}: use a newer Ironkeel"
        )),
        _ => serde_json::from_str(text).map_err(damaged),
    }
}
