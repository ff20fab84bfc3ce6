//! Faults of blank hosts, which `check` finds.

use super::Deed::{self, Call, Sh};
use super::{Fault, PLAIN, UNFILTER, filter};
use crate::harness::Lab;

pub const FAULTS: &[Fault] = &[
    Fault {
        what: "a dropped peer port",
        host: "cp3",
        cause: filter!("tcp dport 2380 drop"),
        finding: ("path-dropped", "cp3", "cp1, cp2 cannot reach cp3 at 198.51.100.13 on TCP 2380"),
        tidy: UNFILTER,
        ..PLAIN
    },
    Fault {
        what: "a rejected API port",
        host: "cp2",
        cause: Sh(
            "iptables -A INPUT -p tcp --dport 6443 -j REJECT --reject-with icmp-host-prohibited",
        ),
        finding: ("path-rejected", "cp2", "TCP 6443"),
        tidy: "iptables -F",
        ..PLAIN
    },
    Fault {
        what: "a kubelet port that is reset",
        host: "w1",
        cause: filter!("tcp dport 10250 reject with tcp reset"),
        finding: ("path-refused", "w1", "TCP 10250"),
        tidy: UNFILTER,
        ..PLAIN
    },
    Fault {
        what: "a dropped election",
        host: "cp1",
        cause: filter!("udp dport 6445 drop"),
        finding: ("path-dropped", "cp1", "UDP 6445"),
        tidy: UNFILTER,
        ..PLAIN
    },
    Fault {
        what: "pod traffic that may not leave",
        host: "w1",
        cause: Sh("iptables -A OUTPUT -p udp --dport 4789 -j DROP"),
        finding: ("path-blocked", "w1", "UDP 4789"),
        tidy: "iptables -F",
        ..PLAIN
    },
    Fault {
        what: "a smaller MTU",
        host: "w1",
        cause: Sh("ip link set eth0 mtu 1400"),
        finding: ("path-mtu", "w1", "w1 has 1400"),
        cure: Sh("ip link set eth0 mtu 1500"),
        ..PLAIN
    },
    Fault {
        what: "a port in use",
        host: "cp2",
        cause: Sh("systemd-run --unit=web -p Type=forking busybox httpd -p 6443 -h /mnt"),
        finding: ("port-in-use", "cp2", "busybox"),
        cure: Sh("systemctl stop web"),
        ..PLAIN
    },
    Fault {
        what: "a wrong SSH key",
        host: "w1",
        cause: Sh(
            "echo AuthorizedKeysFile /dev/null >/etc/ssh/sshd_config.d/00-test.conf; systemctl restart ssh",
        ),
        finding: ("ssh-denied", "w1", "Permission denied"),
        cure: Sh("rm /etc/ssh/sshd_config.d/00-test.conf; systemctl restart ssh"),
        ..PLAIN
    },
    Fault {
        what: "a changed host key",
        host: "cp2",
        cause: Sh(
            "cd /etc/ssh; mkdir old; mv ssh_host_* old; ssh-keygen -A; systemctl restart ssh",
        ),
        finding: ("ssh-host-key", "cp2", "on record SHA256:"),
        cure: Sh("cd /etc/ssh; rm ssh_host_*; mv old/* .; systemctl restart ssh"),
        ..PLAIN
    },
    Fault {
        what: "/opt mounted noexec",
        host: "w1",
        cause: Sh("mount --bind -o noexec /opt /opt"),
        finding: ("mount-noexec", "w1", "/opt on w1"),
        consequence: Some("opt-unusable"),
        tidy: "umount -l /opt",
        ..PLAIN
    },
    Fault {
        what: "a read-only /var/lib",
        host: "cp1",
        cause: Sh("mount --bind -o ro /var/lib /var/lib"),
        finding: ("mount-read-only", "cp1", "/var/lib on cp1"),
        cure: Sh("umount /var/lib"),
        ..PLAIN
    },
    Fault {
        what: "a small disk for containerd",
        host: "w1",
        cause: Sh(
            "mkdir /var/lib/containerd; mount -t tmpfs -o size=10m small /var/lib/containerd",
        ),
        finding: ("disk-full", "w1", "10 MB free"),
        cure: Sh("umount /var/lib/containerd"),
        ..PLAIN
    },
    Fault {
        what: "a cloned machine id",
        host: "w1",
        cause: Call(|lab| {
            drop(
                lab.sh(
                    "w1",
                    &format!(
                        "cp /etc/machine-id /root/id; echo {} >/etc/machine-id",
                        lab.read("cp3", "/etc/machine-id").trim()
                    ),
                )
                .ok(),
            )
        }),
        finding: ("machine-id-shared", "w1", "cp3, w1"),
        cure: Sh("cat /root/id >/etc/machine-id"),
        ..PLAIN
    },
    Fault {
        what: "a VIP that a stranger has",
        host: "spare1",
        cause: Sh("ip address add 198.51.100.10/32 dev eth0"),
        finding: ("vip-taken", "cp1", "which is no node"),
        cure: Sh("ip address delete 198.51.100.10/32 dev eth0"),
        ..PLAIN
    },
    Fault {
        what: "a node's address that a stranger has",
        host: "spare1",
        cause: Call(take_the_workers_address),
        finding: ("address-conflict", "w1", "answers ARP"),
        cure: Call(give_the_workers_address_back),
        ..PLAIN
    },
    Fault {
        what: "a route into the pod CIDR",
        host: "cp2",
        cause: Sh("ip route add 10.244.7.0/24 dev eth0"),
        finding: ("route-overlap", "cp2", "10.244.7.0/24"),
        cure: Sh("ip route delete 10.244.7.0/24"),
        ..PLAIN
    },
    Fault {
        what: "the data of a packaged etcd",
        host: "cp1",
        cause: Sh("mkdir -p /var/lib/etcd/default; touch /var/lib/etcd/default/db"),
        finding: ("leftovers", "cp1", "/var/lib/etcd"),
        cure: Sh("rm -r /var/lib/etcd"),
        ..PLAIN
    },
    Fault {
        what: "a missing program",
        host: "w1",
        cause: Sh("mv /usr/bin/umount /root"),
        finding: ("program-missing", "w1", "umount"),
        cure: Sh("mv /root/umount /usr/bin"),
        ..PLAIN
    },
    Fault {
        what: "a DNS server in the Service CIDR",
        host: "cp3",
        cause: Sh("cp /etc/resolv.conf /root; echo nameserver 10.96.0.10 >/etc/resolv.conf"),
        finding: ("resolver-loop", "cp3", "10.96.0.10"),
        cure: Sh("cat /root/resolv.conf >/etc/resolv.conf"),
        ..PLAIN
    },
];

