//! Faults of a running cluster, which `doctor` finds.

use serde_json::Value;

use super::Deed::{self, Call, Sh};
use super::{Fault, PLAIN, UNFILTER, filter};
use crate::harness::{Lab, Run, text};

const PKI: &str = "/etc/kubernetes/pki";

pub const FAULTS: &[Fault] = &[
    Fault {
        what: "a dropped peer port",
        host: "cp3",
        cause: filter!("tcp dport 2380 drop"),
        finding: ("path-dropped", "cp3", "TCP 2380"),
        tidy: UNFILTER,
        ..PLAIN
    },
    Fault {
        what: "blocked overlay traffic",
        host: "w1",
        cause: filter!("udp dport 4789 drop"),
        finding: ("path-dropped", "w1", "UDP 4789"),
        consequence: Some("pod-unreachable"),
        tidy: UNFILTER,
        ..PLAIN
    },
    Fault {
        what: "Services that a rule blocks",
        host: "w1",
        cause: Sh("iptables -t raw -A OUTPUT -d 10.96.0.0/16 -j DROP"),
        finding: ("service-unreachable", "w1", "chain OUTPUT in the table `ip raw`"),
        is_in_status: true,
        cure: Sh("iptables -t raw -F"),
        ..PLAIN
    },
    Fault {
        what: "forwarding turned off",
        host: "cp2",
        cause: Sh("sysctl -w net.ipv4.ip_forward=0"),
        finding: ("forwarding-off", "cp2", "ip_forward"),
        ..PLAIN
    },
    Fault {
        what: "a certificate without its IP",
        host: "cp2",
        cause: Call(|lab| {
            forge(lab, "cp2", "apiserver", "apiserver.crt", 30, "DNS:localhost,IP:127.0.0.1")
        }),
        finding: ("certificate-names", "cp2", "198.51.100.12"),
        consequence: Some("tls-failed"),
        ..PLAIN
    },
    Fault {
        what: "an expired certificate",
        host: "w1",
        cause: Call(|lab| forge(lab, "w1", "kubelet-client", "kubelet-client.crt", -1, "")),
        finding: ("certificate-expired", "w1", "kubelet-client.crt"),
        consequence: Some("tls-failed"),
        ..PLAIN
    },
    Fault {
        what: "a served certificate that is not the one on disk",
        host: "w1",
        cause: Call(serve_an_expired_certificate),
        finding: ("certificate-stale", "w1", "expired at"),
        consequence: Some("tls-failed"),
        cure: Sh(
            "rm -r /etc/systemd/system/kubelet.service.d /etc/kubernetes/pki/old.crt; systemctl daemon-reload; systemctl restart kubelet",
        ),
        ..PLAIN
    },
    Fault {
        what: "a key that does not match",
        host: "cp3",
        cause: Sh("cd /etc/kubernetes/pki/etcd; cat server.key >peer.key; systemctl restart etcd"),
        finding: ("key-mismatch", "cp3", "etcd/peer.key"),
        consequence: Some("crashing"),
        ..PLAIN
    },
    Fault {
        what: "a deleted certificate directory",
        host: "w1",
        cause: Sh("rm -r /etc/kubernetes/pki; systemctl restart kubelet"),
        finding: ("certificate-missing", "w1", "/etc/kubernetes/pki on w1 is gone"),
        consequence: Some("crashing"),
        ..PLAIN
    },
    Fault {
        what: "a hand-edited unit",
        host: "cp1",
        cause: Sh(
            "sed -i s/--profiling/--profilling/ /etc/systemd/system/kube-scheduler.service; systemctl daemon-reload; systemctl restart kube-scheduler",
        ),
        finding: ("unit-edited", "cp1", "--profilling"),
        consequence: Some("crashing"),
        ..PLAIN
    },
    Fault {
        what: "a masked unit",
        host: "w1",
        cause: Sh("rm /etc/systemd/system/kube-proxy.service; systemctl mask --now kube-proxy"),
        finding: ("unit-masked", "w1", "kube-proxy"),
        consequence: Some("unit-stopped"),
        ..PLAIN
    },
    Fault {
        what: "a deleted DNS Service",
        host: "cp1",
        cause: Call(|lab| drop(lab.kubectl("-n kube-system delete service kube-dns").ok())),
        finding: ("object-missing", "", "Service/kube-dns"),
        consequence: Some("service-unreachable"),
        ..PLAIN
    },
    Fault {
        what: "a deleted program",
        host: "w1",
        cause: Sh("rm /opt/ironkeel/kube-proxy/*/kube-proxy; systemctl restart kube-proxy || true"),
        finding: ("program-damaged", "w1", "/opt/ironkeel/kube-proxy/"),
        ..PLAIN
    },
    Fault {
        what: "a stopped containerd",
        host: "w1",
        cause: Sh("systemctl stop containerd"),
        finding: ("unit-stopped", "w1", "containerd"),
        ..PLAIN
    },
    Fault {
        what: "a frozen API server",
        host: "cp1",
        cause: Sh("systemctl kill --signal=STOP kube-apiserver"),
        finding: ("unit-frozen", "cp1", "kube-apiserver"),
        ..PLAIN
    },
    Fault {
        what: "a full disk",
        host: "cp3",
        cause: Call(fill_etcds_disk),
        finding: ("disk-full", "cp3", "/var/lib/etcd on cp3"),
        cure: Sh(
            "cd /var/lib; systemctl stop etcd; mv etcd/member member; umount etcd; mv member etcd; systemctl start etcd",
        ),
        ..PLAIN
    },
    Fault {
        what: "a corrupt etcd database",
        host: "cp2",
        cause: Sh(
            "systemctl stop etcd; dd if=/dev/urandom of=/var/lib/etcd/member/snap/db bs=4096 count=64 conv=notrunc; systemctl start etcd",
        ),
        finding: ("crashing", "cp2", "ironkeel node replace cp2"),
        ..PLAIN
    },
    Fault {
        what: "etcd out of space",
        host: "cp2",
        cause: Call(fill_etcd),
        finding: ("etcd-out-of-space", "cp2", "takes no writes"),
        consequence: Some("unit-down"),
        is_in_status: true,
        tidy: "rm -r /etc/systemd/system/etcd.service.d; systemctl daemon-reload",
        ..PLAIN
    },
    Fault {
        what: "lost quorum",
        host: "cp2",
        cause: Call(|lab| {
            drop(["cp2", "cp3"].map(|host| lab.exec(host, "systemctl stop etcd").ok()))
        }),
        finding: ("unit-stopped", "cp2", "etcd on cp2"),
        consequence: Some("etcd-no-quorum"),
        ..PLAIN
    },
    Fault {
        what: "a power loss",
        host: "cp3",
        cause: Call(|lab| drop(lab.control("power cp3 off").ok())),
        finding: ("unreachable", "cp3", "cannot reach cp3"),
        cure: Call(|lab| drop(lab.control("power cp3 on").ok())),
        ..PLAIN
    },
    Fault {
        what: "another cluster's key for tokens",
        host: "cp3",
        cause: Call(replace_the_key_for_tokens),
        finding: ("file-differs", "cp3", "/etc/kubernetes/pki/sa."),
        consequence: Some("token-refused"),
        is_in_status: true,
        ..PLAIN
    },
    Fault {
        what: "a deleted Node",
        host: "w1",
        cause: Call(|lab| drop(lab.kubectl("delete node w1").ok())),
        finding: ("node-missing", "w1", "Node w1"),
        is_in_status: true,
        ..PLAIN
    },
];

