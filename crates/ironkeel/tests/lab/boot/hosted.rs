//! A rented server: a provider's stand-in drives a virtual machine, which has no boot server.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::power::PASSWORD;
use super::providers::{Account, Kind};
use super::stand_in::StandIn;
use super::{LONG, a_pod_answers, of_machine, ssh, tool};
use crate::harness::{BRIDGE, Lab, Run, eventually, items, require};

/// Has the rescue system use the disk: an earlier install is mounted, and a blank disk gets an
/// array, with volumes for swap and a mount on it.
const HOLD: &str = "udevadm settle; disk=$(realpath /dev/disk/by-id/virtio-pxe1-os)
    if [ -e ${disk}3 ]; then exec mount ${disk}3 /mnt; fi
    (echo ,1G; echo ,1G) | sfdisk -q $disk; udevadm settle
    mdadm --create /dev/md0 --run --assume-clean --level 1 --raid-devices 2 --metadata 1.0 ${disk}1 ${disk}2
    vgcreate old /dev/md0; lvcreate -n swap -L 64m old; lvcreate -n home -L 64m old
    mkswap /dev/old/swap; swapon /dev/old/swap; mke2fs -q /dev/old/home; mount /dev/old/home /mnt";

/// Makes the live system a provider's: root has the key, and the address is routed and its own.
/// Returns the fingerprint of its new host key.
fn pack_rescue(lab: &Lab, debian: &Path, key: &str) -> String {
    let script = format!(
        r#"rm -rf rescue; mkdir -p rescue/etc/ssh/sshd_config.d rescue/etc/systemd/network; cd rescue
        cat >etc/ssh/keys; ssh-keygen -q -t ed25519 -N '' -f etc/ssh/host
        printf '%s\n' 'AuthorizedKeysFile /etc/ssh/keys' 'HostKey /etc/ssh/host' 'PerSourcePenalties no' >etc/ssh/sshd_config.d/live.conf
        printf '%s\n' '[Match]' Type=ether '[Network]' Address={}/32 '[Route]' Gateway={BRIDGE} GatewayOnLink=yes >etc/systemd/network/00.network
        mkdir etc/systemd/system; printf '%s\n' '[Unit]' Wants=systemd-networkd.service '[Service]' Type=oneshot 'ExecStart=sh -e /etc/hold' >etc/systemd/system/ignition.service
        echo "$2" >etc/hold
        echo nameserver {BRIDGE} >etc/resolv.conf
        cp "$0" ../rescue.img; truncate -s %4 ../rescue.img; find etc -type f | "$1" --quiet -o -H newc >>../rescue.img
        ssh-keygen -lf etc/ssh/host | cut -d' ' -f2"#,
        lab.address("pxe1")
    );
    let run = Run::new("sh")
        .arg("-ec")
        .arg(script)
        .arg(debian.join("initrd"))
        .arg(tool("cpio"))
        .arg(HOLD);
    run.in_dir(lab.scratch("")).input(key).out()
}

/// Starts the machine as the account says, after each reset and each reboot of its own.
fn drive(lab: &Lab, kind: Kind, api: &StandIn<Account>, has_ended: &AtomicBool) {
    let (debian, mut resets) = (lab.share_debian(), 0);
    while !has_ended.load(Relaxed) {
        std::thread::sleep(Duration::from_secs(1));
        let hosts = lab.control("hosts -o json").ok().json();
        let is_on = items(&hosts).iter().any(|it| it["name"] == "pxe1" && it["on"] == true);
        let mut account = api.state();
        if account.resets == resets && (is_on || resets == 0) {
            continue;
        }
        resets = account.resets;
        let key =
            if kind == Kind::Hetzner { account.rescue.take() } else { account.rescue.clone() };
        let mut arguments = "-no-reboot\n".to_owned();
        if let Some(key) = key {
            let fingerprint = pack_rescue(lab, &debian, &key);
            // The first time it names another's, as if someone were in between.
            fs::write(lab.scratch("fingerprint"), &fingerprint).expect("room");
            account.host_key =
                Some(if resets == 1 { "SHA256:another".to_owned() } else { fingerprint });
            let (kernel, initrd) = (debian.join("kernel"), lab.scratch("rescue.img"));
            arguments += &format!(
                "-kernel\n{}\n-initrd\n{}\n-append\nconsole=ttyS0 loglevel=4\n",
                kernel.display(),
                initrd.display()
            );
        }
        drop(account);
        fs::write(of_machine(lab, "qemu-arguments"), arguments).expect("room");
        lab.control("power pxe1 cycle").ok();
    }
}

