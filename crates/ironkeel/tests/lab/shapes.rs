//! Clusters of other shapes, networks and versions than the standard one.

use ipnet::IpNet;
use serde_json::json;

use crate::checks::{
    deliveries, downloads, hosts, mirror, network, operator, policies, reset, service_addresses,
    strangers,
};
use crate::harness::{Lab, checks, items, text};
use crate::lifecycle::failover;

#[test]
fn single_node_without_nft_then_reset() {
    let lab = Lab::hosts("--controllers 1 --workers 0 --kubernetes 1.32.3");
    hosts::remove_nft(&lab, "cp1");
    lab.install();
    assert_eq!(lab.ready_nodes(), ["cp1"]);
    assert_kubernetes(&lab, "v1.32.3");
    checks!(
        lab,
        network::a_pod_fetches_a_page_by_service_name,
        network::pods_leave_room_for_the_tunnel,
        network::a_host_port_answers_from_outside,
        network::traffic_that_leaves_is_masqueraded,
        network::verify_passes_and_cleans_up,
        policies::the_api_refuses_them_without_nft,
        strangers::only_ssh_and_the_api_are_open,
        strangers::a_route_leads_to_no_pod_or_service,
        strangers::the_tunnel_takes_packets_only_from_nodes,
        #[slow]
        strangers::the_ports_are_closed_from_boot,
        service_addresses::a_killed_apply_leaks_none,
        reset::it_asks_first,
        reset::it_leaves_volumes_and_nothing_else,
        reset::apply_then_makes_a_fresh_cluster,
        network::a_pod_fetches_a_page_by_service_name,
        #[slow]
        policies::nft_lifts_the_refusal_and_must_then_stay,
        reset::lab_down_leaves_nothing,
    );
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn host_gw_with_other_ranges_and_newer_programs_from_an_http_mirror() {
    let lab = Lab::hosts("--controllers 1 --workers 2 --kubernetes 1.33.4");
    for host in lab.names("") {
        hosts::remove_iptables(&lab, host);
    }
    mirror::use_newest_versions(&lab);
    lab.edit("api: {", "api: {port: 8443, ");
    lab.add_section(
        "network: {backend: host-gw, podSubnet: 172.20.0.0/22, nodePrefix: 26, \
         serviceSubnet: 172.21.8.0/23, dnsDomain: lab.test}",
    );
    lab.forget_parcels();
    let server = mirror::Server::start(mirror::folder(&lab));
    mirror::vouch_for(&lab, &mirror::folder(&lab));
    lab.set_line(mirror::KEY, &server.url);

    lab.remove_node("w2");
    downloads::install_while_a_second_apply_is_refused(&lab, &server);
    downloads::a_new_worker_gets_only_what_it_lacks(&lab, &server, "w2");
    assert_eq!(lab.ready_nodes(), ["cp1", "w1", "w2"]);
    assert_kubernetes(&lab, "v1.33.4");
    checks!(
        lab,
        network::a_pod_fetches_a_page_by_service_name,
        the_other_ranges_are_in_use,
        the_versions_in_the_file_run,
        network::pods_have_the_links_mtu,
        network::a_host_port_answers_from_outside,
        network::traffic_that_leaves_is_masqueraded,
        #[slow]
        network::verify_passes_and_cleans_up,
        strangers::a_route_leads_to_no_pod_or_service,
        #[slow]
        policies::they_hold_and_explain_agrees,
        #[slow]
        strangers::all_rules_come_back_after_a_flush,
        #[slow]
        strangers::the_file_can_allow_one,
        operator::a_second_apply_changes_nothing,
        reset::it_clears_every_host_and_nftables,
    );
}

#[test]
fn nodes_that_reach_the_mirror() {
    let lab = Lab::hosts("--controllers 1 --workers 1 --spare 1");
    deliveries::nodes_download_for_themselves(&lab);
    lab.fetch_kubeconfig();
    assert_eq!(lab.ready_nodes(), ["cp1", "w1"]);
    lab.sh("w1", "ls /opt/ironkeel/cni*/*").ok().says("ptp").never_says("macvlan");
    deliveries::images_are_pruned(&lab);
    lab.set_node("spare1", "roles: [worker]");
    deliveries::a_false_agent_is_not_run(&lab, "spare1");
    lab.remove_node("spare1");
    deliveries::damaged_programs_are_replaced_and_never_passed_on(&lab, "spare1");
    // The runtime unpacks an image again as a pod needs it, so this is no fault.
    let snapshots = "/opt/ironkeel/bin/ctr -n k8s.io snapshots";
    let remove = format!("{snapshots} rm $({snapshots} ls | grep -o '^sha256:[0-9a-f]*')");
    lab.sh("spare1", &remove).ok();
    lab.served("status").ok();
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn separate_etcd_and_a_network_of_ones_own() {
    let lab = Lab::hosts("--controllers 1 --workers 0 --spare 3");
    for host in lab.names("spare") {
        lab.set_node(host, "roles: [etcd]");
    }
    lab.add_section("network: {backend: none}");
    deliveries::wall_off(&lab);
    let applied = lab.apply().words("-o json").ok();
    applied.says("no-pod-network");
    deliveries::assert_the_operator_stood_in(&applied);
    lab.fetch_kubeconfig();
    assert_eq!(lab.kubectl("get nodes -o name").out(), "node/cp1");
    assert_eq!(lab.ready_nodes(), [""; 0]);
    checks!(
        lab,
        etcd_runs_on_its_own_nodes,
        a_bridge_config_makes_the_node_ready,
        network::a_pod_fetches_a_page_by_service_name,
        network::verify_passes_and_cleans_up,
        operator::a_second_apply_changes_nothing,
        the_api_outlives_an_etcd_member,
    );
}

fn assert_kubernetes(lab: &Lab, version: &str) {
    let server = lab.kubectl("version -o json").ok().json();
    assert!(text(&server["serverVersion"]["gitVersion"]).starts_with(version), "{server}");
    for node in items(&lab.get("nodes")["items"]) {
        let info = &node["status"]["nodeInfo"];
        assert!(text(&info["kubeletVersion"]).starts_with(version), "{info}");
    }
}

fn the_other_ranges_are_in_use(lab: &Lab) {
    let ranges = lab.kubectl("get nodes -o jsonpath={..podCIDR}").out();
    // Kubernetes may skip a range, so any of the subnet's will do.
    let subnet: IpNet = "172.20.0.0/22".parse().expect("a subnet");
    let is_its = |range: IpNet| subnet.contains(&range) && range.prefix_len() == 26;
    let parsed = ranges.split(' ').map(|range| range.parse().expect("a range"));
    assert_eq!(parsed.filter(|range| is_its(*range)).count(), 3, "{ranges}");
    assert_eq!(lab.get("service kubernetes")["spec"]["clusterIP"], "172.21.8.1");
    lab.kubectl("config view").ok().says("https://198.51.100.10:8443");

    let client = lab.await_pod("client");
    client.exec("cat /etc/resolv.conf").ok().says("nameserver 172.21.8.10");
    assert_eq!(client.fetch("server.default.svc.lab.test").out(), "server");
    let server = lab.await_pod("server");
    let route = lab.exec(&client.node, "ip route get").arg(&server.address).ok();
    route.says(&format!("via {} ", lab.address(&server.node))).never_says("vxlan");
}

fn the_versions_in_the_file_run(lab: &Lab) {
    let version = |key| lab.line(&format!("{key}: {{version: ")).replace('}', "");
    lab.etcdctl("cp1", "endpoint status").ok().says(&version("etcd"));
    lab.kubectl("get node w1 -o wide")
        .ok()
        .says(&format!("containerd://{}", version("containerd")));
}

fn etcd_runs_on_its_own_nodes(lab: &Lab) {
    let members = lab.etcdctl("spare1", "member list -w json").ok().json();
    let mut names: Vec<_> = items(&members["members"]).iter().map(|it| text(&it["name"])).collect();
    names.sort_unstable();
    assert_eq!(names, lab.names("spare"));
    let units: Vec<_> = lab.invocations().into_keys().collect();
    let apart = units.iter().filter(|unit| unit.starts_with("spare") || unit.contains("etcd"));
    let wanted = names
        .iter()
        .flat_map(|name| ["etcd", "ironkeel-node"].map(|unit| format!("{name}/{unit}.service")));
    assert!(apart.cloned().eq(wanted), "{units:?}");
    lab.exec("spare1", "grep -rl PRIVATE /etc/kubernetes /var/lib/ironkeel")
        .ok()
        .never_says("ca.key")
        .never_says("keyring");
}

fn a_bridge_config_makes_the_node_ready(lab: &Lab) {
    assert_eq!(lab.sh("cp1", "find /etc -path '/etc/cni/*' -type f").out(), "");
    let range = &lab.get("node cp1")["spec"]["podCIDR"];
    let config = json!({"cniVersion": "1.0.0", "name": "own", "plugins": [{
        "type": "bridge",
        "bridge": "own0",
        "isDefaultGateway": true,
        "ipMasq": true,
        // `verify` has a lone pod reach itself through its Service.
        "hairpinMode": true,
        "ipam": {"type": "host-local", "subnet": range},
    }]});
    lab.write("cp1", "/etc/cni/net.d/10-own.conflist", &config.to_string());
    lab.await_health();
    assert_eq!(lab.ready_nodes(), ["cp1"]);
    lab.exec("cp1", "ip link").ok().says("own0").never_says("ironkeel");
}

fn the_api_outlives_an_etcd_member(lab: &Lab) {
    lab.exec("spare1", "systemctl stop etcd").ok();
    failover::the_cluster_works(lab);
    lab.ironkeel("status").exits(1).says("etcd on spare1 is down");
}
