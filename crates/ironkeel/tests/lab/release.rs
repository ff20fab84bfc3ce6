//! What the last release made goes on under this build: a cluster, a backup and both kinds of bundle.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::checks::changes::{assert_whole, write_data};
use crate::checks::{mirror, network, policies, strangers};
use crate::defaults::state::{change_the_encryption_key, encryption_key};
use crate::harness::{IRONKEEL, Lab, PATIENCE, Run, checks, eventually, items, text};
use crate::packages;

const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];

fn at_desk(lab: &Lab, words: &str) -> Run {
    lab.ironkeel(words)
        .in_dir(lab.scratch(""))
        .env("IRONKEEL_BACKUP_PASSPHRASE", "correct horse battery")
}

/// For each pod, what a restart of it or of one of its containers would change.
fn pods(lab: &Lab) -> BTreeMap<String, Value> {
    let state = |pod: &Value| {
        let containers = items(&pod["status"]["containerStatuses"]).iter();
        let runs =
            Vec::from_iter(containers.map(|it| json!([it["containerID"], it["restartCount"]])));
        (text(&pod["metadata"]["name"]).to_owned(), json!([pod["metadata"]["uid"], runs]))
    };
    items(&lab.get("pods --all-namespaces")["items"]).iter().map(state).collect()
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn what_the_last_release_made_goes_on() {
    let released = packages::built("released/bin/ironkeel");
    let mut lab = Lab::made_by(released, "--controllers 3 --workers 2");
    lab.add_section("firewall: {enabled: true}");
    lab.install();
    write_data(&lab);
    lab.start_web();
    network::a_pod_fetches_a_page_by_service_name(&lab);
    lab.create(&policies::policy("ignored", "server", json!({})));
    for words in
        ["backup create old.tar.age", "support-bundle old.tar.gz", "bundle create site.tar"]
    {
        at_desk(&lab, words).ok();
    }
    lab.product = IRONKEEL.into();
    checks!(
        lab,
        its_files_open,
        its_cluster_goes_on_with_no_pod_restarted,
        its_policies_now_hold,
        its_backup_restores
    );
}

fn its_files_open(lab: &Lab) {
    lab.ironkeel("status").ok();
    at_desk(lab, "doctor --from old.tar.gz").ok();
    at_desk(lab, "backup verify old.tar.age").ok();
}

/// Its state files have no checksums, so the damaged ones are told by the other evidence.
fn its_cluster_goes_on_with_no_pod_restarted(lab: &Lab) {
    let (before, key) = (pods(lab), encryption_key(lab, "cp1"));
    change_the_encryption_key(lab, "cp1");
    lab.sh("cp2", "truncate -s 100 /var/lib/ironkeel/record.json").ok();
    lab.sh("w1", "truncate -s 10 /var/lib/ironkeel/membership.json").ok();
    lab.ironkeel("doctor").exits(1).says("keyring.json on cp1").never_says("encryption.yaml");

    // A program that is lost can then come only from the release's bundle.
    lab.set_line(mirror::KEY, "../site.tar");
    std::fs::remove_dir_all(lab.scratch("home/.cache")).expect("a cache");
    CONTROLLERS.iter().for_each(|host| drop(lab.sh(host, "rm -r /opt/ironkeel/kubectl").ok()));

    let applied = lab.apply().within(std::time::Duration::from_secs(900)).ok();
    eprintln!("{}", applied.stderr);
    applied.says("deliver kubectl").says("default/server: ingress by ignored");
    for host in CONTROLLERS {
        assert!(encryption_key(lab, host) == key);
        lab.sh(host, "cd /var/lib/ironkeel; grep -q checksum keyring.json; cmp keyring.json spare/keyring.json").ok();
    }
    assert_whole(lab, &CONTROLLERS);
    lab.ironkeel("doctor").ok();
    assert!(before.len() >= 4, "{before:?}");
    assert_eq!(pods(lab), before);
    lab.exec("w1", "test ! -e /etc/ironkeel/firewall.nft").ok();
    strangers::only_ssh_and_the_api_are_open(lab);
}

/// The pods still have the addresses and the host port that the release's plugins gave them.
fn its_policies_now_hold(lab: &Lab) {
    let (client, server) = (lab.await_pod("client"), lab.await_pod("server"));
    policies::knock(&client, &format!("{}:8080", server.address)).exits(policies::KILLED);
    policies::delete_all(lab);
    network::the_service_answers(lab);
    network::a_host_port_answers_from_outside(lab);
    lab.kubectl("delete pod server").ok();
    eventually("its address is free", PATIENCE, || {
        let lease = format!("/run/ironkeel-cni/ironkeel/{}", server.address);
        lab.exec(&server.node, "test ! -e").arg(lease).attempt()
    });
}

fn its_backup_restores(lab: &Lab) {
    lab.kubectl("delete secret keepsake").ok();
    at_desk(lab, "restore old.tar.age --yes").ok();
    assert_whole(lab, &CONTROLLERS);
    lab.ironkeel("verify").ok();
}
