//! What kind of host this is.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use anyhow::Result;
use ipnet::IpNet;
use ironkeel_core::base::version::{OLDEST_NFT, Version};
use ironkeel_core::model::artifact::Arch;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::{Activity, Facts};
use ironkeel_wire::system::held;
use nix::sys::socket::SockaddrStorage;

use crate::actions::{host_firewall, load, updaters};
use crate::os::service_files::read_settings;
use crate::os::systemd::UnitProperties;
use crate::os::{disk, kernel, process, resolver};

const CAP_SYS_RESOURCE: u32 = 24;

pub async fn gather() -> Result<Facts> {
    let status = disk::read("/proc/self/status")?.unwrap_or_default();
    let capabilities = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("CapBnd:")?.trim(), 16).ok());
    let unguarded_kubelet = load::unguarded_kubelet().await?;
    let (nft, lacks_xtables) = (nft_version().await, kernel::lacks_xtables());
    let (is_old, iptables) =
        (nft.as_ref().is_some_and(|it| *it < OLDEST_NFT), process::find("iptables"));
    let for_pods = resolver::for_pods()?;
    Ok(Facts {
        arch: Arch::from_machine(std::env::consts::ARCH).unwrap_or_default(),
        now: ironkeel_wire::system::now(),
        // As it was called: on hosts where /opt is a link, the real path is elsewhere.
        agent: std::env::args().next().unwrap_or_default(),
        addresses: addresses()?,
        host_keys: host_keys()?,
        has_nft: process::find("nft").is_some() && !is_old,
        old_nft: nft.filter(|_| is_old).map(|it| it.to_string()),
        has_iptables: iptables.is_some() && !lacks_xtables,
        lacks_xtables: iptables.is_some() && lacks_xtables,
        host_firewall: host_firewall::observe()?,
        has_selinux: crate::os::selinux::is_on(),
        stacks_apparmor: kernel::read("/proc/sys/kernel/apparmor_restrict_unprivileged_unconfined")
            == "1"
            && Path::new("/etc/apparmor.d/abstractions/base").exists()
            && Path::new("/sys/kernel/security/apparmor").exists(),
        stale_dns_pods: resolver::stale_dns_pods(&for_pods)?,
        is_flatcar: Path::new("/usr/share/flatcar").exists(),
        kernel_predates_nftables: ironkeel_core::rules::kernel::version(&kernel::release())
            .is_some_and(|version| version < (5, 13)),
        unloaded_modules: kernel::unloaded_modules(),
        forwarding_off: kernel::forwarding_is_off(),
        has_unattended_upgrades: process::find("unattended-upgrade").is_some(),
        has_locksmithd: ships_unit("locksmithd.service"),
        has_zincati: ships_unit("zincati.service"),
        wants_reboot: updaters::is_wanted(),
        lacks_logind: lacks_logind(),
        capacity: load::capacity(),
        unguarded_kubelet,
        cgroup_v2: Path::new("/sys/fs/cgroup/cgroup.controllers").exists(),
        can_lower_oom_scores: capabilities.is_none_or(|bits| bits >> CAP_SYS_RESOURCE & 1 == 1),
        resolver_file: resolver::host_file()?,
        resolver_lost: resolver::loss(&for_pods),
        resolver_given: for_pods.path,
        volume_folder: volume_folder(),
        leftovers: Vec::new(),
        installer: None,
        state_lost: false,
    })
}

/// It is asked again only once its file has changed.
async fn nft_version() -> Option<Version> {
    static KNOWN: Mutex<Option<(SystemTime, Version)>> = Mutex::new(None);
    let written = process::find("nft")?.metadata().ok()?.modified().ok()?;
    if let Some((_, version)) = held(&KNOWN).filter(|(then, _)| *then == written) {
        return Some(version);
    }
    let version =
        process::run("nft", &["--version"], 10).await.ok()?.split(' ').nth(1)?.parse().ok()?;
    *held(&KNOWN) = Some((written, version));
    Some(version)
}

