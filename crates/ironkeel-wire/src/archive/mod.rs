//! The backup archive: a tar file inside age's encryption, which the stock programs can open.
//! A controller's local backup is the same tar file inside gzip.
//! The snapshot passes through in pieces, so its size costs no memory.

mod proof;
mod read;
pub mod s3;
mod spool;
mod write;

use anyhow::{Result, ensure};
use ironkeel_core::state::backup::ArchiveManifest;
use ironkeel_core::state::history::StoredRun;
use ironkeel_core::state::keyring::Keyring;
use ironkeel_core::state::record::Record;

use crate::hash::Hasher;
pub use proof::{check_pairs, try_keys};
pub use read::{Archive, Keys, Stream, is_bare_snapshot, local_keyring};
pub use spool::Spool;
pub use write::{Encryption, Packer, new_key};

const MANIFEST: &str = "manifest.json";
const CONFIG: &str = "cluster.yaml";
const RECORD: &str = "record.json";
const KEYRING: &str = "keyring.json";
const HISTORY: &str = "history.json";
const SNAPSHOT: &str = "etcd.db";

/// How much of a backup is moved at a time.
pub const PIECE: usize = 1024 * 1024;

/// All but the snapshot.
#[derive(Clone)]
pub struct Contents {
    pub manifest: ArchiveManifest,
    pub config: String,
    pub record: Record,
    pub keyring: Keyring,
    pub history: Vec<StoredRun>,
}

/// etcd ends a snapshot with the SHA-256 of the rest.
pub const DIGEST_BYTES: u64 = 32;

/// Follows a snapshot as it passes, to tell whether it was whole.
pub struct SnapshotCheck {
    /// Of the part before the digest.
    left: u64,
    hasher: Hasher,
    digest: Vec<u8>,
}

impl SnapshotCheck {
    pub fn new(bytes: u64) -> Self {
        Self {
            left: bytes.saturating_sub(DIGEST_BYTES),
            hasher: Hasher::default(),
            digest: Vec::new(),
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        let (body, end) = bytes.split_at(self.left.min(bytes.len() as u64) as usize);
        self.left -= body.len() as u64;
        self.hasher.update(body);
        // One more than belongs there is enough to fail.
        self.digest
            .extend(end.iter().take((DIGEST_BYTES as usize + 1).saturating_sub(self.digest.len())));
    }

    pub fn finish(self) -> Result<()> {
        ensure!(
            hex::encode(self.digest) == self.hasher.finish(),
            "etcd's snapshot is cut or damaged"
        );
        Ok(())
    }
}
