//! The findings about the site and add-ons.

use super::Entry;

#[rustfmt::skip]
pub const ENTRIES: &[Entry] = &[
    ("site-file", "A CA, policy, file or unit that the cluster's file names cannot be used", "Correct it"),
    ("extra-failed", "A unit of your own has failed", "See its log"),
    ("firewall-off", "A node's firewall is not in force", "See the node service's log"),
    ("etcd-external", "The command is for an etcd that Ironkeel runs", "Use etcd's own tools"),
    ("no-oidc", "The file names no identity provider", "Set `oidc`"),
    ("addon-broken", "An add-on cannot be read, or the API or Helm refuses it", "Correct the file and object that it names"),
    ("addon-differs", "An add-on is not as its files have it", "`apply`"),
    ("addon-unhealthy", "An add-on's object is missing or not ready", "Mend what the cause names"),
    ("addon-skipped", "Add-ons were left, since one before them failed", "Mend that one"),
    ("addon-declined", "An add-on has changes that the plan did not show, and you did not confirm them", "`apply`"),
    ("addon-data-kept", "Pruning or changing an add-on would delete data, or may", "Say so when asked, or `--allow-addon-data-loss`"),
    ("bundle-incomplete", "Something could not be put into an air gap's bundle", "Mend what the cause names"),
    ("bundle-lacks-images", "Manifests name images that the bundle does not hold", "List them in `bundle.images`"),
    ("bundle-unusable", "The bundle in `artifacts.mirror` is cut, altered or too new", "Copy it again"),
];
