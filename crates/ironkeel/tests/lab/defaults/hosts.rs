//! The kubelet's defaults, and the hold on the hosts' own reboots. The lab has neither Zincati
//! nor locksmithd, so units stand in for them.

use serde_json::{Value, json};

use crate::harness::{Lab, PATIENCE, Pod, checks, eventually, require, text};
use crate::lifecycle::reboots::{STAND_IN, fleet_lock};

const CONFIG: &str = "/etc/kubernetes/kubelet-config.yaml";
/// The second has only the role `etcd`.
const HOSTS: [&str; 2] = ["cp1", "spare1"];

#[test]
fn hosts_are_protected_with_no_settings() {
    let lab = Lab::hosts("--controllers 1 --workers 0 --spare 1");
    lab.set_node("spare1", "roles: [etcd]");
    for host in HOSTS {
        for unit in ["zincati", "locksmithd"] {
            lab.write(host, &format!("/usr/lib/systemd/system/{unit}.service"), STAND_IN);
        }
        lab.exec(host, "systemctl enable --now zincati locksmithd").ok();
    }
    let delay = "/usr/lib/systemd/logind.conf.d/unattended-upgrades-logind-maxdelay.conf";
    lab.write("cp1", delay, "[Login]\nInhibitDelayMaxSec=30\n");
    lab.install();
    checks!(
        lab,
        the_host_keeps_cpu_memory_and_pids,
        a_partial_eviction_hard_keeps_the_other_thresholds,
        pods_get_enough_open_files,
        a_running_containerd_gets_the_limit_with_no_restart,
        no_host_reboots_by_itself,
        a_waiting_reboot_is_shown,
        #[slow]
        a_full_node_gets_its_reservation_only_once_it_has_room,
        #[slow]
        a_reservation_that_would_end_pods_is_not_applied,
        #[slow]
        poweroff_runs_pre_stop_hooks,
        reset_gives_the_reboots_back,
    );
}

/// What the kubelet itself says that it runs with.
fn running_config(lab: &Lab) -> Value {
    let page = eventually("the kubelet answers", PATIENCE, || {
        lab.kubectl("get --raw /api/v1/nodes/cp1/proxy/configz").attempt()
    });
    serde_json::from_str::<Value>(&page).expect("JSON")["kubeletconfig"].take()
}

fn cpu_millis(lab: &Lab, kind: &str) -> u64 {
    let node = lab.get("node cp1");
    let cpu = text(&node["status"][kind]["cpu"]);
    let scale = if cpu.ends_with('m') { 1 } else { 1000 };
    cpu.trim_end_matches('m').parse::<u64>().expect("a number") * scale
}

/// The first of these cgroup files that this version of cgroups has.
fn cgroup(lab: &Lab, unified: &str, legacy: &str) -> u64 {
    let script = format!("cd /sys/fs/cgroup; cat {unified} 2>/dev/null || cat {legacy}");
    lab.sh("cp1", &script).out().parse().expect("a number")
}

fn the_host_keeps_cpu_memory_and_pids(lab: &Lab) {
    let reserved = &running_config(lab)["kubeReserved"];
    assert!(["cpu", "memory", "pid"].iter().all(|it| reserved[it].is_string()), "{reserved}");
    assert!(cpu_millis(lab, "allocatable") < cpu_millis(lab, "capacity"));
    let number = |value: &Value| text(value).trim_end_matches(['K', 'M', 'i']).parse::<u64>();
    let capacity = number(&lab.get("node cp1")["status"]["capacity"]["memory"]).expect("KiB") << 10;
    let reserved = number(&reserved["memory"]).expect("MiB") << 20;
    let limit =
        cgroup(lab, "kubepods.slice/memory.max", "memory/kubepods.slice/memory.limit_in_bytes");
    assert_eq!(limit, capacity - reserved);
    let [system, pods] = ["system", "kubepods"].map(|slice| {
        cgroup(lab, &format!("{slice}.slice/cpu.weight"), &format!("cpu/{slice}.slice/cpu.shares"))
    });
    assert!(system >= pods, "{system} against {pods}");
}

