//! What `status` and the last lines of `apply` say must be true.

use crate::harness::{Browser, Lab, PATIENCE, Served, eventually, items, require};

const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];

pub fn status_gives_the_version_that_runs(lab: &Lab) {
    let (file, runs) = (lab.file(), lab.line("  version: "));
    lab.set_line("  version: ", "1.35.0");
    let (status, report) =
        (lab.ironkeel("status").ok(), lab.ironkeel("status -o json").ok().json());
    lab.set_file(&file);
    status.says(&format!("Kubernetes {runs} (the file has 1.35.0)"));
    assert_eq!(report["versions"]["kubernetes"], *runs);
    assert_eq!(report["wantedVersions"]["kubernetes"], "1.35.0");
    for program in ["etcd", "containerd", "runc", "cni", "coredns"] {
        assert_eq!(report["versions"][program], report["wantedVersions"][program], "{program}");
    }
}

pub fn a_node_that_does_not_answer_is_unknown(lab: &Lab) {
    let file = lab.file();
    lab.set_node("w1", "roles: [worker], ssh: {port: 2}");
    let applied = lab.apply().exits(1);
    CONTROLLERS.iter().for_each(|host| lab.set_node(host, "roles: [controller], ssh: {port: 2}"));
    let report = lab.ironkeel("status -o json").exits(1).json();
    lab.set_file(&file);
    applied.never_says("itself is as the file has it").says("not yet as the file has it");
    assert!(
        report["installed"].is_null() && report["versions"]["kubernetes"].is_null(),
        "{report}"
    );
}

pub fn the_page_tells_the_same(lab: &Lab) {
    let (file, runs) = (lab.file(), lab.line("  version: "));
    lab.set_line("  version: ", "1.35.0");
    let (served, browser) = (Served::by(lab.ironkeel("ui")), Browser::start());
    browser.open(&served.url);
    // The lab's hosts may be unfit for that version, which is no fault of the running cluster.
    eventually("the cluster is compared with the file", PATIENCE, || {
        let drift = browser.text("#drift");
        require(!drift.is_empty() && !drift.starts_with("Comparing"), drift)
    });
    let head = browser.text("main");
    lab.set_node("w1", "roles: [worker], ssh: {port: 2}");
    CONTROLLERS.iter().for_each(|host| lab.set_node(host, "roles: [controller], ssh: {port: 2}"));
    eventually("no machine answers", PATIENCE, || {
        let page = browser.text("main");
        require(page.matches("Unreachable").count() >= 4 && !page.contains("API VIP"), page)
    });
    let drift = browser.text("#drift");
    lab.set_file(&file);
    assert!(head.contains(&format!("Kubernetes {runs} (the file has 1.35.0)")), "{head}");
    assert!(head.contains("4 of 4 healthy") && !head.contains("Not healthy"), "{head}");
    assert!(drift.starts_with("It is unknown"), "{drift}");
}

pub fn swapped_addresses_get_no_destructive_advice(lab: &Lab) {
    let file = lab.file();
    let [first, second] = ["cp1", "cp2"].map(|host| format!("address: {},", lab.address(host)));
    lab.set_file(&file.replace(&first, "@").replace(&second, &first).replace('@', &second));
    let told = ["status", "doctor", "plan"].map(|command| lab.ironkeel(command).exits(1));
    lab.set_file(&file);
    for told in told {
        told.never_says("restore").never_says("node replace");
        told.says("the host reached as cp1 is the cluster's node cp2");
    }
}

fn signal_on_controllers(lab: &Lab, unit: &str, signal: &str) {
    lab.sh_on(&CONTROLLERS, &format!("systemctl kill --signal={signal} {unit}"));
}

/// Without etcd they give up their Leases, and a successor must wait a Lease out. One renewal
/// could be a late write of the old leader's.
fn await_leaders(lab: &Lab) {
    for name in ["kube-controller-manager", "kube-scheduler"] {
        let mut renewals = std::collections::BTreeSet::new();
        eventually(&format!("a {name} leads"), PATIENCE, || {
            let lease = lab.kubectl("-n kube-system get -o jsonpath={.spec.renewTime} lease");
            renewals.insert(lease.arg(name).attempt()?);
            require(renewals.len() >= 3, format!("{renewals:?}"))
        });
    }
}

pub fn a_timeout_is_not_a_lost_quorum(lab: &Lab) {
    signal_on_controllers(lab, "etcd", "STOP");
    let asked = ["status", "status -o json", "doctor"].map(|words| lab.ironkeel(words).spawn());
    let [status, report, doctor] = asked.map(|command| command.finish());
    signal_on_controllers(lab, "etcd", "CONT");
    await_leaders(lab);
    lab.await_health();
    status.never_says("0 of 3").never_says("etcd on cp1 is down").says("whether etcd has a quorum");
    doctor.never_says("restore");
    let report = report.json();
    assert!(report["healthy"] == false && report["etcd"]["unknown"] == 3, "{report}");
    assert!(items(&report["findings"]).iter().all(|it| it["id"] != "etcd-no-quorum"), "{report}");
}

pub fn a_timeout_is_not_a_dead_api(lab: &Lab) {
    signal_on_controllers(lab, "kube-apiserver", "STOP");
    let verify = lab.ironkeel("verify").run();
    signal_on_controllers(lab, "kube-apiserver", "CONT");
    lab.await_health();
    assert_eq!(verify.code, Some(1), "{verify}");
    verify.says("its health is unknown").never_says("no API server is ready");
}

pub fn a_rollback_names_the_file_that_it_keeps(lab: &Lab) {
    // The API server runs with another key file than the keyring gives.
    let edit =
        "echo '# by hand' >>/etc/kubernetes/encryption.yaml; systemctl restart kube-apiserver";
    lab.sh("cp1", edit).ok();
    lab.await_health();
    let file = lab.file();
    let flag = "apiServer: {extraArgs: {enable-admission-plugins: NoSuchPlugin}}";
    lab.edit("\nkubernetes:\n", &format!("\nkubernetes:\n  {flag}\n"));
    let applied = lab.apply().exits(1);
    lab.set_file(&file);
    applied.never_says("was rolled back").says("keeps the new /etc/kubernetes/encryption.yaml");
    lab.apply().ok();
}
