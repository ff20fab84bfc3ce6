//! The file that `adopt` writes for what it has read.

use ironkeel_core::base::secret::Secret;
use ironkeel_core::base::version::v;
use ironkeel_core::config;
use ironkeel_core::config::import::kubeadm::{self, Fate, Import, Machine};
use ironkeel_core::model::cert::Authority;
use ironkeel_core::model::unit::Unit;
use ironkeel_core::observed::kubeadm::{Component, Host, NamedFile, Node, Objects};
use ironkeel_core::rules::adoption::differences;
use serde_json::{Value, json};

fn set(machine: &mut Machine, unit: Unit, flags: &str) {
    let version = Some(if unit == Unit::Etcd { v(3, 5, 21) } else { v(1, 33, 4) });
    let component = machine
        .host
        .components
        .entry(unit)
        .or_insert(Component { version, ..Component::default() });
    let pairs = flags.split_whitespace().filter_map(|it| it.split_once('='));
    component.flags.extend(pairs.map(|(name, value)| (name.to_owned(), vec![value.to_owned()])));
}

/// Two controllers and a worker.
fn machines() -> Vec<Machine> {
    let machine = |(name, last): (&str, u8)| {
        let address = [203, 0, 113, last].into();
        let host = Host {
            authorities: Authority::ALL.map(|it| (it, "a".repeat(64))).into(),
            signing: Authority::ALL.map(|it| (it, Ok(()))).into(),
            programs: ["iptables".to_owned()].into(),
            ..Host::default()
        };
        let node =
            Some(Node { name: name.to_owned(), addresses: vec![address], taints: Vec::new() });
        let mut it = Machine { name: name.to_owned(), address, node, host, ssh: Value::Null };
        set(&mut it, Unit::Kubelet, "cgroup-driver=systemd");
        if name.starts_with("cp") {
            set(
                &mut it,
                Unit::Etcd,
                &format!(
                    "initial-advertise-peer-urls=https://{address}:2380 listen-client-urls=https://127.0.0.1:2379"
                ),
            );
            set(
                &mut it,
                Unit::KubeApiserver,
                &format!(
                    "advertise-address={address} service-cluster-ip-range=10.96.0.0/12 authorization-mode=Node,RBAC"
                ),
            );
            set(&mut it, Unit::KubeControllerManager, "cluster-cidr=10.244.0.0/16");
            set(&mut it, Unit::KubeScheduler, "");
        }
        it
    };
    [("cp1", 11), ("cp2", 12), ("w1", 21)].map(machine).into()
}

fn import(machines: &[Machine], source: &str) -> (Import, String) {
    let objects = Objects {
        kube_proxy: Some("mode: \"\"\nconntrack: {min: 9}\nnovelty: 1\n".to_owned()),
        ..Objects::default()
    };
    let written = config::parse(source).written.unwrap_or_default();
    let mut import = kubeadm::import(machines, &objects, &written, 0);
    let text = kubeadm::write(source, &written, &mut import).expect("a text");
    (import, text)
}

fn controllers(machines: &mut [Machine], unit: Unit, flags: &str) {
    machines[..2].iter_mut().for_each(|it| set(it, unit, flags));
}

