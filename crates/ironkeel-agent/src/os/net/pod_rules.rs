//! Puts the pod network's packet rules in place through `nft` or `iptables`.
//!
//! Both programs print rules in their own way, so what they list just after a write is remembered,
//! and the rules are written again only when the listing differs from that.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ironkeel_core::services::network::rules::{
    self, Chain, FORWARD, MASQUERADE, NFT_TABLE, TUNNEL,
};
use ironkeel_core::services::{Firewall, NetworkSettings, Transport};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Rules<'a> {
    settings: &'a NetworkSettings,
    subnet: ipnet::IpNet,
    iptables: Iptables,
    table: Option<String>,
    chains: BTreeMap<Chain, String>,
}

impl<'a> Rules<'a> {
    pub fn new(settings: &'a NetworkSettings, subnet: ipnet::IpNet) -> Self {
        let program = if subnet.addr().is_ipv4() { "iptables" } else { "ip6tables" };
        Self { settings, subnet, iptables: Iptables(program), table: None, chains: BTreeMap::new() }
    }

    pub async fn ensure(&mut self) -> Result<()> {
        let subnet = self.subnet;
        match self.settings.firewall {
            Firewall::Nftables => self.ensure_table().await?,
            Firewall::Iptables => {
                self.ensure_chain(MASQUERADE, &rules::masquerade(subnet)).await?;
                if self.settings.transport == Transport::Vxlan {
                    self.ensure_chain(TUNNEL, &rules::tunnel()).await?;
                }
            }
        }
        // Docker sets that policy, and an "accept" in another table does not overrule it.
        let listing = self.iptables.list(FORWARD.table, FORWARD.parent).await?;
        if listing.is_some_and(|listing| rules::drops_forwarding(&listing)) {
            self.ensure_chain(FORWARD, &rules::forward(subnet)).await?;
        }
        Ok(())
    }

    async fn ensure_table(&mut self) -> Result<()> {
        let (pod_subnet, transport) = (self.subnet, self.settings.transport);
        let family = rules::nft_family(pod_subnet);
        if self.table.is_none() || list_table(family).await? != self.table {
            change("nft", &["-f", "-"], &rules::nft(pod_subnet, transport)).await?;
            tracing::info!("pod network: wrote the table {NFT_TABLE}");
            self.table = list_table(family).await?;
        }
        Ok(())
    }

    async fn ensure_chain(&mut self, chain: Chain, rules: &[String]) -> Result<()> {
        let iptables = self.iptables;
        let (listing, jumps) =
            (iptables.list(chain.table, chain.name).await?, iptables.jumps(chain).await?);
        if jumps && listing.is_some() && listing.as_ref() == self.chains.get(&chain) {
            return Ok(());
        }
        let restore = format!("{}-restore", iptables.0);
        change(&restore, &["-w", "--noflush"], &chain.restore(rules, !jumps)).await?;
        tracing::info!("pod network: wrote the chain {}", chain.name);
        self.chains.extend(iptables.list(chain.table, chain.name).await?.map(|new| (chain, new)));
        Ok(())
    }
}

/// Removes our tables and chains, with whichever of the programs the host has.
pub async fn remove() -> Result<()> {
    let mut result = Ok(());
    for (family, iptables) in [("ip", Iptables("iptables")), ("ip6", Iptables("ip6tables"))] {
        result = result.and(remove_table(family).await);
        for chain in [MASQUERADE, TUNNEL, FORWARD] {
            result = result.and(iptables.remove(chain).await);
        }
    }
    result
}

async fn list_table(family: &str) -> Result<Option<String>> {
    query("nft", &["list", "table", family, NFT_TABLE]).await
}

async fn remove_table(family: &str) -> Result<()> {
    match list_table(family).await? {
        Some(_) => change("nft", &["-f", "-"], &rules::nft_removal(family)).await,
        None => Ok(()),
    }
}

#[derive(Clone, Copy)]
struct Iptables(&'static str);

impl Iptables {
    async fn list(self, table: &str, chain: &str) -> Result<Option<String>> {
        query(self.0, &["-w", "-t", table, "-S", chain]).await
    }

    async fn jumps(self, Chain { table, parent, name }: Chain) -> Result<bool> {
        Ok(query(self.0, &["-w", "-t", table, "-C", parent, "-j", name]).await?.is_some())
    }

    async fn remove(self, chain @ Chain { table, parent, name }: Chain) -> Result<()> {
        if self.list(table, name).await?.is_none() {
            return Ok(());
        }
        while self.jumps(chain).await? {
            change(self.0, &["-w", "-t", table, "-D", parent, "-j", name], "").await?;
        }
        change(self.0, &["-w", "-t", table, "-F", name], "").await?;
        change(self.0, &["-w", "-t", table, "-X", name], "").await
    }
}

/// What a program prints, or nothing if it is not installed or does not find what was asked for.
async fn query(program: &str, arguments: &[&str]) -> Result<Option<String>> {
    let output = run(program, arguments, "").await?.filter(|output| output.status.success());
    Ok(output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()))
}

async fn change(program: &str, arguments: &[&str], input: &str) -> Result<()> {
    let output = run(program, arguments, input).await?;
    let output = output.with_context(|| format!("{program} is not installed"))?;
    if !output.status.success() {
        let words = String::from_utf8_lossy(&output.stderr);
        bail!("{program} failed: {}", words.lines().take(2).collect::<Vec<_>>().join(" "));
    }
    Ok(())
}

async fn run(
    program: &str,
    arguments: &[&str],
    input: &str,
) -> Result<Option<std::process::Output>> {
    let mut command = Command::new(program);
    command.args(arguments).kill_on_drop(true);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = match command.spawn() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        child => child.with_context(|| format!("cannot start {program}"))?,
    };
    let finish = async {
        if let Some(mut stdin) = child.stdin.take() {
            // A program that exits without reading says why in its status and its output.
            let _ = stdin.write_all(input.as_bytes()).await;
        }
        child.wait_with_output().await
    };
    let output = tokio::time::timeout(TIMEOUT, finish).await;
    Ok(Some(output.with_context(|| format!("{program} did not finish in time"))??))
}
