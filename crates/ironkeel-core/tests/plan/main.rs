//! What the planner refuses, warns of and forecasts, and the order in which it works.

mod diagnosis;
#[allow(dead_code, reason = "the simulator uses the rest")]
#[path = "../sim/model/mod.rs"]
mod model;
mod network;
mod patches;
mod recovery;
mod state;
mod workloads;

use ironkeel_core::base::version::v;
use ironkeel_core::finding::Finding;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::World;
use ironkeel_core::observed::kube::DeprecatedApi;
use ironkeel_core::observed::pods::EvictablePod;
use ironkeel_core::plan::Options;

use model::faults::Fault;
use model::file::File;
use model::observe::Fleet;
use model::operator::Outcome;
use model::{Sim, api};

const HA: &[&str] = &["cp1", "cp2", "cp3", "w1"];

fn cluster(names: &[&str]) -> Sim {
    Sim::installed(File::of(names))
}

fn observed(sim: &mut Sim) -> World {
    let mut fleet = Fleet::connect(sim);
    fleet.observe(sim);
    fleet.world
}

fn edit(sim: &mut Sim, change: impl FnOnce(&mut File)) {
    assert_eq!(sim.edit(change), Ok(()));
}

fn set(sim: &mut Sim, key: &str, value: &str) {
    edit(sim, |file| file.set(key, value));
}

fn pruning() -> Options {
    let mut options = Options::new();
    options.prune = true;
    options
}

fn said(findings: &[Finding]) -> Vec<String> {
    findings.iter().map(|finding| format!("{}: {}", finding.id, finding.message)).collect()
}

fn refusals(sim: &mut Sim, options: Options) -> Vec<Finding> {
    let plan = sim.plan(&options);
    assert_eq!(plan.steps, []);
    plan.refusals
}

fn apply(sim: &mut Sim, options: Options) -> Outcome {
    let outcome = sim.run(options, &[]);
    assert_eq!(sim.checker.violations, []);
    outcome
}

fn converge(sim: &mut Sim, options: Options) {
    let outcome = apply(sim, options);
    sim.check_converged();
    assert_eq!(sim.checker.violations, [], "{outcome:#?}");
}

#[test]
fn a_skipped_minor_is_refused_with_the_path() {
    let mut sim = cluster(HA);
    set(&mut sim, "kubernetes.version", "1.35.1");
    let refused = refusals(&mut sim, Options::new());
    assert_eq!(
        said(&refused),
        ["skipped-minor: cp1 runs Kubernetes 1.32.3, and 1.35.1 skips a minor"]
    );
    assert_eq!(refused[0].fix.as_deref(), Some("apply each in turn: 1.33, 1.34, then 1.35.1"));
}

#[test]
fn no_diff_shows_a_secret_flag_as_it_comes_changes_or_goes() {
    let (mut sim, args) = (cluster(&["cp1", "w1"]), "kubernetes.apiServer.extraArgs");
    for (flags, shown) in [
        (serde_json::json!({"client-secret": "hunter 1"}), "--client-secret=REDACTED"),
        (serde_json::json!({"client-secret": "hunter 2"}), "a secret changes"),
        (serde_json::json!({}), "--client-secret=REDACTED"),
    ] {
        edit(&mut sim, |file| file.set(args, flags));
        let steps = sim.plan(&Options::new()).steps;
        let diffs = String::from_iter(steps.into_iter().flat_map(|step| step.diffs));
        assert!(diffs.contains(shown) && !diffs.contains("hunter"), "{diffs}");
        converge(&mut sim, Options::new());
    }
}

#[test]
fn a_patch_release_steps_down_and_a_minor_does_not() {
    let mut sim = cluster(HA);
    set(&mut sim, "kubernetes.version", "1.33.4");
    converge(&mut sim, Options::new());
    set(&mut sim, "kubernetes.version", "1.33.1");
    converge(&mut sim, Options::new());
    set(&mut sim, "kubernetes.version", "1.32.3");
    assert_eq!(
        said(&refusals(&mut sim, Options::new())),
        ["downgrade: w1 runs kubernetes 1.33.1, and 1.32.3 would be a downgrade"]
    );
}

