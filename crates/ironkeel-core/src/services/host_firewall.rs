//! What the cluster needs of a host's own firewall, in the words of each kind of firewall.
//!
//! Nodes and pods are let in at every port, since Kubernetes promises that they reach the pods
//! on a host's network, whose ports nobody can list.

use std::collections::BTreeSet;
use std::fmt;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::network::rules::nft_family;

/// Marks Ironkeel's rules in ufw.
pub const UFW_COMMENT: &str = "ironkeel";

const XML: &str = "<?xml version=\"1.0\" encoding=\"utf-8\"?>\n";
const TITLE: &str = "  <short>Kubernetes, by Ironkeel</short>\n";

/// The firewalls that Ironkeel opens by itself.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Manager {
    Firewalld,
    Ufw,
}

impl fmt::Display for Manager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Firewalld => "firewalld",
            Self::Ufw => "ufw",
        })
    }
}

/// One of them that is on, as it was found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ManagedFirewall {
    pub manager: Manager,
    /// Those that Ironkeel made.
    pub own: BTreeSet<Opening>,
    /// Somebody else's rules of the same form, which ufw would not tell from Ironkeel's.
    pub others: BTreeSet<Opening>,
    pub denies_outgoing: bool,
}

/// Traffic that a firewall lets pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Opening {
    From(IpNet),
    /// A TCP port, and who may reach it.
    Port(u16, IpNet),
    ForwardFrom(IpNet),
    ForwardTo(IpNet),
    To(IpNet),
}

/// Where a packet meets a firewall.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Hook {
    Input,
    Forward,
    Output,
}

impl fmt::Display for Opening {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::From(range) => write!(f, "allow in from {range}"),
            Self::Port(port, range) => write!(f, "allow in from {range} to TCP {port}"),
            Self::ForwardFrom(range) => write!(f, "forward from {range}"),
            Self::ForwardTo(range) => write!(f, "forward to {range}"),
            Self::To(range) => write!(f, "allow out to {range}"),
        }
    }
}

/// All addresses of the family of `range`.
pub fn everywhere(range: IpNet) -> IpNet {
    IpNet::new_assert(range.addr(), 0).trunc()
}

impl Opening {
    pub fn hook(self) -> Hook {
        match self {
            Self::From(_) | Self::Port(..) => Hook::Input,
            Self::ForwardFrom(_) | Self::ForwardTo(_) => Hook::Forward,
            Self::To(_) => Hook::Output,
        }
    }

    /// Its range, and whether that is the source.
    fn range(self) -> (IpNet, bool) {
        match self {
            Self::From(range) | Self::Port(_, range) | Self::ForwardFrom(range) => (range, true),
            Self::ForwardTo(range) | Self::To(range) => (range, false),
        }
    }

    fn port(self, words: impl Fn(u16) -> String) -> String {
        if let Self::Port(port, _) = self { words(port) } else { String::new() }
    }

    pub fn is_ipv4(self) -> bool {
        self.range().0.addr().is_ipv4()
    }

    /// The arguments of `ufw` that add it, or with `remove` take it out. The cluster's own traffic
    /// goes before the host's rules, and the API's callers after them, so that a ban still holds.
    pub fn ufw(self, remove: bool) -> String {
        let route = if self.hook() == Hook::Forward { "route " } else { "" };
        let (verb, rule) = match self {
            Self::Port(port, from) => ("", format!("proto tcp from {from} to any port {port}")),
            Self::From(from) | Self::ForwardFrom(from) => ("prepend ", format!("from {from}")),
            Self::ForwardTo(to) => ("prepend ", format!("to {to}")),
            Self::To(to) => ("prepend ", format!("out to {to}")),
        };
        format!("{route}{}allow {rule}", if remove { "delete " } else { verb })
    }

