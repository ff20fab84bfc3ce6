//! Measures what crosses the operator's uplink, and a round in a large cluster. It needs root.
//!
//! `cargo bench --bench distance -- [--runs N] [NAME…]`

#[path = "../common/mod.rs"]
mod common;
#[allow(dead_code, reason = "the tests use more of it")]
#[path = "../../tests/lab/checks/mirror.rs"]
mod mirror;
mod uplink;

use serde_json::json;

use common::harness::{self, Lab};
use common::{Options, Report, SHAPE, create_all, watch};
use uplink::Uplink;

fn main() {
    common::run(&[
        ("small", |options, report| bytes(options, report, 2)),
        ("large", |options, report| bytes(options, report, 25)),
        ("slow", slow),
        ("nodes", nodes),
    ]);
}

/// An operator with nothing in its cache. With `has_mirror` the nodes reach one, and else the artifacts are in its folder.
fn operator(lab: &Lab, has_mirror: bool, is_slow: bool) -> Uplink<'_> {
    lab.forget_parcels();
    let mut uplink = Uplink::new(lab, is_slow);
    if has_mirror {
        mirror::vouch_for(lab, &mirror::folder(lab));
        uplink.mirror = Some(mirror::Server::beside_hosts(lab, mirror::folder(lab)).url);
    }
    uplink
}

/// An install on blank hosts, and then one more worker.
fn bytes(options: &Options, report: &mut Report, workers: usize) {
    for has_mirror in std::iter::repeat_n([false, true], options.runs).flatten() {
        let lab = options.hosts(&format!("--controllers 3 --workers {workers} --spare 1"));
        let uplink = operator(&lab, has_mirror, false);
        let from = if has_mirror { "a mirror" } else { "a directory" };
        let mut measure = |what: &str| {
            let before = uplink.megabytes();
            let (applied, peak, _) = watch(uplink.ironkeel("apply --yes"));
            let [sent, received] = [0, 1].map(|way| uplink.megabytes()[way] - before[way]);
            for (measure, value) in [
                ("sent (MB)", sent),
                ("received (MB)", received),
                ("time (s)", applied.took.as_secs_f64()),
                ("operator's peak RSS (MB)", peak),
            ] {
                report.add(&format!("3+{workers} from {from}, {what}: {measure}"), value);
            }
        };
        measure("install");
        lab.set_node("spare1", "roles: [worker]");
        measure("a new worker");
        lab.fetch_kubeconfig();
        assert_eq!(lab.ready_nodes().len(), workers + 4);
    }
}

/// 3+2 from a mirror, with and without a limit on the uplink.
fn slow(options: &Options, report: &mut Report) {
    for is_slow in std::iter::repeat_n([false, true], options.runs).flatten() {
        let lab = options.hosts(SHAPE);
        let uplink = operator(&lab, true, is_slow);
        let link = if is_slow { "50 Mbit/s and 30 ms" } else { "no limit" };
        let installed = uplink.ironkeel("apply --yes --timings").ok();
        eprintln!("{}", installed.stderr);
        report.add(&format!("{link}: install (s)"), installed.took.as_secs_f64());
        report.add(&format!("{link}: install's requests"), requests(&lab).len() as f64);
        // The cluster's own start would be in the figures.
        std::thread::sleep(std::time::Duration::from_secs(15));
        for command in std::iter::repeat_n(["apply --yes", "status"], 3).flatten() {
            let took = uplink.ironkeel(command).ok().took;
            report.add(&format!("{link}: idle `{command}` (s)"), took.as_secs_f64());
            report
                .add(&format!("{link}: idle `{command}`'s requests"), requests(&lab).len() as f64);
        }
    }
}

/// Each request in the log of the last run, with its seconds.
fn requests(lab: &Lab) -> Vec<(String, f64)> {
    let request = |line: &str| {
        let (name, millis) =
            line.split_once(": request ")?.1.strip_suffix(" ms")?.rsplit_once(" took ")?;
        Some((name.to_owned(), millis.parse::<f64>().ok()? / 1000.0))
    };
    lab.last_run_log().lines().filter_map(request).collect()
}

/// One controller whose API holds copies of its own Node, with 30 images each.
fn nodes(options: &Options, report: &mut Report) {
    let lab = options.hosts("--controllers 1 --workers 0");
    lab.install();
    // They would find each copy dead, and have no pod CIDR for it.
    let controllers = "'*,-node-lifecycle-controller,-node-ipam-controller,-ttl-controller'";
    lab.edit(
        "kubernetes:\n",
        &format!(
            "kubernetes:\n  controllerManager: {{extraArgs: {{controllers: {controllers}}}}}\n"
        ),
    );
    lab.apply().ok();
    let mut status = lab.get("node cp1")["status"].clone();
    let image = |it: usize| {
        let names = [format!("@sha256:{it:064}"), ":1.2.3".to_owned()];
        json!({"names": names.map(|end| format!("registry.test/team/application-{it}{end}")), "sizeBytes": 1 << 26})
    };
    (status["images"], status["addresses"]) = ((0..30).map(image).collect(), json!([]));
    let (mut made, mut level) = (1, 0);
    for count in [500, 5000] {
        let node = |it: usize| {
            let labels = json!({"kubernetes.io/hostname": format!("node-{it}"), "kubernetes.io/os": "linux"});
            json!({"metadata": {"name": format!("node-{it}"), "labels": labels}, "status": status})
        };
        create_all(&lab, "nodes", (std::mem::replace(&mut made, count)..count).map(node));
        std::thread::sleep(std::time::Duration::from_secs(20));
        for _ in 0..options.runs {
            let (idle, _, peak) = watch(lab.apply());
            idle.says("Nothing to change.");
            report.add(&format!("{count} Nodes: idle `apply` (s)"), idle.took.as_secs_f64());
            report.add(&format!("{count} Nodes: idle `apply`, agent's peak RSS (MB)"), peak);

            // A new label makes a run of several rounds.
            level += 1;
            lab.set_node(
                "cp1",
                &format!("roles: [controller, worker], labels: {{level: '{level}'}}"),
            );
            let (_, _, peak) = watch(lab.apply());
            report.add(&format!("{count} Nodes: several rounds, agent's peak RSS (MB)"), peak);
            let mut all = requests(&lab);
            all.retain(|(name, _)| name.starts_with("Observe"));
            let rounds = all.split_inclusive(|(name, _)| name == "ObserveApi");
            for (round, which) in
                rounds.zip(["the first"].into_iter().chain(std::iter::repeat("a later")))
            {
                let seconds = round.iter().map(|(_, seconds)| seconds).sum();
                report.add(&format!("{count} Nodes: {which} round's observation (s)"), seconds);
            }
        }
    }
}