fn a_partial_eviction_hard_keeps_the_other_thresholds(lab: &Lab) {
    let thresholds = &running_config(lab)["evictionHard"];
    assert_eq!([&thresholds["memory.available"], &thresholds["nodefs.inodesFree"]], ["50Mi", "5%"]);
}

fn pods_get_enough_open_files(lab: &Lab) {
    assert_open_files(lab, "files");
}

fn assert_open_files(lab: &Lab, name: &str) {
    let pod = lab.start_pod(name, None);
    let limit = |flag| pod.exec("sh -c").arg(flag).out().parse::<u64>().expect("a number");
    // A lab host may not be allowed that many.
    assert_eq!(limit("ulimit -Sn"), limit("ulimit -Hn").min(65536));
    lab.kubectl("delete pod").arg(name).ok();
}

/// containerd is first started as a release did that set no limit.
fn a_running_containerd_gets_the_limit_with_no_restart(lab: &Lab) {
    let undo = "rm -rf /etc/systemd/system/containerd.service.d; systemctl daemon-reload";
    lab.sh("cp1", &format!("{undo}; systemctl restart containerd")).ok();
    let before = lab.invocations();
    lab.apply().ok().never_says("overrides a unit");
    assert_eq!(lab.restarted_since(&before), [""; 0]);
    assert_open_files(lab, "later");
}

fn locksmithd(lab: &Lab, host: &str) -> String {
    lab.exec(host, "systemctl show --value -p ActiveState locksmithd").out()
}

/// Zincati's request, and the whole answer.
fn no_host_reboots_by_itself(lab: &Lab) {
    for host in HOSTS {
        lab.exec(host, "systemctl start locksmithd").ok();
        assert_eq!(locksmithd(lab, host), "inactive", "on {host}");
        assert!(lab.read(host, "/etc/zincati/config.d/99-ironkeel.toml").contains("fleet_lock"));
        let refusal = fleet_lock(lab, host, "pre-reboot");
        assert!(refusal.starts_with("HTTP/1.1 423") && refusal.contains("held"), "{refusal}");
        // Without this answer, Zincati would not even look for updates.
        assert!(fleet_lock(lab, host, "steady-state").starts_with("HTTP/1.1 200"));
    }
}

fn a_waiting_reboot_is_shown(lab: &Lab) {
    lab.write("spare1", "/run/reboot-required", "");
    let reports = ["status", "check"].map(|command| lab.ironkeel(command).run());
    lab.exec("spare1", "rm /run/reboot-required").ok();
    for report in reports {
        report.says("spare1 waits for a reboot").says("node reboot spare1").never_says("cp1 waits");
    }
}

/// Starts a pod that requests all the CPU that is not yet requested.
fn fill_node(lab: &Lab, name: &str) -> Value {
    let pods = lab.get("pods -A");
    let request = |pod: &Value| {
        let cpu = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"].as_str();
        cpu.map_or(0, |cpu| cpu.trim_end_matches('m').parse::<u64>().expect("millicores"))
    };
    let taken: u64 = crate::harness::items(&pods["items"]).iter().map(request).sum();
    let mut pod = Pod::manifest(name, None);
    let cpu = format!("{}m", cpu_millis(lab, "allocatable") - taken);
    pod["spec"]["containers"][0]["resources"] = json!({"requests": {"cpu": cpu}});
    lab.create(&pod);
    lab.await_pod(name);
    container(lab, name)
}

/// The pod's phase, and which container runs in it.
fn container(lab: &Lab, name: &str) -> Value {
    let status = &lab.get(&format!("pod {name}"))["status"];
    json!([status["phase"], status["containerStatuses"][0]["containerID"]])
}

