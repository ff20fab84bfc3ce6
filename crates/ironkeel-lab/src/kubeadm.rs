//! A cluster made by the real kubeadm, for `lab up --kubeadm` and as the rival in benchmarks.
//!
//! It gets a balancer outside the cluster and static routes for pods, so it installs no network
//! plugin. Programs and images go to all hosts at once, and workers join beside the controllers.

use std::fs::File;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::cache::Cache;
use crate::cache::packages::{self, Packages};
use crate::lab::Lab;
use crate::network::{self, Network};
use crate::plan::{FLOATING_ADDRESS, Kind, Machine};
use crate::system;

const TOKEN: &str = "abcdef.0123456789abcdef";
const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
pub const ADMIN_KUBECONFIG: &str = "/etc/kubernetes/admin.conf";
const LOAD: &str = "for image in /opt/images/*.tar; do \
    ctr -n k8s.io images import --local $image & done; wait; rm -r /opt/images";

/// kubeadm, on the hosts of one lab.
pub struct Kubeadm {
    lab: Lab,
    cache: Cache,
    machines: Vec<Machine>,
    /// What `kubeadm init` is given, which the caller may change.
    pub cluster: Value,
    pub kube_proxy: Value,
}

impl Kubeadm {
    /// For the lab in `dir`. It builds the packages of these versions, and installs the first.
    pub fn prepare(dir: &Path, versions: &[&str]) -> Result<Self> {
        let (lab, cache) = (Lab::at(dir)?, Cache::prepare(system::is_installed("micromamba"))?);
        Packages::common(&cache)?;
        versions.iter().try_for_each(|version| Packages::release(&cache, version).map(drop))?;
        let (plan, mirror) = (lab.record()?.plan, cache.mirror.as_ref().context("no mirror")?);
        let cluster = json!({
            "apiVersion": API_VERSION,
            "kind": "ClusterConfiguration",
            "kubernetesVersion": format!("v{}", versions.first().context("no version")?),
            "controlPlaneEndpoint": (plan.controllers > 1).then(|| format!("{FLOATING_ADDRESS}:6443")),
            "imageRepository": "lab.test",
            "etcd": {"local": {"imageTag": format!("{}-0", mirror.version_of("etcd")?)}},
            "dns": {"imageTag": format!("v{}", mirror.version_of("coredns")?)},
            "networking": {"podSubnet": "10.244.0.0/16"},
        });
        let kube_proxy = json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "mode": "nftables",
            "conntrack": {"maxPerCore": 0},
        });
        Ok(Self { machines: plan.machines().collect(), lab, cache, cluster, kube_proxy })
    }

    fn those(&self, kind: Kind) -> Vec<&Machine> {
        self.machines.iter().filter(|machine| machine.kind == kind).collect()
    }

    /// Runs a script over SSH, as an operator would.
    fn ssh(&self, host: &str, script: &str, input: Stdio) -> Result<String> {
        let mut ssh = Command::new("ssh");
        ssh.arg("-F").arg(self.lab.ssh_config()).arg(host);
        ssh.arg(format!("set -e; export KUBECONFIG={ADMIN_KUBECONFIG}; {script}"));
        let ended = ssh.stdin(input).output().context("cannot run ssh")?;
        let [out, errors] =
            [ended.stdout, ended.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        ensure!(ended.status.success(), "on {host}:\n{}", system::last_lines(&(out + &errors)));
        Ok(out)
    }

    /// Unpacks archives into `/`, with no checksum, and then runs `script`.
    fn unpack(&self, host: &str, archives: &[PathBuf], script: &str) -> Result<()> {
        let mut cat = Command::new("cat").args(archives).stdout(Stdio::piped()).spawn()?;
        let script = format!("tar -xif - -C / -b 512 --numeric-owner; {script}");
        let ended = self.ssh(host, &script, cat.stdout.take().context("cat has no output")?.into());
        cat.wait()?;
        ended.map(drop)
    }

    /// Gives each node the programs and the images of another version, as for an upgrade.
    pub fn deliver(&self, version: &str) -> Result<()> {
        let release = Packages::release(&self.cache, version)?;
        system::for_all(&self.machines, |it| {
            self.unpack(&it.name, &release.archives(it.kind == Kind::Controller), LOAD)
        })
    }

    /// A spare gets the runtime and the pod network alone.
    fn set_up(&self, machine: &Machine) -> Result<()> {
        let version = self.cluster["kubernetesVersion"].as_str().unwrap_or_default();
        let release = Packages::release(&self.cache, version.trim_start_matches('v'))?;
        let is_controller = machine.kind == Kind::Controller;
        let mut archives = Packages::common(&self.cache)?.archives(is_controller);
        let mut script = format!(
            "{}; systemctl enable --now containerd pod-routes; {LOAD}",
            self.network(machine)
        );
        if machine.kind != Kind::Spare {
            archives.extend(release.archives(is_controller));
            script +=
                "; mv /usr/bin/kubelet.new /usr/bin/kubelet; systemctl enable --no-reload kubelet";
        }
        self.unpack(&machine.name, &archives, &script)
    }

    /// A script that gives a host a fixed range of pods, and a unit with routes to the others'.
    fn network(&self, own: &Machine) -> String {
        let range = |it: &Machine| format!("10.244.{}.0/24", it.address.octets()[3]);
        let ipam =
            json!({"type": "host-local", "subnet": range(own), "routes": [{"dst": "0.0.0.0/0"}]});
        let plugins = json!([{"type": "ptp", "ipam": ipam}, {"type": "portmap", "capabilities": {"portMappings": true}}]);
        let list = json!({"cniVersion": "1.0.0", "name": "plain", "plugins": plugins});
        let others = self.machines.iter().filter(|it| it.name != own.name);
        let routes = others
            .map(|it| format!("ExecStart=ip route replace {} via {}\n", range(it), it.address));
        format!(
            "mkdir -p /etc/cni/net.d; echo '{list:#}' >/etc/cni/net.d/10-static.conflist; \
             echo '[Service]\nType=oneshot\nExecStart=sysctl net.ipv4.ip_forward=1\n{}[Install]\nWantedBy=multi-user.target' \
             >/etc/systemd/system/pod-routes.service",
            String::from_iter(routes)
        )
    }

    /// Runs `kubeadm COMMAND`, unless the host has joined.
    fn run(&self, host: &str, command: &str, config: &[Value]) -> Result<()> {
        let mut input: File = tempfile::tempfile()?;
        config.iter().try_for_each(|document| writeln!(input, "---\n{document}"))?;
        input.rewind()?;
        let script = format!(
            "cat >/etc/kubeadm.yaml; test -e /etc/kubernetes/kubelet.conf || \
             timeout 300 kubeadm {command} --config /etc/kubeadm.yaml"
        );
        self.ssh(host, &script, input.into())
            .map(drop)
            .context(format!("`kubeadm {command}` failed"))
    }

    /// From blank hosts to a cluster. Its `admin.conf` becomes the lab's kubeconfig.
    pub fn install(&self) -> Result<()> {
        self.start_balancer()?;
        system::for_all(&self.machines, |machine| {
            self.set_up(machine)?;
            match machine.name.as_str() {
                "cp1" => self.run("cp1", "init --upload-certs", &self.init()),
                _ => Ok(()),
            }
        })?;
        let mut groups = vec![self.those(Kind::Controller).split_off(1), Vec::new()];
        groups.extend(self.those(Kind::Worker).into_iter().map(|worker| vec![worker]));
        let numbered = Vec::from_iter(groups.iter().enumerate());
        system::for_all(&numbered, |(place, group)| match place {
            1 => self.add_dns(),
            _ => group.iter().try_for_each(|it| self.run(&it.name, "join", &[self.join(it)])),
        })
    }

    /// The lab's CoreDNS is too old for `disable`. It gets a quick probe.
    fn add_dns(&self) -> Result<()> {
        let script = "kubeadm init phase addon coredns --config /etc/kubeadm.yaml --print-manifest | \
             sed -e '/disable /d' -e 's/^\\( *\\)readinessProbe:/&\\n\\1  periodSeconds: 1/' | \
             kubectl apply --server-side --field-manager=kubeadm --validate=false -f - >&2; cat $KUBECONFIG";
        system::write(&self.lab.kubeconfig(), self.ssh("cp1", script, Stdio::null())?, 0o600)
    }

    pub fn await_pods(&self) -> Result<()> {
        let script = "kubectl wait nodes --all --for=condition=Ready --timeout=180s; \
            kubectl -n kube-system rollout status deployment/coredns daemonset/kube-proxy --timeout=180s";
        self.ssh("cp1", script, Stdio::null()).map(drop)
    }

    fn balancer_file(&self, extension: &str) -> PathBuf {
        self.lab.state().join("haproxy").with_extension(extension)
    }

    /// HAProxy at the lab's floating address, if the cluster has an endpoint and none runs.
    pub fn start_balancer(&self) -> Result<()> {
        let server = |it: &Machine| {
            format!(
                "server {} {}:6443 check check-ssl verify none inter 500 fall 1 rise 1\n",
                it.name, it.address
            )
        };
        let config = format!(
            "listen api\nbind {FLOATING_ADDRESS}:6443\nmode tcp\ntimeout connect 2s\ntimeout check 3s\n\
             timeout client 1h\ntimeout server 1h\noption redispatch 1\noption httpchk GET /readyz\n{}",
            String::from_iter(self.those(Kind::Controller).into_iter().map(server))
        );
        let mut haproxy = packages::haproxy(&self.cache.base)?;
        haproxy
            .arg("-D")
            .arg("-f")
            .arg(self.balancer_file("cfg"))
            .arg("-p")
            .arg(self.balancer_file("pid"));
        network::on_own_thread(|| {
            Network::of(&self.lab).enter()?;
            let is_up = std::net::TcpListener::bind((FLOATING_ADDRESS, 0)).is_ok();
            if is_up || self.cluster["controlPlaneEndpoint"].is_null() {
                return Ok(());
            }
            system::write(&self.balancer_file("cfg"), config, 0o644)?;
            network::ip(&format!("address add {FLOATING_ADDRESS}/32 dev {}", network::BRIDGE))?;
            system::run(&mut haproxy)
        })
    }

    pub fn stop_balancer(&self) -> Result<()> {
        let pid = system::read(&self.balancer_file("pid"))?.trim().parse()?;
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGKILL)?;
        network::on_own_thread(|| {
            Network::of(&self.lab).enter()?;
            network::ip(&format!("address delete {FLOATING_ADDRESS}/32 dev {}", network::BRIDGE))
        })
    }

    fn registration(&self) -> Value {
        let mut registration =
            json!({"ignorePreflightErrors": ["all"], "imagePullPolicy": "Never"});
        if self.those(Kind::Worker).is_empty() {
            registration["taints"] = json!([]);
        }
        registration
    }

    fn init(&self) -> [Value; 4] {
        let init = json!({
            "apiVersion": API_VERSION,
            "kind": "InitConfiguration",
            "bootstrapTokens": [{"token": TOKEN}],
            "certificateKey": "0".repeat(64),
            "nodeRegistration": self.registration(),
            "skipPhases": ["addon/coredns"],
        });
        // The hosts share the machine's disk.
        let kubelet = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "evictionHard": {"memory.available": "50Mi", "nodefs.available": "100Mi", "imagefs.available": "100Mi"},
            "imageGCHighThresholdPercent": 99,
            "imageGCLowThresholdPercent": 98,
        });
        [init, self.cluster.clone(), kubelet, self.kube_proxy.clone()]
    }

    fn join(&self, machine: &Machine) -> Value {
        let first = self.machines.first().map(|it| format!("{}:6443", it.address));
        json!({
            "apiVersion": API_VERSION,
            "kind": "JoinConfiguration",
            "discovery": {"bootstrapToken": {
                "apiServerEndpoint": self.cluster["controlPlaneEndpoint"].as_str().or(first.as_deref()),
                "token": TOKEN,
                "unsafeSkipCAVerification": true,
            }},
            "nodeRegistration": self.registration(),
            "controlPlane": (machine.kind == Kind::Controller).then(|| json!({"certificateKey": "0".repeat(64)})),
        })
    }
}
