//! The kubelet's defaults: for a new node, and for one whose pods run already.

use ironkeel_core::config;
use ironkeel_core::model::kubelet::allocatable::{Capacity, Load, Resources, Space};
use ironkeel_core::model::{kubelet, layout};
use ironkeel_core::observed::{Facts, UnguardedKubelet};
use ironkeel_core::render::{self, Join, Shared};
use ironkeel_core::rules::safeguards::COMPLETE;
use serde_json::{Value, json};

const GIB: u64 = 1 << 30;

fn file(version: &str, kubelet: &str, node: &str) -> String {
    format!(
        "apiVersion: ironkeel/v1\nname: prod\nkubernetes: {{version: {version}, kubelet: {{{kubelet}}}}}\nnodes:\n\
         - {{name: a, address: 203.0.113.1, {node}}}\n- {{name: b, address: 203.0.113.2, roles: [controller, worker]}}\n"
    )
}

fn host(cpus: u64, gib: u64) -> Facts {
    Facts { capacity: Capacity { cpus, memory_bytes: gib * GIB }, ..Facts::default() }
}

fn rendered(kubelet: &str, node: &str, facts: &Facts, path: &str) -> String {
    let parsed = config::parse(&file("1.34.3", kubelet, node));
    let cluster = &parsed.cluster.unwrap_or_else(|| panic!("{:#?}", parsed.diagnostics));
    let versions = cluster.pins.resolve(None);
    let shared = Shared {
        cluster,
        versions,
        keyring: None,
        images: &[],
        etcd_servers: &[],
        controllers: &[],
    };
    let spec = render::node(shared, &cluster.nodes[0], facts, &Join::Never);
    spec.all_files().find(|file| file.path == path).and_then(|file| file.shown()).expect(path)
}

fn worker(kubelet: &str, facts: &Facts) -> Value {
    kubelet::parse(&rendered(kubelet, "roles: worker", facts, layout::KUBELET_CONFIG)).into()
}

#[test]
fn reservations_follow_the_host_and_its_roles() {
    for (roles, cpus, gib, cpu, memory) in [
        ("worker", 2, 4, "90m", "547Mi"),
        ("worker", 64, 512, "710m", "5626Mi"),
        ("controller", 1, 2, "460m", "1024Mi"),
        ("controller", 4, 16, "580m", "4284Mi"),
        ("controller", 32, 128, "1700m", "22633Mi"),
    ] {
        let text =
            rendered("", &format!("roles: {roles}"), &host(cpus, gib), layout::KUBELET_CONFIG);
        let wanted = json!({"cpu": cpu, "memory": memory, "pid": "2000"});
        assert_eq!(kubelet::parse(&text)["kubeReserved"], wanted, "{roles} {cpus}");
    }
}

#[test]
fn a_resource_that_the_user_reserves_gets_nothing_more() {
    for (kubelet, wanted) in [
        ("config: {systemReserved: {cpu: 1, pid: 9}}", json!({"memory": "547Mi"})),
        (
            "extraArgs: {kube-reserved: 'memory=1Gi,pid=9'}",
            json!({"cpu": "90m", "memory": "1Gi", "pid": "9"}),
        ),
        (
            "config: {reservedSystemCPUs: '0', reservedMemory: [{numaNode: 0}]}",
            json!({"pid": "2000"}),
        ),
    ] {
        assert_eq!(worker(kubelet, &host(2, 4))["kubeReserved"], wanted, "{kubelet}");
    }
}

#[test]
fn a_partial_eviction_hard_keeps_the_other_thresholds() {
    let wanted = json!({"memory.available": "1Gi", "nodefs.available": "10%", "nodefs.inodesFree": "5%", "imagefs.available": "15%", "imagefs.inodesFree": "5%"});
    let shared = "config: {evictionHard: {memory.available: 1Gi}}";
    for kubelet in [shared, "extraArgs: {eviction-hard: memory.available<1Gi}"] {
        assert_eq!(worker(kubelet, &host(2, 4))["evictionHard"], wanted);
    }
    let node = "roles: worker, kubelet: {evictionHard: {nodefs.available: 10%}}";
    let text = rendered(shared, node, &host(2, 4), layout::KUBELET_CONFIG);
    assert_eq!(kubelet::parse(&text)["evictionHard"], wanted);
}

#[test]
fn logind_allows_the_whole_shutdown_period() {
    let by_priority = "config: {shutdownGracePeriodByPodPriority: [{priority: 0, shutdownGracePeriodSeconds: 100}, {priority: 9, shutdownGracePeriodSeconds: 20}]}";
    for (kubelet, period, delay) in [
        ("", json!("45s"), 45),
        ("config: {shutdownGracePeriod: 1m30s}", json!("1m30s"), 90),
        ("config: {shutdownGracePeriodCriticalPods: 1m}", json!("90s"), 90),
        (by_priority, Value::Null, 120),
        ("config: {featureGates: {GracefulNodeShutdown: false}}", Value::Null, 30),
    ] {
        assert_eq!(worker(kubelet, &host(2, 4))["shutdownGracePeriod"], period, "{kubelet}");
        let text = rendered(kubelet, "roles: worker", &host(2, 4), layout::SHUTDOWN_DELAY);
        assert!(text.ends_with(&format!("InhibitDelayMaxSec={delay}\n")), "{text}");
    }
}

