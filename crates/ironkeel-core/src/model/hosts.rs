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
    pub target: Target,
}

/// The nodes that get something: all, unless it names roles or nodes.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    pub roles: Vec<Role>,
    pub nodes: Vec<String>,
}

/// A runtime handler of containerd's.
#[derive(Clone, Debug, PartialEq)]
pub struct Handler {
    pub name: String,
    pub shim: String,
    pub binary: Option<String>,
    pub target: Target,
}

pub const RUNC_SHIM: &str = "io.containerd.runc.v2";

impl Handler {
    /// The label of the Nodes that have it, if only some do.
    pub fn label(&self) -> Option<String> {
        (!self.target.is_all()).then(|| format!("runtime.ironkeel/{}", self.name))
    }
}

impl Target {
    pub fn is_all(&self) -> bool {
        self.roles.is_empty() && self.nodes.is_empty()
    }

    pub fn has(&self, node: &Node) -> bool {
        self.is_all()
            || self.nodes.contains(&node.name)
            || self.roles.iter().any(|role| node.is(*role))
    }
}

/// What the user adds to the hosts, or has elsewhere on them.
#[derive(Clone, Debug, PartialEq)]
pub struct HostSetup {
    pub extras: Vec<Extra>,
    pub handlers: Vec<Handler>,
    /// The paths of containerd's drop-ins, as written.
    pub drop_ins: Vec<(String, Target)>,
    /// The socket of a container runtime that the user runs.
    pub runtime_socket: Option<String>,
    /// Where each of the usual data folders really is.
    pub data_folders: BTreeMap<String, String>,
}
