//! Services of type LoadBalancer on a dual-stack cluster, as a machine on the nodes' network sees them.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::families::{BOTH, add_dual};
use super::remove_section;
use crate::checks::policies::{CURL_TIMED_OUT, await_silence, curl};
use crate::harness::{BRIDGE, Lab, PATIENCE, Pod, checks, eventually, items, require, text};

const POOL: &str = "loadBalancer: {addresses: [198.51.100.240-198.51.100.242, 198.51.100.243/32, '2001:db8:100::f0/126']}";
const WORKERS: [&str; 2] = ["w1", "w2"];

#[test]
#[ignore = "slow: scripts/test --all"]
fn a_pool_on_a_running_cluster() {
    let lab = Lab::hosts("--controllers 1 --workers 2");
    add_dual(&lab, "cp1", "controller");
    WORKERS.iter().for_each(|host| add_dual(&lab, host, "worker"));
    lab.add_section(BOTH);
    lab.install();
    checks!(
        lab,
        a_pool_off_the_network_is_refused,
        a_waiting_service_gets_an_address_in_each_family,
        verify_proves_one,
        the_address_leads_to_none_of_the_nodes_own_ports,
        a_local_service_keeps_the_clients_address_and_follows_its_pod,
        requests_source_ranges_and_classes_are_honoured,
        a_full_pool_is_an_event_and_a_finding,
        a_planned_reboot_fails_no_connection,
        the_address_survives_a_power_loss_with_the_api_down,
        without_the_pool_the_addresses_go,
    );
}

fn service(name: &str, app: &str, mut spec: Value) -> Value {
    spec["type"] = json!("LoadBalancer");
    spec["selector"] = json!({"app": app});
    spec["ports"] = json!([{"port": 80, "targetPort": 8080}]);
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})
}

fn addresses(lab: &Lab, name: &str) -> Vec<String> {
    let listed =
        lab.kubectl("get service -o jsonpath={.status.loadBalancer.ingress[*].ip}").arg(name);
    listed.out().split_whitespace().map(str::to_owned).collect()
}

fn await_address(lab: &Lab, name: &str) -> String {
    eventually("it has an address", PATIENCE, || {
        addresses(lab, name).into_iter().next().ok_or("none".into())
    })
}

fn await_page(lab: &Lab, address: &str) -> String {
    let host = if address.contains(':') { format!("[{address}]") } else { address.to_owned() };
    eventually(&format!("{address} answers"), PATIENCE, || curl(lab, &host).attempt())
}

/// By the MAC to which the lab's own machine sends the address's packets.
fn announcer<'a>(lab: &'a Lab, address: &str) -> &'a str {
    let known = lab.on_network("ip neighbour show").arg(address).out();
    let has_mac = |host: &&str| {
        lab.exec(host, "cat /sys/class/net/eth0/address")
            .attempt()
            .is_ok_and(|mac| known.contains(&mac))
    };
    lab.names("").into_iter().find(has_mac).unwrap_or_else(|| panic!("no host has {known}"))
}

fn a_pool_off_the_network_is_refused(lab: &Lab) {
    lab.add_section("loadBalancer: {addresses: [192.0.2.50]}");
    lab.ironkeel("plan").exits(1).says("192.0.2.50").says("network 198.51.100.0/24");
    remove_section(lab, "loadBalancer");
}

