//! Checks of `reset` and `lab down`, in the order in which they build on each other.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use crate::harness::{Lab, Pod, Run, VIP};

pub fn it_asks_first(lab: &Lab) {
    let before = lab.invocations();
    let refused = lab.ironkeel("reset").exits(2);
    refused.says("This destroys the cluster lab").says("on cp1: etcd's data").says("CAs and keys");
    refused.says("--yes").says("Nothing was changed.");
    assert_eq!(lab.restarted_since(&before), [""; 0]);
    lab.ironkeel("status").ok();
}

pub fn it_leaves_volumes_and_nothing_else(lab: &Lab) {
    fs::copy(lab.dir().join("kubeconfig"), lab.scratch("old-kubeconfig")).expect("a kubeconfig");
    start_pod_with_local_volume(lab).exec("sh -c").arg("echo precious >/data/file").ok();
    // From the same file system, so that a change of device does not give them away.
    let strays = ["/var/lib/kubelet/stray mount", "/var/lib/etcd/stray", "/etc/kubernetes/stray"];
    lab.write("cp1", "/var/stray/file", "precious\n");
    for stray in strays {
        lab.sh("cp1", &format!("mkdir '{stray}'; mount --bind /var/stray '{stray}'")).ok();
    }

    lab.ironkeel("reset --yes").ok().says("left alone").says(strays[1]).says(strays[2]);
    assert_eq!(lab.read("cp1", "/var/volume/file"), "precious\n");
    assert_eq!(lab.read("cp1", "/var/stray/file"), "precious\n");
    for stray in &strays[1..] {
        lab.sh("cp1", &format!("umount {stray}; rmdir -p --ignore-fail-on-non-empty {stray}")).ok();
    }

    assert_nothing_left(lab, "cp1", "iptables-save");
}

pub fn it_clears_every_host_and_nftables(lab: &Lab) {
    lab.exec("w1", "nft list ruleset").ok().says("kube-proxy").says("ironkeel-network");
    // The second time finds nothing to do, and that is no error.
    for _ in 0..2 {
        lab.ironkeel("reset --yes").ok();
        for host in lab.names("") {
            assert_nothing_left(lab, host, "nft list ruleset");
        }
    }
}

fn assert_nothing_left(lab: &Lab, host: &str, list_rules: &str) {
    let vip = format!("{VIP}/");
    let signs = [
        "kube",
        "etcd",
        "containerd",
        "ironkeel",
        "cni",
        "coredns",
        "httpd",
        "veth",
        "proto 107",
        &vip,
    ];
    for list in [
        "ps -e -o args",
        "findmnt -rn -o TARGET",
        "systemctl list-unit-files",
        "ls /etc /etc/sysctl.d /opt /run /var/lib /var/log",
        "ip address",
        "ip route",
        list_rules,
    ] {
        let listed = lab.exec(host, list).out().to_lowercase();
        let left: Vec<_> =
            listed.lines().filter(|line| signs.iter().any(|sign| line.contains(sign))).collect();
        assert!(left.is_empty(), "`{list}` on {host} shows {left:#?}");
    }
}

fn start_pod_with_local_volume(lab: &Lab) -> Pod<'_> {
    lab.exec("cp1", "mkdir /var/volume").ok();
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Mi"}));
    let here = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["cp1"]});
    lab.create(&json!({
        "apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"},
        "spec": {
            "accessModes": modes, "capacity": size, "local": {"path": "/var/volume"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}},
        },
    }));
    lab.create(&json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"},
        "spec": {"accessModes": modes, "resources": {"requests": size}},
    }));
    let mut pod = Pod::manifest("keeper", None);
    pod["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    lab.create(&pod);
    let pod = lab.await_pod("keeper");
    lab.exec("cp1", "findmnt -rn").ok().says("local-volume/data");
    pod
}

pub fn apply_then_makes_a_fresh_cluster(lab: &Lab) {
    lab.install();
    assert_eq!(lab.ready_nodes(), ["cp1"]);
    assert_eq!(lab.kubectl("get pods,persistentvolumes -o name").out(), "");
    let old = |words| lab.kubectl(words).arg("--kubeconfig").arg(lab.scratch("old-kubeconfig"));
    old("get nodes").fails().says("unknown authority");
    let ca = lab.fetch("cp1", "/etc/kubernetes/pki/ca.crt");
    old("get nodes")
        .words(&format!("--certificate-authority={ca}"))
        .fails()
        .says("must be logged in");
}

pub fn lab_down_leaves_nothing(lab: &Lab) {
    let dir = lab.dir().display().to_string();
    let digest = Run::new("sha256sum").input(dir.as_str()).out();
    let name = format!("ironkeel-lab-{}", &digest[..10]);
    let cgroups = || {
        // Other cgroups come and go meanwhile, which find counts as errors.
        Run::new("find").words(&format!("/sys/fs/cgroup -name {name}* -prune")).run().stdout
    };
    let mounts = || fs::read_to_string("/proc/self/mountinfo").expect("the mounts").contains(&dir);
    let bridge = lab.on_network("readlink /proc/self/ns/net").out();
    let host = lab.exec("cp1", "readlink /proc/1/ns/net /proc/1/ns/pid /proc/1/ns/mnt").out();
    let namespaces: BTreeSet<_> = host.lines().chain([bridge.as_str()]).collect();
    let processes = || processes(&[&dir, &name], &namespaces);
    assert!(!cgroups().is_empty() && mounts() && processes().len() > 10, "the search is blind");

    lab.control("down").ok();
    assert_eq!(processes(), [""; 0]);
    assert_eq!(cgroups(), "");
    assert!(!mounts() && !lab.dir().exists());
}

/// Those whose command, cgroups or mounts name one of `signs`, or that are in one of `namespaces`.
/// A namespace ends with its last process and mount.
fn processes(signs: &[&str], namespaces: &BTreeSet<&str>) -> Vec<String> {
    let mut found = Vec::new();
    for process in fs::read_dir("/proc").expect("/proc").flatten().map(|entry| entry.path()) {
        let read = |file| fs::read_to_string(process.join(file)).unwrap_or_default();
        let about = read("cmdline") + &read("cgroup") + &read("mountinfo");
        let links = ["ns/net", "ns/pid", "ns/mnt"].map(|link| process.join(link).read_link());
        let inside =
            links.iter().flatten().any(|link| namespaces.contains(&*link.to_string_lossy()));
        // The machine's init collects dead orphans in its own time.
        let dead = read("status").contains("State:\tZ");
        if !dead && (inside || signs.iter().any(|sign| about.contains(sign))) {
            found.push(format!("{} {}", process.display(), read("comm").trim()));
        }
    }
    found
}
