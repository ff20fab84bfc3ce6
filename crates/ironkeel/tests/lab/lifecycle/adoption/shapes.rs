//! Clusters as people have them: with their own flags, with Kubespray's etcd, or long neglected.

use ironkeel_lab::kubeadm::Kubeadm;
use serde_json::json;

use crate::checks::{mirror, openssl};
use crate::harness::{Lab, PATIENCE, Pod, Run, eventually, require, text};

const POLICY: &str = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- {level: Request, resources: [{resources: [limitranges]}]}\n";
const AESCBC: &str = "apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources:\n\
    - resources: [secrets, configmaps]\n  providers: [{aescbc: {keys: [{name: key1, secret: MDEyMzQ1Njc4OWFiY2RlZg==}]}}]\n";

pub fn change_flags(lab: &Lab, kubeadm: &mut Kubeadm) {
    for host in lab.names("cp") {
        lab.write(host, "/etc/site/audit.yaml", POLICY);
        lab.write(host, "/etc/site/encryption.yaml", AESCBC);
        lab.write(host, "/etc/site/tokens.csv", "lab-token,robot,7\n");
        lab.sh(host, "chmod 600 /etc/site/encryption.yaml /etc/site/tokens.csv").ok();
    }
    lab.write("w1", "/etc/default/kubelet", "KUBELET_EXTRA_ARGS=--max-pods=77\n");
    let flags = |all: &[(&str, &str)]| {
        Vec::from_iter(all.iter().map(|(name, value)| json!({"name": name, "value": value})))
    };
    kubeadm.cluster["apiServer"] = json!({
        "certSANs": ["api.example.test"],
        "extraArgs": flags(&[
            ("audit-policy-file", "/site/audit.yaml"),
            ("audit-log-path", "/var/log/kubernetes/site.log"),
            ("encryption-provider-config", "/site/encryption.yaml"),
            ("token-auth-file", "/site/tokens.csv"),
            ("enable-admission-plugins", "NodeRestriction,LimitPodHardAntiAffinityTopology"),
            ("service-node-port-range", "20000-22767"),
            ("service-account-issuer", "https://issuer.example.test"),
        ]),
        "extraVolumes": [
            {"name": "site", "hostPath": "/etc/site", "mountPath": "/site"},
            {"name": "log", "hostPath": "/var/log/kubernetes", "mountPath": "/var/log/kubernetes", "pathType": "DirectoryOrCreate"},
        ],
    });
    kubeadm.cluster["controllerManager"] =
        json!({"extraArgs": flags(&[("terminated-pod-gc-threshold", "99")])});
    kubeadm.cluster["etcd"]["local"]["extraArgs"] =
        json!(flags(&[("quota-backend-bytes", "3000000000")]));
    kubeadm.cluster["networking"]["dnsDomain"] = json!("site.test");
    kubeadm.cluster["networking"]["serviceSubnet"] = json!("10.233.0.0/18");
    kubeadm.kube_proxy["mode"] = json!("");
}

