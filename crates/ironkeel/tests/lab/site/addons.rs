//! Manifests and a Helm chart, on a cluster whose pod network is an add-on too.

use super::put;
use crate::harness::{Lab, checks};

/// Each host takes the range that ends as its address does, and routes to the other's.
const NETWORK: &str = r#"
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: routed}
spec:
  selector: {matchLabels: {app: routed}}
  template:
    metadata: {labels: {app: routed}}
    spec:
      hostNetwork: true
      tolerations: [{operator: Exists}]
      volumes: [{name: cni, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}]
      containers:
        - name: main
          image: lab.test/busybox:1
          securityContext: {capabilities: {add: [NET_ADMIN]}}
          volumeMounts: [{name: cni, mountPath: /cni}]
          env: [{name: HOST, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]
          args:
            - sh
            - -ec
            - |
              for other in HOSTS; do
                [ $other = $HOST ] || /bin/busybox ip route replace 10.244.${other##*.}.0/24 via $other
              done
              echo '{"cniVersion": "0.4.0", "name": "routed", "plugins": [{"type": "bridge", "isDefaultGateway": true,
                "ipam": {"type": "host-local", "subnet": "10.244.'${HOST##*.}'.0/24"}}]}' >/cni/10-routed.conflist
              exec /bin/busybox sleep 100000
"#;

/// The object comes before its definition and its namespace.
const SHOP: &str = "
{apiVersion: shop.test/v1, kind: Shelf, metadata: {name: top, namespace: shop}}
---
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: shelves.shop.test}
spec:
  group: shop.test
  scope: Namespaced
  names: {kind: Shelf, plural: shelves}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

const WEB: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: main
          image: lab.test/busybox:1
          args: [sleep, '100000']
          env: [{name: WORD, value: {{ .Values.word | quote }} }]
";

const ADDONS: [&str; 3] = [
    "{name: network, manifests: ../network.yaml, namespace: kube-system}",
    "{name: shop, manifests: ../shop, namespace: shop}",
    "{name: web, chart: ../web, values: ../values.yaml}",
];
const PASSWORD: &str = "lab-only-till-code";

/// A network plugin for `cp1` and `w1`.
pub fn network(lab: &Lab) -> String {
    NETWORK.replace("HOSTS", &format!("{} {}", lab.address("cp1"), lab.address("w1")))
}

pub fn write_chart(lab: &Lab) {
    put(lab, "web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
    put(lab, "web/values.yaml", "word: default");
    put(lab, "web/templates/web.yaml", WEB);
}

pub fn word(lab: &Lab) -> String {
    lab.kubectl("get deployment web -o jsonpath={..env[0].value}").out()
}

fn set_prices(lab: &Lab, data: &str) {
    let body =
        format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: prices}}, data: {data}}}");
    put(lab, "shop/prices.yaml", &body);
}

fn set_till(lab: &Lab, code: &str) {
    let body = format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{name: till}}, stringData: {{code: {code}}}}}"
    );
    put(lab, "shop/till.yaml", &body);
}

fn price(lab: &Lab) -> String {
    lab.kubectl("-n shop get configmap prices -o jsonpath={.data.tea}").out()
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn installed_changed_and_removed() {
    let lab = Lab::hosts("--controllers 1 --workers 1");
    put(&lab, "network.yaml", &network(&lab));
    put(&lab, "shop/base.yaml", SHOP);
    put(&lab, "values.yaml", "word: first");
    set_prices(&lab, "{tea: '1'}");
    set_till(&lab, PASSWORD);
    write_chart(&lab);
    lab.add_section(&format!("network: {{backend: none}}\naddons: [{}]", ADDONS.join(", ")));
    lab.add_section("helm: {version: 3.19.0}");
    checks!(
        lab,
        the_network_addon_makes_the_nodes_ready,
        changes_and_drift_show_in_the_plan,
        helm_4_takes_over_a_release_of_helm_3,
        a_broken_one_is_named_and_the_cluster_is_mended,
        unenforced_policies_are_named,
        pruning_spares_data_and_what_others_made
    );
}

fn the_network_addon_makes_the_nodes_ready(lab: &Lab) {
    lab.install().never_says(PASSWORD);
    assert_eq!(lab.ready_nodes(), ["cp1", "w1"]);
    assert_eq!([price(lab), word(lab)], ["1", "first"]);
    assert_eq!(lab.get("deployment web")["status"]["readyReplicas"], 1);
    lab.kubectl("-n shop get shelf top").ok();
    lab.ironkeel("verify").ok();
    lab.ironkeel("plan --exit-code").ok();
}

fn changes_and_drift_show_in_the_plan(lab: &Lab) {
    lab.kubectl("-n shop patch configmap prices -p").arg(r#"{"data": {"tea": "by hand"}}"#).ok();
    put(lab, "values.yaml", "word: second");
    set_till(lab, "lab-only-new-code");
    let plan = lab.ironkeel("plan").ok();
    plan.says("by hand").says("second").says("till");
    plan.never_says("lab-only").never_says("bGFiLW9ubHkt");
    lab.apply().ok().never_says("lab-only");
    assert_eq!([price(lab), word(lab)], ["1", "second"]);
    lab.ironkeel("plan --exit-code").ok();
}

fn helm_4_takes_over_a_release_of_helm_3(lab: &Lab) {
    super::remove_section(lab, "helm");
    lab.kubectl("set env deployment web WORD=by-hand").ok();
    put(lab, "values.yaml", "word: taken");
    lab.apply().ok();
    assert_eq!(word(lab), "taken");
    lab.exec("cp1", "ls /opt/ironkeel/helm").ok().says("4.2.0");
    lab.ironkeel("plan --exit-code").ok();
}

fn a_broken_one_is_named_and_the_cluster_is_mended(lab: &Lab) {
    set_prices(lab, "{'not a key': '2'}");
    lab.exec("w1", "systemctl stop kube-proxy").ok();
    lab.apply().exits(1).says("shop/prices.yaml").says("ConfigMap").says("not a key");
    lab.exec("w1", "systemctl is-active kube-proxy").ok();
    set_prices(lab, "{tea: '2'}");
    lab.apply().ok();
    assert_eq!(price(lab), "2");
}

fn unenforced_policies_are_named(lab: &Lab) {
    lab.create(&serde_json::json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "closed"}, "spec": {"podSelector": {}},
    }));
    lab.ironkeel("doctor -o json").run().says("policies-unenforced").says("default/closed");
}

fn pruning_spares_data_and_what_others_made(lab: &Lab) {
    lab.kubectl("-n shop create configmap theirs").ok();
    std::fs::remove_file(lab.scratch("shop/till.yaml")).expect("the file");
    lab.set_line("addons: ", &format!("[{}]", ADDONS[..2].join(", ")));
    lab.apply().ok().says("apply --prune");
    lab.kubectl("-n shop get secret till").fails().says("NotFound");
    assert_eq!(word(lab), "taken");

    lab.set_line("addons: ", &format!("[{}]", ADDONS[0]));
    lab.apply().arg("--prune").ok().says("--allow-addon-data-loss");
    lab.kubectl("get deployment web").fails().says("NotFound");
    lab.kubectl("-n shop get configmaps").ok().says("theirs").never_says("prices");
    lab.kubectl("get crd shelves.shop.test").ok();

    lab.apply().words("--prune --allow-addon-data-loss").ok();
    lab.kubectl("wait --for=delete --timeout=120s namespace/shop crd/shelves.shop.test").ok();
    lab.ironkeel("plan --exit-code").ok().never_says("shop");
}
