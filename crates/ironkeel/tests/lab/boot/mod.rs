//! Blank machines, with the real firmware, iPXE, Ignition, cloud-init, dnsmasq and BMC emulators.

mod blank;
mod configs;
mod firmware;
mod hardware;
mod hosted;
mod images;
mod power;
mod providers;
mod redfish;
mod server;
mod signatures;
mod stand_in;

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use crate::harness::{IRONKEEL, Lab, Run};

static TOOLS: LazyLock<PathBuf> = LazyLock::new(|| {
    Run::new(IRONKEEL).words("lab tools").within(Duration::from_secs(1800)).out().into()
});

/// One of the programs that the lab unpacks from Debian.
fn tool(name: &str) -> PathBuf {
    TOOLS.join("bin").join(name)
}

fn debian(path: &str) -> PathBuf {
    TOOLS.join("root").join(path)
}

/// An emulated processor installs in minutes.
const LONG: Duration = Duration::from_secs(1800);

/// A command on the first blank machine.
fn ssh(lab: &Lab, command: &str) -> Run {
    Run::new("ssh")
        .arg("-F")
        .arg(lab.dir().join("ssh_config"))
        .arg(lab.address("pxe1"))
        .arg(command)
}

/// A file of the first blank machine's QEMU.
fn of_machine(lab: &Lab, name: &str) -> PathBuf {
    lab.dir().join("state/hosts/pxe1").join(name)
}

/// Starts a pod on it, and fetches the pod's page from the controller.
fn a_pod_answers(lab: &Lab) {
    lab.fetch_kubeconfig();
    assert_eq!(lab.ready_nodes(), ["cp1", "pxe1"]);
    let pod = lab.start_pod("first", Some("pxe1"));
    let page = lab.exec("cp1", &format!("busybox wget -q -O - http://{}:8080/", pod.address));
    assert_eq!(page.out(), "first");
    lab.kubectl("delete pod first").ok();
}
