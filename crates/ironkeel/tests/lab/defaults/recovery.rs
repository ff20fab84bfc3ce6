//! A recovery never makes things worse: live members are not restored over, older keys are not
//! rolled out, and a node that has lost its state is not taken for a blank one.

use super::consent::Terminal;
use crate::checks::changes::{assert_whole, write_data};
use crate::harness::{Lab, PATIENCE, checks, eventually, require};

const ALL: [&str; 3] = ["cp1", "cp2", "cp3"];
const OTHERS: [&str; 2] = ["cp2", "cp3"];
const KEYRINGS: &str = "keyring.json spare/keyring.json";

#[test]
#[ignore = "slow: scripts/test --all"]
fn nothing_that_still_serves_is_destroyed() {
    let lab = Lab::cluster("--controllers 3 --workers 0");
    write_data(&lab);
    checks!(
        lab,
        members_without_ssh_are_not_restored_over,
        a_quorum_that_returns_during_the_question_stops_the_restore,
        older_and_missing_keyrings_are_named_and_never_rolled_out,
        a_node_that_registers_again_gives_its_pods_new_addresses,
        a_damaged_newest_backup_is_passed_over,
        one_node_without_its_state_is_replaced,
        with_all_state_lost_reset_asks_and_a_backup_restores,
    );
}

fn on(lab: &Lab, hosts: &[&str], script: &str) {
    lab.sh_on(hosts, &format!("cd /var/lib/ironkeel; {script}"));
}

fn await_write(lab: &Lab) {
    eventually("etcd takes a write", PATIENCE, || lab.etcdctl("cp2", "put /mark kept").attempt());
}

fn members_without_ssh_are_not_restored_over(lab: &Lab) {
    let file = lab.file();
    on(lab, &OTHERS, "systemctl stop ssh.socket ssh.service");
    lab.ironkeel("status").exits(1).says("1 of 3 nodes Ready and 2 unknown");
    on(lab, &["cp1"], "systemctl kill --signal=KILL kube-apiserver; systemctl stop etcd");
    await_write(lab);
    lab.ironkeel("status").exits(1).never_says("restore");
    OTHERS.iter().for_each(|host| lab.remove_node(host));
    lab.ironkeel("restore --from-node cp1 --yes").exits(1).says("etcd has a leader");
    lab.set_file(&file);
    on(lab, &OTHERS, "systemctl start ssh.service");
    lab.apply().ok();
}

fn a_quorum_that_returns_during_the_question_stops_the_restore(lab: &Lab) {
    on(lab, &ALL, "systemctl stop --no-block etcd; systemctl kill --signal=KILL etcd || true");
    let mut terminal = Terminal::open(lab, "restore --from-node cp1");
    eventually("it asks", PATIENCE, || {
        let printed = terminal.command.printed();
        require(printed.contains("Type the cluster's name"), printed)
    });
    on(lab, &OTHERS, "systemctl start --no-block etcd");
    await_write(lab);
    terminal.answer("lab");
    terminal.command.finish().says("etcd has a leader").says("Nothing was changed.");
    lab.apply().ok();
}

fn older_and_missing_keyrings_are_named_and_never_rolled_out(lab: &Lab) {
    on(lab, &ALL, &format!("tar -cf /root/old.tar {KEYRINGS}"));
    lab.ironkeel("certs rotate encryption-key --yes").ok();
    on(lab, &ALL, &format!("tar -cf /root/new.tar {KEYRINGS}"));

    on(lab, &OTHERS, "tar -xf /root/old.tar");
    lab.ironkeel("status").run().says("it is older than another control plane node's");
    on(lab, &["cp1"], "tar -xf /root/old.tar");
    for command in ["status", "doctor", "apply --yes"] {
        lab.ironkeel(command).exits(1).says("is older than one that").never_says("file-differs");
    }
    on(lab, &ALL, &format!("rm {KEYRINGS}"));
    for command in ["status", "doctor"] {
        let said = lab.ironkeel(command).exits(1);
        said.says("keyring.json on cp2 is damaged").never_says("API does not answer");
    }
    on(lab, &["cp3"], "tar -xf /root/new.tar");
    lab.apply().ok();
    assert_whole(lab, &ALL);
}

fn a_node_that_registers_again_gives_its_pods_new_addresses(lab: &Lab) {
    let [stayer, mover] =
        [("stayer", "cp1"), ("mover", "cp3")].map(|(name, node)| lab.start_pod(name, Some(node)));
    lab.kubectl("delete node cp3").ok();
    lab.exec("cp3", "systemctl restart kubelet").ok();
    eventually("the pod is reached at a new address", PATIENCE, || {
        let address = lab.await_pod("mover").address;
        require(address != mover.address, &address)?;
        stayer.fetch(&format!("{address}:8080")).attempt()
    });
    lab.apply().ok();
    let restarts = "get pod stayer -o jsonpath={.status.containerStatuses[0].restartCount}";
    assert_eq!(lab.kubectl(restarts).out(), "0");
    lab.kubectl("delete pod stayer mover --now").ok();
    assert_whole(lab, &ALL);
}

fn a_damaged_newest_backup_is_passed_over(lab: &Lab) {
    // With a later name than any other, and the same beginning.
    let plant = "cd backups; name=$(ls *.tar.gz | tail -n 1); \
                 head -c 3000 $name >$(echo $name | sed 's/_20..-/_2099-/')";
    eventually("there is a backup", PATIENCE, || {
        lab.sh("cp1", &format!("cd /var/lib/ironkeel; {plant}")).attempt()
    });
    let at_desk = |words: &str| lab.ironkeel(words).in_dir(lab.scratch(""));
    let key = at_desk("backup keygen backup.key -o json").ok().json();
    let recipient = crate::harness::text(&key["recipient"]);
    at_desk("backup fetch --to fetched -r").arg(recipient).ok().says("Passing over");
    at_desk("backup create saved -r").arg(recipient).ok();
}

fn one_node_without_its_state_is_replaced(lab: &Lab) {
    on(lab, &["cp2"], "rm -r /var/lib/ironkeel");
    lab.ironkeel("status").exits(1).says("STATE LOST").says("ironkeel node replace cp2");
    lab.ironkeel("node replace cp2 --yes").ok();
    assert_whole(lab, &ALL);
}

fn with_all_state_lost_reset_asks_and_a_backup_restores(lab: &Lab) {
    on(lab, &ALL, "rm -r /var/lib/ironkeel");
    for command in ["status", "doctor", "plan"] {
        let said = lab.ironkeel(command).exits(1);
        said.says("/var/lib/ironkeel is lost").never_says("another installation");
        said.never_says("is taken").never_says("not installed");
    }
    lab.ironkeel("reset").fails().says("etcd's data");
    lab.exec("cp1", "test -d /opt/ironkeel/etcd").ok();
    lab.ironkeel("restore saved -i backup.key --yes").in_dir(lab.scratch("")).ok();
    assert_whole(lab, &ALL);
}
