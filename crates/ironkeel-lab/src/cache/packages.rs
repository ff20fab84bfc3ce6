//! What kubeadm needs on a host, as plain tar archives laid out like Debian's packages, and a balancer.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{Cache, Mirror, architecture, debian, entry, folder, image};
use crate::system;

const KUBEADM: &str = "kubeadm-2";
const HAPROXY: [&str; 5] =
    ["haproxy", "libjemalloc2", "liblua5.4-0", "libopentracing-c-wrapper0t64", "libopentracing1"];

const CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.test/pause:3.10"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni.bin_dir = "/opt/cni/bin"
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
"#;
const CONTAINERD_UNIT: &str = "[Service]\nType=notify\nExecStart=/usr/bin/containerd\nDelegate=yes\n\
    KillMode=process\nRestart=always\n[Install]\nWantedBy=multi-user.target\n";
const KUBELET_UNIT: &str = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStart=/usr/bin/kubelet\n\
    Restart=always\nRestartSec=1\n[Install]\nWantedBy=multi-user.target\n";
const KUBELET_DROP_IN: &str = r#"[Service]
Environment="KUBECONFIGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=-/etc/default/kubelet
ExecStart=
ExecStart=/usr/bin/kubelet $KUBECONFIGS --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
"#;

/// The archives of one release of Kubernetes, or of all that no upgrade changes.
pub struct Packages(PathBuf);

impl Packages {
    /// containerd, runc, the CNI plugins, etcd, and their images.
    pub fn common(cache: &Cache) -> Result<Self> {
        Self::built("common", |every, controllers| common(cache, every, controllers))
    }

    /// The kubelet comes as `kubelet.new`, since a running one is replaced only after a drain.
    pub fn release(cache: &Cache, version: &str) -> Result<Self> {
        Self::built(version, |every, controllers| release(cache, version, every, controllers))
    }

    fn built(name: &str, fill: impl FnOnce(&Path, &Path) -> Result<()>) -> Result<Self> {
        let build = |out: &Path| {
            let trees = ["every", "controllers"].map(|tree| out.join(tree));
            fill(&trees[0], &trees[1])?;
            trees.iter().try_for_each(|tree| {
                let mut tar = Command::new("tar");
                system::run(
                    tar.arg("-cf").arg(tree.with_extension("tar")).arg("-C").arg(tree).arg("."),
                )?;
                system::remove(tree)
            })
        };
        let what = format!("kubeadm's packages ({name})");
        let name = format!("{KUBEADM}-{}", name.replace('.', "-"));
        entry(&folder()?, &name, &what, build).map(Self)
    }

    pub fn archives(&self, is_controller: bool) -> Vec<PathBuf> {
        let names = ["every.tar", "controllers.tar"].into_iter();
        names.take(1 + usize::from(is_controller)).map(|name| self.0.join(name)).collect()
    }
}

/// Debian's HAProxy, with the libraries of the hosts' OS.
pub fn haproxy(base: &Path) -> Result<Command> {
    let unpack = |out: &Path| debian::unpack(debian::STABLE, &HAPROXY, out).map(drop);
    let root = entry(&folder()?, "haproxy-1", "the balancer", unpack)?.join("files");
    let path = std::env::join_paths([&root, base].map(image::libraries))?;
    let mut command = Command::new(image::loader(base)?);
    command.arg("--library-path").arg(path).arg(root.join("usr/sbin/haproxy"));
    Ok(command)
}

fn mirror(cache: &Cache) -> Result<&Mirror> {
    cache.mirror.as_ref().context("kubeadm comes from the lab's mirror\n  fix: install micromamba")
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    let bytes = fs::read(from).with_context(|| format!("cannot read {}", from.display()))?;
    system::write(to, bytes, 0o755)
}

