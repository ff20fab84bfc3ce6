//! `node patch`, `node drain`, and the user's health gate.

use std::time::Duration;

use serde_json::Value;

use super::history::runs;
use super::{CONTROLLERS, put, shell};
use crate::checks::changes::{assert_whole, cordoned};
use crate::harness::{Lab, PATIENCE, Run, eventually, require, text};

fn patch(lab: &Lab, options: &str, script: &str) -> Run {
    lab.ironkeel("node patch --yes -o json")
        .words(options)
        .words("-- sh -ec")
        .arg(script)
        .within(Duration::from_secs(900))
}

fn count(lab: &Lab, host: &str, name: &str) -> String {
    lab.sh(host, &format!("cat /root/{name} 2>/dev/null | wc -l")).out()
}

fn boot(lab: &Lab, host: &str) -> String {
    lab.read(host, "/proc/sys/kernel/random/boot_id")
}

pub fn a_drain_lasts_until_it_is_undone(lab: &Lab) {
    lab.ironkeel("node drain w1").exits(2).says("--yes");
    lab.ironkeel("node drain w1 --yes").ok();
    assert_eq!(
        lab.kubectl(
            "get pods -A --field-selector=spec.nodeName=w1,status.phase=Running --output=name"
        )
        .out(),
        ""
    );
    lab.ironkeel("plan --exit-code").ok();
    lab.ironkeel("status").run().says("ironkeel node uncordon w1");
    assert_eq!(cordoned(lab), ["w1"]);
    lab.kubectl("cordon cp1").ok();
    lab.ironkeel("node uncordon cp1 w1").exits(1).says("cp1 was cordoned by somebody else");
    lab.ironkeel("node uncordon --all").ok().says("cp1 was cordoned by somebody else");
    assert_eq!(cordoned(lab), ["cp1"]);
    lab.kubectl("uncordon cp1").ok();
}

pub fn a_failure_names_its_node_and_the_rest_resumes(lab: &Lab) {
    let script =
        "echo >>/root/tries; test ! -e /root/broken || { echo no room for the kernel; exit 3; }";
    let boots = ["cp1", "w1"].map(|host| boot(lab, host));
    lab.write("cp1", "/root/broken", "");
    // The leader of etcd comes last.
    patch(lab, "--all", script)
        .exits(1)
        .says("the patch failed on cp1")
        .says("exit status: 3")
        .says("no room for the kernel");
    assert_eq!(cordoned(lab), [""; 0]);
    lab.ironkeel("status").run().says("the patch of cp1 from").says("exit status: 3");
    lab.exec("cp1", "rm /root/broken").ok();
    patch(lab, "--all", script).ok().says("w1 ran this command at");
    assert_eq!(["cp1", "w1"].map(|host| count(lab, host, "tries")), ["2", "1"]);
    assert_eq!(["cp1", "w1"].map(|host| boot(lab, host)), boots);
    assert_eq!(
        Vec::from_iter(runs(lab, "node patch").iter().map(|it| it["outcome"].clone())),
        ["failed", "succeeded"]
    );
    let last = runs(lab, "node patch").pop().expect("a run");
    lab.ironkeel("history").arg(text(&last["id"])).ok().says("cp1, w1").never_says("/root/tries");
    // A patch that is over is not remembered.
    lab.ironkeel("exec --all -- test ! -e /var/lib/ironkeel/patch.json").ok();
}

pub fn a_health_gate_holds_the_next_node(lab: &Lab) {
    let file = lab.file();
    put(
        lab,
        "gate",
        "#!/bin/sh\necho \"[$IRONKEEL_NODE]\" >>asked\ntest -e open || { echo the shop is down; exit 1; }\n",
    );
    shell(lab, "chmod +x gate").ok();
    lab.add_section("rollout: {healthGate: {command: [./gate], timeout: 3s}}");
    patch(lab, "w1", "echo >>/root/gated")
        .exits(1)
        .says("the health gate")
        .says("the shop is down");
    assert_eq!(count(lab, "w1", "gated"), "0");
    shell(lab, "touch open; rm asked").ok();
    patch(lab, "w1", "echo >>/root/gated").ok();
    assert_eq!(shell(lab, "cat asked").out(), "[w1]\n[]");

    let gate = |name: &str| {
        format!(
            "{{healthGate: {{kind: Deployment, namespace: kube-system, name: {name}, timeout: 20s}}}}"
        )
    };
    lab.set_line("rollout: ", &gate("nothing"));
    patch(lab, "w1", "true").exits(1).says("there is no Deployment");
    lab.set_line("rollout: ", &gate("coredns"));
    let is_passed = |it: &Value| it["event"] == "step-done" && it["kind"] == "health-gate";
    assert_eq!(patch(lab, "w1", "true").ok().events().into_iter().filter(is_passed).count(), 2);
    lab.set_file(&file);
    patch(lab, "w1 --timeout 2s", "sleep 600").exits(1).says("ended after 2 s");
}

