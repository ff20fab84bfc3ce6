//! Puts the packet rules of the pod network and the firewall in place through `nft` or `iptables`.
//!
//! Both programs print rules in their own way, so what they list just after a write is remembered,
//! and the same rules are written again only when the listing differs from that.

use std::collections::BTreeMap;

use anyhow::Result;
use ironkeel_core::services::Firewall;
use ironkeel_core::services::network::policy;
use ironkeel_core::services::network::rules::{self, Chain, FORWARD, Family, NFT_TABLE};

use super::packet_filter::{change, nft, query};

/// What was last written for one address family, each with its listing.
#[derive(Default)]
pub struct Rules {
    table: Option<(String, String)>,
    chains: BTreeMap<Chain, (Vec<String>, String)>,
}

impl Rules {
    pub async fn ensure(&mut self, family: &Family<'_>) -> Result<()> {
        let iptables = Iptables::of(family.subnet.addr().is_ipv4());
        match family.settings.firewall {
            Firewall::Nftables => {
                self.ensure_table(rules::nft_family(family.subnet), NFT_TABLE, family.nft()).await?
            }
            Firewall::Iptables => {
                let wanted = family.chains();
                let is_stale = |it: &Chain, _: &mut _| {
                    *it != FORWARD && wanted.iter().all(|(chain, _)| chain != it)
                };
                for (chain, _) in Vec::from_iter(self.chains.extract_if(.., is_stale)) {
                    iptables.remove(chain).await?;
                }
                for (chain, rules) in wanted {
                    self.ensure_chain(iptables, chain, rules).await?;
                }
            }
        }
        // Docker sets that policy, and an "accept" in another table does not overrule it.
        let listing = iptables.list(FORWARD.table, FORWARD.parent).await?;
        if listing.is_some_and(|listing| rules::drops_forwarding(&listing)) {
            self.ensure_chain(iptables, FORWARD, family.forward()).await?;
        }
        Ok(())
    }

    pub async fn ensure_table(&mut self, family: &str, name: &str, script: String) -> Result<()> {
        let written = self.table.as_ref().filter(|(written, _)| *written == script);
        if written.is_none() || written.map(|it| &it.1) != list_table(family, name).await?.as_ref()
        {
            nft(&script).await?;
            tracing::info!("wrote the table {name}");
            self.table = list_table(family, name).await?.map(|listing| (script, listing));
        }
        Ok(())
    }

    pub async fn ensure_chain(
        &mut self,
        iptables: Iptables,
        chain: Chain,
        rules: Vec<String>,
    ) -> Result<()> {
        let (listing, jumps) =
            (iptables.list(chain.table, chain.name).await?, iptables.jumps(chain).await?);
        let is_same = |it: &(Vec<String>, String)| it.0 == rules && Some(&it.1) == listing.as_ref();
        if jumps && self.chains.get(&chain).is_some_and(is_same) {
            return Ok(());
        }
        let restore = format!("{}-restore", iptables.0);
        change(&restore, &["-w", "--noflush"], &chain.restore(&rules, !jumps)).await?;
        tracing::info!("wrote the chain {}", chain.name);
        let listing = iptables.list(chain.table, chain.name).await?;
        self.chains.extend(listing.map(|listing| (chain, (rules, listing))));
        Ok(())
    }
}

/// Removes the pod network's tables and chains, with whichever of the programs the host has.
pub async fn remove() -> Result<()> {
    let mut result = remove_table("inet", policy::TABLE).await;
    for (family, is_ipv4) in [("ip", true), ("ip6", false)] {
        result = result.and(remove_table(family, NFT_TABLE).await);
        for chain in rules::CHAINS {
            result = result.and(Iptables::of(is_ipv4).remove(chain).await);
        }
    }
    result
}

pub async fn list_table(family: &str, table: &str) -> Result<Option<String>> {
    query("nft", &["list", "table", family, table]).await
}

pub async fn remove_table(family: &str, table: &str) -> Result<()> {
    match list_table(family, table).await? {
        Some(_) => nft(&rules::nft_removal(family, table)).await,
        None => Ok(()),
    }
}

#[derive(Clone, Copy)]
pub struct Iptables(&'static str);

impl Iptables {
    pub fn of(is_ipv4: bool) -> Self {
        Self(if is_ipv4 { "iptables" } else { "ip6tables" })
    }

    pub async fn list(self, table: &str, chain: &str) -> Result<Option<String>> {
        query(self.0, &["-w", "-t", table, "-S", chain]).await
    }

    async fn jumps(self, Chain { table, parent, name }: Chain) -> Result<bool> {
        Ok(query(self.0, &["-w", "-t", table, "-C", parent, "-j", name]).await?.is_some())
    }

    pub async fn remove(self, chain @ Chain { table, parent, name }: Chain) -> Result<()> {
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
