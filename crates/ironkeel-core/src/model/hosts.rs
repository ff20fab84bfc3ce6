//! What the user adds to the hosts, or runs instead of Ironkeel.

use std::collections::BTreeMap;

use super::{KeyFiles, Node, Role};

#[derive(Clone, Debug, PartialEq)]
pub struct ExternalEtcd {
    pub endpoints: Vec<String>,
    pub ca: String,
    pub client: KeyFiles,
}

/// A file or a unit of the user's.
#[derive(Clone, Debug, PartialEq)]
pub struct Extra {
    pub path: String,
    pub source: String,
    pub mode: u32,
    pub owner: String,
    pub roles: Vec<Role>,
    pub nodes: Vec<String>,
}

impl Extra {
    pub fn goes_to(&self, node: &Node) -> bool {
        (self.roles.is_empty() && self.nodes.is_empty())
            || self.nodes.contains(&node.name)
            || self.roles.iter().any(|role| node.is(*role))
    }
}

/// What the user adds to the hosts, or has elsewhere on them.
#[derive(Clone, Debug, PartialEq)]
pub struct HostSetup {
    pub extras: Vec<Extra>,
    /// The socket of a container runtime that the user runs.
    pub runtime_socket: Option<String>,
    /// Where each of the usual data folders really is.
    pub data_folders: BTreeMap<String, String>,
}
