//! High availability: a controller fails, and the cluster goes on.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::checks::network;
use crate::harness::{API, Lab, PATIENCE, Run, checks, eventually, items, require, text};

#[derive(Clone, Copy, Debug)]
enum Fault {
    PowerLoss,
    CutOff,
    FrozenApiServer,
}

/// A fault on a host, which ends when this is dropped, so that later checks have their cluster.
struct Outage<'a> {
    end: Option<Run>,
    host: &'a str,
}

impl<'a> Outage<'a> {
    fn begin(lab: &Lab, fault: Fault, host: &'a str) -> Self {
        let control = |words: String| lab.control(&words);
        let signal = |name| lab.exec(host, "systemctl kill kube-apiserver --signal").arg(name);
        let (begin, end) = match fault {
            Fault::PowerLoss => {
                (control(format!("power {host} off")), control(format!("power {host} on")))
            }
            Fault::CutOff => (control(format!("cut {host}")), control(format!("mend {host}"))),
            Fault::FrozenApiServer => (signal("STOP"), signal("CONT")),
        };
        begin.ok();
        Self { end: Some(end), host }
    }
}

impl Drop for Outage<'_> {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.end.take().map(Run::attempt) {
            eprintln!("cannot end the fault on {}: {error}", self.host);
        }
    }
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn each_fault_on_each_controller() {
    let lab = Lab::cluster("--controllers 3 --workers 2");
    for host in lab.names("cp") {
        for fault in [Fault::PowerLoss, Fault::CutOff, Fault::FrozenApiServer] {
            eprintln!("{fault:?} on {host}");
            survives(&lab, fault, host);
        }
    }
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn five_controllers_survive_the_loss_of_two() {
    let lab = Lab::cluster("--controllers 5 --workers 1");
    assert_eq!(lab.ready_nodes(), ["cp1", "cp2", "cp3", "cp4", "cp5", "w1"]);
    assert_eq!(lab.etcdctl("cp1", "member list").out().matches(", started, ").count(), 5);
    checks!(lab, network::verify_passes_and_cleans_up, two_holders_in_a_row_lose_power);
}

fn two_holders_in_a_row_lose_power(lab: &Lab) {
    let mut up = lab.names("cp");
    let mut outages = Vec::new();
    for _ in 0..2 {
        let holder = lab.vip_holders(&up)[0];
        up.retain(|host| *host != holder);
        outages.push(Outage::begin(lab, Fault::PowerLoss, holder));
        the_cluster_works(lab);
    }
    assert_eq!(lab.ironkeel("status -o json").exits(1).json()["etcd"]["failuresTolerated"], 0);
    drop(outages);
    lab.await_health();
}

pub fn the_holder_loses_power(lab: &Lab) {
    survives(lab, Fault::PowerLoss, lab.vip_holder());
}

pub fn the_holder_is_cut_off(lab: &Lab) {
    survives(lab, Fault::CutOff, lab.vip_holder());
}

pub fn the_holders_api_server_freezes(lab: &Lab) {
    survives(lab, Fault::FrozenApiServer, lab.vip_holder());
}

fn survives(lab: &Lab, fault: Fault, host: &str) {
    let outage = Outage::begin(lab, fault, host);
    the_cluster_works(lab);
    let others: Vec<_> = lab.names("cp").into_iter().filter(|other| *other != host).collect();
    let holders = lab.vip_holders(&others);
    assert_eq!(holders.len(), 1, "the VIP is held by {holders:?}");

    let status = lab.ironkeel("status -o json").exits(1);
    let (id, subject) = match fault {
        Fault::PowerLoss | Fault::CutOff => ("unreachable", host.to_owned()),
        Fault::FrozenApiServer => ("unit-unanswered", format!("kube-apiserver on {host}")),
    };
    let report = status.json();
    let named = items(&report["findings"]).iter().any(|finding| {
        finding["id"] == id
            && finding["node"] == host
            && finding["message"].to_string().contains(&subject)
    });
    let blamed = items(&report["nodes"]).iter().filter(|node| node["healthy"] == false);
    assert!(named && blamed.map(|node| &node["name"]).eq([host]), "{status}");

    drop(outage);
    lab.await_health();
    assert_eq!([lab.vip_holder()], *holders, "a controller that comes back leaves the address be");
}

/// The API takes a write through the floating address, and a new pod is scheduled and runs.
pub fn the_cluster_works(lab: &Lab) {
    static PODS: AtomicU32 = AtomicU32::new(0);
    let name = format!("survivor-{}", PODS.fetch_add(1, Ordering::Relaxed));
    eventually("the API takes a write through the VIP", PATIENCE, || {
        lab.kubectl("annotate --overwrite namespace default --request-timeout=3s")
            .words(&format!("--server={API} example.test/last={name}"))
            .attempt()
    });
    let pod = lab.start_pod(&name, None);
    assert_eq!(pod.fetch("127.0.0.1:8080").out(), name);
    lab.kubectl("delete pod --wait=false").arg(&name).ok();
}

pub fn every_host_loses_power(lab: &Lab) {
    lab.kubectl("create configmap before-the-power-loss").ok();
    let before = lab.invocations();
    for state in ["off", "on"] {
        for host in lab.names("") {
            lab.control(&format!("power {host} {state}")).ok();
        }
    }
    // kubectl alone until the cluster is back, so that not even `status` can have helped.
    eventually("every kubelet has reported its new boot", PATIENCE, || {
        let reported =
            lab.kubectl("get nodes -o jsonpath={..bootID} --request-timeout=3s").attempt()?;
        let boot = |host| lab.read(host, "/proc/sys/kernel/random/boot_id");
        require(
            lab.names("").into_iter().all(|host| reported.contains(boot(host).trim())),
            &reported,
        )
    });
    the_cluster_works(lab);
    lab.kubectl("get configmap before-the-power-loss").ok();
    lab.await_health();
    assert_eq!(lab.restarted_since(&before).len(), before.len());
}

pub fn a_restarted_controller_manager_hands_over_its_lease(lab: &Lab) {
    let before = lab.get("-n kube-system lease kube-controller-manager");
    let flag =
        "\nkubernetes:\n  controllerManager: {extraArgs: {terminated-pod-gc-threshold: 99}}\n";
    lab.edit("\nkubernetes:\n", flag);
    lab.apply().ok();
    let history = lab.kubectl("get --raw").arg(format!(
        "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases?watch=1&timeoutSeconds=1\
         &fieldSelector=metadata.name=kube-controller-manager&resourceVersion={}",
        text(&before["metadata"]["resourceVersion"])
    ));
    let holder = |line: &str| {
        let event: serde_json::Value = serde_json::from_str(line).expect("an event");
        event["object"]["spec"]["holderIdentity"].as_str().map(str::to_owned)
    };
    let mut holders = vec![Some(text(&before["spec"]["holderIdentity"]).to_owned())];
    holders.extend(history.out().lines().map(holder));
    holders.dedup();
    assert!(matches!(holders[..], [Some(_), None, Some(_)]), "it must move once: {holders:?}");
}
