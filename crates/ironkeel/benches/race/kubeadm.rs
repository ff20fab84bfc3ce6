//! kubeadm, as fast as its manual allows.
//!
//! Programs come unpacked and images ready to import, to all hosts at once. It gets a balancer
//! outside the cluster and static routes for pods, so it installs no network plugin. Keys are ECDSA,
//! preflight errors are ignored, and workers and add-ons go beside the controllers' joins.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use serde_json::{Value, json};

use crate::harness::{Lab, Running, VIP};
use crate::{hosts, images, mirror};

const TOKEN: &str = "abcdef.0123456789abcdef";
const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
const ADMIN: &str = "export KUBECONFIG=/etc/kubernetes/admin.conf";
const LOAD: &str = "for image in /opt/images/*.tar; do \
    ctr -n k8s.io images import --local $image & done; wait; rm -r /opt/images";

const CONTAINERD: &str = r#"version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "lab.test/pause:3.10"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni.bin_dir = "/opt/cni/bin"
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
"#;
const CONTAINERD_UNIT: &str =
    "[Service]\nType=notify\nExecStart=/usr/local/bin/containerd\nDelegate=yes\nKillMode=process\n";
const KUBELET_UNIT: &str = "[Unit]\nStartLimitIntervalSec=0\n[Service]\nRestart=always\nRestartSec=1\n\
    EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\nExecStart=/usr/local/bin/kubelet \
    --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf \
    --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS\n";

pub struct Kubeadm {
    balancer: Mutex<Option<Running>>,
}

fn version_of(lab: &Lab, key: &str) -> String {
    lab.line(&format!("{key}: {{version: ")).trim_end_matches('}').to_owned()
}

/// The one download in a project's release that matches `pattern`.
fn download(lab: &Lab, project: &str, key: &str, pattern: &str) -> PathBuf {
    let release = format!("github.com/{project}/releases/download/v{}", version_of(lab, key));
    let files = mirror::folder(lab).join(release).read_dir().expect("the release").flatten();
    let is_it = |path: &PathBuf| path.to_string_lossy().ends_with(pattern);
    files.map(|file| file.path()).find(is_it).expect("the download")
}

fn place(path: &Path) -> &Path {
    fs::create_dir_all(path.parent().expect("a parent")).expect("a folder");
    path
}

fn archive(lab: &Lab, version: &str, host: &str) -> PathBuf {
    lab.scratch(&format!("kubeadm-{version}-{}.tar", &host[..1]))
}

impl Kubeadm {
    /// Makes an archive for controllers and one for workers. The first version has the runtime too.
    pub fn prepare(lab: &Lab, versions: &[&str]) -> Self {
        for (index, version) in versions.iter().enumerate() {
            let [every, controllers] =
                ["w", "c"].map(|it| lab.scratch(&format!("kubeadm-{version}-{it}")));
            let arch = ironkeel_core::model::artifact::Arch::from_machine(std::env::consts::ARCH)
                .expect("known");
            let release =
                mirror::folder(lab).join(format!("dl.k8s.io/release/v{version}/bin/linux/{arch}"));
            // A running kubelet's file is replaced only once its node is drained.
            let kubelet = if index == 0 { "kubelet" } else { "kubelet.new" };
            for (tree, name, to) in [
                (&every, "kubeadm", "kubeadm"),
                (&every, "kubelet", kubelet),
                (&controllers, "kubectl", "kubectl"),
            ] {
                fs::copy(release.join(name), place(&tree.join("usr/local/bin").join(to)))
                    .expect("room");
            }
            let image = |tree: &Path, name: &str, more: Vec<(&str, PathBuf)>| {
                let path = format!("/usr/local/bin/{name}");
                let programs = [vec![(path.as_str(), release.join(name))], more].concat();
                let archive = tree.join(format!("opt/images/{name}.tar"));
                images::of(lab, &format!("lab.test/{name}:v{version}"), &programs, place(&archive));
            };
            for name in ["kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
                image(&controllers, name, Vec::new());
            }
            image(
                &every,
                "kube-proxy",
                vec![("/usr/sbin/nft", images::from_host(lab, "/usr/sbin/nft"))],
            );
            // Each minor names its own.
            for tag in ["3.10", "3.10.1"] {
                images::sandbox(
                    &format!("lab.test/pause:{tag}"),
                    &every.join(format!("opt/images/pause-{tag}.tar")),
                );
            }
            if index == 0 {
                runtime(lab, &every, &controllers);
            }
            images::tar("-cf").arg(archive(lab, version, "w")).arg("-C").arg(&every).arg(".").ok();
            let both = images::tar("-cf").arg(archive(lab, version, "c")).arg("-C").arg(&every);
            both.words(". -C").arg(&controllers).arg(".").ok();
        }
        Self { balancer: Mutex::default() }
    }