fn volume_folder() -> Option<String> {
    let settings: serde_json::Value = read_settings(layout::NODE_SETTINGS.as_ref()).ok()?;
    let folder = settings["volumes"]["folder"].as_str().unwrap_or(layout::LOCAL_VOLUMES);
    let mut entries = Path::new(folder).read_dir().ok()?.flatten();
    entries
        .any(|it| it.file_name().to_string_lossy().starts_with("pvc-"))
        .then(|| folder.to_owned())
}

fn ships_unit(name: &str) -> bool {
    Path::new("/usr/lib/systemd/system").join(name).exists()
}

fn lacks_logind() -> bool {
    let link = Path::new(layout::UNITS).join("systemd-logind.service").read_link();
    let is_masked = link.is_ok_and(|target| target == Path::new("/dev/null"));
    is_masked || !Path::new("/run/dbus/system_bus_socket").exists()
}

pub fn ip(socket: Option<SockaddrStorage>) -> Option<IpAddr> {
    let socket = socket?;
    socket
        .as_sockaddr_in()
        .map(|v4| v4.ip().into())
        .or(socket.as_sockaddr_in6().map(|v6| v6.ip().into()))
}

pub fn addresses() -> Result<Vec<IpNet>> {
    // Each pod's interface has a link-local one.
    let is_local = |address: IpAddr| {
        address.is_loopback() || matches!(address, IpAddr::V6(v6) if v6.is_unicast_link_local())
    };

    let networks = nix::ifaddrs::getifaddrs()?
        .filter_map(|found| IpNet::with_netmask(ip(found.address)?, ip(found.netmask)?).ok());
    let mut networks: Vec<IpNet> = networks.filter(|net| !is_local(net.addr())).collect();
    networks.sort();
    networks.dedup();
    Ok(networks)
}

fn host_keys() -> Result<Vec<String>> {
    let is_host_key = |path: &PathBuf| {
        path.to_str().is_some_and(|path| path.contains("/ssh_host_") && path.ends_with("_key.pub"))
    };
    let read = |path: PathBuf| {
        Ok(disk::read(path)?
            .unwrap_or_default()
            .split_whitespace()
            .take(2)
            .collect::<Vec<_>>()
            .join(" "))
    };
    disk::children("/etc/ssh")?.into_iter().filter(is_host_key).map(read).collect()
}

/// What an install would collide with, and a later `reset` would delete.
pub fn leftovers(units: &BTreeMap<Unit, UnitProperties>) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for (unit, shown) in units {
        if shown.state.activity != Activity::Stopped
            || shown.state.enabled
            || Path::new(&unit.path()).exists()
        {
            found.push(format!("the unit {}", unit.service()));
        }
    }
    // systemd shows no drop-ins of a unit that it lacks. A system's own containerd may keep its own.
    let folders = Unit::ALL.map(|unit| format!("{}/{}.d", layout::UNITS, unit.service()));
    for folder in
        folders.iter().map(String::as_str).chain(["/usr/lib/systemd/system/kubelet.service.d"])
    {
        let sets_command = |path: &&std::path::PathBuf| {
            let shadow = Path::new(layout::UNITS)
                .join(path.strip_prefix("/usr/lib/systemd/system").unwrap_or(path));
            path.extension().is_some_and(|it| it == "conf")
                && crate::os::systemd::sets_command(if shadow.exists() { &shadow } else { path })
        };
        let drop_ins = disk::children(folder)?;
        found.extend(drop_ins.iter().filter(sets_command).map(|path| path.display().to_string()));
    }
    for folder in [
        layout::ETCD_DATA,
        layout::KUBERNETES,
        layout::KUBELET_DATA,
        layout::CONTAINERD_DATA,
        "/var/lib/rancher",
        "/var/lib/k0s",
    ] {
        if holds_a_file(Path::new(folder))? {
            found.push(format!("files in {folder}"));
        }
    }
    found.extend(
        crate::actions::reset::rival_cni_files()?.iter().map(|path| path.display().to_string()),
    );
    Ok(found)
}

fn holds_a_file(folder: &Path) -> Result<bool> {
    for child in disk::children(folder)? {
        if !child.symlink_metadata()?.is_dir() || holds_a_file(&child)? {
            return Ok(true);
        }
    }
    Ok(false)
}
