//! A closer look at the node, for `check` and `doctor`. It leaves nothing behind.

mod disks;
mod inside;
mod neighbours;
mod network;
pub mod paths;
mod sockets;

use std::collections::BTreeSet;

use anyhow::Result;
use ironkeel_core::report::diagnosis::Brief;
use ironkeel_core::report::diagnosis::evidence::Exam;
use tokio::task::spawn_blocking;

use crate::os::kernel::{self, read};
use crate::os::process;

pub async fn node(brief: Brief) -> Result<Exam> {
    let link = network::link(brief.address)?;
    let claims = spawn_blocking({
        let (link, addresses) = (link.clone(), brief.claims.clone());
        move || link.map(|link| neighbours::claims(&link.name, &addresses)).transpose()
    });
    let (ports, times_syncs, moved) =
        (brief.ports.clone(), brief.times_syncs, brief.data_folders.clone());
    let slow = spawn_blocking(move || {
        anyhow::Ok((
            disks::filesystems(&moved)?,
            times_syncs.then(|| disks::sync_micros(&moved)).flatten(),
            sockets::listeners(&ports)?,
        ))
    });
    let (systemd, missing_modules, mislabelled, firewall, inside) = tokio::join!(
        process::run("systemctl", &["--version"], 5),
        kernel::missing_modules(&brief.modules),
        kernel::mislabelled(),
        network::firewall(brief.address.is_ipv6()),
        inside::look(brief.inside.as_ref(), brief.address),
    );
    let (filesystems, sync_micros, listeners) = slow.await??;
    let memory = read("/proc/meminfo");
    let bytes = |name: &str| {
        field(&memory, name)
            .and_then(|text| text.strip_suffix(" kB")?.parse::<u64>().ok())
            .unwrap_or(0)
            * 1024
    };
    let tracked =
        |name: &str| read(format!("/proc/sys/net/netfilter/nf_conntrack_{name}")).parse().ok();
    Ok(Exam {
        os: field(&read("/etc/os-release"), "PRETTY_NAME=")
            .unwrap_or("Linux")
            .trim_matches('"')
            .to_owned(),
        kernel: kernel::release(),
        systemd: systemd.ok().and_then(|text| text.split_whitespace().nth(1)?.parse().ok()),
        machine_id: read("/etc/machine-id"),
        cpus: std::thread::available_parallelism().map_or(1, usize::from),
        memory_bytes: bytes("MemTotal:"),
        swap_bytes: bytes("SwapTotal:"),
        cgroup_controllers: cgroup_controllers(),
        missing_modules,
        missing_programs: missing_programs(!brief.modules.is_empty()),
        mislabelled,
        filesystems,
        sync_micros,
        link,
        macs: network::macs()?,
        claims: claims.await??.unwrap_or_default(),
        routes: [
            network::routes(&read("/proc/net/route")),
            network::ipv6_routes(&read("/proc/net/ipv6_route")),
        ]
        .concat(),
        sources: network::sources(&brief),
        name_servers: super::observe::name_servers()?,
        listeners,
        firewall,
        conntrack: tracked("count").zip(tracked("max")).filter(|(_, limit)| *limit > 0),
        ..inside
    })
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

fn cgroup_controllers() -> BTreeSet<String> {
    let (unified, table) = (read("/sys/fs/cgroup/cgroup.controllers"), read("/proc/cgroups"));
    let enabled = table
        .lines()
        .filter(|line| unified.is_empty() && line.ends_with("\t1"))
        .filter_map(|line| line.split('\t').next());
    unified.split_whitespace().chain(enabled).map(str::to_owned).collect()
}

fn missing_programs(runs_pods: bool) -> BTreeSet<String> {
    // containerd starts no container where AppArmor is on and it cannot load a profile.
    let apparmor = read("/sys/module/apparmor/parameters/enabled") == "Y"
        && std::path::Path::new("/sys/kernel/security/apparmor").exists();
    let wanted = [
        ("journalctl", true),
        ("systemd-sysusers", true),
        ("sha256sum", true),
        ("mount", runs_pods),
        ("umount", runs_pods),
        ("apparmor_parser", runs_pods && apparmor),
    ];
    wanted
        .into_iter()
        .filter(|(name, needed)| *needed && process::find(name).is_none())
        .map(|(name, _)| name.to_owned())
        .collect()
}
