//! What the operator's side and an agent say to each other over one SSH channel.
//!
//! Both ends are the same version of Ironkeel, so the messages are not a stored format.

mod addons;
mod backups;
mod deadline;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::artifact::{Artifact, Release};
use ironkeel_core::model::cert::{Authority, CertSpec, Leaf};
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::pods::EvictablePod;
use ironkeel_core::plan::install::disk::Disk;
use ironkeel_core::plan::step::Action;
use ironkeel_core::render::first_boot::FirstBootFiles;
use ironkeel_core::report::diagnosis::Brief;
use ironkeel_core::report::diagnosis::endpoints::EndpointProbe;
use ironkeel_core::state::keyring::{Keyring, Signer};
use ironkeel_core::state::record::Record;
use ironkeel_core::state::rotation::Target;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::unpack::Manifest;
pub use addons::*;
pub use backups::*;

/// Starts every line that Ironkeel prints before the frames begin. Other lines come from the login
/// shell, and are passed over.
pub const MARKER: &str = "@ironkeel@";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub const HEARTBEAT: Duration = Duration::from_secs(3);
/// After this much silence, each end takes the other for dead. It also frees the lock.
pub const SILENCE: Duration = Duration::from_secs(15);
const MAX_PAYLOAD: usize = 256 * 1024 * 1024;

/// Each names the type of its answer, if it has one.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// `Observation`.
    Observe,
    /// `ApiView`, with the objects at these paths.
    ObserveApi {
        paths: Vec<String>,
        tenants: bool,
        holders: bool,
        /// Ask CoreDNS's pods themselves whether they are ready.
        ask_dns: bool,
    },
    /// `BTreeSet<Deprecated>`, as this node's API server has seen them used.
    DeprecatedApis,
    /// `i64`: Unix milliseconds.
    Clock,
    /// `Exam`.
    Examine(Box<Brief>),
    /// Listens for the probes of other nodes, until [`Self::StopListening`].
    Listen(Box<Brief>),
    /// `Vec<Reach>`: for each of the brief's paths.
    TryPaths(Box<Brief>),
    /// `BTreeSet<Heard>`.
    StopListening,
    /// `BTreeMap<String, String>`: files for a support bundle, by name.
    SupportFiles,
    /// `Option<Holder>`: who holds the lock, if it could not be taken.
    Lock {
        holder: String,
    },
    /// `Option<String>`: who holds the lock. It is not taken.
    LockHolder,
    Perform(Box<Action>),
    /// `Option<Vec<String>>`: if there was a restart to undo, the unit's files that a rollback does not put back, and that have changed.
    RollBack(Unit),
    /// `Option<Denial>`: what a dry run of making these again was refused.
    DryRun {
        pods: Vec<EvictablePod>,
        service_account: bool,
    },
    /// Followed by its chunks, and then an empty one.
    Receive {
        artifact: Artifact,
        digest: String,
    },
    /// `Offer`: serves this node's artifacts to other nodes, until the connection ends.
    Share(SocketAddr),
    Fetch {
        artifact: Artifact,
        manifest: Manifest,
        from: ArtifactServer,
    },
    /// `Hardware`.
    Hardware,
    /// `Option<Marker>`: what Ironkeel has installed on a disk that is not in use.
    ReadMarker(Disk),
    /// Followed by the image's chunks, and then an empty one.
    WriteImage(Box<ImageWrite>),
    /// `Keyring`.
    ReadKeyring,
    WriteKeyring(Box<Keyring>),
    /// With these CAs of the user's own, and new ones for the rest.
    CreateKeys(BTreeMap<Authority, Signer>),
    /// The user's secrets by path. `None` keeps the one that is there.
    SupplyKeys(BTreeMap<String, Option<Secret>>),
    BeginRotation {
        targets: BTreeSet<Target>,
        own: BTreeMap<Authority, Signer>,
    },
    /// `Vec<Holder>`.
    Holders,
    /// `String`: a person's certificate for this public key.
    SignForPerson(Box<CertSpec>, String),
    /// `BTreeMap<Leaf, String>`: the public halves of new keys, which wait in memory for
    /// [`Self::InstallCerts`].
    PublicKeys(Vec<Leaf>),
    /// `Vec<String>`: a certificate for each public key.
    Sign(Vec<(CertSpec, String)>),
    InstallCerts(BTreeMap<Leaf, String>),
    /// `Vec<String>`: the last lines of a unit, or with `exited` of its last run that ended.
    Log {
        unit: Unit,
        exited: bool,
    },
    /// `Vec<String>`: a page of a unit's log, with times.
    RecentLog(Unit),
    /// `Value`: null if there is no such object.
    Api {
        method: String,
        path: String,
        body: Option<Value>,
    },
    Addons(AddonRequest),
    /// `Option<Policies>`.
    Policies,
    /// `Option<(Stage, String)>`. It uses these secrets by path, and else the node's own.
    Visit(Box<EndpointProbe>, BTreeMap<String, Secret>),
    /// `Option<Secret>`: one of `WORKER_SECRETS`, from the keyring.
    ReadSecret(String),
    /// Keeps one in memory, for a step that writes it on a node with no keyring.
    HoldSecret(String, Secret),
    /// `String`: what the controller's own kubectl printed.
    Kubectl(Vec<String>),
    /// `EtcdStore`.
    EtcdStore,
    Etcd(EtcdMaintenance),
    /// `u64`: the size of the local member's file, whether or not it runs.
    EtcdBytes,
    /// `u64`: how many bytes may be written into this folder.
    Room(String),
    /// `Snapshot`. With a release, the local member is stopped and its file is read.
    OpenSnapshot(Option<Release>),
    /// `String`: its next piece in base64, or nothing at its end.
    ReadSnapshot,
    Backups(BackupRequest),
    /// Followed by a snapshot's chunks, and then an empty one. It disturbs nothing that runs.
    Stage(Box<Staging>),
    /// [`Inspection`]: what an etcd of this release finds in the snapshot that was staged for a trial.
    Inspect(Release),
    /// Removes whatever is staged.
    Discard,
    /// Stops all but the pods, for good. On a node that gets data or keys it leaves a mark.
    Halt {
        mark: bool,
    },
    /// Puts the staged data in place, and on a controller the keys and the record.
    Swap {
        data: bool,
        state: Option<Box<(Keyring, Record)>>,
    },
    Unmark,
    /// Each with the socket of the user's own runtime.
    LoadProbeImage(Option<String>),
    RemoveProbeImage(Option<String>),
    /// `Vec<String>`: mounts that were left alone.
    Reset,
}

