//! A node's ruleset as input for `nft -f`.
//!
//! Every packet is judged, by the two ends that connection tracking holds for it: the sender before
//! any masquerading, and the receiver after a Service's translation. So replies pass, and a
//! connection ends when the policy that allowed it goes.
//!
//! The table is flushed and filled in one transaction, and never deleted: a packet could pass a
//! new hook before the commit and the old one after it, and so meet no rule at all. A flush leaves
//! named sets as they are, so each set is an anonymous one, in a chain of its own.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::{Direction, Filter, Protocol, Ruleset};
use crate::services::network::{POD_LINK, STAND_IN_LINK};

pub const TABLE: &str = "ironkeel-policy";
/// A short chain that is always the same, and whose rule any flush removes.
pub const WITNESS_CHAIN: &str = "forward-ingress";

const FAMILIES: [(&str, bool); 2] = [("ip", true), ("ip6", false)];

impl Direction {
    pub fn word(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Egress => "egress",
        }
    }

    /// The tuples whose source addresses are the selected pod's and its peer's.
    fn tuples(self) -> (&'static str, &'static str) {
        match self {
            Self::Ingress => ("reply", "original"),
            Self::Egress => ("original", "reply"),
        }
    }
}

impl Ruleset {
    pub fn nft(&self) -> String {
        let mut table = Table { ruleset: self, chains: BTreeMap::new(), groups: BTreeMap::new() };
        table.add_hooks();
        table.add_pods(Direction::Egress);
        table.add_pods(Direction::Ingress);
        self.filters.iter().enumerate().for_each(|(place, it)| table.add_filter(place, it));
        let mut text = format!("add table inet {TABLE}\nflush table inet {TABLE}\n");
        text += &format!("table inet {TABLE} {{\n");
        for (name, rules) in table.chains {
            text += &format!("  chain {name} {{\n    {}\n  }}\n", rules.join("\n    "));
        }
        text + "}\n"
    }
}

struct Table<'a> {
    ruleset: &'a Ruleset,
    chains: BTreeMap<String, Vec<String>>,
    /// The chain that accepts the addresses of several sets.
    groups: BTreeMap<(Direction, &'a [usize]), String>,
}

