//! Clusters on virtual machines, whose emulated processors take many times longer.

use std::time::Duration;

use super::{Lab, Ran, Run, eventually, require};

pub const SLOW: Duration = Duration::from_secs(1500);

/// Ironkeel's deadlines are made for real processors. This runs a command again for as long as it
/// fails by missing one, and for no other failure.
pub fn patiently(command: impl Fn() -> Run) -> Ran {
    let late = ["gave up waiting", "no answer in time", "did not finish in", "health is unknown"];
    eventually("the emulated machines answer in time", SLOW, || {
        let ran = command().within(SLOW).run();
        // The progress before the error names waits that have passed.
        let all = ran.to_string();
        let error = all.split_once("\nerror: ").map_or(all.as_str(), |(_, error)| error);
        assert!(ran.code == Some(0) || late.iter().any(|it| error.contains(it)), "{ran}");
        if ran.code != Some(0) {
            eprintln!("    late: {ran}");
        }
        require(ran.code == Some(0), &ran).map(|()| ran)
    })
}

impl Lab {
    /// With upstream's deadlines, an emulated controller loses its leases while it starts, and each
    /// restart makes it slower still.
    pub fn bear_with_emulation(&self) {
        let leases = "{extraArgs: {leader-elect-lease-duration: 10m, leader-elect-renew-deadline: 9m, leader-elect-retry-period: 20s}}";
        let checks = "{extraArgs: {etcd-healthcheck-timeout: 30s, etcd-readycheck-timeout: 30s}}";
        let patience = format!(
            "  apiServer: {checks}\n  controllerManager: {leases}\n  scheduler: {leases}\n"
        );
        self.edit("  kubeProxy:\n", &format!("{patience}  kubeProxy:\n"));
    }

    pub fn install_on_emulated_machines(&self) {
        self.bear_with_emulation();
        patiently(|| self.apply());
        self.fetch_kubeconfig();
    }
}