/// Who holds the lock on a node.
#[derive(Debug, Serialize, Deserialize)]
pub struct LockOwner {
    /// As that run has described itself.
    pub run: String,
    /// The process on the node that holds it, if that has shown no sign of life.
    pub silent_process: Option<i32>,
}

/// Where a node serves its artifacts, and how both ends know each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArtifactServer {
    pub address: SocketAddr,
    pub ca: String,
    pub token: Secret,
}

/// The parts of etcd's upkeep.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum EtcdMaintenance {
    Compact,
    Defragment,
    /// Clears the alarms for space, and tries a write.
    Disarm,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Staging {
    pub etcd: Release,
    /// Absent for a trial.
    pub seat: Option<RestoredMember>,
}

/// A member's place in a restored etcd.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoredMember {
    pub name: String,
    /// Peer URLs by name.
    pub members: BTreeMap<String, String>,
    /// New for each restore, so that no old member is taken for one of these.
    pub token: String,
    pub bump: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ImageWrite {
    /// As it was when it was chosen. It is written only if it still is.
    pub disk: Disk,
    /// Of the image as it is sent.
    pub digest: String,
    pub seed: FirstBootFiles,
}

/// A probe's datagram that arrived.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ReceivedProbe {
    pub from: String,
    pub port: u16,
    /// As large as its sender's MTU.
    pub large: bool,
}

pub type Reply = Result<Value, String>;

/// The image of `verify`'s pods: the agent itself.
pub const PROBE_IMAGE: &str = "ironkeel.invalid/probe:1";
pub const PROBE_PORT: u16 = 8080;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    Heartbeat,
    /// JSON: a [`Request`] one way, a [`Reply`] the other.
    Message,
    Chunk,
}

/// Goes before each payload. `id` ties replies and chunks to their request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Header {
    pub kind: FrameKind,
    pub id: u32,
    pub length: usize,
}

impl Header {
    pub const SIZE: usize = 9;

    pub fn decode(bytes: [u8; Self::SIZE]) -> std::io::Result<Self> {
        let [kind, a, b, c, d, length @ ..] = bytes;
        let length = u32::from_be_bytes(length) as usize;
        match [FrameKind::Heartbeat, FrameKind::Message, FrameKind::Chunk].get(usize::from(kind)) {
            Some(&kind) if length <= MAX_PAYLOAD => {
                Ok(Self { kind, id: u32::from_be_bytes([a, b, c, d]), length })
            }
            _ => Err(std::io::Error::other("something else wrote into the SSH channel")),
        }
    }
}

/// Lets whole chunks through at once, which saves many switches between processes.
pub fn widen_pipe(pipe: impl std::os::fd::AsFd) {
    // It may be a socket, or at its limit, and then stays as it is.
    #[cfg(target_os = "linux")]
    let _ = nix::fcntl::fcntl(pipe, nix::fcntl::F_SETPIPE_SZ(1024 * 1024));
}

pub fn frame(kind: FrameKind, id: u32, payload: &[u8]) -> Vec<u8> {
    let length = u32::try_from(payload.len()).unwrap_or(u32::MAX);
    [&[kind as u8][..], &id.to_be_bytes(), &length.to_be_bytes(), payload].concat()
}

pub fn value(result: Result<impl Serialize>) -> Result<Value> {
    Ok(serde_json::to_value(result?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_reads_back_and_stray_text_does_not() {
        let header = |bytes: &[u8]| Header::decode(*bytes.first_chunk().unwrap());
        assert_eq!(
            header(&frame(FrameKind::Chunk, 7, b"abc")).unwrap(),
            Header { kind: FrameKind::Chunk, id: 7, length: 3 }
        );
        assert!(header(b"Welcome to this host").is_err());
    }
}