/// The operator's own way to the worker is pinned, so that SSH still finds the right one.
fn take_the_workers_address(lab: &Lab) {
    let address = lab.address("w1");
    let pin = format!(
        "set -- $(ip neighbour show to {address}); ip neighbour replace $1 dev $3 lladdr $5 nud permanent"
    );
    lab.on_network("sh -ec").arg(pin).ok();
    lab.exec("spare1", &format!("ip address add {address}/32 dev eth0")).ok();
}

fn give_the_workers_address_back(lab: &Lab) {
    lab.exec("spare1", &format!("ip address delete {}/32 dev eth0", lab.address("w1"))).ok();
    lab.on_network("ip neighbour flush nud all to").arg(lab.address("w1")).ok();
    for host in lab.names("") {
        lab.exec(host, "ip neighbour flush all").ok();
    }
}

pub fn apply_refuses_unless_the_check_is_skipped(lab: &Lab) {
    lab.exec("w1", "ip route add 10.96.0.0/24 dev eth0").ok();
    lab.apply()
        .exits(1)
        .says("overlaps 10.96.0.0/24 on w1")
        .says("Nothing was changed.")
        .says("--skip-check route-overlap");
    lab.exec("cp1", "ls /etc /var/lib").ok().never_says("ironkeel");
    lab.ironkeel("check --skip-check route-overlap").ok();
    // It gets as far as its question.
    lab.ironkeel("apply --skip-check route-overlap").exits(2).says("pass --yes");
    lab.ironkeel("check --skip-check route-overlapp")
        .exits(2)
        .says("did you mean `route-overlap`?");
    lab.exec("w1", "ip route delete 10.96.0.0/24").ok();
}
