//! The table that marks packets for tracing, and the reading of what `nft monitor trace` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ironkeel_core::report::diagnosis::trace::{Rule, Stage, Trace};
use ironkeel_core::report::diagnosis::work::flows::Flow;

use super::TABLE;
use super::routes::Question;

/// Each with its hook, and whether it comes before or after all other chains there.
const CHAINS: [(&str, &str, bool); 7] = [
    ("entered", "prerouting", true),
    ("translated", "prerouting", false),
    ("forwarded", "forward", true),
    ("delivered", "input", false),
    ("sent", "output", true),
    ("addressed", "output", false),
    ("left", "postrouting", false),
];

pub fn table(name: &str, first: u16, last: u16) -> String {
    let mark = |side: &str| {
        format!(
            "meta l4proto {{ tcp, udp }} th {side} {{ {first}-{} }} meta nftrace set 1; ",
            last + 1
        )
    };
    let chains = CHAINS.map(|(chain, hook, is_first)| {
        let (priority, rules) =
            if is_first { (-500, mark("sport") + &mark("dport")) } else { (500, String::new()) };
        format!("chain {chain} {{ type filter hook {hook} priority {priority}; {rules}}}\n")
    });
    format!("table inet {name} {{\n{}}}\n", chains.concat())
}

/// What a line shows of a packet.
struct Packet<'a>(Vec<&'a str>);

impl Packet<'_> {
    fn field(&self, name: &str) -> Option<&str> {
        // An Ethernet header has addresses too, and comes first.
        self.0.windows(2).rfind(|pair| pair[0] == name).map(|pair| pair[1].trim_matches('"'))
    }

    fn address(&self, name: &str) -> Option<IpAddr> {
        self.field(name)?.parse().ok()
    }

    /// Its flow's port, and whether it is the reply.
    fn flow(&self, flows: &BTreeMap<u16, Flow>) -> Option<(u16, bool)> {
        let port = |name| self.field(name)?.parse().ok().filter(|port| flows.contains_key(port));
        let found = port("sport").map(|it| (it, false)).or(port("dport").map(|it| (it, true)));
        found.filter(|_| !self.address("daddr").is_some_and(|it| it.is_loopback()))
    }
}

/// By port, each with the routes to ask the kernel for.
pub fn read(
    lines: &[String],
    flows: &BTreeMap<u16, Flow>,
) -> BTreeMap<u16, (Trace, BTreeSet<Question>)> {
    let (mut traces, mut owners) = (BTreeMap::<u16, (Trace, BTreeSet<_>)>::new(), BTreeMap::new());
    for line in lines {
        let words = Vec::from_iter(line.split_whitespace());
        let ["trace", "id", id, family, table, chain, kind, ref rest @ ..] = words[..] else {
            continue;
        };
        let (packet, is_own) = (Packet(rest.to_vec()), table.starts_with(TABLE));
        // An id passes to later packets. Within a node, masquerading may change the port.
        let is_first = is_own && ["entered", "sent"].contains(&chain);
        if kind == "packet:" && (is_first || packet.flow(flows).is_some()) {
            owners.insert(id, packet.flow(flows));
        }
        let Some((port, is_reply)) = owners.get(id).copied().flatten() else { continue };
        let (trace, questions) = traces.entry(port).or_default();
        let text = rest.join(" ");
        let rule = |text| Rule {
            family: family.to_owned(),
            table: table.to_owned(),
            chain: chain.to_owned(),
            text,
        };
        match kind {
            "packet:" if is_own => {
                let device = |name| packet.field(name).unwrap_or_default().to_owned();
                let (source, destination) = (packet.address("saddr"), packet.address("daddr"));
                let from = source.filter(|_| chain == "translated").map(|it| (it, device("iif")));
                let stage = match chain {
                    "entered" | "translated" => Stage::Entered(device("iif")),
                    "delivered" => Stage::Delivered,
                    "left" => Stage::Left(device("oif")),
                    _ => Stage::Routed,
                };
                let asked = match chain {
                    "translated" | "addressed" => destination,
                    "delivered" => source.filter(|_| !is_reply),
                    _ => None,
                };
                questions.extend(asked.map(|to| Question { to, from }));
                let furthest = if is_reply { &mut trace.reply } else { &mut trace.request };
                *furthest = furthest.take().max(Some(stage));
            }
            "rule" if let Some(text) = text.strip_suffix(" (verdict drop)") => {
                trace.dropped_by.get_or_insert(rule(Some(without_counter(text))));
            }
            "policy" | "verdict" if text == "drop" => {
                _ = trace.dropped_by.get_or_insert(rule(None))
            }
            _ => {}
        }
    }
    traces
}

/// So that one rule reads the same each time.
fn without_counter(rule: &str) -> String {
    let mut words = Vec::from_iter(rule.split(' '));
    if let Some(place) = words.windows(5).position(|it| it[..2] == ["counter", "packets"]) {
        words.drain(place..place + 5);
    }
    words.join(" ")
}

#[test]
fn a_drop_is_put_to_its_flow_and_its_rule() {
    let path = serde_json::json!({"from": "w1", "to": "192.0.2.1:80", "target": "node", "knock": "connect"});
    let flows =
        [61000, 61001].map(|port| (port, serde_json::from_value(path.clone()).unwrap())).into();
    let packet = |port: u16| {
        format!(
            r#"packet: iif "eth0" ether saddr 02:00:00:00:00:01 ip saddr 192.0.2.2 ip daddr 192.0.2.1 tcp sport {port} tcp dport 80"#
        )
    };
    let lines = [
        format!("a inet {TABLE}7 entered {}", packet(61000)),
        format!("a inet {TABLE}7 translated {}", packet(61000)),
        "a ip filter INPUT rule tcp dport 80  counter packets 3 bytes 180 reject (verdict drop)"
            .to_owned(),
        format!("a inet {TABLE}7 entered {}", packet(61001)),
        "a inet site input policy drop ".to_owned(),
    ];
    let traces = read(&lines.map(|line| format!("trace id {line}")), &flows);
    let rule = |port| traces[&port].0.dropped_by.clone().map(|it| (it.table, it.text));
    assert_eq!(rule(61000), Some(("filter".to_owned(), Some("tcp dport 80 reject".to_owned()))));
    assert_eq!(rule(61001), Some(("site".to_owned(), None)));
    assert_eq!(traces[&61000].0.request, Some(Stage::Entered("eth0".to_owned())));
    let from = Some(([192, 0, 2, 2].into(), "eth0".to_owned()));
    assert_eq!(traces[&61000].1, [Question { to: [192, 0, 2, 1].into(), from }].into());
}
