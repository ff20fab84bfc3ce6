//! firewalld and ufw, on containers.

use serde_json::json;

use crate::harness::{Lab, PATIENCE, Pod, checks, eventually};

const FIREWALLD: &str = "cp1";
const UFW: &str = "w1";
/// All that a person would see of each.
const LISTINGS: [(&str, &str); 2] = [
    (
        FIREWALLD,
        "firewall-cmd --list-all-zones; firewall-cmd --list-all-policies; ls /etc/firewalld/policies /etc/firewalld/zones",
    ),
    (UFW, "ufw status"),
];

#[test]
#[ignore = "slow: scripts/test --all"]
fn are_opened_and_closed_again() {
    let lab = Lab::hosts(
        "--controllers 1 --workers 1 --spare 1 --profile cp1=firewalld-selinux,w1=ufw-apparmor",
    );
    lab.set_node(UFW, "roles: [worker], ssh: {user: ops}");
    lab.sh_on(&[FIREWALLD, UFW], "systemctl is-system-running --wait");
    // One rule that a reload would drop, and one that Ironkeel would make too.
    lab.sh(FIREWALLD, "firewall-cmd --add-port=8443/tcp; busybox httpd -p 8444 -h /mnt").ok();
    lab.sh(UFW, "ufw default deny outgoing; ufw allow from 10.244.0.0/16").ok();
    let listings = || LISTINGS.map(|(host, script)| lab.sh(host, script).out());
    let before = listings();
    checks!(
        lab,
        sudo_rs_refuses_in_its_own_words,
        apply_opens_them,
        strangers_reach_only_what_is_published,
        #[slow]
        they_stay_open_through_a_reload_and_a_reboot,
        #[slow]
        a_node_joins_and_leaves,
        #[slow]
        lost_rules_are_named_and_made_again,
    );
    lab.ironkeel("reset --yes").ok();
    assert_eq!(listings(), before);
}

fn sudo_rs_refuses_in_its_own_words(lab: &Lab) {
    lab.sh(UFW, "mv /etc/sudoers.d/ops /root").ok();
    let checked = lab.ironkeel("check").run();
    lab.sh(UFW, "mv /root/ops /etc/sudoers.d").ok();
    checked.says("[sudo-").never_says("cannot reach").never_says("requiretty");
}

fn apply_opens_them(lab: &Lab) {
    lab.ironkeel("check").ok();
    lab.ironkeel("plan").ok().says("open firewalld to the cluster").says("open ufw to the cluster");
    lab.install().never_says("no-sharing");
    lab.ironkeel("doctor").ok().never_says("firewall");
    lab.ironkeel("plan --exit-code").ok();
    lab.exec(FIREWALLD, "firewall-cmd --query-port=8443/tcp").ok();
}

fn strangers_reach_only_what_is_published(lab: &Lab) {
    let fetch = |host: &str, port: u16| {
        lab.on_network("curl -sS --max-time 2").arg(format!("http://{}:{port}/", lab.address(host)))
    };
    let mut pod = Pod::manifest("web", Some(UFW));
    pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 8080, "hostPort": 8090}]);
    lab.create(&pod);
    lab.await_pod("web");
    lab.kubectl("create service nodeport web --tcp=80:8080 --node-port=30080").ok();
    for (host, port) in [(UFW, 8090), (UFW, 30080), (FIREWALLD, 30080)] {
        eventually("the pod answers", PATIENCE, || fetch(host, port).attempt());
    }
    fetch(FIREWALLD, 8444).fails();
    let call_the_api = || lab.sh("spare1", "busybox nc -w 2 198.51.100.11 6443 </dev/null");
    let ban = "rich-rule='rule family=ipv4 source address=198.51.100.101 reject'";
    call_the_api().ok();
    lab.sh(FIREWALLD, &format!("firewall-cmd --add-{ban}")).ok();
    call_the_api().fails();
    lab.sh(FIREWALLD, &format!("firewall-cmd --remove-{ban}")).ok();
    lab.ironkeel("status").ok();
}

fn they_stay_open_through_a_reload_and_a_reboot(lab: &Lab) {
    lab.exec(FIREWALLD, "firewall-cmd --reload").ok();
    lab.exec(UFW, "ufw reload").ok();
    lab.ironkeel("verify").ok();
    for host in [FIREWALLD, UFW] {
        lab.control(&format!("power {host} cycle")).ok();
    }
    lab.await_health();
    lab.ironkeel("plan --exit-code").ok();
    lab.exec(FIREWALLD, "firewall-cmd --add-port=8443/tcp").ok();
}

fn a_node_joins_and_leaves(lab: &Lab) {
    let (file, address) = (lab.file(), lab.address("spare1"));
    lab.set_node("spare1", "roles: [worker]");
    lab.apply().words("--only spare1").ok();
    lab.exec(UFW, "ufw status").ok().says(address);
    lab.set_file(&file);
    lab.apply().words("--prune").ok();
    LISTINGS.iter().for_each(|(host, script)| _ = lab.sh(host, script).ok().never_says(address));
}

fn lost_rules_are_named_and_made_again(lab: &Lab) {
    lab.sh(
        FIREWALLD,
        "rm /etc/firewalld/policies/*; firewall-cmd --reload; firewall-cmd --add-port=8443/tcp",
    )
    .ok();
    let first = lab.ironkeel("doctor -o json").exits(1).json()["findings"][0].take();
    assert!(first["id"] == "firewall-closed" && first["node"] == FIREWALLD, "{first}");
    lab.apply().ok();
}