    fn start_balancer(&self, lab: &Lab) {
        let server = |host: &str| {
            let address = lab.address(host);
            format!(
                "server {host} {address}:6443 check check-ssl verify none inter 500 fall 1 rise 1\n"
            )
        };
        let config = format!(
            "listen api\nbind {VIP}:6443\nmode tcp\ntimeout connect 2s\ntimeout check 3s\ntimeout client 1h\n\
             timeout server 1h\noption redispatch 1\noption httpchk GET /readyz\n{}",
            String::from_iter(lab.names("cp").into_iter().map(server))
        );
        fs::write(lab.scratch("haproxy.cfg"), config).expect("room");
        lab.on_network(&format!("ip address add {VIP}/32 dev ironkeel-lab")).ok();
        let running = lab.on_network("haproxy -db -f").arg(lab.scratch("haproxy.cfg")).spawn();
        *self.balancer.lock().expect("a sound lock") = Some(running);
    }

    pub fn stop_balancer(&self, lab: &Lab) {
        self.balancer.lock().expect("a sound lock").take();
        lab.on_network(&format!("ip address delete {VIP}/32 dev ironkeel-lab")).ok();
    }

    pub fn install(&self, lab: &Lab, version: &str) {
        self.start_balancer(lab);
        let run = |host: &str, command: &str, config: &[Value]| {
            let config = String::from_iter(
                config
                    .iter()
                    .map(|it| format!("---\n{}", ironkeel_core::base::yaml::to_string(it))),
            );
            let script = format!(
                "cat >/etc/kubeadm.yaml; timeout 100 kubeadm {command} --config /etc/kubeadm.yaml || {{ journalctl -n 30; exit 1; }}"
            );
            let took = hosts::ssh(lab, host, &script).input(config).ok().took;
            eprintln!("kubeadm {command} on {host}: {took:.1?}");
        };
        hosts::each(&lab.names(""), |host| {
            let start = format!(
                "{}; systemctl daemon-reload; systemctl start containerd; {LOAD}",
                network(lab, host)
            );
            hosts::deliver(lab, host, &archive(lab, version, host), &start);
            if host == "cp1" {
                run(host, "init --upload-certs", &init(lab, version));
            }
        });
        hosts::each(&["controllers", "add-ons", "w1", "w2"], |task| match task {
            "controllers" => {
                ["cp2", "cp3"].into_iter().for_each(|host| run(host, "join", &[join(host)]))
            }
            // The lab's CoreDNS is too old for `disable`. It gets Ironkeel's quick probe.
            "add-ons" => {
                let script = format!(
                    "{ADMIN}; kubeadm init phase addon coredns --config /etc/kubeadm.yaml --print-manifest | \
                     sed -e '/disable /d' -e 's/^\\( *\\)readinessProbe:/&\\n\\1  periodSeconds: 1/' | \
                     kubectl create --validate=false -f -; cat $KUBECONFIG >&2"
                );
                let admin = hosts::ssh(lab, "cp1", &script).ok().stderr;
                let admin = &admin[admin.find("apiVersion").expect("a kubeconfig")..];
                fs::write(lab.dir().join("kubeconfig"), admin).expect("room");
            }
            worker => run(worker, "join", &[join(worker)]),
        });
    }

    /// As the manual has it, less what Ironkeel does not do either: etcd, CoreDNS and certificates stay.
    pub fn upgrade(&self, lab: &Lab, version: &str) {
        const ONLY: &str = "--etcd-upgrade=false --certificate-renewal=false --ignore-preflight-errors=all --skip-phases=addon/coredns";
        let on = |host: &str, script: &str| {
            eprintln!("{script:.70} on {host}: {:.1?}", hosts::ssh(lab, host, script).ok().took)
        };
        let kubectl = |words: &str| on("cp1", &format!("{ADMIN}; kubectl {words}"));
        hosts::each(&lab.names(""), |host| {
            hosts::deliver(lab, host, &archive(lab, version, host), LOAD)
        });
        on("cp1", &format!("kubeadm upgrade apply v{version} --yes --force {ONLY}"));
        ["cp2", "cp3"]
            .into_iter()
            .for_each(|host| on(host, &format!("kubeadm upgrade node {ONLY}")));
        for host in lab.names("") {
            if host.starts_with('w') {
                on(host, "kubeadm upgrade node --ignore-preflight-errors=all");
            }
            kubectl(&format!("drain {host} --ignore-daemonsets"));
            on(
                host,
                "mv /usr/local/bin/kubelet.new /usr/local/bin/kubelet; systemctl restart kubelet",
            );
            kubectl(&format!(
                "wait node/{host} --timeout=120s --for=jsonpath='{{.status.nodeInfo.kubeletVersion}}'=$(kubelet --version | cut -d' ' -f2); \
                 kubectl wait node/{host} --timeout=120s --for=condition=Ready; kubectl uncordon {host}"
            ));
        }
        kubectl(
            "-n kube-system rollout status daemonset/kube-proxy deployment/coredns --timeout=180s",
        );
    }
}

