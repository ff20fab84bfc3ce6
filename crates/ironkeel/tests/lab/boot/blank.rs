//! A virtual machine with an empty disk, from its firmware to a pod.

use std::fs;
use std::time::Duration;

use crate::harness::{Lab, Ran, Run, checks, eventually, require, text};

/// Its processor is emulated.
const LONG: Duration = Duration::from_secs(1800);
const DISK: &str = "{serial: pxe1-os}";

#[test]
#[ignore = "slow: scripts/test --all"]
fn from_an_empty_disk_to_a_ready_node() {
    let lab = Lab::hosts("--controllers 1 --workers 0 --pxe 1");
    let decoy = || fs::read(lab.dir().join("state/hosts/pxe1/decoy.raw")).unwrap();
    let before = decoy();
    checks!(
        lab,
        no_disk_is_guessed_or_erased,
        nor_from_a_rescue_system_or_by_order,
        it_is_installed_and_runs_a_pod,
        a_network_boot_falls_through,
        it_is_reinstalled_by_order
    );
    assert!(decoy() == before, "the decoy has changed");
}

fn ssh(lab: &Lab, command: &str) -> Run {
    Run::new("ssh")
        .arg("-F")
        .arg(lab.dir().join("ssh_config"))
        .arg(lab.address("pxe1"))
        .arg(command)
}

fn stages(ran: &Ran) -> Vec<String> {
    let events = ran.events();
    let mut stages = Vec::from_iter(
        events.iter().filter(|it| it["event"] == "boot").map(|it| text(&it["stage"]).to_owned()),
    );
    stages.dedup();
    stages
}

fn no_disk_is_guessed_or_erased(lab: &Lab) {
    lab.served("plan")
        .ok()
        .says("install the OS `debian`")
        .says("if it is empty")
        .says("This plan is partial");
    lab.edit(DISK, "{size: '>1MB'}");
    lab.served("apply --yes")
        .within(LONG)
        .exits(1)
        .says("2 disks of pxe1")
        .says("serial pxe1-data")
        .says("holds data")
        .says("empty");
    lab.edit("{size: '>1MB'}", "{serial: pxe1-data}");
    lab.served("apply --yes").within(LONG).exits(1).says("holds data").says("erase: true");
}

/// The live system stands in for a provider's: its key is known, and only its own account logs in.
fn nor_from_a_rescue_system_or_by_order(lab: &Lab) {
    let (file, state) = (lab.file(), lab.dir().join("lab.boot.json"));
    let key = lab.on_network("ssh-keyscan -T 30 -t ed25519").arg(lab.address("pxe1")).ok().stdout;
    fs::write(lab.dir().join("state/known_hosts.installed"), key).expect("room");
    fs::remove_file(&state).expect("the boot state");
    lab.edit("  interface: ironkeel-lab\n", "");
    lab.ironkeel("plan").ok().says("from the live system that answers");
    lab.apply().exits(1).says("erase: true").never_says("Serving");
    lab.ironkeel("node reinstall pxe1 --yes").exits(1).says("erase: true");
    lab.ironkeel("plan").ok().says("as `node reinstall` ordered");

    fs::remove_file(&state).expect("the boot state");
    lab.set_file(&file.replace("{serial: pxe1-data}", DISK));
    lab.control("power pxe1 off").ok();
}

fn it_is_installed_and_runs_a_pod(lab: &Lab) {
    let applied = lab.served("apply --yes -o json").within(LONG).ok();
    let seen = stages(&applied);
    assert!(
        seen[0] == "powered"
            && seen.ends_with(&["writing", "rebooting", "ssh", "joined"].map(str::to_owned)),
        "{seen:?}"
    );
    lab.fetch_kubeconfig();
    assert_eq!(lab.ready_nodes(), ["cp1", "pxe1"]);
    let pod = lab.start_pod("first", Some("pxe1"));
    assert_eq!(
        lab.exec("cp1", &format!("busybox wget -q -O - http://{}:8080/", pod.address)).out(),
        "first"
    );
    assert_eq!(ssh(lab, "hostname; stat -f -c %T /sys/fs/cgroup").out(), "pxe1\ncgroup2fs");
    lab.kubectl("delete pod first").ok();
    ssh(lab, "touch /root/kept; sync").ok();
}

fn a_network_boot_falls_through(lab: &Lab) {
    let server = lab.served("boot serve").within(LONG).spawn();
    lab.served("power cycle pxe1 --yes").ok();
    eventually("it has tried the network", LONG, || {
        require(server.printed().contains("no install is armed"), server.printed())
    });
    eventually("it is back", Duration::from_secs(600), || ssh(lab, "ls /root/kept").attempt());
}

fn it_is_reinstalled_by_order(lab: &Lab) {
    let key = || ssh(lab, "cat /etc/ssh/ssh_host_ed25519_key.pub").out();
    let before = key();
    lab.served("node reinstall pxe1 --yes")
        .within(LONG)
        .ok()
        .says("delete the Node")
        .says("writing");
    assert_ne!(key(), before);
    ssh(lab, "! test -e /root/kept").ok();
    assert_eq!(lab.ready_nodes(), ["cp1", "pxe1"]);
}
