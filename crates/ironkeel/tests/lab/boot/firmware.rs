//! Real firmware with the real iPXE, or with shim and GRUB, as far as a kernel that has its initrd and its arguments.

use std::fs;
use std::time::Duration;

use super::{debian, tool};
use crate::harness::{BRIDGE, Lab, PATIENCE, Running, eventually, require, text};

#[derive(Clone, Copy, PartialEq)]
enum Firmware {
    Bios,
    Uefi,
    UefiHttp,
}

const ALL: [(&str, Firmware); 3] =
    [("bios", Firmware::Bios), ("uefi", Firmware::Uefi), ("http", Firmware::UefiHttp)];

fn mac(firmware: Firmware) -> String {
    format!("02:00:5e:00:53:0{}", firmware as u8)
}

/// A lab whose file has a blank worker for each firmware, and a kernel with nothing to run.
fn lab(firmwares: &[(&str, Firmware)]) -> Lab {
    let lab = Lab::hosts("--controllers 1 --workers 0");
    let mut files =
        debian("boot").read_dir().expect("a directory").flatten().map(|entry| entry.path());
    let kernel = files.find(|path| path.to_string_lossy().contains("vmlinuz")).expect("a kernel");
    fs::write(lab.dir().join("nothing"), [0; 4096]).expect("room");
    lab.add_section(&format!(
        "boot:\n  interface: ironkeel-lab\n  dhcp: server\n  loaders: {}\n  keys: state/id_ed25519.pub\n  link: {{gateway: {BRIDGE}}}\n  \
         profiles: {{name: os, os: cloud-init, image: {{file: nothing}}, initrd: {{file: nothing}}, kernel: {{file: {}}}, \
         args: console=ttyS0 earlyprintk=serial who=@name@}}",
        debian("usr/lib/ipxe").display(),
        kernel.display()
    ));
    for (name, firmware) in firmwares {
        let (address, mac) = (201 + *firmware as u8, mac(*firmware));
        let node = format!(
            "  - {{name: {name}, address: 198.51.100.{address}, roles: worker, mac: '{mac}', disk: {{serial: none}}}}\n"
        );
        lab.set_file(&(lab.file() + &node));
        lab.on_network("ip tuntap add mode tap dev").arg(name).ok();
        lab.on_network("ip link set master ironkeel-lab up dev").arg(name).ok();
    }
    lab
}

fn start(lab: &Lab, name: &str, firmware: Firmware) -> Running {
    let mut qemu = lab.on_network("").arg(tool("qemu-system-x86_64"));
    qemu = qemu.words("-machine q35 -accel tcg -cpu Nehalem -m 1024 -nodefaults -display none -no-reboot -serial stdio");
    qemu = qemu.arg("-L").arg(debian("usr/share/qemu")).arg("-L").arg(debian("usr/share/seabios"));
    qemu = qemu.words(&format!(
        "-device virtio-rng-pci -netdev tap,id=net,ifname={name},script=no,downscript=no"
    ));
    qemu = qemu.words(&format!("-device virtio-net-pci,netdev=net,mac={},romfile=", mac(firmware)));
    if firmware == Firmware::Bios {
        // It stands in for a card's ROM, and so does not say that it is iPXE.
        fs::write(lab.scratch("rom.ipxe"), "#!ipxe\nset user-class card\nautoboot\n")
            .expect("room");
        return qemu
            .arg("-kernel")
            .arg(debian("usr/lib/ipxe/ipxe.lkrn"))
            .arg("-initrd")
            .arg(lab.scratch("rom.ipxe"))
            .spawn();
    }
    let variables = lab.scratch(&format!("{name}.fd"));
    fs::copy(debian("usr/share/OVMF/OVMF_VARS_4M.fd"), &variables).expect("room");
    qemu.arg("-drive")
        .arg(format!(
            "if=pflash,format=raw,readonly=on,file={}",
            debian("usr/share/OVMF/OVMF_CODE_4M.fd").display()
        ))
        .arg("-drive")
        .arg(format!("if=pflash,format=raw,file={}", variables.display()))
        .words("-fw_cfg name=opt/org.tianocore/IPv6PXESupport,string=n")
        .words(if firmware == Firmware::UefiHttp {
            "-fw_cfg name=opt/org.tianocore/IPv4PXESupport,string=n"
        } else {
            ""
        })
        .spawn()
}

