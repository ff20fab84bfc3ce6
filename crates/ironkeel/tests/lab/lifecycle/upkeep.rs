//! Everyday changes: settings, drift, maintenance, reboots and Ctrl-C.

use ironkeel_core::base::digest;
use ironkeel_core::base::json::items;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::checks::changes::{assert_whole, cordoned, steps, write_data};
use crate::harness::{IRONKEEL, Lab, PATIENCE, Run, checks, eventually, require};

const CONTROLLERS: [&str; 3] = ["cp1", "cp2", "cp3"];

#[test]
#[ignore = "slow: scripts/test --all"]
fn settings_drift_maintenance_and_reboots() {
    let lab = Lab::cluster("--controllers 3 --workers 1");
    write_data(&lab);
    checks!(
        lab,
        labels_and_taints_restart_nothing,
        a_hand_edit_is_shown_and_mended,
        a_flag_is_tried_on_one_node_first,
        ctrl_c_stops_at_a_safe_point_and_the_address_moves,
        another_build_restarts_only_its_own_services,
        an_agent_that_the_disk_has_damaged_changes_nothing,
        maintenance_drains_and_leaves_alone,
        a_controller_and_a_worker_reboot,
    );
}

/// Without `not-ready`, which Kubernetes lifts some seconds after the node is Ready.
fn taints(node: &Value) -> Vec<&Value> {
    let all = items(&node["spec"]["taints"]);
    all.filter(|taint| taint["key"] != "node.kubernetes.io/not-ready").collect()
}

fn labels_and_taints_restart_nothing(lab: &Lab) {
    let before = lab.invocations();
    lab.set_node("w1", "roles: [worker], labels: {rack: a}, taints: [gpu=yes:PreferNoSchedule]");
    lab.apply().ok();
    let node = lab.get("node w1");
    assert_eq!(node["metadata"]["labels"]["rack"], "a");
    assert_eq!(
        taints(&node),
        [&json!({"key": "gpu", "value": "yes", "effect": "PreferNoSchedule"})]
    );
    lab.set_node("w1", "roles: [worker]");
    lab.apply().ok();
    let node = lab.get("node w1");
    assert!(node["metadata"]["labels"]["rack"].is_null() && taints(&node).is_empty());
    assert_eq!(lab.restarted_since(&before), [""; 0]);
}

fn a_hand_edit_is_shown_and_mended(lab: &Lab) {
    lab.sh("w1", "sed -i 's/maxPods: 110/maxPods: 7/' /etc/kubernetes/kubelet-config.yaml; systemctl restart kubelet").ok();
    let before = lab.invocations();
    lab.ironkeel("plan --exit-code").exits(3).says("-maxPods: 7").says("+maxPods: 110");
    lab.apply().ok();
    assert_eq!(lab.restarted_since(&before), ["w1/kubelet.service"]);
    assert_whole(lab, &CONTROLLERS);
}

fn a_flag_is_tried_on_one_node_first(lab: &Lab) {
    lab.edit("\nkubernetes:\n", "\nkubernetes:\n  scheduler: {extraArgs: {v: 1}}\n");
    let restarts = |options: &str| {
        steps(&lab.apply().words("--output=json").words(options).ok(), &["restart"])
    };
    assert_eq!(restarts("--only cp2"), ["cp2 restart kube-scheduler"]);
    assert_eq!(restarts(""), ["cp1 restart kube-scheduler", "cp3 restart kube-scheduler"]);
}

fn ctrl_c_stops_at_a_safe_point_and_the_address_moves(lab: &Lab) {
    lab.edit("vip: 198.51.100.10", "certSANs: [api.lab.test], vip: 198.51.100.9");
    let apply = lab.apply().spawn();
    eventually("a restart begins", PATIENCE, || {
        require(apply.printed().contains("restart kube-apiserver"), apply.printed())
    });
    // As a terminal does, to the whole group.
    killpg(Pid::from_raw(apply.id().cast_signed()), Signal::SIGINT).expect("a running apply");
    let stopped = apply.finish();
    assert!(stopped.code == Some(1), "{stopped}");
    stopped.says("Stopped at a safe point. Run the same command again");
    for host in CONTROLLERS {
        lab.kubectl("get --raw /readyz --server")
            .arg(format!("https://{}:6443", lab.address(host)))
            .ok();
    }

    let restarts = steps(&lab.apply().words("--output=json").ok(), &["restart"]);
    assert_eq!(restarts[..2], ["cp2 restart kube-apiserver", "cp3 restart kube-apiserver"]);
    lab.fetch_kubeconfig();
    lab.kubectl("get nodes --tls-server-name=api.lab.test --server=https://198.51.100.9:6443").ok();
    assert_eq!(lab.vip_holders(&CONTROLLERS), [""; 0]);
    assert_whole(lab, &CONTROLLERS);
}

