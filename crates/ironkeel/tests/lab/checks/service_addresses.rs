//! The API server takes a Service's address before it stores the Service, and keeps the address
//! if the request ends in between.

use std::net::TcpListener;
use std::time::Duration;

use serde_json::json;

use crate::harness::{BRIDGE, Lab, PATIENCE, eventually};

const DELETE: &str = "-n kube-system delete service kube-dns";

/// A webhook that never answers holds the request at that point for 2 s.
pub fn a_killed_apply_leaks_none(lab: &Lab) {
    let hook = lab.network().run(|| TcpListener::bind((BRIDGE, 8444))).expect("a port");
    hook.set_nonblocking(true).expect("a socket");
    lab.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "slow"},
        "webhooks": [{
            "name": "slow.example.com",
            "clientConfig": {"url": format!("https://{BRIDGE}:8444")},
            "rules": [{"operations": ["CREATE"], "apiGroups": [""], "apiVersions": ["v1"], "resources": ["services"]}],
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Ignore",
            "timeoutSeconds": 2,
        }],
    }));
    let called = || hook.accept().map_err(|error| error.to_string());
    eventually("the webhook is in force", PATIENCE, || {
        lab.kubectl("create service clusterip probe --tcp=80 --dry-run=server").ok();
        called()
    });
    while called().is_ok() {}

    lab.kubectl(DELETE).ok();
    let apply = lab.apply().spawn();
    let _request = eventually("`apply` is making the Service", PATIENCE, called);
    // That is `kill -9`.
    drop(apply);
    eventually("the Service is stored", Duration::from_secs(30), || {
        lab.kubectl("-n kube-system get service kube-dns").attempt()
    });
    lab.kubectl("delete validatingwebhookconfiguration slow").ok();
    lab.apply().ok();
}

/// As after a power cut. Without the API server's label, nobody else ever frees it.
pub fn one_that_leaked_is_taken_back(lab: &Lab) {
    lab.kubectl(DELETE).ok();
    let parent = json!({"group": "", "resource": "services", "namespace": "kube-system", "name": "kube-dns"});
    lab.create(&json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "IPAddress",
        "metadata": {"name": "10.96.0.10"},
        "spec": {"parentRef": parent},
    }));
    lab.apply().ok();
    assert_eq!(lab.get("service kube-dns -n kube-system")["spec"]["clusterIP"], "10.96.0.10");
}

pub fn another_services_is_named_and_left(lab: &Lab) {
    lab.kubectl(DELETE).ok();
    lab.kubectl("create service clusterip squatter --tcp=80 --clusterip=10.96.0.10").ok();
    let before = lab.get("ipaddress 10.96.0.10");
    let apply = lab.apply().arg("--output=json").spawn();
    let wait = apply.await_event("waiting").to_string();
    assert!(wait.contains("the Service default/squatter has 10.96.0.10"), "{wait}");
    assert_eq!(lab.get("ipaddress 10.96.0.10"), before);
    lab.kubectl("delete service squatter").ok();
    let ran = apply.finish();
    assert_eq!(ran.code, Some(0), "{ran}");
}