#[test]
fn skipping_a_containerd_minor_takes_its_override() {
    let mut sim = cluster(&["cp1"]);
    set(&mut sim, "containerd.version", "2.3.4");
    assert_eq!(
        said(&refusals(&mut sim, Options::new())),
        ["skipped-containerd: cp1 runs containerd 2.1.9, and 2.3.4 skips a minor"]
    );
    let mut options = Options::new();
    options.allow.containerd_skip = true;
    converge(&mut sim, options);
}

#[test]
fn etcd_goes_through_its_gateway_patch() {
    let mut file = File::of(&["cp1"]);
    file.set("etcd.version", "3.5.21");
    let mut sim = Sim::installed(file);
    set(&mut sim, "etcd.version", "3.6.14");
    let refused = refusals(&mut sim, Options::new());
    assert_eq!(said(&refused), ["skipped-minor: etcd cannot go straight from 3.5.21 to 3.6.14"]);
    assert_eq!(
        refused[0].fix.as_deref(),
        Some("apply `etcd.version: 3.5.32` or a later patch of it first")
    );
}

#[test]
fn a_dead_worker_blocks_only_the_upgrade_that_breaks_its_skew() {
    let mut sim = cluster(&["cp1", "w1"]);
    sim.suffer(Fault::PowerOff("w1"));
    for version in ["1.33.4", "1.34.3", "1.35.1"] {
        set(&mut sim, "kubernetes.version", version);
        assert_eq!(
            said(apply(&mut sim, Options::new()).findings()),
            ["unreachable: cannot reach w1"]
        );
        assert_eq!(sim.hosts["cp1"].installed(Unit::Kubelet), version.parse().ok());
    }
    set(&mut sim, "kubernetes.version", "1.36.0");
    assert_eq!(
        said(&refusals(&mut sim, Options::new())),
        ["version-skew: the kubelet of w1 is at 1.32.3, more than 3 minors behind 1.36.0"]
    );
}

#[test]
fn fixed_settings_are_refused() {
    let mut sim = cluster(&["cp1"]);
    set(&mut sim, "network.podSubnet", "10.32.0.0/16");
    set(&mut sim, "network.dnsDomain", "other.test");
    assert_eq!(
        said(&refusals(&mut sim, Options::new())),
        [
            "fixed-setting: `network.podSubnet` cannot change from 10.244.0.0/16 to 10.32.0.0/16 on a running cluster",
            "fixed-setting: `network.dnsDomain` cannot change from cluster.local to other.test on a running cluster",
        ]
    );
}

#[test]
fn removing_a_live_member_beside_a_dead_one_is_refused() {
    let mut sim = cluster(HA);
    sim.suffer(Fault::PowerOff("cp3"));
    sim.rest();
    edit(&mut sim, |file| file.remove("cp2"));
    assert_eq!(
        said(&refusals(&mut sim, pruning())),
        [
            "would-lose-quorum: removing cp2 would leave 1 of 2 nodes with the role controller answering, which is no majority",
            "would-lose-quorum: removing cp2 would leave 1 of 2 nodes with the role etcd answering, which is no majority",
        ]
    );
}

#[test]
fn the_only_controller_follows_its_address_and_can_then_be_joined() {
    let mut sim = cluster(&["cp1", "w1"]);
    let member = sim.etcd.members[0].id;
    edit(&mut sim, |file| file.node("cp1")["address"] = "203.0.113.111".into());
    converge(&mut sim, Options::new());
    let seats = Vec::from_iter(sim.etcd.members.iter().map(|it| (it.id, it.peer_url.as_str())));
    assert_eq!(seats, [(member, "https://203.0.113.111:2380")]);
    edit(&mut sim, |file| {
        *file = File::of(&["cp1", "cp2", "w1"]);
        file.node("cp1")["address"] = "203.0.113.111".into();
    });
    converge(&mut sim, Options::new());
}

#[test]
fn the_only_controller_of_the_file_cannot_be_replaced() {
    let mut sim = cluster(&["cp1", "cp2", "cp3"]);
    edit(&mut sim, |file| *file = File::of(&["cp2"]));
    let options = sim.replacing("cp2");
    assert_eq!(
        said(&refusals(&mut sim, options)),
        [
            "would-lose-cluster: removing cp2 would leave no control plane node in the file that belongs to the cluster"
        ]
    );
}

#[test]
fn a_host_of_another_cluster_is_refused() {
    let mut sim = cluster(&["cp1"]);
    edit(&mut sim, |file| file.add("w1"));
    sim.give_away("w1");
    assert_eq!(
        said(&refusals(&mut sim, Options::new())),
        ["foreign-host: w1 belongs to another cluster, staging (theirs)"]
    );
}