#[test]
fn a_node_with_pods_gets_each_default_only_once_it_costs_no_pod() {
    let kubelet = "config: {evictionHard: {memory.available: 100Mi}}";
    let old = kubelet::parse("evictionHard: {memory.available: 100Mi}");
    let disk = Space { bytes: 100 * GIB, free_bytes: 50 * GIB, inodes: 1000, free_inodes: 900 };
    let idle = Load { free_memory_bytes: 3 * GIB, nodefs: disk, imagefs: disk, ..Load::default() };
    let asking = |requests| Ok(Load { requests, ..idle });
    let text = |config: &kubelet::Fields, load| {
        let unguarded_kubelet = Some(UnguardedKubelet::new(config.clone(), load));
        rendered(
            kubelet,
            "roles: worker",
            &Facts { unguarded_kubelet, ..host(2, 4) },
            layout::KUBELET_CONFIG,
        )
    };
    let whole = rendered(kubelet, "roles: worker", &host(2, 4), layout::KUBELET_CONFIG);
    assert!(whole.starts_with(COMPLETE));
    assert_eq!(text(&old, asking(Resources { cpu_millis: 1910, ..Resources::default() })), whole);

    let full = Space { free_bytes: 12 * GIB, ..disk };
    for (load, lacking) in [
        (asking(Resources { cpu_millis: 1911, ..Resources::default() }), "  cpu:"),
        (asking(Resources { memory_bytes: 7 * GIB / 2, ..Resources::default() }), "  memory:"),
        (
            asking(Resources { storage_bytes: 95 * GIB, ..Resources::default() }),
            "  nodefs.available:",
        ),
        (Ok(Load { used_memory_bytes: 33 * GIB / 10, ..idle }), "  memory:"),
        (Ok(Load { nodefs: full, imagefs: full, ..idle }), "  imagefs.available:"),
    ] {
        let rest = whole.split_inclusive('\n').skip(1).filter(|line| !line.starts_with(lacking));
        let partial = text(&old, load);
        assert_eq!(partial, String::from_iter(rest), "{lacking}");
        // What it has stays, whatever the load is then.
        assert_eq!(text(&kubelet::parse(&partial), Err("no answer".to_owned())), partial);
    }
    let unknown = kubelet::parse(&text(&old, Err("no answer".to_owned())));
    assert!(
        unknown["evictionHard"] == old["evictionHard"] && !unknown.contains_key("kubeReserved")
    );
}

#[test]
fn requests_are_counted_as_the_scheduler_does() {
    let asks = |cpu: &str| json!({"resources": {"requests": {"cpu": cpu}}});
    let mut sidecar = asks("100m");
    sidecar["restartPolicy"] = "Always".into();
    let pods = [
        json!({"spec": {"initContainers": [sidecar, asks("1")], "containers": [asks("200m")]}}),
        json!({"spec": {"containers": [asks("20m"), asks("30m")], "overhead": {"cpu": "5m"}}}),
        json!({"spec": {"containers": [asks("8")]}, "status": {"phase": "Succeeded"}}),
    ];
    let sum = Resources::requested(pods.iter());
    assert_eq!((sum.cpu_millis, sum.pods), (1155, 2));
}

#[test]
fn a_field_that_may_be_newer_than_ironkeel_is_passed_on_and_a_slip_is_not() {
    let parse = |field: &str| {
        config::parse(&file("1.37.0", "", &format!("roles: worker, kubelet: {{{field}: 1}}")))
    };
    let newer = parse("somethingNew");
    assert!(newer.cluster.is_some() && newer.diagnostics[0].message.contains("`somethingNew`"));
    assert!(parse("maxPod").cluster.is_none());
}

#[test]
fn an_amount_that_the_kubelet_would_not_start_on_is_refused() {
    for (kubelet, is_valid) in [
        ("config: {kubeReserved: {memory: 1GB}}", false),
        ("config: {systemReserved: {memory: 10%}}", false),
        ("config: {systemReserved: {cpu: -1}}", false),
        ("config: {evictionHard: {memory.available: 120%}}", false),
        ("extraArgs: {eviction-hard: 'memory.available<1gi'}", false),
        ("config: {evictionHard: {memory.available: 7.5%, nodefs.inodesFree: 1e3}}", true),
        ("config: {evictionSoftGracePeriod: {memory.available: 1m30s}}", true),
    ] {
        let parsed = config::parse(&file("1.34.3", kubelet, "roles: worker"));
        let said = format!("{:?}", parsed.diagnostics);
        assert_eq!(parsed.cluster.is_some(), is_valid, "{kubelet}: {said}");
        assert_eq!(said.contains("is not a Kubernetes quantity"), !is_valid, "{said}");
    }
}
