//! The findings about keys and backups.

use super::Entry;

#[rustfmt::skip]
pub const ENTRIES: &[Entry] = &[
    ("own-key-unusable", "A CA, certificate or secret that the file names cannot be read or used", "Correct it"),
    ("ca-differs", "The file names another CA than the cluster has", "`certs rotate`"),
    ("ca-unchanged", "A rotation would move to the CA that is in use", "Name a new one in the file, or none"),
    ("stale-pods", "A rotation would restart a bare pod or one with `emptyDir` data", "Pass one of the named overrides"),
    ("irrevocable", "A kubeconfig is in `system:masters`", "Keep it for emergencies"),
    ("no-backup-key", "There is no passphrase or age key for the archive", "Give one"),
    ("no-such-backup", "Neither this machine nor the cluster has the backup that is named", "See `backup list`"),
    ("backup-unreadable", "An archive is cut, altered, for another key, or no backup", "Use another copy, or the right key"),
    ("backup-keys-wrong", "A backup's keys do not decrypt its Secrets", "Use another backup"),
    ("backup-foreign", "An archive is of another cluster", "Choose another"),
    ("backup-version", "An archive is of another minor of Kubernetes or etcd than the file", "Set the file's version back"),
    ("no-room", "A disk lacks the room for a backup, restore or defragmentation", "Free some"),
    ("old-member", "A host with the old data is no part of the restored cluster", "List it, or switch it off"),
    ("no-survivor", "The node named for `--from-node` has no etcd data", "Name another"),
    ("has-quorum", "`--from-node` was asked of a cluster that has its quorum", "See `status`"),
    ("quorum-unknown", "`--from-node` was asked while members run and do not answer", "Try again"),
];
