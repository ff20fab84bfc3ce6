//! Scheduled backups to a folder and to MinIO, with curl as the witness.

use std::time::Duration;

use super::{TAKE, at_desk, shell};
use crate::checks::changes::write_data;
use crate::harness::minio::{self, ACCESS, SECRET};
use crate::harness::{BRIDGE, Lab, PATIENCE, checks, eventually, items, require, text};

const FOLDER: &str = "/var/backups/cluster";
const FOREIGN: &str = "site/lab_0000_2020-01-01T00-00-00Z_cp1.tar.age";

#[test]
#[ignore = "slow: scripts/test --all"]
fn to_a_folder_and_to_minio() {
    let lab = Lab::cluster("--controllers 3 --workers 0");
    write_data(&lab);
    let _minio = minio::start(&lab, "");
    minio::request(&lab, &format!("/{FOREIGN}")).words("-X PUT -d other").ok();
    checks!(
        lab,
        a_wrong_login_is_named,
        the_newest_two_are_kept,
        a_failure_prunes_nothing,
        another_controller_steps_in
    );
}

/// This cluster's, oldest first. That of the other cluster must be there too.
fn in_bucket(lab: &Lab) -> Vec<String> {
    let listing = minio::request(lab, "").ok();
    let keys = listing
        .says(FOREIGN)
        .stdout
        .split("<Key>")
        .skip(1)
        .filter_map(|rest| rest.split('<').next());
    keys.filter(|key| *key != FOREIGN).map(str::to_owned).collect()
}

fn apply(lab: &Lab, secret: &str) {
    let applied = lab.apply().env("ACCESS", ACCESS).env("SECRET", secret).ok();
    applied.never_says(secret);
}

fn await_warning(lab: &Lab, sign: &str) {
    eventually("`status` warns", PATIENCE, || {
        let status = lab.ironkeel("status -o json").run();
        require(status.mentions("backup-failing") && status.mentions(sign), status)
    });
}

fn a_wrong_login_is_named(lab: &Lab) {
    lab.runbook(TAKE, 0).ok();
    let recipient = shell(lab, "age-keygen -y backup.key").out();
    lab.add_section(&format!(
        "backup: {{recipients: [{recipient}], every: 1m, keep: 2, folder: {FOLDER}, s3: {{endpoint: 'http://{BRIDGE}:9000', \
         bucket: backups, prefix: site, accessKey: {{env: ACCESS}}, secretKey: {{env: SECRET}}}}}}"
    ));
    apply(lab, "not-the-key");
    await_warning(lab, "403 Forbidden SignatureDoesNotMatch");
    apply(lab, SECRET);
    // Another operator needs no login.
    lab.apply().ok().says("Nothing to change.");
}

fn the_newest_two_are_kept(lab: &Lab) {
    let first = eventually("a backup is stored", PATIENCE, || {
        in_bucket(lab).into_iter().next().ok_or_else(String::new)
    });
    let kept = eventually("it is pruned", Duration::from_secs(300), || {
        let keys = in_bucket(lab);
        require(!keys.contains(&first), keys.join(" ")).map(|()| keys)
    });
    assert_eq!(kept.len(), 2);
    minio::request(lab, &format!("/{}", kept[1])).arg("-o").arg(lab.scratch("fetched")).ok();
    let verified = at_desk(lab, "backup verify fetched -i backup.key -o json").ok().json();
    assert_eq!(verified["inventory"]["objects"]["nodes"], 3);

    eventually("each place has two", PATIENCE, || {
        let listed = lab.ironkeel("backup list -o json").ok().json();
        let count = |start: &str| {
            items(&listed["backups"])
                .iter()
                .filter(|it| text(&it["location"]).starts_with(start))
                .count()
        };
        require([count(FOLDER), count("s3://backups/site/")] == [6, 2], &listed)
    });
    let status = lab.ironkeel("status -o json").ok();
    assert!(
        status.never_says("backup-failing").json()["backup"]["ageSeconds"]
            .as_u64()
            .is_some_and(|age| age < 120)
    );
    assert!(lab.metric("cp1", "ironkeel_backup_age_seconds{place=\"s3://backups/site/\"}") < 120.0);
    lab.exec("cp1", "journalctl --unit=ironkeel-node")
        .ok()
        .never_says(SECRET)
        .never_says("Signature=");
}

fn a_failure_prunes_nothing(lab: &Lab) {
    let set_etcd = |verb: &str| {
        for host in ["cp2", "cp3"] {
            lab.exec(host, &format!("systemctl {verb} etcd --no-block")).ok();
        }
    };
    let await_failure = |place: &str| {
        let series = format!("ironkeel_backup_failing{{place=\"{place}\"}}");
        eventually("a backup fails", PATIENCE, || {
            require(lab.metric("cp1", &series) == 1.0, &series)
        });
    };
    let held = || (in_bucket(lab), lab.sh("cp1", &format!("sha256sum {FOLDER}/*")).out());
    set_etcd("stop");
    await_failure(&format!("{FOLDER}/"));
    let before = held();
    await_failure("s3://backups/site/");
    await_warning(lab, FOLDER);
    assert!(held() == before && before.0.len() == 2 && before.1.lines().count() == 2, "{before:?}");
    lab.control("power cp1 off").ok();
    set_etcd("start");
}

fn another_controller_steps_in(lab: &Lab) {
    eventually("another control plane node's backup is the newest", PATIENCE, || {
        let keys = in_bucket(lab);
        require(keys.len() == 2 && !keys[1].contains("_cp1."), keys.join(" "))
    });
}
