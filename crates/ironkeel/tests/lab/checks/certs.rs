//! Checks of the standard cluster's certificates, with openssl as the witness.

use std::collections::BTreeSet;

use crate::harness::{Lab, PATIENCE, Run, eventually, items, require, text};

const PKI: &str = "/etc/kubernetes/pki";

fn authority(lab: &Lab, name: &str) -> String {
    let file = match name {
        "cluster-ca" => "ca.crt",
        "etcd-ca" => "etcd/ca.crt",
        "front-proxy-ca" => "front-proxy-ca.crt",
        _ => panic!("an unknown CA: {name}"),
    };
    lab.fetch("cp1", &format!("{PKI}/{file}"))
}

pub fn kubelets_serve_verifiable_certificates(lab: &Lab) {
    let ca = authority(lab, "cluster-ca");
    let connect = |to: &str, expected: &str| {
        lab.as_member("cp1", "openssl s_client -brief -verify_return_error -x509_strict")
            .words(&format!("-CAfile {ca} -connect {to}:10250 -verify_ip {expected}"))
    };
    for host in lab.names("") {
        connect(lab.address(host), lab.address(host)).ok().says("Verification: OK");
    }
    connect(lab.address("w1"), lab.address("w2")).fails().says("mismatch");
}

/// Also shows that `apply` replaces a certificate that its CA did not sign.
pub fn the_api_server_verifies_kubelets(lab: &Lab) {
    let ask = || lab.kubectl("get --raw /api/v1/nodes/cp2/proxy/healthz");
    ask().ok();
    let key = lab.fetch("cp2", &format!("{PKI}/kubelet.key"));
    let self_signed = Run::new("openssl")
        .words(&format!("req -x509 -key {key} -subj /CN=cp2 -addext"))
        .arg(format!("subjectAltName=IP:{}", lab.address("cp2")));
    lab.write("cp2", &format!("{PKI}/kubelet.crt"), &self_signed.ok().stdout);
    lab.exec("cp2", "systemctl restart kubelet").ok();
    eventually("the API server refuses the kubelet", PATIENCE, || {
        let asked = ask().run();
        require(asked.mentions("x509:"), asked)
    });
    lab.apply().ok();
    ask().ok();
}

pub fn the_aggregation_layer_has_its_own_ca(lab: &Lab) {
    let published = lab.get("configmap -n kube-system extension-apiserver-authentication");
    let published = &published["data"];
    assert_eq!(published["requestheader-allowed-names"], r#"["front-proxy-client"]"#);
    assert_eq!(published["requestheader-username-headers"], r#"["X-Remote-User"]"#);
    let ca = lab.scratch("published-ca.crt");
    std::fs::write(&ca, text(&published["requestheader-client-ca-file"])).expect("room for a file");
    let verify = |leaf: &str| {
        let leaf = lab.fetch("cp1", &format!("{PKI}/{leaf}.crt"));
        Run::new("openssl").words("verify -purpose sslclient -CAfile").arg(&ca).arg(leaf)
    };
    verify("front-proxy-client").ok();
    verify("admin").fails();
}

pub fn the_list_agrees_with_openssl(lab: &Lab) {
    let listed = lab.ironkeel("certs list -o json").ok().json();
    let mut unlisted = BTreeSet::new();
    for host in lab.names("") {
        let files =
            lab.exec(host, &format!("find {PKI} -name *.crt ! -name *ca.crt ! -name ca-*")).out();
        unlisted.extend(files.lines().map(|path| format!("{host}:{path}")));
    }
    let mut authorities = Vec::new();
    for entry in items(&listed["certificates"]) {
        let (host, path) = (entry["node"].as_str().unwrap_or("cp1"), text(&entry["path"]));
        let copy = lab.fetch(host, path);
        let shown = Run::new("openssl")
            .words("x509 -noout -enddate -dateopt iso_8601 -subject -nameopt sep_multiline -in")
            .arg(&copy)
            .ok();
        shown.says(&format!("notAfter={}\n", text(&entry["notAfter"]).replace('T', " ")));
        shown.says(&format!("CN={}\n", text(&entry["commonName"])));
        let ca = authority(lab, text(&entry["authority"]));
        Run::new("openssl").words(&format!("verify -x509_strict -CAfile {ca} {copy}")).ok();
        if entry["node"].is_null() {
            authorities.push(text(&entry["name"]));
        } else {
            assert!(unlisted.remove(&format!("{host}:{path}")), "listed twice: {entry}");
        }
    }
    assert_eq!(authorities, ["cluster-ca", "etcd-ca", "front-proxy-ca"]);
    assert!(unlisted.is_empty(), "not listed: {unlisted:?}");
}