impl<'a> Table<'a> {
    /// An accept ends only its own hook's chain, so a packet must pass both directions.
    fn add_hooks(&mut self) {
        let mut add = |name: &str, hook: &str, rules: &[&str]| {
            let head = format!("type filter hook {hook}; policy accept;");
            let rules = rules.iter().map(|rule| (*rule).to_owned());
            self.chains.insert(name.to_owned(), [head].into_iter().chain(rules).collect());
        };
        // Policies go by addresses, so a pod may send only from its own.
        let forged = format!(r#"iifname "{POD_LINK}*" fib saddr . iif oif missing drop"#);
        let neighbours = "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept";
        add("sources", "prerouting priority -310", &[neighbours, &forged]);
        add("forward-egress", "forward priority -6", &["goto pods-egress"]);
        add(WITNESS_CHAIN, "forward priority -5", &["goto pods-ingress"]);
        // What the node itself sends meets no hook, and here its replies pass.
        let own = "iif lo accept";
        let link_local = format!(r#"iifname "{POD_LINK}*" ip6 saddr fe80::/10 drop"#);
        let to_node =
            [own, "ct direction reply accept", neighbours, &link_local, "goto pods-egress"];
        add("input-egress", "input priority -6", &to_node);
    }

    fn add_pods(&mut self, direction: Direction) {
        let (word, (own, _)) = (direction.word(), direction.tuples());
        let field = if direction == Direction::Egress { "saddr" } else { "daddr" };
        let mut rules = vec!["ct state related accept".to_owned()];
        // A stand-in is no pod that the API lists, and only root can make one.
        rules.extend(["iifname", "oifname"].map(|it| format!(r#"{it} "{STAND_IN_LINK}*" accept"#)));
        for (ip, is_ipv4) in FAMILIES {
            let pods = || self.ruleset.pods.iter().filter(|it| it.0.is_ipv4() == is_ipv4);
            let isolated = || pods().filter(|it| it.1.contains_key(&direction)).map(|it| it.0);
            let open = pods().filter(|it| !it.1.contains_key(&direction)).map(|it| it.0);
            let verdicts = pods().filter_map(|(address, filters)| {
                Some(format!("{address} : goto {word}-{}", filters.get(&direction)?))
            });
            let ranges = self.ruleset.ranges.iter().filter(|it| it.addr().is_ipv4() == is_ipv4);
            let (ranges, open) = (set(ranges), set(open));
            let itself = set(isolated().map(|it: &IpAddr| format!("{it} . {it}")));
            let untracked = format!("ct state invalid,untracked {ip} {field}");
            let lines = [
                itself.map(|pairs| format!("{ip} saddr . {ip} daddr {pairs} accept")),
                open.as_ref().map(|open| format!("ct {own} {ip} saddr {open} accept")),
                set(verdicts).map(|map| format!("ct {own} {ip} saddr vmap {map}")),
                ranges.as_ref().map(|ranges| format!("ct {own} {ip} saddr {ranges} drop")),
                open.map(|open| format!("{untracked} {open} accept")),
                ranges.map(|ranges| format!("{untracked} {ranges} drop")),
            ];
            rules.extend(lines.into_iter().flatten());
        }
        self.chains.insert(format!("pods-{word}"), rules);
    }

    fn add_filter(&mut self, place: usize, filter: &'a Filter) {
        let direction = filter.direction;
        let mut rules = Vec::new();
        if !filter.on_any_port.is_empty() {
            rules.push(format!("jump {}", self.group(direction, &filter.on_any_port)));
        }
        for (protocol, name) in
            [(Protocol::Tcp, "tcp"), (Protocol::Udp, "udp"), (Protocol::Sctp, "132")]
        {
            let grants = filter.on_ports.iter().filter(|it| it.protocol == protocol);
            let map = set(grants.map(|grant| {
                let (first, last) = (grant.ports.start(), grant.ports.end());
                let ports =
                    if first == last { first.to_string() } else { format!("{first}-{last}") };
                format!("{ports} : jump {}", self.group(direction, &grant.sets))
            }));
            rules.extend(map.map(|it| format!("meta l4proto {name} ct reply proto-src vmap {it}")));
        }
        rules.push("drop".to_owned());
        self.chains.insert(format!("{}-{place}", direction.word()), rules);
    }

    /// The name of a chain that accepts peers in any of these sets, and else returns.
    fn group(&mut self, direction: Direction, sets: &'a [usize]) -> String {
        if let [only] = sets {
            return self.peers(direction, *only);
        }
        if let Some(name) = self.groups.get(&(direction, sets)) {
            return name.clone();
        }
        let name = format!("{}-any-of-{}", direction.word(), self.groups.len());
        let jumps = sets.iter().map(|it| format!("jump {}", self.peers(direction, *it))).collect();
        self.chains.insert(name.clone(), jumps);
        self.groups.insert((direction, sets), name.clone());
        name
    }

    fn peers(&mut self, direction: Direction, place: usize) -> String {
        let (name, (_, peer)) = (format!("{}-peers-{place}", direction.word()), direction.tuples());
        let rule = |(ip, is_ipv4): (&str, bool)| {
            let prefixes =
                self.ruleset.sets[place].iter().filter(|it| it.addr().is_ipv4() == is_ipv4);
            Some(format!("ct {peer} {ip} saddr {} accept", set(prefixes)?))
        };
        let rules = || FAMILIES.into_iter().filter_map(rule).collect();
        self.chains.entry(name.clone()).or_insert_with(rules);
        name
    }
}

/// nftables has no empty anonymous set.
fn set(elements: impl Iterator<Item = impl std::fmt::Display>) -> Option<String> {
    let elements = crate::base::text::list(elements);
    (!elements.is_empty()).then(|| format!("{{ {elements} }}"))
}
