//! Backups and restores. The one scenario that is not slow also covers the keys that a user brings.

mod disasters;
mod scheduled;

use std::fs;

use crate::checks::changes::{assert_whole, write_data};
use crate::harness::{Lab, Run, checks};
use crate::keys;

const TAKE: &str = "Take a backup and check it";
const RESTORE: &str = "Restore from a backup";
const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../ironkeel-wire/tests/fixtures");

#[test]
fn one_node_under_a_company_root() {
    let lab = Lab::hosts("--controllers 1 --workers 0");
    keys::bring_intermediates(&lab);
    lab.edit("\netcd: {", "\netcd: {extraArgs: {quota-backend-bytes: 16000000}, ");
    lab.install();
    write_data(&lab);
    checks!(
        lab,
        keys::the_domains_stay_apart,
        keys::people::a_named_user_has_only_what_is_bound,
        keys::people::the_admin_is_revoked_and_an_emergency_is_not,
        the_node_offers_metrics,
        take_a_backup,
        stock_programs_open_it,
        bad_archives_stop_nothing,
        it_is_restored_in_place,
        a_space_alarm_is_cleared,
    );
}

/// A command among the scratch files, where the archive and its key are.
fn at_desk(lab: &Lab, words: &str) -> Run {
    lab.ironkeel(words).in_dir(lab.scratch(""))
}

fn shell(lab: &Lab, script: &str) -> Run {
    Run::new("sh").arg("-ec").arg(script).in_dir(lab.scratch(""))
}

fn the_node_offers_metrics(lab: &Lab) {
    let now = std::time::UNIX_EPOCH.elapsed().expect("a clock").as_secs_f64();
    let days = |series: &str| ((lab.metric("cp1", series) - now) / 86_400.0).round();
    assert_eq!(days("ironkeel_certificate_expiry_timestamp_seconds{name=\"apiserver\"}"), 365.0);
    assert_eq!(days("ironkeel_ca_expiry_timestamp_seconds{name=\"etcd-ca\"}"), 900.0);
    let backend =
        format!("ironkeel_balancer_backend_up{{backend=\"{}:6443\"}}", lab.address("cp1"));
    assert_eq!(lab.metric("cp1", &backend), 1.0);
}

fn take_a_backup(lab: &Lab) {
    lab.runbook(TAKE, 0).ok();
    lab.runbook(TAKE, 1).ok().says("cluster.tar.age restores").says("secrets");
}

fn stock_programs_open_it(lab: &Lab) {
    let files =
        shell(lab, "mkdir opened; age -d -i backup.key cluster.tar.age | tar -xv -C opened");
    let names = "manifest.json cluster.yaml record.json keyring.json history.json etcd.db";
    assert_eq!(files.out().replace('\n', " "), names);
    let opened = |name: &str| fs::read(lab.scratch("opened").join(name)).expect("a file");
    assert_eq!(opened("cluster.yaml"), lab.file().as_bytes());
    let restore = "cat >/var/tmp/etcd.db; /opt/ironkeel/bin/etcdutl snapshot restore /var/tmp/etcd.db --data-dir /var/tmp/etcd";
    lab.sh("cp1", restore).input(opened("etcd.db")).ok();
}

fn bad_archives_stop_nothing(lab: &Lab) {
    let (before, good) =
        (lab.invocations(), fs::read(lab.scratch("cluster.tar.age")).expect("the archive"));
    let refused = |words: &str, sign: &str| {
        at_desk(lab, "restore --yes").words(words).exits(1).says(sign).says("Nothing was changed.");
    };
    let mut altered = good.clone();
    altered[good.len() / 2] ^= 1;
    for bytes in [&altered, &good[..good.len() - 1]] {
        fs::write(lab.scratch("bad"), bytes).expect("room for a copy");
        refused("bad -i backup.key", "cut short");
    }
    shell(lab, "cp \"$0\"/backup-1.* .").arg(FIXTURES).ok();
    refused("cluster.tar.age -i backup-1.key", "encrypted to another key");
    refused("backup-1.tar.age -i backup-1.key", "another cluster runs on cp1");
    refused("--from-node cp1", "etcd has a leader");
    // In the mounts of SSH logins alone, so that etcd keeps its folder.
    lab.sh("cp1", "mount --bind /var/lib /var/lib; mount --make-private /var/lib; mount -t tmpfs -o size=64m small /var/lib/etcd").ok();
    refused("cluster.tar.age -i backup.key", "/var/lib/etcd on cp1 has room for");
    lab.exec("cp1", "umount --lazy /var/lib").ok();
    assert_eq!(lab.restarted_since(&before), [""; 0]);

    lab.runbook(TAKE, 1).fails().says("a backup never replaces one");
    at_desk(lab, "backup create plain").exits(2).says("must be encrypted");
    assert!(fs::read(lab.scratch("cluster.tar.age")).is_ok_and(|now| now == good));
}

fn it_is_restored_in_place(lab: &Lab) {
    lab.kubectl("delete secret keepsake").ok();
    lab.write("cp1", "/var/lib/ironkeel/restoring", "");
    lab.apply().exits(1).says("a restore was cut short on cp1");
    disasters::restore(lab, "cp1", &["cp1"], || {});
    let aside = "cd /var/lib; ls etcd/replaced-*/member/snap/db ironkeel/replaced-*-keyring.json";
    lab.sh("cp1", aside).ok();
}

fn a_space_alarm_is_cleared(lab: &Lab) {
    let put = || lab.etcdctl("cp1", "put /filler").input(vec![b'x'; 1_000_000]).attempt();
    let refusal = (0..40).find_map(|_| put().err()).expect("a full database");
    assert!(refusal.contains("database space exceeded"), "{refusal}");
    lab.ironkeel("status").exits(1).says("etcd is out of space").never_says("etcd on cp1 is down");
    lab.runbook("etcd is out of space", 0).ok();
    lab.kubectl("create configmap written-again").ok();
    assert_whole(lab, &["cp1"]);
}
