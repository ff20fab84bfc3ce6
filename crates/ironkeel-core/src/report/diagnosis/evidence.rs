//! Everything that a diagnosis rests on. A support bundle stores it, so it has a format, and a
//! field that is added must have a default.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::endpoints::{Policies, ProbeResult};
use super::sysctls::Setting;
use super::work::flows::{Flow, Knock, Outcome, Target, Tried};
use super::work::{Attempt, Work};
use crate::base::redact::Redactor;
use crate::finding::Finding;
use crate::model::cert::{CertInfo, CertSpec, Leaf};
use crate::model::unit::Unit;
use crate::observed::{Observation, Probe, World};
use crate::rules::exits::Barrier;

pub const FORMAT: u32 = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    pub format: u32,
    /// Unix seconds, by the operator's clock.
    pub taken: i64,
    pub world: World,
    pub exams: BTreeMap<String, Probe<Exam>>,
    /// By how many milliseconds each node's clock is surely ahead of the operator's.
    pub clocks: BTreeMap<String, i64>,
    pub paths: Vec<(Path, Reach)>,
    pub comparisons: BTreeMap<String, Comparison>,
    /// Ironkeel's objects in the API that are not as wanted, each with its diff unless it is missing.
    #[serde(default)]
    pub objects: BTreeMap<String, Option<String>>,
    #[serde(default)]
    pub visits: Vec<ProbeResult>,
    /// Worked out when the evidence is taken, since that takes the add-ons' files.
    #[serde(default)]
    pub addons: Vec<Finding>,
    #[serde(default)]
    pub policies: Option<Policies>,
    #[serde(default)]
    pub work: Work,
}

impl Evidence {
    /// Reads the evidence of a support bundle, in this format or an earlier one.
    pub fn read(text: &str) -> Result<Self, String> {
        let mut evidence: Self = crate::state::stored::read_versioned(text, FORMAT)?;
        if evidence.format < 2 {
            evidence.world.hosts.values_mut().flatten().for_each(split_unit_errors);
        }
        evidence.take_over_lookups();
        Ok(evidence)
    }

    /// With nothing examined yet.
    pub fn new(world: World, taken: i64) -> Self {
        let (exams, clocks, comparisons, objects) = Default::default();
        let (paths, visits, addons, policies, work) = Default::default();
        Self {
            format: FORMAT,
            taken,
            world,
            exams,
            clocks,
            paths,
            comparisons,
            objects,
            visits,
            addons,
            policies,
            work,
        }
    }

    /// Before format 3 the only flows were each node's queries to CoreDNS, which its exam held.
    fn take_over_lookups(&mut self) {
        for (name, exam) in &mut self.exams {
            for (server, result) in
                exam.iter_mut().flat_map(|exam| std::mem::take(&mut exam.lookups))
            {
                let mut pods = self.world.api.iter().flat_map(|api| &api.dns_pods);
                let pod = pods.find(|pod| pod.address == Some(server.to_string()));
                let flow = Flow {
                    from: name.clone(),
                    from_pod: None,
                    to: (server, 53).into(),
                    home: pod.and_then(|pod| pod.node.clone()),
                    target: pod.map_or(Target::Service, |pod| Target::DnsPod(pod.name.clone())),
                    knock: Knock::Datagram,
                };
                let outcome = result.map_or_else(Outcome::Lost, |()| Outcome::Answered);
                self.work.flows.push(Tried { flow, outcome, port: None });
            }
        }
    }
}

/// In format 1, etcd's space alarm was only in its unit's error, and the error of a task of the
/// node service was the unit's too.
fn split_unit_errors(found: &mut Observation) {
    if found.feature_errors().next().is_some() {
        found.units.entry(Unit::IronkeelNode).and_modify(|state| state.error = None);
    }
    found.units.entry(Unit::Etcd).and_modify(|state| {
        state.out_of_space = state.error.as_ref().is_some_and(|error| error.ends_with("NOSPACE"));
    });
}

