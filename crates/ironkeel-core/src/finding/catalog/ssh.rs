//! The findings about reaching a host.

use super::Entry;

#[rustfmt::skip]
pub const ENTRIES: &[Entry] = &[
    ("open-files", "Your machine's limit on open files is too low for this many nodes", "Raise the hard limit: `ulimit -Hn`"),
    ("no-ssh", "The `ssh` program cannot be run here", "Install the OpenSSH client"),
    ("unreachable", "The host does not answer, or refuses the connection", "Check its power, `address`, `ssh.port` and the network"),
    ("ssh-unresolved", "The host's name has no address", "Correct `ssh.host`, or the alias"),
    ("ssh-config", "`ssh` cannot use its config file", "Correct that file"),
    ("ssh-key", "The key file is missing, unreadable or open to others", "Correct `ssh.key`"),
    ("ssh-denied", "The host accepts none of the keys offered", "Check `ssh.user`, and load the key with `ssh-add`"),
    ("ssh-host-key", "The host's key is unknown, or not the one on record", "Compare the fingerprints, then forget the old key"),
    ("ssh-overloaded", "sshd or a jump host kept dropping connections before they authenticated", "Raise its `MaxStartups`, or see whether it bans you"),
    ("sudo-missing", "The user is not root, and there is no sudo", "Use root, or install sudo"),
    ("sudo-denied", "sudo refuses the user, or wants a terminal", "Add the sudoers lines that the finding prints"),
    ("sudo-password", "sudo wants a password, or refused the one given", "Set `ssh.sudoPassword`"),
    ("architecture", "The host is neither amd64 nor arm64", "Use another machine"),
    ("no-systemd", "The host does not run systemd", "Use another OS"),
    ("agent-missing", "There is no build of Ironkeel that the host can run", "Provide [a static one](install.md#builds-for-the-nodes)"),
    ("agent-unreadable", "That build cannot be read", "Check the file"),
    ("agent-unrunnable", "The host cannot run that build", "Provide a static one; see whether `/run` is full"),
    ("agent-version", "That build is of another version", "Provide the same version"),
    ("unobservable", "The host answers, and cannot be looked at", "Mend what the cause names"),
    ("foreign-host", "The host belongs to another cluster", "Check its address, or `reset` it with that cluster's file"),
    ("renamed-host", "The host is another node of this cluster", "Check its address"),
    ("replaced-host", "The host lost its identity or its etcd data", "`node replace NAME`"),
    ("same-host", "Two nodes of the file are one machine", "Correct their addresses"),
];
