//! Every request that an agent answers, with the type of its reply.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::artifact::{Artifact, Release};
use ironkeel_core::model::backup::BackupLocation;
use ironkeel_core::model::cert::{Authority, CertSpec, Leaf};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::kube::{ApiView, DeprecatedApi};
use ironkeel_core::observed::pods::{CredentialPod, EvictablePod};
use ironkeel_core::observed::{Observation, Usage, kubeadm};
use ironkeel_core::plan::addons::removal::Removal;
use ironkeel_core::plan::addons::{AddonError, Inventory, LoadedAddon, Preview};
use ironkeel_core::plan::install::disk::{Disk, Hardware};
use ironkeel_core::plan::step::Action;
use ironkeel_core::report::diagnosis::Brief;
use ironkeel_core::report::diagnosis::endpoints::{EndpointProbe, Policies, ProbeStage};
use ironkeel_core::report::diagnosis::evidence::{EtcdStore, Exam, Reach};
use ironkeel_core::report::diagnosis::trace::Watched;
use ironkeel_core::report::diagnosis::work::flows::{Flow, Outcome};
use ironkeel_core::report::diagnosis::work::{ApiWork, Attempt, NodeWork, WorkBrief};
use ironkeel_core::rules::drain::ReplacementRefused;
use ironkeel_core::rules::exits::Barrier;
use ironkeel_core::services::network::policy::Listed;
use ironkeel_core::state::backup::{SecretSample, Snapshot};
use ironkeel_core::state::boot::InstallMarker;
use ironkeel_core::state::history::{Run, StoredRun};
use ironkeel_core::state::keyring::{Keyring, Signer};
use ironkeel_core::state::record::Record;
use ironkeel_core::state::rotation::Target;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{
    ArtifactServer, EtcdMaintenance, ImageWrite, Inspection, Listing, Location, LockOwner, Printed,
    Probes, ReceivedProbe, Staging,
};
use crate::parcel::Manifest;

/// A request, and the type of its reply. Both ends are held to that type.
pub trait Call: Into<Request> {
    type Reply: Serialize + DeserializeOwned;
}