/// The hosts reach no archive, so theirs is a folder with one newer package, which asks for a reboot.
pub fn with_no_command_the_distribution_upgrades(lab: &Lab) {
    let archive = "mkdir -p /srv/archive/probe/DEBIAN /etc/apt/sources.list.d; cd /srv/archive
        printf '#!/bin/sh\\ntouch /run/reboot-required\\n' >probe/DEBIAN/postinst; chmod 755 probe/DEBIAN/postinst
        for version in 1 2; do
          printf 'Package: probe\\nVersion: %s\\nArchitecture: all\\nMaintainer: none\\nDescription: none\\n' $version >probe/DEBIAN/control
          dpkg-deb -b probe probe$version.deb
        done
        dpkg -i probe1.deb; rm -f /run/reboot-required /etc/apt/sources.list.d/*
        { cat probe/DEBIAN/control; echo Filename: ./probe2.deb; echo Size: $(stat -c %s probe2.deb)
          echo SHA256: $(sha256sum probe2.deb | cut -c-64); } >Packages
        echo 'deb [trusted=yes] file:/srv/archive ./' >/etc/apt/sources.list";
    lab.sh("w1", archive).ok();
    let before = boot(lab, "w1");
    lab.ironkeel("node patch w1 --yes").ok();
    assert_eq!(lab.exec("w1", "dpkg-query --show probe").out(), "probe\t2");
    assert_ne!(boot(lab, "w1"), before);
}

pub fn a_command_may_reboot_its_node(lab: &Lab) {
    for (script, status) in [("systemctl reboot", 0), ("systemctl reboot; sleep 5; exit 3", 1)] {
        let before = boot(lab, "w1");
        let ran = patch(lab, "w1", script).exits(status);
        assert!(cordoned(lab).is_empty() && boot(lab, "w1") != before, "{ran}");
    }
}

pub fn all_reboot_under_traffic_and_a_kill_repeats_none(lab: &Lab) {
    let (hosts, script) =
        (lab.names(""), "sleep 3; echo >>/root/patched; touch /run/reboot-required");
    let boots = Vec::from_iter(hosts.iter().map(|host| boot(lab, host)));
    let early = lab.traffic_from("w2");
    let await_step = |run: &crate::harness::Running, kind: &str, times: usize| {
        let sign = format!("\"kind\":\"{kind}\"");
        eventually(&format!("the step {kind} is done"), 3 * PATIENCE, || {
            let printed = run.printed();
            require(
                printed.lines().filter(|it| it.contains(&sign) && it.contains("step-done")).count()
                    >= times,
                printed,
            )
        });
    };
    let kill_after = |kind: &str| await_step(&patch(lab, "--all", script).spawn(), kind, 2);
    // While the second node's command runs. The clients then move to the first, which has had its reboot.
    kill_after("patch");
    let first = hosts.iter().zip(&boots).find(|(host, before)| boot(lab, host) != **before);
    let traffic = lab.traffic_from(first.expect("a node that is through").0);
    early.stop().assert_none_failed();
    // While a node goes down.
    kill_after("reboot");
    patch(lab, "--all", script).ok();
    traffic.stop().assert_none_failed();
    for (host, before) in hosts.iter().zip(boots) {
        assert!(count(lab, host, "patched") == "1" && boot(lab, host) != before, "{host}");
    }
    let outcomes = Vec::from_iter(runs(lab, "node patch").iter().map(|it| it["outcome"].clone()));
    assert_eq!(outcomes, ["unfinished", "unfinished", "succeeded"]);
    assert_whole(lab, &CONTROLLERS);
}
