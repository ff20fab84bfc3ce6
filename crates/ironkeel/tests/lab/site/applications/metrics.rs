//! The metrics API, beside the kubelets' own figures.

use serde_json::{Value, json};

use super::await_value;
use crate::harness::{Lab, PATIENCE, Pod, eventually, items, require, text};
use crate::site::{put, remove_section};

pub const BACKEND: &str =
    "apiservice v1beta1.metrics.k8s.io --ignore-not-found -o jsonpath={.spec.service.name}";

fn raw(lab: &Lab, path: &str) -> Result<Value, String> {
    lab.kubectl("get --raw").arg(path).attempt().map(|it| serde_json::from_str(&it).expect("JSON"))
}

/// A pod that holds 30 MB and is held to a fifth of a core has figures that stand still.
pub fn top_agrees_with_the_kubelet(lab: &Lab) {
    let mut pod = Pod::manifest("steady", Some("w1"));
    let container = &mut pod["spec"]["containers"][0];
    container["args"] = json!([
        "sh",
        "-c",
        "head -c 30000000 /dev/zero >/dev/shm/ballast; httpd -p 8080; while :; do :; done"
    ]);
    container["resources"] = json!({"limits": {"cpu": "200m"}});
    lab.create(&pod);
    let row = |words: &str, name: &str| {
        let table = lab.kubectl("top").words(words).attempt()?;
        let row = table.lines().find_map(|it| it.strip_prefix(name)).ok_or(table.clone())?;
        let number = |unit: &str| {
            row.split_whitespace().find_map(|it| it.strip_suffix(unit)?.parse::<f64>().ok())
        };
        Ok::<_, String>([number("m"), number("Mi")].map(|it| it.expect("a figure")))
    };
    let own = |stats: &Value| {
        [
            stats["cpu"]["usageNanoCores"].as_f64().unwrap_or(0.0) / 1e6,
            stats["memory"]["workingSetBytes"].as_f64().unwrap_or(0.0) / 1_048_576.0,
        ]
    };
    // Their windows differ, so they agree only once both have seen the pod at its full pace.
    let figures = eventually("`kubectl top` agrees with the kubelet", PATIENCE, || {
        let (pod, node) = (row("pod -l app=steady", "steady")?, row("node", "w1")?);
        let summary = raw(lab, "/api/v1/nodes/w1/proxy/stats/summary")?;
        let stats = items(&summary["pods"])
            .iter()
            .find(|it| it["podRef"]["name"] == "steady")
            .ok_or("no such pod")?;
        let (its, host) = (own(&stats["containers"][0]), own(&summary["node"]));
        let pairs = [(pod[0], its[0]), (pod[1], its[1]), (node[1], host[1])];
        let figures = format!(
            "top and the kubelet: {pairs:.0?}, as the pod's millicores and MiB, and the node's MiB"
        );
        require(
            pairs.iter().all(|(top, own)| *own > 20.0 && (top - own).abs() < own / 10.0),
            &figures,
        )
        .map(|()| figures)
    });
    eprintln!("    {figures}");
    lab.kubectl("top pod steady --containers").ok().says("main");
    assert_eq!(
        items(
            &raw(lab, "/apis/metrics.k8s.io/v1beta1/pods?labelSelector=app%3Dsteady")
                .expect("a list")["items"]
        )
        .len(),
        1
    );
    lab.kubectl("delete pod steady").ok();
}

pub fn only_the_api_server_gets_in(lab: &Lab) {
    let spec = &lab.get("apiservice v1beta1.metrics.k8s.io")["spec"];
    assert!(spec["insecureSkipTLSVerify"].is_null() && !text(&spec["caBundle"]).is_empty());
    lab.kubectl("get --raw /apis/metrics.k8s.io/v1beta1/pods --as=nobody")
        .fails()
        .says("Forbidden");
    let file = |name: &str| lab.fetch("cp1", &format!("/etc/kubernetes/pki/{name}"));
    let call = |leaf: Option<&str>| {
        let server = "ironkeel-metrics.kube-system.svc:6452";
        let login = leaf.map(|it| {
            format!("--cert {} --key {}", file(&format!("{it}.crt")), file(&format!("{it}.key")))
        });
        let curl = lab.as_member(
            "cp1",
            &format!(
                "curl -fsS --max-time 20 --resolve {server}:127.0.0.1 --cacert {}",
                file("ca.crt")
            ),
        );
        curl.words(&login.unwrap_or_default())
            .arg(format!("https://{server}/apis/metrics.k8s.io/v1beta1/nodes"))
    };
    call(Some("front-proxy-client")).ok().says("NodeMetrics");
    call(Some("kubelet-client")).fails();
    call(None).fails();
}

/// The chart has upstream's APIService. With no `service`, the API server calls it available.
pub fn it_makes_room_for_a_metrics_server_and_comes_back(lab: &Lab) {
    put(lab, "ms/Chart.yaml", "{apiVersion: v2, name: metrics-server, version: 1.0.0}");
    put(
        lab,
        "ms/templates/api.yaml",
        "apiVersion: apiregistration.k8s.io/v1\nkind: APIService\nmetadata: {name: v1beta1.metrics.k8s.io}\nspec: {group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100}\n",
    );
    remove_section(lab, "metrics");
    lab.add_section("addons: [{name: metrics-server, chart: ../ms}]");
    lab.ironkeel("plan").ok().never_says("broken");
    lab.apply().ok();
    lab.kubectl("get apiservice v1beta1.metrics.k8s.io -o yaml")
        .ok()
        .says("meta.helm.sh/release-name")
        .never_says("ironkeel-metrics");
    remove_section(lab, "addons");
    lab.apply().ok();
    assert_eq!(lab.kubectl("get").words(BACKEND).out(), "");
    lab.apply().arg("--prune").ok();
    await_value(lab, BACKEND, "ironkeel-metrics");

    lab.kubectl("create service clusterip metrics-server --tcp=443").ok();
    await_value(lab, BACKEND, "");
    lab.kubectl("delete service metrics-server").ok();
    await_value(lab, BACKEND, "ironkeel-metrics");
}

fn await_top(lab: &Lab) {
    eventually("`kubectl top` has both workers", PATIENCE, || {
        let table =
            lab.kubectl("top node -l node-role.kubernetes.io/worker --no-headers").attempt()?;
        require(table.matches("Mi").count() == 2, table)
    });
}

pub fn they_outlive_a_controller(lab: &Lab) {
    await_top(lab);
    let holder = lab.vip_holder();
    lab.control(&format!("power {holder} off")).ok();
    await_top(lab);
    // Long enough for the others to have judged the dead one several times.
    for _ in 0..20 {
        lab.kubectl("top pod -n shop").ok().says("store-0");
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    lab.control(&format!("power {holder} on")).ok();
    lab.await_health();
    await_top(lab);
}

pub fn a_dead_node_service_blocks_no_discovery(lab: &Lab) {
    lab.sh("cp2", "systemctl kill --signal=KILL ironkeel-node; systemctl stop ironkeel-node").ok();
    await_value(lab, BACKEND, "");
    lab.kubectl(&format!("api-resources --server=https://{}:6443", lab.address("cp2"))).ok();
    lab.kubectl("create namespace brief").ok();
    lab.on_network("kubectl delete namespace brief --timeout=120s").ok();
    lab.exec("cp2", "systemctl start ironkeel-node").ok();
    await_top(lab);
}
