//! A mirror, a registry and an identity provider that the hosts reach only through tinyproxy.

use super::{put, registry, remove_section, sign_in};
use crate::checks::mirror::{self, Mishap, Server};
use crate::harness::{BRIDGE, Lab, Running, checks};

const OUTSIDE: &str = "203.0.113.1";
const PASSWORD: &str = "lab-only-pass";

/// From then on, only the proxy leads from the hosts to [`OUTSIDE`].
fn start(lab: &Lab) -> Running {
    lab.on_network(&format!("ip address add {OUTSIDE}/32 dev lo")).ok();
    for host in lab.names("") {
        lab.exec(host, &format!("ip route add unreachable {OUTSIDE}")).ok();
    }
    let log = lab.scratch("proxy.log");
    let config = format!(
        "Port 3128\nListen {BRIDGE}\nBasicAuth nodes {PASSWORD}\nLogLevel Connect\nLogFile {log:?}\n"
    );
    put(lab, "proxy.conf", &config);
    put(lab, "pass", PASSWORD);
    lab.on_network("tinyproxy -d -c").arg(lab.scratch("proxy.conf")).spawn()
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn downloads_from_beyond_it_and_from_beside_the_node() {
    let lab = &Lab::hosts("--controllers 1 --workers 0");
    let (_proxy, folder) = (start(lab), mirror::folder(lab));
    mirror::vouch_for(lab, &folder);
    lab.add_section(&format!(
        "proxy: {{http: 'http://{BRIDGE}:3128', username: nodes, password: {{file: ../pass}}}}"
    ));
    for address in [OUTSIDE, BRIDGE] {
        let server = Server::at(lab, address, folder.clone());
        lab.set_line(mirror::KEY, &server.url);
        lab.exec("cp1", "rm -rf /opt/ironkeel/kubectl").ok();
        let events = lab
            .served("apply --yes -o json")
            .within(std::time::Duration::from_secs(600))
            .ok()
            .events();
        let is_own = |it: &serde_json::Value| {
            it["summary"] == "deliver kubectl 1.34.3" && it["from"] == "cp1"
        };
        assert!(events.iter().any(is_own), "{events:?}");
        let log = std::fs::read_to_string(lab.scratch("proxy.log")).expect("the proxy's log");
        assert_eq!(log.contains(&server.url), address == OUTSIDE, "{log}");
    }
    let server = Server::beside_hosts(lab, folder);
    server
        .mishaps
        .lock()
        .unwrap()
        .extend([("/kubectl", Mishap::None), ("/kubectl", Mishap::Trickle)]);
    lab.set_line(mirror::KEY, &server.url);
    lab.exec("cp1", "rm -rf /opt/ironkeel/kubectl").ok();
    lab.served("apply --yes").ok().says("cp1 could not download").says("it came at only 0 kB/s");
    lab.exec("cp1", "/opt/ironkeel/bin/kubectl version --client").ok();
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn images_and_sign_in_from_beyond_it() {
    let lab = Lab::hosts("--controllers 1 --workers 1");
    let _proxy = start(&lab);
    let _servers = (registry::start(&lab, OUTSIDE), sign_in::start(&lab, OUTSIDE));
    let entry = registry::entry(&lab, OUTSIDE);
    let mirrored = entry.replace("host: '", "host: images.test, mirrors: 'https://");
    lab.add_section(&format!(
        "proxy: {{http: 'http://{BRIDGE}:3128', username: nodes, password: {{file: ../pass}}}}\n\
         registries: [{{{entry}}}, {{{mirrored}}}]"
    ));
    checks!(
        lab,
        wrong_logins_are_named,
        a_pod_pulls_through_it,
        sign_in::a_token_gets_its_groups_rights_and_no_more,
        sign_in::an_expired_token_gets_none,
        cluster_traffic_bypasses_it,
        sign_in::a_binding_leaves_with_its_entry,
        all_of_it_can_be_removed
    );
}

fn wrong_logins_are_named(lab: &Lab) {
    lab.ironkeel("check -o json").ok().never_says("-unusable");
    for (file, right, sign) in
        [("pass", PASSWORD, "refuses the login"), ("pull", registry::PASSWORD, "401")]
    {
        put(lab, file, "lab-only-wrong");
        lab.ironkeel("check -o json")
            .run()
            .says("registry-unusable")
            .says(sign)
            .never_says("lab-only");
        put(lab, file, right);
    }
}

fn a_pod_pulls_through_it(lab: &Lab) {
    lab.ironkeel("plan").ok().never_says("lab-only");
    lab.install().never_says("lab-only");
    registry::run_image(lab, "direct", &format!("{OUTSIDE}:5000/team/app:1"), "Always");
    registry::run_image(lab, "mirrored", "images.test/team/app:1", "Always");
    for host in lab.names("") {
        lab.sh(host, "journalctl; systemctl show containerd kube-apiserver")
            .ok()
            .never_says("lab-only");
    }
}

fn cluster_traffic_bypasses_it(lab: &Lab) {
    lab.ironkeel("verify").ok();
    let log = std::fs::read_to_string(lab.scratch("proxy.log")).expect("the proxy's log");
    let requests = log.lines().filter_map(|line| line.split_once("Request (")?.1.split(' ').nth(4));
    let asked = std::collections::BTreeSet::from_iter(requests.map(str::to_owned));
    assert_eq!(asked, [5000, 8443].map(|port| format!("{OUTSIDE}:{port}")).into(), "{log}");
}

fn all_of_it_can_be_removed(lab: &Lab) {
    for key in ["proxy", "registries", "oidc", "trustedCAs"] {
        remove_section(lab, key);
    }
    // The lab's containerd restarts only on a drained node.
    lab.apply().words("--allow-bare-pod-loss").ok();
    for host in lab.names("") {
        let search = format!(
            "grep -rls -e {OUTSIDE} -e 3128$ -e lab-only /etc/systemd /etc/kubernetes /etc/ironkeel /etc/containerd /var/lib/kubelet/config.json || true"
        );
        assert_eq!(lab.sh(host, &search).out(), "");
    }
    lab.kubectl("get clusterrolebindings -o wide").ok().never_says("oidc:");
}
