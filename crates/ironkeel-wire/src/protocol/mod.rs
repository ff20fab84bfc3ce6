//! What the operator's side and an agent say to each other over one SSH channel.
//!
//! Both ends are the same version of Ironkeel, so the messages are not a stored format.

mod deadline;
mod messages;
pub mod request;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use ironkeel_core::base::secret::Secret;
use ironkeel_core::model::artifact::Release;
use ironkeel_core::model::backup::BackupLocation;
use ironkeel_core::plan::install::disk::Disk;
use ironkeel_core::render::first_boot::FirstBootFiles;
use ironkeel_core::state::backup::{SecretSample, SnapshotContents, StoredBackup};
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use messages::{Messages, Series};
pub use request::{Call, Request};

/// Starts every line that Ironkeel prints before the frames begin. Other lines come from the login
/// shell, and are passed over.
pub const MARKER: &str = "@ironkeel@";
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

pub const HEARTBEAT: Duration = Duration::from_secs(3);
/// After this much silence, each end takes the other for dead. It also frees the lock.
pub const SILENCE: Duration = Duration::from_secs(15);
const MAX_PAYLOAD: usize = 256 * 1024 * 1024;

/// Who holds the lock on a node.
#[derive(Debug, Serialize, Deserialize)]
pub struct LockOwner {
    /// As that run has described itself.
    pub run: String,
    /// The process on the node that holds it, if that has shown no sign of life.
    pub silent_process: Option<i32>,
}

/// A line from a command on a node, or its end.
#[derive(Debug, Serialize, Deserialize)]
pub enum Printed {
    Stdout(String),
    Stderr(String),
    /// As a shell gives it: 128 and the number of the signal, if one ended it.
    Exited(i32),
}

/// Where a node serves its artifacts, and how both ends know each other.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArtifactServer {
    pub address: SocketAddr,
    pub ca: String,
    pub token: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Downloaded {
    /// With its files, if it was an archive.
    Whole(Option<crate::parcel::Manifest>),
    /// Why no server answered.
    NoWayOut(String),
}

/// Where a node may download a file, and the way there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Location {
    pub url: String,
    pub digest: String,
    /// CAs besides the host's own, in PEM.
    pub roots: String,
    /// A name and its password.
    pub login: Option<(String, Secret)>,
    pub proxy: Option<String>,
    pub proxy_login: Option<(String, Secret)>,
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

/// The backups in each place, or why they cannot be listed.
pub type Listing = Vec<(BackupLocation, Result<Vec<StoredBackup>, String>)>;

/// What a trial restore found.
pub type Inspection = (SnapshotContents, Vec<SecretSample>);

/// A [`Call::Reply`] as JSON, or the text of an error.
pub type Reply = Result<Value, String>;

/// The image of `verify`'s pods: the agent itself.
pub const PROBE_IMAGE: &str = "ironkeel.invalid/probe:1";
pub const PROBE_PORT: u16 = 8080;

/// The pods and the Service of one `verify`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Probes {
    pub pods: BTreeMap<String, ProbePod>,
    pub service_addresses: Vec<String>,
    pub load_balancer: ironkeel_core::services::load_balancer::Service,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ProbePod {
    /// Why it is not ready.
    pub error: Option<String>,
    pub addresses: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FrameKind {
    Heartbeat,
    /// A [`Request`] one way and a [`Reply`] the other, as [`Messages`] packs their JSON.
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
