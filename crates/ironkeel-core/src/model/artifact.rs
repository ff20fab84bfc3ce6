//! Upstream's downloads: where each is, how it is checked, and where it lands on a node.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::layout;
use crate::base::digest;
use crate::base::version::{self, Version, Versions};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Arch {
    #[default]
    Amd64,
    Arm64,
}

impl Arch {
    /// From what `uname -m` prints.
    pub fn from_machine(machine: &str) -> Option<Self> {
        match machine {
            "x86_64" => Some(Self::Amd64),
            "aarch64" | "arm64" => Some(Self::Arm64),
            _ => None,
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Program {
    Etcd,
    KubeApiserver,
    KubeControllerManager,
    KubeScheduler,
    Containerd,
    Runc,
    /// The plugins that the built-in network calls.
    Cni,
    /// The others in the same download, for a network of the user's own.
    CniExtra,
    Coredns,
    Kubelet,
    KubeProxy,
    Kubectl,
    /// Its version is the file's, not the cluster's.
    Helm,
    Traefik,
    /// It runs on the operator's machine, at the file's version.
    Kustomize,
    /// For people. A node gets it only if it can be had.
    Crictl,
}

impl Program {
    /// One for each download that a cluster may need.
    pub const ALL: [Self; 14] = [
        Self::Etcd,
        Self::KubeApiserver,
        Self::KubeControllerManager,
        Self::KubeScheduler,
        Self::Containerd,
        Self::Runc,
        Self::Cni,
        Self::Coredns,
        Self::Kubelet,
        Self::KubeProxy,
        Self::Kubectl,
        Self::Helm,
        Self::Traefik,
        Self::Kustomize,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::Containerd => "containerd",
            Self::Runc => "runc",
            Self::Cni => "cni",
            Self::CniExtra => "cni-extra",
            Self::Coredns => "coredns",
            Self::Kubelet => "kubelet",
            Self::KubeProxy => "kube-proxy",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Traefik => "traefik",
            Self::Kustomize => "kustomize",
            Self::Crictl => "crictl",
        }
    }

    /// This program at the cluster's version.
    pub fn of(self, versions: &Versions) -> Release {
        let version = match self {
            Self::Etcd => versions.etcd,
            Self::Containerd => versions.containerd,
            Self::Runc => versions.runc,
            Self::Cni | Self::CniExtra => versions.cni,
            Self::Coredns => versions.coredns,
            Self::Helm => version::HELM,
            Self::Traefik => versions.traefik.unwrap_or(version::TRAEFIK),
            Self::Kustomize => version::KUSTOMIZE,
            Self::Crictl => Version { patch: 0, ..versions.kubernetes },
            _ => versions.kubernetes,
        };
        Release { program: self, version }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Release {
    pub program: Program,
    pub version: Version,
}

/// Two URLs less their `https://`, which is also their place in a mirror.
#[derive(Clone, Debug, PartialEq)]
pub struct Download {
    pub file: String,
    pub checksums: String,
}

impl Release {
    pub fn dir(&self) -> String {
        format!("{}/{}/{}", layout::OPT, self.program.name(), self.version)
    }

    /// The path of one of this release's files on a node.
    pub fn file(&self, name: &str) -> String {
        format!("{}/{name}", self.dir())
    }

    pub fn executable(&self) -> String {
        self.file(self.program.name())
    }

    pub fn download(&self, arch: Arch) -> Download {
        let v = self.version;
        let github = |repo: &str| format!("github.com/{repo}/releases/download/v{v}");
        let beside =
            |file: String, suffix: &str| Download { checksums: format!("{file}{suffix}"), file };
        let listed = |dir: String, file: String, list: &str| Download {
            file: format!("{dir}/{file}"),
            checksums: format!("{dir}/{list}"),
        };
        match self.program {
            Program::Etcd => listed(
                github("etcd-io/etcd"),
                format!("etcd-v{v}-linux-{arch}.tar.gz"),
                "SHA256SUMS",
            ),
            Program::Runc => {
                listed(github("opencontainers/runc"), format!("runc.{arch}"), "runc.sha256sum")
            }
            // The static build, since the other needs a newer libc than RHEL 9 has.
            Program::Containerd => beside(
                format!(
                    "{}/containerd-static-{v}-linux-{arch}.tar.gz",
                    github("containerd/containerd")
                ),
                ".sha256sum",
            ),
            Program::Cni | Program::CniExtra => beside(
                format!(
                    "{}/cni-plugins-linux-{arch}-v{v}.tgz",
                    github("containernetworking/plugins")
                ),
                ".sha256",
            ),
            Program::Coredns => beside(
                format!("{}/coredns_{v}_linux_{arch}.tgz", github("coredns/coredns")),
                ".sha256",
            ),
            Program::Crictl => beside(
                format!("{}/crictl-v{v}-linux-{arch}.tar.gz", github("kubernetes-sigs/cri-tools")),
                ".sha256",
            ),
            Program::Helm => {
                beside(format!("get.helm.sh/helm-v{v}-linux-{arch}.tar.gz"), ".sha256sum")
            }
            Program::Traefik => listed(
                github("traefik/traefik"),
                format!("traefik_v{v}_linux_{arch}.tar.gz"),
                &format!("traefik_v{v}_checksums.txt"),
            ),
            Program::Kustomize => listed(
                format!("github.com/kubernetes-sigs/kustomize/releases/download/kustomize/v{v}"),
                format!("kustomize_v{v}_linux_{arch}.tar.gz"),
                "checksums.txt",
            ),
            program => beside(
                format!("dl.k8s.io/release/v{v}/bin/linux/{arch}/{}", program.name()),
                ".sha256",
            ),
        }
    }
}

impl Download {
    /// Finds the file's digest in any of upstream's checksum formats: a bare digest, or
    /// `sha256sum` lines, possibly inside a signed message.
    pub fn digest_in(&self, checksums: &str) -> Option<String> {
        let base = |path: &str| path.rsplit('/').next().unwrap_or_default().to_owned();
        checksums.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            let digest = words
                .next()
                .filter(|d| d.len() == 64 && d.bytes().all(|b| b.is_ascii_hexdigit()))?;
            let ours = match words.next() {
                Some(name) => base(name.trim_start_matches('*')) == base(&self.file),
                None => checksums.trim() == digest,
            };
            ours.then(|| digest.to_ascii_lowercase())
        })
    }
}

/// A file that is streamed to a node and unpacked into a folder of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Artifact {
    Release(Release),
    /// An entry of `artifacts.images`.
    Images {
        path: String,
        digest: String,
    },
}

/// How a delivered file becomes a folder.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    /// It is stored under this name.
    Single(&'static str),
    /// A `.tar.gz`, of which only these programs are taken.
    Archive { needed: &'static [&'static str], optional: &'static [&'static str] },
}

