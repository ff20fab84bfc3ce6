//! `boot serve` as curl and a stray packet meet it, and the user's own installer.

use std::fs;

use serde_json::json;

use super::signatures::a_vendors_file_is_served_only_with_its_signature;
use super::{debian, tool};
use crate::harness::{BRIDGE, Lab, PATIENCE, Run, checks, eventually, require, text};

const MAC: &str = "02:00:5e:00:53:01";

#[test]
fn what_is_served_to_whom() {
    let lab = Lab::hosts("--controllers 1 --workers 0");
    for (name, text) in [
        ("kernel", "a kernel"),
        ("initrd", "an initrd"),
        ("preseed", "@name@ at @address@/@netmask@ for a@b.test\n"),
    ] {
        fs::write(lab.dir().join(name), text).unwrap();
    }
    lab.add_section(&format!(
        "boot:\n  interface: ironkeel-lab\n  dhcp: off\n  loaders: {}\n  profiles: {{name: own, os: custom, \
         kernel: {{file: kernel}}, initrd: {{file: initrd}}, answers: preseed, args: auto url=@answers@}}",
        debian("usr/lib/ipxe").display()
    ));
    lab.set_file(&(lab.file() + &format!("  - {{name: w1, address: 198.51.100.201, roles: worker, mac: '{MAC}', profile: own}}\n")));
    checks!(
        lab,
        it_says_why_it_cannot_start,
        nothing_else_can_be_read,
        a_stranger_is_listed_as_text,
        the_settings_suit_their_servers,
        an_installer_is_armed_by_order_and_once,
        a_vendors_file_is_served_only_with_its_signature
    );
}

/// Notes each order, and answers `status` from a file.
const SWITCH: &str =
    "[ $1 = status ] && exec cat power; echo $1 >>orders; [ $1 = netboot ] || echo $1 >power";

#[test]
fn only_a_machine_that_is_off_is_started_for_an_install_and_that_has_a_deadline() {
    let lab = Lab::hosts("--controllers 1 --workers 0");
    let put = |name: &str, text: &str| fs::write(lab.dir().join(name), text).unwrap();
    let orders = || fs::read_to_string(lab.dir().join("orders")).unwrap();
    for (name, text) in [("os", "an OS"), ("switch", SWITCH), ("power", "on"), ("orders", "")] {
        put(name, text);
    }
    lab.add_section(&format!(
        "boot:\n  interface: ironkeel-lab\n  loaders: {}\n  keys: state/id_ed25519.pub\n  link: {{gateway: {BRIDGE}}}\n  \
         profiles: {{name: os, os: cloud-init, image: {{file: os}}, kernel: {{file: os}}, initrd: {{file: os}}}}",
        debian("usr/lib/ipxe").display()
    ));
    let node = "name: w1, address: 198.51.100.201, roles: worker, disk: {serial: S1}, bmc: {command: [sh, switch]}";
    lab.set_file(&format!("{}  - {{{node}, mac: '{MAC}'}}\n", lab.file()));

    let apply = |expected: &str| {
        let mut apply = lab.served("apply --yes").spawn();
        eventually("it ends, or gives an order", PATIENCE, || {
            require(!apply.is_running() || !expected.starts_with(&orders()), apply.printed())
        });
        assert_eq!(orders(), expected, "{}", apply.printed());
        apply.finish()
    };
    apply("").says("w1 is switched on").says("Nothing was changed.");
    assert!(!lab.dir().join("lab.boot.json").exists(), "it was armed");

    put("power", "off");
    lab.edit("boot:\n", "boot:\n  timeout: 10s\n");
    apply("netboot\non\n").says("which is `boot.timeout`");
    // It is armed now, and may have started from its disk all the same.
    apply("netboot\non\n").says("w1 is switched on");
}

fn curl(lab: &Lab, url: &str) -> Run {
    lab.on_network("curl --silent --show-error --fail --globoff --path-as-is --max-time 20")
        .arg(url)
}

fn script(lab: &Lab, query: &str) -> String {
    curl(lab, &format!("http://{BRIDGE}:8480/script?{query}")).out()
}

fn it_says_why_it_cannot_start(lab: &Lab) {
    lab.edit("interface: ironkeel-lab", "interface: eth9");
    lab.served("boot serve")
        .exits(1)
        .says("no interface eth9")
        .says("ironkeel-lab (198.51.100.1/24)");
    lab.edit("interface: eth9", "interface: ironkeel-lab");
    lab.served("boot serve --discover 198.51.100.192/27").exits(1).says("holds 198.51.100.201");
    lab.served("boot serve --discover 192.0.2.0/27").exits(1).says("is outside 198.51.100.0/24");
    let server = lab.served("boot serve -o json").spawn();
    server.await_event("serving");
    lab.served("boot serve").exits(1).says("another program has TCP port 8480");
}

