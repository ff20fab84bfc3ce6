//! Ironkeel, kubeadm and the floor in turn, on the same blank hosts. It needs root.
//!
//! `cargo bench --bench race -- [--runs N] [install] [upgrade]`

#[path = "../common/mod.rs"]
mod common;
mod floor;
mod hosts;
mod images;
mod kubeadm;
mod proof;

use std::time::{Duration, Instant};

use common::harness::{self, Lab};
use common::{Options, Report, SHAPE};
use floor::Floor;

const OLD: &str = "1.33.4";
const NEW: &str = "1.34.3";

fn main() {
    common::run(&[("install", install), ("upgrade", upgrade)]);
}

fn install(options: &Options, report: &mut Report) {
    let lab = options.hosts(&format!("{SHAPE} --kubernetes {NEW}"));
    let (kubeadm, mut floor) = (kubeadm::prepare(&lab, &[NEW]), None);
    for _ in 0..options.runs {
        proof::time(&lab, report, "kubeadm", || kubeadm.install().expect("a cluster"));
        kubeadm.stop_balancer().expect("a balancer");
        let apply = || eprintln!("{}", lab.apply().arg("--timings").ok().stderr);
        proof::time(&lab, report, "Ironkeel", apply);
        let floor = floor.get_or_insert_with(|| Floor::copy(&lab));
        proof::time(&lab, report, "the floor", || floor.install(&lab));
    }
    for measure in ["install", "first page"] {
        ["kubeadm", "the floor"].into_iter().for_each(|rival| compare(report, measure, rival));
    }
}

fn upgrade(options: &Options, report: &mut Report) {
    let lab = options.hosts(&format!("{SHAPE} --kubernetes {OLD}"));
    let kubeadm = kubeadm::prepare(&lab, &[OLD, NEW]);
    let mut measure = |name: &str, balancer: &str, upgrade: &dyn Fn()| {
        lab.start_web();
        let traffic = lab.traffic_through("w2", balancer.parse().expect("an address"));
        let started = Instant::now();
        upgrade();
        let (took, tally) = (started.elapsed(), traffic.stop());
        eprintln!("{tally}");
        assert_upgraded(&lab);
        for (measure, value) in [
            ("(s)", took.as_secs_f64()),
            ("API requests", tally.requests as f64),
            ("API requests that failed", (tally.failed.len() + tally.failed_in_transfer) as f64),
            ("Service requests that failed", tally.service_failed.len() as f64),
        ] {
            report.add(&format!("upgrade: {name} {measure}"), value);
        }
    };
    for _ in 0..options.runs {
        hosts::wipe(&lab);
        kubeadm.install().expect("a cluster");
        measure("kubeadm", &format!("{}:6443", harness::VIP), &|| {
            kubeadm::upgrade(&kubeadm, &lab, NEW)
        });
        kubeadm.stop_balancer().expect("a balancer");
        hosts::wipe(&lab);
        lab.set_line("  version: ", OLD);
        lab.install();
        lab.set_line("  version: ", NEW);
        let apply = || lab.apply().arg("--timings").within(Duration::from_secs(900)).ok();
        measure("Ironkeel", "127.0.0.1:6444", &|| eprintln!("{}", apply().stderr));
    }
    compare(report, "upgrade", "kubeadm");
}

fn compare(report: &mut Report, measure: &str, rival: &str) {
    let [ours, theirs] =
        ["Ironkeel", rival].map(|it| report.median(&format!("{measure}: {it} (s)")));
    report.add(&format!("{measure}: Ironkeel over {rival}"), ours / theirs);
}

fn assert_upgraded(lab: &Lab) {
    assert_eq!(lab.ready_nodes(), lab.names(""));
    for node in harness::items(&lab.get("nodes")["items"]) {
        assert!(
            harness::text(&node["status"]["nodeInfo"]["kubeletVersion"]).contains(NEW),
            "{node}"
        );
    }
    for host in lab.names("cp") {
        let server = format!("--server=https://{}:6443", lab.address(host));
        lab.kubectl("get --raw /version").arg(server).ok().says(NEW);
    }
}
