//! The size of this host and the load of its pods, by which reservations are chosen and checked.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};

use ironkeel_core::model::kubelet::allocatable::{Capacity, Load, Resources, Space};
use ironkeel_core::model::{kubelet, layout};
use ironkeel_core::observed::{UnguardedKubelet, Usage};
use ironkeel_core::render::spec::File;
use ironkeel_core::rules::safeguards;
use k8s_openapi::api::core::v1::Pod;
use kube::Resource;
use kube::api::ListParams;

use crate::clients::kubernetes::Api;
use crate::os::{disk, kernel};
use crate::state;

/// An observation waits no longer for the API.
const GLANCE: Duration = Duration::from_secs(3);
const PATIENCE: Duration = Duration::from_secs(20);

/// The number after `key` in a file of lines such as `MemTotal: 123 kB`.
fn figure(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        words.next().filter(|word| *word == key).and(words.next())?.parse().ok()
    })
}

fn meminfo<const N: usize>(keys: [&str; N]) -> [u64; N] {
    let text = kernel::read("/proc/meminfo");
    keys.map(|key| figure(&text, key).unwrap_or_default() * 1024)
}

/// As the kubelet counts: the whole host, whatever this process may use of it.
pub fn capacity() -> Capacity {
    let is_cpu = |line: &&str| line.starts_with("cpu") && !line.starts_with("cpu ");
    let [total, huge] = meminfo(["MemTotal:", "Hugetlb:"]);
    Capacity {
        cpus: kernel::read("/proc/stat").lines().filter(is_cpu).count() as u64,
        memory_bytes: total.saturating_sub(huge),
    }
}

pub fn usage() -> Result<Usage> {
    let stat = kernel::read("/proc/stat");
    // Two more columns count the time of guests, which the first two hold already.
    let columns = stat.split_whitespace().skip(1).take(8).map(str::parse);
    let ticks = columns.collect::<Result<Vec<u64>, _>>()?;
    let idle_or_waiting = ticks.get(3..5).context("cannot read /proc/stat")?;
    let [memory_bytes, available_bytes] = meminfo(["MemTotal:", "MemAvailable:"]);
    Ok(Usage {
        ticks: ticks.iter().sum(),
        idle_ticks: idle_or_waiting.iter().sum(),
        memory_bytes,
        available_bytes,
    })
}

fn running_config() -> Result<Option<String>> {
    if !crate::os::systemd::is_foreign(ironkeel_core::model::unit::Unit::Kubelet) {
        return disk::read(layout::KUBELET_CONFIG);
    }
    let host = state::adoption::Saved::load()?.host;
    Ok(host.map(|it| ironkeel_core::base::yaml::to_string(&it.kubelet_config)))
}

/// Present if the kubelet has a config that is not known to have every safeguard.
pub async fn unguarded_kubelet() -> Result<Option<UnguardedKubelet>> {
    let text = running_config()?;
    let is_ours = Path::new(layout::MEMBERSHIP).exists();
    let Some(text) = text.filter(|text| is_ours && !text.starts_with(safeguards::COMPLETE)) else {
        return Ok(None);
    };
    let load = measure(GLANCE).await.map_err(|error| format!("{error:#}"));
    Ok(Some(UnguardedKubelet::new(kubelet::parse(&text), load)))
}

/// Fails if `files` hold a kubelet config under which the pods that run here would no longer fit.
pub async fn ensure_pods_fit(files: &[File]) -> Result<()> {
    let config = files.iter().find(|file| file.path == layout::KUBELET_CONFIG);
    let Some(new) = config.and_then(File::shown) else { return Ok(()) };
    let old = running_config()?.unwrap_or_default();
    let (old, new, capacity) = (kubelet::parse(&old), kubelet::parse(&new), capacity());
    let storage = space(layout::KUBELET_DATA)?.bytes;
    let [before, after] = [&old, &new].map(|it| Resources::allocatable(it, capacity, storage));
    if !after.has_less_than(before) {
        return Ok(());
    }
    let load = measure(PATIENCE).await.context("cannot tell whether its pods would still fit")?;
    load.overflow(&old, &new, capacity).map_or(Ok(()), |why| {
        Err(anyhow!("with its new config the kubelet would end pods, so it was left as it is: {why}; drain the node first, or leave more for pods"))
    })
}

async fn measure(patience: Duration) -> Result<Load> {
    let own = ListParams::default().fields(&format!("spec.nodeName={}", state::node_name()?));
    let pods = Api::as_kubelet(patience)?.collection(Pod::url_path(&(), None));
    let pods = pods.list(own, Some).await.context("cannot list its pods")?;
    Ok(Load {
        requests: Resources::requested(pods.iter()),
        used_memory_bytes: working_set()?,
        free_memory_bytes: meminfo(["MemFree:", "Inactive(file):"]).iter().sum(),
        nodefs: space(layout::KUBELET_DATA)?,
        imagefs: space(layout::CONTAINERD_DATA)?,
    })
}

/// That of all pods. They have no cgroup before the kubelet's first start after a boot.
fn working_set() -> Result<u64> {
    for (folder, usage, inactive) in [
        ("/sys/fs/cgroup/kubepods.slice", "memory.current", "inactive_file"),
        ("/sys/fs/cgroup/memory/kubepods.slice", "memory.usage_in_bytes", "total_inactive_file"),
    ] {
        if let Some(used) = disk::read(format!("{folder}/{usage}"))? {
            let cache = figure(&kernel::read(format!("{folder}/memory.stat")), inactive);
            return Ok(used.trim().parse::<u64>()?.saturating_sub(cache.unwrap_or_default()));
        }
    }
    Ok(0)
}

/// Of the filesystem that holds `folder`, or would hold it.
fn space(folder: &str) -> Result<Space> {
    let nearest = Path::new(folder).ancestors().find(|it| it.exists()).unwrap_or(Path::new("/"));
    let stats = nix::sys::statvfs::statvfs(nearest).with_context(|| folder.to_owned())?;
    Ok(Space {
        bytes: stats.blocks() * stats.fragment_size(),
        free_bytes: stats.blocks_available() * stats.fragment_size(),
        inodes: stats.files(),
        free_inodes: stats.files_free(),
    })
}
