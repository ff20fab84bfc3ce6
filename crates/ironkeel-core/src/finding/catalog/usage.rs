//! The findings about the use of the commands.

use super::Entry;

#[rustfmt::skip]
pub const ENTRIES: &[Entry] = &[
    ("no-config", "The cluster's file cannot be read, or is too large", "Name it with `-c`"),
    ("no-image-archive", "An archive of `artifacts.images` cannot be read", "Correct its path"),
    ("download-unavailable", "A download that the plan needs does not exist, cannot be reached, or has no checksum that counts", "Correct the version, or `artifacts`"),
    ("no-such-node", "No node has that name", "Choose one of those listed"),
    ("no-such-check", "No check has that id", "Choose one from this page"),
    ("not-confirmed", "There is no terminal on which to ask", "Pass `--yes`"),
    ("file-exists", "`init` or `support-bundle` would overwrite a file", "Name another"),
    ("file-changed", "The web page would overwrite a `cluster.yaml` that changed on disk", "Load the file again"),
    ("bad-request", "The web page was asked for what it cannot do", "Read the message"),
    ("cannot-listen", "`ui` cannot open its port", "Name another with `--listen`"),
    ("not-loopback", "`ui` serves other machines, with no TLS", "Listen on loopback, and use an SSH tunnel"),
    ("bad-import", "`init` cannot read its input", "Mend the line that it names"),
    ("bad-bundle", "The file is no support bundle, or is from a newer Ironkeel", "Use that Ironkeel"),
    ("failed", "Anything else", "See the message"),
];