fn release(cache: &Cache, version: &str, every: &Path, controllers: &Path) -> Result<()> {
    let (programs, base) = (mirror(cache)?.kubernetes_release(version)?, &cache.base);
    copy(&programs.join("kubeadm"), &every.join("usr/bin/kubeadm"))?;
    copy(&programs.join("kubelet"), &every.join("usr/bin/kubelet.new"))?;
    copy(&programs.join("kubectl"), &controllers.join("usr/bin/kubectl"))?;
    let units = every.join("usr/lib/systemd/system");
    system::write(&units.join("kubelet.service"), KUBELET_UNIT, 0o644)?;
    system::write(&units.join("kubelet.service.d/10-kubeadm.conf"), KUBELET_DROP_IN, 0o644)?;
    let image = |tree: &Path, name: &str, more: Vec<(String, PathBuf)>| {
        let files = [vec![(format!("usr/local/bin/{name}"), programs.join(name))], more].concat();
        let archive = tree.join(format!("opt/images/{name}.tar"));
        image::of(&format!("lab.test/{name}:v{version}"), &files, base, &archive)
    };
    for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        image(controllers, name, Vec::new())?;
    }
    image(every, "kube-proxy", packet_filters(base)?)
}

/// `nft` and `iptables`, with the extensions that kube-proxy's rules use.
fn packet_filters(base: &Path) -> Result<Vec<(String, PathBuf)>> {
    // Without the protocols' names, kube-proxy takes its own rules for stale ones, and deletes them.
    let mut files =
        Vec::from(["usr/sbin/nft", "etc/protocols"].map(|it| (it.to_owned(), base.join(it))));
    for name in ["iptables", "iptables-save", "iptables-restore"] {
        files.push((format!("usr/sbin/{name}"), base.join("usr/sbin/xtables-nft-multi")));
    }
    for file in system::list(&image::libraries(base).join("xtables"))? {
        files.push((file.strip_prefix(base)?.display().to_string(), file));
    }
    Ok(files)
}

fn common(cache: &Cache, every: &Path, controllers: &Path) -> Result<()> {
    let (mirror, arch, base) = (mirror(cache)?, architecture()?, &cache.base);
    let download = |project: &str, key: &str, ending: &str| {
        let files = system::list(&mirror.release(project, mirror.version_of(key)?)?)?;
        let found = files.into_iter().find(|path| path.to_string_lossy().ends_with(ending));
        found.with_context(|| format!("the mirror lacks {key}"))
    };
    let unpack = |download: PathBuf, into: PathBuf, strip: u8| {
        system::create_dir(&into)?;
        let mut tar = Command::new("tar");
        tar.arg(format!("--strip-components={strip}")).arg("-xf").arg(download).arg("-C");
        system::run(tar.arg(&into)).map(|()| into)
    };
    let bin =
        unpack(download("containerd/containerd", "containerd", ".gz")?, every.join("usr/bin"), 1)?;
    copy(&download("opencontainers/runc", "runc", arch)?, &bin.join("runc"))?;
    unpack(download("containernetworking/plugins", "cni", ".tgz")?, every.join("opt/cni/bin"), 1)?;
    system::write(&every.join("etc/containerd/config.toml"), CONTAINERD, 0o644)?;
    system::write(
        &every.join("usr/lib/systemd/system/containerd.service"),
        CONTAINERD_UNIT,
        0o644,
    )?;

    let scratch = tempfile::tempdir_in(folder()?)?;
    let etcd = unpack(download("etcd-io/etcd", "etcd", ".gz")?, scratch.path().into(), 1)?;
    let name = format!("lab.test/etcd:{}-0", mirror.version_of("etcd")?);
    let files = [("usr/local/bin/etcd".to_owned(), etcd.join("etcd"))];
    image::of(&name, &files, base, &controllers.join("opt/images/etcd.tar"))?;
    let coredns =
        unpack(download("coredns/coredns", "coredns", ".tgz")?, scratch.path().into(), 0)?;
    let name = format!("lab.test/coredns:v{}", mirror.version_of("coredns")?);
    let images = every.join("opt/images");
    let files = [("coredns".to_owned(), coredns.join("coredns"))];
    image::of(&name, &files, base, &images.join("coredns.tar"))?;
    // Each minor names its own.
    for tag in ["3.10", "3.10.1"] {
        let archive = images.join(format!("pause-{tag}.tar"));
        image::sandbox(&format!("lab.test/pause:{tag}"), base, &archive)?;
    }
    copy(&cache.image, &images.join(image::FILE))
}
