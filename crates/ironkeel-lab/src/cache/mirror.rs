//! The artifact mirror: builds from conda-forge and Debian, in the layout and the checksum formats
//! of upstream's download sites, so that a lab runs the product's real download path.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use anyhow::{Context, Result};

use super::archive::{digest_of, pack_programs};
use super::{architecture, debian};
use crate::plan::KUBERNETES_VERSIONS;
use crate::system;

const KUBERNETES_PROGRAMS: [&str; 7] = [
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kube-proxy",
    "kubelet",
    "kubectl",
    "kubeadm",
];
/// The file with its version.
const OLDER_RUNC: &str = "older-runc";
const COREDNS_VERSION: &str = "1.8.4";
const TRAEFIK_VERSION: &str = "3.7.1";
const KUSTOMIZE_VERSION: &str = "5.8.1";
const HELM_VERSIONS: [&str; 2] = ["3.19.0", "4.2.0"];
const DEBIAN_PACKAGES: [&str; 5] =
    ["etcd-server", "etcd-client", "containerd", "runc", "containernetworking-plugins"];

/// Keys of `cluster.yaml`, each with a version.
type Versions = Vec<(String, String)>;

pub struct Mirror {
    dir: PathBuf,
    /// The versions that a new lab starts with.
    pub defaults: Versions,
    /// The runc of a lab with Debian 12.
    pub older_runc: String,
}

impl Mirror {
    pub(super) fn open(dir: PathBuf) -> Result<Self> {
        let defaults = serde_json::from_str(&system::read(&dir.join("defaults.json"))?)
            .with_context(|| format!("{} is damaged; delete it", dir.display()))?;
        Ok(Self { older_runc: system::read(&dir.join(OLDER_RUNC))?, dir, defaults })
    }

    /// The folder for `artifacts.mirror`.
    pub fn files(&self) -> PathBuf {
        self.dir.join("files")
    }

    pub fn kubectl(&self, version: &str) -> Result<PathBuf> {
        Ok(self.kubernetes_release(version)?.join("kubectl"))
    }

    pub fn etcdctl(&self) -> PathBuf {
        self.dir.join("etcdctl")
    }

    /// The one that a new lab starts with, by its key in `cluster.yaml`.
    pub fn version_of(&self, key: &str) -> Result<&str> {
        let found = self.defaults.iter().find(|(name, _)| name == key);
        found
            .map(|(_, version)| version.as_str())
            .with_context(|| format!("the mirror lacks {key}"))
    }

    pub(super) fn kubernetes_release(&self, version: &str) -> Result<PathBuf> {
        let arch = architecture()?;
        Ok(self.files().join(format!("dl.k8s.io/release/v{version}/bin/linux/{arch}")))
    }

    /// Makes the folder of a GitHub release.
    pub(super) fn release(&self, repository: &str, version: &str) -> Result<PathBuf> {
        let dir =
            self.files().join(format!("github.com/{repository}/releases/download/v{version}"));
        system::create_dir(&dir)?;
        Ok(dir)
    }

    fn add_kubernetes(&self, version: &str, scratch: &Path) -> Result<()> {
        let packages = ["server", "client"].map(|part| format!("kubernetes-{part}=={version}"));
        let bin = conda_install(scratch, version, &packages)?;
        let release = self.kubernetes_release(version)?;
        system::create_dir(&release)?;
        for name in KUBERNETES_PROGRAMS {
            let program = release.join(name);
            system::rename(&bin.join(name), &program)?;
            system::write(&program.with_extension("sha256"), digest_of(&program)?, 0o644)?;
        }
        Ok(())
    }

    fn add_coredns(&self, scratch: &Path) -> Result<()> {
        let bin = conda_install(scratch, "coredns", &[format!("coredns=={COREDNS_VERSION}")])?;
        let name = format!("coredns_{COREDNS_VERSION}_linux_{}.tgz", architecture()?);
        let archive = self.release("coredns/coredns", COREDNS_VERSION)?.join(name);
        pack_programs(&archive, "", &[bin.join("coredns")])?;
        write_checksum(&archive, &archive.with_added_extension("sha256"))
    }

