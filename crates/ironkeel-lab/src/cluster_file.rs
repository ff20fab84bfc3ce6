//! Writes the lab's `cluster.yaml`. It is made to be edited as text: one node a line, nodes last.

use std::path::Path;

use crate::cache::Mirror;
use crate::host::ssh;
use crate::lab::Lab;
use crate::network::BRIDGE;
use crate::plan::{FLOATING_ADDRESS, GATEWAY, Kind, Plan, mac};
use crate::system;

/// The hosts share the machine's disk, which may be nearly full and still have room, and its
/// connection tracking table, which they cannot resize.
const SHARED_MACHINE_SETTINGS: &str = "  kubelet:
    config:
      evictionHard: {memory.available: 50Mi, nodefs.available: 100Mi, imagefs.available: 100Mi}
      imageGCHighThresholdPercent: 99
      imageGCLowThresholdPercent: 98
  kubeProxy:
    extraArgs: {conntrack-max-per-core: 0}
";

const SSH: &str = "ssh: {user: root, configFile: ssh_config}\n";

/// What the file says for virtual machines.
pub struct Boot {
    section: String,
    /// The first words of their BMC's command.
    bmc: String,
}

impl Boot {
    pub fn new(lab: &Lab, plan: &Plan) -> anyhow::Result<Self> {
        // The live system then activates the old volumes, as most others would.
        let assemble = if plan.used_disks { " rd.auto" } else { "" };
        let section = format!(
            "\
boot:
  interface: {BRIDGE}
  dhcp: server
  keys: [{key}]
  link: {{gateway: {GATEWAY}, resolvers: [{GATEWAY}]}}
  profiles:
    - {{name: debian, os: debian, args: console=ttyS0 loglevel=4{assemble}}}
",
            key = scalar(&ssh::client_key(lab).with_extension("pub")),
        );
        Ok(Self {
            section,
            bmc: format!(
                "{}, lab, --dir, {}, bmc",
                scalar(&system::own_executable()?),
                scalar(&lab.dir)
            ),
        })
    }
}

pub fn render(plan: &Plan, mirror: Option<&Mirror>, image: &Path, boot: Option<&Boot>) -> String {
    let mut text = String::from("apiVersion: ironkeel/v1\nname: lab\n");
    if !plan.kubeadm {
        text += &format!("kubernetes:\n  version: {}\n{SHARED_MACHINE_SETTINGS}", plan.kubernetes);
    }
    let pins = mirror.iter().flat_map(|mirror| &mirror.defaults);
    // `adopt` finds these two in the cluster.
    let is_found = |key: &str| plan.kubeadm && ["etcd", "coredns"].contains(&key);
    for (component, version) in pins.filter(|(key, _)| !is_found(key)) {
        let older = mirror.filter(|_| component == "runc" && !plan.debian_12.is_empty());
        let version = older.map_or(version, |mirror| &mirror.older_runc);
        text += &format!("{component}: {{version: {version}}}\n");
    }
    // Debian's containerd is older than its makers test with the newest Kubernetes here.
    text.extend(mirror.map(|_| "checks: {skip: [runtime-untested]}\n"));
    text += "artifacts:\n";
    if let Some(mirror) = mirror {
        text += &format!("  mirror: {}\n", scalar(&mirror.files()));
    }
    if plan.kubeadm {
        return text + SSH;
    }
    text += &format!("  images: [{}]\n", scalar(image));
    text += &format!("api: {{vip: {FLOATING_ADDRESS}}}\n");
    text.extend(boot.map(|boot| boot.section.as_str()));
    text += &format!("{SSH}nodes:\n");
    for machine in plan.machines() {
        let roles = match machine.kind {
            Kind::Controller if plan.workers + plan.pxe == 0 => "controller, worker",
            Kind::Controller => "controller",
            Kind::Worker | Kind::Blank => "worker",
            Kind::Spare => continue,
        };
        let (name, address) = (machine.name, machine.address);
        let blank = boot.filter(|_| machine.kind == Kind::Blank).map(|Boot { bmc, .. }| {
            let erase = if plan.used_disks { ", erase: true" } else { "" };
            format!(
                ", mac: \"{}\", disk: {{serial: {name}-os{erase}}}, bmc: {{command: [{bmc}, {name}]}}",
                mac(address)
            )
        });
        let blank = blank.unwrap_or_default();
        text += &format!("  - {{name: {name}, address: {address}, roles: [{roles}]{blank}}}\n");
    }
    text
}

/// An absolute path as YAML, quoted only where it must be.
fn scalar(path: &Path) -> String {
    let text = path.to_string_lossy();
    if text.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c)) {
        text.into_owned()
    } else {
        serde_json::Value::from(text).to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lone_controller_runs_pods_and_spares_stay_out() {
        let plan = Plan { controllers: 1, workers: 0, spare: 1, ..Plan::default() };
        let text = render(&plan, None, Path::new("/a, b/busybox.tar"), None);
        assert!(text.ends_with(
            "nodes:\n  - {name: cp1, address: 198.51.100.11, roles: [controller, worker]}\n"
        ));
        assert!(text.contains("artifacts:\n  images: [\"/a, b/busybox.tar\"]\n"));
        assert_eq!(text.matches("version:").count(), 1);
    }
}