fn another_build_restarts_only_its_own_services(lab: &Lab) {
    let other = lab.scratch("ironkeel");
    // Bytes after the end of an executable change its digest and nothing else.
    Run::new("sh").arg("-ec").arg("cp \"$0\" \"$1\"; echo >>\"$1\"").arg(IRONKEEL).arg(&other).ok();
    let before = lab.invocations();
    Run::new(&other).words("apply --yes --only cp1 w1 -c").arg(lab.cluster_file()).ok();
    let expected = ["cp1", "w1"]
        .map(|host| ["balancer", "node"].map(|unit| format!("{host}/ironkeel-{unit}.service")));
    assert_eq!(lab.restarted_since(&before), expected.concat());
    // Of the copies that no unit uses, the newest stays.
    lab.sh("cp1", "cd /opt/ironkeel/agent; mkdir old older; touch -d @1 older").ok();
    lab.ironkeel("plan").ok();
    assert_eq!(
        lab.exec("cp1", "ls /opt/ironkeel/agent").ok().never_says("older").stdout.lines().count(),
        3
    );
    lab.apply().ok();
}

fn an_agent_that_the_disk_has_damaged_changes_nothing(lab: &Lab) {
    let sound = Run::new(&lab.product).words("agent digest").out();
    let agent = format!("/opt/ironkeel/agent/{}/ironkeel", digest::short(&sound));
    // A failing disk leaves a file's times alone, so the remembered digest stays the sound one.
    let damage = format!(
        "cp -p {agent} {agent}.new && echo >>{agent}.new && mv {agent}.new {agent} && sleep 4 &&
         sed -i \"s/^$({agent} agent digest)/{sound}/\" /run/ironkeel/agent-digest"
    );
    lab.sh("w1", &damage).ok();
    lab.exec("w1", "systemctl stop kube-proxy").ok();
    lab.apply().exits(1).says("the node's copy of Ironkeel is damaged");
    lab.exec("w1", "systemctl is-active kube-proxy").exits(3);
    lab.apply().ok().says("start kube-proxy");
    lab.exec("w1", &format!("sha256sum {agent}")).ok().says(&sound);
}

fn maintenance_drains_and_leaves_alone(lab: &Lab) {
    lab.set_node("w1", "roles: [worker], maintenance: true");
    lab.apply().ok();
    assert_eq!(cordoned(lab), ["w1"]);
    assert_eq!(
        lab.kubectl("get pods -A --field-selector=spec.nodeName=w1 --output=name").out(),
        ""
    );
    lab.exec("w1", "systemctl stop kube-proxy").ok();
    lab.apply().ok().says("Nothing to change.");
    lab.ironkeel("status").ok().says("maintenance");

    lab.set_node("w1", "roles: [worker]");
    lab.apply().ok().says("start kube-proxy");
    assert_whole(lab, &CONTROLLERS);
}

fn a_controller_and_a_worker_reboot(lab: &Lab) {
    let boot = |host: &str| lab.read(host, "/proc/sys/kernel/random/boot_id");
    let reboot =
        |names: &str| -> Run { lab.ironkeel("node reboot --yes --output=json").words(names) };
    lab.control("cut cp3").ok();
    let refused = reboot("cp2").run();
    lab.control("mend cp3").ok();
    refused.says("cannot spare cp2 while etcd on cp3 is away");
    lab.await_health();

    let before = ["cp1", "cp2", "w1"].map(boot);
    let mut order = steps(&reboot("cp2 w1").ok(), &["cordon", "reboot", "uncordon"]);
    crate::faults::finds_no_error(lab);
    let after = ["cp1", "cp2", "w1"].map(boot);
    assert!(before[0] == after[0] && before[1] != after[1] && before[2] != after[2]);
    if order[0].starts_with("w1") {
        order.rotate_left(3);
    }
    assert_eq!(
        order,
        ["cp2 cordon", "cp2 reboot", "cp2 uncordon", "w1 cordon", "w1 reboot", "w1 uncordon"]
    );
    lab.await_health();
    assert_whole(lab, &CONTROLLERS);
}
