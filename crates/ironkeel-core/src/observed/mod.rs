//! What was found. A node or a query that did not answer is unknown, which is not the same as absent.

mod facts;
pub mod kube;
pub mod kubeadm;
pub mod node_fields;
pub mod pods;
pub mod volumes;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::base::version::Version;
use crate::finding::Finding;
use crate::model::artifact::Artifact;
use crate::model::cert::{Authority, HeldCert, Leaf};
use crate::model::unit::Unit;
use crate::model::{Backend, Node, layout};
use crate::services::{BalancerStatus, NodeFeature, NodeStatus, Transport};
use crate::state::keyring::KeyringInfo;
use crate::state::patch::PatchProgress;
use crate::state::record::{Member, Membership, Record};
use crate::state::stored::CopyCondition;
pub use facts::UnguardedKubelet;
use kube::{ApiView, DeprecatedApi};

pub use facts::{Facts, Usage};

/// An answer, or why there is none.
pub type Probe<T> = Result<T, String>;

/// Everything that was observed in one round: each host, and the Kubernetes API.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct World {
    /// By node name. The error says why a node could not be observed.
    pub hosts: BTreeMap<String, Result<Observation, Finding>>,
    pub api: Probe<ApiView>,
    /// The deprecated APIs that clients have used. It is asked for only before an upgrade.
    pub deprecated: Option<BTreeSet<DeprecatedApi>>,
}

impl World {
    pub fn seen(&self, name: &str) -> Option<&Observation> {
        self.hosts.get(name)?.as_ref().ok()
    }

    pub fn all_seen(&self) -> impl Iterator<Item = (&str, &Observation)> {
        self.hosts.iter().filter_map(|(name, host)| Some((name.as_str(), host.as_ref().ok()?)))
    }

    pub fn is_healthy(&self, name: &str, unit: Unit) -> bool {
        self.seen(name).is_some_and(|found| found.health(unit).is_ok())
    }

    /// A node on which calls to the API can be made.
    pub fn api_host(&self) -> Option<&str> {
        let able = |found: &Observation| {
            let signs =
                |it: &kubeadm::Former| it.signing.get(&Authority::ClusterCa) == Some(&Ok(()));
            let has_keys = found.keyring.is_some() && found.record.is_some()
                || found.is_foreign(Unit::KubeApiserver)
                    && found.former.as_ref().is_some_and(signs);
            has_keys && found.health(Unit::KubeApiserver).is_ok()
        };
        self.all_seen().find(|(_, found)| able(found)).map(|(name, _)| name)
    }

    /// Whether any etcd member is known to have a leader.
    pub fn etcd_has_leader(&self) -> bool {
        self.all_seen().any(|(_, found)| found.etcd_peer_has_leader || found.etcd_has_leader())
    }

    /// The highest generation of this cluster's keyring that a node has ever stored, and that node.
    pub fn highest_keyring(&self, cluster_id: &str) -> Option<(u64, &str)> {
        let noted = self.all_seen().filter_map(|(name, found)| {
            let (id, generation) = found.highest_keyring.as_ref()?;
            (id == cluster_id).then_some((*generation, name))
        });
        noted.max_by_key(|(generation, _)| *generation)
    }

    /// etcd's members, as the leader knows them, or else a member that has a leader.
    pub fn etcd(&self) -> Option<(&str, &EtcdView)> {
        let healthy = self.all_seen().filter(|(_, found)| found.health(Unit::Etcd).is_ok());
        let views = healthy.filter_map(|(name, found)| Some((name, found.etcd.as_ref()?)));
        views
            .filter(|(_, view)| !view.members.is_empty())
            .min_by_key(|(_, view)| view.id != view.leader)
    }
}

/// What the agent found on one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Observation {
    pub facts: Facts,
    pub boot_id: String,
    pub membership: Option<Membership>,
    /// The public half of the node's identity key.
    pub identity: Option<String>,
    pub record: Option<Record>,
    pub keyring: Option<KeyringInfo>,
    /// The cluster id and the generation of the newest keyring that it has ever stored.
    pub highest_keyring: Option<(String, u64)>,
    /// The state files that are not two equal, checked copies, by path.
    pub state: BTreeMap<String, CopyCondition>,
    /// The folders of the artifacts that are in place.
    pub artifacts: BTreeSet<String>,
    pub files: BTreeMap<String, FileState>,
    pub certs: BTreeMap<Leaf, HeldCert>,
    /// Every unit that systemd knows.
    pub units: BTreeMap<Unit, UnitState>,
    /// The names of Ironkeel's images, if containerd answered.
    pub images: Option<BTreeSet<String>>,
    pub has_etcd_data: bool,
    pub etcd: Option<EtcdView>,
    /// Another member said that it has a leader. A controller asks while it knows of none itself,
    /// since members that SSH cannot reach may well be serving.
    pub etcd_peer_has_leader: bool,
    pub balancer: Option<BalancerStatus>,
    pub service: Option<NodeStatus>,
    /// Why its last try to renew its certificates failed.
    pub renewal_error: Option<String>,
    pub backups: Option<crate::state::backup::BackupReport>,
    /// A restore has begun here, and has not put all data in place.
    pub restoring: bool,
    pub patch: Option<PatchProgress>,
    /// It has been told to reboot or to power off.
    pub going_down: bool,
    /// Of the user's own units, each with systemd's word on it.
    pub failed_units: BTreeMap<String, String>,
    /// Its node service cannot keep the firewall's rules in the kernel.
    pub firewall_missing: bool,
    /// The runtime has some network plugin's config to go by.
    pub has_cni_config: bool,
    /// Present from before its adoption until that can no longer be undone.
    pub former: Option<kubeadm::Former>,
    /// Those of `files` that are still as they were before its adoption.
    pub inherited: BTreeSet<String>,
}

