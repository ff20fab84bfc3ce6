//! Backups: what an archive says of itself, when one is due, and which old ones go.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use time::format_description::well_known::Rfc3339;

use crate::base::version::Versions;
use crate::model::backup::Schedule;

/// The version of the archive, and of the schedule and the report on a controller.
pub const FORMAT: u32 = 1;

/// The first file of an archive.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ArchiveManifest {
    pub format: u32,
    pub cluster: String,
    pub cluster_id: String,
    /// Unix seconds.
    pub taken: i64,
    /// Where the snapshot was taken.
    pub node: String,
    pub versions: Versions,
    pub snapshot: Snapshot,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    /// With the SHA-256 that ends it.
    pub bytes: u64,
    /// It holds at least this one.
    pub revision: u64,
}

/// What a restored snapshot holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotContents {
    pub revision: u64,
    /// How many of each resource.
    pub objects: BTreeMap<String, u64>,
    /// How many Secrets each key has encrypted, by its name.
    pub secrets_by_key: BTreeMap<String, u64>,
}

/// A Secret as etcd holds it, on which a key can be tried.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SecretSample {
    /// `NAMESPACE/NAME`.
    pub secret: String,
    /// In base64.
    pub value: String,
}

/// The resource that a key in etcd belongs to.
pub fn resource(key: &str) -> Option<String> {
    let mut parts = key.strip_prefix("/registry/")?.split('/');
    Some(match (parts.next()?, parts.next()) {
        ("minions", _) => "nodes".to_owned(),
        ("services", Some("endpoints")) => "endpoints".to_owned(),
        (group, Some(name)) if group.contains('.') => format!("{name}.{group}"),
        (name, _) => name.to_owned(),
    })
}

/// The name of the key that encrypted a value in etcd, and the nonce and box that follow it.
pub fn encrypted_by(value: &[u8]) -> Option<(&str, &[u8])> {
    let mut parts = value.strip_prefix(b"k8s:enc:secretbox:v1:")?.splitn(2, |byte| *byte == b':');
    Some((str::from_utf8(parts.next()?).ok()?, parts.next()?))
}

/// A backup that a controller made, as its name describes it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StoredBackup {
    pub taken: i64,
    pub node: String,
    pub name: String,
    pub bytes: u64,
    pub kind: BackupKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BackupKind {
    /// Encrypted, in a place that the file names.
    Scheduled,
    /// A local backup too.
    BeforeUpgrade,
    /// Compressed and not encrypted, in [`local::FOLDER`].
    Local,
}

impl BackupKind {
    /// Ends the name of each.
    fn ending(self) -> &'static str {
        match self {
            Self::Scheduled => ".tar.age",
            Self::BeforeUpgrade => "_before-upgrade.tar.gz",
            Self::Local => ".tar.gz",
        }
    }
}

impl fmt::Display for BackupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Scheduled => "scheduled",
            Self::BeforeUpgrade => "before-upgrade",
            Self::Local => "local",
        })
    }
}

/// Begins the name of each of a cluster's stored backups. With the id in it, a cluster never
/// prunes those of an earlier one of its name.
pub fn name_start(cluster: &str, id: &str) -> String {
    format!("{cluster}_{id}_")
}

/// A time that can stand in a file's name.
pub fn stamp(seconds: i64) -> String {
    crate::base::text::date(seconds).replace(" UTC", "Z").replace(' ', "T").replace(':', "-")
}

pub fn name(start: &str, taken: i64, node: &str, kind: BackupKind) -> String {
    format!("{start}{}_{node}{}", stamp(taken), kind.ending())
}

impl StoredBackup {
    /// `None` for any file that [`name`] did not name.
    pub fn read(name: &str, bytes: u64) -> Option<Self> {
        let (stem, kind) = [BackupKind::Scheduled, BackupKind::BeforeUpgrade, BackupKind::Local]
            .into_iter()
            .find_map(|kind| Some((name.strip_suffix(kind.ending())?, kind)))
            .filter(|_| !name.contains('/'))?;
        let [_cluster, _id, stamp, node] = Vec::from_iter(stem.split('_'))[..] else { return None };
        let (day, time) = stamp.split_once('T')?;
        let taken =
            time::OffsetDateTime::parse(&format!("{day}T{}", time.replace('-', ":")), &Rfc3339);
        Some(Self {
            taken: taken.ok()?.unix_timestamp(),
            node: node.to_owned(),
            name: name.to_owned(),
            bytes,
            kind,
        })
    }
}

/// Clocks differ a little. A backup from further ahead is of a wrong clock: it must neither put
/// off the next nor push a good one out.
pub(crate) const AHEAD_SECONDS: i64 = 60;

pub fn newest(stored: &[StoredBackup], now: i64) -> Option<i64> {
    stored.iter().map(|it| it.taken).filter(|taken| *taken <= now + AHEAD_SECONDS).max()
}

impl Schedule {
    /// How much later than the first the controller of this `rank` acts in a shared place. By
    /// then it finds that the backup is made, unless those before it are down.
    pub fn delay(&self, rank: usize) -> i64 {
        (self.every_seconds / 4).min(300) * rank as i64
    }

    /// Those to delete once a new one is safely stored.
    pub fn surplus<'s>(&self, stored: &'s [StoredBackup], now: i64) -> Vec<&'s StoredBackup> {
        let mut past = Vec::from_iter(stored.iter().filter(|it| it.taken <= now + AHEAD_SECONDS));
        past.sort();
        past.truncate(past.len().saturating_sub(self.keep));
        past
    }
}

/// How a controller's backups have fared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BackupReport {
    /// The scheduled ones, by [`Place`] as it is shown.
    pub places: BTreeMap<String, BackupOutcome>,
    pub local: BackupOutcome,
    /// When the newest backup that is known to have left the controllers was taken.
    pub last_copy: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupOutcome {
    pub last_good: Option<i64>,
    /// Of the last try.
    pub error: Option<String>,
}

/// The snapshot, the copy that etcd makes of it, and a log.
pub fn room_needed(snapshot_bytes: u64) -> u64 {
    2 * snapshot_bytes + 128_000_000
}

#[test]
fn retention_knows_only_its_own_names_and_ignores_the_future() {
    let start = name_start("prod", "ab12");
    let own = |taken| name(&start, taken, "cp-1.test", BackupKind::Scheduled);
    assert_eq!(own(86_461), "prod_ab12_1970-01-02T00-01-01Z_cp-1.test.tar.age");
    let names = [
        own(300),
        own(100),
        own(9_000),
        own(200),
        own(50) + ".part",
        format!("../{}", own(60)),
        "notes".into(),
    ];
    let stored = Vec::from_iter(names.iter().filter_map(|name| StoredBackup::read(name, 1)));
    let schedule = Schedule {
        format: FORMAT,
        every_seconds: 100,
        keep: 2,
        recipients: vec![],
        places: vec![],
        config: ().into(),
    };
    assert_eq!(newest(&stored, 300), Some(300));
    assert_eq!(Vec::from_iter(schedule.surplus(&stored, 300).iter().map(|it| it.taken)), [100]);
}
