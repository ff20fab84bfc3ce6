//! The kernel's counts of packets that it dropped or diverted where no trace reaches.

use std::collections::BTreeMap;

use ironkeel_core::base::json::items;
use ironkeel_core::report::diagnosis::trace::Rule;
use serde_json::Value;

use crate::os::{kernel, process};

#[derive(Default)]
pub struct Counters {
    rules: BTreeMap<Rule, u64>,
    /// By the start of a sentence.
    others: BTreeMap<String, u64>,
    /// Programs that see packets before any filter does, and count nothing.
    programs: Vec<String>,
}

async fn output(program: &str, args: &[&str]) -> String {
    // A host that lacks the program has most likely not used it.
    process::run(program, args, 20).await.unwrap_or_default()
}

impl Counters {
    pub async fn read(is_traced: bool) -> Self {
        let mut counters = Self::default();
        for (program, names) in [("iptables", "ip_tables_names"), ("ip6tables", "ip6_tables_names")]
        {
            let has_legacy = !kernel::read(format!("/proc/net/{names}")).is_empty();
            let legacy = has_legacy.then(|| format!("{program}-legacy"));
            for program in legacy.into_iter().chain((!is_traced).then(|| program.to_owned())) {
                counters.rules.extend(counted_rules(
                    &program,
                    &output(&format!("{program}-save"), &["-c"]).await,
                ));
            }
        }
        let json = async |program, args: &[&str]| {
            serde_json::from_str::<Value>(&output(program, args).await).unwrap_or_default()
        };
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        for queue in items(&json("tc", &["-json", "-statistics", "qdisc", "show"]).await) {
            let what =
                format!("the `tc` qdisc {} of {}", text(&queue["kind"]), text(&queue["dev"]));
            *counters.others.entry(what).or_default() += queue["drops"].as_u64().unwrap_or(0);
        }
        for link in items(&json("ip", &["-json", "link", "show"]).await)
            .filter(|it| it.get("xdp").is_some())
        {
            counters
                .programs
                .push(format!("an XDP program on {} sees packets first", text(&link["ifname"])));
        }
        for line in kernel::read("/proc/net/xfrm_stat").lines() {
            if let Some((name, count)) = line.split_once(char::is_whitespace) {
                let what = format!("an IPsec policy (see `ip xfrm policy`; {name})");
                counters.others.insert(what, count.trim().parse().unwrap_or(0));
            }
        }
        counters
    }

    /// The rules whose counts rose, the busiest first, and what else is suspect.
    pub fn since(self, before: &Self) -> (Vec<Rule>, Vec<String>) {
        fn risen<K: Ord>(now: BTreeMap<K, u64>, before: &BTreeMap<K, u64>) -> Vec<(u64, K)> {
            let rises = now
                .into_iter()
                .filter_map(|(key, count)| Some((count.checked_sub(*before.get(&key)?)?, key)));
            let mut rises = Vec::from_iter(rises.filter(|(rise, _)| *rise > 0));
            rises.sort_by(|a, b| b.cmp(a));
            rises
        }
        let others = risen(self.others, &before.others).into_iter();
        let others = others.map(|(count, what)| {
            format!("{what} dropped {count} packets while the probes were sent")
        });
        let rules = risen(self.rules, &before.rules).into_iter().map(|(_, rule)| rule);
        (rules.collect(), others.chain(self.programs).collect())
    }
}

/// From the output of `iptables-save -c`.
fn counted_rules(program: &str, saved: &str) -> Vec<(Rule, u64)> {
    let (mut table, mut rules) = ("", Vec::new());
    for line in saved.lines() {
        table = line.strip_prefix('*').unwrap_or(table);
        let (chain, text, counts) = match Vec::from_iter(line.splitn(4, ' '))[..] {
            [chain, "DROP", counts] => (chain.trim_start_matches(':'), None, counts),
            [counts, "-A", chain, text]
                if ["-j DROP", "-j REJECT", "-j DNAT", "-j REDIRECT"]
                    .iter()
                    .any(|it| text.contains(it)) =>
            {
                (chain, Some(text.to_owned()), counts)
            }
            _ => continue,
        };
        let count = counts.trim_start_matches('[').split(':').next().and_then(|it| it.parse().ok());
        let rule = Rule {
            family: program.to_owned(),
            table: table.to_owned(),
            chain: chain.to_owned(),
            text,
        };
        rules.extend(count.map(|count| (rule, count)));
    }
    rules
}

#[test]
fn the_rule_whose_count_rose_is_named() {
    let read = |policy: u64, rule: u64| {
        let saved = format!(
            "*filter\n:INPUT DROP [{policy}:0]\n[{rule}:0] -A INPUT -p tcp -j REJECT\n[9{rule}:0] -A INPUT -j ACCEPT\n"
        );
        Counters {
            rules: counted_rules("iptables-legacy", &saved).into_iter().collect(),
            ..Counters::default()
        }
    };
    let texts =
        |now: Counters| Vec::from_iter(now.since(&read(5, 5)).0.into_iter().map(|it| it.text));
    assert_eq!(texts(read(5, 7)), [Some("-p tcp -j REJECT".to_owned())]);
    assert_eq!(texts(read(6, 5)), [None]);
}
