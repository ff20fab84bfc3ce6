//! A machine's own values, filled into kernel arguments and answer files.

use ipnet::IpNet;

use super::{Boot, Machine};
use crate::model::Node;

/// The URL of the served file. The boot server fills it in.
pub const ANSWERS: &str = "@answers@";
/// Each is one word that means nothing to iPXE.
pub const IN_ARGUMENTS: [&str; 8] =
    ["@name@", "@address@", "@prefix@", "@netmask@", "@gateway@", "@mac@", "@user@", ANSWERS];

pub type Values = Vec<(&'static str, String)>;

pub fn values(boot: &Boot, node: &Node, machine: &Machine, keys: &[String]) -> Values {
    let link = &machine.link;
    let netmask = IpNet::new(node.address, link.prefix).map(|net| net.netmask().to_string());
    let resolvers = Vec::from_iter(link.resolvers.iter().map(ToString::to_string));
    let disk = machine.disk.id.as_ref().map(|id| {
        format!("/dev/disk/{}/{id}", if id.starts_with("pci-") { "by-path" } else { "by-id" })
    });
    vec![
        ("@name@", node.name.clone()),
        ("@address@", node.address.to_string()),
        ("@prefix@", link.prefix.to_string()),
        ("@netmask@", netmask.unwrap_or_default()),
        ("@gateway@", link.gateway.map(|it| it.to_string()).unwrap_or_default()),
        ("@mac@", link.macs.first().cloned().unwrap_or_default()),
        ("@user@", machine.user.clone()),
        ("@resolvers@", resolvers.join(",")),
        ("@ntp@", boot.ntp.join(",")),
        ("@key@", keys.first().cloned().unwrap_or_default()),
        ("@disk@", disk.unwrap_or_default()),
    ]
}

/// Fails with a blank that has no value: an installer would take the gap for its own default,
/// which for a disk is the first one.
pub fn fill(text: &str, values: &Values) -> Result<String, &'static str> {
    values.iter().filter(|(blank, _)| text.contains(blank)).try_fold(
        text.to_owned(),
        |text, (blank, value)| {
            if value.is_empty() { Err(*blank) } else { Ok(text.replace(blank, value)) }
        },
    )
}

/// The first thing in a kernel argument that looks like a blank, and is none that may stand there.
pub fn misfit(text: &str) -> Option<String> {
    let rest = IN_ARGUMENTS.iter().fold(text.to_owned(), |text, blank| text.replace(blank, " "));
    let parts = Vec::from_iter(rest.split('@'));
    let between = parts.get(1..parts.len() - 1)?.iter();
    between
        .filter(|word| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphabetic()))
        .map(|word| format!("@{word}@"))
        .next()
}