    fn add_traefik(&self, scratch: &Path) -> Result<()> {
        let bin = conda_install(scratch, "traefik", &[format!("traefik=={TRAEFIK_VERSION}")])?;
        let (folder, stem) = (
            self.release("traefik/traefik", TRAEFIK_VERSION)?,
            format!("traefik_v{TRAEFIK_VERSION}"),
        );
        let archive = folder.join(format!("{stem}_linux_{}.tar.gz", architecture()?));
        pack_programs(&archive, "", &[bin.join("traefik")])?;
        write_checksum(&archive, &folder.join(format!("{stem}_checksums.txt")))
    }

    fn add_kustomize(&self, scratch: &Path) -> Result<()> {
        let bin =
            conda_install(scratch, "kustomize", &[format!("kustomize=={KUSTOMIZE_VERSION}")])?;
        let folder = self.files().join(format!(
            "github.com/kubernetes-sigs/kustomize/releases/download/kustomize/v{KUSTOMIZE_VERSION}"
        ));
        system::create_dir(&folder)?;
        let archive =
            folder.join(format!("kustomize_v{KUSTOMIZE_VERSION}_linux_{}.tar.gz", architecture()?));
        pack_programs(&archive, "", &[bin.join("kustomize")])?;
        write_checksum(&archive, &folder.join("checksums.txt"))
    }

    fn add_helm(&self, scratch: &Path, version: &str) -> Result<()> {
        let package = [format!("kubernetes-helm=={version}")];
        let bin = conda_install(scratch, &format!("helm-{version}"), &package)?;
        let (folder, arch) = (self.files().join("get.helm.sh"), architecture()?);
        system::create_dir(&folder)?;
        let archive = folder.join(format!("helm-v{version}-linux-{arch}.tar.gz"));
        pack_programs(&archive, &format!("linux-{arch}/"), &[bin.join("helm")])?;
        write_checksum(&archive, &archive.with_added_extension("sha256sum"))
    }

    fn add_runc(&self, version: &str, built: &Path) -> Result<()> {
        let name = format!("runc.{}", architecture()?);
        let program = self.release("opencontainers/runc", version)?.join(name);
        if program.exists() {
            return Ok(());
        }
        fs::copy(built, &program).context("cannot copy runc")?;
        let message = clear_signed(&checksum_line(&program)?);
        system::write(&program.with_file_name("runc.sha256sum"), message, 0o644)
    }

    /// The newer builds need a newer C library than Debian 12 has.
    fn add_older_runc(&self, scratch: &Path) -> Result<()> {
        let scratch = scratch.join(debian::OLDER);
        let versions = debian::unpack(debian::OLDER, &["runc"], &scratch)?;
        let version = versions.get("runc").context("Debian 12 has no runc")?;
        self.add_runc(version, &scratch.join("files/usr/sbin/runc"))?;
        system::write(&self.dir.join(OLDER_RUNC), version, 0o644)
    }

    /// Adds a Debian suite's etcd, containerd, runc and CNI plugins.
    fn add_suite(&self, suite: &str, scratch: &Path) -> Result<Versions> {
        let arch = architecture()?;
        let versions = debian::unpack(suite, &DEBIAN_PACKAGES, &scratch.join(suite))?;
        let usr = scratch.join(suite).join("files/usr");
        let programs = |names: [&str; 3]| names.map(|name| usr.join("bin").join(name));
        let version = |package: &str| {
            versions.get(package).with_context(|| format!("{suite} has no package {package}"))
        };
        // Where two suites have the same version, the first build stays.
        let pack = |archive: &Path, prefix: &str, programs: &[PathBuf], checksums: &Path| {
            if checksums.exists() {
                return Ok(());
            }
            pack_programs(archive, prefix, programs)?;
            write_checksum(archive, checksums)
        };

        let etcd = version("etcd-server")?;
        let name = format!("etcd-v{etcd}-linux-{arch}");
        let archive = self.release("etcd-io/etcd", etcd)?.join(format!("{name}.tar.gz"));
        let contents = programs(["etcd", "etcdctl", "etcdutl"]);
        pack(&archive, &format!("{name}/"), &contents, &archive.with_file_name("SHA256SUMS"))?;
        if !self.etcdctl().exists() {
            system::rename(&usr.join("bin/etcdctl"), &self.etcdctl())?;
        }

        let containerd = version("containerd")?;
        let name = format!("containerd-static-{containerd}-linux-{arch}.tar.gz");
        let archive = self.release("containerd/containerd", containerd)?.join(name);
        let contents = programs(["containerd", "ctr", "containerd-shim-runc-v2"]);
        pack(&archive, "bin/", &contents, &archive.with_added_extension("sha256sum"))?;

        let runc = version("runc")?;
        self.add_runc(runc, &usr.join("bin/runc"))?;

        let cni = version("containernetworking-plugins")?;
        let name = format!("cni-plugins-linux-{arch}-v{cni}.tgz");
        let archive = self.release("containernetworking/plugins", cni)?.join(name);
        let contents = system::list(&usr.join("lib/cni"))?;
        pack(&archive, "./", &contents, &archive.with_added_extension("sha256"))?;

        let added = [("etcd", etcd), ("containerd", containerd), ("runc", runc), ("cni", cni)];
        Ok(added.map(|(key, version)| (key.to_owned(), version.clone())).into())
    }
}