fn nothing_else_can_be_read(lab: &Lab) {
    let mut server = lab.served("boot serve -o json").spawn();
    server.await_event("serving");
    let noise = "for port in udp/$0/69 tcp/$0/8480; do for size in 1 3 70 1400 60000; do \
                 head -c $size \"$1\" >/dev/$port; (printf '\\0\\1'; head -c $size /dev/zero) >/dev/$port; done; done; true";
    lab.on_network("bash -c").arg(noise).arg(BRIDGE).arg(debian("usr/lib/ipxe/undionly.kpxe")).ok();
    let own = lab.cluster_file().display().to_string();
    for base in [format!("tftp://{BRIDGE}"), format!("http://{BRIDGE}:8480")] {
        for path in [
            "kernel",
            "ipxe.lkrn",
            "../../../../etc/passwd",
            "%2e%2e/ipxe.pxe",
            &own,
            "install//kernel",
            "install/0/answers",
        ] {
            curl(lab, &format!("{base}/{path}")).fails();
        }
        curl(lab, &format!("{base}/snponly.efi")).arg("--upload-file").arg(&own).fails();
        curl(lab, &format!("{base}/snponly.efi")).arg("--output").arg(lab.scratch("loader")).ok();
        assert!(
            fs::read(lab.scratch("loader")).expect("a copy")
                == fs::read(debian("usr/lib/ipxe/snponly.efi")).expect("a loader")
        );
    }
    lab.exec("cp1", &format!("busybox wget -O - http://{BRIDGE}:8480/status")).fails().says("404");
    assert!(server.is_running());
}

fn a_stranger_is_listed_as_text(lab: &Lab) {
    let server = lab.served("boot serve").spawn();
    eventually("it serves", PATIENCE, || {
        require(server.printed().contains("dhcp-mac"), server.printed())
    });
    assert!(
        script(lab, "mac=02:00:5e:00:53:09&arch=arm64&vendor=Acme%0Aroles:%1b[2J&serial=S7")
            .ends_with("exit 1")
    );
    let entry = "mac: \"02:00:5e:00:53:09\", disk: {serial: DISK}}  # arm64, Acmeroles:[2J, machine serial S7\n";
    eventually("it is listed", PATIENCE, || {
        require(server.printed().contains(entry), server.printed())
    });
}

fn the_settings_suit_their_servers(lab: &Lab) {
    let serving = lab.served("boot serve -o json").spawn().await_event("serving");
    Run::new(tool("dnsmasq")).words("--test --conf-file=-").input(text(&serving["dnsmasq"])).ok();
    fs::write(lab.scratch("kea.json"), json!({"Dhcp4": serving["kea"]}).to_string()).expect("room");
    let kea = lab.on_network("env KEA_LOCKFILE_DIR=none").arg(tool("kea-dhcp4"));
    kea.arg("-t").arg(lab.scratch("kea.json")).ok();
}

fn an_installer_is_armed_by_order_and_once(lab: &Lab) {
    let falls_through = || script(lab, &format!("mac={MAC}")).ends_with("exit 1");
    let server = lab.served("boot serve -o json").spawn();
    server.await_event("serving");
    lab.served("apply --yes").exits(1).says("cannot reach w1").says("node reinstall w1");
    assert!(falls_through());

    let order = lab.served("node reinstall w1 --yes").spawn();
    let says = |words: &str| {
        eventually(words, PATIENCE, || require(order.printed().contains(words), order.printed()))
    };
    says("Switch on w1");
    let script = script(lab, &format!("mac={MAC}"));
    let fetch = |before: &str| {
        curl(
            lab,
            script.split_once(before).and_then(|it| it.1.split_whitespace().next()).expect("a URL"),
        )
        .out()
    };
    assert_eq!([fetch("kernel "), fetch("--name initrd0 ")], ["a kernel", "an initrd"]);
    let from_elsewhere = format!("busybox wget -q -O - http://{BRIDGE}:8480/script?mac={MAC}");
    lab.exec("cp1", &from_elsewhere).ok().says("exit 1").never_says("/install/");
    assert!(!falls_through(), "its installer has not begun");
    lab.served("plan")
        .ok()
        .says("install the OS `own`")
        .says("with your installer")
        .says("This plan is partial");
    assert_eq!(fetch(" url="), "w1 at 198.51.100.201/255.255.255.0 for a@b.test");
    says("installing");
    assert!(falls_through());
    drop((order, server));
    let server = lab.served("boot serve -o json").spawn();
    server.await_event("serving");
    assert!(falls_through());
}
