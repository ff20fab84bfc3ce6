//! Faults that no check looks for by name: a lost packet is followed, and a job is tried.

use serde_json::{Value, json};

use super::Deed::{Call, Sh};
use super::{Fault, PLAIN, UNFILTER};
use crate::checks::policies;
use crate::harness::{Lab, PATIENCE, Pod, eventually, require};

/// As a careful admin writes it.
const STRICT: &str = "nft 'table inet site {
    chain in { type filter hook input priority 0; policy drop; iif lo accept; ct state established accept; tcp dport 22 accept; meta l4proto icmpv6 accept; }
    chain through { type filter hook forward priority 0; policy drop; }
}'";

const AT_WORK: Fault = Fault { is_in_status: true, ..PLAIN };

pub const BEFORE: &[Fault] = &[
    Fault {
        what: "a firewall that drops all but SSH, whose printed rules must be complete",
        host: "cp1",
        cause: Sh(STRICT),
        finding: ("path-dropped", "cp1", "through ip daddr 10.244.0.0/16 accept"),
        ..PLAIN
    },
    Fault {
        what: "a firewall that forwards nothing",
        host: "w1",
        cause: Sh(
            "nft 'table inet site { chain through { type filter hook forward priority 0; policy drop; }; }'",
        ),
        finding: ("pods-cut-off", "w1", "the policy of the chain through in the table `inet site`"),
        tidy: UNFILTER,
        ..PLAIN
    },
    Fault {
        what: "an empty /etc/kubernetes of mode 750",
        host: "cp1",
        cause: Sh("mkdir -m 750 /etc/kubernetes"),
        finding: ("path-unusable", "cp1", "/etc/kubernetes belongs to root and has mode 750"),
        ..PLAIN
    },
    Fault {
        what: "a link that leads nowhere",
        host: "w2",
        cause: Sh("ln -s /data/containerd /var/lib/containerd"),
        finding: ("path-unusable", "w2", "a link to /data/containerd"),
        cure: Sh("rm /var/lib/containerd"),
        ..PLAIN
    },
    Fault {
        what: "a drop-in that kubeadm has left",
        host: "w1",
        cause: Sh(
            "cd /etc/systemd/system; mkdir kubelet.service.d; printf '[Service]\\nExecStart=\\nExecStart=/usr/bin/kubelet\\n' >kubelet.service.d/10-kubeadm.conf",
        ),
        finding: ("leftovers", "w1", "10-kubeadm.conf"),
        cure: Sh("rm -r /etc/systemd/system/kubelet.service.d"),
        ..PLAIN
    },
];

