//! Versions, the defaults that go with each Kubernetes minor, and every difference between
//! versions that Ironkeel acts on.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// A release's three numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
}

pub const fn v(major: u32, minor: u32, patch: u32) -> Version {
    Version { major, minor, patch }
}

impl Version {
    /// The release line: major and minor.
    pub fn line(self) -> (u32, u32) {
        (self.major, self.minor)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.strip_prefix('v').unwrap_or(text);
        let number =
            |part: &str| part.bytes().all(|b| b.is_ascii_digit()).then(|| part.parse().ok())?;
        let mut parts = digits.split('.').map(number);
        match [(); 4].map(|()| parts.next()) {
            [Some(Some(major)), Some(Some(minor)), Some(Some(patch)), None] => {
                Ok(v(major, minor, patch))
            }
            _ => Err(format!("`{text}` is not a full version")),
        }
    }
}

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Version> for String {
    fn from(version: Version) -> Self {
        version.to_string()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

/// The version of every upstream program in a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Versions {
    pub kubernetes: Version,
    pub etcd: Version,
    pub containerd: Version,
    pub runc: Version,
    pub cni: Version,
    pub coredns: Version,
    /// Only with the built-in ingress.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub traefik: Option<Version>,
}

/// The versions that the config names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pins {
    pub kubernetes: Version,
    pub etcd: Option<Version>,
    pub containerd: Option<Version>,
    pub runc: Option<Version>,
    pub cni: Option<Version>,
    pub coredns: Option<Version>,
    pub traefik: Option<Version>,
    /// What a new cluster gets where nothing is pinned.
    pub defaults: Versions,
}

pub const KUBERNETES_MINORS: RangeInclusive<u32> = 32..=37;

/// The first with `--dry-run=server`.
pub const OLDEST_HELM: Version = v(3, 13, 0);
pub const HELM: Version = v(4, 2, 0);
pub const KUSTOMIZE: Version = v(5, 8, 1);
pub const OLDEST_KUSTOMIZE: Version = v(5, 0, 0);
pub const TRAEFIK: Version = v(3, 7, 19);
/// Earlier lines read other kinds of the Gateway API.
pub const OLDEST_TRAEFIK: Version = v(3, 7, 0);
/// kube-proxy refuses an older one.
pub const OLDEST_NFT: Version = v(1, 0, 1);
/// Older etcd has no reliable watch progress, on which the API server's cache depends.
pub const OLDEST_ETCD: Version = v(3, 5, 13);
pub const OLDEST_CONTAINERD: Version = v(1, 7, 24);
pub const OLDEST_RUNC: Version = v(1, 1, 0);
/// The first plugins that speak CNI 1.0.
pub const OLDEST_CNI: Version = v(1, 0, 0);
/// The first CoreDNS that reads `discovery.k8s.io/v1`.
pub const OLDEST_COREDNS: Version = v(1, 8, 4);

/// What a new cluster of this Kubernetes version gets.
pub fn defaults(kubernetes: Version) -> Versions {
    let (etcd, coredns) = match kubernetes.minor {
        ..=32 => (v(3, 5, 33), v(1, 11, 3)),
        33 => (v(3, 5, 33), v(1, 12, 1)),
        34 => (v(3, 6, 14), v(1, 12, 1)),
        35 => (v(3, 6, 14), v(1, 12, 4)),
        36 => (v(3, 6, 14), v(1, 14, 2)),
        37.. => (v(3, 6, 14), v(1, 14, 7)),
    };
    // containerd's long-term release. The lines that its matrix names for older minors have ended.
    Versions {
        kubernetes,
        etcd,
        containerd: v(2, 3, 4),
        runc: v(1, 5, 1),
        cni: v(1, 9, 1),
        coredns,
        traefik: None,
    }
}

/// A row of containerd's support matrix: the first patch of each line that goes with this Kubernetes.
pub fn containerd_for(kubernetes: Version) -> Vec<Version> {
    match kubernetes.minor {
        ..=32 => vec![v(1, 7, 24), v(2, 0, 1), v(2, 1, 0)],
        33 => vec![v(1, 7, 24), v(2, 0, 4), v(2, 1, 0)],
        34 => vec![v(1, 7, 28), v(2, 0, 6), v(2, 1, 3)],
        35 => vec![v(1, 7, 28), v(2, 1, 5), v(2, 2, 0)],
        36 => vec![v(2, 2, 0), v(2, 3, 0)],
        37.. => vec![v(2, 3, 0), v(2, 4, 0)],
    }
}