impl Observation {
    pub fn has(&self, artifact: &Artifact) -> bool {
        self.artifacts.contains(&artifact.dir())
    }

    /// Whether its own etcd member has a leader.
    pub fn etcd_has_leader(&self) -> bool {
        self.etcd.as_ref().is_some_and(|view| view.leader != 0)
    }

    pub fn is_enabled(&self, unit: Unit) -> bool {
        self.units.get(&unit).is_some_and(|state| state.enabled)
    }

    pub fn is_foreign(&self, unit: Unit) -> bool {
        self.units.get(&unit).is_some_and(|state| state.foreign)
    }

    /// Whether kubeadm still runs some part of the cluster here.
    pub fn runs_kubeadm(&self) -> bool {
        self.units.iter().any(|(unit, state)| state.foreign && *unit != Unit::Containerd)
    }

    /// Whether the state file at `path` has no checksum.
    pub fn is_unchecked(&self, path: &str) -> bool {
        self.state.get(path) == Some(&CopyCondition::Unchecked)
    }

    /// Whether `unit` runs and its health check timed out, so that its health is unknown.
    pub fn is_unanswered(&self, unit: Unit) -> bool {
        self.units.get(&unit).is_some_and(|state| state.unanswered)
    }

    pub fn is_out_of_space(&self, unit: Unit) -> bool {
        self.units.get(&unit).is_some_and(|state| state.out_of_space)
    }

    pub fn is_on_trial(&self, unit: Unit) -> bool {
        self.units.get(&unit).is_some_and(|state| state.on_trial)
    }

    /// Every version that `unit` runs or would run after a crash. They differ only inside a step.
    pub fn versions(&self, unit: Unit) -> BTreeSet<Version> {
        let Some((state, program)) = self.units.get(&unit).zip(unit.program()) else {
            return BTreeSet::new();
        };
        let running = state
            .stamp
            .as_ref()
            .filter(|_| state.activity != Activity::Stopped)
            .and_then(|stamp| stamp.definition.split(' ').nth(1));
        let text = self
            .files
            .get(&unit.path())
            .filter(|_| state.enabled)
            .and_then(|file| file.text.as_ref());
        let on_disk = text.and_then(|text| {
            let command = text.lines().find_map(|line| line.strip_prefix("ExecStart="))?;
            let folder = command.split_once(layout::OPT)?.1.strip_prefix('/')?;
            folder.strip_prefix(program.name())?.strip_prefix('/')?.split('/').next()
        });
        running.into_iter().chain(on_disk).filter_map(|version| version.parse().ok()).collect()
    }

    pub fn is_running(&self, unit: Unit) -> bool {
        self.units.get(&unit).is_some_and(|state| state.activity == Activity::Running)
    }

    pub fn health(&self, unit: Unit) -> Probe<()> {
        let Some(state) = self.units.get(&unit) else {
            return Err("not installed".to_owned());
        };
        match &state.activity {
            // It may answer for a moment before each exit.
            Activity::Running if state.error.is_none() && state.is_looping() => Err(format!(
                "it has exited {} times, and has only just started again",
                state.crashes
            )),
            Activity::Running => state.error.clone().map_or(Ok(()), Err),
            Activity::PodMissing => Err("its pod does not run".to_owned()),
            Activity::Restarting(how) => Err(format!("it exited ({how}) and is starting again")),
            Activity::Changing => Err("starting or stopping".to_owned()),
            Activity::Stopped => Err("stopped".to_owned()),
        }
    }

    /// Why a feature of the node service fails. The unit and its other tasks may well be healthy.
    pub fn feature_error(&self, feature: NodeFeature) -> Option<&str> {
        let status = self.service.as_ref()?;
        match feature {
            NodeFeature::PodNetwork => status.network_error.as_deref(),
            NodeFeature::ServiceRules => status.service_rules_error.as_deref(),
            NodeFeature::Announcer => status.announcer_error.as_deref(),
            NodeFeature::Allocator => status.allocator_error.as_deref(),
            NodeFeature::FloatingAddress => status.vip_error.as_deref(),
        }
    }

