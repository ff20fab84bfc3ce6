//! What an install says of its deliveries and of its time.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::TcpListener;
use std::time::Duration;

use super::mirror::{self, Mishap, Server};
use crate::harness::{Lab, PATIENCE, Ran, Run, eventually, items, require, text};

/// For each artifact, who sent each copy. `None` is the operator.
fn senders(applied: &Ran) -> BTreeMap<String, Vec<Option<String>>> {
    let mut senders: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for event in applied.events() {
        if let Some(from) = event.get("from") {
            let sender = from.as_str().map(str::to_owned);
            senders.entry(text(&event["summary"]).to_owned()).or_default().push(sender);
        }
    }
    senders
}

pub fn assert_the_operator_sent_one_copy(lab: &Lab, applied: &Ran) {
    let senders = senders(applied);
    assert_eq!(copies_of_the_agent(lab), 1);
    assert_eq!(senders["deliver kubelet 1.34.3"].len(), lab.names("").len());
    for (artifact, senders) in senders {
        assert_eq!(senders.iter().filter(|it| it.is_none()).count(), 1, "{artifact}: {senders:?}");
    }
    for host in lab.names("") {
        eventually("the port is closed", PATIENCE, || {
            let listening = lab.exec(host, "ss -Hltn sport = 6449").out();
            require(listening.is_empty(), listening)
        });
    }
}

/// How many hosts got the agent from this machine in the last run.
pub fn copies_of_the_agent(lab: &Lab) -> usize {
    lab.last_run_log().matches("the agent goes from this machine").count()
}

pub fn assert_members_served_it(lab: &Lab, applied: &Ran, newcomer: &str) {
    let is_member = |it: &Option<String>| it.as_ref().is_some_and(|it| it != newcomer);
    let senders = senders(applied);
    assert!(senders.len() > 4 && senders.values().flatten().all(is_member), "{senders:?}");
    assert_eq!(copies_of_the_agent(lab), 0);
}

/// The mirror gives cp1 one file that is not what the operator's list says, and the operator the right one.
pub fn nodes_download_for_themselves(lab: &Lab) {
    lab.forget_parcels();
    let server = Server::beside_hosts(lab, mirror::folder(lab));
    mirror::vouch_for(lab, &mirror::folder(lab));
    lab.set_line(mirror::KEY, &server.url);
    server
        .mishaps
        .lock()
        .expect("a sound lock")
        .extend([("/kubectl", Mishap::None), ("/kubectl", Mishap::Altered)]);
    let applied = lab.served("apply --yes -o json").within(Duration::from_secs(600)).ok();
    assert_eq!(copies_of_the_agent(lab), 1);
    let (senders, cache) = (senders(&applied), lab.scratch("home/.cache/ironkeel"));
    assert_eq!(senders["deliver kubectl 1.34.3"], [None]);
    assert_eq!(senders["deliver kube-apiserver 1.34.3"], [Some("cp1".to_owned())]);
    // Once to learn that it exists, and once for both nodes.
    let requests = server.take_requests();
    for (ending, part) in
        [("/kubelet", "/kubelet"), (".tar.gz", "/containerd-static"), (".tgz", "/coredns_")]
    {
        let asked = requests.iter().filter(|it| it.ends_with(ending) && it.contains(part));
        assert_eq!(asked.count(), 2, "{part}: {requests:#?}");
    }
    applied.says("node-download-failed").says("wrong checksum");
    Run::new("find").arg(cache).ok().says("/kubectl").never_says("/kube-apiserver");
    lab.exec("cp1", "/opt/ironkeel/bin/kubectl version --client").ok();
}

/// Whatever listens on a member's port, no host runs what the operator has not vouched for.
pub fn a_false_agent_is_not_run(lab: &Lab, newcomer: &str) {
    let (port, address) = (16_449, lab.address(newcomer));
    let listener =
        lab.network_of(newcomer).run(|| TcpListener::bind((address, port))).expect("a port");
    let served = std::thread::spawn(move || {
        // The first call only tries the port.
        let mut calls = listener.incoming().flatten().skip(1);
        calls.next().expect("a call").write_all(b"#!/bin/sh\ntouch /run/false-agent\n")
    });
    let rule = format!("OUTPUT -p tcp --dport 6449 -j DNAT --to-destination {address}:{port}");
    lab.exec(newcomer, &format!("iptables -t nat -A {rule}")).ok();
    lab.served("plan").ok();
    lab.exec(newcomer, &format!("iptables -t nat -D {rule}")).ok();
    assert!(served.is_finished() && copies_of_the_agent(lab) == 1);
    lab.sh(newcomer, "test ! -e /run/false-agent").ok();
}

/// Changes four bytes of a program. `is_silent` is as a disk does it, with no sign in the file's times.
fn damage(lab: &Lab, host: &str, program: &str, is_silent: bool) {
    let mut script = format!(
        "cd /opt/ironkeel/{program}/* && cp -p {program} new && \
         printf XXXX | dd of=new bs=1 seek=1000000 conv=notrunc && mv new {program}"
    );
    script.extend(is_silent.then_some(" && touch .checksums"));
    lab.sh(host, &script).ok();
}

