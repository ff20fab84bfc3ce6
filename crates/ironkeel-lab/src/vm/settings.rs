//! Gives a virtual machine its addresses through its profile's network manager, and its labels.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::Vm;
use crate::plan::{GATEWAY, ipv6};
use crate::profile::Profile;
use crate::system;

pub fn write(vm: &Vm, root: &Path) -> Result<()> {
    let (v4, v6, gateway6) = (vm.address, ipv6(vm.address), ipv6(GATEWAY));
    let etc = root.join("etc");
    match vm.profile {
        Profile::Plain => {
            let text = format!(
                "[Match]\nName=eth0\n\n[Network]\nAddress={v4}/24\nGateway={GATEWAY}\n\
                 Address={v6}/64\nGateway={gateway6}\n"
            );
            system::write(&etc.join("systemd/network/lab.network"), text, 0o644)
        }
        Profile::UfwApparmor => {
            let eth0 = serde_json::json!({
                "addresses": [format!("{v4}/24"), format!("{v6}/64")],
                "routes": [{"to": "default", "via": GATEWAY}, {"to": "default", "via": gateway6}],
                "nameservers": {"addresses": [GATEWAY]},
            });
            let text = serde_json::json!({"network": {"version": 2, "ethernets": {"eth0": eth0}}});
            system::write(&etc.join("netplan/lab.yaml"), format!("{text:#}\n"), 0o600)?;
            system::symlink("../run/systemd/resolve/stub-resolv.conf", &etc.join("resolv.conf"))
        }
        Profile::FirewalldSelinux => {
            let text = format!(
                "[connection]\nid=eth0\ntype=ethernet\ninterface-name=eth0\n\n\
                 [ipv4]\nmethod=manual\naddress1={v4}/24,{GATEWAY}\ndns={GATEWAY}\n\n\
                 [ipv6]\nmethod=manual\naddress1={v6}/64,{gateway6}\n"
            );
            let file = etc.join("NetworkManager/system-connections/eth0.nmconnection");
            system::write(&file, text, 0o600)?;
            let contexts = "/etc/selinux/default/contexts/files/file_contexts";
            system::run(
                Command::new("chroot").arg(root).args(["setfiles", "-F", "-m", contexts, "/"]),
            )
        }
    }
}
