//! Dual stack behind the host firewall, and IPv6 alone.

use crate::checks::strangers;
use crate::harness::{Lab, PATIENCE, Run, checks, eventually, items, text};

pub const BOTH: &str = "network: {podSubnet: [10.244.0.0/16, 'fd00:10:244::/48'], serviceSubnet: [10.96.0.0/16, 'fd00:10:96::/112']}";

fn ipv6(lab: &Lab, host: &str) -> String {
    lab.address(host).replace("198.51.100.", "2001:db8:100::")
}

pub fn add_dual(lab: &Lab, host: &str, roles: &str) {
    lab.set_node(host, &format!("secondAddress: '{}', roles: [{roles}]", ipv6(lab, host)));
}

fn knock(lab: &Lab, from: &str, address: &str, port: u16) -> Run {
    lab.exec(from, "timeout 2 bash -c").arg(format!(": </dev/tcp/{address}/{port}"))
}

fn verify(lab: &Lab) {
    lab.ironkeel("verify").ok();
    lab.ironkeel("doctor").ok();
    lab.ironkeel("plan --exit-code").ok();
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn dual_stack_behind_the_firewall() {
    let lab = Lab::hosts("--controllers 1 --workers 1 --spare 1");
    add_dual(&lab, "cp1", "controller, worker");
    add_dual(&lab, "w1", "worker");
    lab.add_section(BOTH);
    lab.install();
    checks!(
        lab,
        verify,
        pods_have_both_families,
        a_spare_host_is_shut_out,
        a_source_that_would_be_shut_out_is_named,
        it_joins_and_the_firewall_goes
    );
}

fn pods_have_both_families(lab: &Lab) {
    let (client, _server) =
        (lab.start_pod("client", Some("cp1")), lab.start_pod("server", Some("w1")));
    let server = lab.get("pod server");
    let addresses = items(&server["status"]["podIPs"]);
    assert!(
        addresses.len() == 2 && text(&addresses[1]["ip"]).starts_with("fd00:10:244:"),
        "{addresses:?}"
    );
    client.exec("ping -c 1 -W 10").arg(text(&addresses[1]["ip"])).ok();
}

fn spare(lab: &Lab) -> &str {
    lab.names("").into_iter().find(|host| !["cp1", "w1"].contains(host)).expect("a spare")
}

fn a_spare_host_is_shut_out(lab: &Lab) {
    let (spare, cp1) = (spare(lab), lab.address("cp1"));
    for (address, port) in [(cp1, 2379), (cp1, 2380), (cp1, 10250), (&ipv6(lab, "cp1"), 10250)] {
        knock(lab, "w1", address, port).ok();
        knock(lab, spare, address, port).exits(124);
    }
    knock(lab, spare, lab.address("w1"), 10250).exits(124);
    knock(lab, spare, cp1, 22).ok();
    knock(lab, spare, cp1, 6443).ok();
}

/// `cp1` is left out of the run, and `w1` hears of the new worker only from the API.
fn it_joins_and_the_firewall_goes(lab: &Lab) {
    add_dual(lab, spare(lab), "worker");
    lab.apply().arg("--only").arg(spare(lab)).ok();
    assert_eq!(lab.ready_nodes().len(), 3);
    knock(lab, spare(lab), lab.address("cp1"), 6447).ok();
    eventually("w1 lets it in", PATIENCE, || {
        knock(lab, spare(lab), &ipv6(lab, "w1"), 10250).attempt()
    });
    strangers::knock(lab, "cp1", 2379).exits(strangers::TIMED_OUT);
    lab.add_section("firewall: {enabled: false}");
    lab.apply().ok();
    strangers::knock(lab, "cp1", 2379).ok();
    lab.exec("cp1", "ls -R /etc/ironkeel /etc/systemd/system").ok().never_says("firewall");
}

/// As with an address that a routing daemon prefers.
fn a_source_that_would_be_shut_out_is_named(lab: &Lab) {
    let route = format!("{} dev eth0 src 198.51.100.77", lab.address("cp1"));
    lab.sh("w1", &format!("ip address add 198.51.100.77/32 dev eth0; ip route add {route}")).ok();
    let checked = lab.ironkeel("check").run();
    lab.sh("w1", "ip address del 198.51.100.77/32 dev eth0").ok();
    checked.says("w1 calls cp1 from 198.51.100.77").says("firewall.allow").never_says("nft insert");
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn ipv6_alone() {
    let lab = Lab::hosts("--controllers 3 --workers 0");
    lab.set_file(&lab.file().replace("198.51.100.", "2001:db8:100::"));
    for host in lab.names("") {
        lab.exec(host, "ip -4 address flush dev eth0").ok();
    }
    lab.install();
    checks!(lab, verify, the_floating_address_moves);
}

fn the_floating_address_moves(lab: &Lab) {
    lab.kubectl("config view --minify").ok().says("https://[2001:db8:100::10]:6443");
    assert_eq!(lab.ready_nodes().len(), 3);
    let holds =
        |host: &&str| !lab.exec(host, "ip -o address show to 2001:db8:100::10").out().is_empty();
    let holder = lab.names("").into_iter().find(holds).expect("a holder");
    lab.control(&format!("power {holder} off")).ok();
    eventually("another answers", PATIENCE, || lab.kubectl("get nodes").attempt());
}