impl Packing {
    /// The files that it may become.
    pub fn names(self) -> Vec<&'static str> {
        let mut names = match self {
            Self::Single(name) => vec![name],
            Self::Archive { needed, optional } => [needed, optional].concat(),
        };
        names.sort_unstable();
        names
    }
}

pub const IMAGES_FILE: &str = "images.tar";
/// In bytes. None comes near it, and a source that never ends must not fill a disk.
pub const LARGEST_PROGRAM: u64 = 1 << 30;

impl Artifact {
    pub fn dir(&self) -> String {
        match self {
            Self::Release(release) => release.dir(),
            Self::Images { digest, .. } => {
                format!("{}/{}", layout::IMAGE_ARCHIVES, digest::short(digest))
            }
        }
    }

    pub fn packing(&self) -> Packing {
        let archive = |needed| Packing::Archive { needed, optional: &[] };
        match self {
            Self::Images { .. } => Packing::Single(IMAGES_FILE),
            Self::Release(release) => match release.program {
                Program::Etcd => archive(&["etcd", "etcdctl", "etcdutl"]),
                Program::Containerd => archive(&["containerd", "containerd-shim-runc-v2", "ctr"]),
                Program::Cni => archive(layout::CNI_PLUGINS),
                Program::CniExtra => {
                    Packing::Archive { needed: &[], optional: layout::EXTRA_CNI_PLUGINS }
                }
                Program::Coredns => archive(&["coredns"]),
                Program::Crictl => archive(&["crictl"]),
                Program::Helm => archive(&["helm"]),
                Program::Traefik => archive(&["traefik"]),
                Program::Kustomize => archive(&["kustomize"]),
                program => Packing::Single(program.name()),
            },
        }
    }
}

impl fmt::Display for Artifact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Release(release) => write!(f, "{} {}", release.program.name(), release.version),
            Self::Images { path, .. } => write!(f, "{}", path.rsplit('/').next().unwrap_or(path)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::version::{defaults, v};

    fn download(program: Program) -> Download {
        program.of(&defaults(v(1, 34, 3))).download(Arch::Arm64)
    }

    #[test]
    fn addresses_follow_each_upstream() {
        let github =
            |path: &str| format!("github.com/{}", path.replacen("//", "/releases/download/", 1));
        assert_eq!(
            download(Program::Kubelet).checksums,
            "dl.k8s.io/release/v1.34.3/bin/linux/arm64/kubelet.sha256"
        );
        for (program, path) in [
            (Program::Etcd, "etcd-io/etcd//v3.6.14/etcd-v3.6.14-linux-arm64.tar.gz"),
            (
                Program::Containerd,
                "containerd/containerd//v2.3.4/containerd-static-2.3.4-linux-arm64.tar.gz",
            ),
            (Program::Runc, "opencontainers/runc//v1.5.1/runc.arm64"),
            (
                Program::Cni,
                "containernetworking/plugins//v1.9.1/cni-plugins-linux-arm64-v1.9.1.tgz",
            ),
            (Program::Coredns, "coredns/coredns//v1.12.1/coredns_1.12.1_linux_arm64.tgz"),
        ] {
            assert_eq!(download(program).file, github(path));
        }
    }

    #[test]
    fn digests_are_found_in_every_checksum_format() {
        let (ours, other) = ("a".repeat(64), "b".repeat(64));
        let runc = download(Program::Runc);
        let signed = format!(
            "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{other}  runc.amd64\n{ours} *./runc.arm64\r\n-----BEGIN PGP SIGNATURE-----\n{other}\n"
        );
        assert_eq!(runc.digest_in(&signed), Some(ours.clone()));
        assert_eq!(runc.digest_in(&ours.to_uppercase()), Some(ours));
        assert_eq!(runc.digest_in(&format!("{other}  runc.amd64\n{other}\n")), None);
        assert_eq!(runc.digest_in("<html>Not Found</html>"), None);
    }
}
