//! The findings about blank machines.

use super::Entry;

#[rustfmt::skip]
pub const ENTRIES: &[Entry] = &[
    ("boot-file", "A file that `boot` names cannot be read, fetched or verified", "Mend what the cause names"),
    ("boot-state", "The record of installs cannot be read or written", "Mend it, or delete it"),
    ("boot-server", "The boot server cannot start", "Check `boot.interface`, its ports and your privileges"),
    ("boot-stalled", "A machine stopped at a stage of its boot, or outlasted `boot.timeout`", "See the likely cause"),
    ("not-installable", "The file does not say how to install this node", "Give it a `disk`, and set `boot.interface`"),
    ("wrong-machine", "What answered has other MAC addresses or another architecture", "Check the node's `mac` and profile"),
    ("disk-not-found", "No disk matches the node's `disk`", "Choose from those listed"),
    ("disk-ambiguous", "Several disks match", "Add a `serial`"),
    ("disk-not-empty", "The disk holds data", "Choose another, or add `erase: true`"),
    ("disk-unknown", "The disk cannot be searched for the marker of an earlier install", "Mend it, or use `node reinstall`"),
    ("disk-in-use", "The live system uses the disk, or cannot read it", "Unmount it, or stop its array"),
    ("install-failed", "The image could not be written", "Mend the cause; the next run installs again"),
    ("powered-on", "A machine that would be installed has power, and does not answer", "Mend its SSH, or switch it off"),
    ("no-bmc", "The node has no `bmc`", "Add one, or use its button"),
    ("power-failed", "The BMC cannot be reached, or refused", "Mend what the cause names"),
];