#[test]
fn what_was_changed_is_in_the_file_or_in_the_report() {
    let mut all = machines();
    controllers(
        &mut all,
        Unit::KubeApiserver,
        "event-ttl=2h admission-control-config-file=/a/admission.yaml audit-log-path=/srv/audit.log",
    );
    for server in all.iter_mut().filter_map(|it| it.host.components.get_mut(&Unit::KubeApiserver)) {
        let file = |text: &str, references| NamedFile {
            text: Secret::new(text),
            is_private: false,
            references,
        };
        let references = [("pss.yaml".to_owned(), "/a/pss.yaml".to_owned())].into();
        server.files.insert(
            "/a/admission.yaml".to_owned(),
            file("plugins: [{path: pss.yaml}]", references),
        );
        server.files.insert("/a/pss.yaml".to_owned(), file("kind: Any", [].into()));
    }
    set(&mut all[2], Unit::Kubelet, "max-pods=50");
    all[2].host.components.get_mut(&Unit::Kubelet).unwrap().drop_ins =
        ["/d/10-kubeadm.conf", "/d/110-kubeadm.conf"].map(|it| (it.to_owned(), true)).into();
    let (import, text) = import(
        &all,
        "# mine\nname: prod\nssh: {user: ops}\nnodes:\n  - {name: w1, ssh: {port: 2222}}\n",
    );
    assert_eq!(import.blocking, []);
    let parsed = config::parse(&text);
    let (file, cluster) = (parsed.written.unwrap(), parsed.cluster.expect(&text));
    assert!(text.starts_with("# mine\nname: prod\n") && text.ends_with('\n'), "{text}");
    assert_eq!(
        file["kubernetes"]["apiServer"]["extraArgs"]
            .as_object()
            .unwrap()
            .keys()
            .collect::<Vec<_>>(),
        ["event-ttl"]
    );
    assert_eq!(
        (&file["nodes"][0]["kubelet"], &file["nodes"][0]["ssh"]["port"]),
        (&json!({"maxPods": 50}), &json!(2222))
    );
    assert!(text.contains("conntrack-min") && text.contains("proxy-mode: iptables"), "{text}");
    let admission = import.files["kubeadm/kube-apiserver/admission.yaml"].0.expose();
    assert!(admission.contains(file["files"][0]["path"].as_str().unwrap()), "{admission}");
    for subject in [
        "kube-proxy's `novelty`",
        "the audit log /srv/audit.log",
        "the drop-in /d/110-kubeadm.conf",
    ] {
        assert!(
            import.items.iter().any(|it| it.subject == subject && it.fate == Fate::Replaced),
            "{subject}"
        );
    }
    assert!(import.items.iter().all(|it| !it.subject.contains("/10-kubeadm.conf")));
    for machine in &all {
        assert_eq!(
            differences(
                &cluster,
                cluster.node(&machine.name).unwrap(),
                &kubeadm::former(&machine.host)
            ),
            []
        );
    }
    assert_eq!(self::import(&all, &text).1, text);
}

#[test]
fn what_cannot_be_carried_blocks() {
    type Change = fn(&mut [Machine]);
    let cases: [(Change, &str); 9] = [
        (
            |all| set(&mut all[0], Unit::KubeApiserver, "event-ttl=2h"),
            "`--event-ttl` of kube-apiserver differs between cp1 and cp2",
        ),
        (
            |all| controllers(all, Unit::KubeApiserver, "authorization-mode=Node,Webhook"),
            "Ironkeel sets that itself",
        ),
        (|all| controllers(all, Unit::Etcd, "data-dir=/srv/etcd"), "`--data-dir=/srv/etcd`"),
        (
            |all| {
                set(&mut all[1], Unit::Etcd, "initial-advertise-peer-urls=https://192.0.2.1:2380")
            },
            "on cp2, etcd's peer URL",
        ),
        (
            |all| set(&mut all[2], Unit::Kubelet, "cgroup-driver=cgroupfs"),
            "on w1, the kubelet's cgroup driver",
        ),
        (|all| all[2].host.programs.clear(), "missing on w1"),
        (|all| controllers(all, Unit::KubeControllerManager, "cluster-cidr="), "the pod CIDR"),
        (
            |all| drop(all[1].host.components.remove(&Unit::KubeScheduler)),
            "no static pod of kube-scheduler",
        ),
        (
            |all| all.iter_mut().for_each(|it| drop(it.host.signing.remove(&Authority::EtcdCa))),
            "cannot sign",
        ),
    ];
    for (change, sign) in cases {
        let mut all = machines();
        change(&mut all);
        let blocking = import(&all, "").0.blocking;
        assert!(
            blocking.iter().any(|it| it.message.contains(sign) && it.fix.is_some()),
            "{sign}: {blocking:?}"
        );
    }
}
