//! The backups that each controller keeps on its own disk with no settings: when one is due, how
//! much room it may take, and which old ones go.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::base::version::Versions;
use crate::model::Role;
use crate::state::backup::{self, AHEAD_SECONDS, BackupKind, StoredBackup};
use crate::state::keyring::Keyring;
use crate::state::record::Record;

pub const FOLDER: &str = "/var/lib/ironkeel/backups";
pub const EVERY_SECONDS: i64 = 6 * 3600;

const NEWEST_KEPT: usize = 3;
/// The last backup of each of this many days is kept too.
const DAYS_KEPT: usize = 3;
const UPGRADES_KEPT: usize = 2;

/// The filesystem that holds [`FOLDER`], in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Disk {
    pub total: u64,
    pub free: u64,
}

impl Disk {
    /// What all local backups together may take.
    pub fn budget(self) -> u64 {
        self.total / 10
    }

    /// What a new backup may take. It leaves etcd the room for a defragmentation or a restore, and
    /// never takes the disk below 15 % free, where the kubelet evicts pods by default. A disk that
    /// is below that already has other thresholds, and gives up a tenth of what is free.
    pub fn allowance(self, snapshot_bytes: u64) -> u64 {
        let eviction = self.total / 100 * 15;
        let for_pods = if self.free > eviction { eviction } else { self.free / 10 * 9 };
        let for_etcd = backup::room_needed(snapshot_bytes) + 256_000_000;
        self.free.saturating_sub(for_pods.max(for_etcd)).min(self.budget())
    }
}

/// Whether a backup with the keys `saved` is outdated by a rotation or a takeover that has ended since.
pub fn is_outdated(saved: &Keyring, held: &Keyring) -> bool {
    let identity = |keys: &Keyring| {
        let trust = keys.authorities.values().map(|signer| signer.trust.clone());
        let names = keys.encryption_keys.iter().map(|key| key.name.clone());
        Vec::from_iter(trust.chain(names).chain([keys.service_account_public.clone()]))
    };
    let is_mixed = |keys: &Keyring| keys.adoption.as_ref().is_some_and(|it| it.stage.is_mixed());
    held.rotation.is_none()
        && (identity(saved) != identity(held) || is_mixed(saved) && !is_mixed(held))
}

/// The versions that still run when an upgrade begins. The record names the wanted ones by then.
pub fn versions_before_upgrade(record: &Record) -> Versions {
    let controllers = record.members.values().filter(|it| it.roles.contains(&Role::Controller));
    controllers.map(|it| it.floor).min_by_key(|it| it.kubernetes).unwrap_or(record.versions)
}

/// The most valuable first: the newest, and last those that a wrong clock dated ahead.
pub fn ranked(stored: &[StoredBackup], now: i64) -> Vec<&StoredBackup> {
    let mut ranked = Vec::from_iter(stored);
    ranked.sort_by_key(|it| (it.taken > now + AHEAD_SECONDS, Reverse(it.taken)));
    ranked
}

/// Those to delete once a new one is safely stored. The newest is never among them.
pub fn surplus(stored: &[StoredBackup], now: i64, budget: u64) -> Vec<&StoredBackup> {
    let (mut routine, mut upgrades, mut days, mut bytes) = (0, 0, BTreeSet::new(), 0);
    let mut surplus = Vec::new();
    for (rank, backup) in ranked(stored, now).into_iter().enumerate() {
        let is_wanted = if backup.taken > now + AHEAD_SECONDS {
            true
        } else if backup.kind == BackupKind::BeforeUpgrade {
            upgrades += 1;
            upgrades <= UPGRADES_KEPT
        } else {
            routine += 1;
            let ends_a_day = days.insert(backup.taken.div_euclid(86_400));
            routine <= NEWEST_KEPT || (ends_a_day && days.len() <= DAYS_KEPT)
        };
        if rank == 0 || (is_wanted && bytes + backup.bytes <= budget) {
            bytes += backup.bytes;
        } else {
            surplus.push(backup);
        }
    }
    surplus
}

#[cfg(test)]
mod tests {
    use super::*;

    const GB: u64 = 1_000_000_000;

    /// The hours of those that are left after one backup of 1 GB at each of `hours`.
    fn left_after(hours: impl IntoIterator<Item = (i64, BackupKind)>, budget: u64) -> Vec<i64> {
        let mut stored = Vec::new();
        for (hour, kind) in hours {
            let name = crate::state::backup::name("prod_ab12_", hour * 3600, "cp1", kind);
            stored.push(StoredBackup::read(&name, GB).unwrap());
            let gone = Vec::from_iter(surplus(&stored, hour * 3600, budget).into_iter().cloned());
            stored.retain(|it| !gone.contains(it));
        }
        stored.iter().map(|it| it.taken / 3600).collect()
    }

    #[test]
    fn a_few_local_backups_reach_days_back_within_the_budget() {
        let upgrades = [1, 2, 3].map(|hour| (hour, BackupKind::BeforeUpgrade));
        let history = || upgrades.into_iter().chain((1..=43).map(|n| (n * 6, BackupKind::Local)));
        assert_eq!(left_after(history(), 100 * GB), [2, 3, 210, 234, 246, 252, 258]);
        assert_eq!(left_after(history(), 2 * GB), [252, 258]);
        assert_eq!(left_after(history(), 0), [258]);
        // One from a clock that was ahead pushes no good one out.
        let wrong = [9000, 6, 12].map(|hour| (hour, BackupKind::Local));
        assert_eq!(left_after(wrong, 2 * GB), [6, 12]);
    }

    #[test]
    fn a_local_backup_leaves_etcd_and_the_kubelet_their_room() {
        let allowance =
            |free: u64, snapshot: u64| Disk { total: 100 * GB, free }.allowance(snapshot);
        assert_eq!(allowance(90 * GB, GB), 10 * GB);
        assert_eq!(allowance(16 * GB, GB), GB);
        assert_eq!(allowance(10 * GB, GB), GB);
        assert_eq!(allowance(16 * GB, 8 * GB), 0);
    }
}