/// A closer look at one node than the planner needs in each round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Exam {
    pub os: String,
    pub kernel: String,
    pub systemd: Option<u32>,
    pub machine_id: String,
    pub cpus: usize,
    pub memory_bytes: u64,
    pub swap_bytes: u64,
    pub cgroup_controllers: BTreeSet<String>,
    /// Modules that are neither there nor loadable, each with the reason.
    pub missing_modules: BTreeMap<String, String>,
    pub missing_programs: BTreeSet<String>,
    /// Ironkeel's files whose labels differ from the policy's, while SELinux enforces it.
    pub mislabelled: Vec<String>,
    /// Why they could not be compared.
    pub labels_unknown: Option<String>,
    /// By the folder that lives on it.
    pub filesystems: BTreeMap<String, Filesystem>,
    /// Nine in ten syncs on etcd's disk took no longer.
    pub sync_micros: Option<u64>,
    /// The interface that has the node's address.
    pub link: Option<Link>,
    pub macs: BTreeSet<String>,
    /// For each address that was asked for by ARP, who answered.
    pub claims: BTreeMap<IpAddr, BTreeSet<String>>,
    pub routes: Vec<Route>,
    /// The addresses from which the kernel would call other nodes, each with one such node.
    pub sources: BTreeMap<IpAddr, String>,
    pub name_servers: Vec<IpAddr>,
    pub listeners: Vec<Listener>,
    pub firewall: HostFirewall,
    /// Tracked connections, and their limit.
    pub conntrack: Option<(u64, u64)>,
    pub lacks_loopback: bool,
    /// The certificates that running programs really present.
    pub served: BTreeMap<Leaf, CertInfo>,
    pub etcd: Option<EtcdStore>,
    /// The lines that tell most, of each unit that is not healthy.
    pub logs: BTreeMap<Unit, Vec<String>>,
    /// What keeps a unit from a path that it needs, or that its log names.
    pub barriers: Vec<Barrier>,
    /// In the order in which they are loaded.
    pub sysctls: Vec<Setting>,
    /// Only in formats 1 and 2.
    #[serde(skip_serializing)]
    pub lookups: BTreeMap<IpAddr, Probe<()>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Filesystem {
    pub mount: String,
    pub kind: String,
    pub read_only: bool,
    pub noexec: bool,
    pub bytes: u64,
    /// What an account other than root may still use.
    pub free_bytes: u64,
    /// Absent where inodes have no limit.
    pub free_inodes: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub name: String,
    pub mac: Option<String>,
    pub mtu: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub to: IpNet,
    pub device: String,
    pub gateway: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Port {
    Tcp(u16),
    Udp(u16),
}

impl Port {
    pub fn parts(self) -> (&'static str, u16) {
        match self {
            Self::Tcp(number) => ("tcp", number),
            Self::Udp(number) => ("udp", number),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (protocol, number) = self.parts();
        write!(f, "{} {number}", protocol.to_uppercase())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listener {
    pub port: Port,
    pub pid: u32,
    pub program: String,
    /// The systemd service that it runs in.
    pub service: Option<String>,
    /// Stopped by a signal or a debugger.
    pub frozen: bool,
}

/// What a rule that opens a port must be written for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum HostFirewall {
    Firewalld,
    Ufw,
    /// The chains that filter, each as `FAMILY TABLE CHAIN`.
    Nftables {
        input: Vec<String>,
        output: Vec<String>,
        #[serde(default)]
        forward: Vec<String>,
    },
    #[default]
    Iptables,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EtcdStore {
    pub bytes: u64,
    /// What is left of them after a defragmentation.
    pub bytes_in_use: u64,
    pub revision: u64,
    /// Each with the id of the member that raised it.
    pub alarms: Vec<(String, u64)>,
}

/// A way between two nodes that the cluster uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Path {
    pub from: String,
    pub to: String,
    pub address: SocketAddr,
    pub purpose: Purpose,
    /// Both ends are installed, so the real client's certificate can be tried on the real server.
    pub with_tls: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    EtcdPeer,
    EtcdClient,
    Api,
    Kubelet,
    Election,
    Overlay,
    Renewal,
}

impl Purpose {
    /// The unit that serves it, and the leaf that its client shows, if it is TCP.
    pub fn ends(self) -> Option<(Unit, Option<Leaf>)> {
        match self {
            Self::EtcdPeer => Some((Unit::Etcd, Some(Leaf::EtcdPeer))),
            Self::EtcdClient => Some((Unit::Etcd, Some(Leaf::ApiserverEtcdClient))),
            Self::Api => Some((Unit::KubeApiserver, Some(Leaf::KubeletClient))),
            Self::Kubelet => Some((Unit::Kubelet, Some(Leaf::ApiserverKubeletClient))),
            Self::Renewal => Some((Unit::IronkeelNode, None)),
            Self::Election | Self::Overlay => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::EtcdPeer => "etcd's peers",
            Self::EtcdClient => "etcd's clients",
            Self::Api => "the API",
            Self::Kubelet => "the kubelet",
            Self::Election => "the VIP's election",
            Self::Overlay => "pod traffic",
            Self::Renewal => "certificate renewal",
        }
    }
}

impl Path {
    pub fn port(&self) -> Port {
        let kind = if self.purpose.ends().is_some() { Port::Tcp } else { Port::Udp };
        kind(self.address.port())
    }
}

/// How a path fared.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reach {
    Open,
    /// The sender's own kernel would not send.
    Unsent(String),
    Dropped,
    /// ICMP said that the host is unreachable or prohibited.
    Rejected,
    /// As by a closed port.
    Refused,
    /// Small datagrams arrive, and those as large as the sender's MTU do not.
    SmallOnly,
    /// The client does not trust the server, for this reason.
    Untrusted(String),
    /// The server does not take the client's certificate, for this reason.
    Unwelcome(String),
    /// A datagram left, and nobody could say whether it arrived.
    Unknown,
}

/// A member's disk beside its spec. It is worked out when the evidence is taken, so that a later
/// Ironkeel, which renders other files, draws the same conclusions from a bundle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Comparison {
    pub certs: BTreeMap<Leaf, CertSpec>,
    /// The files that each unit reads.
    pub inputs: BTreeMap<Unit, Vec<String>>,
    pub missing: BTreeSet<String>,
    /// The lines that differ, by path.
    pub differing: BTreeMap<String, String>,
    /// Units whose file no Ironkeel wrote.
    pub edited: BTreeSet<Unit>,
    /// The folders of programs that a unit runs and that are not whole.
    pub damaged: BTreeMap<Unit, Vec<String>>,
}

impl Evidence {
    /// Removes secrets from the free text alone, so that a password such as `root` changes no meaning.
    pub fn redact(&mut self, redactor: &Redactor) {
        let clean = |text: &mut String| *text = redactor.text(text);
        for host in self.world.hosts.values_mut() {
            match host {
                Ok(found) => {
                    found.files.values_mut().filter_map(|file| file.text.as_mut()).for_each(clean)
                }
                Err(finding) => finding.cause.iter_mut().for_each(clean),
            }
        }
        // Others can add anything to these, and the diagnosis needs only the counts of replicas.
        for object in self.world.api.iter_mut().flat_map(|api| api.objects.values_mut()) {
            *object = serde_json::json!({
                "spec": {"replicas": object["spec"]["replicas"]},
                "status": object["status"],
                "metadata": {"generation": object["metadata"]["generation"]},
            });
        }
        self.exams
            .values_mut()
            .flatten()
            .flat_map(|exam| exam.logs.values_mut())
            .for_each(|log| *log = redactor.lines(log));
        for attempt in self.work.containers.values_mut() {
            if let Attempt::Failed(why) = attempt {
                clean(why);
            }
        }
        for api in self.work.api.iter_mut().flatten() {
            api.texts().for_each(clean);
        }
        self.objects.values_mut().flatten().for_each(clean);
        self.visits.iter_mut().flat_map(|visit| &mut visit.failure).for_each(|(_, why)| clean(why));
        self.comparisons
            .values_mut()
            .flat_map(|found| found.differing.values_mut())
            .for_each(clean);
    }
}
