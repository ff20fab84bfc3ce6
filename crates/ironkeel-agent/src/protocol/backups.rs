//! The requests about stored backups.

use serde::{Deserialize, Serialize};

/// Each names the type of its answer, if it has one.
#[derive(Debug, Serialize, Deserialize)]
pub enum BackupRequest {
    /// `Vec<(String, Result<Vec<Stored>, String>)>`: the scheduled backups in each place.
    List,
}
