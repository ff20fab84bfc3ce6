//! CAs and certificates that the user brings, made by stock openssl.

use crate::checks::changes::{assert_whole, write_data};
use crate::checks::openssl::{CA, EC, LEAF, P384, RSA, make};
use crate::harness::{Lab, Run, checks};

/// Three intermediates of one root, each in a file with that root.
pub fn bring_intermediates(lab: &Lab) {
    make(lab, "root", EC, None, CA);
    let mut section = "pki:".to_owned();
    for (name, key) in [("clusterCA", RSA), ("etcdCA", EC), ("frontProxyCA", P384)] {
        make(lab, name, key, Some("root"), CA);
        Run::new("sh")
            .in_dir(lab.scratch(""))
            .arg("-ec")
            .arg(format!("cat root.crt {name}.crt >{name}.pem"))
            .ok();
        section += &format!("\n  {name}: {{cert: ../{name}.pem, key: {{file: ../{name}.key}}}}");
    }
    lab.add_section(&section);
}

fn curl(lab: &Lab, words: &str) -> Run {
    lab.as_member("cp1", "curl -fsS --max-time 20").words(words).in_dir(lab.scratch(""))
}

pub fn the_domains_stay_apart(lab: &Lab) {
    let address = lab.address("cp1");
    for issuer in ["root", "clusterCA", "etcdCA", "frontProxyCA"] {
        make(lab, "caller", EC, Some(issuer), LEAF);
        for (ca, page) in [("clusterCA", "6443/api/v1/nodes"), ("etcdCA", "2379/version")] {
            let words = format!(
                "--cacert {ca}.pem --cert caller.crt --key caller.key https://{address}:{page}"
            );
            let asked = curl(lab, &words).run();
            assert!((asked.code == Some(0)) == (issuer == ca), "signed by {issuer}\n{asked}");
        }
    }
}

#[test]
#[ignore = "slow: scripts/test --all"]
fn a_successor_and_a_certificate_for_the_public_name() {
    let lab = Lab::hosts("--controllers 1 --workers 0");
    bring_intermediates(&lab);
    lab.install();
    write_data(&lab);
    checks!(
        lab,
        a_restore_warns_of_a_rotated_key,
        only_a_rotation_moves_to_a_successor,
        the_public_name_has_its_own_certificate
    );
}

fn a_restore_warns_of_a_rotated_key(lab: &Lab) {
    let desk = |words: &str| {
        lab.ironkeel(words).in_dir(lab.scratch("")).env("IRONKEEL_BACKUP_PASSPHRASE", "lab-only")
    };
    desk("backup create before.age").ok();
    desk("restore before.age").fails().never_says("rotated since");
    desk("certs rotate encryption-key --yes").ok().says("With one control plane node");
    desk("restore before.age").fails().says("rotated since");
}

fn only_a_rotation_moves_to_a_successor(lab: &Lab) {
    let rotate = || lab.ironkeel("certs rotate etcd-ca --yes");
    rotate().exits(1).says("names the CA that is in use");
    make(lab, "next", RSA, Some("root"), CA);
    lab.set_line("  etcdCA: ", "{cert: ../next.crt, key: {file: ../next.key}}");
    lab.apply().ok().says("names another CA than the cluster has").says("Nothing to change.");
    rotate().ok();
    let next = std::fs::read_to_string(lab.scratch("next.crt")).expect("a certificate");
    assert_eq!(lab.read("cp1", "/etc/kubernetes/pki/etcd/ca.crt"), next);
    assert_whole(lab, &["cp1"]);
}

fn the_public_name_has_its_own_certificate(lab: &Lab) {
    let named = |name: &str| format!("{LEAF} -addext subjectAltName=DNS:{name}");
    let own = "certificate: {cert: ../public.crt, key: {file: ../public.key}, ca: ../issuer.crt}";
    make(lab, "issuer", EC, None, CA);
    make(lab, "public", EC, Some("issuer"), &named("other.test"));
    lab.edit("vip: ", &format!("endpoint: k8s.lab.test, {own}, vip: "));
    lab.apply().exits(1).says("it is not valid for k8s.lab.test").says("Nothing was changed.");

    let address = lab.address("cp1");
    // The second is its renewal.
    for _ in 0..2 {
        make(lab, "public", EC, Some("issuer"), &named("*.lab.test"));
        lab.apply().ok();
        let served = lab.on_network(&format!(
            "openssl s_client -servername k8s.lab.test -connect {address}:6443"
        ));
        served
            .ok()
            .says(&std::fs::read_to_string(lab.scratch("public.crt")).expect("a certificate"));
    }
    curl(lab, &format!("--cacert clusterCA.pem https://{address}:6443/readyz")).ok();
    lab.fetch_kubeconfig();
    lab.kubectl(&format!(
        "get nodes --server=https://{address}:6443 --tls-server-name=k8s.lab.test"
    ))
    .ok();
    lab.ironkeel("status").ok();
}
