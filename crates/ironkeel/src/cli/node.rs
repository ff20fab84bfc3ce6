//! The arguments of the commands that work on single nodes.

use clap::{Args, Subcommand, ValueEnum};
use ironkeel_core::model::Role;

use super::{Consent, Losses, Risks, lifetime};

#[derive(Subcommand)]
pub enum NodeCommand {
    /// Drain, reboot and uncordon nodes in turn
    Reboot {
        #[command(flatten)]
        nodes: Nodes,
        #[command(flatten)]
        turn: Turn,
    },
    /// Drain each node in turn, run a command or its OS's upgrade, reboot it if the OS asks, and uncordon it
    Patch {
        #[command(flatten)]
        nodes: Nodes,
        /// Reboot each node, whether or not its OS asks
        #[arg(long)]
        reboot: bool,
        /// How long the command may take on one node
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = lifetime)]
        timeout: i64,
        #[command(flatten)]
        turn: Turn,
        /// A program and its arguments, run as root [default: the distribution's own upgrade]
        #[arg(last = true, value_name = "COMMAND")]
        command: Vec<String>,
    },
    /// Cordon nodes and evict their pods, until `node uncordon`
    Drain {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        losses: Losses,
    },
    /// Let nodes take pods again after `node drain`
    Uncordon {
        #[command(flatten)]
        nodes: Nodes,
        #[command(flatten)]
        consent: Consent,
    },
    /// Take a node out of the cluster, install its OS again, and admit it afresh
    Reinstall {
        name: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        risks: Risks,
    },
    /// Admit a wiped or swapped machine under its old name
    Replace {
        name: String,
        #[command(flatten)]
        consent: Consent,
        #[command(flatten)]
        risks: Risks,
    },
}

/// Which nodes of the file.
#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Nodes {
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Every node with this role
    #[arg(long)]
    pub role: Option<NodeRole>,
    /// Every node
    #[arg(long)]
    pub all: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum NodeRole {
    Controller,
    Worker,
    Etcd,
}

impl From<NodeRole> for Role {
    fn from(role: NodeRole) -> Self {
        match role {
            NodeRole::Controller => Self::Controller,
            NodeRole::Worker => Self::Worker,
            NodeRole::Etcd => Self::Etcd,
        }
    }
}

/// What a node's turn out of service may cost.
#[derive(Args, Clone, Copy)]
pub struct Turn {
    /// Reboot a control plane node or etcd member that the cluster cannot spare
    #[arg(long)]
    pub allow_downtime: bool,
    #[command(flatten)]
    pub consent: Consent,
    #[command(flatten)]
    pub losses: Losses,
}

#[derive(Args)]
pub struct Logs {
    pub node: String,
    /// Such as kubelet, etcd, kube-apiserver, or any other of systemd's
    pub unit: String,
    /// Go on showing new lines
    #[arg(short, long)]
    pub follow: bool,
    /// As in 10m, 2h or "2026-01-31 08:00" [default: the last 200 lines]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    pub since: Option<String>,
}
