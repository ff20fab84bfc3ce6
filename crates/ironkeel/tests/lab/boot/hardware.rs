//! Blank machines of other shapes: a bond with a VLAN, a 4K NVMe disk, and the only controller.

use std::fs::{self, File};
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use super::{LONG, a_pod_answers, of_machine, ssh};
use crate::harness::{BRIDGE, Browser, Lab, PATIENCE, Served, emulated, eventually, require};

const TAG: [u8; 4] = [0x81, 0, 0, 40];
/// A frame's two addresses come before its tag.
const ADDRESSES: usize = 12;
const PORTS: [&str; 2] = ["02:00:5e:00:53:02", "02:00:5e:00:53:03"];

/// A switch with two trunk ports, whose VLAN 40 is the lab's network. It drops what has no tag.
#[derive(Default)]
struct Switch {
    tagged: [AtomicUsize; 2],
    is_off: AtomicBool,
}

impl Switch {
    /// QEMU's arguments for its two ports, and for its way to the lab's bridge.
    fn wiring(lab: &Lab) -> String {
        let socket = |name: &str| {
            let path = |side| lab.scratch(&format!("{name}.{side}")).display().to_string();
            let (local, remote) = (path("qemu"), path("switch"));
            format!(
                "-netdev\ndgram,id={name},local.type=unix,local.path={local},remote.type=unix,remote.path={remote}\n"
            )
        };
        let port = |(index, mac)| {
            socket(&format!("port{index}"))
                + &format!("-device\ne1000e,netdev=port{index},mac={mac},romfile=\n")
        };
        lab.on_network("ip tuntap add mode tap dev uplink").ok();
        lab.on_network("ip link set master ironkeel-lab up dev uplink").ok();
        String::from_iter(PORTS.iter().enumerate().map(port))
            + &socket("up")
            + "-netdev\ntap,id=tap,ifname=uplink,script=no,downscript=no\n\
               -netdev\nhubport,id=hub0,hubid=0,netdev=up\n-netdev\nhubport,id=hub1,hubid=0,netdev=tap\n"
    }

