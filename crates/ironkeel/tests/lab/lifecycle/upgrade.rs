//! Upgrades and other rolling changes on three controllers and two workers, under traffic.

use std::time::Duration;

use crate::checks::changes::{assert_whole, cordoned, steps, write_data};
use crate::checks::mirror;
use crate::harness::{Lab, PATIENCE, Ran, checks, eventually, items, require, text};

const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];
const VERSION: &str = "  version: ";

#[test]
#[ignore = "slow: scripts/test --all"]
fn two_minors_and_newer_etcd_and_containerd() {
    let lab = Lab::cluster("--controllers 3 --workers 2 --kubernetes 1.32.3");
    write_data(&lab);
    lab.start_web();
    checks!(
        lab,
        what_cannot_work_is_refused,
        a_flag_that_breaks_the_api_server_is_rolled_back,
        to_1_33_with_newer_etcd,
        a_blocking_budget_is_named,
        to_1_34_with_newer_containerd,
    );
}

/// Applies under traffic, none of which may fail.
fn apply_unnoticed(lab: &Lab, options: &str, transfers: usize) -> Ran {
    let traffic = lab.traffic_from("w2");
    let applied =
        lab.apply().words("--output=json").words(options).within(Duration::from_secs(900)).run();
    let tally = traffic.stop();
    eprintln!("{tally}");
    for host in CONTROLLERS {
        let stalls = "journalctl --unit=etcd --output=short-unix | grep 'slow fdatasync' | tail -3";
        eprint!("{}", lab.sh(host, stalls).ok().stdout);
    }
    assert!(applied.code == Some(0), "{applied}");
    assert!(
        tally.failed.is_empty() && tally.service_failed.is_empty() && tally.requests > 0,
        "{applied}"
    );
    assert_eq!(tally.transfers, transfers);
    crate::faults::finds_no_error(lab);
    applied
}

fn what_cannot_work_is_refused(lab: &Lab) {
    let (file, before) = (lab.file(), lab.invocations());
    let refused = |edit: &dyn Fn(), sign: &str| {
        edit();
        let applied = lab.apply().run();
        lab.set_file(&file);
        assert!(applied.code == Some(1), "{applied}");
        applied.says(sign).says("Nothing was changed.");
    };
    refused(&|| lab.set_line(VERSION, "1.34.3"), "apply each in turn: 1.33, then 1.34.3");
    refused(&|| lab.set_line("containerd: ", "{version: 2.2.0}"), "--allow-containerd-skip");
    refused(
        &|| lab.add_section("network: {dnsDomain: other.test}"),
        "`network.dnsDomain` cannot change from cluster.local to other.test",
    );
    refused(&|| lab.edit("\nname: lab\n", "\nname: other\n"), "belongs to another cluster, lab");
    assert_eq!(lab.restarted_since(&before), [""; 0]);
}

/// The flag parses, so only running it shows the fault.
fn a_flag_that_breaks_the_api_server_is_rolled_back(lab: &Lab) {
    let (file, before) = (lab.file(), lab.invocations());
    lab.edit(
        "\nkubernetes:\n",
        "\nkubernetes:\n  apiServer: {extraArgs: {enable-admission-plugins: NoSuchPlugin}}\n",
    );
    let traffic = lab.traffic_from("w2");
    let applied = lab.apply().run();
    let tally = traffic.stop();
    lab.set_file(&file);
    assert!(applied.code == Some(1) && tally.failed.is_empty(), "{applied}\n{tally}");
    applied
        .says("kube-apiserver on cp1 will not start")
        .says("rolled back")
        .says("err=\"enable-admission-plugins plugin");
    let restarted = lab.restarted_since(&before);
    assert!(restarted.iter().all(|unit| unit.starts_with("cp1/")), "{restarted:?}");
    lab.await_health();
    assert_whole(lab, &CONTROLLERS);
}