/// Has openssl sign a leaf's key and subject anew with the cluster's CA, into `file` beside it.
fn forge(lab: &Lab, host: &str, stem: &str, file: &str, days: i32, names: &str) {
    let keyring: Value = serde_json::from_str(&lab.read("cp1", "/var/lib/ironkeel/keyring.json"))
        .expect("a keyring");
    let signer = &keyring["authorities"]["cluster-ca"];
    let (usage, names) = if names.is_empty() {
        ("clientAuth", String::new())
    } else {
        ("serverAuth", format!("subjectAltName={names}"))
    };
    for (name, content) in [
        ("ca.crt", text(&signer["cert"])),
        ("ca.key", text(&signer["key"])),
        (
            "extensions",
            &format!("authorityKeyIdentifier=keyid\nextendedKeyUsage={usage}\n{names}\n"),
        ),
    ] {
        std::fs::write(lab.scratch(name), content).expect("room for a file");
    }
    let openssl = |words: &str| Run::new("openssl").in_dir(lab.scratch("")).words(words);
    let [cert, key] =
        ["crt", "key"].map(|extension| lab.fetch(host, &format!("{PKI}/{stem}.{extension}")));
    let request = openssl(&format!("x509 -x509toreq -in {cert} -key {key}")).out();
    let forged =
        openssl(&format!("x509 -req -CA ca.crt -CAkey ca.key -extfile extensions -days {days}"))
            .input(request)
            .out();
    lab.write(host, &format!("{PKI}/{file}"), &(forged + "\n"));
}

fn serve_an_expired_certificate(lab: &Lab) {
    forge(lab, "w1", "kubelet", "old.crt", -1, "DNS:w1,IP:198.51.100.21");
    lab.write(
        "w1",
        "/etc/systemd/system/kubelet.service.d/old.conf",
        &format!("[Service]\nBindReadOnlyPaths={PKI}/old.crt:{PKI}/kubelet.crt\n"),
    );
    lab.sh("w1", "systemctl daemon-reload; systemctl restart kubelet").ok();
}

fn replace_the_key_for_tokens(lab: &Lab) {
    let key = Run::new("openssl").arg("genrsa").out();
    let public = Run::new("openssl").arg("rsa").arg("-pubout").input(key.clone()).out();
    for (file, text) in [("sa.key", key), ("sa.pub", public)] {
        lab.sh("cp3", &format!("cat >{PKI}/{file}")).input(text).ok();
    }
    lab.exec("cp3", "systemctl restart kube-apiserver").ok();
}

fn fill_etcds_disk(lab: &Lab) {
    let script = "cd /var/lib; systemctl stop etcd; mv etcd/member member; rm -f member/wal/*.tmp
        mount -t tmpfs -o size=160m small etcd; mv member etcd; cat /dev/zero >etcd/filler || systemctl start etcd";
    lab.sh("cp3", script).ok();
}

/// The history of one key fills it, as a controller that writes in a loop does.
fn fill_etcd(lab: &Lab) {
    // On one member alone, since whichever first reaches its quota raises the alarm.
    let quota = "[Service]\nEnvironment=ETCD_QUOTA_BACKEND_BYTES=25000000\n";
    lab.write("cp2", "/etc/systemd/system/etcd.service.d/quota.conf", quota);
    lab.sh("cp2", "systemctl daemon-reload; systemctl restart etcd").ok();
    lab.await_health();
    let refusal = (0..40)
        .map(|_| lab.etcdctl("cp2", "put /filler").input("x".repeat(1_400_000)).run())
        .find(|put| put.code != Some(0));
    refusal.expect("a full database").says("database space exceeded");
}