pub const AFTER: &[Fault] = &[
    Fault {
        what: "a rule that drops forwarded packets",
        host: "w2",
        cause: Sh(
            "iptables -N SITE; iptables -A SITE -m conntrack --ctstate NEW -j DROP; iptables -I FORWARD -j SITE",
        ),
        finding: ("pod-unreachable", "w2", "chain SITE in the table `ip filter`"),
        tidy: "iptables -F FORWARD; iptables -F SITE",
        ..AT_WORK
    },
    Fault {
        what: "the same in a legacy table",
        host: "w1",
        cause: Sh("iptables-legacy -A FORWARD -s 10.244.0.0/16 -j DROP"),
        finding: ("pod-unreachable", "w1", "-s 10.244.0.0/16 -j DROP"),
        tidy: "iptables-legacy -F",
        ..AT_WORK
    },
    Fault {
        what: "a VPN's routing rule",
        host: "w1",
        cause: Sh(
            "ip route add 10.0.0.0/8 via 198.51.100.1 table 52; ip rule add pref 5270 lookup 52",
        ),
        finding: ("pod-unreachable", "w1", "5270: from all lookup 52"),
        cure: Sh("ip rule del pref 5270"),
        ..AT_WORK
    },
    Fault {
        what: "a black hole for a node",
        host: "w2",
        cause: Sh("ip route add blackhole 198.51.100.21"),
        finding: ("path-blocked", "w2", "blackhole 198.51.100.21"),
        cure: Sh("ip route del blackhole 198.51.100.21"),
        ..AT_WORK
    },
    Fault {
        what: "a tunnel that forwards nothing",
        host: "w1",
        cause: Sh("echo 0 >/proc/sys/net/ipv4/conf/ironkeel.vxlan/forwarding"),
        finding: ("pod-unreachable", "w1", "forwards nothing that comes in by ironkeel.vxlan"),
        ..AT_WORK
    },
    Fault {
        what: "a sysctl file that outranks Ironkeel's",
        host: "w2",
        cause: Sh(
            "printf '# CIS\\nnet.ipv4.ip_forward=0\\n' >/etc/sysctl.d/99-cis.conf; sysctl -p /etc/sysctl.d/99-cis.conf",
        ),
        finding: ("forwarding-off", "w2", "/etc/sysctl.d/99-cis.conf:2"),
        tidy: "rm /etc/sysctl.d/99-cis.conf",
        ..AT_WORK
    },
    Fault {
        what: "an APIService with no backend",
        host: "cp1",
        cause: Call(add_a_dead_api_service),
        finding: ("apiservice-down", "", "v1.dead.test"),
        ..AT_WORK
    },
    Fault {
        what: "a webhook with no backend",
        host: "cp1",
        cause: Call(add_a_dead_webhook),
        finding: ("admission-fails", "", "pods.dead.test"),
        ..AT_WORK
    },
    Fault {
        what: "a runc that cannot run",
        host: "w1",
        cause: Sh("chmod -x /opt/ironkeel/runc/*/runc"),
        finding: ("container-fails", "w1", "permission denied"),
        cure: Sh("chmod +x /opt/ironkeel/runc/*/runc"),
        ..AT_WORK
    },
    Fault {
        what: "another plugin's CNI config",
        host: "w2",
        cause: Sh(
            "echo '{\"cniVersion\":\"1.0.0\",\"name\":\"x\",\"plugins\":[{\"type\":\"loopback\"}]}' >/etc/cni/net.d/05-other.conflist",
        ),
        finding: ("pod-network-fails", "w2", "05-other.conflist"),
        ..AT_WORK
    },
    Fault {
        what: "pods without a way out",
        host: "w1",
        cause: Sh(
            "nft 'table inet site { chain out { type filter hook forward priority 0; oifname eth0 udp dport 53 drop; }; }'",
        ),
        finding: ("no-egress", "w1", "udp dport 53 drop"),
        tidy: UNFILTER,
        ..AT_WORK
    },
    Fault {
        what: "a host port behind a rule",
        host: "w1",
        cause: Call(block_a_host_port),
        finding: ("host-port-unreachable", "w1", "tcp dport 8090"),
        cure: Call(free_the_host_port),
        ..AT_WORK
    },
    Fault {
        what: "a directory that etcd may not enter",
        host: "cp1",
        cause: Sh("chmod 700 /etc/kubernetes/pki/etcd; systemctl restart etcd"),
        finding: ("path-unusable", "cp1", "shuts out the account etcd"),
        consequence: Some("crashing"),
        ..PLAIN
    },
    Fault {
        what: "a file of etcd's that root has taken",
        host: "cp1",
        cause: Sh(
            "systemctl stop etcd; chown root /var/lib/etcd/member/snap/db; systemctl start etcd",
        ),
        finding: ("crashing", "cp1", "/var/lib/etcd/member/snap/db belongs to root"),
        ..PLAIN
    },
    Fault {
        what: "a deleted binding of Kubernetes' own",
        host: "cp1",
        cause: Call(|lab| drop(lab.kubectl("delete clusterrolebinding system:node-proxier").ok())),
        finding: ("rbac-refuses", "cp1", "system:kube-proxy list endpointslices"),
        ..AT_WORK
    },
    Fault {
        what: "a policy that denies all in kube-system",
        host: "cp1",
        cause: Call(|lab| isolate_kube_system(lab, json!([]))),
        finding: ("dns-isolated", "", "selected by closed"),
        ..AT_WORK
    },
    Fault {
        what: "a resolver file that leads nowhere",
        host: "w1",
        cause: Sh("cp /etc/resolv.conf /root/kept; ln -sf /run/gone /etc/resolv.conf"),
        finding: ("no-resolver", "w1", "is a link to /run/gone"),
        cure: Sh("mv /root/kept /etc/resolv.conf"),
        ..AT_WORK
    },
    Fault {
        what: "a full disk for pods' logs",
        host: "w2",
        cause: Sh(
            "mount -t tmpfs -o size=4m small /var/log/pods; ! cat /dev/zero >/var/log/pods/filler",
        ),
        finding: ("disk-full", "w2", "/var/log/pods"),
        // The kubelet may have had a log reopened there.
        cure: Sh("umount --lazy /var/log/pods"),
        ..AT_WORK
    },
    Fault {
        what: "a damaged checkpoint of the kubelet",
        host: "w1",
        cause: Sh(
            "echo '{\"policyN' >/var/lib/kubelet/cpu_manager_state; systemctl restart kubelet
            until systemctl show -p NRestarts kubelet | grep -qv =0; do sleep 0.2; done",
        ),
        finding: ("crashing", "w1", "rm /var/lib/kubelet/cpu_manager_state"),
        ..PLAIN
    },
    Fault {
        what: "a damaged database of containerd",
        host: "w2",
        cause: Sh(
            "systemctl stop containerd; dd if=/dev/urandom of=/var/lib/containerd/io.containerd.metadata.v1.bolt/meta.db bs=4096 count=8 conv=notrunc; systemctl start containerd",
        ),
        finding: ("unit-down", "w2", "its database in /var/lib/containerd is damaged"),
        cure: Call(empty_containerds_folder),
        ..PLAIN
    },
    Fault {
        what: "a containerd without CRI",
        host: "w1",
        cause: Sh(
            "sed -i '1i disabled_plugins = [\"io.containerd.grpc.v1.cri\"]' /etc/ironkeel/containerd.toml; systemctl restart containerd",
        ),
        finding: ("file-differs", "w1", "disabled_plugins"),
        consequence: Some("container-fails"),
        ..AT_WORK
    },
    Fault {
        what: "a kubelet's key that does not fit",
        host: "w2",
        cause: Sh("cd /etc/kubernetes/pki; cat kube-proxy-client.key >kubelet-client.key"),
        finding: ("key-mismatch", "w2", "kubelet-client.key"),
        ..AT_WORK
    },
    Fault {
        what: "a legacy rule that diverts DNS",
        host: "w1",
        cause: Sh(
            "iptables-legacy -t nat -A OUTPUT -d 10.96.0.10 -j DNAT --to-destination 10.244.0.250",
        ),
        finding: ("service-unreachable", "w1", "--to-destination 10.244.0.250"),
        cure: Sh("iptables-legacy -t nat -F"),
        ..AT_WORK
    },
    Fault {
        what: "a kubelet's port that refuses the API server",
        host: "w2",
        cause: Sh(
            "iptables -I INPUT ! -i lo -p tcp --dport 10250 -j REJECT --reject-with tcp-reset",
        ),
        finding: ("path-refused", "w2", "10250"),
        consequence: Some("kubelet-unreachable"),
        tidy: "iptables -F INPUT",
        ..AT_WORK
    },
    Fault {
        what: "a loopback that is down",
        host: "w2",
        cause: Sh("ip link set lo down"),
        finding: ("loopback-down", "w2", "`lo` is down"),
        ..PLAIN
    },
    Fault {
        what: "one node with another's address",
        host: "w2",
        cause: Call(|lab| {
            lab.control("cut w1").ok();
            lab.sh("w2", "ip address add 198.51.100.21/32 dev eth0").ok();
        }),
        finding: ("address-conflict", "w2", "the address of w1"),
        cure: Call(|lab| {
            lab.sh("w2", "ip address del 198.51.100.21/32 dev eth0").ok();
            lab.control("mend w1").ok();
        }),
        ..PLAIN
    },
];