fn a_waiting_service_gets_an_address_in_each_family(lab: &Lab) {
    // On the controller, so that it outlives every worker's reboot. It serves both families.
    let mut pod = Pod::manifest("server", Some("cp1"));
    pod["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 8080}]);
    let script = &mut pod["spec"]["containers"][0]["args"][2];
    *script = json!(text(script).replace("0.0.0.0:8080", "8080"));
    lab.create(&pod);
    lab.create(&service("web", "server", json!({"ipFamilyPolicy": "RequireDualStack"})));
    lab.add_section(POOL);
    lab.apply().ok();
    await_address(lab, "web");
    assert_eq!(addresses(lab, "web"), ["198.51.100.240", "2001:db8:100::f0"]);
    for address in addresses(lab, "web") {
        assert_eq!(await_page(lab, &address), "server");
        // With nothing cached, the announcer must answer a question.
        lab.on_network("ip neighbour flush to").arg(&address).ok();
        await_page(lab, &address);
        assert!(WORKERS.contains(&announcer(lab, &address)));
    }
    lab.ironkeel("plan --exit-code").ok();
    lab.ironkeel("doctor").ok();
}

fn verify_proves_one(lab: &Lab) {
    let verified = lab.ironkeel("verify").ok();
    verified.says("announces 198.51.100.241, and each pod fetched a page");
    verified.says("announces 2001:db8:100::f1, and each pod fetched a page");
}

fn the_address_leads_to_none_of_the_nodes_own_ports(lab: &Lab) {
    let knock = |address: &str| {
        lab.on_network("timeout 1 bash -c").arg(format!(": </dev/tcp/{address}/22"))
    };
    knock(lab.address("w1")).ok();
    knock(&await_address(lab, "web")).fails();
}

fn a_local_service_keeps_the_clients_address_and_follows_its_pod(lab: &Lab) {
    lab.create(&service("near", "near", json!({"externalTrafficPolicy": "Local"})));
    let address = await_address(lab, "near");
    lab.ironkeel("status").ok().says("default/near is announced by no node");
    for worker in WORKERS {
        lab.start_pod("near", Some(worker));
        assert_eq!(await_page(lab, &address), "near");
        assert_eq!(announcer(lab, &address), worker);
        lab.kubectl("logs near").ok().says(&format!("{BRIDGE}:"));
        lab.kubectl("delete pod near").ok();
    }
    lab.kubectl("delete service near").ok();
}

fn requests_source_ranges_and_classes_are_honoured(lab: &Lab) {
    lab.create(&service("theirs", "server", json!({"loadBalancerClass": "example.test/other"})));
    lab.create(&service("chosen", "server", json!({"loadBalancerIP": "198.51.100.243"})));
    assert_eq!(await_address(lab, "chosen"), "198.51.100.243");
    assert_eq!(await_page(lab, "198.51.100.243"), "server");
    assert_eq!(lab.get("service theirs")["status"], json!({"loadBalancer": {}}));

    let ranges = json!({"spec": {"loadBalancerSourceRanges": ["192.0.2.0/24"]}});
    lab.kubectl("patch service chosen -p").arg(ranges.to_string()).ok();
    await_silence("a caller outside the ranges", CURL_TIMED_OUT, || curl(lab, "198.51.100.243"));
}

fn a_full_pool_is_an_event_and_a_finding(lab: &Lab) {
    let taken = ["one", "two"].map(|name| {
        lab.create(&service(name, "server", json!({})));
        let address = await_address(lab, name);
        await_page(lab, &address);
        address
    });
    assert_eq!(BTreeSet::from_iter(taken.iter().map(|it| announcer(lab, it))), WORKERS.into());

    lab.create(&service("late", "server", json!({})));
    let events = eventually("it has an Event", PATIENCE, || {
        let events = lab.get("events --field-selector involvedObject.name=late");
        require(!items(&events["items"]).is_empty(), "none").map(|()| events)
    });
    assert_eq!(events["items"][0]["reason"], "PoolFull");
    for command in ["status", "doctor"] {
        lab.ironkeel(command).ok().says("default/late has no address").says("is in use");
    }
    lab.kubectl("delete service one").ok();
    assert_eq!(await_address(lab, "late"), taken[0]);
}

fn a_planned_reboot_fails_no_connection(lab: &Lab) {
    let address = await_address(lab, "web");
    await_page(lab, &address);
    let first = announcer(lab, &address);
    let poll = format!("while sleep 0.1; do curl -sS --max-time 10 http://{address}/ 2>&1; done");
    let client = lab.on_network("sh -c").arg(poll).spawn();
    lab.ironkeel("node reboot --yes").arg(first).ok();
    let pages = client.printed();
    eprintln!("    {} connections", pages.lines().count());
    assert!(pages.lines().count() > 20 && pages.lines().all(|it| it == "server"), "{pages}");
    assert_ne!(announcer(lab, &address), first);
    assert_eq!(await_address(lab, "web"), address);
}

fn the_address_survives_a_power_loss_with_the_api_down(lab: &Lab) {
    let address = await_address(lab, "web");
    await_page(lab, &address);
    let first = announcer(lab, &address);
    lab.exec("cp1", "systemctl stop kube-apiserver").ok();
    // The other candidates then know of the address only from their own notes.
    for host in lab.names("").into_iter().filter(|host| *host != first) {
        lab.exec(host, "systemctl restart ironkeel-node").ok();
    }
    lab.control(&format!("power {first} off")).ok();
    assert_eq!(await_page(lab, &address), "server");
    assert_ne!(announcer(lab, &address), first);
    lab.exec("cp1", "systemctl start kube-apiserver").ok();
    lab.control(&format!("power {first} on")).ok();
    lab.await_health();
    assert_eq!(await_address(lab, "web"), address);
}

fn without_the_pool_the_addresses_go(lab: &Lab) {
    remove_section(lab, "loadBalancer");
    lab.apply().ok().says("the Service default/web loses its address 198.51.100.240");
    eventually("its status is empty", PATIENCE, || {
        require(addresses(lab, "web").is_empty(), "it is not")
    });
    lab.on_network("ip neighbour flush to 198.51.100.240").ok();
    curl(lab, "198.51.100.240").fails();
    lab.ironkeel("plan --exit-code").ok();
}
