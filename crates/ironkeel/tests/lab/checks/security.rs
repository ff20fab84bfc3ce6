//! Checks that the standard cluster is secure by default. Each refusal has a control that passes.

use crate::harness::{API, Lab, PATIENCE, eventually};

const PKI: &str = "/etc/kubernetes/pki";

pub fn etcd_takes_only_its_own_certificates(lab: &Lab) {
    let identity = |stem: &str| {
        let file = |extension| lab.fetch("cp1", &format!("{PKI}/{stem}.{extension}"));
        format!("--cert {} --key {}", file("crt"), file("key"))
    };
    let trust = format!("--cacert {}", lab.fetch("cp1", &format!("{PKI}/etcd/ca.crt")));
    let own = format!("{trust} {}", identity("etcd/peer"));
    let strangers = [identity("admin"), identity("front-proxy-client"), String::new()];
    for member in lab.names("cp") {
        let address = lab.address(member);
        let read = |scheme: &str, options: &str| {
            lab.as_member(
                "cp1",
                "etcdctl --dial-timeout=1s get --keys-only /registry/namespaces/default",
            )
            .words(&format!("--endpoints={scheme}://{address}:2379 {options}"))
        };
        read("https", &own).ok().says("/registry/namespaces/default");
        // etcdctl retries until its time is up, so one member stands for all.
        if member == "cp1" {
            read("http", "--command-timeout=2s").fails();
            read("https", &format!("--command-timeout=2s {trust}")).fails();
            read("https", &format!("--command-timeout=2s {trust} {}", strangers[0])).fails();
        }
        // Unlike etcdctl, curl offers a certificate even if the server asks for another CA's.
        for port in [2379, 2380] {
            let curl = |scheme: &str, options: &str| {
                // From a member, since the peer port also checks the caller's address.
                lab.network_of("cp1")
                    .command("curl -fsS --http1.1 --max-time 20")
                    .bare_env()
                    .words(&format!("{options} {scheme}://{address}:{port}/version"))
            };
            curl("https", &own).ok().says("etcdserver");
            curl("http", "").fails();
            for stranger in &strangers {
                curl("https", &format!("{trust} {stranger}")).fails();
            }
        }
    }
}

pub fn workers_hold_no_cluster_secret(lab: &Lab) {
    let mut needles = key_samples(&lab.read("cp1", "/var/lib/ironkeel/keyring.json"));
    assert!(needles.len() >= 4, "the keyring holds three CAs and the service account key");
    for controller in lab.names("cp") {
        let keys =
            lab.sh(controller, &format!("cat {PKI}/etcd/*.key {PKI}/apiserver-etcd-client.key"));
        needles.extend(key_samples(&keys.out()));
    }
    let encryption = lab.read("cp1", "/etc/kubernetes/encryption.yaml");
    let secret = encryption.split("secret:").nth(1).and_then(|rest| rest.split_whitespace().next());
    needles.push(secret.expect("an encryption key").trim_matches('"').to_owned());

    let search = |host, places| {
        let grep = "grep -rlF --devices=skip --exclude-dir=netns --exclude-dir=systemd -f -";
        lab.exec(host, grep).words(places).input(needles.join("\n"))
    };
    search("cp1", "/etc").ok().says("pki/ca.key").says("etcd/peer.key").says("encryption.yaml");
    for worker in lab.names("w") {
        // A file that vanishes during the search changes the status, so the output decides.
        let found = search(worker, "/etc /var /run /opt /root /home /tmp").fails();
        assert!(found.stdout.is_empty(), "{found}");
        let held = lab.sh(worker, &format!("cd {PKI}; find . -type f | LC_ALL=C sort")).out();
        let leaves = ["kube-proxy-client", "kubelet-client", "kubelet", "network-client"];
        let pairs = leaves.map(|leaf| format!("./{leaf}.crt\n./{leaf}.key")).join("\n");
        assert_eq!(held, format!("./ca.crt\n{pairs}"));
    }
}

/// The second line of each private key, since all first lines begin alike.
fn key_samples(text: &str) -> Vec<String> {
    let text = text.replace("\\n", "\n");
    let lines: Vec<_> = text.lines().collect();
    let keys = lines.windows(3).filter(|at| at[0].contains("BEGIN") && at[0].contains("PRIVATE"));
    keys.map(|at| at[2].to_owned()).collect()
}

pub fn secrets_are_encrypted_in_etcd(lab: &Lab) {
    lab.kubectl("create secret generic hidden --from-literal=key=value-of-the-secret").ok();
    lab.kubectl("create configmap open --from-literal=key=value-of-the-configmap").ok();
    for member in lab.names("cp") {
        let search = |value| lab.exec(member, "grep -rlF").arg(value).arg("/var/lib/etcd");
        // The ConfigMap came second, so a member that has it has the Secret too.
        eventually("etcd's files hold the ConfigMap", PATIENCE, || {
            search("value-of-the-configmap").attempt()
        });
        search("value-of-the-secret").exits(1);
    }
    lab.etcdctl("cp1", "get /registry/secrets/default/hidden").ok().says("k8s:enc:");
    // Every API server has the key.
    for controller in lab.names("cp") {
        let read = lab.kubectl("get secret hidden -o go-template={{.data.key|base64decode}}");
        let server = format!("--server=https://{}:6443", lab.address(controller));
        assert_eq!(read.arg(server).out(), "value-of-the-secret");
    }
}

