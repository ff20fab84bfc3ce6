//! A cluster on an etcd that the test runs itself, with mutual TLS.

use crate::checks::mirror;
use crate::checks::openssl::{CA, EC, LEAF, make, make_server};
use crate::harness::{BRIDGE, Lab, PATIENCE, Run, Running, checks, eventually, require};

fn start(lab: &Lab) -> Running {
    let url = format!("https://{BRIDGE}:2379");
    let etcd = lab.on_network("./etcd --client-cert-auth --trusted-ca-file=etcd-ca.crt");
    let etcd = etcd.words("--cert-file=etcd.crt --key-file=etcd.key").in_dir(lab.scratch(""));
    let server =
        etcd.words(&format!("--listen-client-urls={url} --advertise-client-urls={url}")).spawn();
    eventually("etcd answers", PATIENCE, || etcdctl(lab, "endpoint health").attempt());
    server
}

fn etcdctl(lab: &Lab, words: &str) -> Run {
    let etcdctl =
        lab.on_network("./etcdctl --cacert=etcd-ca.crt --cert=client.crt --key=client.key");
    etcdctl.in_dir(lab.scratch("")).arg(format!("--endpoints=https://{BRIDGE}:2379")).words(words)
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn a_cluster_on_an_external_etcd() {
    let lab = Lab::hosts("--controllers 2 --workers 0");
    let unpack = "tar -xzf \"$0\"/github.com/etcd-io/etcd/releases/download/v3.5.16/*.tar.gz --strip-components=1";
    Run::new("sh").in_dir(lab.scratch("")).arg("-ec").arg(unpack).arg(mirror::folder(&lab)).ok();
    make_server(&lab, "etcd", BRIDGE);
    make(&lab, "client", EC, Some("etcd-ca"), LEAF);
    make(&lab, "other-ca", EC, None, CA);
    make(&lab, "stranger", EC, Some("other-ca"), LEAF);
    lab.edit("etcd: {", &format!(
        "etcd: {{external: {{endpoints: ['https://{BRIDGE}:2379'], ca: ../etcd-ca.crt, cert: ../client.crt, key: {{file: ../client.key}}}}, "
    ));
    let server = start(&lab);
    checks!(lab, each_failure_is_named, the_cluster_runs_on_it);
    drop(server);
    checks!(lab, its_loss_is_named_and_passes);
}

fn each_failure_is_named(lab: &Lab) {
    let sound = lab.file();
    for (right, wrong, sign) in [
        ("//198.51.100.1:", "//etcd.invalid:", "DNS fails"),
        (":2379", ":2479", "TCP fails"),
        ("../etcd-ca", "../other-ca", "TLS fails"),
        ("../client", "../stranger", "authentication fails"),
    ] {
        lab.set_file(&sound.replace(right, wrong));
        lab.ironkeel("check").exits(1).says(sign);
        lab.apply().exits(1).says(sign).says("Nothing was changed.");
    }
    lab.set_file(&sound);
    etcdctl(lab, "put /registry/theirs 1").ok();
    lab.apply().exits(1).says("it holds another Kubernetes cluster");
    etcdctl(lab, "del /registry/theirs").ok();
}

fn the_cluster_runs_on_it(lab: &Lab) {
    lab.install();
    lab.ironkeel("verify").ok();
    etcdctl(lab, "get --prefix --keys-only /registry/minions/").ok().says("cp1").says("cp2");
    lab.exec("cp1", "test -e /var/lib/etcd/member").fails();
    lab.ironkeel("status").ok();
    lab.ironkeel("doctor").ok();
    lab.ironkeel("plan --exit-code").ok();
    lab.sh("cp1", "bash -lc 'etcdctl endpoint health'").ok().says(BRIDGE);
}

fn its_loss_is_named_and_passes(lab: &Lab) {
    eventually("`doctor` names it", PATIENCE, || {
        let told = lab.ironkeel("doctor -o json").run();
        require(told.code == Some(1) && told.mentions("external-etcd-tcp"), told)
    });
    let _server = start(lab);
    lab.await_health();
}
