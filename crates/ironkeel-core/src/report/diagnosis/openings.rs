//! The rules that let the whole cluster through a host's own firewall, as commands to paste.

use super::Case;
use super::evidence::HostFirewall;
use super::files::APPLY;
use super::fold::{Faults, Part};
use super::trace::Rule;
use crate::base::text::{list, quoted};
use crate::finding::Id;
use crate::plan::host_firewall::{lacking, needed};
use crate::services::host_firewall::{Hook, Opening};

/// A firewalld or ufw that was turned on after the install, or has lost its rules.
pub fn judge<'a>(case: &Case<'a>, faults: &mut Faults<'a>) {
    for host in case.members() {
        let lacking = lacking(case.survey, host.node, host.found);
        let Some(held) = host.found.facts.host_firewall.as_ref().filter(|_| !lacking.is_empty())
        else {
            continue;
        };
        let finding = host
            .warning(
                Id::FirewallClosed,
                format!("{} on {} is not open to the cluster", held.manager, host.name),
            )
            .cause(format!("it lacks the rules: {}", list(lacking)));
        faults.add(finding.fix(APPLY)).breaks([Part::Firewall(host.name), Part::Host(host.name)]);
    }
}

/// What to do about `rule` on that node, or with none about its firewall as a whole.
pub fn fix(case: &Case, name: &str, rule: Option<&Rule>) -> Option<String> {
    let host = case.subjects.get(name)?;
    let is_outgoing = rule.is_some_and(|it| it.chain.to_lowercase().contains("output"));
    let openings = needed(&case.survey.with_departing, host.node, is_outgoing);
    let each = |command: &dyn Fn(Opening) -> Vec<String>| {
        Vec::from_iter(openings.iter().copied().flat_map(command))
    };
    let iptables = |suffix: &str| {
        each(&|it| {
            let chain = format!("{:?}", it.hook()).to_uppercase();
            vec![format!(
                "{}tables{suffix} -I {chain} {}",
                if it.is_ipv4() { "ip" } else { "ip6" },
                it.iptables()
            )]
        })
    };
    let manager = host.found.facts.host_firewall.as_ref().map(|it| it.manager);
    let is_managers = |it: &Rule| {
        it.table == "firewalld"
            || it.chain.starts_with("ufw")
            || it.text.is_none() && it.table == "filter"
    };
    if let Some(manager) = manager.filter(|_| rule.is_none_or(is_managers)) {
        return Some(match case.cluster.security.opens_host_firewall {
            false => format!(
                "leave out `firewall.openHostFirewall: false`, or give {manager} these rules: {}",
                list(&openings)
            ),
            true if lacking(case.survey, host.node, host.found).is_empty() => {
                format!(
                    "take out of {manager} what comes before the cluster's rules, and reload it"
                )
            }
            true => APPLY.to_owned(),
        });
    }
    let commands = match (&host.exam.firewall, rule) {
        (_, Some(it)) if it.table == "filter" && it.family.contains("tables") => {
            iptables(if it.family.ends_with("-legacy") { "-legacy" } else { "" })
        }
        (HostFirewall::Nftables { input, output, forward }, _)
            if let chains = Vec::from_iter(input.iter().chain(output).chain(forward))
                && chains.iter().any(|chain| {
                    rule.is_none_or(|it| chain.starts_with(&format!("{} {} ", it.family, it.table)))
                }) =>
        {
            each(&|it| {
                let chains = match it.hook() {
                    Hook::Input => input,
                    Hook::Forward => forward,
                    Hook::Output => output,
                };
                let suits =
                    |chain: &&String| !chain.starts_with(if it.is_ipv4() { "ip6 " } else { "ip " });
                let words = |chain: &String| Vec::from_iter(chain.split(' ').map(quoted)).join(" ");
                chains
                    .iter()
                    .filter(suits)
                    .map(|chain| format!("nft insert rule {} {}", words(chain), it.nft()))
                    .collect()
            })
        }
        (_, Some(it)) if it.table != "filter" => Vec::new(),
        _ => iptables(""),
    };
    Some(if commands.is_empty() {
        "take that rule out, or put one before it that accepts the nodes', pods' and Services' addresses".to_owned()
    } else {
        format!(
            "let the cluster through, also in the saved rules; {}",
            host.run(&commands.join("\n  "))
        )
    })
}
