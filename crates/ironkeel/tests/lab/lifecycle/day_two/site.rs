//! `shutdown` and `start`.

use std::time::Duration;

use serde_json::{Value, json};

use super::history::runs;
use super::{CONTROLLERS, put, shell};
use crate::checks::changes::{assert_whole, cordoned};
use crate::harness::{Lab, PATIENCE, Pod, eventually, items, require, text};

/// Its hook takes longer than a kubelet's own shutdown would give it, and needs the cluster's DNS.
fn start_a_database(lab: &Lab, hook_seconds: u32) {
    let mut pod = Pod::manifest("db", Some("w1"));
    let hook = format!(
        "/bin/busybox sleep {hook_seconds}; /bin/busybox nslookup kubernetes.default.svc.cluster.local && echo flushed >/data/hook"
    );
    pod["spec"]["terminationGracePeriodSeconds"] = json!(hook_seconds + 5);
    pod["spec"]["volumes"] =
        json!([{"name": "data", "hostPath": {"path": "/srv/db", "type": "DirectoryOrCreate"}}]);
    let container = &mut pod["spec"]["containers"][0];
    container["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    container["lifecycle"] =
        json!({"preStop": {"exec": {"command": ["/bin/busybox", "sh", "-c", hook]}}});
    let template = json!({"metadata": {"labels": {"app": "db"}}, "spec": pod["spec"]});
    let spec = json!({"selector": {"matchLabels": {"app": "db"}}, "template": template});
    lab.create(&json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}));
    lab.await_pod("db-0");
}

fn assert_all_are_off(lab: &Lab, report: &Value, power: &str) {
    let hosts = lab.control("hosts -o json").ok().json();
    assert!(items(&hosts).iter().all(|it| it["on"] == false), "{hosts}");
    assert!(items(&report["nodes"]).iter().all(|it| it["power"] == power), "{report}");
}

fn assert_the_database_is_back(lab: &Lab) {
    assert_eq!(lab.read("w1", "/srv/db/hook"), "flushed\n");
    lab.await_pod("db-0");
    lab.kubectl("delete statefulset db --wait=false").ok();
    lab.kubectl("delete pod db-0 --grace-period=1").ok();
}

pub fn goes_off_and_comes_back_through_its_bmcs(lab: &Lab) {
    let (file, control) = (lab.file(), format!("'{}' lab --dir .", lab.product.display()));
    let switch = format!(
        "#!/bin/sh\n[ $1 = status ] || exec {control} power $IRONKEEL_NODE $1\n{control} hosts | awk -v n=$IRONKEEL_NODE '$1 == n {{print $3}}'\n"
    );
    put(lab, "switch", &switch);
    shell(lab, "chmod +x switch").ok();
    lab.set_file(&file.replace(", roles: [", ", bmc: {command: [./switch]}, roles: ["));
    start_a_database(lab, 35);
    lab.kubectl("cordon cp3").ok();

    lab.ironkeel("shutdown").exits(2).says("--yes");
    let report = lab.ironkeel("shutdown --yes -o json").ok().json();
    assert_all_are_off(lab, &report, "off");
    lab.ironkeel("start").within(Duration::from_secs(600)).ok();
    lab.ironkeel("backup list").ok().says(text(&report["backup"]));
    assert_eq!(cordoned(lab), ["cp3"]);
    lab.kubectl("uncordon cp3").ok();
    assert_the_database_is_back(lab);
    lab.on_network("kubectl rollout status deployment web --timeout=120s").ok();
    // Each pod had one successor, and left nothing behind.
    assert_eq!(items(&lab.get("pods --selector=app=web")["items"]).len(), 2);
    assert_eq!(runs(lab, "shutdown")[0]["outcome"], "succeeded");
    lab.set_file(&file);
    assert_whole(lab, &CONTROLLERS);
}

pub fn goes_off_and_comes_back_by_hand_with_expired_certificates(lab: &Lab) {
    start_a_database(lab, 1);
    lab.add_section("pki: {leafLifetime: 150s}");
    lab.apply().ok();
    lab.kubeconfig_as("lab/kubeconfig", "--ttl 1h");
    let report = lab.ironkeel("shutdown --yes -o json").ok().json();
    assert_all_are_off(lab, &report, "silent");
    std::thread::sleep(Duration::from_secs(150));

    let start = lab.ironkeel("start").within(Duration::from_secs(600)).spawn();
    eventually("it asks for them", PATIENCE, || {
        require(start.printed().contains("Switch them on"), start.printed())
    });
    lab.control("power w1 on").ok();
    eventually("it waits for the rest", PATIENCE, || {
        require(start.printed().contains("for cp1 to answer"), start.printed())
    });
    lab.control("power cp1 on").ok();
    let started = start.finish();
    assert!(started.code == Some(0), "{started}");
    started.says("to renew expired certificates");
    assert_the_database_is_back(lab);
    assert_eq!(lab.get("secret keepsake")["data"]["word"], "YW5jaG9y");
    assert!(cordoned(lab).is_empty() && !runs(lab, "renewal").is_empty());
}
