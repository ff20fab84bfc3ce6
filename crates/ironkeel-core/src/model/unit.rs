//! The systemd services of a node.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::artifact::Program;
use super::layout;

/// A systemd unit that Ironkeel runs. They are listed in the order in which they start, and in
/// which changes reach them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    IronkeelBalancer,
    IronkeelNode,
    Containerd,
    Kubelet,
    KubeProxy,
}

impl Unit {
    pub const ALL: [Self; 9] = [
        Self::Etcd,
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::KubeScheduler,
        Self::IronkeelBalancer,
        Self::IronkeelNode,
        Self::Containerd,
        Self::Kubelet,
        Self::KubeProxy,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::IronkeelBalancer => "ironkeel-balancer",
            Self::IronkeelNode => "ironkeel-node",
            Self::Containerd => "containerd",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
        }
    }

    pub fn service(self) -> String {
        [self.name(), ".service"].concat()
    }

    /// The socket unit that holds this service's port across restarts.
    pub fn socket(self) -> Option<String> {
        (self == Self::IronkeelBalancer).then(|| format!("{}.socket", self.name()))
    }

    pub fn path(self) -> String {
        [layout::UNITS, "/", self.name(), ".service"].concat()
    }

    /// Where the unit notes, each time it starts, the digests of what it started with.
    pub fn stamp_path(self) -> String {
        format!("{}/{}", layout::STAMPS, self.name())
    }

    /// The account that it runs as, and that alone may read its keys.
    pub fn user(self) -> &'static str {
        if self.is_control_plane() || self == Self::IronkeelBalancer { self.name() } else { ROOT }
    }

    /// The upstream program that it runs, if it is not one of Ironkeel's own.
    pub fn program(self) -> Option<Program> {
        match self {
            Self::Etcd => Some(Program::Etcd),
            Self::KubeApiserver => Some(Program::KubeApiserver),
            Self::KubeControllerManager => Some(Program::KubeControllerManager),
            Self::KubeScheduler => Some(Program::KubeScheduler),
            Self::Containerd => Some(Program::Containerd),
            Self::Kubelet => Some(Program::Kubelet),
            Self::KubeProxy => Some(Program::KubeProxy),
            Self::IronkeelBalancer | Self::IronkeelNode => None,
        }
    }

    /// Where its files from before a restart are kept, until it has proved healthy.
    pub fn trial_path(self) -> String {
        format!("{}/before-{}.json", layout::STATE, self.name())
    }

    /// Where a unit's flags stand in `cluster.yaml`.
    pub fn flags_key(self) -> Option<&'static str> {
        match self {
            Self::Etcd => Some("etcd.extraArgs"),
            Self::KubeApiserver => Some("kubernetes.apiServer.extraArgs"),
            Self::KubeControllerManager => Some("kubernetes.controllerManager.extraArgs"),
            Self::KubeScheduler => Some("kubernetes.scheduler.extraArgs"),
            Self::Kubelet => Some("kubernetes.kubelet.extraArgs"),
            Self::KubeProxy => Some("kubernetes.kubeProxy.extraArgs"),
            Self::IronkeelBalancer | Self::IronkeelNode | Self::Containerd => None,
        }
    }

    pub fn is_control_plane(self) -> bool {
        self <= Self::KubeScheduler
    }
}

pub const ROOT: &str = "root";

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