fn empty_containerds_folder(lab: &Lab) {
    lab.sh("w2", "systemctl stop kubelet containerd; rm -r /var/lib/containerd/*").ok();
    lab.apply().run();
    lab.ironkeel("node reboot w2 --yes").ok();
}

fn add_a_dead_api_service(lab: &Lab) {
    lab.create(&json!({
        "apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.dead.test"},
        "spec": {
            "group": "dead.test", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
            "insecureSkipTLSVerify": true, "service": {"name": "gone", "namespace": "default"},
        },
    }));
}

fn add_a_dead_webhook(lab: &Lab) {
    lab.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": "dead"},
        "webhooks": [{
            "name": "pods.dead.test", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": {"name": "gone", "namespace": "default"}},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
        }],
    }));
}

fn block_a_host_port(lab: &Lab) {
    let mut pod = Pod::manifest("published", Some("w1"));
    pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 8080, "hostPort": 8090}]);
    lab.create(&pod);
    lab.await_pod("published");
    lab.ironkeel("status").ok();
    lab.exec("w1", "iptables -t raw -A PREROUTING -p tcp --dport 8090 -j DROP").ok();
}

fn free_the_host_port(lab: &Lab) {
    lab.exec("w1", "iptables -t raw -F").ok();
    eventually("the host port answers", PATIENCE, || lab.ironkeel("status").attempt());
    // No later drain would accept a bare pod.
    lab.kubectl("delete pod published --now").ok();
}

pub fn apply_does_not_pass_a_cluster_that_fails_at_its_job(lab: &Lab) {
    lab.sh("w1", "chmod -x /opt/ironkeel/runc/*/runc").ok();
    let applied = lab.apply().run();
    lab.sh("w1", "chmod +x /opt/ironkeel/runc/*/runc").ok();
    assert_eq!(applied.code, Some(1), "{applied}");
    applied.says("w1 cannot start a container").says("does not do its job");
}

