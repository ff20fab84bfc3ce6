//! Removes the packet rules of kube-proxy, the kubelet and host ports, and no others.

use std::io::{Seek, Write};

use anyhow::Result;

use crate::os::process;

pub struct Owner {
    tables: &'static [&'static str],
    chain_prefixes: &'static [&'static str],
}

pub const KUBE_PROXY: Owner = Owner { tables: &["kube-proxy"], chain_prefixes: &["KUBE-"] };
pub const ALL: Owner = Owner {
    tables: &["kube-proxy", "cni_hostport"],
    chain_prefixes: &["KUBE-", "CNI-HOSTPORT-", "CNI-DN-"],
};

pub async fn remove(owner: &Owner) -> Result<()> {
    // A tool that cannot list, as where the kernel lacks its family, has made no rules either.
    for line in process::run("nft", &["list", "tables"], 30).await.unwrap_or_default().lines() {
        if let ["table", family, name] = line.split(' ').collect::<Vec<_>>()[..]
            && owner.tables.contains(&name)
        {
            process::run("nft", &["delete", "table", family, name], 30).await?;
        }
    }
    for tool in ["iptables", "ip6tables"] {
        let script =
            undo(owner, &process::run(&format!("{tool}-save"), &[], 30).await.unwrap_or_default());
        if !script.is_empty() {
            let mut input = tempfile::tempfile_in("/run")?;
            input.write_all(script.as_bytes())?;
            input.rewind()?;
            let mut restore =
                process::command(&format!("{tool}-restore"), &["--noflush", "--wait"]);
            restore.stdin(input);
            process::finish(restore, 60).await?;
        }
    }
    Ok(())
}

/// Input for `iptables-restore --noflush` that deletes the cluster's chains and the jumps to them.
fn undo(owner: &Owner, saved: &str) -> String {
    let ours = |chain: &str| owner.chain_prefixes.iter().any(|prefix| chain.starts_with(prefix));
    let mut script = String::new();
    for table in saved.split("COMMIT\n") {
        let chains: Vec<&str> = table
            .lines()
            .filter_map(|line| line.strip_prefix(':')?.split(' ').next())
            .filter(|chain| ours(chain))
            .collect();
        let Some(name) =
            table.lines().find(|line| line.starts_with('*')).filter(|_| !chains.is_empty())
        else {
            continue;
        };
        let rules = table.lines().filter_map(|line| line.strip_prefix("-A "));
        let jumps = rules.filter(|rule| {
            !ours(rule) && rule.rsplit_once(" -j ").is_some_and(|(_, target)| ours(target))
        });
        script += &format!("{name}\n");
        script.extend(jumps.map(|rule| format!("-D {rule}\n")));
        script.extend(
            ["-F", "-X"]
                .iter()
                .flat_map(|verb| chains.iter().map(move |chain| format!("{verb} {chain}\n"))),
        );
        script += "COMMIT\n";
    }
    script
}

#[test]
fn only_the_clusters_chains_are_undone() {
    let saved = "*filter\n:INPUT ACCEPT [0:0]\n-A INPUT -j SITE\nCOMMIT\n*nat\n:KUBE-SERVICES - [0:0]\n:SITE - [0:0]\n\
                 -A OUTPUT -j KUBE-SERVICES\n-A OUTPUT -j SITE\n-A KUBE-SERVICES -j KUBE-SERVICES\nCOMMIT\n";
    assert_eq!(
        undo(&ALL, saved),
        "*nat\n-D OUTPUT -j KUBE-SERVICES\n-F KUBE-SERVICES\n-X KUBE-SERVICES\nCOMMIT\n"
    );
}
