//! Asks the kernel which way it sends a packet. The answers are in the words of `ip`, which people know.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Result;
use ironkeel_core::report::diagnosis::trace::Way;

use crate::os::process;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Question {
    pub to: IpAddr,
    /// For a packet that has come in, its source and its interface.
    pub from: Option<(IpAddr, String)>,
}

#[derive(Default)]
pub struct Routes(BTreeMap<Question, Option<Way>>);

async fn ip(ipv6: bool, words: &str) -> Result<String> {
    let family = if ipv6 { "-6" } else { "-4" };
    process::run("ip", &Vec::from_iter([family].into_iter().chain(words.split(' '))), 10).await
}

fn tidy(line: &str) -> String {
    Vec::from_iter(line.split_whitespace()).join(" ")
}

impl Routes {
    /// None for the host's own address, or without `ip`.
    pub async fn way(&mut self, question: Question) -> Option<Way> {
        if !self.0.contains_key(&question) {
            self.0.insert(question.clone(), ask(&question).await);
        }
        self.0[&question].clone()
    }
}

async fn ask(Question { to, from }: &Question) -> Option<Way> {
    process::find("ip")?;
    let (to, ipv6) = (*to, to.is_ipv6());
    let arrival = from.iter().map(|(source, device)| format!(" from {source} iif {device}"));
    let text = match ip(ipv6, &format!("route get fibmatch {to}{}", String::from_iter(arrival)))
        .await
    {
        Ok(text) => tidy(text.lines().next()?),
        Err(error) => {
            let error = error.to_string().rsplit(": ").next()?.to_owned();
            if let Some((from, device)) = from.clone().filter(|_| error.contains("cross-device")) {
                return Some(Way::ReversePath { from, device });
            }
            let all =
                ip(ipv6, &format!("route show table all match {to}")).await.unwrap_or_default();
            let refuses = |line: &&str| {
                ["blackhole ", "unreachable ", "prohibit "].iter().any(|it| line.starts_with(it))
            };
            return Some(Way::NoRoute { to, error, route: all.lines().rfind(refuses).map(tidy) });
        }
    };
    let after = |word: &str| text.split(' ').skip_while(|it| *it != word).nth(1).map(str::to_owned);
    let (device, table) = (after("dev").filter(|_| !text.starts_with("local "))?, after("table"));
    let hop = after("via").unwrap_or(to.to_string());
    let entry =
        tidy(&ip(ipv6, &format!("neighbour show to {hop} dev {device}")).await.unwrap_or_default());
    let neighbour =
        ["FAILED", "INCOMPLETE", "PERMANENT"].iter().any(|it| entry.contains(it)).then_some(entry);
    Some(Way::Route { to, text, device, table, neighbour })
}

/// Beyond the three of every host.
pub async fn rules(ipv6: bool) -> Vec<String> {
    let listed = ip(ipv6, "rule show").await.unwrap_or_default();
    let usual = [
        "0: from all lookup local",
        "32766: from all lookup main",
        "32767: from all lookup default",
    ];
    listed.lines().map(tidy).filter(|rule| !usual.contains(&rule.as_str())).collect()
}
