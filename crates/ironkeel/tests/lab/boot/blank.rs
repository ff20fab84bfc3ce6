//! A virtual machine with Secure Boot and used disks, from its firmware to a pod.

use std::fs;

use super::{LONG, a_pod_answers, of_machine, ssh};
use crate::harness::{Lab, checks, eventually, require, text};

const DISK: &str = "{serial: pxe1-os, erase: true}";
const SECURE: &str =
    "od -An -tu1 -j4 /sys/firmware/efi/efivars/SecureBoot-*; cat /sys/kernel/security/lockdown";

#[test]
#[ignore = "slow: scripts/test --all"]
fn from_used_disks_under_secure_boot_to_a_ready_node() {
    let lab = Lab::hosts("--controllers 1 --workers 0 --pxe 1 --secure-boot --used-disks");
    let decoy = || fs::read(of_machine(&lab, "decoy.raw")).unwrap();
    let before = decoy();
    checks!(
        lab,
        no_disk_is_guessed_or_erased,
        nor_from_a_rescue_system_or_by_order,
        it_is_installed_and_runs_a_pod,
        a_network_boot_falls_through,
        it_is_reinstalled_with_no_bmc_and_its_disk_first
    );
    assert!(decoy() == before, "the decoy has changed");
}

fn no_disk_is_guessed_or_erased(lab: &Lab) {
    lab.edit(DISK, "{size: '>1MB'}");
    lab.served("plan")
        .ok()
        .says("install the OS `debian`")
        .says("if it is empty")
        .says("This plan is partial");
    lab.served("apply --yes")
        .within(LONG)
        .exits(1)
        .says("2 disks of pxe1")
        .says("serial pxe1-data");
    lab.edit("{size: '>1MB'}", "{serial: pxe1-os}");
    lab.served("apply --yes")
        .within(LONG)
        .exits(1)
        .says("serial pxe1-os, id virtio-pxe1-os, in use")
        .says("shares the volume group old")
        .says("erase: true");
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
    lab.set_file(&file.replace("{serial: pxe1-os}", DISK));
    lab.control("power pxe1 off").ok();
}

fn it_is_installed_and_runs_a_pod(lab: &Lab) {
    let applied = lab.served("apply --yes -o json").within(LONG).ok();
    applied.says("shares the volume group old").says("virtio-pxe1-os, in use");
    let mut events =
        Vec::from_iter(applied.events().into_iter().filter(|it| it["event"] == "boot"));
    events.dedup_by_key(|it| it["stage"].clone());
    events.iter().for_each(|it| eprintln!("    {:>7} s  {}", it["seconds"], text(&it["stage"])));
    let seen = Vec::from_iter(events.iter().map(|it| text(&it["stage"])));
    assert!(
        seen[0] == "powered" && seen.ends_with(&["writing", "rebooting", "ssh", "joined"]),
        "{seen:?}"
    );
    a_pod_answers(lab);
    assert_eq!(ssh(lab, "hostname; stat -f -c %T /sys/fs/cgroup").out(), "pxe1\ncgroup2fs");
    assert_eq!(ssh(lab, SECURE).out().trim(), "1\nnone [integrity] confidentiality");
    // The root has grown over where the old volumes were, and nothing of them shows.
    assert_eq!(ssh(lab, "wipefs --noheadings -O TYPE $(findmnt -no SOURCE /)").out(), "ext4");
    ssh(lab, "df -BG --output=size / | grep '2[0-9]G'; systemctl --failed --quiet | (! grep .)")
        .ok();
    ssh(lab, "touch /root/kept; sync").ok();
}

fn a_network_boot_falls_through(lab: &Lab) {
    let server = lab.served("boot serve").within(LONG).spawn();
    lab.control("bmc pxe1 netboot").ok();
    lab.served("power cycle pxe1 --yes").ok();
    eventually("it has tried the network", LONG / 6, || {
        require(server.printed().contains("no install is armed"), server.printed())
    });
    eventually("it is back", LONG / 3, || ssh(lab, "ls /root/kept").attempt());
}

fn it_is_reinstalled_with_no_bmc_and_its_disk_first(lab: &Lab) {
    lab.control("power pxe1 cycle").ok();
    let key = || ssh(lab, "cat /etc/ssh/ssh_host_ed25519_key.pub").attempt();
    let before = eventually("it is back", LONG / 3, key);
    ssh(
        lab,
        "efibootmgr | grep \"^Boot$(efibootmgr | sed -n 's/^BootOrder: \\(....\\).*/\\1/p')\"",
    )
    .ok()
    .never_says("MAC(");
    let file = lab.file();
    lab.set_file(&format!(
        "{}}}\n",
        file.split(", bmc: ").next().expect("a BMC").replace(", erase: true", "")
    ));
    lab.served("node reinstall pxe1 --yes")
        .within(LONG)
        .ok()
        .says("delete the Node")
        .says("restarting from the network")
        .says("writing");
    assert_ne!(key().expect("a key"), before);
    ssh(lab, "! test -e /root/kept").ok();
    assert_eq!(lab.ready_nodes(), ["cp1", "pxe1"]);
}