#[test]
fn bare_pods_and_empty_dirs_each_take_an_override() {
    let mut sim = cluster(&["cp1", "w1"]);
    sim.api.pods.push(EvictablePod { bare: true, ..api::pod("lab", "shell", "w1") });
    sim.api.pods.push(EvictablePod { has_empty_dir: true, ..api::pod("lab", "cache", "w1") });
    set(&mut sim, "kubernetes.version", "1.32.4");
    let bare = "bare-pods: draining w1 would delete pods that nothing will make again: lab/shell";
    let empty_dir = "empty-dir: draining w1 would delete the emptyDir data of: lab/cache";
    let mut options = Options::new();
    assert_eq!(said(&refusals(&mut sim, options.clone())), [bare, empty_dir]);
    options.allow.bare_pods = true;
    assert_eq!(said(&refusals(&mut sim, options.clone())), [empty_dir]);
    options.allow.empty_dir_loss = true;
    converge(&mut sim, options);
}

#[test]
fn a_blocking_budget_is_named_and_leaves_no_cordon() {
    let mut sim = cluster(&["cp1", "w1"]);
    sim.api.pods.push(EvictablePod {
        immovable_by: Some("keep".to_owned()),
        ..api::pod("shop", "db-0", "w1")
    });
    set(&mut sim, "kubernetes.version", "1.32.4");
    assert_eq!(
        said(&sim.plan(&Options::new()).findings),
        [
            "blocking-budget: the PDB keep allows no eviction of shop/db-0, so the drain of w1 will not finish"
        ]
    );
    let outcome = apply(&mut sim, Options::new());
    assert!(
        matches!(&outcome, Outcome::Stopped(why) if why[0].message.starts_with("gave up waiting for the drain on w1")),
        "{outcome:#?}"
    );
    assert_eq!(sim.api.nodes["w1"].cordon, None);
    assert_eq!(sim.hosts["w1"].installed(Unit::Kubelet), Some(v(1, 32, 3)));
}

#[test]
fn only_the_apis_that_the_next_minor_removes_are_named() {
    let mut sim = cluster(&["cp1"]);
    let used = [("things.example.test/v1beta1", 33), ("others.example.test/v1beta1", 34)];
    sim.api.deprecated =
        used.map(|(api, removed_in)| DeprecatedApi { api: api.to_owned(), removed_in }).into();
    set(&mut sim, "kubernetes.version", "1.33.4");
    assert_eq!(
        said(apply(&mut sim, Options::new()).findings()),
        [
            "removed-apis: clients have been using APIs that Kubernetes 1.33 removes: things.example.test/v1beta1"
        ]
    );
}

#[test]
fn pruning_a_dead_controller_says_how_long_its_credentials_last() {
    let mut sim = cluster(HA);
    sim.suffer(Fault::PowerOff("cp3"));
    sim.rest();
    edit(&mut sim, |file| file.remove("cp3"));
    let told = said(apply(&mut sim, pruning()).findings()).join("\n");
    let start = "credentials-remain: Ironkeel could not clean the old disk of cp3: its certificates work until 2028-01-15 ";
    let end = " UTC, and it holds the cluster's CA keys, which do not expire with them";
    assert!(told.starts_with(start) && told.ends_with(end), "{told}");
}

#[test]
fn the_forecast_tells_what_happens_to_the_quorum() {
    let mut sim = cluster(&["cp1"]);
    set(&mut sim, "etcd.version", "3.5.34");
    assert_eq!(
        sim.plan(&Options::new()).forecast,
        [
            "etcd has 1 member, which survives 0 failures.",
            "While an etcd member is away there is no quorum, and the API is down. Pods keep running.",
        ]
    );
    edit(&mut sim, |file| *file = File::of(HA));
    assert_eq!(
        sim.plan(&Options::new()).forecast,
        [
            "etcd goes from 1 member, which survives 0 failures, to 3 members, which survives 1 failure.",
            "Members change one at a time. On the way etcd has 2, and survives no failure.",
        ]
    );
    converge(&mut sim, Options::new());
    set(&mut sim, "etcd.version", "3.5.34");
    assert_eq!(
        sim.plan(&Options::new()).forecast,
        [
            "etcd has 3 members, which survives 1 failure.",
            "While each etcd member is away, the others keep the quorum and survive 0 more failures.",
        ]
    );
}

