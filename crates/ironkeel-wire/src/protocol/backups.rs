//! The requests about stored backups.

use ironkeel_core::model::backup::BackupLocation;
use ironkeel_core::state::backup::{SecretSample, SnapshotContents, StoredBackup};
use serde::{Deserialize, Serialize};

/// Each names the type of its answer, if it has one.
#[derive(Debug, Serialize, Deserialize)]
pub enum BackupRequest {
    /// [`Listing`]: the local backups and those in `places`, whose names begin with `start`.
    List { start: String, places: Vec<BackupLocation> },
    /// Opens the backup of this name, for [`Self::Read`].
    Open(BackupLocation, String),
    /// `String`: its next piece in base64, or nothing at its end.
    Read,
    /// The backup that was taken at this time is off the controllers now.
    NoteCopy(i64),
    /// `Vec<Sample>`, from the local member or the external etcd.
    Samples { external: bool },
}

/// The backups in each place, or why they cannot be listed.
pub type Listing = Vec<(BackupLocation, Result<Vec<StoredBackup>, String>)>;

/// What a trial restore found.
pub type Inspection = (SnapshotContents, Vec<SecretSample>);
