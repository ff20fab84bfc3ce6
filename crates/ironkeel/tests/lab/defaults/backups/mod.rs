//! The backups of a cluster with no settings, and the keys in any backup.

mod buckets;

use std::fs;

use serde_json::Value;

use crate::checks::changes::{assert_whole, write_data};
use crate::harness::{Lab, PATIENCE, Run, checks, eventually, items, text};

const FOLDER: &str = "/var/lib/ironkeel/backups";
const REMINDER: &str = "No backup has left the control plane nodes";

#[test]
fn kept_fetched_and_restored() {
    let lab = one_node("");
    checks!(
        lab,
        a_local_backup_is_kept_until_it_is_fetched,
        a_changed_key_fails_the_archive,
        no_backup_is_made_with_a_key_that_opens_nothing,
        a_silent_etcd_is_not_taken_for_a_lost_quorum,
        a_local_backup_restores,
        buckets::a_short_upload_pushes_no_backup_out,
        #[slow]
        buckets::a_locked_bucket_takes_backups_that_outlive_the_controllers,
    );
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn across_a_rotation_and_an_upgrade() {
    let lab = one_node("--kubernetes 1.33.4");
    checks!(
        lab,
        a_bare_snapshot_restores,
        a_rotation_is_followed_by_a_backup,
        an_upgrade_is_undone_from_its_backup
    );
}

fn one_node(options: &str) -> Lab {
    let lab = Lab::cluster(&format!("--controllers 1 --workers 0 {options}"));
    write_data(&lab);
    shell(&lab, "age-keygen -o stock.key").ok();
    lab
}

fn at_desk(lab: &Lab, words: &str) -> Run {
    lab.ironkeel(words).in_dir(lab.scratch(""))
}

fn shell(lab: &Lab, script: &str) -> Run {
    Run::new("sh").arg("-ec").arg(script).in_dir(lab.scratch(""))
}

fn recipient(lab: &Lab) -> String {
    shell(lab, "age-keygen -y stock.key").out()
}

/// The newest of this kind in `backup list`, once there is one that is not `before`.
fn await_backup(lab: &Lab, kind: &str, before: &Value) -> Value {
    eventually(&format!("a new {kind} backup is listed"), PATIENCE, || {
        let listed = lab.ironkeel("backup list -o json").ok().json();
        let newest = items(&listed["backups"]).iter().rfind(|it| it["kind"] == kind);
        newest.filter(|it| *it != before).cloned().ok_or(listed.to_string())
    })
}

fn a_local_backup_is_kept_until_it_is_fetched(lab: &Lab) {
    let first = await_backup(lab, "local", &Value::Null);
    let location = text(&first["location"]);
    assert_eq!(
        lab.exec("cp1", "stat -c %a:%U").arg(FOLDER).arg(location).out(),
        "700:root\n600:root"
    );
    lab.apply().ok().says(REMINDER);
    lab.ironkeel("status").ok().says(REMINDER);
    let status = lab.ironkeel("status -o json").ok().json();
    assert_eq!(status.get("backup"), Some(&Value::Null));
    assert_eq!(status["localBackup"]["lastGood"], first["taken"]);

    at_desk(lab, "backup fetch").exits(2).says("backup keygen");
    let public = at_desk(lab, "backup keygen -c absent.yaml").out();
    at_desk(lab, "backup keygen").exits(2).says("exists already");
    assert_eq!(
        shell(lab, "age-keygen -y backup.key; stat -c %a backup.key").out(),
        format!("{public}\n600")
    );
    at_desk(lab, "backup fetch --to fetched.age -r").arg(public).ok();
    assert_eq!(
        shell(lab, "age -d -i backup.key fetched.age | tar -xO cluster.yaml").ok().stdout,
        lab.file()
    );
    at_desk(lab, "backup verify fetched.age -i backup.key").ok();
    lab.ironkeel("status").ok().never_says(REMINDER).says("The last good backup is");
}

fn a_changed_key_fails_the_archive(lab: &Lab) {
    let recipient = recipient(lab);
    at_desk(lab, "backup create sound.age -r").arg(&recipient).ok();
    shell(lab, "mkdir opened; age -d -i stock.key sound.age | tar -x -C opened").ok();
    let path = lab.scratch("opened/keyring.json");
    let keyring = fs::read_to_string(&path).expect("a keyring");
    let parsed: Value = serde_json::from_str(&keyring).expect("JSON");
    let key = text(&parsed["encryptionKeys"][0]["secret"]);
    let changed = format!("{}{}", if key.starts_with('A') { 'B' } else { 'A' }, &key[1..]);
    fs::write(&path, keyring.replace(key, &changed)).expect("room");
    shell(lab, "tar -c -C opened . | age -r \"$0\" -o changed.age").arg(&recipient).ok();

    let before = lab.invocations();
    for command in ["backup verify", "restore --yes"] {
        let refused = at_desk(lab, command).words("changed.age -i stock.key").exits(1);
        refused.says("the key key1 does not decrypt the Secret default/keepsake");
    }
    assert_eq!(lab.restarted_since(&before), [""; 0]);
    at_desk(lab, "backup verify sound.age -i stock.key").ok().says("has decrypted one");
}

/// The one Secret is as an API server with another key of the same name would have written it.
fn no_backup_is_made_with_a_key_that_opens_nothing(lab: &Lab) {
    lab.kubectl("delete secret keepsake").ok();
    let value = format!("k8s:enc:secretbox:v1:key1:{}", "x".repeat(80));
    lab.etcdctl("cp1", "put /registry/secrets/default/closed").arg(value).ok();
    let created = at_desk(lab, "backup create useless.age -r").arg(recipient(lab)).run();
    lab.etcdctl("cp1", "del /registry/secrets/default/closed").ok();
    assert!(created.code == Some(1) && !lab.scratch("useless.age").exists(), "{created}");
    created.says("does not decrypt the Secret default/closed");
    write_data(lab);
}

fn a_silent_etcd_is_not_taken_for_a_lost_quorum(lab: &Lab) {
    lab.exec("cp1", "systemctl kill --signal=STOP etcd").ok();
    let asked = lab.ironkeel("restore --from-node cp1").run();
    lab.exec("cp1", "systemctl kill --signal=CONT etcd").ok();
    asked.says("it is unknown whether etcd has a quorum").never_says("This stops the API");
    lab.await_health();
    lab.ironkeel("restore --from-node cp1")
        .exits(1)
        .says("has a leader")
        .never_says("node replace");
}

fn a_local_backup_restores(lab: &Lab) {
    let before = await_backup(lab, "local", &Value::Null);
    // A damaged one is refused, and the controller makes another.
    lab.exec("cp1", "truncate --size=100").arg(text(&before["location"])).ok();
    lab.ironkeel("restore --yes").arg(text(&before["name"])).exits(1).says("cut short");
    let newest = eventually("another is made", PATIENCE, || {
        let newest = await_backup(lab, "local", &before);
        if newest["name"] == before["name"] { Err(newest.to_string()) } else { Ok(newest) }
    });
    lab.kubectl("delete secret keepsake").ok();
    lab.ironkeel("restore --yes").arg(text(&newest["name"])).ok();
    assert_whole(lab, &["cp1"]);
}

fn a_bare_snapshot_restores(lab: &Lab) {
    at_desk(lab, "backup create whole.age -r").arg(recipient(lab)).ok();
    shell(lab, "age -d -i stock.key whole.age | tar -xO etcd.db >snapshot-1.db").ok();
    at_desk(lab, "backup verify snapshot-1.db").exits(1).says("a bare snapshot of etcd");
    lab.kubectl("delete secret keepsake").ok();
    at_desk(lab, "restore --yes snapshot-1.db")
        .ok()
        .says("the keys that the control plane nodes hold");
    assert_whole(lab, &["cp1"]);
}

fn a_rotation_is_followed_by_a_backup(lab: &Lab) {
    let before = await_backup(lab, "local", &Value::Null);
    lab.ironkeel("certs rotate encryption-key --yes").ok();
    let after = await_backup(lab, "local", &before);
    let verified = lab.ironkeel("backup verify -o json").arg(text(&after["name"])).ok().json();
    let keys = verified["inventory"]["secretsByKey"].as_object().expect("a map");
    assert!(keys.len() == 1 && !keys.contains_key("key1"), "{verified}");
}

fn an_upgrade_is_undone_from_its_backup(lab: &Lab) {
    let set_version = |version| lab.set_line("  version: ", version);
    set_version("1.34.3");
    lab.apply().ok();
    let backup = await_backup(lab, "before-upgrade", &Value::Null);
    let restore = || lab.ironkeel("restore --yes").arg(text(&backup["location"]));
    restore().ok().says("`kubernetes.version: 1.33.4`");
    set_version("1.33.4");
    assert_whole(lab, &["cp1"]);
    assert_eq!(lab.get("node cp1")["status"]["nodeInfo"]["kubeletVersion"], "v1.33.4");
}