pub(super) fn build(out: &Path) -> Result<()> {
    let mirror =
        Mirror { dir: out.to_owned(), defaults: Versions::new(), older_runc: String::new() };
    let scratch = out.join("scratch");
    let mut defaults = thread::scope(|scope| -> Result<Versions> {
        let conda = scope.spawn(|| {
            KUBERNETES_VERSIONS.iter().try_for_each(|v| mirror.add_kubernetes(v, &scratch))?;
            HELM_VERSIONS.iter().try_for_each(|version| mirror.add_helm(&scratch, version))?;
            mirror.add_traefik(&scratch)?;
            mirror.add_kustomize(&scratch)?;
            mirror.add_coredns(&scratch)
        });
        let defaults = mirror.add_suite(debian::STABLE, &scratch)?;
        mirror.add_older_runc(&scratch)?;
        // sid changes daily, and serves only to try upgrades, so a lab does not depend on it.
        if let Err(error) = mirror.add_suite("sid", &scratch) {
            eprintln!(
                "warning: the mirror lacks the newer versions from Debian sid: {error:#}\n  \
                 fix: to try again, delete the mirror while no lab is up"
            );
        }
        system::join(conda)?;
        Ok(defaults)
    })?;
    defaults.push(("coredns".to_owned(), COREDNS_VERSION.to_owned()));
    defaults.push(("traefik".to_owned(), TRAEFIK_VERSION.to_owned()));
    system::write(&out.join("defaults.json"), serde_json::to_vec(&defaults)?, 0o644)?;
    system::remove(&scratch)
}

/// Installs packages into a throwaway environment, and returns a folder with its programs.
fn conda_install(scratch: &Path, name: &str, packages: &[String]) -> Result<PathBuf> {
    let (prefix, programs) = (scratch.join("environment"), scratch.join(name));
    let micromamba = |action: &[&str]| {
        let mut command = Command::new("micromamba");
        command.args(action).args(["--yes", "--quiet", "--prefix"]).arg(&prefix);
        command.env("MAMBA_ROOT_PREFIX", scratch.join("conda"));
        command.env("CONDA_PKGS_DIRS", scratch.join("conda/pkgs"));
        command
    };
    system::run(
        micromamba(&["create", "--override-channels", "-c", "conda-forge"]).args(packages),
    )?;
    system::rename(&prefix.join("bin"), &programs)?;
    // This also takes it off the list of environments in the user's home.
    system::run(&mut micromamba(&["env", "remove"]))?;
    Ok(programs)
}

fn checksum_line(file: &Path) -> Result<String> {
    Ok(format!("{}  {}\n", digest_of(file)?, file.file_name().unwrap_or_default().display()))
}

fn write_checksum(file: &Path, checksums: &Path) -> Result<()> {
    system::write(checksums, checksum_line(file)?, 0o644)
}

/// The shape of a PGP clear-signed message, as runc publishes. The signature is not a real one.
fn clear_signed(text: &str) -> String {
    format!(
        "-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{text}\
         -----BEGIN PGP SIGNATURE-----\n\nbm90IHNpZ25lZA==\n-----END PGP SIGNATURE-----\n"
    )
}
