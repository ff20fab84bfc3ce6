//! Reads what kubeadm, or Kubespray around it, runs on this host. It changes nothing.

mod components;
pub mod keys;

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use ironkeel_core::base::json::items;
use ironkeel_core::base::yaml;
use ironkeel_core::model::kubelet::Fields;
use ironkeel_core::model::layout;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::kubeadm::{Component, Host, Installer, MANIFESTS};
use ironkeel_core::rules::adoption::with_certificates;
use serde_json::Value;

pub use components::version_of;

use crate::os::{disk, kernel, process};

/// Whose node this is. What `kubeadm reset` or an uninstaller leaves behind is nobody's.
pub fn installer() -> Option<Installer> {
    let exists = |path: &str| Path::new(path).exists();
    let signs = [
        (Installer::Rke2, "/var/lib/rancher/rke2/agent/kubelet.kubeconfig"),
        (Installer::K3s, "/var/lib/rancher/k3s/agent/kubelet.kubeconfig"),
        (Installer::K3s, "/var/lib/rancher/k3s/server/token"),
        (Installer::K0s, "/var/lib/k0s/pki/ca.crt"),
    ];
    let has_joined = exists(layout::KUBELET_KUBECONFIG)
        && exists("/var/lib/kubelet/pki/kubelet-client-current.pem");
    let is_kubeadms = has_joined || exists("/etc/kubernetes/manifests/kube-apiserver.yaml");
    let other = signs.into_iter().find(|(_, path)| exists(path)).map(|(installer, _)| installer);
    is_kubeadms.then_some(Installer::Kubeadm).or(other)
}

pub fn document(path: &str) -> Result<Value> {
    let text = disk::read(path)?.with_context(|| format!("{path} is missing"))?;
    let mut all =
        yaml::documents(&text).map_err(|why| anyhow::anyhow!("cannot read {path}: {why}"))?;
    Ok(all.pop().unwrap_or_default())
}

/// Each manifest with its pod. The kubelet passes over hidden files and those that it cannot read.
pub fn static_pods() -> Result<Vec<(String, Value)>> {
    let read = |path: &std::path::PathBuf| {
        let path = path.to_str().filter(|it| !it.contains("/."))?;
        Some((path.to_owned(), document(path).ok().filter(|it| it["kind"] == "Pod")?))
    };
    Ok(disk::children(MANIFESTS)?.iter().filter_map(read).collect())
}

/// The static pods of etcd and the control plane.
pub fn control_plane() -> Result<BTreeMap<Unit, Component>> {
    let (mut all, hosts) = (BTreeMap::new(), kernel::read("/etc/hosts"));
    for (path, pod) in static_pods()? {
        let Some(unit) = unit_of(&pod) else { continue };
        if let Some(other) =
            all.insert(unit, components::of_pod(&path, &pod, &hosts)).and_then(|it| it.manifest)
        {
            anyhow::bail!(
                "{other} and {path} both hold the static pod {unit}: move the stale one out of {MANIFESTS}"
            );
        }
    }
    Ok(all)
}

fn unit_of(pod: &Value) -> Option<Unit> {
    Unit::ALL
        .into_iter()
        .find(|unit| unit.is_control_plane() && pod["metadata"]["name"] == unit.name())
}

/// `has_etcd_unit` says that systemd runs an etcd, which may be the cluster's on a host of its own.
pub async fn read(has_etcd_unit: bool) -> Result<Option<Host>> {
    let is_node = installer() == Some(Installer::Kubeadm);
    let mut components = control_plane()?;
    if has_etcd_unit && !components.contains_key(&Unit::Etcd) {
        components.insert(Unit::Etcd, components::of_unit(Unit::Etcd).await?);
    }
    if is_node {
        components.insert(Unit::Kubelet, components::of_unit(Unit::Kubelet).await?);
    } else if components.is_empty() {
        return Ok(None);
    }
    components.iter_mut().for_each(|(unit, it)| components::read_files(*unit, it));
    let others = static_pods()?.into_iter().filter(|(_, pod)| unit_of(pod).is_none());
    let programs =
        ["nft", "iptables", "ipset"].into_iter().filter(|it| process::find(it).is_some());
    let admin = document(layout::ADMIN_KUBECONFIG).unwrap_or_default();
    let folders = [(Unit::Etcd, layout::ETCD_DATA), (Unit::KubeApiserver, layout::AUDIT_LOGS)];
    let link = |(unit, folder): (Unit, &str)| {
        let is_linked = components.contains_key(&unit) && Path::new(folder).is_symlink();
        let target = Path::new(folder).canonicalize().ok().filter(|_| is_linked)?;
        Some((folder.to_owned(), target.display().to_string()))
    };
    let mut host = Host {
        hostname: nix::unistd::gethostname()?.to_string_lossy().to_lowercase(),
        kubelet_config: kubelet_config(components.get(&Unit::Kubelet))?,
        static_pods: others.map(|(path, pod)| (path, with_certificates(&pod).is_some())).collect(),
        programs: programs.map(str::to_owned).collect(),
        endpoint: items(&admin["clusters"])
            .find_map(|it| it["cluster"]["server"].as_str())
            .map(str::to_owned),
        linked_folders: folders.into_iter().filter_map(link).collect(),
        components,
        ..Host::default()
    };
    keys::describe(&mut host)?;
    Ok(Some(host))
}

fn kubelet_config(kubelet: Option<&Component>) -> Result<Fields> {
    let Some(path) = kubelet.and_then(|it| it.flag("config")) else { return Ok(Fields::new()) };
    Ok(document(path)?.as_object().cloned().unwrap_or_default())
}
