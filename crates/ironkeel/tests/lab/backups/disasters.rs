//! The loss of most or all controllers, of a cluster with two workers.

use super::{RESTORE, at_desk, take_a_backup};
use crate::checks::changes::{assert_whole, write_data};
use crate::harness::{Lab, PATIENCE, checks, eventually};

const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];
const SPARES: [&str; 3] = ["spare1", "spare2", "spare3"];

#[test]
#[ignore = "slow: scripts/test --all"]
fn all_controllers_wiped_and_two_of_three_lost() {
    let lab = Lab::cluster("--controllers 3 --workers 2 --spare 3");
    write_data(&lab);
    lab.start_web();
    checks!(
        lab,
        defragmenting_fails_no_request,
        take_a_backup,
        onto_the_same_addresses,
        from_a_survivor_and_two_blank_machines,
        onto_new_addresses,
        from_a_survivor_alone,
    );
}

/// Writes what the backup lacks, lets `disaster` happen, and restores onto `members`.
pub fn restore(lab: &Lab, witness: &str, members: &[&str], disaster: impl Fn()) {
    lab.kubectl("create configmap too-late").ok();
    let highest = lab.revision(witness);
    disaster();
    let restored = lab.runbook(RESTORE, 0).ok();
    eprintln!("restored in {:.1?}", restored.took);
    lab.kubectl("get configmap too-late").fails().says("NotFound");
    assert_whole(lab, members);
    assert!(lab.revision(members[0]) > highest + 100_000);
    lab.etcdctl(members[0], &format!("get any --rev={highest}")).fails().says("has been compacted");
}

fn wipe(lab: &Lab, hosts: &[&str]) {
    for host in hosts {
        lab.control(&format!("wipe {host}")).ok();
    }
}

/// The workers take new pods, whose DNS follows the API.
fn assert_serving(lab: &Lab, members: &[&str], name: &str) {
    let nodes = lab.kubectl("get nodes --output=name").out().replace("node/", "");
    assert_eq!(Vec::from_iter(nodes.lines()), [members, &["w1", "w2"]].concat());
    assert_eq!(lab.ready_nodes(), Vec::from_iter(nodes.lines()));
    let (server, client) =
        (lab.start_pod(name, Some("w1")), lab.start_pod(&format!("{name}-client"), Some("w2")));
    server.expose();
    for service in [name, "web"] {
        eventually("the Service answers", PATIENCE, || client.fetch(service).attempt());
    }
    crate::faults::finds_no_error(lab);
}

fn defragmenting_fails_no_request(lab: &Lab) {
    let traffic = lab.traffic_from("w2");
    let done = lab.ironkeel("etcd defrag --yes -o json").ok().json();
    traffic.stop().assert_none_failed();
    assert!(done["members"][2]["node"].is_string() && done["alarmCleared"] == false, "{done}");
}

fn onto_the_same_addresses(lab: &Lab) {
    restore(lab, "cp1", &CONTROLLERS, || {
        wipe(lab, &CONTROLLERS);
        lab.apply().exits(1).says("restore");
    });
    assert_serving(lab, &CONTROLLERS, "same");
}

fn from_a_survivor_and_two_blank_machines(lab: &Lab) {
    lab.kubectl("create configmap in-no-backup").ok();
    let highest = lab.revision("cp1");
    wipe(lab, &["cp2", "cp3"]);
    await_no_leader(lab, "cp1");
    lab.apply().exits(1).says("restore --from-node");
    lab.runbook("Recover lost quorum", 0).ok();
    lab.kubectl("get configmap in-no-backup").ok();
    assert!(lab.revision("cp3") > highest);
    assert_whole(lab, &CONTROLLERS);
    assert_serving(lab, &CONTROLLERS, "survivor");
}

fn await_no_leader(lab: &Lab, host: &str) {
    eventually("etcd misses its peers", PATIENCE, || {
        let status = lab.etcdctl(host, "endpoint status").run();
        crate::harness::require(status.mentions("no leader"), status)
    });
}

fn onto_new_addresses(lab: &Lab) {
    restore(lab, "cp1", &SPARES, || {
        wipe(lab, &CONTROLLERS);
        CONTROLLERS.iter().for_each(|host| lab.remove_node(host));
        SPARES.iter().for_each(|host| lab.set_node(host, "roles: [controller]"));
    });
    assert_serving(lab, &SPARES, "moved");
}

fn from_a_survivor_alone(lab: &Lab) {
    for host in ["spare1", "spare2"] {
        lab.control(&format!("power {host} off")).ok();
    }
    await_no_leader(lab, "spare3");
    let recover = || at_desk(lab, "restore --from-node spare3 --yes");
    recover().exits(1).says("take it out of the file").says("Nothing was changed.");
    ["spare1", "spare2"].iter().for_each(|host| lab.remove_node(host));
    recover().ok();
    assert_whole(lab, &["spare3"]);
    assert_serving(lab, &["spare3"], "alone");
}