pub fn anonymous_callers_get_only_health(lab: &Lab) {
    let ca = lab.fetch("cp1", &format!("{PKI}/ca.crt"));
    let status = |url: String| {
        lab.as_member("cp1", "curl -sS --max-time 20 -o /dev/null -w %{http_code}")
            .words(&format!("--cacert {ca} {url}"))
            .out()
    };
    for path in ["healthz", "livez", "readyz"] {
        assert_eq!(status(format!("{API}/{path}")), "200", "/{path}");
    }
    for path in ["version", "api", "metrics", "api/v1/namespaces", "openapi/v3"] {
        assert_eq!(status(format!("{API}/{path}")), "401", "/{path}");
    }
    let worker = lab.address("w1");
    assert_eq!(status(format!("https://{worker}:10250/pods")), "401");
    // The kubelet's read-only port. 7 is curl's "cannot connect".
    lab.on_network(&format!("curl -sS --max-time 20 http://{worker}:10255/pods")).exits(7);
}

pub fn a_kubelet_is_confined_to_its_node(lab: &Lab) {
    let file = |name| lab.fetch("w1", &format!("{PKI}/{name}"));
    let identity = format!(
        "--kubeconfig=/dev/null --server={API} --certificate-authority={} \
         --client-certificate={} --client-key={}",
        file("ca.crt"),
        file("kubelet-client.crt"),
        file("kubelet-client.key"),
    );
    let as_w1 = |words| lab.kubectl(&identity).words(words);
    as_w1("label node w1 example.test/own=yes").ok();
    // The Node authorizer allows this one, so only NodeRestriction can refuse it.
    as_w1("label node w1 node-restriction.kubernetes.io/trusted=yes")
        .fails()
        .says("is not allowed to modify labels");
    as_w1("label node w2 example.test/other=yes").fails().says("Forbidden");
    lab.kubectl("create secret generic unused --from-literal=key=value").ok();
    as_w1("get secret unused").fails().says("Forbidden");
}

pub fn keys_are_their_owners_alone(lab: &Lab) {
    let find = "grep -rlZ -e 'PRIVATE KEY' -e 'secret:' /etc/kubernetes /etc/ironkeel /var/lib/ironkeel \
                | xargs -0 stat -c '%a %U %n'";
    for host in lab.names("") {
        let listed = lab.sh(host, find).ok();
        listed.says(&format!("600 root {PKI}/kubelet.key"));
        for line in listed.stdout.lines() {
            let path = line.rsplit(' ').next().expect("a path");
            assert_eq!(line, format!("600 {} {path}", owner(path)), "on {host}");
        }
    }
    let stat = |path| lab.exec("cp1", "stat -c %a:%U").arg(path).out();
    assert_eq!(stat("/etc/ironkeel/vip.key"), "600:root");
    let units = ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubelet"];
    let configs = [
        "admin.conf",
        "scheduler.conf",
        "controller-manager.conf",
        "kubelet.conf",
        "kubelet-config.yaml",
    ];
    let units = units.map(|it| format!("/etc/systemd/system/{it}.service"));
    for path in units.into_iter().chain(configs.map(|it| format!("/etc/kubernetes/{it}"))) {
        assert_eq!(lab.exec("cp1", "stat -c %a").arg(&path).out(), "600", "{path}");
    }
    assert_eq!(stat("/var/lib/etcd"), "700:etcd");
    for unit in ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"] {
        let script = format!("stat -c %U /proc/$(systemctl show -P MainPID {unit})");
        assert_eq!(lab.sh("cp1", &script).out(), unit);
    }
}

fn owner(path: &str) -> &'static str {
    match path.rsplit('/').next().unwrap_or(path) {
        "server.key" | "peer.key" => "etcd",
        "sa.key" | "front-proxy-client.key" | "encryption.yaml" => "kube-apiserver",
        name if name.starts_with("apiserver") => "kube-apiserver",
        name if name == "ca.key" || name.contains("controller-manager") => {
            "kube-controller-manager"
        }
        name if name.starts_with("scheduler") => "kube-scheduler",
        _ => "root",
    }
}

pub fn the_audit_log_says_who_but_not_what(lab: &Lab) {
    let log = "/var/log/kubernetes/audit.log";
    lab.kubectl("create secret generic audited --from-literal=key=value")
        .arg(format!("--server=https://{}:6443", lab.address("cp1")))
        .ok();
    let line = eventually("the request is in the log", PATIENCE, || {
        lab.exec("cp1", r#"grep -m1 -F "name":"audited""#).arg(log).attempt()
    });
    let event: serde_json::Value = serde_json::from_str(&line).expect("a line of JSON");
    assert_eq!(event["verb"], "create");
    assert_eq!(event["user"]["username"], "ironkeel:admin");
    assert!(event["requestObject"].is_null() && event["responseObject"].is_null(), "{event}");
    assert_eq!(lab.exec("cp1", "stat -c %a").arg(log).out(), "600");
    lab.exec("cp1", "pgrep -a kube-apiserver").ok().says("--audit-log-maxsize=100");
}
