//! Changes of `network.backend` on a running cluster, and WireGuard between virtual machines.

use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering};

use ironkeel_core::services::network::labels::{BACKEND, WIREGUARD_KEY};
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType, sockopt};
use nix::sys::time::TimeVal;
use serde_json::json;

use super::{addons, put, remove_section};
use crate::checks::policies;
use crate::harness::emulated::{SLOW, patiently};
use crate::harness::{Lab, PATIENCE, Pod, checks, eventually, items, require, text};

const MARKER: &str = "in-clear-text";
const LONGEST_STALL_SECONDS: f64 = 5.0;

fn set_backend(lab: &Lab, backend: &str) {
    lab.set_line("network: ", &format!("{{backend: {backend}}}"));
}

fn label(lab: &Lab, node: &str, key: &str) -> String {
    let node = lab.get(&format!("node {node}"));
    node["metadata"]["labels"][key].as_str().unwrap_or_default().to_owned()
}

fn start_script(lab: &Lab, name: &str, node: &str, script: &str) {
    let mut pod = Pod::manifest(name, Some(node));
    pod["spec"]["restartPolicy"] = json!("Never");
    pod["spec"]["containers"][0]["args"] = json!(["sh", "-c", script]);
    pod["spec"]["containers"][0]["readinessProbe"].take();
    lab.create(&pod);
}

/// One connection from `w1` to `cp1`, on which the marker arrives five times a second.
fn start_stream(lab: &Lab) {
    let lines = format!("while echo {MARKER}; do /bin/busybox usleep 200000; done");
    start_script(lab, "source", "cp1", &format!("{{ {lines}; }} | /bin/busybox nc -l -p 9000"));
    let source = lab.await_pod("source").address;
    let call = format!("/bin/busybox sleep 100000 | /bin/busybox nc {source} 9000");
    start_script(lab, "sink", "w1", &format!("/bin/busybox sleep 2; {call}"));
    lab.await_pod("sink");
    await_more_lines(lab);
}

/// When each line arrived, in seconds of the day.
fn arrivals(lab: &Lab) -> Vec<f64> {
    let log = lab.kubectl("logs --timestamps sink").out();
    let seconds = |line: &str| {
        let clock = line.split(['T', 'Z']).nth(1).expect("a time");
        clock.split(':').fold(0.0, |sum, it| sum * 60.0 + it.parse::<f64>().expect("a number"))
    };
    log.lines().filter(|line| line.ends_with(MARKER)).map(seconds).collect()
}

fn await_more_lines(lab: &Lab) {
    let before = arrivals(lab).len();
    eventually("the stream goes on", PATIENCE, || {
        require(arrivals(lab).len() > before + 20, before)
    });
}

/// Applies the backend, and fails unless the stream's one connection has gone on through that.
fn switch_under_traffic(lab: &Lab, backend: &str) {
    let before = arrivals(lab).len();
    set_backend(lab, backend);
    lab.apply().within(SLOW).ok();
    await_more_lines(lab);
    let arrivals = arrivals(lab);
    let gaps = arrivals[before - 1..].windows(2).map(|it| (it[1] - it[0]).rem_euclid(86_400.0));
    let longest = gaps.fold(0.0, f64::max);
    eprintln!("    to {backend}: the longest stall was {longest:.1} s");
    assert!(longest <= LONGEST_STALL_SECONDS, "the stream stalled for {longest} s");
    assert_eq!([label(lab, "cp1", BACKEND), label(lab, "w1", BACKEND)], [backend; 2]);
    lab.ironkeel("plan --exit-code").ok();
}