/// The kubelet is first given the config of a release that reserved nothing.
fn a_full_node_gets_its_reservation_only_once_it_has_room(lab: &Lab) {
    let mut config = ironkeel_core::model::kubelet::parse(&lab.read("cp1", CONFIG));
    config.retain(|field, _| field != "kubeReserved" && !field.starts_with("shutdown"));
    lab.write("cp1", CONFIG, &ironkeel_core::base::yaml::to_string(&config));
    lab.exec("cp1", "systemctl restart kubelet").ok();
    eventually("nothing is reserved", PATIENCE, || {
        require(cpu_millis(lab, "allocatable") == cpu_millis(lab, "capacity"), "some CPU is")
    });
    let before = fill_node(lab, "full");
    let applied = lab.apply().run();
    let (reserved, after) = (running_config(lab)["kubeReserved"].take(), container(lab, "full"));
    let again = lab.ironkeel("plan").run();
    lab.kubectl("delete pod full").ok();
    assert!(applied.code == Some(0) && before == after, "{before} {after}\n{applied}");
    applied.says("does not have kubeReserved.cpu").says("its pods request");
    assert!(reserved["cpu"].is_null() && reserved["memory"].is_string(), "{reserved}");
    again.says("Nothing to change");

    lab.apply().ok().never_says("does not have kubeReserved");
    assert!(running_config(lab)["kubeReserved"]["cpu"].is_string());
    eventually("the Node shows it", PATIENCE, || {
        require(cpu_millis(lab, "allocatable") < cpu_millis(lab, "capacity"), "all is allocatable")
    });
}

fn a_reservation_that_would_end_pods_is_not_applied(lab: &Lab) {
    let (file, before) = (lab.file(), fill_node(lab, "kept"));
    let most = cpu_millis(lab, "capacity") - 300;
    lab.edit("    config:\n", &format!("    config:\n      systemReserved: {{cpu: {most}m}}\n"));
    let applied = lab.apply().run();
    let after = container(lab, "kept");
    lab.set_file(&file);
    lab.kubectl("delete pod kept").ok();
    assert_eq!(before, after, "{applied}");
    assert_eq!(applied.says("the kubelet would end pods").code, Some(1));
}

fn poweroff_runs_pre_stop_hooks(lab: &Lab) {
    let mut pod = Pod::manifest("hooked", None);
    pod["spec"]["terminationGracePeriodSeconds"] = 3.into();
    pod["spec"]["volumes"] =
        json!([{"name": "out", "hostPath": {"path": "/var/hook", "type": "DirectoryOrCreate"}}]);
    let main = &mut pod["spec"]["containers"][0];
    main["volumeMounts"] = json!([{"name": "out", "mountPath": "/out"}]);
    main["lifecycle"] =
        json!({"preStop": {"exec": {"command": ["/bin/busybox", "touch", "/out/ran"]}}});
    lab.create(&pod);
    lab.await_pod("hooked");
    lab.exec("cp1", "systemctl poweroff").run();
    eventually("cp1 is off", PATIENCE, || {
        require(lab.exec("cp1", "true").attempt().is_err(), "on")
    });
    lab.control("power cp1 off").ok();
    lab.control("power cp1 on").ok();
    lab.exec("cp1", "ls /var/hook/ran").ok();
    assert_eq!(locksmithd(lab, "cp1"), "inactive");
    lab.await_health();
}

fn reset_gives_the_reboots_back(lab: &Lab) {
    let zincati = |host| lab.exec(host, "systemctl show -p InvocationID zincati").out();
    let before = HOSTS.map(zincati);
    lab.ironkeel("reset --yes").ok();
    for (host, before) in HOSTS.into_iter().zip(before) {
        assert_eq!(lab.exec(host, "find /etc/zincati /etc/systemd -name *ironkeel*").out(), "");
        eventually("both follow their own settings again", PATIENCE, || {
            require(locksmithd(lab, host) == "active" && zincati(host) != before, host)
        });
    }
}
