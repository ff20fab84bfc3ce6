//! A closer look at the node, for `check` and `doctor`. It leaves nothing behind.

mod disks;
mod inside;
mod neighbours;
mod network;
pub mod paths;
mod sockets;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::Result;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::report::diagnosis::Brief;
use ironkeel_core::report::diagnosis::evidence::Exam;
use ironkeel_core::report::diagnosis::sysctls::Setting;
use ironkeel_core::services::network::STAND_IN_LINK;
use tokio::task::spawn_blocking;

use super::barriers;
use crate::os::kernel::{self, read};
use crate::os::{disk, process};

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
        crate::os::selinux::mislabelled(),
        network::firewall(brief.address.is_ipv6()),
        inside::look(brief.inside.as_ref(), brief.address),
    );
    let (filesystems, sync_micros, listeners) = slow.await??;
    let (units, logs) = (brief.units.clone(), inside.logs.clone());
    let barriers = spawn_blocking(move || {
        let of = |unit: &Unit| barriers::of(*unit, logs.get(unit).map_or(&[], Vec::as_slice));
        units.iter().map(of).collect::<Result<Vec<_>>>()
    });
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
        labels_unknown: mislabelled.as_ref().err().map(|error| format!("{error:#}")),
        mislabelled: mislabelled.unwrap_or_default(),
        filesystems,
        sync_micros,
        link,
        macs: network::macs()?,
        claims: claims.await??.unwrap_or_default(),
        routes: [
            network::routes(&read("/proc/net/route")),
            network::ipv6_routes(&read("/proc/net/ipv6_route")),
        ]
        .concat()
        .into_iter()
        .filter(|route| !route.device.starts_with(STAND_IN_LINK))
        .collect(),
        sources: network::sources(&brief),
        name_servers: crate::os::resolver::for_pods()?.servers,
        listeners,
        barriers: barriers.await??.concat(),
        sysctls: sysctls()?,
        firewall,
        lacks_loopback: network::lacks_loopback()?,
        conntrack: tracked("count").zip(tracked("max")).filter(|(_, limit)| *limit > 0),
        ..inside
    })
}

pub async fn only_disks(brief: Brief) -> Result<Exam> {
    spawn_blocking(move || {
        let barriers = brief.units.iter().map(|unit| barriers::of(*unit, &[]));
        Ok(Exam {
            filesystems: disks::filesystems(&brief.data_folders)?,
            barriers: barriers.collect::<Result<Vec<_>>>()?.concat(),
            ..Exam::default()
        })
    })
    .await?
}

fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(name)).map(str::trim)
}

/// In the order of `sysctl --system`: by file name, where `/etc` hides the others. ufw loads its own later still.
fn sysctls() -> Result<Vec<Setting>> {
    let mut files = BTreeMap::new();
    for folder in ["/lib", "/usr/lib", "/usr/local/lib", "/run", "/etc"] {
        let found = disk::children(format!("{folder}/sysctl.d"))?.into_iter();
        let found = found.filter(|path| path.extension().is_some_and(|it| it == "conf"));
        files.extend(found.map(|path| (path.file_name().map(ToOwned::to_owned), path)));
    }
    let ufw = read("/etc/ufw/ufw.conf").contains("ENABLED=yes").then_some("/etc/ufw/sysctl.conf");
    let last = std::iter::once("/etc/sysctl.conf").chain(ufw).map(PathBuf::from);
    let settings = |path: PathBuf| {
        let text = disk::read(&path).ok().flatten().unwrap_or_default();
        Setting::read(&path.display().to_string(), &text)
    };
    Ok(files.into_values().chain(last).flat_map(settings).collect())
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