fn route_to_the_source(lab: &Lab) -> String {
    lab.exec("w1", "ip route get").arg(lab.await_pod("source").address).out()
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn a_running_cluster_changes_its_own() {
    let lab = Lab::hosts("--controllers 1 --workers 1");
    lab.set_node("cp1", "roles: [controller, worker]");
    lab.add_section("network: {backend: vxlan}");
    lab.install();
    start_stream(&lab);
    checks!(
        lab,
        to_host_gw_and_back,
        policies_hold_and_doctor_is_content,
        to_wireguard_only_where_it_works,
        to_a_plugin_and_back
    );
}

fn to_host_gw_and_back(lab: &Lab) {
    switch_under_traffic(lab, "host-gw");
    assert!(route_to_the_source(lab).contains(&format!("via {} ", lab.address("cp1"))));
    lab.exec("w1", "ip link").ok().never_says("ironkeel.vxlan");
    switch_under_traffic(lab, "vxlan");
    assert!(route_to_the_source(lab).contains("ironkeel.vxlan"));
    lab.ironkeel("verify").ok();
}

/// These hosts have the kernel of the machine that runs the test.
fn to_wireguard_only_where_it_works(lab: &Lab) {
    let attempt = "ip link add probe type wireguard && ip link del probe && echo works; true";
    if lab.sh("w1", attempt).out() == "works" {
        switch_under_traffic(lab, "wireguard");
    } else {
        set_backend(lab, "wireguard");
        lab.ironkeel("check").exits(1).says("[module-missing]");
        lab.apply().exits(1).says("cannot provide wireguard").says("Nothing was changed");
        let forced = lab.apply().words("--skip-check module-missing");
        forced.exits(1).says("this kernel has no WireGuard");
        lab.ironkeel("status").ok().says("with wireguard standing by");
    }
    switch_under_traffic(lab, "vxlan");
}

fn to_a_plugin_and_back(lab: &Lab) {
    lab.kubectl("delete pod source sink").ok();
    let pod = Pod::manifest("daemon", None);
    lab.create(&json!({
        "apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "daemon"},
        "spec": {
            "selector": {"matchLabels": pod["metadata"]["labels"]},
            "template": {"metadata": pod["metadata"], "spec": pod["spec"]},
        },
    }));
    // The plugin's ranges end as the hosts' addresses do.
    let await_daemons_in = |ranges: [&str; 2]| {
        eventually("the DaemonSet's pods have their addresses", PATIENCE, || {
            let pods = lab.get("pods -l app=daemon");
            let has = |range: &str| {
                let address = |it: &serde_json::Value| it["status"]["podIP"].to_string();
                items(&pods["items"]).iter().any(|it| address(it).contains(range))
            };
            require(ranges.into_iter().all(has), &pods)
        });
    };
    await_daemons_in(["10.244.0.", "10.244.1."]);

    set_backend(lab, "none");
    lab.apply().exits(1).says("the built-in pod network stays on w1");
    lab.ironkeel("status").exits(1).says("is not finished").says("none on cp1");
    let first = &lab.ironkeel("doctor -o json").exits(1).json()["findings"][0];
    assert_eq!(first["id"], "backend-changing", "{first}");
    assert_eq!([label(lab, "cp1", BACKEND), label(lab, "w1", BACKEND)], ["none", "vxlan"]);
    put(lab, "network.yaml", &addons::network(lab));
    lab.add_section(
        "addons: [{name: network, manifests: ../network.yaml, namespace: kube-system}]",
    );
    lab.apply().ok().says("drain");
    await_daemons_in(["10.244.11.", "10.244.21."]);
    for host in ["cp1", "w1"] {
        let left = lab.sh(host, "ip link; ip route; nft list tables; ls /etc/cni/net.d").ok();
        left.never_says("ironkeel.").never_says("proto 107").never_says("ironkeel-network");
    }
    lab.ironkeel("verify").ok();

    set_backend(lab, "vxlan");
    remove_section(lab, "addons");
    lab.apply().words("--prune").ok().says("drain");
    await_daemons_in(["10.244.0.", "10.244.1."]);
    lab.ironkeel("verify").ok();
    lab.ironkeel("plan --exit-code").ok();
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn wireguard_between_virtual_machines() {
    let lab = Lab::hosts("--controllers 1 --workers 1 --spare 1 --vm cp1,w1");
    lab.set_node("cp1", "roles: [controller, worker]");
    lab.set_node("spare1", "roles: [etcd]");
    lab.add_section("network: {backend: vxlan}");
    lab.install_on_emulated_machines();
    start_stream(&lab);
    checks!(
        lab,
        vxlan_shows_the_marker_and_wireguard_does_not,
        policies_hold_and_doctor_is_content,
        a_new_key_is_taken_up,
        the_way_back_keeps_the_connection,
        a_node_without_its_key_gets_nothing_in_clear_text,
    );
}

/// How many frames on the lab's network show the marker while `work` runs.
fn frames_with_the_marker(lab: &Lab, work: impl FnOnce()) -> usize {
    let (family, protocol) = (AddressFamily::Packet, SockProtocol::EthAll);
    let open = || socket::socket(family, SockType::Raw, SockFlag::SOCK_CLOEXEC, protocol);
    let tap = lab.network().run(open).expect("a packet socket");
    socket::setsockopt(&tap, sockopt::ReceiveTimeout, &TimeVal::new(1, 0)).expect("a timeout");
    let is_over = AtomicBool::new(false);
    let capture = || {
        let (mut frame, mut count) = (vec![0; 1 << 16], 0);
        while !is_over.load(Ordering::Relaxed) {
            let length = socket::recv(tap.as_raw_fd(), &mut frame, MsgFlags::empty()).unwrap_or(0);
            count += usize::from(String::from_utf8_lossy(&frame[..length]).contains(MARKER));
        }
        count
    };
    std::thread::scope(|scope| {
        let capture = scope.spawn(capture);
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Ordering::Relaxed);
        worked.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        capture.join().expect("a capture")
    })
}

fn vxlan_shows_the_marker_and_wireguard_does_not(lab: &Lab) {
    let before = frames_with_the_marker(lab, || await_more_lines(lab));
    switch_under_traffic(lab, "wireguard");
    let after = frames_with_the_marker(lab, || await_more_lines(lab));
    eprintln!("    frames with the marker: {before} with vxlan, {after} with wireguard");
    assert!(before >= 20 && after == 0);
    lab.exec("w1", "ip link").ok().says("ironkeel.wg").never_says("ironkeel.vxlan");
}

/// Not by `verify`, whose image and `kubectl` are too much for an emulated controller.
fn policies_hold_and_doctor_is_content(lab: &Lab) {
    let (sink, server) = (lab.await_pod("sink"), lab.start_pod("server", Some("cp1")));
    let place = format!("{}:8080", server.address);
    let fetch = || policies::knock_for(&sink, &place, 5);
    eventually("the server answers", PATIENCE, || fetch().attempt());
    lab.create(&policies::policy("closed", "server", json!({})));
    policies::await_silence("the sink", policies::KILLED, fetch);
    policies::delete_all(lab);
    eventually("the server answers again", PATIENCE, || fetch().attempt());
    lab.kubectl("delete pod server").ok();
    patiently(|| lab.ironkeel("doctor"));
}

/// As after the loss of its file.
fn a_new_key_is_taken_up(lab: &Lab) {
    let old = label(lab, "w1", WIREGUARD_KEY);
    lab.sh("w1", "rm /var/lib/ironkeel/wireguard/*").ok();
    eventually("status says so", PATIENCE, || {
        let status = lab.ironkeel("status").run();
        require(status.mentions("not labelled with its WireGuard key"), &status)
    });
    lab.apply().within(SLOW).ok();
    assert_ne!(label(lab, "w1", WIREGUARD_KEY), old);
    await_more_lines(lab);
}

fn the_way_back_keeps_the_connection(lab: &Lab) {
    switch_under_traffic(lab, "vxlan");
    lab.sh("w1", "ip link; ls /var/lib/ironkeel/wireguard | wc -l").ok().never_says("ironkeel.wg");
    assert_eq!(label(lab, "w1", WIREGUARD_KEY), "");
    switch_under_traffic(lab, "wireguard");
}

/// A removed node that registers again has no labels, and its kubelet may not set them.
fn a_node_without_its_key_gets_nothing_in_clear_text(lab: &Lab) {
    let (key, sink) = (label(lab, "w1", WIREGUARD_KEY), lab.await_pod("sink").address);
    // It goes on with the key and the peers that it has.
    lab.exec("w1", "systemctl stop ironkeel-node").ok();
    lab.kubectl(&format!("label node w1 {BACKEND}- {WIREGUARD_KEY}-")).ok();
    let as_kubelet = lab.kubectl("--as=system:node:w1 --as-group=system:nodes label node w1");
    as_kubelet.arg(format!("{WIREGUARD_KEY}={key}")).fails().says("forbidden");
    eventually("its pods have no route", PATIENCE, || {
        let route = lab.exec("cp1", "ip route get").arg(&sink).run();
        require(route.mentions("No route to host"), &route)
    });
    let (source, lines) = (lab.await_pod("source"), arrivals(lab).len());
    let frames = frames_with_the_marker(lab, || {
        let send = format!("/bin/busybox ping -c 3 -W 3 {sink}");
        source.exec("sh -c").arg(send).fails().says("100% packet loss");
        lab.exec("w1", "busybox ping -c 3 -W 3")
            .arg(&source.address)
            .fails()
            .says("100% packet loss");
    });
    assert_eq!((frames, arrivals(lab).len()), (0, lines));
    assert_eq!(text(&lab.get("pod sink")["status"]["phase"]), "Running");
}