fn isolate_kube_system(lab: &Lab, rules: Value) {
    let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": rules});
    let metadata = json!({"name": "closed", "namespace": "kube-system"});
    lab.create(&json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec}));
}

pub fn pods_that_wait_are_explained(lab: &Lab) {
    lab.kubectl("cordon w2").ok();
    lab.kubectl("create namespace tight").ok();
    lab.kubectl("-n tight create quota none --hard=pods=0").ok();
    lab.kubectl("-n tight create deployment web --image=lab.test/busybox:1").ok();
    let (mut unplaced, mut unmounted) =
        (Pod::manifest("unplaced", None), Pod::manifest("unmounted", Some("w1")));
    unplaced["spec"]["nodeSelector"] = json!({"disk": "none"});
    unmounted["spec"]["volumes"] = json!([{"name": "v", "secret": {"secretName": "absent"}}]);
    unmounted["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "v", "mountPath": "/v"}]);
    [unplaced, unmounted].iter().for_each(|pod| lab.create(pod));
    let signs =
        ["kubectl uncordon w2", "quota: none", "didn't match", "secret \"absent\" not found"];
    eventually("each is named, and none is an error", PATIENCE, || {
        let ran = lab.ironkeel("doctor").ok();
        require(signs.iter().all(|it| ran.mentions(it)), &ran)
    });
    for undo in ["uncordon w2", "delete pod unplaced unmounted", "delete namespace tight"] {
        lab.kubectl(undo).ok();
    }
    lab.ironkeel("doctor").ok().never_says("pods-waiting").never_says("node-closed");
}

/// It lets every pod through, and so shuts out only the stand-ins.
pub fn a_network_policy_is_no_fault(lab: &Lab) {
    let pod = lab.start_pod("caller", Some("w1"));
    let from_pods =
        json!({"from": [{"namespaceSelector": {}}], "ports": [{"protocol": "UDP", "port": 53}]});
    isolate_kube_system(lab, json!([from_pods]));
    policies::await_silence("the caller", policies::KILLED, || {
        policies::knock_for(&pod, "10.96.0.10:9153", 1)
    });
    let told = ["status", "doctor"].map(|command| lab.ironkeel(command).run());
    lab.kubectl("-n kube-system delete networkpolicy closed").ok();
    told.iter().for_each(|ran| assert_eq!(ran.code, Some(0), "{ran}"));
}

pub fn verify_names_what_holds_its_namespace(lab: &Lab) {
    add_a_dead_api_service(lab);
    let verified = lab.ironkeel("verify").within(PATIENCE * 2).run();
    lab.kubectl("delete apiservice v1.dead.test").ok();
    verified.says("still terminating").says("kubectl delete apiservice v1.dead.test");
}

pub fn the_only_controller_follows_its_address(lab: &Lab) {
    let (old, new) = (lab.address("cp1"), "198.51.100.19");
    lab.start_pod("stays", Some("w1"));
    let pin = format!("sed -i s/^cp1,{old},/cp1,{old},{new},/ state/known_hosts");
    lab.on_network("sh -c").arg(pin).in_dir(lab.dir()).ok();
    let script = format!(
        "ip address del {old}/24 dev eth0; ip address add {new}/24 dev eth0; ip route replace default via 198.51.100.1"
    );
    lab.sh("cp1", &format!("nft delete table inet site || true; {script}; systemctl restart etcd"))
        .ok();
    lab.edit(&format!("address: {old},"), &format!("address: {new},"));
    let first = lab.ironkeel("doctor -o json").exits(1).json()["findings"][0].take();
    assert!(first["id"] == "address-changed" && first["severity"] == "error", "{first}");
    lab.apply().within(PATIENCE * 3).ok().says("move the etcd member");
    lab.etcdctl("cp1", "member list").ok().says(new).never_says(old);
    lab.kubectl("get node cp1 -o wide").ok().says(new);
    lab.await_pod("stays").exec("true").ok();
    lab.ironkeel("plan --exit-code").ok();
}

pub fn nothing_is_left(lab: &Lab) {
    eventually("doctor is content", PATIENCE, || lab.ironkeel("doctor").attempt());
    let list = "ip link; nft list tables; cat /run/ironkeel-cni/*/1* || true; /opt/ironkeel/bin/ctr -n k8s.io containers list -q; ps ax";
    for host in lab.names("") {
        let left = lab.sh(host, list).ok();
        left.never_says("vethik")
            .never_says("ironkeel-trace")
            .never_says("stand-in")
            .never_says("ironkeel-probe")
            .never_says("monitor");
    }
}