    pub fn feature_errors(&self) -> impl Iterator<Item = (NodeFeature, &str)> {
        let features = NodeFeature::ALL.into_iter();
        features.filter_map(|feature| Some((feature, self.feature_error(feature)?)))
    }

    /// A controller with which this one holds no common election, and how to say that.
    pub fn vip_rival(&self) -> Option<(std::net::IpAddr, String)> {
        let rival = self.service.as_ref()?.vip_rival?;
        Some((rival, format!("{rival} uses another election key or another VIP")))
    }

    /// The backend that the settings of its node service name, if it has any.
    pub fn backend(&self) -> Option<Backend> {
        #[derive(Deserialize)]
        struct Settings {
            network: Option<Network>,
        }
        #[derive(Deserialize)]
        struct Network {
            transport: Transport,
        }
        let text = self.files.get(layout::NODE_SETTINGS)?.text.as_ref()?;
        let Settings { network } = serde_json::from_str(text).ok()?;
        Some(network.map_or(Backend::None, |it| it.transport.backend()))
    }

    pub fn cluster_id(&self) -> Option<&str> {
        let member = self.membership.as_ref().map(|membership| &membership.cluster_id);
        member.or(self.keyring.as_ref().map(|keyring| &keyring.cluster_id)).map(String::as_str)
    }
}

/// A file as it was found on a node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FileState {
    pub digest: String,
    pub owner: String,
    pub mode: u32,
    /// Absent for a secret or a binary file.
    pub text: Option<String>,
}

/// A systemd unit as it was found, with the result of its health check.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct UnitState {
    pub activity: Activity,
    /// kubeadm or the host runs it, as a pod or by a unit of its own.
    pub foreign: bool,
    /// Whether it starts at boot.
    pub enabled: bool,
    /// How often systemd has started it again after an exit.
    pub crashes: u32,
    /// For how long this run has lasted.
    pub uptime_seconds: u64,
    /// It was restarted with new files, and the old ones are kept for a rollback.
    pub on_trial: bool,
    /// Files of someone else that override its unit file.
    pub drop_ins: Vec<String>,
    pub stamp: Option<StartedWith>,
    /// Why its health check fails while it runs.
    pub error: Option<String>,
    /// That check timed out, as it does on a busy machine too.
    pub unanswered: bool,
    /// Of etcd: it fails its check because of the alarm NOSPACE.
    pub out_of_space: bool,
    /// Of a controller manager: it has the lead, and has started all its controllers.
    pub runs_controllers: bool,
}

impl UnitState {
    /// One that has crashed before, and has not lasted ten seconds since, is taken to be still at it.
    pub fn is_crashing(&self) -> bool {
        matches!(self.activity, Activity::Restarting(_) | Activity::PodMissing)
            || (self.crashes > 0 && self.uptime_seconds < 10)
    }

    fn is_looping(&self) -> bool {
        self.crashes >= 3 && self.uptime_seconds < 3
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Activity {
    #[default]
    Stopped,
    Running,
    /// Between an exit, described here, and the next try.
    Restarting(String),
    /// Of another installer's pod, which the kubelet should run and does not.
    PodMissing,
    Changing,
}

/// What a unit last started with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StartedWith {
    pub definition: String,
    /// Digests by path.
    pub inputs: BTreeMap<String, String>,
}

impl StartedWith {
    /// Reads the definition's digest, then lines of `sha256sum`.
    pub fn parse(text: &str) -> Self {
        let mut lines = text.lines();
        let definition = lines.next().unwrap_or_default().to_owned();
        let pairs = lines.filter_map(|line| line.split_once("  "));
        Self {
            definition,
            inputs: pairs.map(|(digest, path)| (path.to_owned(), digest.to_owned())).collect(),
        }
    }
}

/// What one etcd member says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EtcdView {
    pub id: u64,
    pub leader: u64,
    /// Empty on a learner, which does not answer that.
    pub members: Vec<EtcdMember>,
}

impl EtcdView {
    /// A lone member is known by its name too, since it keeps its seat when its address changes.
    pub fn member(&self, node: &Node) -> Option<&EtcdMember> {
        let url = node.peer_url();
        let is_alone = |member: &EtcdMember| self.members.len() == 1 && member.name == node.name;
        self.members.iter().find(|member| member.peer_url == url || is_alone(member))
    }

    pub fn is_leader(&self, node: &Node) -> bool {
        self.member(node).is_some_and(|member| member.id == self.leader)
    }
}

/// An entry of etcd's member list.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EtcdMember {
    pub id: u64,
    pub name: String,
    pub peer_url: String,
    pub learner: bool,
    /// Whether it has ever run. If so, it cannot come back without its data.
    pub started: bool,
}

impl Member {
    /// Whether `found` is the machine that joined.
    pub fn is_on(&self, found: &Observation) -> bool {
        found.membership.is_some() && found.identity.as_ref() == Some(&self.identity)
    }
}