fn to_1_33_with_newer_etcd(lab: &Lab) {
    let etcd = mirror::newest(lab, "etcd-io/etcd");
    lab.set_line(VERSION, "1.33.4");
    lab.set_line("etcd: ", &format!("{{version: {etcd}}}"));
    lab.ironkeel("plan --exit-code")
        .exits(3)
        .says("move etcd's leadership")
        .says("the others keep the quorum")
        .says("\n  drain (");
    let applied = apply_unnoticed(lab, "", 1);

    let mut components: Vec<String> = steps(&applied, &["snapshot", "restart"])
        .iter()
        .filter_map(|step| step.split(' ').nth(2))
        .map(str::to_owned)
        .collect();
    components.dedup();
    assert_eq!(
        components[..5],
        ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"]
    );
    let snapshot = &steps(&applied, &["snapshot", "restart"])[0];
    let (host, _) = snapshot.split_once(" snapshot etcd into ").expect("a snapshot first");
    lab.sh(host, "tar -tzf /var/lib/ironkeel/backups/*_before-upgrade.tar.gz").ok().says("etcd.db");
    for host in CONTROLLERS {
        assert_eq!(
            lab.etcdctl(host, "endpoint status --write-out=json").ok().json()[0]["Status"]["version"],
            etcd
        );
    }
    assert_versions(lab, "v1.33.4");
}

fn a_blocking_budget_is_named(lab: &Lab) {
    let file = lab.file();
    let set_budget = |available: u32| {
        lab.kubectl("patch poddisruptionbudget web --patch")
            .arg(format!("{{\"spec\": {{\"minAvailable\": {available}}}}}"))
            .ok();
        eventually("the budget is recounted", PATIENCE, || {
            let status = &lab.get("poddisruptionbudget web")["status"];
            require(status["desiredHealthy"] == available && status["currentHealthy"] == 2, status)
        });
    };
    set_budget(2);
    lab.add_section("rollout: {drainTimeout: 3s}");
    lab.set_line(
        "containerd: ",
        &format!("{{version: {}}}", mirror::newest(lab, "containerd/containerd")),
    );
    let planned = lab.ironkeel("plan --allow-containerd-skip").run();
    let applied = lab.apply().words("--allow-containerd-skip --only w1").run();
    lab.set_file(&file);
    set_budget(1);
    planned.says("the PDB web allows no eviction of default/web-");
    assert!(applied.code == Some(1), "{applied}");
    applied
        .says("the drain on w1")
        .says("pod default/web-")
        .says("The disruption budget web needs 2");
    assert_eq!(cordoned(lab), [""; 0]);
    // The links to its tools and the record are set back.
    lab.apply().ok();
}

fn to_1_34_with_newer_containerd(lab: &Lab) {
    lab.set_line(VERSION, "1.34.3");
    mirror::use_newest_versions(lab);
    let older = "cd /opt/ironkeel/containerd; mkdir 1.5.0 1.6.0; cp /bin/sleep 1.6.0/; touch -d 2020-01-01 1.5.0 1.6.0";
    lab.sh("w2", &format!("{older}; systemd-run $PWD/1.6.0/sleep infinity")).ok();
    apply_unnoticed(lab, "--allow-containerd-skip", 0);
    let kept = lab.exec("w2", "ls /opt/ironkeel/containerd").ok();
    kept.says("1.6.0").says("1.7.24").never_says("1.5.0");
    let runtime = format!("containerd://{}", mirror::newest(lab, "containerd/containerd"));
    for node in items(&lab.get("nodes")["items"]) {
        assert!(
            text(&node["status"]["nodeInfo"]["containerRuntimeVersion"]).starts_with(&runtime),
            "{node}"
        );
    }
    assert_versions(lab, "v1.34.3");
    assert_eq!(lab.exec("cp1", "ls /opt/ironkeel/kube-apiserver").out(), "1.33.4\n1.34.3");
    lab.ironkeel("verify").ok();
}

fn assert_versions(lab: &Lab, version: &str) {
    for host in CONTROLLERS {
        let served = lab
            .kubectl("get --raw /version --server")
            .arg(format!("https://{}:6443", lab.address(host)))
            .ok()
            .json();
        assert!(text(&served["gitVersion"]).starts_with(version), "{served}");
    }
    for node in items(&lab.get("nodes")["items"]) {
        assert!(text(&node["status"]["nodeInfo"]["kubeletVersion"]).starts_with(version), "{node}");
    }
    assert_whole(lab, &CONTROLLERS);
}