/// Whether that matrix has this containerd. A line that is newer than the whole row is taken to work.
pub fn containerd_suits(containerd: Version, kubernetes: Version) -> bool {
    let row = containerd_for(kubernetes);
    row.iter().all(|first| first.line() < containerd.line())
        || row.iter().any(|first| first.line() == containerd.line() && *first <= containerd)
}

/// The last day on which this line of Kubernetes gets fixes.
pub fn kubernetes_ends(version: Version) -> Option<&'static str> {
    Some(match version.minor {
        32 => "2026-02-28",
        33 => "2026-06-28",
        34 => "2026-10-27",
        35 => "2027-02-28",
        36 => "2027-06-28",
        37 => "2027-10-28",
        _ => return None,
    })
}

/// The last month in which this line of containerd does, as its makers announced it.
pub fn containerd_ends(version: Version) -> Option<&'static str> {
    Some(match version.line() {
        (1, 7) => "2026-09",
        (2, 0) => "2025-11",
        (2, 1) => "2026-07",
        (2, 2) => "2026-11",
        (2, 3) => "2028-04",
        _ => return None,
    })
}

/// The version that etcd must reach before it may go from `from` to `to`, if it may not yet.
pub fn etcd_step_before(from: Version, to: Version) -> Option<Version> {
    // Each line's first patch that upgrades cleanly to the next.
    let gateway = |minor: u32| match minor {
        5 => v(3, 5, 32),
        6 => v(3, 6, 11),
        minor => v(3, minor, 0),
    };
    if to.line() <= from.line() {
        None
    } else if from < gateway(from.minor) {
        Some(gateway(from.minor))
    } else {
        (to.line() > (from.major, from.minor + 1)).then(|| gateway(from.minor + 1))
    }
}

/// containerd tests upgrades to the next minor, and from one long-term release to the next.
pub fn containerd_skips(from: Version, to: Version) -> bool {
    let next = if from.line() == (1, 7) { (2, 0) } else { (from.major, from.minor + 1) };
    to.line() > next && (from.line(), to.line()) != ((1, 7), (2, 3))
}

impl Pins {
    /// What is not pinned stays as recorded, so that a newer Ironkeel alone upgrades nothing.
    pub fn resolve(&self, recorded: Option<&Versions>) -> Versions {
        let base = recorded.copied().unwrap_or(self.defaults);
        Versions {
            kubernetes: self.kubernetes,
            etcd: self.etcd.unwrap_or(base.etcd),
            containerd: self.containerd.unwrap_or(base.containerd),
            runc: self.runc.unwrap_or(base.runc),
            cni: self.cni.unwrap_or(base.cni),
            coredns: self.coredns.unwrap_or(base.coredns),
            traefik: self.defaults.traefik.map(|it| self.traefik.or(base.traefik).unwrap_or(it)),
        }
    }
}

impl Versions {
    pub fn authentication_config_is_stable(&self) -> bool {
        self.kubernetes.minor >= 34
    }

    pub fn kubelet_refuses_cgroup_v1(&self) -> bool {
        self.kubernetes.minor >= 35
    }

    /// Before 3.6 it holds 100,000 entries in memory by default.
    pub fn etcd_keeps_a_long_log(&self) -> bool {
        self.etcd.line() < (3, 6)
    }

    pub fn containerd_has_config_v3(&self) -> bool {
        self.containerd.major >= 2
    }

    /// `bin_dir` became the list `bin_dirs`.
    pub fn containerd_has_cni_bin_dirs(&self) -> bool {
        self.containerd >= v(2, 1, 0)
    }

    pub fn portmap_speaks_nftables(&self) -> bool {
        self.cni >= v(1, 6, 0)
    }

    /// Before, that backend took a host port's number on every address that the node forwards to.
    pub fn portmap_is_sound_with_nftables(&self) -> bool {
        self.cni >= v(1, 9, 0)
    }

    pub fn coredns_can_exempt_zones_from_cache(&self) -> bool {
        self.coredns >= v(1, 9, 4)
    }
}

/// The newest that has been run.
pub const KUBERNETES: &str = "1.34.3";

#[test]
fn upgrade_paths_follow_upstream() {
    assert_eq!(etcd_step_before(v(3, 5, 16), v(3, 5, 30)), None);
    assert_eq!(etcd_step_before(v(3, 5, 30), v(3, 6, 14)), Some(v(3, 5, 32)));
    assert_eq!(etcd_step_before(v(3, 5, 33), v(3, 6, 14)), None);
    assert_eq!(etcd_step_before(v(3, 5, 33), v(3, 7, 1)), Some(v(3, 6, 11)));
    let skips = |to| containerd_skips(v(1, 7, 24), to);
    assert_eq!([v(2, 0, 6), v(2, 1, 9), v(2, 3, 4)].map(skips), [false, true, false]);
}