/// containerd, runc, the CNI plugins, their config, and the images that no upgrade changes.
fn runtime(lab: &Lab, every: &Path, controllers: &Path) {
    let unpack = |download: PathBuf, into: PathBuf, strip: u8| {
        fs::create_dir_all(&into).expect("a folder");
        images::tar(&format!("--strip-components={strip} -xf"))
            .arg(download)
            .arg("-C")
            .arg(&into)
            .ok();
        into
    };
    let bin = unpack(
        download(lab, "containerd/containerd", "containerd", ".gz"),
        every.join("usr/local/bin"),
        1,
    );
    let runc = download(lab, "opencontainers/runc", "runc", "64");
    crate::harness::Run::new("install").arg(runc).arg(bin.join("runc")).ok();
    unpack(
        download(lab, "containernetworking/plugins", "cni", ".tgz"),
        every.join("opt/cni/bin"),
        1,
    );
    let etcd =
        unpack(download(lab, "etcd-io/etcd", "etcd", ".gz"), lab.scratch("etcd"), 1).join("etcd");
    let name = format!("lab.test/etcd:{}-0", version_of(lab, "etcd"));
    images::of(
        lab,
        &name,
        &[("/usr/local/bin/etcd", etcd)],
        &controllers.join("opt/images/etcd.tar"),
    );
    let coredns =
        unpack(download(lab, "coredns/coredns", "coredns", ".tgz"), lab.scratch("dns"), 0)
            .join("coredns");
    let name = format!("lab.test/coredns:v{}", version_of(lab, "coredns"));
    images::of(lab, &name, &[("/coredns", coredns)], &every.join("opt/images/coredns.tar"));
    fs::copy(images::busybox(lab), every.join("opt/images/busybox.tar")).expect("room");
    for (path, text) in [
        ("etc/containerd/config.toml", CONTAINERD),
        ("etc/systemd/system/containerd.service", CONTAINERD_UNIT),
        ("etc/systemd/system/kubelet.service", KUBELET_UNIT),
    ] {
        fs::write(place(&every.join(path)), text).expect("room");
    }
}

/// A script that gives `host` a fixed range of pods, and routes to the others'.
fn network(lab: &Lab, host: &str) -> String {
    let range = |host: &str| {
        format!("10.244.{}.0/24", lab.address(host).rsplit('.').next().expect("a number"))
    };
    let ipam =
        json!({"type": "host-local", "subnet": range(host), "routes": [{"dst": "0.0.0.0/0"}]});
    let plugins = json!([{"type": "ptp", "ipam": ipam}, {"type": "portmap", "capabilities": {"portMappings": true}}]);
    let list =
        format!("{:#}\n", json!({"cniVersion": "1.0.0", "name": "plain", "plugins": plugins}));
    let routes = lab.names("").into_iter().filter(|other| *other != host);
    let routes =
        routes.map(|other| format!("ip route add {} via {}; ", range(other), lab.address(other)));
    format!(
        "{}mkdir -p /etc/cni/net.d; echo '{list}' >/etc/cni/net.d/10-static.conflist; echo 1 >/proc/sys/net/ipv4/ip_forward",
        String::from_iter(routes)
    )
}

fn registration() -> Value {
    json!({"ignorePreflightErrors": ["all"], "imagePullPolicy": "Never"})
}

fn init(lab: &Lab, version: &str) -> [Value; 4] {
    let flags = |pairs: &[(&str, &str)]| json!({"extraArgs": Vec::from_iter(pairs.iter().map(|(name, value)| json!({"name": name, "value": value})))});
    [
        json!({
            "apiVersion": API_VERSION,
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": TOKEN}],
            "certificateKey": "0".repeat(64),
            "nodeRegistration": registration(),
            "skipPhases": ["addon/coredns"],
        }),
        json!({
            "apiVersion": API_VERSION,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": format!("v{version}"),
            "controlPlaneEndpoint": format!("{VIP}:6443"),
            "imageRepository": "lab.test",
            "encryptionAlgorithm": "ECDSA-P256",
            "etcd": {"local": {"imageTag": format!("{}-0", version_of(lab, "etcd"))}},
            "dns": {"imageTag": format!("v{}", version_of(lab, "coredns"))},
            "networking": {"podSubnet": "10.244.0.0/16"},
            // Ironkeel's own, so that both start as fast and stop as gracefully.
        "controllerManager": flags(&[("kube-api-qps", "100"), ("kube-api-burst", "200")]),
            "apiServer": flags(&[("shutdown-delay-duration", "3s"), ("shutdown-watch-termination-grace-period", "2s")]),
        }),
        json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "evictionHard": {"memory.available": "50Mi", "nodefs.available": "100Mi", "imagefs.available": "100Mi"},
            "imageGCHighThresholdPercent": 99,
            "imageGCLowThresholdPercent": 98,
        }),
        json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "mode": "nftables",
            "conntrack": {"maxPerCore": 0},
        }),
    ]
}

fn join(host: &str) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "JoinConfiguration",
        "discovery": {"bootstrapToken": {
            "apiServerEndpoint": format!("{VIP}:6443"),
            "token": TOKEN,
            "unsafeSkipCAVerification": true,
        }},
        "nodeRegistration": registration(),
        "controlPlane": host.starts_with("cp").then(|| json!({"certificateKey": "0".repeat(64)})),
    })
}