    /// From a line of ufw's `user.rules`, with whether it has Ironkeel's comment.
    pub fn from_ufw(line: &str) -> Option<(Self, bool)> {
        let words = Vec::from_iter(line.strip_prefix("### tuple ### ")?.split(' '));
        let [action, protocol, port, to, "any", from, direction, ref rest @ ..] = words[..] else {
            return None;
        };
        let (to, from) = (range(to)?, range(from)?);
        let opening = match (action, protocol, direction, to.prefix_len(), from.prefix_len()) {
            ("allow", "tcp", "in", 0, _) => Self::Port(port.parse().ok()?, from),
            _ if (protocol, port) != ("any", "any") => return None,
            ("allow", _, "in", 0, _) => Self::From(from),
            ("allow", _, "out", _, 0) => Self::To(to),
            ("route:allow", _, "in", 0, _) => Self::ForwardFrom(from),
            ("route:allow", _, "in", _, 0) => Self::ForwardTo(to),
            _ => return None,
        };
        let comment = String::from_iter(UFW_COMMENT.bytes().map(|byte| format!("{byte:02x}")));
        Some((opening, rest == [format!("comment={comment}")]))
    }

    fn firewalld(self) -> String {
        let (range, is_source) = self.range();
        let family = if self.is_ipv4() { "ipv4" } else { "ipv6" };
        let side = if is_source { "source" } else { "destination" };
        let port = self.port(|port| format!(r#"<port port="{port}" protocol="tcp"/>"#));
        format!(r#"<rule family="{family}"><{side} address="{range}"/>{port}<accept/></rule>"#)
    }

    pub fn nft(self) -> String {
        let (range, is_source) = self.range();
        let side = if is_source { "saddr" } else { "daddr" };
        let port = self.port(|port| format!(" tcp dport {port}"));
        format!("{} {side} {range}{port} accept", nft_family(range))
    }

    pub fn iptables(self) -> String {
        let (range, is_source) = self.range();
        let port = self.port(|port| format!(" -p tcp --dport {port}"));
        format!("{} {range}{port} -j ACCEPT", if is_source { "-s" } else { "-d" })
    }
}

fn range(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<std::net::IpAddr>().ok().map(IpNet::from))
}

/// The text of the firewalld policy for one hook, if it has any openings. A policy holds in every
/// zone, and moves no address or interface out of its own.
pub fn firewalld_policy(hook: Hook, openings: &BTreeSet<Opening>) -> Option<String> {
    let rules = openings.iter().filter(|it| it.hook() == hook);
    let rules = String::from_iter(rules.map(|it| format!("  {}\n", it.firewalld())));
    let (from, to) = match hook {
        Hook::Input => ("ANY", "HOST"),
        Hook::Forward => ("ANY", "ANY"),
        Hook::Output => ("HOST", "ANY"),
    };
    // What comes in meets the zone's own rules first, so that one which shuts somebody out holds.
    let priority = if to == "HOST" { 100 } else { -100 };
    (!rules.is_empty()).then(|| {
        format!(
            "{XML}<policy priority=\"{priority}\" target=\"CONTINUE\">\n{TITLE}  <ingress-zone name=\"{from}\"/>\n  \
             <egress-zone name=\"{to}\"/>\n{rules}</policy>\n"
        )
    })
}

/// A zone for the pods' addresses, without which no policy is asked about a packet between two
/// interfaces of the default zone. It has each range in two halves, since a source can be in only
/// one zone, and the host's admin may have put the whole into another.
pub fn firewalld_zone(openings: &BTreeSet<Opening>) -> Option<String> {
    let halves = openings.iter().filter_map(|opening| match opening {
        Opening::ForwardFrom(range) => range.subnets(range.prefix_len() + 1).ok(),
        _ => None,
    });
    let sources =
        String::from_iter(halves.flatten().map(|it| format!("  <source address=\"{it}\"/>\n")));
    (!sources.is_empty()).then(|| format!("{XML}<zone>\n{TITLE}{sources}</zone>\n"))
}

/// The openings in such a policy, also after firewalld has written it again in its own layout.
pub fn from_firewalld(hook: Hook, policy: &str) -> BTreeSet<Opening> {
    let read = |rule: &str| {
        let value = |start: &str| rule.split_once(start)?.1.split('"').next();
        let address = |side: &str| range(value(&format!("<{side} address=\""))?);
        match (hook, value("<port port=\""), address("source"), address("destination")) {
            _ if !rule.contains("<accept/>") => None,
            (Hook::Input, Some(port), Some(from), _) => {
                Some(Opening::Port(port.parse().ok()?, from))
            }
            (Hook::Input, None, Some(from), _) => Some(Opening::From(from)),
            (Hook::Forward, _, Some(from), _) => Some(Opening::ForwardFrom(from)),
            (Hook::Forward, _, _, to) => to.map(Opening::ForwardTo),
            _ => None,
        }
    };
    policy.split("<rule ").skip(1).filter_map(read).collect()
}

/// The options of `firewall-cmd` that put back what a zone had `before` a reload and lacks `after`
/// it, by zone. Both are the output of `--list-all-zones`.
pub fn lost_in_reload(before: &str, after: &str) -> Vec<(String, String)> {
    let kept = zone_settings(after);
    let is_lost = |it: &(String, String)| !kept.contains(it) && !it.0.starts_with("ironkeel-");
    zone_settings(before).into_iter().filter(is_lost).collect()
}

fn zone_settings(listing: &str) -> Vec<(String, String)> {
    let (mut zone, mut heading, mut settings) = ("", "", Vec::new());
    for line in listing.lines() {
        let values = if let Some(item) = line.strip_prefix('\t') {
            vec![item]
        } else if let Some((name, values)) =
            line.strip_prefix("  ").and_then(|it| it.split_once(':'))
        {
            heading = name;
            values.split_whitespace().collect()
        } else {
            zone = line.split(' ').next().unwrap_or_default();
            continue;
        };
        let option = |value: &str| match heading {
            "masquerade" | "forward" => (value == "yes").then(|| format!("--add-{heading}")),
            // firewalld keeps a zone's interfaces by itself.
            "interfaces" => None,
            _ => Some(format!("--add-{}={value}", heading.strip_suffix('s')?.replace(' ', "-"))),
        };
        settings.extend(values.into_iter().filter_map(option).map(|it| (zone.to_owned(), it)));
    }
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    fn net(text: &str) -> IpNet {
        text.parse().unwrap()
    }

    #[test]
    fn ufws_rules_are_read_with_their_owner() {
        let read = |rule: &str| Opening::from_ufw(&format!("### tuple ### {rule}"));
        assert_eq!(
            read("allow any any 0.0.0.0/0 any 192.0.2.7 in comment=69726f6e6b65656c"),
            Some((Opening::From(net("192.0.2.7/32")), true))
        );
        assert_eq!(
            read("route:allow any any 10.244.0.0/16 any 0.0.0.0/0 in comment=6d65"),
            Some((Opening::ForwardTo(net("10.244.0.0/16")), false))
        );
        assert_eq!(
            read("allow tcp 6443 ::/0 any ::/0 in"),
            Some((Opening::Port(6443, net("::/0")), false))
        );
        for other in
            ["deny any any 0.0.0.0/0 any 192.0.2.7 in", "allow any any ::/0 any fd00::/8 in_eth1"]
        {
            assert_eq!(read(other), None);
        }
    }

    #[test]
    fn a_policy_reads_back_in_any_layout() {
        let (pods, all) = (net("fd00:244::/56"), net("0.0.0.0/0"));
        let openings = [
            Opening::From(pods),
            Opening::Port(6443, all),
            Opening::ForwardFrom(pods),
            Opening::ForwardTo(pods),
        ]
        .into();
        let read = |hook| {
            from_firewalld(
                hook,
                &firewalld_policy(hook, &openings).unwrap().replace("><", ">\n    <"),
            )
        };
        assert_eq!(&read(Hook::Input) | &read(Hook::Forward), openings);
        assert_eq!(firewalld_policy(Hook::Output, &openings), None);
    }

    #[test]
    fn what_a_reload_drops_is_put_back() {
        let zone = |ports: &str, masquerade: &str, rules: &str| {
            format!(
                "public (default, active)\n  target: default\n  interfaces: {ports}\n  services: ssh\n  \
                 ports: {ports}\n  masquerade: {masquerade}\n  rich rules: \n{rules}\nwork\n  services: ssh\n"
            )
        };
        let rule = r#"rule family="ipv4" source address="192.0.2.1" drop"#;
        let lost = lost_in_reload(
            &zone("22/tcp 80/tcp", "yes", &format!("\t{rule}\n")),
            &zone("22/tcp", "no", ""),
        );
        let options = ["--add-port=80/tcp", "--add-masquerade", &format!("--add-rich-rule={rule}")];
        assert_eq!(lost, options.map(|it| ("public".to_owned(), it.to_owned())));
    }
}