/// Makes a struct of each line, and [`Request`] of them all.
macro_rules! requests {
    ($($(#[$doc:meta])* $name:ident $(($($item:ty),*))? $({$($field:ident: $kind:ty),*})? -> $reply:ty;)*) => {
        /// Any request, as it is sent.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Request {
            $($name($name),)*
        }
        impl Request {
            pub const NAMES: &[&str] = &[$(stringify!($name)),*];

            /// Its name without its content, which may be secret.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$name(_) => stringify!($name),)*
                }
            }
        }
        $(
            requests!(@struct [$(#[$doc])* #[derive(Debug, Serialize, Deserialize)] pub struct $name]
                $(($(pub $item),*))? $({$(pub $field: $kind),*})?);

            impl From<$name> for Request {
                fn from(call: $name) -> Self {
                    Self::$name(call)
                }
            }

            impl Call for $name {
                type Reply = $reply;
            }
        )*
    };
    (@struct [$($head:tt)*] {$($fields:tt)*}) => { $($head)* {$($fields)*} };
    (@struct [$($head:tt)*] $($items:tt)?) => { $($head)* $($items)?; };
}

requests! {
    // Looking

    Observe -> Observation;
    /// With the objects at `paths`. `detail` adds what a drain must know, `holders` the pods that
    /// hold a token or a CA, and `ask_dns` asks CoreDNS's pods themselves whether they are ready.
    ObserveApi { paths: Vec<String>, detail: bool, holders: bool, isolated: bool, ask_dns: bool } -> ApiView;
    /// Those that this node's API server has seen used.
    DeprecatedApis -> BTreeSet<DeprecatedApi>;
    /// The NetworkPolicies, and all that they can select.
    ReadPolicyObjects -> Listed;
    CredentialPods -> Vec<CredentialPod>;
    /// In Unix milliseconds.
    Clock -> i64;
    Examine(Box<Brief>) -> Exam;
    /// Fills in only the filesystems, and what keeps the units from their folders.
    ExamineDisks(Box<Brief>) -> Exam;
    /// Reads the programs in these folders. Those that it names count as absent from then on.
    FindDamaged(BTreeSet<String>) -> BTreeSet<String>;
    /// Listens for the probes of other nodes, until [`StopListening`].
    Listen(Box<Brief>) -> ();
    /// One result for each of the brief's paths.
    TryPaths(Box<Brief>) -> Vec<Reach>;
    StopListening -> BTreeSet<ReceivedProbe>;
    /// Sets up the node's stand-ins, which last until [`CloseStandIns`].
    OpenStandIns(Box<WorkBrief>) -> NodeWork;
    CloseStandIns -> ();
    /// With this runc.
    TryContainer(String) -> Attempt;
    /// One outcome for each. Those with a source port are being followed, and get more time.
    TryFlows(Vec<(Flow, Option<u16>)>) -> Vec<Outcome>;
    /// Traces the flows with these source ports on the node of this name, until [`StopWatching`].
    Watch { node: String, flows: BTreeMap<u16, Flow> } -> ();
    StopWatching -> Watched;
    /// With the API servers that are ready, by node, and the nodes whose kubelets to call.
    TryApi { servers: BTreeMap<String, std::net::IpAddr>, kubelets: Vec<String> } -> ApiWork;
    ReadPolicies -> Option<Policies>;
    /// Says where it failed, and why. It uses these secrets by path, and else the node's own.
    ProbeEndpoint(Box<EndpointProbe>, BTreeMap<String, Secret>) -> Option<(ProbeStage, String)>;
    /// Files for a support bundle, by name.
    SupportFiles -> BTreeMap<String, String>;
    /// The lines of a unit that tell most, with `exited` of its last run that ended, and what keeps it from its paths.
    Log { unit: Unit, exited: bool } -> (Vec<String>, Vec<Barrier>);
    /// A page of a unit's log, with times.
    RecentLog(Unit) -> Vec<String>;
    CurrentUsage -> Usage;
    /// How many bytes may be written into this folder.
    Room(String) -> u64;

    // Steps

    /// Says who holds the lock, if it could not be taken.
    Lock { holder: String } -> Option<LockOwner>;
    /// Says who holds the lock, and does not take it.
    LockHolder -> Option<String>;
    Perform(Box<Action>) -> ();
    /// If there was a restart to undo, gives the unit's changed files that a rollback does not put back.
    RollBack(Unit) -> Option<Vec<String>>;
    /// A dry run of making these again.
    DryRun { pods: Vec<EvictablePod>, service_account: bool } -> Option<ReplacementRefused>;
    /// Gives the mounts that were left alone.
    Reset -> Vec<String>;

    // The history, and people's own commands

    ListRuns -> Vec<Run>;
    /// Those of these ids that it has.
    ReadRuns(Vec<String>) -> Vec<StoredRun>;
    /// Does nothing unless the node is a controller of the cluster with this name.
    WriteRuns(String, Vec<StoredRun>) -> ();
    /// Starts a program with these arguments, as root. It ends with the connection.
    StartCommand(Vec<String>) -> ();
    /// The same for a unit's journal.
    StartLog { unit: String, follow: bool, since: Option<String> } -> ();
    /// What that has printed since the last call, which may be nothing.
    ReadCommand -> Vec<Printed>;

    // A shutdown

    /// Makes a local backup, and gives its name.
    BackUpNow -> String;
    /// Deletes the ordinary pods of these nodes, and names those that have not ended in time.
    StopPods { nodes: BTreeSet<String>, seconds: u64 } -> Vec<String>;
    PowerOff -> ();

    // Artifacts and OS installs

    /// Followed by the chunks of the download as it is, and then an empty one.
    Receive { artifact: Artifact, digest: String } -> ();
    /// The same for a packed parcel.
    ReceiveParcel { artifact: Artifact, manifest: Manifest } -> ();
    /// From the mirror or upstream.
    Download { artifact: Artifact, from: Box<Location> } -> super::Downloaded;
    /// Serves this node's artifacts and its agent to other nodes, until [`StopSharing`] or the connection's end.
    Share(SocketAddr) -> ArtifactServer;
    StopSharing -> ();
    /// From another node. A file may be smaller than the manifest says.
    Fetch { artifact: Artifact, manifest: Manifest, from: ArtifactServer } -> ();
    ListHardware -> Hardware;
    /// Whether the firmware will start its next boot from one of the ports with these MAC addresses.
    BootFromNetwork(Vec<String>) -> bool;
    /// What Ironkeel has installed on a disk.
    ReadMarker(Disk) -> Option<InstallMarker>;
    /// Followed by the image's chunks, and then an empty one.
    WriteImage(Box<ImageWrite>) -> ();

    // An adoption
    /// What kubeadm runs here, if anything.
    ReadKubeadm -> Option<kubeadm::Host>;
    /// From this controller's API server, or with `stored` from the file of this host's etcd.
    ReadKubeadmObjects { stored: bool } -> kubeadm::Objects;
    ReadKubeadmKeys -> kubeadm::Keys;
    /// Makes the cluster's keyring of them.
    AdoptKeys(Box<kubeadm::Keys>) -> ();
    /// Removes the agent from a host that holds nothing else of Ironkeel's.
    Leave -> ();

    // Keys and certificates

    ReadKeyring -> Keyring;
    WriteKeyring(Box<Keyring>) -> ();
    /// With these CAs of the user's own, and new ones for the rest.
    CreateKeys(BTreeMap<Authority, Signer>) -> ();
    /// The user's secrets by path. `None` keeps the one that is there.
    SupplyKeys(BTreeMap<String, Option<Secret>>) -> ();
    BeginRotation { targets: BTreeSet<Target>, own: BTreeMap<Authority, Signer> } -> ();
    /// A person's certificate for this public key.
    SignForPerson(Box<CertSpec>, String) -> String;
    /// The public halves of new keys, which wait in memory for [`InstallCerts`].
    PublicKeys(Vec<Leaf>) -> BTreeMap<Leaf, String>;
    /// A certificate for each public key.
    Sign(Vec<(CertSpec, String)>) -> Vec<String>;
    InstallCerts(BTreeMap<Leaf, String>) -> ();
    /// One of `WORKER_SECRETS`, from the keyring.
    ReadSecret(String) -> Option<Secret>;
    /// Keeps a secret in memory, for a step that writes it on a node with no keyring.
    HoldSecret(String, Secret) -> ();

    // The Kubernetes API and add-ons

    /// The last lines of a pod's log.
    PodLog { namespace: String, name: String } -> Vec<String>;
    /// Makes this namespace for `verify`, and the Service in it.
    CreateProbeService { namespace: String, is_load_balancer: bool } -> ();
    CreateProbePod { namespace: String, name: String, node: String } -> ();
    /// One that denies all ingress, or one that allows it among the pods of `verify`. False if the
    /// API forbids it.
    CreateProbePolicy { namespace: String, allow: bool } -> bool;
    ReadProbes(String) -> Probes;
    /// Deletes this namespace of `verify`, and says whether it is gone.
    DeleteProbes(String) -> bool;
    /// What the controller's own kubectl printed.
    Kubectl(Vec<String>) -> String;
    /// With the socket of the user's own runtime.
    LoadProbeImage(Option<String>) -> ();
    RemoveProbeImage(Option<String>) -> ();
    AddonInventories -> Vec<Inventory>;
    PreviewAddon(Box<LoadedAddon>) -> Result<Preview, AddonError>;
    PreviewAddonRemoval(Box<Removal>) -> Preview;
    /// Drops the pending revision that a killed run left of this add-on's release.
    UnblockAddon(String) -> ();
    ApplyAddon(Box<LoadedAddon>) -> Option<AddonError>;
    /// What is wrong with the add-on of this name.
    AddonProblem(String) -> Option<String>;
    /// With the `helm` that uninstalls a release.
    PruneAddon(Box<Removal>, Release) -> ();

    // etcd, backups and restores

    ReadEtcdStore -> EtcdStore;
    MaintainEtcd(EtcdMaintenance) -> ();
    /// The size of the local member's file, whether or not it runs.
    EtcdBytes -> u64;
    /// With a release, the local member is stopped and its file is read.
    OpenSnapshot(Option<Release>) -> Snapshot;
    /// Its next piece in base64, or nothing at its end.
    ReadSnapshot -> String;
    /// From the local member or the external etcd.
    SecretSamples { external: bool } -> Vec<SecretSample>;
    /// The local backups and those in `places`, whose names begin with `start`.
    ListBackups { start: String, places: Vec<BackupLocation> } -> Listing;
    /// Opens the backup of this name, for [`ReadBackup`].
    OpenBackup(BackupLocation, String) -> ();
    /// Its next piece in base64, or nothing at its end.
    ReadBackup -> String;
    /// The backup that was taken at this time is off the controllers now.
    NoteBackupCopy(i64) -> ();
    /// Followed by a snapshot's chunks, and then an empty one. It disturbs nothing that runs.
    StageSnapshot(Box<Staging>) -> ();
    /// What an etcd of this release finds in the snapshot that was staged for a trial.
    InspectStaged(Release) -> Inspection;
    /// Removes whatever is staged.
    DiscardStaged -> ();
    /// Stops and disables every unit but containerd, so pods go on running. With `mark`, it notes
    /// on the node that a restore has begun.
    StopForRestore { mark: bool } -> ();
    /// Puts the staged data in place, and on a controller the keys and the record.
    SwapInStaged { data: bool, state: Option<Box<(Keyring, Record)>> } -> ();
    /// Removes the note that [`StopForRestore`] left.
    ClearRestoreMark -> ();
}
