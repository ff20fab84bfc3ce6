//! An operator in a network of its own, with one link to the lab's that is counted, and may be slow.

use std::time::Duration;

use crate::harness::{Lab, Network, PATIENCE, Run, Running, eventually, require};

/// 50 Mbit/s, 15 ms each way, and a queue of about twice what is in flight.
const SHAPING: &str = "--band 6250000 --delay 15 --chanbufsize 400000";

pub struct Uplink<'a> {
    lab: &'a Lab,
    network: Network,
    /// In place of the lab's folder.
    pub mirror: Option<String>,
    _processes: Vec<Running>,
}

impl<'a> Uplink<'a> {
    pub fn new(lab: &'a Lab, is_slow: bool) -> Self {
        // From the lab's network, so that no moment is spent in this machine's.
        let holder = lab.network().command("unshare --net sleep infinity").spawn();
        let id = holder.id();
        eventually("the operator has a network", PATIENCE, || {
            let name = std::fs::read_to_string(format!("/proc/{id}/comm")).unwrap_or_default();
            require(name == "sleep\n", name)
        });
        let (network, mut processes) = (Network(format!("/proc/{id}/ns/net").into()), vec![holder]);
        if is_slow {
            lab.network().command("ip tuntap add dev uplink mode tap").ok();
            network.command("ip tuntap add dev eth0 mode tap").ok();
            // Through `dpipe`, packets would be damaged. Both programs end with their input.
            let hub = lab.scratch("hub");
            let start = |network: &Network, script: &str| {
                network.command("sh -c").arg(format!("sleep infinity | {script}")).arg(&hub).spawn()
            };
            processes.push(start(&lab.network(), r#"vde_switch --hub --tap uplink --sock "$0""#));
            eventually("the hub listens", PATIENCE, || {
                require(hub.join("ctl").exists(), "no socket")
            });
            processes.push(start(&network, &format!(r#"wirefilter {SHAPING} -v "$0:tap://eth0""#)));
        } else {
            lab.network()
                .command(&format!("ip link add uplink type veth peer name eth0 netns {id}"))
                .ok();
        }
        lab.network().command("ip link set uplink master ironkeel-lab up").ok();
        for words in ["link set lo up", "link set eth0 up", "address add 198.51.100.2/24 dev eth0"]
        {
            network.command("ip").words(words).ok();
        }
        let sshd = format!("exec 3<>/dev/tcp/{}/22", lab.address("cp1"));
        eventually("the uplink carries", PATIENCE, || {
            network.command("bash -c").arg(&sshd).attempt()
        });
        Self { lab, network, mirror: None, _processes: processes }
    }

    /// The product, with a copy of the lab's file whose SSH goes over this link.
    pub fn ironkeel(&self, words: &str) -> Run {
        let (lab, folder) = (self.lab, self.lab.dir());
        let config =
            std::fs::read_to_string(folder.join("ssh_config")).expect("the lab's SSH config");
        let direct =
            String::from_iter(config.split_inclusive('\n').filter(|it| !it.contains("  Proxy")));
        let mut file = lab.file().replace("ssh_config", "uplink_ssh_config");
        if let Some(url) = &self.mirror {
            file = file.replace(&lab.line(crate::mirror::KEY), url);
        }
        for (name, text) in [("uplink_ssh_config", direct), ("uplink.yaml", file)] {
            std::fs::write(folder.join(name), text).expect("room");
        }
        let product = self.network.command("").arg(&lab.product).bare_env();
        let product = product
            .env("HOME", lab.scratch("home"))
            .env("IRONKEEL_CONFIG", folder.join("uplink.yaml"));
        product.words(words).within(Duration::from_secs(900))
    }

    /// What has been sent and received, in MB with all headers.
    pub fn megabytes(&self) -> [f64; 2] {
        let links = self.network.command("ip -json -stats link show eth0").ok().json();
        ["tx", "rx"].map(|way| links[0]["stats64"][way]["bytes"].as_f64().expect("a count") / 1e6)
    }
}