/// A name in the Corefile, and a static pod that mounts `admin.conf` as kube-vip does.
pub fn change_the_running_cluster(lab: &Lab) {
    let mut map = lab.get("-n kube-system configmap coredns");
    let zone =
        "intranet.test:53 {\n    hosts {\n        203.0.113.7 wiki.intranet.test\n    }\n}\n";
    map["data"]["Corefile"] = json!(format!("{}{zone}", text(&map["data"]["Corefile"])));
    lab.kubectl("replace -f -").input(map.to_string()).ok();
    let mut pod = Pod::manifest("vip", None);
    pod["spec"]["hostNetwork"] = json!(true);
    pod["spec"]["volumes"] =
        json!([{"name": "kubeconfig", "hostPath": {"path": "/etc/kubernetes/admin.conf"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] =
        json!([{"name": "kubeconfig", "mountPath": "/etc/kubernetes/admin.conf"}]);
    lab.write("cp1", "/etc/kubernetes/manifests/vip.yaml", &pod.to_string());
    lab.await_pod("vip-cp1");
}

pub fn the_changes_hold(lab: &Lab) {
    let server = format!("https://{}:6443", lab.address("cp1"));
    lab.kubectl(
        "--kubeconfig=/dev/null --insecure-skip-tls-verify --token=lab-token auth whoami --server",
    )
    .arg(&server)
    .ok()
    .says("robot");
    lab.kubectl("get nodes --tls-server-name=api.example.test").ok();
    lab.kubectl("create service nodeport low --tcp=80 --node-port=20001 --dry-run=server").ok();
    let word = format!("audited-{}", lab.revision("cp1"));
    lab.kubectl("get limitrange --server").arg(&server).arg(&word).fails();
    eventually("the audit log has the request", PATIENCE, || {
        lab.exec("cp1", "grep").arg(&word).arg("/var/log/kubernetes/site.log").attempt()
    });
    lab.exec("cp1", "tail -1 /var/log/kubernetes/site.log").ok().says("limitranges");
    lab.etcdctl("cp1", "get /registry/configmaps/default/traffic-0").ok().says("k8s:enc:aescbc:");
    assert_eq!(lab.get("node w1")["status"]["capacity"]["pods"], "77");
    lab.exec("cp1", "systemctl cat etcd kube-controller-manager")
        .ok()
        .says("quota-backend-bytes=3000000000")
        .says("gc-threshold=99");
    for (name, address) in
        [("wiki.intranet.test", "203.0.113.7"), ("kubernetes.default.svc.site.test", "10.233.0.1")]
    {
        lab.kubectl("exec deployment/web -- /bin/busybox nslookup -type=a")
            .arg(name)
            .ok()
            .says(address);
    }
    let read = "for file in $(/bin/busybox grep -o '/etc/kubernetes/.*' /etc/kubernetes/admin.conf); do /bin/busybox cat $file; done";
    lab.await_pod("vip-cp1").exec("sh -ec").arg(read).ok().says("PRIVATE KEY");
}

const ETCD_UNIT: &str = "[Service]\nType=notify\nEnvironmentFile=/etc/etcd.env\nExecStart=/usr/local/bin/etcd\n\
    Restart=always\n[Install]\nWantedBy=multi-user.target\n";

/// On both controllers, and on a host that is no Node. Only the members hold the CA's key.
pub fn etcd_as_kubespray_has_it(lab: &Lab, kubeadm: &mut Kubeadm) {
    let (hosts, ssl) = (["cp1", "cp2", "spare2"], "/etc/ssl/etcd/ssl");
    let url = |host: &str, port: u16| format!("https://{}:{port}", lab.address(host));
    let members = Vec::from_iter(
        hosts.iter().zip(1..).map(|(host, number)| format!("etcd{number}={}", url(host, 2380))),
    )
    .join(",");
    let names =
        Vec::from_iter(hosts.iter().map(|host| format!("IP:{}", lab.address(host)))).join(",");
    openssl::make(lab, "ca", openssl::RSA, None, openssl::CA);
    openssl::make(
        lab,
        "member",
        openssl::RSA,
        Some("ca"),
        &format!("{} -addext subjectAltName=IP:127.0.0.1,{names}", openssl::LEAF),
    );
    let found =
        Run::new("find").arg(mirror::folder(lab)).words("-name etcd-v3.5.16-*.tar.gz").out();
    for (host, number) in hosts.into_iter().zip(1..) {
        lab.exec(host, "tar -xzf - -C /usr/local/bin --strip-components=1 --wildcards */etcd")
            .input_from(found.as_ref())
            .ok();
        for (name, ending, there) in ["ca", "member"]
            .into_iter()
            .flat_map(|it| [(it, "crt", ".pem"), (it, "key", "-key.pem")])
        {
            let pem = std::fs::read_to_string(lab.scratch(&format!("{name}.{ending}")))
                .expect("what openssl made");
            lab.write(host, &format!("{ssl}/{name}{there}"), &pem);
        }
        let (client, peer) = (url(host, 2379), url(host, 2380));
        let tls = |side| {
            format!(
                "{side}TRUSTED_CA_FILE={ssl}/ca.pem {side}CERT_FILE={ssl}/member.pem {side}KEY_FILE={ssl}/member-key.pem {side}CLIENT_CERT_AUTH=true"
            )
        };
        let settings = format!(
            "DATA_DIR=/var/lib/etcd NAME=etcd{number} ADVERTISE_CLIENT_URLS={client} LISTEN_CLIENT_URLS={client},https://127.0.0.1:2379 \
             INITIAL_ADVERTISE_PEER_URLS={peer} LISTEN_PEER_URLS={peer} INITIAL_CLUSTER={members} INITIAL_CLUSTER_STATE=new \
             INITIAL_CLUSTER_TOKEN=k8s_etcd METRICS=basic ELECTION_TIMEOUT=5000 HEARTBEAT_INTERVAL=250 PROXY=off \
             AUTO_COMPACTION_RETENTION=8 LOG_LEVEL=info MAX_SNAPSHOTS=5 MAX_WALS=5 {} {}",
            tls(""),
            tls("PEER_")
        );
        lab.write(
            host,
            "/etc/etcd.env",
            &String::from_iter(settings.split(' ').map(|it| format!("ETCD_{it}\n"))),
        );
        lab.write(host, "/etc/systemd/system/etcd.service", ETCD_UNIT);
        lab.sh(host, &format!("chmod -R go= {ssl}; systemctl enable --now --no-block etcd")).ok();
    }
    kubeadm.cluster["etcd"] = json!({"external": {
        "endpoints": hosts.map(|host| url(host, 2379)),
        "caFile": format!("{ssl}/ca.pem"),
        "certFile": format!("{ssl}/member.pem"),
        "keyFile": format!("{ssl}/member-key.pem"),
    }});
}

/// kubeadm itself issues every leaf for one second.
pub fn expire(lab: &Lab) {
    for node in lab.ready_nodes() {
        let made = format!(
            "kubeadm kubeconfig user --config /etc/kubeadm.yaml --validity-period 1s --org system:nodes --client-name system:node:{node}"
        );
        let pem = lab
            .sh("cp1", &format!("{made} | sed -n 's/.*client-.*-data: //p' | base64 -d"))
            .ok()
            .stdout;
        lab.write(&node, "/var/lib/kubelet/pki/kubelet-client-current.pem", &pem);
    }
    let renew = "printf 'apiVersion: kubeadm.k8s.io/v1beta4\\nkind: ClusterConfiguration\\nkubernetesVersion: v1.33.4\\ncertificateValidityPeriod: 1s\\n' >/run/brief.yaml; \
        kubeadm certs renew all --config /run/brief.yaml";
    lab.sh_on(&lab.names("cp"), renew);
    lab.sh_on(&[lab.names("cp"), lab.names("w")].concat(), "systemctl restart kubelet");
    // They still hold good certificates in memory. With expired ones they would lose their lease, and exit.
    lab.sh_on(&lab.names("cp"), "kill $(pidof kube-controller-manager)");
    eventually("the API's certificate has expired", PATIENCE, || {
        let ran = lab
            .kubectl("get nodes --server")
            .arg(format!("https://{}:6443", lab.address("cp1")))
            .run();
        require(ran.mentions("expired"), ran)
    });
}