/// In a cluster of cp1 and w1, whose mirror has served them.
pub fn damaged_programs_are_replaced_and_never_passed_on(lab: &Lab, newcomer: &str) {
    let digest =
        |host, name| lab.sh(host, &format!("sha256sum /opt/ironkeel/{name}/*/{name}")).out();
    let sound = ["kubelet", "kube-proxy"].map(|name| digest("cp1", name));
    damage(lab, "w1", "kubelet", false);
    lab.served("apply --yes").ok().says("deliver kubelet");
    damage(lab, "w1", "kube-proxy", true);
    lab.served("plan --exit-code").ok();
    lab.served("doctor").exits(1).says("/opt/ironkeel/kube-proxy/").says("[program-damaged]");
    // The verdict is on the disk, so a reboot keeps it.
    lab.sh("w1", "grep -q ^false /opt/ironkeel/kube-proxy/*/.verdict").ok();
    lab.served("apply --yes").ok().says("deliver kube-proxy");

    lab.set_node(newcomer, "roles: [worker]");
    damage(lab, "cp1", "kubelet", true);
    let applied = lab.served("apply --yes -o json").ok();
    applied.says("program-damaged").never_says("no-sharing");
    assert_eq!(senders(&applied)["deliver kubelet 1.34.3"][0].as_deref(), Some("w1"));
    for host in ["cp1", "w1", newcomer] {
        assert_eq!(["kubelet", "kube-proxy"].map(|name| digest(host, name)), sound, "{host}");
    }
}

pub fn wall_off(lab: &Lab) {
    for host in lab.names("") {
        lab.exec(host, "iptables -I INPUT -p tcp --dport 6449 -j DROP").ok();
    }
}

pub fn assert_the_operator_stood_in(applied: &Ran) {
    applied.says("no-sharing").says("allow TCP 6449");
    assert!(senders(applied).values().flatten().all(Option::is_none));
}

pub fn assert_the_path_is_the_whole_run(applied: &Ran) {
    let events = applied.events();
    let timings = events.iter().find(|event| event["event"] == "timings").expect("timings");
    let legs = items(&timings["path"]);
    let sum: f64 = legs.iter().filter_map(|leg| leg["seconds"].as_f64()).sum();
    assert!((sum - timings["total"].as_f64().expect("a total")).abs() < 0.5, "{timings}");
    assert_eq!(legs[0]["what"], "connect, lock and observe");
    assert!(legs.iter().any(|leg| text(&leg["what"]).starts_with("wait for ")), "{timings}");
    assert_eq!(events.last().expect("an event")["event"], "done");
}

/// Two archives that share their first image, and a CoreDNS of long ago.
pub fn images_are_pruned(lab: &Lab) {
    let ctr = |words: &str| lab.exec("w1", "/opt/ironkeel/bin/ctr -n k8s.io images").words(words);
    let (shared, relic) = ("a.test/all:1", "ironkeel.invalid/coredns:1.0.0");
    let [old, new] = ["old", "new"].map(|name| {
        let (names, path) =
            (format!("{shared} a.test/{name}:1"), lab.scratch(&format!("{name}.tar")));
        ctr(&format!("tag --local ironkeel.invalid/pause:1 {names}")).ok();
        ctr(&format!("export --local - {names}")).output_to(&path);
        ctr(&format!("remove {names}")).ok();
        path.display().to_string()
    });
    let listed = lab.line("  images: ");
    let apply = |more: &str| {
        lab.set_line("  images: ", &listed.replace(']', &format!(", {more}]")));
        lab.served("apply --yes").ok()
    };
    apply(&format!("{old}, {new}")).never_says("prune");
    ctr(&format!("tag --local lab.test/busybox:1 {relic}")).ok();
    let others = ctr(&format!("list name=={relic}")).out();
    let inherited = others.split([' ', ',']).filter(|it| it.starts_with("ironkeel/from/"));
    let cleared =
        String::from_iter(inherited.filter_map(|it| Some(format!("{}= ", it.split_once('=')?.0))));
    ctr(&format!("label {relic} {cleared} ironkeel/source={relic}")).ok();
    apply(&new).says("prune").says("load new.tar");
    let is_pinned =
        |name: &str| ctr(&format!("list name=={name}")).ok().says(name).mentions("pinned=pinned");
    assert_eq!(
        [shared, "a.test/new:1", "a.test/old:1", "lab.test/busybox:1"].map(is_pinned),
        [true, true, false, true]
    );
    ctr("list -q").ok().never_says(relic);
    assert_eq!(lab.exec("w1", "ls /opt/ironkeel/images").out().lines().count(), 2);
    lab.served("plan --exit-code").ok();
}