fn install_and_reinstall(lab: &Lab, kind: Kind, api: &StandIn<Account>) {
    let run = |words: &str| lab.ironkeel(words).env("BMC", PASSWORD).within(LONG);
    run("apply --yes").env("BMC", "guess").exits(1).says("refuses the").never_says("guess");
    run("apply --yes").exits(1).says("--allow-rescue").says("Nothing was changed.");
    api.state().fails_to_reset = true;
    run("apply --yes --allow-rescue").exits(1).says("RESET_FAILED");
    assert_eq!(api.state().rescue, None);

    api.state().fails_to_reset = false;
    if kind == Kind::Ovh {
        let apply = run("apply --yes --allow-rescue").spawn();
        eventually("its boot is set", LONG / 8, || {
            require(api.state().rescue.is_some(), apply.printed())
        });
        Run::new("kill").arg("-INT").arg(apply.id().to_string()).ok();
        apply.finish().says("interrupted");
        assert_eq!(api.state().rescue, None);
    }
    api.state().limited = 3;
    let apply = run("apply --yes --allow-rescue").spawn();
    if kind == Kind::Hetzner {
        eventually("it has asked twice", LONG / 8, || {
            require(api.state().questions > 1, apply.printed())
        });
        assert!(!apply.printed().contains("writing"), "it trusted a key that was not named");
        api.state().host_key = fs::read_to_string(lab.scratch("fingerprint")).ok();
    }
    let applied = apply.finish();
    assert_eq!(applied.code, Some(0), "{applied}");
    applied.says("virtio-pxe1-os, in use");
    a_pod_answers(lab);
    ssh(lab, "ip -o address; ip route")
        .ok()
        .says("198.51.100.201/32")
        .says(&format!("default via {BRIDGE}"));
    assert_eq!(api.state().loader.is_some(), kind == Kind::Ovh);

    ssh(lab, "touch /root/kept").ok();
    run("node reinstall pxe1 --yes")
        .ok()
        .says("its provider restarts it")
        .says("virtio-pxe1-os, in use");
    ssh(lab, "! test -e /root/kept").ok();
    assert_eq!(lab.ready_nodes(), ["cp1", "pxe1"]);
    let account = api.state();
    assert_eq!((account.resets, &account.rescue), (2, &None));
}

fn through(kind: Kind) {
    let lab = Lab::hosts("--controllers 1 --workers 0 --pxe 1");
    let (api, has_ended) = (kind.start(lab.address("pxe1")), AtomicBool::new(false));
    // The lab's own network namespace plays the provider's router.
    lab.on_network("sh -c").arg("echo 1 >/proc/sys/net/ipv4/ip_forward").ok();
    let file = lab.file().replace("  interface: ironkeel-lab\n", "");
    let file = file.replace(&format!("  link: {{gateway: {BRIDGE}, resolvers: [{BRIDGE}]}}\n"), "");
    let start = file.split(", mac: ").next().expect("the machine");
    lab.set_file(&format!(
        "{start}, disk: {{serial: pxe1-os, erase: true}}, bmc: {{{}}}}}\n",
        kind.keys(&api, 1)
    ));
    std::thread::scope(|scope| {
        scope.spawn(|| drive(&lab, kind, &api, &has_ended));
        let ended = scope.spawn(|| install_and_reinstall(&lab, kind, &api)).join();
        has_ended.store(true, Relaxed);
        ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    });
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn at_hetzner() {
    through(Kind::Hetzner);
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn at_ovh() {
    through(Kind::Ovh);
}
