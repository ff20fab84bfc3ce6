//! Traefik on host ports, with Ingresses and Gateways.

use serde_json::json;

use super::await_value;
use crate::harness::{Lab, PATIENCE, eventually, require};
use crate::site::{put, remove_section};

const GATEWAY: &str = "
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge}
spec:
  gatewayClassName: traefik
  listeners: [{name: web, protocol: HTTP, port: 80, allowedRoutes: {namespaces: {from: Same}}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: edge}
spec:
  parentRefs: [{group: gateway.networking.k8s.io, kind: Gateway, name: edge}]
  hostnames: [edge.test]
  rules:
    - matches: [{path: {type: PathPrefix, value: /}}]
      backendRefs: [{group: '', kind: Service, name: routed, port: 80, weight: 1}]
";

#[track_caller]
fn await_page(lab: &Lab, host: &str, name: &str, page: &str) {
    eventually(&format!("{host} serves {page}"), PATIENCE, || {
        let curl = lab.on_network("curl -fsS --max-time 5 -H").arg(format!("Host: {name}"));
        let found = curl.arg(format!("http://{}/", lab.address(host))).attempt()?;
        require(found == page, found)
    });
}

/// Its Ingress is older than the controller, and names no class.
pub fn it_serves_on_host_ports(lab: &Lab) {
    lab.start_pod("site", None).expose();
    lab.names("").iter().for_each(|host| await_page(lab, host, "any.test", "site"));
    await_value(
        lab,
        "ingress site -o jsonpath={.status.loadBalancer.ingress[0].ip}",
        lab.address("cp1"),
    );
    lab.kubectl("create ingress later --rule=later.test/=site:80").ok();
    assert_eq!(lab.get("ingress later")["spec"]["ingressClassName"], "traefik");
}

/// Definitions with the real ones' names and versions, and no schemas.
fn definitions() -> String {
    let kinds = [
        "GatewayClass",
        "Gateway",
        "HTTPRoute",
        "GRPCRoute",
        "TLSRoute",
        "BackendTLSPolicy",
        "ReferenceGrant",
    ];
    let definition = |kind: &str| {
        let plural = (kind.to_lowercase() + "s").replace("sss", "sses").replace("cys", "cies");
        let version = json!({
            "name": if kind == "ReferenceGrant" { "v1beta1" } else { "v1" }, "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        });
        json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.gateway.networking.k8s.io"), "annotations": {"api-approved.kubernetes.io": "unapproved"}},
            "spec": {
                "group": "gateway.networking.k8s.io", "names": {"kind": kind, "plural": plural}, "versions": [version],
                "scope": if kind == "GatewayClass" { "Cluster" } else { "Namespaced" },
            },
        })
    };
    json!({"kind": "List", "items": kinds.map(definition)}).to_string()
}

pub fn it_serves_gateways_once_their_kinds_exist(lab: &Lab) {
    // It would take every request.
    lab.kubectl("delete ingress site").ok();
    lab.start_pod("routed", None).expose();
    put(lab, "gateway/a.json", &definitions());
    put(lab, "gateway/b.yaml", GATEWAY);
    lab.add_section("addons: [{name: gateway, manifests: ../gateway}]");
    lab.apply().ok();
    remove_section(lab, "addons");
    await_page(lab, "w1", "edge.test", "routed");
    await_value(lab, "gateway edge -o jsonpath={.status.addresses[0].value}", lab.address("cp1"));
    lab.apply().words("--prune --allow-addon-data-loss").ok();
    lab.apply().ok();
}

pub fn it_leaves_with_its_line(lab: &Lab) {
    remove_section(lab, "ingress");
    lab.ironkeel("status").ok();
    lab.apply().ok();
    lab.kubectl("get ingressclass,deployment,service,serviceaccount,clusterrole,pdb -A -o name")
        .ok()
        .never_says("traefik")
        .never_says("ironkeel-ingress")
        .never_says("ironkeel:ingress");
    lab.kubectl("create -f -").input("apiVersion: networking.k8s.io/v1\nkind: IngressClass\nmetadata: {name: traefik}\nspec: {controller: a.test/own}").ok();
    lab.apply().ok().says("Nothing to change.");
    lab.add_section("ingress: {enabled: true}");
    lab.apply().exits(1).says("has its own IngressClass/traefik");
    remove_section(lab, "ingress");
}
