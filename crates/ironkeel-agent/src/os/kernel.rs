//! The kernel's modules and settings.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use ironkeel_core::model::kubelet;
use ironkeel_core::rules::kernel;

use super::net::netlink;
use super::process;

const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";

/// A file of the kernel's, or nothing if this kernel has no such file.
pub fn read(path: impl AsRef<Path>) -> String {
    std::fs::read(path)
        .map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
        .unwrap_or_default()
}

pub fn release() -> String {
    read("/proc/sys/kernel/osrelease")
}

fn index(name: &str) -> String {
    read(format!("/lib/modules/{}/{name}", release()))
}

fn lists(index: &str, module: &str) -> bool {
    let file = format!("/{module}.ko");
    index.lines().any(|line| line.split(':').next().is_some_and(|path| path.contains(&file)))
}

fn is_loaded(module: &str) -> bool {
    Path::new("/sys/module").join(module).exists()
}

/// Those that are installed as files, and not loaded.
pub fn unloaded_modules() -> Vec<String> {
    let installed = index("modules.dep");
    kernel::MODULES
        .iter()
        .filter(|module| !is_loaded(module) && lists(&installed, module))
        .map(|module| (*module).to_owned())
        .collect()
}

/// With the reason for each. Where the host has no list of modules, as in a container, only a tunnel's
/// driver can be known to be missing.
pub async fn missing_modules(wanted: &[String]) -> BTreeMap<String, String> {
    let (installed, built_in) = (index("modules.dep"), index("modules.builtin"));
    let has_other_kernels =
        std::fs::read_dir("/lib/modules").is_ok_and(|mut kernels| kernels.next().is_some());
    let mut missing = BTreeMap::new();
    let is_tunnel = |module: &&String| ["vxlan", "wireguard"].contains(&module.as_str());
    for module in wanted.iter().filter(|_| !has_other_kernels).filter(is_tunnel) {
        if netlink::lacks_driver(module).await.unwrap_or(false) {
            let why = "it is not built in, and /lib/modules is empty";
            missing.insert(module.clone(), why.to_owned());
        }
    }
    for module in wanted
        .iter()
        .filter(|module| has_other_kernels && !is_loaded(module) && !lists(&built_in, module))
    {
        let why = if !lists(&installed, module) {
            Some(format!("it is not in /lib/modules/{}", release()))
        } else if read("/proc/sys/kernel/modules_disabled") == "1" {
            Some("kernel.modules_disabled is set".to_owned())
        } else {
            // Hardening guides replace a module's loading with a command that does nothing.
            let steps = process::run("modprobe", &["--dry-run", "--verbose", module], 5)
                .await
                .unwrap_or_default();
            let is_dud = |line: &&str| {
                line.starts_with("install ")
                    && ["true", "false"].iter().any(|dud| line.trim_end().ends_with(dud))
            };
            steps
                .lines()
                .find(is_dud)
                .map(|line| format!("a file in modprobe.d says `{}`", line.trim()))
        };
        missing.extend(why.map(|why| (module.clone(), why)));
    }
    missing
}

pub fn forwarding_is_off() -> bool {
    read(FORWARDING) == "0"
}

pub async fn tune(modules: &[String], forwarding: bool) -> Result<()> {
    for module in modules {
        process::run("modprobe", &[module], 30).await?;
    }
    if forwarding {
        std::fs::write(FORWARDING, "1")?;
    }
    Ok(())
}

/// Gives a containerd that runs the limit that its next pods are to inherit.
pub async fn raise_open_files() -> Result<()> {
    let show = ["show", "--property=MainPID", "--value", "containerd.service"];
    let pid = super::systemd::systemctl(&show).await?;
    let limits = read(format!("/proc/{}/limits", pid.trim()));
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files"));
    let hard = line.and_then(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok());
    let Some(hard) = hard else { return Ok(()) };
    let limit = format!("--nofile={}:", kubelet::OPEN_FILES.0.min(hard));
    process::run("prlimit", &["--pid", pid.trim(), &limit], 10).await.map(drop)
}

/// Whether the modules are missing with which `iptables` matches and marks packets.
pub fn lacks_xtables() -> bool {
    let is_there = |module: &str| {
        is_loaded(module)
            || ["modules.dep", "modules.builtin"].iter().any(|it| lists(&index(it), module))
    };
    !is_there("xt_conntrack") && !index("modules.dep").is_empty()
}

#[test]
fn a_module_is_not_listed_by_being_another_ones_dependency() {
    let index = "kernel/drivers/net/vxlan/vxlan.ko.zst: kernel/net/ipv4/udp_tunnel.ko.zst\n";
    assert!(lists(index, "vxlan") && !lists(index, "udp_tunnel") && !lists(index, "lan"));
}