    fn relay(&self, lab: &Lab, name: &str, carry: impl Fn(&[u8]) -> Vec<(&'static str, Vec<u8>)>) {
        let socket = UnixDatagram::bind(lab.scratch(&format!("{name}.switch"))).expect("a socket");
        socket.set_read_timeout(Some(Duration::from_millis(200))).expect("a socket");
        socket.set_write_timeout(Some(Duration::from_millis(20))).expect("a socket");
        let mut frame = vec![0; 65536];
        while !self.is_off.load(Relaxed) {
            let Ok(length @ 16..) = socket.recv(&mut frame) else { continue };
            for (to, frame) in carry(&frame[..length]) {
                let _ = socket.send_to(&frame, lab.scratch(&format!("{to}.qemu")));
            }
        }
    }

    fn run(&self, lab: &Lab, work: impl FnOnce()) {
        let last_port = &AtomicUsize::new(0);
        std::thread::scope(|scope| {
            for (index, name) in ["port0", "port1"].into_iter().enumerate() {
                let untag = move |frame: &[u8]| {
                    let rest = frame[ADDRESSES..].strip_prefix(&TAG)?;
                    self.tagged[index].fetch_add(1, Relaxed);
                    last_port.store(index, Relaxed);
                    Some(("up", [&frame[..ADDRESSES], rest].concat()))
                };
                scope.spawn(move || self.relay(lab, name, |frame| Vec::from_iter(untag(frame))));
            }
            scope.spawn(|| {
                self.relay(lab, "up", |frame| {
                    let port = ["port0", "port1"][last_port.load(Relaxed)];
                    vec![(port, [&frame[..ADDRESSES], &TAG, &frame[ADDRESSES..]].concat())]
                })
            });
            let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
            self.is_off.store(true, Relaxed);
            ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        });
    }
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn on_a_bond_with_a_vlan_and_a_4k_nvme_disk() {
    let (lab, switch) = (Lab::hosts("--controllers 1 --workers 0 --pxe 1"), Switch::default());
    let nvme = of_machine(&lab, "nvme.raw");
    File::create(&nvme).and_then(|it| it.set_len(24 << 30)).unwrap();
    let disk = format!(
        "-drive\nif=none,id=nvme,format=raw,cache=unsafe,file={}\n-device\n\
         nvme,drive=nvme,serial=fast,logical_block_size=4096,physical_block_size=4096,bootindex=3\n",
        nvme.display()
    );
    fs::write(of_machine(&lab, "qemu-arguments"), Switch::wiring(&lab) + &disk).unwrap();
    let [first, second] = PORTS;
    lab.edit(
        "mac: \"02:00:c6:33:64:c9\", disk: {serial: pxe1-os}",
        &format!(
            "bootAddress: 198.51.100.211, mac: ['02:00:c6:33:64:c9', '{first}', '{second}'], disk: {{serial: fast}}, \
             link: {{mac: ['{first}', '{second}'], bond: active-backup, vlan: 40}}"
        ),
    );
    switch.run(&lab, || {
        lab.served("apply --yes").within(LONG).ok();
        a_pod_answers(&lab);
        let root = "lsblk -dnro TRAN,LOG-SEC /dev/$(lsblk -no PKNAME $(findmnt -no SOURCE /)); findmnt -no FSTYPE /boot/efi";
        assert_eq!(ssh(&lab, root).out(), "nvme 4096\nvfat");
        // The port that it booted from has neither an address nor a route.
        let routes = ssh(&lab, "ip -o route | grep 198.51.100").out();
        assert!(routes.lines().all(|route| route.contains("dev vlan40")), "{routes}");

        let active = ssh(&lab, "cat /sys/class/net/bond0/bonding/active_slave").out();
        let spare = &switch.tagged[usize::from(active == "lan0")];
        let before = spare.load(Relaxed);
        ssh(&lab, &format!("ip link set {active} down")).run();
        eventually("it answers on its other port", PATIENCE, || ssh(&lab, "true").attempt());
        assert!(spare.load(Relaxed) > before);
    });
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn the_only_controller_from_nothing_through_the_web_page() {
    let lab = Lab::hosts("--controllers 1 --workers 0 --pxe 1");
    lab.control("power cp1 off").ok();
    lab.bear_with_emulation();
    let own = lab.file();
    fs::remove_file(lab.cluster_file()).unwrap();
    let page = Served::by(lab.served("ui").within(2 * LONG));
    lab.network().run(|| {
        let browser = Browser::start();
        browser.open(&page.url);
        // The lab's mirror, and the patience for an emulated processor. All else goes into fields.
        browser.enter("YAML", &format!("{}\n", own.split("\napi: ").next().unwrap()));
        browser.enter("SSH user", "admin");
        browser.enter("SSH config file", "ssh_config");
        browser.press("Next");
        browser.press("Paste or import");
        browser.enter("Machines", &format!("name,address\npxe1,{}", lab.address("pxe1")));
        browser.press("Add them");
        browser.await_text("#yaml", "name: pxe1");
        browser.press("OS");
        browser.append("System", "Debian");
        browser.enter("Interface of this machine", "ironkeel-lab");
        browser.append("DHCP", "Ironkeel");
        browser.enter("Public key files", "state/id_ed25519.pub");
        browser.enter("Gateway", BRIDGE);
        browser.enter("DNS servers", BRIDGE);
        browser.enter("MAC addresses", "02:00:c6:33:64:c9");
        browser.enter("Disk serial", "pxe1-os");
        browser.press("Review");
        browser.await_text(".verdict", "1 control plane node");
        browser.press("Save, check and plan");
        browser.await_text("main", "install the OS");
        browser.press("Confirm");
        browser.await_text("#progress", "Switch on pxe1");
        lab.control("power pxe1 on").ok();
        let end = eventually("the run ends", LONG, || {
            let state = browser.text(".title .badge");
            require(["Done", "Failed"].contains(&&*state), browser.text("main")).map(|()| state)
        });
        assert_eq!(end, "Done", "{}", browser.text("main"));
    });
    emulated::patiently(|| lab.ironkeel("verify"));
}