#[test]
fn workers_are_drained_in_batches_of_max_unavailable() {
    for places in [1, 2, 3] {
        let mut sim = cluster(&["cp1", "w1", "w2", "w3", "w4"]);
        edit(&mut sim, |file| file.set("rollout.maxUnavailable", places));
        set(&mut sim, "kubernetes.version", "1.33.4");
        sim.trace = Some(String::new());
        converge(&mut sim, Options::new());
        let (mut cordoned, mut most) = (0, 0);
        for line in sim.trace.iter().flat_map(|trace| trace.lines()) {
            cordoned +=
                i32::from(line.contains(": cordon (")) - i32::from(line.contains(": uncordon ("));
            most = cordoned.max(most);
        }
        assert_eq!(most, places);
    }
}

#[test]
fn a_rolling_restart_moves_leadership_once_whoever_leads() {
    let installed = cluster(HA);
    for leader in installed.etcd.members.iter().map(|member| member.id) {
        let mut sim = installed.clone();
        (sim.etcd.leader, sim.etcd.terms) = (leader, 1);
        set(&mut sim, "etcd.version", "3.6.14");
        converge(&mut sim, Options::new());
        assert_eq!((sim.counts["move-leader"], sim.etcd.terms), (1, 2));
    }
}

#[test]
fn etcd_is_rolled_back_only_while_a_member_runs_the_old_minor() {
    // The leader restarts last.
    for (broken, ends_at) in [("cp1", v(3, 5, 33)), ("cp3", v(3, 6, 14))] {
        let mut sim = cluster(HA);
        sim.etcd.leader = sim.hosts["cp3"].disk.etcd_data.unwrap();
        sim.host(broken).broken.push((Unit::Etcd, v(3, 6, 14)));
        set(&mut sim, "etcd.version", "3.6.14");
        let told = said(apply(&mut sim, Options::new()).findings());
        assert_eq!(told[0], format!("crashing: etcd on {broken} will not start: it keeps exiting"));
        assert_eq!(sim.hosts[broken].installed(Unit::Etcd), Some(ends_at));
    }
}

#[test]
fn another_mode_is_set_back_with_no_restart() {
    let mut sim = cluster(HA);
    sim.held("cp1").files.values_mut().for_each(|file| file.mode |= 0o044);
    sim.advance(1);
    let plan = sim.plan(&Options::new());
    assert_eq!(Vec::from_iter(plan.steps.iter().map(|step| step.kind)), ["write-files"]);
    converge(&mut sim, Options::new());
    assert_eq!(sim.held("cp1").files[&Unit::Etcd.path()].mode, 0o600);
}

#[test]
fn a_unit_is_neither_started_nor_given_up_on_while_its_lost_program_is_delivered() {
    for is_stopped in [false, true] {
        let mut sim = cluster(HA);
        sim.held("w1").artifacts.retain(|folder| !folder.contains("kube-proxy"));
        let host = sim.host("w1");
        host.processes.get_mut(&Unit::KubeProxy).unwrap().state = model::host::State::Crashing;
        if is_stopped {
            host.stop(Unit::KubeProxy);
        }
        sim.advance(1);
        let plan = sim.plan(&Options::new());
        assert_eq!(Vec::from_iter(plan.ready().map(|step| step.kind)), ["deliver"]);
        assert!(
            plan.waits
                .iter()
                .all(|wait| wait.subject != ironkeel_core::plan::Awaited::Unit(Unit::KubeProxy)),
            "{:?}",
            plan.waits
        );
        converge(&mut sim, Options::new());
    }
}

#[test]
fn a_dismissed_controller_leaves_and_stays_out_whether_or_not_it_answers() {
    for is_dead in [false, true] {
        let (mut sim, mut options) = (cluster(HA), Options::new());
        if is_dead {
            sim.suffer(Fault::PowerOff("cp2"));
            sim.rest();
        }
        options.dismiss.insert("cp2".to_owned());
        assert!(sim.run(options, &[]).is_success());
        assert_eq!(Vec::from_iter(sim.members().map(|(name, _)| name)), ["cp1", "cp3", "w1"]);
        assert_eq!((sim.etcd.members.len(), &sim.checker.violations[..]), (2, &[][..]));
    }
}