/// The site's own DHCP server, on another host.
fn dnsmasq(lab: &Lab, settings: &str) -> Running {
    let file = lab.scratch("dnsmasq.conf");
    let own = format!(
        "port=0\nuser=root\npid-file=\nleasefile-ro\nno-ping\nlog-facility=-\ndhcp-range=198.51.100.150,198.51.100.160\n{settings}"
    );
    fs::write(&file, own).expect("room");
    lab.network_of("cp1")
        .command("")
        .arg(tool("dnsmasq"))
        .arg("--keep-in-foreground")
        .arg(format!("--conf-file={}", file.display()))
        .spawn()
}

fn reach_the_kernel(lab: &Lab, firmwares: &[(&str, Firmware)]) {
    let apply = lab.served("apply --yes").spawn();
    let says = |words: &str| {
        eventually(words, PATIENCE, || require(apply.printed().contains(words), apply.printed()))
    };
    firmwares
        .iter()
        .for_each(|(name, firmware)| says(&format!("Switch on {name} ({})", mac(*firmware))));
    let machines =
        Vec::from_iter(firmwares.iter().map(|(name, firmware)| start(lab, name, *firmware)));
    for (machine, (name, _)) in machines.iter().zip(firmwares) {
        eventually(
            &format!("the kernel of {name} has its initrd"),
            Duration::from_secs(240),
            || {
                require(
                    machine.printed().contains("RAMDISK: "),
                    machine.printed() + &apply.printed(),
                )
            },
        );
        let console = machine.printed();
        let line =
            console.lines().find(|line| line.contains("Command line: ")).expect("its arguments");
        assert!(
            line.contains(&format!("who={name}"))
                && line.contains("ignition.config.url=http://198.51.100.1:8480/"),
            "{line}"
        );
        says(&format!("{name:<7}  kernel"));
    }
}

/// Gives it Debian's live system, which brings its own loaders.
fn with_debian(lab: Lab) -> Lab {
    let file = lab.file();
    let is_kept =
        |line: &&str| !line.starts_with("  loaders: ") && !line.starts_with("  profiles: ");
    lab.set_file(&String::from_iter(file.lines().filter(is_kept).map(|line| format!("{line}\n"))));
    lab.edit("boot:\n", "boot:\n  loaders: state\n  profiles: {name: os, os: debian, args: console=ttyS0 earlyprintk=serial who=@name@}\n");
    lab.share_debian();
    lab
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn ipxe_by_dhcp_and_by_proxy() {
    by_dhcp_and_by_proxy(lab(&ALL[..2]));
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn ipxe_by_http_and_by_another_server() {
    by_http_and_by_another_server(lab(&ALL));
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn debian_by_dhcp_and_by_proxy() {
    by_dhcp_and_by_proxy(with_debian(lab(&ALL[..2])));
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn debian_by_http_and_by_another_server() {
    by_http_and_by_another_server(with_debian(lab(&ALL)));
}

fn by_dhcp_and_by_proxy(lab: Lab) {
    reach_the_kernel(&lab, &ALL[..2]);
    lab.edit("dhcp: server", "dhcp: proxy");
    let site = dnsmasq(&lab, "");
    reach_the_kernel(&lab, &ALL[..2]);
    assert!(ALL[..2].iter().all(|(_, it)| {
        site.printed().lines().any(|line| line.contains("DHCPACK") && line.contains(&mac(*it)))
    }));
}

fn by_http_and_by_another_server(lab: Lab) {
    let file = lab.file();
    ALL[..2].iter().for_each(|(name, _)| lab.remove_node(name));
    reach_the_kernel(&lab, &ALL[2..]);
    lab.set_file(&file);
    lab.edit("dhcp: server", "dhcp: off");
    let server = lab.served("boot serve -o json").spawn();
    let serving = server.await_event("serving");
    let _site = dnsmasq(&lab, text(&serving["dnsmasq"]));
    reach_the_kernel(&lab, &ALL);
}
