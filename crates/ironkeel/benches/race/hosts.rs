//! Work on all hosts at once, over SSH as an operator would.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::harness::{Lab, Network, PATIENCE, Run};

pub fn each(hosts: &[&str], work: impl Fn(&str) + Sync) {
    std::thread::scope(|scope| hosts.iter().for_each(|host| drop(scope.spawn(|| work(host)))));
}

/// Also lets the disk come to rest, so that no run pays for the one before.
pub fn wipe(lab: &Lab) {
    each(&lab.names(""), |host| drop(lab.control("wipe").arg(host).ok()));
    Run::new("sync").ok();
    std::thread::sleep(Duration::from_secs(2));
}

pub fn ssh(lab: &Lab, host: &str, script: &str) -> Run {
    let run = Run::new("ssh").arg("-F").arg(lab.dir().join("ssh_config"));
    run.arg(host).arg(format!("set -e; {script}")).within(Duration::from_secs(600))
}

/// Unpacks a plain tar archive into `/`, with no checksum, and then runs `script`.
pub fn deliver(lab: &Lab, host: &str, archive: &Path, script: &str) {
    let script = format!("tar -xf - -C / -b 512 --numeric-owner --no-overwrite-dir; {script}");
    ssh(lab, host, &script).input_from(archive).ok();
}

/// Waits for API servers without starting a process, which would take from what is measured.
pub struct Lookout(Network);

impl Lookout {
    pub fn new(lab: &Lab) -> Self {
        Self(lab.network_of("w2"))
    }

    pub fn await_api(&self, address: &str) {
        let wait = async {
            let client =
                reqwest::Client::builder().no_proxy().tls_danger_accept_invalid_certs(true);
            let client = client.timeout(Duration::from_secs(2)).build().expect("a client");
            let (url, started) = (format!("https://{address}:6443/readyz"), Instant::now());
            while !client.get(&url).send().await.is_ok_and(|it| it.status().is_success()) {
                assert!(started.elapsed() < PATIENCE, "{url} is never ready");
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        self.0.block_on(wait);
    }
}
