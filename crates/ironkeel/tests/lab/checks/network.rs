//! Checks of the pod network. They share the pods `client` and `server`, which the first starts.

use serde_json::json;

use crate::harness::{BRIDGE, Lab, PATIENCE, Pod, eventually, items, require, text};

pub const HOST_PORT: u16 = 8088;

/// On the first and the last of the nodes that take pods.
pub fn a_pod_fetches_a_page_by_service_name(lab: &Lab) {
    let nodes = lab.get("nodes");
    let nodes: Vec<_> = items(&nodes["items"])
        .iter()
        .filter(|node| !node["spec"]["taints"].to_string().contains("control-plane"))
        .map(|node| text(&node["metadata"]["name"]))
        .collect();
    let mut server = Pod::manifest("server", nodes.last().copied());
    server["spec"]["containers"][0]["ports"] =
        json!([{"containerPort": 8080, "hostPort": HOST_PORT}]);
    lab.create(&server);
    let (client, server) = (lab.start_pod("client", Some(nodes[0])), lab.await_pod("server"));
    assert_eq!(client.node == server.node, nodes.len() == 1);

    assert_eq!(client.fetch(&format!("{}:8080", server.address)).out(), "server");
    lab.kubectl("logs server").ok().says(&format!("{}:", client.address));
    server.expose();
    the_service_answers(lab);
}

pub fn the_service_answers(lab: &Lab) {
    let client = lab.await_pod("client");
    // kube-proxy and CoreDNS learn of a Service in their own time.
    let page = eventually("the Service answers", PATIENCE, || client.fetch("server").attempt());
    assert_eq!(page, "server");
}

pub fn dns_replicas_are_on_different_nodes(lab: &Lab) {
    let pods = lab.get("pods -n kube-system -l k8s-app=kube-dns");
    let ready = |pod: &&serde_json::Value| pod["status"]["containerStatuses"][0]["ready"] == true;
    let nodes: Vec<_> =
        items(&pods["items"]).iter().filter(ready).map(|pod| &pod["spec"]["nodeName"]).collect();
    assert!(nodes.len() == 2 && nodes[0] != nodes[1], "CoreDNS is ready on {nodes:?}");
}

pub fn pods_leave_room_for_the_tunnel(lab: &Lab) {
    full_packets_pass(lab, 1450);
}

pub fn pods_have_the_links_mtu(lab: &Lab) {
    full_packets_pass(lab, 1500);
}

fn full_packets_pass(lab: &Lab, mtu: u16) {
    let (client, server) = (lab.await_pod("client"), lab.await_pod("server"));
    assert_eq!(client.exec("cat /sys/class/net/eth0/mtu").out(), mtu.to_string());
    server.exec("dd if=/dev/zero of=/www/large bs=1k count=256").ok();
    let fetch =
        format!("timeout 20 /bin/busybox wget -q -O - http://{}:8080/large", server.address);
    assert_eq!(client.exec(&fetch).ok().stdout.len(), 256 * 1024);
}

pub fn a_host_port_answers_from_outside(lab: &Lab) {
    let node = lab.await_pod("server").node;
    let url = format!("http://{}:{HOST_PORT}/", lab.address(&node));
    assert_eq!(lab.on_network("curl -sS --max-time 20").arg(url).out(), "server");
}

pub fn traffic_that_leaves_is_masqueraded(lab: &Lab) {
    let client = lab.await_pod("client");
    // Any listener will do, and openssl is at hand.
    let listen = format!("openssl s_server -nocert -www -accept {BRIDGE}:8099");
    let listener = lab.on_network(&listen).spawn();
    eventually("openssl listens", PATIENCE, || {
        require(listener.printed().contains("ACCEPT"), listener.printed())
    });
    let caller = client
        .exec("sh -c")
        .arg(format!("/bin/busybox sleep 20 | /bin/busybox nc {BRIDGE} 8099"))
        .spawn();
    let connection = eventually("the pod has connected", PATIENCE, || {
        let listed = lab.on_network("ss -Htn state established sport = :8099").out();
        require(!listed.is_empty(), caller.printed()).map(|()| listed)
    });
    assert!(connection.contains(&format!(" {}:", lab.address(&client.node))), "{connection}");
}

pub fn verify_passes_and_cleans_up(lab: &Lab) {
    let objects = || lab.kubectl("get namespaces,pods,services -A -o name").out();
    let before = objects();
    lab.ironkeel("verify").ok();
    eventually("verify's objects are gone", PATIENCE, || {
        let now = objects();
        require(now.lines().all(|object| before.contains(object)), now)
    });
}
