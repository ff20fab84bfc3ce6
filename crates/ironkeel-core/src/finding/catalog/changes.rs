//! The findings about changes.

use super::Entry;

#[rustfmt::skip]
pub const ENTRIES: &[Entry] = &[
    ("locked", "Another run holds the lock", "Wait for it"),
    ("lock-failed", "The lock cannot be taken", "Mend what the cause names"),
    ("no-majority", "Too few controllers answer", "Bring them back"),
    ("keys-lost", "No controller that answers has the keys", "List one that has, or `restore`"),
    ("partial-install", "A first install leaves out a node", "Leave out `--only` and `maintenance`"),
    ("unfinished-install", "etcd's members were changed before it had formed", "Finish the install first, or `reset`"),
    ("fixed-setting", "A setting that cannot change was changed", "Set it back"),
    ("address-in-use", "A new node has a member's address", "Add `--prune`"),
    ("would-lose-quorum", "A removal would leave no majority", "Bring members back first"),
    ("would-lose-data", "A removal would take the last copy of the data or keys", "Add a node first"),
    ("would-lose-cluster", "A removal would leave no member among the file's controllers", "List those that stay"),
    ("credentials-remain", "A dead host's certificates still work", "Wipe its disk"),
    ("control-plane-incomplete", "A new version needs every controller and etcd member", "Bring it back, or remove it"),
    ("downgrade", "A version would go down", "Set it back"),
    ("skipped-minor", "An upgrade skips a minor", "Go one at a time"),
    ("skipped-containerd", "containerd would skip a minor", "Go one at a time, or allow it"),
    ("version-skew", "An upgrade would leave a kubelet too far behind", "Upgrade or remove that node first"),
    ("removed-apis", "Clients use APIs that the new minor removes", "Update them first"),
    ("postponed", "Under `--only`, a unit keeps its version", "`apply` without it"),
    ("bare-pods", "A drain would delete pods that nothing makes again", "Remove them, or `--allow-bare-pod-loss`"),
    ("empty-dir", "A drain would delete `emptyDir` data", "Save it, then `--allow-emptydir-loss`"),
    ("blocking-budget", "A disruption budget allows no eviction", "Loosen it"),
    ("cannot-spare", "The cluster cannot spare a node for a reboot", "Wait, or allow it"),
    ("not-a-member", "The node to reboot is not a member", "See `status`"),
    ("no-sharing", "Nodes could not pass artifacts to each other, so your machine sent more copies", "Allow TCP 6449 between the nodes"),
("step-failed", "A step failed", "Mend the cause, and run it again"),
    ("no-effect", "Something undoes a step", "Stop that"),
    ("timed-out", "A wait ran out", "Mend its last error"),
    ("blocked", "The steps that are left wait for something that will not come", "Mend that"),
    ("interrupted", "The run was interrupted", "Run it again"),
    ("reset-failed", "A host could not be reset", "Mend the cause, and run it again"),
    ("mount-kept", "`reset` left a mount alone", "Unmount it, if it can go"),
];
