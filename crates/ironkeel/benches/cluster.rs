//! Measures the product on a lab of three controllers and two workers. It needs root.
//!
//! `cargo bench --bench cluster -- [--runs N] [NAME…]`

mod common;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../tests/lab/checks/mirror.rs"]
mod mirror;

use std::time::Duration;

use common::harness::{self, API, Lab, PATIENCE, Run, eventually, require};
use common::{Benchmark, Options, Report, SHAPE, megabytes, watch};

const BENCHMARKS: &[(&str, Benchmark)] = &[
    ("idle", idle),
    ("diagnosis", diagnosis),
    ("failover", failover),
    ("upgrade", upgrade),
    ("backup", backup),
    ("plan", plan),
];

fn main() {
    common::run(BENCHMARKS);
}

fn cluster(options: &Options, shape: &str) -> Lab {
    let lab = options.hosts(shape);
    lab.install();
    lab
}

/// A healthy cluster with nothing to do.
fn idle(options: &Options, report: &mut Report) {
    let lab = cluster(options, SHAPE);
    for _ in 0..options.runs {
        let applied = lab.apply().ok();
        applied.says("Nothing to change.");
        report.add("apply with nothing to do (s)", applied.took.as_secs_f64());
    }
    for host in lab.names("") {
        for unit in ["ironkeel-node", "ironkeel-balancer"] {
            let status = format!("cat /proc/$(systemctl show -P MainPID {unit})/status");
            let size = megabytes(&lab.sh(host, &status).out(), "VmRSS:").expect("a resident size");
            report.add(&format!("{unit}'s RSS, on each node (MB)"), size);
        }
    }
}

/// `check` and `doctor` on a healthy cluster, and then with one controller that drops every packet.
fn diagnosis(options: &Options, report: &mut Report) {
    let lab = cluster(options, SHAPE);
    for (state, code) in [("healthy", 0), ("one node dead", 1)] {
        for command in std::iter::repeat_n(["check", "doctor"], options.runs).flatten() {
            report.add(
                &format!("{command}, {state} (s)"),
                lab.ironkeel(command).exits(code).took.as_secs_f64(),
            );
        }
        lab.control("cut cp3").ok();
    }
}

/// The longest that a client of the floating address goes without "ready" when its holder loses
/// power. The client gives up on a connection after 0.2 s, which bounds the resolution.
fn failover(options: &Options, report: &mut Report) {
    let lab = cluster(options, SHAPE);
    let ca = lab.fetch("cp1", "/etc/kubernetes/pki/ca.crt");
    let poll = format!(
        "while sleep 0.05; do curl -fs -o /dev/null --connect-timeout 0.2 --max-time 1 \
         --cacert {ca} {API}/readyz && date +%s.%N; done"
    );
    for _ in 0..options.runs {
        let holder = lab.vip_holder();
        let client = lab.on_network("sh -c").arg(&poll).spawn();
        let answers = || -> Vec<f64> { client.printed().lines().flat_map(str::parse).collect() };
        let await_answers = |more: usize| {
            let enough = answers().len() + more;
            eventually("the API answers", PATIENCE, || {
                require(answers().len() >= enough, "it does not")
            });
        };
        await_answers(3);
        lab.control(&format!("power {holder} off")).ok();
        // Enough to take in a second gap, should etcd have to elect a leader.
        await_answers(50);
        let gap = answers().windows(2).map(|pair| pair[1] - pair[0]).fold(0.0, f64::max);
        report.add("failover after power loss (s)", gap);
        drop(client);
        lab.control(&format!("power {holder} on")).ok();
        lab.await_health();
    }
}

/// Two minor upgrades under traffic: the first with a newer etcd, the second with a newer containerd.
fn upgrade(options: &Options, report: &mut Report) {
    for _ in 0..options.runs {
        let lab = cluster(options, &format!("{SHAPE} --kubernetes 1.32.3"));
        lab.start_web();
        for (version, key, project) in [
            ("1.33.4", "etcd: ", "etcd-io/etcd"),
            ("1.34.3", "containerd: ", "containerd/containerd"),
        ] {
            lab.set_line("  version: ", version);
            lab.set_line(key, &format!("{{version: {}}}", mirror::newest(&lab, project)));
            let traffic = lab.traffic_from("w2");
            let applied =
                lab.apply().arg("--allow-containerd-skip").within(Duration::from_secs(900)).ok();
            let tally = traffic.stop();
            eprintln!("{tally}");
            for (measure, value) in [
                ("time (s)", applied.took.as_secs_f64()),
                ("API requests", tally.requests as f64),
                ("API requests that failed", tally.failed.len() as f64),
                ("slowest API request (s)", tally.slowest),
                ("leadership transfers", tally.transfers as f64),
                ("API requests that failed in a transfer", tally.failed_in_transfer as f64),
                ("longest silence of the VIP (s)", tally.silence),
                ("Service requests that failed", tally.service_failed.len() as f64),
            ] {
                report.add(&format!("upgrade to {version}: {measure}"), value);
            }
        }
    }
}

/// A backup of a database of each size, and its restore onto the running cluster.
fn backup(options: &Options, report: &mut Report) {
    let lab = cluster(options, SHAPE);
    let desk =
        |words: &str| lab.ironkeel(words).in_dir(lab.scratch("")).within(Duration::from_secs(900));
    lab.runbook("Take a backup and check it", 0).ok();
    let recipient = Run::new("age-keygen").arg("-y").arg(lab.scratch("backup.key")).out();
    let mut filled = 0;
    for size in [50, 500] {
        // Random, so that nothing on the way can compress it.
        for key in std::mem::replace(&mut filled, size)..size {
            let random = Run::new("openssl").words("rand -base64 738000").out();
            lab.etcdctl("cp1", &format!("put /filler/{key} --command-timeout=60s"))
                .input(random)
                .ok();
        }
        for run in 0..options.runs {
            let file = format!("{size}-{run}.tar.age");
            for (name, words) in [
                ("backup", format!("backup create -r {recipient}")),
                ("restore", "restore --yes -i backup.key".to_owned()),
            ] {
                let (ran, operator, agent) = watch(desk(&words).arg(&file));
                report.add(&format!("{name} of {size} MB (s)"), ran.took.as_secs_f64());
                report.add(&format!("{name} of {size} MB: operator's peak RSS (MB)"), operator);
                report
                    .add(&format!("{name} of {size} MB: largest peak RSS of an agent (MB)"), agent);
            }
            let bytes = lab.scratch(&file).metadata().expect("the archive").len();
            report.add(&format!("archive of {size} MB (MB)"), bytes as f64 / 1e6);
            lab.etcdctl("cp3", &format!("get --keys-only /filler/{}", size - 1))
                .ok()
                .says("/filler/");
        }
    }
}

/// `plan` of an install on more and more hosts, which have the agent already.
fn plan(options: &Options, report: &mut Report) {
    let lab = options.hosts("--controllers 3 --workers 47");
    lab.ironkeel("plan").ok();
    for hosts in [50, 25, 10, 5] {
        (hosts - 2..=47).for_each(|worker| lab.remove_node(&format!("w{worker}")));
        let measure = format!("plan of {hosts} hosts (s)");
        for _ in 0..options.runs {
            report.add(&measure, lab.ironkeel("plan").ok().took.as_secs_f64());
        }
        let each = report.median(&measure) * 1000.0 / f64::from(hosts);
        report.add(&format!("plan of {hosts} hosts, for each (ms)"), each);
    }
}
