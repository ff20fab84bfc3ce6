//! Scheduled backups as the file asks for them.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::SecretSource;

/// The `backup` section.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BackupPolicy {
    /// Public keys of age.
    pub recipients: Vec<String>,
    pub schedule: Option<Schedule>,
    /// The access key and the secret key.
    pub s3_login: Option<[SecretSource; 2]>,
}

/// Where scheduled backups are stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BackupLocation {
    /// On each controller, which keeps its own backups there.
    Folder(String),
    /// For all controllers, of which one makes each backup.
    S3 { endpoint: String, region: String, bucket: String, prefix: String },
}

impl fmt::Display for BackupLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(path) => write!(f, "{path}/"),
            Self::S3 { bucket, prefix, .. } => write!(f, "s3://{bucket}/{prefix}"),
        }
    }
}

/// When and where scheduled backups are made. Each controller has it as a settings file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Schedule {
    pub format: u32,
    pub every_seconds: i64,
    pub keep: usize,
    pub recipients: Vec<String>,
    pub places: Vec<BackupLocation>,
    /// The cluster's file, less `ssh`, in which operators differ.
    pub config: serde_json::Value,
}
